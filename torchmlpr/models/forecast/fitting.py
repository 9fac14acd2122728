"""The order of a fit: the seasons, then what the series can borrow, and then each series' own posterior."""

import math
import time
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor, nn

from torchmlpr.core.progress import working
from torchmlpr.inference.state_space import innovations
from torchmlpr.models.forecast import borrowing
from torchmlpr.models.forecast.batch import Batch, Table
from torchmlpr.models.forecast.demand import with_pseudo_observations
from torchmlpr.models.forecast.design import ends_of
from torchmlpr.models.forecast.panel import Panel
from torchmlpr.models.forecast.posterior import modes_of, offsets_of
from torchmlpr.models.forecast.scales import REAL, SPARSE, knees
from torchmlpr.models.forecast.seasons import period_in
from torchmlpr.models.forecast.surprises import hedged, with_surprises
from torchmlpr.training import FitResult, Trainer, TrainingState
from torchmlpr.training.state import StopReason, call_hook

_MOST_STEPS = 40  # towards a mode
_MOST_ROUNDS = 8  # of updating the rows' variances and then the mode
_OUTLIER_ERROR = 6.0  # in standard deviations, as the search for seasons sees it
_MOST_FOUND_SEASONS, _SEARCHED_SERIES = 2, 8


class _Settled(NamedTuple):
    """A batch whose modes have been found, with each series' curvature and log posterior there."""

    batch: Batch
    curvature: Tensor
    heights: Tensor
    converged: bool


class Fit:
    """To the trainer's callbacks, each batch of series is a step. Once they stop it, modes are sought no further."""

    def __init__(self, model: nn.Module, trainer: Trainer) -> None:
        self._trainer, self._began, self._state = trainer, time.perf_counter(), TrainingState(model, 0)
        self._history, self._steps, self._converged = list[float](), 0, True
        self._latest: _Settled | None = None
        self.failed: list[int] = []  # the series that have no likelihood

    @torch.no_grad()
    def run(self, table: Table, *, finds_seasons: bool) -> Table:
        """Returns the table with any seasons that were found."""
        series = len(table.panel.kind) - 1
        for _ in range(_MOST_FOUND_SEASONS * finds_seasons):
            with working("Looking for seasons"):
                period = self._missed_period(table)
            if period is None or (design := table.design.with_season(period)) == table.design:
                break
            table = replace(table, design=design)
            table.panel.begin(design, table.x, table.y, series)
        with working("Learning what the series share"):
            borrowing.borrow(table, lambda lenders: self._curvatures(table, lenders))
        self.draw(table, table.present)
        return table

    @torch.no_grad()
    def draw(self, table: Table, series: Tensor) -> None:
        """The posteriors of these series. One that fails, or has no rows, is then treated as a new one."""
        panel, state = table.panel, self._state
        self._call("on_fit_start")
        with working("Fitting", len(series), unit="fit") as work:
            for batch in table.batches(series, draws=panel.mode.shape[1]):
                batch, curvature, heights, converged = self._settled(batch)
                self._converged &= converged
                (batch := hedged(batch)).remember()
                draws = panel.offsets.shape[1]
                panel.offsets[batch.series] = offsets_of(batch.thinned(), curvature, draws, self._trainer.seed)
                self.failed += batch.series[~heights.isfinite()].tolist()
                state.loss = state.best_loss = sum(self._history[-1:]) - heights[heights.isfinite()].sum().item()
                state.step, self._history = state.step + 1, [*self._history, state.loss]
                self._call("on_step")
                work.advance(len(batch.series))
        new = torch.cat([(table.lengths == 0).nonzero()[:, 0], series.new_tensor(self.failed)])
        if len(new) < len(panel.kind):
            borrowing.describe_new_series(table, new)

    def ended(self, loss: float) -> FitResult:
        reason: StopReason = "callback" if self._state.stop else "converged" if self._converged else "max_steps"
        self._state.loss, device = loss, str(next(self._state.model.parameters()).device)
        seconds, history = time.perf_counter() - self._began, tuple(self._history)
        self._state.result = FitResult(
            loss, reason, "Fisher scoring", device, self._steps, self._steps, 1, seconds, history
        )
        self._call("on_fit_end")
        return self._state.result

    def _call(self, hook: str) -> None:
        call_hook(self._trainer.callbacks, hook, self._state)

    def _missed_period(self, table: Table) -> float | None:
        errors = []
        for batch in table.batches(borrowing.lenders_of(table, _SEARCHED_SERIES), draws=table.panel.mode.shape[1]):
            batch = self._settled(batch).batch
            found = innovations(batch.space(batch.mode)).errors[:, 0].nan_to_num()
            # An outlier's own variance hides it from the errors, but outliers that recur are a season.
            found = (found.sign() * _OUTLIER_ERROR).where(batch.outlier + batch.jump > 0, found)
            errors += [(t[seen], own[seen]) for t, own, seen in zip(batch.steps, found, batch.seen > 0, strict=True)]
        return period_in(errors, table.design.clock, table.design.seasons) if errors else None

    def _curvatures(self, table: Table, series: Tensor) -> Tensor:
        count = table.panel.mode.shape[1]
        found = table.y.new_zeros(len(table.panel.kind), count, count)
        for batch in table.batches(series, draws=count):
            _, curvature, heights, _ = self._settled(batch)
            found[batch.series] = curvature.where(heights[:, None, None].isfinite(), math.nan)
        return found[series]

    def _settled(self, batch: Batch) -> _Settled:
        """Update the rows' variances and the modes in turn."""
        if self._latest is not None and self._latest.batch.table is batch.table and batch.table.design.series is None:
            return self._latest  # the search for seasons has just done this
        panel, most = batch.table.panel, _MOST_STEPS if self._trainer.max_steps is None else self._trainer.max_steps
        batch = with_pseudo_observations(batch)[0] if batch.kind == SPARSE else batch
        curvature, heights = panel.prior(batch.series).precision, torch.zeros_like(batch.y[:, 0])
        active = torch.arange(len(heights), device=heights.device)
        for _ in range(_MOST_ROUNDS):
            modes = modes_of(batch.take(active).thinned(), 0 if self._state.stop else most)
            panel.mode[batch.series[active]], curvature[active], heights[active] = modes[:3]
            self._steps += modes.steps
            batch, has_changed = _updated(batch)
            if not len(active := has_changed.nonzero()[:, 0]):
                break
        batch.remember()
        self._latest = _Settled(batch, curvature, heights, modes.converged)
        return self._latest


