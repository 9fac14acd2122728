"""Early stopping, for a model with a network.

The marginal likelihood guards against overfitting only what it integrates over. A network's weights are optimised,
so they go on to fit the noise, and the error bars shrink to nothing. A trial run without some of the rows shows
after how many steps that begins, and the fit to all rows stops there.
"""

import copy
import math
import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch

from torchmlpr.core.errors import FitWarning, InputError, Note
from torchmlpr.core.text import counted
from torchmlpr.models.base import evaluating
from torchmlpr.models.observations import Observations
from torchmlpr.training import Callback, FitResult, Trainer, TrainingState
from torchmlpr.training.optimizers import has_network
from torchmlpr.training.state import unless_interrupted
from torchmlpr.training.trainer import with_settings

_FEWEST_HELD, _MOST_HELD = 5, 500
_EVERY = 5  # steps between scores
_PATIENCE = 100  # steps without a better score, or as many as the best one took if that is more


class _Scorer(Callback):
    def __init__(self, model: Any, held: Observations) -> None:
        self._model, self._held = model, held
        self.best, self.best_step, self.last_step = -math.inf, 0, 0

    @torch.no_grad()
    def on_step(self, state: TrainingState) -> None:
        if state.step % _EVERY:
            return
        try:
            with evaluating(self._model):
                score = self._model._log_scores(self._held).mean().item()
        except InputError:  # a step has thrown the network so far that its predictions overflow
            score = -math.inf
        if score > self.best:
            self.best, self.best_step = score, state.step
        self.last_step = state.step
        state.stop = state.step - self.best_step >= max(_PATIENCE, self.best_step)


class _Stop(Callback):
    def __init__(self, step: int) -> None:
        self._step = step

    def on_step(self, state: TrainingState) -> None:
        state.stop |= state.step >= self._step


def fit_with_early_stopping(model: Any, trainer: Trainer, set_data: Callable[[Observations], None]) -> FitResult:
    """`trainer.fit(model)`, cut short if it has a network that overfits. `set_data` gives the model other rows."""
    held = min(round(trainer.validation * len(model.rows.x)), _MOST_HELD)
    if held < _FEWEST_HELD or trainer.distributed or not has_network(model):
        return trainer.fit(model)
    scorer = _trial(model, trainer, set_data, held)
    if scorer.best_step in (0, scorer.last_step):
        return trainer.fit(model)
    result = with_settings(trainer, callbacks=[*trainer.callbacks, _Stop(scorer.best_step)]).fit(model)
    if result.stop_reason != "callback" or result.steps < scorer.best_step:
        return result
    message = (
        f"The network was trained for {counted(result.steps, 'step')}: in a trial, further ones predicted "
        f"{counted(held, 'held-out row')} worse. Trainer(validation=0) trains to the end."
    )
    notes = (*(note for note in result.notes if note.kind != "stopped_early"), Note("early_stopping", message))
    return replace(result, stop_reason="early_stopping", notes=notes)


def _trial(model: Any, trainer: Trainer, set_data: Callable[[Observations], None], held: int) -> _Scorer:
    """It trains the model itself and then undoes that, since a user's optimiser may refer to its very weights."""
    data, start = model.rows.data, copy.deepcopy(model.state_dict())
    order = torch.randperm(len(data.x), generator=torch.Generator().manual_seed(trainer.seed))
    scorer = _Scorer(model, data.take(order[:held]))
    try:
        with warnings.catch_warnings(action="ignore", category=FitWarning):
            set_data(data.take(order[held:].sort().values))
            unless_interrupted(with_settings(trainer, restarts=0, callbacks=[scorer]).fit(model))
    finally:
        model.load_state_dict(start)
    return scorer
