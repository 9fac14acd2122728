"""The members' fits, as one fit to the user's callbacks and in the model's `fit_result`."""

import time
from dataclasses import replace

from torch import nn

from torchmlpr.models.auto.members import Member
from torchmlpr.models.gp import fitting
from torchmlpr.models.observations import Observations
from torchmlpr.training import Callback, FitResult, Trainer, TrainingState
from torchmlpr.training.state import call_hook
from torchmlpr.training.trainer import with_settings

_SLACK = 10  # times the trainer's tolerance, since averaging the members hides each one's last small gains


class Run(Callback):
    """Once it `is_stopped`, by Ctrl-C or a callback, members still take their rows but are trained no further."""

    def __init__(self, model: nn.Module, trainer: Trainer | None) -> None:
        """Without a trainer, nothing is optimised."""
        self._trainer, self._began, self._results = trainer, time.perf_counter(), list[FitResult]()
        self._checkpoints = fitting.checkpoints_of(trainer) if trainer else []
        self._listeners = [each for each in (trainer.callbacks if trainer else ()) if each not in self._checkpoints]
        self._state = TrainingState(model, 0)

    @property
    def is_stopped(self) -> bool:
        return any(each.stop_reason in ("interrupted", "callback") for each in self._results)

    def train(
        self, member: Member, data: Observations, *, afresh: bool, thorough: bool = False, most_steps: int | None = None
    ) -> None:
        """A `thorough` fit starts again elsewhere if it ends poorly, as a `GPRegressor`'s does.

        `most_steps` is for a short fit of hundreds of hyperparameters, which only Newton's method can make.
        """
        member._set_data(data, reset=afresh)
        if (own := self._trainer) is not None and not self.is_stopped:
            tolerance, callbacks = _SLACK * own.tolerance, [self, *self._checkpoints]
            trainer = with_settings(own, tolerance=tolerance, callbacks=callbacks, device=member.rows.x.device)
            trainer = with_settings(trainer, schedule=fitting.from_scratch) if thorough else trainer
            if most_steps is not None:
                steps = most_steps if own.max_steps is None else min(most_steps, own.max_steps)
                trainer = with_settings(trainer, optimizer="newton", lr=None, max_steps=steps, restarts=0)
            member.fit_result = trainer.fit(member)
            self._results.append(member.fit_result)

    def on_fit_start(self, state: TrainingState) -> None:
        self._state.run, self._state.max_steps = len(self._results), state.max_steps
        if not self._results:
            call_hook(self._listeners, "on_fit_start", self._state)

    def on_step(self, state: TrainingState) -> None:
        self._state.step += 1
        self._state.loss, self._state.best_loss = state.loss, state.best_loss
        self._state.gradient_norm = state.gradient_norm
        call_hook(self._listeners, "on_step", self._state)
        state.stop |= self._state.stop

    def ended(self, loss: float, members: list[Member]) -> FitResult:
        """For the members that were kept. The reason for stopping is that of any which did not converge."""
        kept = [each.fit_result for each in members if each.fit_result]
        deciding = self._results[-1:] if self.is_stopped else [each for each in kept if not each.converged] or kept
        result = replace(
            deciding[0] if deciding else FitResult(loss),
            loss=loss,
            steps=sum(each.steps for each in self._results),
            evaluations=sum(each.evaluations for each in self._results),
            runs=sum(each.runs for each in self._results),
            seconds=time.perf_counter() - self._began,
            history=tuple(value for each in self._results for value in each.history),
        )
        self._state.result, self._state.loss = result, loss
        call_hook(self._listeners, "on_fit_end", self._state)
        return result
