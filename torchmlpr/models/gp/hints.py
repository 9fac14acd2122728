"""What a fit with constant normal noise suggests about a better likelihood."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from torchmlpr.core.errors import Note
from torchmlpr.core.text import counted
from torchmlpr.inference.vecchia.posterior import VecchiaPosterior
from torchmlpr.models.gp.posterior import Posterior

_OR_AUTOMATIC = "To have this worked out for you, use AutoRegressor."
_FEWEST_ROWS, _MOST_ROWS, _MOST_AXES = 30, 8000, 32
_OFTEN = 0.1  # the share of the intervals that may reach impossible values
_MANY_ZEROS, _SMALL_COUNT = 0.2, 10
_OUTLYING, _GROSS = 5.5, 10.0  # robust standard deviations: normal noise goes so far once in 25 million rows
_GROUPS, _SURPRISING = 4, 25.0  # chance exceeds this chi-squared among four groups once in 65,000 times
_UNEVEN, _VERY_UNEVEN = 2.0, 4.0  # ratios of standard deviations
_NEGLIGIBLE = 1e-2  # of the target's deviation: noise this small is an interpolation's


def other_likelihoods(posterior: Posterior) -> Iterator[Note]:
    return (replace(note, message=f"{note.message} {_OR_AUTOMATIC}") for note in _hints(posterior))


def _hints(posterior: Posterior) -> Iterator[Note]:
    """The first output alone is looked at. The kind of target comes first, since it explains its residuals too."""
    process, (problem, weights) = posterior.process, posterior.f.residuals()
    deviation = problem.scale[0] * problem.noise[:, 0].sqrt()
    residuals = weights * problem.noise[:, 0] * problem.scale[0]
    fitted = problem.residual[:, 0] + process.mean(problem.x)[:, 0] - residuals
    kind = None if process.likelihood.target_transform else _kind_of_target(process.rows.y[:, 0], fitted, deviation)
    yield from [kind] if kind else []
    is_noisy = deviation.mean() > _NEGLIGIBLE * problem.residual[:, 0].std(correction=0)
    if (kind and kind.worrying) or len(fitted) < _FEWEST_ROWS or not is_noisy:
        return
    if isinstance(posterior.f, VecchiaPosterior):
        yield from _residual_notes(posterior, posterior.f.standardised_errors(), fitted, problem.x)
    # These residuals cost nothing, but they are too small where a row has much leverage. So they only raise suspicion.
    elif any(_residual_notes(posterior, residuals / deviation, fitted, problem.x)):
        rows = process.rows.evenly_spaced(_MOST_ROWS)
        mean, variance = (each[:, 0] for each in posterior.leave_one_out(rows))
        errors = (process.modelled_y[rows, 0] - mean) / variance.sqrt()
        yield from _residual_notes(posterior, errors, mean, process.inputs[rows])


def _kind_of_target(y: Tensor, fitted: Tensor, deviation: Tensor) -> Note | None:
    if y.min() < 0:
        return None
    is_whole, zeros, is_share = bool((y % 1 == 0).all()), float((y == 0).double().mean()), bool(y.max() <= 1)
    outside = float(((fitted < 1.96 * deviation) | (is_share & (fitted + 1.96 * deviation > 1))).double().mean())
    often = outside > _OFTEN and len(y) >= _FEWEST_ROWS
    effect = f", and {outside:.0%} of the 95% intervals reach {'outside that range' if is_share else 'below 0'}" * often
    if is_whole and is_share:
        seen, advice = "is always 0 or 1", 'For two classes, use GPClassifier or likelihood="binomial".'
    elif is_whole and y.min() < _SMALL_COUNT and (zeros or y.median() < _SMALL_COUNT**2 / 2):
        seen, advice = "looks like counts", 'Try likelihood="negative_binomial" or likelihood="poisson".'
        advice += " For a rating, use GPClassifier with an order." * bool(y.max() <= _SMALL_COUNT)
    elif zeros >= _MANY_ZEROS:
        seen, advice = f"is 0 in {zeros:.0%} of the rows", 'Try likelihood="tweedie".'
    elif is_share:
        seen, advice = "lies between 0 and 1", 'If it is a share, try likelihood="beta".'
    elif often:
        remedy = 'likelihood="tweedie"' if zeros else 'target_transform="log" or likelihood="gamma"'
        return Note("target_kind", f"The target is never negative{effect}. If it cannot be, try {remedy}.")
    else:
        return None
    return Note("target_kind", f"The target {seen}{effect}. {advice}", worrying=often)


class _Unevenness(NamedTuple):
    surprise: float
    axis: int
    ratio: float  # of the largest median size in a quarter to the smallest


def _residual_notes(posterior: Posterior, errors: Tensor, fitted: Tensor, x: Tensor) -> Iterator[Note]:
    columns, sizes = posterior.f.problem.columns, (errors - errors.median()).abs()
    numeric = [index for index, levels in enumerate(columns.levels) if not levels][:_MOST_AXES]
    found = _unevenness(sizes, torch.cat([x[:, numeric].T, fitted[None]]))
    ratio = found.ratio
    if found.surprise > _SURPRISING and ratio > _UNEVEN and posterior.process.noise_function is None:
        axis = f'"{columns[numeric[found.axis]].name}"' if found.axis < len(numeric) else "the prediction"
        message = (
            f"The noise is {ratio:.0f} times larger at some values of {axis} than at others, so the intervals are too "
            'narrow there and too wide elsewhere. Try noise="varying".'
        )
        yield Note("uneven_noise", message, worrying=ratio > _VERY_UNEVEN)
        return
    scores = sizes / (1.4826 * sizes.median())
    if (count := int((scores > _OUTLYING).sum())) and scores.isfinite().all():
        advice = 'Check them, or try likelihood="student"' + " without target_transform" * bool(
            posterior.process.likelihood.target_transform
        )
        message = (
            f"The residuals have {counted(count, 'outlier')}, up to {scores.max():.0f} times the usual error. Outliers "
            f"bend the fit and widen all intervals. {advice}."
        )
        yield Note("outliers", message, worrying=bool(scores.max() > _GROSS))


def _unevenness(sizes: Tensor, axes: Tensor) -> _Unevenness:
    """The axis along whose quarters the residuals' sizes differ most, by the Kruskal–Wallis test of their ranks."""
    count = len(sizes)
    ranks = (sizes.argsort().argsort().to(sizes) - (count - 1) / 2) / (count / 12**0.5)
    cuts = axes.sort(dim=1).values[:, [count * part // _GROUPS for part in range(1, _GROUPS)]]
    groups = torch.searchsorted(cuts.contiguous(), axes.contiguous(), right=True)
    totals, members = (
        axes.new_zeros(len(axes), _GROUPS).scatter_add_(1, groups, each.expand_as(axes))
        for each in (ranks, torch.ones_like(ranks))
    )
    surprise, axis = (totals.square() / members.clamp_min(1)).sum(1).max(0)
    group = groups[axis].unique(return_inverse=True)[1]
    medians = torch.stack([sizes[group == index].median() for index in range(int(group.max()) + 1)])
    return _Unevenness(float(surprise), int(axis), float(medians.max() / medians.min().maximum(1e-3 * medians.max())))
