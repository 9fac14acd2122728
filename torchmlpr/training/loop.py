"""The one optimisation loop: runs, steps, the stopping rule and recovery."""

import math
import sys
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.optim import LBFGS, Optimizer

from torchmlpr.core.errors import Note, NumericalError, counted
from torchmlpr.core.objective import Objective
from torchmlpr.core.parameters import Positive, slots
from torchmlpr.training import optimizers
from torchmlpr.training.newton import Newton
from torchmlpr.training.progress import Progress
from torchmlpr.training.state import FitResult, StopReason, TrainingState

if TYPE_CHECKING:
    from torchmlpr.training.trainer import Trainer

_MOST_FAILURES = 10  # in one run; each goes back to the run's best point and takes shorter steps from there


class _Snapshot:
    """A copy of some parameters, with the loss there."""

    def __init__(self, parameters: list[Tensor], loss: float = math.inf) -> None:
        self.loss, self._pairs = loss, [(parameter, parameter.detach().clone()) for parameter in parameters]

    def is_current(self) -> bool:
        return all(torch.equal(parameter, value) for parameter, value in self._pairs)

    def restore(self) -> None:
        with torch.no_grad():
            for parameter, value in self._pairs:
                parameter.copy_(value)


class Fit:
    """One call of `Trainer.fit`: a first run, the further starts that the model asks for, and the restarts."""

    def __init__(self, trainer: "Trainer", model: Any, device: torch.device) -> None:
        self.trainer, self.model, self.device = trainer, model, device
        self.parameters: list[Tensor] = [p for p in model.parameters() if p.requires_grad and p.numel()]
        self.first = self.best = self.best_of_run = _Snapshot(self.parameters)
        self.last: tuple[_Snapshot, list[Tensor | None]] | None = None
        self.losses: list[float] = []  # one for each evaluation
        self.history: list[float] = []  # one for each step
        self.failures: list[str] = []
        self.state = TrainingState(model, max_steps=0)
        on_terminal = sys.stderr is not None and sys.stderr.isatty()
        self.callbacks = trainer.callbacks + [Progress()] * (
            on_terminal if trainer.progress is None else trainer.progress
        )

    def run(self) -> FitResult:
        if not self.parameters:
            return FitResult(self.model.loss().item(), "converged", device=str(self.device), evaluations=1)
        began, optimizer = time.perf_counter(), self._optimizer()
        pace = optimizers.pace_of(optimizer)
        self.state.max_steps = pace.max_steps if self.trainer.max_steps is None else self.trainer.max_steps
        self._call("on_fit_start")
        try:
            reason = self._all_runs(self.trainer.patience or pace.patience)
        except KeyboardInterrupt:
            reason = "interrupted"
        finally:
            self.best.restore()
            self.model.zero_grad()
        if reason == "failed" and not math.isfinite(self.best.loss):
            raise NumericalError(f"The fit failed at every start. {self.failures[-1]}")
        self.state.loss = self.best.loss
        self.state.result = FitResult(
            self.best.loss,
            reason,
            type(optimizer).__name__,
            str(self.device),
            steps=self.state.step,
            evaluations=len(self.losses),
            runs=self.state.run + 1,
            seconds=time.perf_counter() - began,
            history=tuple(self.history),
        )
        self.state.result = replace(self.state.result, notes=tuple(self._notes(self.state.result)))
        self._call("on_fit_end")
        return self.state.result

    def _all_runs(self, patience: int) -> StopReason:
        """Why the run that found the best loss ended."""
        reason: StopReason = "failed"
        for run, _ in enumerate(self._starts()):
            self.state.run = run
            ending = self._one_run(patience)
            if self.state.stop:
                return "callback"
            reason = ending if self.best is self.best_of_run else reason
        return reason

    def _starts(self) -> Iterator[None]:
        """Put the model at each starting point in turn."""
        yield
        self.best.restore()
        if math.isfinite(self.best.loss) and self.state.max_steps and hasattr(self.model, "_further_starts"):
            for _ in self.model._further_starts():
                if not self.first.is_current() and not self.best.is_current():
                    yield
                self.best.restore()
        generator = torch.Generator().manual_seed(self.trainer.seed)
        spreads = {
            id(s.parameter): s.declared.restart_spread for s in slots(self.model) if isinstance(s.declared, Positive)
        }
        for _ in range(self.trainer.restarts):
            self.first.restore()
            for parameter in self.parameters:
                move = torch.randn(parameter.shape, generator=generator, dtype=torch.float64).to(parameter)
                # A module that declares no hyperparameters has all its parameters moved.
                parameter.detach().add_(move * spreads.get(id(parameter), 0.0 if spreads else 1.0))
            yield

    def _one_run(self, patience: int) -> StopReason:
        self.best_of_run, self.last = _Snapshot(self.parameters), None
        optimizer, failures, bests = self._optimizer(), 0, list[float]()
        while len(bests) < self.state.max_steps:
            evaluations = len(self.losses)
            try:
                self.state.loss = self._step(optimizer)
            except (NumericalError, torch.linalg.LinAlgError) as error:
                self.failures.append(str(error))
                failures += 1
                if failures > _MOST_FAILURES or not math.isfinite(self.best_of_run.loss):
                    return "failed"
                self.best_of_run.restore()
                optimizer, self.last = self._optimizer(caution=0.25**failures), None
                continue
            bests.append(self.best_of_run.loss)
            self._report_step()
            if self.state.stop:
                return "callback"
            # A Newton step that was taken at the first try shows by itself how little is left to gain.
            decisive = isinstance(optimizer, Newton) and len(self.losses) == evaluations + 1
            window = 1 if decisive and self.trainer.patience is None else patience
            if len(bests) > window and bests[-1 - window] - bests[-1] < self.trainer.tolerance:
                return "converged"
        try:  # a first-order optimiser has not yet seen where its last step led
            if not self.best_of_run.is_current():
                self._evaluate()
        except NumericalError as error:
            self.failures.append(str(error))
        return "max_steps" if math.isfinite(self.best_of_run.loss) else "failed"

    def _optimizer(self, caution: float = 1.0) -> Optimizer:
        optimizer = optimizers.build(self.trainer.optimizer, self.model, self.parameters, self.trainer.lr)
        for group in optimizer.param_groups:
            group.update({key: group[key] * caution for key in ("lr", "max_step") if key in group})
        return optimizer

    def _step(self, optimizer: Optimizer) -> float:
        if isinstance(optimizer, Newton):
            return optimizer.step(self._evaluate).item()
        optimizer.step(self._recalled if isinstance(optimizer, LBFGS) else self._differentiated)  # type: ignore[arg-type]
        return self.best_of_run.loss if isinstance(optimizer, LBFGS) else self.losses[-1]

    def _evaluate(self) -> Objective:
        objective = self.model.objective() if hasattr(self.model, "objective") else Objective(self.model.loss())
        loss = objective.loss.item()
        self.losses.append(loss)
        if not math.isfinite(loss):
            raise NumericalError(f"The loss is {loss}.")
        if loss < self.best_of_run.loss:
            self.best_of_run = _Snapshot(self.parameters, loss)
            self.best = self.best_of_run if loss < self.best.loss else self.best
        return objective

    def _differentiated(self) -> Tensor:
        self.model.zero_grad()
        loss = self._evaluate().loss
        loss.backward()
        if not math.isfinite(self._gradient_norm()):
            raise NumericalError("The gradient is not finite.")
        return loss.detach()

    def _recalled(self) -> Tensor:
        """L-BFGS begins each step by asking again for the point where its line search ended."""
        if self.last is None or not self.last[0].is_current():
            loss = self._differentiated().item()
            self.last = _Snapshot(self.parameters, loss), [parameter.grad for parameter in self.parameters]
        for parameter, gradient in zip(self.parameters, self.last[1], strict=True):
            parameter.grad = gradient
        return torch.tensor(self.last[0].loss, dtype=torch.float64)

    def _gradient_norm(self) -> float:
        return math.sqrt(sum(p.grad.square().sum() for p in self.parameters if p.grad is not None))

    def _report_step(self) -> None:
        self.history.append(self.state.loss)
        self.state.step += 1
        self.state.best_loss, self.state.gradient_norm = self.best.loss, self._gradient_norm()
        self._call("on_step")

    def _call(self, hook: str) -> None:
        for callback in self.callbacks:
            if hasattr(callback, hook):
                getattr(callback, hook)(self.state)

    def _notes(self, result: FitResult) -> Iterator[Note]:
        kept = "The best parameters so far are kept."
        early = {
            "max_steps": f"The fit did not converge in {counted(self.state.max_steps, 'step')}. Raise max_steps.",
            "interrupted": f"The fit was interrupted after {counted(result.steps, 'step')}. {kept}",
            "failed": f"The fit stopped after its steps kept failing. {kept} Try restarts, or a smaller lr.",
            "callback": f"A callback stopped the fit after {counted(result.steps, 'step')}. {kept}",
        }
        if not result.converged:
            yield Note("stopped_early", early[result.stop_reason], worrying=result.stop_reason != "callback")
        if self.failures:
            message = f"{counted(len(self.failures), 'step')} failed, and the fit went on without. {self.failures[-1]}"
            yield Note("failed_steps", message)
