"""One optimiser on one loss: its steps, the stopping rule and recovery."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.optim import LBFGS, Optimizer

from torchmlpr.core.errors import NumericalError
from torchmlpr.core.objective import Objective
from torchmlpr.training.newton import Newton
from torchmlpr.training.state import StopReason

_MOST_FAILURES = 10  # each goes back to the best point and takes shorter steps from there
_FEWEST_STEPS_IN_AN_EPOCH = 25
_CUT, _CUTS = 0.3, 2  # after an epoch that gains nothing the rate is cut, and after so many cuts that is the end


class Snapshot:
    """A copy of some parameters, with the loss there."""

    def __init__(self, parameters: list[Tensor], loss: float = math.inf, values: list[Tensor] | None = None) -> None:
        self.loss, self._parameters = loss, parameters
        self.values = [
            value.detach().to(p, copy=True) for p, value in zip(parameters, values or parameters, strict=True)
        ]

    def is_current(self) -> bool:
        return all(map(torch.equal, self._parameters, self.values))

    @torch.no_grad()
    def restore(self) -> None:
        for parameter, value in zip(self._parameters, self.values, strict=True):
            parameter.copy_(value)


@dataclass
class Tally:
    """What has happened so far in a descent."""

    history: list[float] = field(default_factory=list)  # the loss after each step
    bests: list[float] = field(default_factory=list)  # the best loss after each step, or each epoch
    failures: list[str] = field(default_factory=list)
    evaluations: int = 0
    cuts: int = 0
    ending: StopReason | None = None


@dataclass(frozen=True)
class Rule:
    """A descent has converged when `patience` steps gain less than `tolerance`."""

    max_steps: int
    tolerance: float
    patience: int
    stop_after_full_step: bool  # whether one Newton step that needed no shortening may show convergence
    minibatches: int


class Descent:
    """With minibatches, only the whole loss can judge progress, so that is evaluated after each epoch."""

    def __init__(self, parameters: list[Tensor], build: Callable[[], Optimizer], rule: Rule) -> None:
        self.parameters, self._build, self.rule = parameters, build, rule
        self.best, self.tally = Snapshot(parameters), Tally()
        self._last: tuple[Snapshot, list[Tensor | None]] | None = None

    def begin(self, objective: Callable[[int | None], Objective]) -> None:
        self._objective, self.best = objective, Snapshot(self.parameters)
        self._renew()

    def step(self) -> bool:
        """Try a step, and say whether one was taken. `tally.ending` is set once there is no more to do."""
        tally, rule, evaluations = self.tally, self.rule, self.tally.evaluations
        try:
            if len(tally.history) >= rule.max_steps:
                self._finish()
                return False
            loss = self._minibatch_step() if rule.minibatches > 1 else self._whole_step()
        except (NumericalError, torch.linalg.LinAlgError) as error:
            tally.failures.append(str(error))
            if len(tally.failures) > _MOST_FAILURES or not math.isfinite(self.best.loss):
                tally.ending = "failed"
            else:
                self.best.restore()
                self._renew()
            return False
        tally.history.append(loss)
        if rule.minibatches == 1:
            tally.bests.append(self.best.loss)
            is_full_step = isinstance(self.optimizer, Newton) and tally.evaluations == evaluations + 1
            decisive = rule.stop_after_full_step and is_full_step
            tally.ending = "converged" if self._has_stalled(1 if decisive else rule.patience) else None
        return True

    def gradient_norm(self) -> float:
        return math.sqrt(sum(p.grad.square().sum() for p in self.parameters if p.grad is not None))

    def _has_stalled(self, window: int) -> bool:
        bests = self.tally.bests
        return len(bests) > window and bests[-1 - window] - bests[-1] < self.rule.tolerance

    def _finish(self) -> None:
        try:  # a first-order optimiser has not yet seen where its last step led
            if not self.best.is_current() or not math.isfinite(self.best.loss):
                self._measure()
        except NumericalError as error:
            self.tally.failures.append(str(error))
        self.tally.ending = "max_steps" if math.isfinite(self.best.loss) else "failed"

    def _renew(self) -> None:
        self.optimizer, self._last = self._build(), None
        self._slow_down(0.25 ** len(self.tally.failures) * _CUT**self.tally.cuts)

    def _slow_down(self, factor: float) -> None:
        for group in self.optimizer.param_groups:
            group.update({key: group[key] * factor for key in ("lr", "max_step") if key in group})

    def _whole_step(self) -> float:
        if isinstance(self.optimizer, Newton):
            return self.optimizer.step(self._evaluate).item()
        self.optimizer.step(self._recalled if isinstance(self.optimizer, LBFGS) else self._differentiated)  # type: ignore[arg-type]
        return self.best.loss if isinstance(self.optimizer, LBFGS) else self._latest

    def _minibatch_step(self) -> float:
        tally, count = self.tally, self.rule.minibatches
        if not tally.bests:
            self._measure()
            tally.bests.append(self.best.loss)
        self.optimizer.step(lambda: self._differentiated(len(tally.history) % count))  # type: ignore[arg-type, return-value]
        loss = self._latest
        if (len(tally.history) + 1) % (count * math.ceil(_FEWEST_STEPS_IN_AN_EPOCH / count)) == 0:
            self._measure()
            tally.bests.append(self.best.loss)
            if self._has_stalled(1):
                tally.cuts += 1
                tally.ending = "converged" if tally.cuts > _CUTS else None
                self._slow_down(_CUT)
        return loss

    @torch.no_grad()
    def _measure(self) -> None:
        with torch.set_grad_enabled(self.rule.minibatches == 1):  # a user's loss may itself take gradients
            self._evaluate()

    def _evaluate(self, minibatch: int | None = None) -> Objective:
        objective = self._objective(minibatch)
        self._latest = loss = objective.loss.item()
        self.tally.evaluations += 1
        if not math.isfinite(loss):
            raise NumericalError(f"The loss is {loss}.")
        if minibatch is None and loss < self.best.loss:
            self.best = Snapshot(self.parameters, loss)
        return objective

    def _differentiated(self, minibatch: int | None = None) -> Tensor:
        for parameter in self.parameters:
            parameter.grad = None
        loss = self._evaluate(minibatch).loss
        loss.backward()
        if not math.isfinite(self.gradient_norm()):
            raise NumericalError("The gradient is not finite.")
        return loss.detach()

    def _recalled(self) -> Tensor:
        """L-BFGS begins each step by asking again for the point where its line search ended."""
        if self._last is None or not self._last[0].is_current():
            loss = self._differentiated().item()
            self._last = Snapshot(self.parameters, loss), [parameter.grad for parameter in self.parameters]
        for parameter, gradient in zip(self.parameters, self._last[1], strict=True):
            parameter.grad = gradient
        return torch.tensor(self._last[0].loss, dtype=torch.float64)

    def memory(self) -> dict[str, Any]:
        """All that `recall` needs to go on from here, as tensors and JSON values."""
        memory = {"tally": vars(self.tally), "best": [self.best.loss, self.best.values]}
        if self.tally.ending is not None:
            return memory
        last, optimizer = self._last, self.optimizer
        return memory | {
            "parameters": self.parameters,
            "optimizer": optimizer._memory() if isinstance(optimizer, Newton) else optimizer.state_dict(),
            "last": last and [last[0].loss, last[0].values, last[1]],
        }

    def recall(self, memory: dict[str, Any]) -> None:
        """A descent that had not ended must `begin` first."""
        self.tally, self.best = Tally(**memory["tally"]), Snapshot(self.parameters, *memory["best"])
        if self.tally.ending is None:
            Snapshot(self.parameters, values=memory["parameters"]).restore()
            if isinstance(self.optimizer, Newton):
                self.optimizer._recall(memory["optimizer"], lambda: self._objective(None))
            else:
                self.optimizer.load_state_dict(memory["optimizer"])
            if memory["last"]:
                loss, values, gradients = memory["last"]
                moved = [g if g is None else g.to(p) for p, g in zip(self.parameters, gradients, strict=True)]
                self._last = Snapshot(self.parameters, loss, values), moved
