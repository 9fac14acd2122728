"""A damped Newton optimiser for a few parameters."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from torchmlpr.core.errors import InputError, NumericalError
from torchmlpr.core.objective import Objective
from torchmlpr.training.vectors import QuickOptimizer, assign, flat, flat_gradient

Closure = Callable[[], Tensor | Objective]

_LOCAL_STEP = 1.0  # a longer step says little about the curvature at its end
_LEAST_CURVATURE = 0.2  # the share of H along a step that one correction leaves
_REUSED_WITHIN = 0.5  # of where H was measured: this near, it has hardly changed
_MOST_TRIALS = 12  # per step, each at most half as long as the last


@dataclass
class _Point:
    position: Tensor
    loss: float
    objective: Objective | None  # with its graph, until the derivatives are taken
    gradient: Tensor | None = None
    curvature: Tensor | None = None
    travelled: float = 0.0  # since the curvature was measured
    previous: tuple[Tensor, Tensor] | None = None  # the position and gradient that the step here began with


class Newton(QuickOptimizer):
    """Steps s = −(H + λI)⁻¹g, with λ just large enough that no parameter moves by more than a trust radius.

    The radius is at most `max_step`, and shrinks when a step gains less than H promised. A step is only taken
    if it lowers the loss; a loss that is not finite, or a `NumericalError`, shortens it.

    The closure returns an `Objective`, as in `newton.step(gp.objective)`, whose curvature is then H. Or it
    returns a plain loss, with or without calling `backward()`, and H comes from differences of the gradient.
    It must give the same loss for the same parameters, so this is no optimiser for minibatches.
    """

    _resolution = 0.0  # of the latest loss

    def __init__(self, params: Iterable[Any], *, max_step: float = 2.0) -> None:
        if not max_step > 0:
            raise InputError(f"max_step must be positive, not {max_step!r}.")
        super().__init__(params, {"max_step": max_step})
        self._radius = max_step
        self._point: _Point | None = None

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._radius, self._point = self.param_groups[0]["max_step"], None

    def step(self, closure: Closure) -> Tensor:  # type: ignore[override]
        """Take one step, and return the loss where it ends. If no step lowers the loss, none is taken."""
        here = self._point
        if here is None or not torch.equal(here.position, self._position()):
            here = self._evaluate(closure)
            if not math.isfinite(here.loss):
                raise NumericalError(f"The loss is {here.loss} at the starting point.")
        self._point = None  # so that an interrupted step leaves no half-used graph behind
        try:
            here = self._advance(here, closure)
        finally:
            self._move_to(here.position)
        self._point = here
        return torch.tensor(here.loss, dtype=torch.float64)

    def _memory(self) -> dict[str, Any]:
        """The state between steps, less the graph of the loss."""
        point = self._point and vars(self._point) | {"objective": None}
        return {"radius": self._radius, "max_step": self.param_groups[0]["max_step"], "point": point}

    def _recall(self, memory: dict[str, Any], closure: Closure) -> None:
        self._radius, self.param_groups[0]["max_step"] = memory["radius"], memory["max_step"]
        self._point = memory["point"] and _Point(**memory["point"])
        if self._point is not None and self._point.gradient is None:
            self._point.objective = self._evaluate(closure).objective

    def _advance(self, here: _Point, closure: Closure) -> _Point:
        self._resolution = here.objective._resolution if here.objective else self._resolution
        gradient, curvature = self._derivatives(here, closure)
        if here.previous is not None:
            curvature = _corrected(curvature, here.position - here.previous[0], gradient - here.previous[1])
        rounding = torch.finfo(self._free()[0].dtype).eps * max(abs(here.loss), 1.0)
        for _ in range(_MOST_TRIALS):
            step = _damped_step(gradient, curvature, self._radius)
            promised = -float(gradient @ step + 0.5 * step @ curvature @ step)
            if not promised > max(rounding, self._resolution):
                break
            self._move_to(here.position + step)
            try:
                trial = self._evaluate(closure)
            except NumericalError:
                trial = _Point(here.position, math.inf, None)
            gained = here.loss - trial.loss if math.isfinite(trial.loss) else -math.inf
            length = float(step.abs().max())
            if gained < 0.25 * promised:
                self._radius = length / (2 if gained > 0 else 4)
            elif gained > 0.5 * promised:
                self._radius = min(max(self._radius, 2 * length), self.param_groups[0]["max_step"])
            if gained > 0:
                trial.previous = here.position, gradient
                if trial.objective and trial.objective.curvature and here.travelled + length < _REUSED_WITHIN:
                    trial.curvature, trial.travelled = here.curvature, here.travelled + length
                return trial
            del trial  # its buffer must be gone before the next is made
        return here

    def _derivatives(self, point: _Point, closure: Closure) -> tuple[Tensor, Tensor]:
        """The gradient and H. They are taken only now, so that a rejected trial costs no backward pass."""
        if point.curvature is None or point.gradient is None:
            objective, point.objective = point.objective, None
            curvature = point.curvature
            if curvature is None and objective and objective.curvature:
                curvature = objective.curvature(self._free())
            point.gradient = self._gradient(objective) if point.gradient is None else point.gradient
            curvature = self._differences(point, closure) if curvature is None else curvature.double().cpu()
            if not (point.gradient.isfinite().all() and curvature.isfinite().all()):
                raise NumericalError("The loss has derivatives that are not finite.")
            point.curvature = curvature
        return point.gradient, point.curvature

    def _differences(self, point: _Point, closure: Closure) -> Tensor:
        """The Hessian by forward differences, with its negative eigenvalues reflected."""
        columns = []
        for index, value in enumerate(point.position.tolist()):
            nudge = torch.zeros_like(point.position)
            nudge[index] = torch.finfo(self._free()[0].dtype).eps ** (1 / 3) * max(abs(value), 1.0)
            self._move_to(point.position + nudge)
            nearby = self._evaluate(closure)
            gradient = self._gradient(nearby.objective) if nearby.gradient is None else nearby.gradient
            columns.append((gradient - point.gradient) / nudge[index])  # type: ignore[operator]
        hessian = torch.stack(columns).nan_to_num()
        values, vectors = torch.linalg.eigh((hessian + hessian.T) / 2)
        return vectors * values.abs() @ vectors.T

    def _evaluate(self, closure: Closure) -> _Point:
        earlier = [parameter.grad for parameter in self._free()]
        self._clear_gradients()
        with torch.enable_grad():
            result = closure()
        objective = result if isinstance(result, Objective) else Objective(result)
        if any(parameter.grad is not None for parameter in self._free()):
            return _Point(self._position(), objective.loss.item(), None, self._gradient(None))
        for parameter, gradient in zip(self._free(), earlier, strict=True):
            parameter.grad = gradient  # callbacks read the gradient that the step was based on
        return _Point(self._position(), objective.loss.item(), objective)

    def _gradient(self, objective: Objective | None) -> Tensor:
        if objective is not None:
            self._clear_gradients()
            objective.loss.backward()
        return flat_gradient(self._free()).double().cpu()

    def _clear_gradients(self) -> None:
        for parameter in self._free():
            parameter.grad = None

    def _free(self) -> list[Tensor]:
        return [parameter for group in self.param_groups for parameter in group["params"] if parameter.requires_grad]

    def _position(self) -> Tensor:
        return flat(self._free()).double().cpu()

    def _move_to(self, position: Tensor) -> None:
        if not torch.equal(position, self._position()):  # a needless write would invalidate a waiting graph
            assign(position, self._free())


def _corrected(curvature: Tensor, step: Tensor, change: Tensor) -> Tensor:
    """H, bent to match how the gradient really changed over the last step (a BFGS update, damped as Powell's).

    A stand-in for the Hessian can overstate it along a valley, and the steps would then creep.
    """
    expected = curvature @ step
    modelled, seen = float(step @ expected), float(step @ change)
    if not modelled > 0 or step.abs().max() >= _LOCAL_STEP:
        return curvature
    if seen < _LEAST_CURVATURE * modelled:
        change = torch.lerp(expected, change, (1 - _LEAST_CURVATURE) * modelled / (modelled - seen))
    return curvature - expected.outer(expected) / modelled + change.outer(change) / (step @ change)


def _damped_step(gradient: Tensor, curvature: Tensor, radius: float) -> Tensor:
    """−(H + λI)⁻¹g for nearly the least λ that keeps every entry within the radius."""
    values, vectors = torch.linalg.eigh(curvature)
    enough = max(float(gradient.norm()) / radius, 1e-300)
    dampings = enough * torch.logspace(-10, 0, 201, dtype=torch.float64) + 1e-14 * values[-1].abs()
    steps = -(vectors.T @ gradient / (values.clamp_min(0) + dampings[:, None])) @ vectors.T
    return steps[int((steps.abs().amax(dim=1) <= radius * (1 + 1e-9)).int().argmax())]
