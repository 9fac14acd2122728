"""The one optimisation loop: runs from several starts, each a descent on each of the model's rounds."""

import math
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.optim import LBFGS, Optimizer

from torchmlpr.core.errors import Note, NumericalError
from torchmlpr.core.objective import Objective
from torchmlpr.core.parameters import slots
from torchmlpr.core.progress import working
from torchmlpr.core.ranks import Ranks
from torchmlpr.core.text import counted
from torchmlpr.training import optimizers
from torchmlpr.training.checkpoint import CheckpointRecord
from torchmlpr.training.descent import Descent, Rule, Snapshot
from torchmlpr.training.newton import Newton
from torchmlpr.training.schedule import Round, Schedule
from torchmlpr.training.starts import GivenStarts
from torchmlpr.training.state import FitResult, StopReason, TrainingState, call_hook

if TYPE_CHECKING:
    from torchmlpr.training.trainer import Trainer

_ROUGH_SHARE = 1 / 20  # of an optimiser's usual steps, in each rough round
_MOST_ROUGH_SHARE = 1 / 8  # of the steps that the user allows
_CLEAR_GAIN = 10  # tolerances: two runs to one optimum differ by less
_NO_MORE = object()


class Fit:
    """One call of `Trainer.fit`: the runs of a `Schedule`."""

    def __init__(self, trainer: "Trainer", model: Any, schedule: Schedule, device: torch.device, ranks: Ranks) -> None:
        self.trainer, self.model, self.schedule, self.device, self.ranks = trainer, model, schedule, device, ranks
        self.parameters: list[Tensor] = [p for p in model.parameters() if p.requires_grad and p.numel()]
        # Buffers that a round sets, such as its inducing points, belong with the parameters that it finds.
        self.kept = self.parameters + [each for part in model.modules() for each in getattr(part, "_set_by_rounds", ())]
        self.first = self.best = Snapshot(self.kept)
        self.descent: Descent | None = None  # the latest
        self.is_final = True  # whether its loss is the one that runs are compared by
        self.evaluations = 0
        self.history: list[float] = []  # one loss for each step
        self.failures: list[str] = []
        self.earlier_loss = math.inf  # the best from the given values, once the fit has started again without them
        self.remarks: list[Note] = []
        self.reason: StopReason = "failed"  # why the run that found the best loss ended
        self.state = TrainingState(model, max_steps=0)
        self.callbacks = list(trainer.callbacks)

    def run(self) -> FitResult:
        starts = self.trainer.restarts and self.trainer.restarts + 1
        with working("Fitting", starts, unit="start", show=self.trainer.progress) as self.work:
            return self._run()

    def _run(self) -> FitResult:
        if not self.parameters:
            return FitResult(self.model.loss().item(), "converged", device=str(self.device), evaluations=1)
        stores = [callback._store() for callback in self.callbacks if hasattr(callback, "_store")]
        self.record = CheckpointRecord(stores[0] if stores else None, self.trainer, self.model, self.device, self.ranks)
        self.began, self.rounds = time.perf_counter() - self.record.seconds, self._rounds()
        optimizer = self._optimizer(self.rounds[-1])
        usual = optimizers.pace_of(optimizer).max_steps
        self.state.max_steps = usual if self.trainer.max_steps is None else self.trainer.max_steps
        call_hook(self.callbacks, "on_fit_start", self.state)
        try:
            reason = self._all_runs()
            self.record.write(time.perf_counter() - self.began)
        except KeyboardInterrupt:
            reason = "interrupted"
        finally:
            self._count_descent()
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
            evaluations=self.evaluations,
            runs=self.state.run + 1,
            seconds=time.perf_counter() - self.began,
            history=tuple(self.history),
        )
        self.state.result = replace(self.state.result, notes=tuple(self._notes(self.state.result)))
        call_hook(self.callbacks, "on_fit_end", self.state)
        return self.state.result

    def _rounds(self) -> list[Round]:
        if self.schedule.rounds is not None:
            first_order = not isinstance(self._optimizer(), Newton | LBFGS)
            if rounds := list(self.schedule.rounds(first_order)):
                return [each for each in rounds if self._active(each)]
        whole = self.model.objective if hasattr(self.model, "objective") else lambda: Objective(self.model.loss())
        return [Round(lambda: lambda _: whole())]

    def _all_runs(self) -> StopReason:
        """Why the run that found the best loss ended."""
        with closing(self._starts()) as starts:
            for run, _ in enumerate(starts):
                self.state.run, before = run, self.best
                ending = self._one_run()
                if ending == "callback":
                    return ending
                self.reason = self.reason if self.best is before else ending
        return self.reason

    def _starts(self) -> Generator[None, None, None]:
        """Put the model at each starting point in turn."""
        given = GivenStarts(self.model, self.schedule)
        yield
        yield from self._further_starts(nullcontext)
        generator = torch.Generator().manual_seed(self.trainer.seed)
        spreads = {id(slot.parameter): slot.declared.restart_spread for slot in slots(self.model)}
        for _ in range(self.trainer.restarts):
            self.work.advance()
            self.first.restore()
            for parameter in self.parameters:
                move = torch.randn(parameter.shape, generator=generator, dtype=torch.float64).to(parameter)
                # A module that declares no positive hyperparameters has all its parameters moved.
                parameter.detach().add_(move * spreads.get(id(parameter), 0.0 if any(spreads.values()) else 1.0))
            yield
        self.best.restore()
        if self.state.max_steps and given.are_in_doubt(fitted=math.isfinite(self.best.loss)):
            yield from self._starts_from_data(given)

    def _further_starts(self, context: Callable[[], AbstractContextManager[None]]) -> Iterator[None]:
        """Those that the model asks for, having seen the best point so far. It sets each up within `context`."""
        self.best.restore()
        if math.isfinite(self.best.loss) and self.state.max_steps and self.schedule.further_starts:
            starts = self.schedule.further_starts()
            while True:
                with context():
                    if next(starts, _NO_MORE) is _NO_MORE:
                        return
                if not self.first.is_current() and not self.best.is_current():
                    yield
                self.best.restore()

    def _starts_from_data(self, given: GivenStarts) -> Iterator[None]:
        """The starts of a fit that was given no values. Their best is kept only if it is clearly the better."""
        earlier, earlier_reason, self.earlier_loss = self.best, self.reason, self.best.loss
        self.first.restore()
        given.start_from_data()
        self.best = Snapshot(self.kept)
        try:
            yield
            yield from self._further_starts(given.ignored)
        finally:  # also after Ctrl-C, or a callback's stop
            self._count_descent()
            if self.best.loss < earlier.loss - _CLEAR_GAIN * self.trainer.tolerance:
                self.remarks.append(given.note)
            else:
                self.best, self.reason = earlier, earlier_reason
                given.restore_suggestions()

    def _one_run(self) -> StopReason:
        ending: StopReason | None = None
        first_step = self.state.step
        for each in self.rounds:
            pace = optimizers.pace_of(self._optimizer(each))
            steps = self.state.max_steps - (self.state.step - first_step)
            if each.rough:
                steps = int(min(_ROUGH_SHARE * pace.max_steps, _MOST_ROUGH_SHARE * self.state.max_steps, steps))
                if not steps:
                    continue
            tolerance, patience = self.trainer.tolerance * each.slack, self.trainer.patience
            ending = self._descend(
                each, Rule(steps, tolerance, patience or pace.patience, not patience, each.minibatches)
            )
            if ending == "callback":
                break
        assert ending is not None
        return ending

    def _descend(self, this: Round, rule: Rule) -> StopReason:
        descent, memory = Descent(self.kept, partial(self._optimizer, this), rule), self.record.recalled()
        self.descent, self.is_final = descent, not this.rough
        if memory is None or memory["tally"]["ending"] is None:
            descent.begin(this.begin())
        if memory is not None:
            descent.recall(memory)
            self.record.restore_surroundings(memory)
            self.history += descent.tally.history
            self.state.step = len(self.history)
        label = f"{'warm-up for ' * this.rough}run {self.state.run + 1}"
        with working(label, rule.max_steps - len(descent.tally.history), at_most=True) as work:
            while descent.tally.ending is None:
                if descent.step():
                    self._report_step(descent)
                    work.detail = f"loss {self.state.loss:.3f}"
                    work.advance()
                    self.record.write(time.perf_counter() - self.began, descent)
        self.record.ended(descent)
        descent.best.restore()
        self._count_descent(rough_too=descent.tally.ending == "callback")
        return descent.tally.ending

    def _count_descent(self, *, rough_too: bool = True) -> None:
        """Count the latest descent in. A rough one's best is kept only by a fit that ends with nothing better."""
        descent, self.descent = self.descent, None
        if descent is not None:
            self.evaluations += descent.tally.evaluations
            self.failures += descent.tally.failures
            better = self.is_final and descent.best.loss < self.best.loss
            if better or (rough_too and self.best is self.first and math.isfinite(self.state.loss)):
                self.best = descent.best

    def _active(self, this: Round | None) -> list[Tensor]:
        idle = set(map(id, this.idle if this else ()))
        return [parameter for parameter in self.parameters if id(parameter) not in idle]

    def _optimizer(self, this: Round | None = None) -> Optimizer:
        return optimizers.build(self.trainer.optimizer, self.model, self._active(this), self.trainer.lr)

    def _report_step(self, descent: Descent) -> None:
        state = self.state
        self.history.append(descent.tally.history[-1])
        state.step, state.loss, state.gradient_norm = len(self.history), self.history[-1], descent.gradient_norm()
        comparable = self.is_final or self.best is self.first
        best = min(self.best.loss, descent.best.loss) if comparable else self.best.loss
        state.best_loss = min(best, self.earlier_loss)
        call_hook(self.callbacks, "on_step", self.state)
        if self.ranks.size > 1:  # a callback may be on one rank alone
            state.stop = bool(self.ranks.sum(torch.tensor(float(state.stop))))
        if state.stop:
            descent.tally.ending = "callback"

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
        yield from self.remarks
        if self.failures:
            message = f"{counted(len(self.failures), 'step')} failed, and the fit went on without. {self.failures[-1]}"
            yield Note("failed_steps", message)
