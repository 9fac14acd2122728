"""L-BFGS for models with many parameters, which know roughly how sharply each one bends the loss."""

import math
from collections.abc import Callable, Iterable, Sequence

import torch
from torch import Tensor
from torch.optim import LBFGS

from torchmlpr.core.errors import NumericalError
from torchmlpr.training.vectors import QuickOptimizer, assign, flat, flat_gradient, pieces

Preconditioner = Callable[[Tensor, Tensor], Tensor]

_MEMORY = 20  # pairs of a step and the change in gradient over it
_LONGEST_MOVE = 1.0  # of any one parameter, all of which are free of units
_MOST_TRIALS = 12
_SUFFICIENT = 1e-4  # the share of the promised gain that a step must deliver


class ScaledLBFGS(QuickOptimizer, LBFGS):
    """L-BFGS that starts each step from the model's own guess at the inverse Hessian, not from the identity.

    `guess()` returns a function from a parameter and its gradient to that guess times the gradient. It is asked
    at every step, since the curvature of a latent model grows by orders of magnitude as its noise falls.

    Instead of a step, `leap(step)` may move the parameters to where no slope leads, and says whether it did. The move
    is kept if it lowers the loss.
    """

    def __init__(
        self, params: Iterable[Tensor], guess: Callable[[], Preconditioner], leap: Callable[[int], bool]
    ) -> None:
        super().__init__(params)
        self._guess, self._leap = guess, leap

    def step(self, closure: Callable[[], Tensor]) -> Tensor:  # type: ignore[override]
        loss, origin, state = closure(), flat(self._params), self.state[self._params[0]]
        gradient, memory, state["steps"] = (
            flat_gradient(self._params),
            state.setdefault("memory", []),
            state.get("steps", 0) + 1,
        )
        if self._leap(state["steps"]) and _attempt(closure) < loss:
            memory.clear()
            return loss
        assign(origin, self._params)
        with torch.no_grad():
            direction = -self._inverse_hessian_times(gradient, memory)
        slope = float(gradient @ direction)
        length = min(self.param_groups[0]["lr"], _LONGEST_MOVE / max(float(direction.abs().max()), 1e-300))
        for _ in range(_MOST_TRIALS):
            if not -slope * length > torch.finfo(origin.dtype).eps * abs(float(loss)):
                break
            assign(origin + length * direction, self._params)
            rise = _attempt(closure) - float(loss)
            if rise <= _SUFFICIENT * length * slope:
                step, change = length * direction, flat_gradient(self._params) - gradient
                if step @ change > 0:
                    memory[:] = [*memory[1 - _MEMORY :], torch.stack([step, change])]
                return loss
            length *= max(0.5 * slope * length / (slope * length - rise), 0.1)  # the lowest point of a parabola
        assign(origin, self._params)
        memory.clear()
        return loss

    def _inverse_hessian_times(self, gradient: Tensor, memory: Sequence[Tensor]) -> Tensor:
        """Nocedal's two loops, around the model's guess scaled to agree with the last step."""
        guess, shares = self._guess(), []

        def guessed(vector: Tensor) -> Tensor:
            return flat(map(guess, self._params, pieces(vector, self._params)))

        for step, change in reversed(memory):
            shares.append(step @ gradient / (step @ change))
            gradient = gradient - shares[-1] * change
        result = guessed(gradient)
        if memory:
            step, change = memory[-1]
            result *= step @ change / (change @ guessed(change))
        for (step, change), share in zip(memory, reversed(shares), strict=True):
            result += (share - change @ result / (step @ change)) * step
        return result


def _attempt(closure: Callable[[], Tensor]) -> float:
    try:
        return float(closure())
    except (NumericalError, torch.linalg.LinAlgError):
        return math.inf