def _updated(batch: Batch) -> tuple[Batch, Tensor]:
    """With new variances for its rows, and which series they have changed much for."""
    if batch.kind == SPARSE:
        batch, has_changed = with_pseudo_observations(batch)
        batch, _, has_shifted = with_surprises(batch)
        return batch, has_changed | has_shifted
    batch, rates, has_changed = with_surprises(batch)
    batch.table.panel.surprises[batch.series] = torch.stack(rates, dim=-1)
    return batch, has_changed


@torch.no_grad()
def take_rows(model: nn.Module, table: Table, before: Panel, known: Tensor) -> list[int]:
    """Condition on a table's rows, holding what a panel had learned `before` about its `known` series.

    Only a series which that cannot describe is fitted: a new one, or one that now has a value outside its scale's
    range. Returns any that failed.
    """
    panel = table.panel
    panel.offsets = before.offsets.new_zeros(len(panel.kind), *before.offsets.shape[1:])
    panel.precision, panel.correlation, panel.pattern[:] = before.precision, before.correlation, before.pattern[-1]
    for kind in before.kind[known].unique():
        alike, is_own = known[before.kind[known] == kind], panel.kind == kind
        panel.prior_mean[is_own] = panel.mode[is_own] = before.prior_mean[alike].mean(0)
        panel.level_variance[is_own] = panel.level_variance[is_own].maximum(before.level_variance[alike].median())

    kinds = before.kind[known]
    lowest, highest = (each[known] for each in ends_of(table.y, table.codes, len(panel.kind)))
    has_room = (lowest >= 0) & ((lowest + before.shift[known] > 0) | (kinds == SPARSE))
    kept = known[is_kept := (has_room | (kinds == REAL)) & (table.lengths[known] > 0)]
    panel.copy_series(kept, before, kept)
    wider = knees(highest[is_kept], before.shift[kept], before.level[kept], kinds[is_kept], table.design)
    panel.knee[kept] = before.knee[kept].maximum(wider)
    for batch in table.batches(kept):
        for _ in range(_MOST_ROUNDS):
            batch, has_changed = _updated(batch)
            if not has_changed.any():
                break
        hedged(batch).remember()
    (fit := Fit(model, Trainer())).draw(table, (table.lengths > 0).index_fill(0, kept, False).nonzero()[:, 0])
    return fit.failed
