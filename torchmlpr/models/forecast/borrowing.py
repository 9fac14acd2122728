"""What the series of a table learn from each other.

Some of the longer series are fitted first. From them come a pattern of seasons and effects, relative to each series'
level; a prior for the hyperparameters, among them how closely a series follows that pattern; and the correlation of two
series' errors. A series with few rows then has little to learn but its level.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from torchmlpr.inference.state_space import innovations, state_after
from torchmlpr.models.forecast import priors
from torchmlpr.models.forecast.batch import Table
from torchmlpr.models.forecast.panel import KINDS
from torchmlpr.models.forecast.priors import Prior
from torchmlpr.models.forecast.scales import POSITIVE, REAL, SPARSE

_MOST_LENDERS, _FEWEST_ROWS = 64, 8  # of each kind; and in each
_CLIPPED = 3.0  # standardised errors


def lenders_of(table: Table, most: int = _MOST_LENDERS) -> Tensor:
    """An even sample of the series of each kind that are at least half as long as its upper quartile."""
    lengths, chosen = table.lengths, []
    for kind in KINDS:
        own = ((table.panel.kind == kind) & (lengths >= _FEWEST_ROWS)).nonzero()[:, 0]
        own = own[2 * lengths[own] >= lengths[own].double().quantile(0.75)] if len(own) else own
        chosen.append(own[torch.linspace(0, len(own) - 1, min(len(own), most)).round().long().to(own.device)])
    return torch.cat(chosen)


def borrow(table: Table, fit: Callable[[Tensor], Tensor]) -> None:
    """Set the panel's pattern, priors and correlation. `fit` finds some series' modes, and returns their curvatures."""
    panel, lenders = table.panel, lenders_of(table)
    if not len(lenders) or (table.lengths > 0).sum() < 2:
        return
    curvatures, panel.correlation = fit(lenders), _correlation(table, lenders)
    if "likeness" in table.hyperparameters.names:
        _learn_pattern(table, lenders)
        curvatures = fit(lenders)
    for kind in KINDS:
        if (is_own := (panel.kind[lenders] == kind) & curvatures.isfinite().all(-1).all(-1)).any():
            _learn_prior(table, kind, lenders[is_own], curvatures[is_own])


def _learn_pattern(table: Table, lenders: Tensor) -> None:
    """The mean of the lenders' coefficients with their shrinkage undone. No series lends to itself."""
    panel, design = table.panel, table.design
    own, sums, weights = panel.pattern.new_zeros(3, *panel.pattern.shape)
    for batch in table.batches(lenders):
        after = state_after(space := batch.space(batch.mode))
        before, left = (each.covariance[:, 0].diagonal(dim1=-2, dim2=-1) for each in (space.start, after))
        share = (panel.spread[lenders].median() / panel.spread[batch.series, None]).clamp_max(1)  # so no wild one rules
        own[batch.series] = after.mean[:, 0, :, 0].nan_to_num()
        sums[batch.series] = share * own[batch.series]
        weights[batch.series] = share * (1 - left / before).nan_to_num().clamp(0, 1)
    is_shared = design.by_entry([each.is_shared for each in design.pieces], sums)
    panel.pattern = is_shared * (sums.sum(0) - sums) / (weights.sum(0) - weights).clamp_min(0.5)

    # A lender's next fit starts where the pattern explains what it can, since no small step leads there.
    own, pattern, names = own[lenders], panel.pattern[lenders], table.hyperparameters.names
    likeness = ((own * pattern).sum(1) / pattern.square().sum(1)).nan_to_num(0.0, 0.0, 0.0).clamp(-2, 3)
    panel.mode[lenders, names.index("likeness")] = likeness
    for piece in (each for each in design.pieces if each.is_shared):
        entries = slice(first := design.place(piece.name), first + piece.width)
        left = (own - likeness[:, None] * pattern)[:, entries].square().sum(1) / own[:, entries].square().sum(1)
        panel.mode[lenders, names.index(piece.name)] += left.nan_to_num(1.0).clamp(1e-4, 1).log()


def _learn_prior(table: Table, kind: int, lenders: Tensor, curvatures: Tensor) -> None:
    panel, members = table.panel, table.panel.kind == kind
    default = table.hyperparameters.default(panel.log_unit[lenders].median()[None], is_sparse=kind == SPARSE)
    prior = priors.learned(
        Prior(default.mean[0], default.precision), panel.prior(lenders), panel.mode[lenders], curvatures
    )
    panel.prior_mean[members], panel.precision[kind] = prior
    members[lenders] = False
    panel.mode[members] = prior.mean
    # A few rows may happen to be alike, and that must not make their level seem known.
    is_short = members & (table.lengths < _FEWEST_ROWS)
    panel.level_variance[is_short] = panel.level_variance[is_short].maximum(panel.level_variance[lenders].median())


def _correlation(table: Table, lenders: Tensor) -> Tensor:
    """The mean product of two lenders' one-step errors at the same time, over their mean square."""
    times, errors = [], []
    for batch in table.batches(lenders):
        times.append(batch.steps[batch.seen > 0].round())
        errors.append(innovations(batch.space(batch.mode)).errors[:, 0][batch.seen > 0])
    _, places, counts = torch.cat(times).unique(return_inverse=True, return_counts=True)
    error = torch.cat(errors).nan_to_num().clamp(-_CLIPPED, _CLIPPED)
    products = error.new_zeros(len(counts)).index_add_(0, places, error).square().sum() - error.square().sum()
    return (products / (counts * (counts - 1)).sum().clamp_min(1) / error.square().mean()).nan_to_num().clamp(0, 1)


def describe_new_series(table: Table, new: Tensor) -> None:
    """Make these entries stand for a series without rows: a typical one, whose level may be that of any other."""
    panel, known = table.panel, (table.lengths > 0).index_fill(0, new, False)
    kind = int(panel.kind[known].long().bincount().argmax())
    alike = (known & (panel.kind == kind)).nonzero()[:, 0]
    levels = panel.level[alike] - panel.shift[alike]
    typical = alike[levels.argsort()[len(alike) // 2]]
    panel.copy_series(new, panel, typical.expand(len(new)))
    logs = levels / panel.level[typical] if kind == REAL else (levels / panel.level[typical]).clamp_min(1e-6).log()
    panel.level_variance[new] = (1 + 2 / len(alike)) * logs.var() if len(alike) > 1 else logs.new_ones(())
    panel.level_variance[new] += panel.spread[typical]
    panel.start[new], panel.end[new], panel.covariate_means[new] = 0, 0, panel.covariate_means[alike].mean(0)
    if kind != REAL:
        panel.knee[new] = (panel.knee * panel.level)[alike].max() / panel.level[typical]
    if kind == POSITIVE:  # levels differ by factors, so the scale is the logarithm
        panel.mode[new, table.hyperparameters.names.index("power")] = -30.0
