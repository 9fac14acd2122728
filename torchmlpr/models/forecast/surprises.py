"""Outliers and shifts in level, which get a variance of their own so that they disturb nothing else.

For each row the smoother gives the size of an outlier there, and of a shift from there on, with its standard error (de
Jong and Penzer 1998). If their squared ratio d² is above a threshold c, the further variance is d² − c times the
squared standard error. So a large event has no influence, and one near the threshold keeps most of its own.
"""

from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import max_pool1d

from torchmlpr.inference.state_space import smoothed
from torchmlpr.models.forecast.batch import Batch
from torchmlpr.models.forecast.scales import SPARSE

_THRESHOLD, _FEW_ROWS = 10.0, 20  # with so few rows it is doubled, since the usual size of an error is then uncertain
_WINDOW = 9  # rows, of which one at a time becomes a surprise, since a true one makes its neighbours look odd too
_LEAST_MEDIAN = 0.05  # of d², which is 0.45 by rights. Below this, surprises that are not yet found inflate the noise
_DOUBTFUL_ROWS = 4
_MOST_DOUBT, _RUN_GOES_ON = 0.9, 0.2  # the chance of an outlier in pure noise; and that one like it follows
_SETTLED = 0.7  # the change in log(1 + further variance × precision) that calls for no further round


class Rates(NamedTuple):
    """How often each series' surprises come, on the modelled scale. Its largest of each kind counts as a one-off."""

    outliers: Tensor  # for each row
    outlier_mean: Tensor
    outlier_variance: Tensor
    shifts: Tensor  # for each step
    shift_variance: Tensor


def _threshold(batch: Batch) -> Tensor:
    """Of n normal errors the largest d² is near 2 log n, so in a long series it must be above that."""
    rows = batch.seen.sum(1)
    return (_THRESHOLD * (1 + _FEW_ROWS / rows)).maximum(2 * rows.log())


def with_surprises(batch: Batch) -> tuple[Batch, Rates, Tensor]:
    """One round of looking for them: the batch with its further variances, their rates, and which series changed."""
    found = smoothed(batch.space(batch.mode))
    variances = torch.stack([batch.outlier, batch.jump], dim=1)
    pulls = torch.cat([found.pull, found.pull.flip(-1).cumsum(-1).flip(-1)], dim=1)
    precisions = torch.cat([found.precision, found.step_precision], dim=1).clamp_min(1e-300)
    sizes, precisions = pulls / precisions, precisions / (1 - variances * precisions).clamp_min(1e-9)  # without its own
    has_past = batch.steps > batch.steps[:, :1]
    squares = (sizes.square() * precisions * torch.stack([batch.seen, batch.seen * has_past], dim=1)).nan_to_num()
    if batch.kind == SPARSE:  # a large order is no outlier, nor is a late one a shift
        squares[:, 0], squares[:, 1, -_WINDOW:] = _LEAST_MEDIAN, 0
    usual = squares[:, :1].where(batch.seen[:, None] > 0, torch.nan).nanmedian(-1, keepdim=True).values
    squares = squares / (usual / _LEAST_MEDIAN).clamp(0.1, 1)

    fresh = squares * (variances == 0)
    fresh[:, 0] *= 1 + 1e-6  # a tie in the first row goes to the outlier
    fresh[:, 0, -1] = 0  # in the last row the two look the same; `hedged` sees to that
    is_largest = fresh >= max_pool1d(fresh.amax(1, keepdim=True), _WINDOW, 1, _WINDOW // 2)
    excess = (squares - _threshold(batch)[:, None, None]).relu() * (is_largest | (variances > 0))
    has_changed = (excess.log1p() - (variances * precisions).log1p()).abs().flatten(1).amax(1) > _SETTLED
    outlier, jump = (excess / precisions).unbind(1)
    return replace(batch, outlier=outlier, jump=jump), _rates(batch, sizes.nan_to_num() * (excess > 0)), has_changed


def hedged(batch: Batch) -> Batch:
    """A shift in the last few rows may be a run of outliers, the more so the noisier the series is.

    Its variance is divided between the two, so that the forecast has the mean and the variance of their mixture.
    """
    own = dict(zip(batch.table.hyperparameters.names, batch.mode[:, 0].exp().T, strict=True))
    passing = own["noise"] + own["short_term"]
    prior = _MOST_DOUBT * passing / (passing + own["level"] + own["slope"])
    outlier, jump, is_odd = batch.outlier.clone(), batch.jump.clone(), batch.outlier > 0
    shifts = (batch.jump[:, :-_DOUBTFUL_ROWS] > 0).sum(1) + 1 - prior
    for rows in range(1, min(_DOUBTFUL_ROWS, jump.shape[1] - 1) + 1):
        runs = is_odd.unfold(1, rows, 1).all(-1).sum(1) + prior * _RUN_GOES_ON ** (rows - 1)
        square, chance = batch.jump[:, -rows], shifts / (shifts + runs)
        jump[:, -rows] = chance * square
        outlier[:, -rows:] += (rows * (1 - chance) * square)[:, None]
    return replace(batch, outlier=outlier, jump=jump)


def _rates(batch: Batch, sizes: Tensor) -> Rates:
    sizes = sizes.scatter(-1, sizes.abs().argmax(-1, keepdim=True), 0)
    counts = (sizes != 0).sum(-1)
    mean, square = (each.sum(-1) / counts.clamp_min(1) for each in (sizes, sizes.square()))
    span = batch.steps[:, -1] - batch.steps[:, 0] + 1
    # A few outliers say little about the sign of the next.
    mean = mean[:, 0] * counts[:, 0] / (counts[:, 0] + 1)
    return Rates(
        counts[:, 0] / batch.seen.sum(1), mean, square[:, 0] - mean.square(), counts[:, 1] / span, square[:, 1]
    )
