"""Quantiles and the CRPS of any prediction, from few evaluations of its distribution function.

Both work on a scale on which the support is the whole line: the logarithm for positive values and counts, and the
logit for shares. Skewed distributions are nearly normal there.
"""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.distributions import constraints
from torch.special import ndtri

if TYPE_CHECKING:
    from torchmlpr.core.prediction import Prediction

_MOST_STEPS = 200
_FURTHEST = 700.0  # on a logarithmic scale, where numbers overflow
_TAIL = 1e-4  # of the probability: the CRPS integrates its square, so nothing beyond it counts
_NODES, _TERMS = 12, 64  # of each integral; and of a sum over counts, after which an integral stands in for it


class Line(NamedTuple):
    """A map from a support to the real line and back."""

    to_line: Callable[[Tensor], Tensor]
    from_line: Callable[[Tensor], Tensor]


def line_for(support: constraints.Constraint) -> Line:
    if support is constraints.unit_interval:
        return Line(torch.logit, lambda u: u.clamp_min(-_FURTHEST).sigmoid())
    if support.is_discrete:
        return Line(lambda y: (y + 1).log(), lambda u: u.clamp_max(_FURTHEST).expm1())
    if hasattr(support, "lower_bound"):
        return Line(torch.log, lambda u: u.clamp(-_FURTHEST, _FURTHEST).exp())
    return Line(torch.clone, torch.clone)


@torch.no_grad()
def quantiles(cells: "Prediction", level: Tensor, centre: Tensor, spread: Tensor, *, tolerance: float) -> Tensor:
    """For (n,) cells, given roughly where each lies on the line. The error in the normal score is within `tolerance`.

    Steps double until the level is bracketed. Then comes the Illinois method, in normal scores.
    """
    line, whole, goal = line_for(cells.support), cells.support.is_discrete, ndtri(level)
    ends = torch.stack([torch.full_like(level, -math.inf), torch.full_like(level, math.inf)])  # on the line
    misses, last, spread = ends.clone(), torch.full_like(level, -1).long(), spread.clone()
    values, trial = line.from_line(ends), centre + spread * goal
    values[0], active = -1 if whole else values[0], torch.arange(len(level), device=level.device)
    if cells.support is constraints.nonnegative:  # zero itself may have a probability
        is_zero = cells.cdf(level.new_zeros(())) >= level
        values[1], active = values[1].masked_fill(is_zero, 0), active[~is_zero]
    for _ in range(_MOST_STEPS):
        if not len(active):
            break
        y = line.from_line(trial[active])
        y = y.round().clamp(values[0, active] + 1, values[1, active] - 1) if whole else y
        reached = cells[active].cdf(y).to(level)
        miss, side = ndtri(reached.clamp(0, 1)).clamp(-9, 9) - goal[active], (reached >= level[active]).long()
        misses[1 - side, active] *= torch.where(last[active] == side, 0.5, 1.0)
        ends[side, active], values[side, active] = line.to_line(y) if whole else trial[active], y
        misses[side, active], last[active] = miss, side
        (low, high), spread = ends, spread * 2
        between = torch.lerp(low, high, (misses[0] / (misses[0] - misses[1])).nan_to_num(0.5).clamp(0, 1))
        trial = torch.where(low.isinf(), high - spread / 4, torch.where(high.isinf(), low + spread / 4, between))
        gap = values[1, active] - values[0, active]
        is_done = ~(gap > (y.abs() * torch.finfo(y.dtype).eps).clamp_min(1 if whole else math.exp(-_FURTHEST)))
        if not whole:
            is_done |= miss.abs() < tolerance
            values[1, active] = y.where(is_done, values[1, active])
        active = active[~is_done]
    return values[1] + 0.0  # which turns −0 into 0


def crps_parts(cells: "Prediction", y: Tensor) -> tuple[Tensor, Tensor]:
    """∫ F² below y, and ∫ (1 − F)² above it, for (n,) cells. They add up to the CRPS."""
    low, middle, high = cells._rough_quantiles(y.new_tensor([_TAIL, 0.5, 1 - _TAIL])[:, None])
    inside = y.clamp(low, high)
    if cells.support.is_discrete:
        start, part = inside.floor(), inside - inside.floor()
        at = cells.cdf(start)  # where y is not whole, it divides this step
        below = _sum(cells, low, start, lambda p: p.square()) + part * at.square()
        above = _sum(cells, start, high + 1, lambda p: (1 - p).square()) - part * (1 - at).square()
    else:  # the median and y divide the range in three, so that each piece is smooth and has a tail at one end at most
        first, second = middle.minimum(inside), middle.maximum(inside)
        between = _integral(cells, first, second, lambda p: torch.where(inside > middle, p, 1 - p).square())
        below = _integral(cells, low, first, lambda p: p.square()) + between * (inside > middle)
        above = _integral(cells, second, high, lambda p: (1 - p).square()) + between * (inside <= middle)
    return below + (y - inside).clamp_min(0), above + (inside - y).clamp_min(0)


def _integral(cells: "Prediction", low: Tensor, high: Tensor, of: Callable[[Tensor], Tensor]) -> Tensor:
    """∫ of(F(t)) dt, by Gauss–Legendre quadrature. Between whole numbers, a count's F is interpolated."""
    total = torch.zeros_like(low)
    for node, weight in zip(*np.polynomial.legendre.leggauss(_NODES), strict=True):
        t, rate = _along(cells.support, low, high, (node + 1) / 2)
        if cells.support.is_discrete:
            value = torch.lerp(of(cells.cdf(t.floor())), of(cells.cdf(t.floor() + 1)), t - t.floor())
        else:
            value = of(cells.cdf(t))
        total = total + weight / 2 * rate * value
    return total


def _along(support: constraints.Constraint, low: Tensor, high: Tensor, share: float) -> tuple[Tensor, Tensor]:
    """The point that is this share of the way from low to high, on a scale that draws in long tails; and its speed."""
    if support is constraints.unit_interval:
        first, last = (end.logit(1e-7) for end in (low, high))
        t = torch.lerp(first, last, share).sigmoid()
        return t, (last - first) * t * (1 - t)
    # A logarithm, whose origin lies a little way below the range.
    unit = ((high - low) / 20).minimum(low + 1e-3 * high if hasattr(support, "lower_bound") else high - low)
    span = ((high - low) / unit).nan_to_num(0.0).log1p()
    return low + unit * (share * span).expm1(), span * unit * (share * span).exp()


def _sum(cells: "Prediction", start: Tensor, stop: Tensor, of: Callable[[Tensor], Tensor]) -> Tensor:
    """Σ of(F(k)) for start ≤ k < stop. Where many terms remain after the first few, they change slowly."""
    total = torch.zeros_like(start)
    for step in range(_TERMS):
        if not len(active := (start + step < stop).nonzero()[:, 0]):
            return total
        total = total.index_add(0, active, of(cells[active].cdf(start[active] + step)))
    active = (start + _TERMS < stop).nonzero()[:, 0]
    rest, first, last = cells[active], start[active] + _TERMS, stop[active] - 1
    ends = (of(rest.cdf(first)) + of(rest.cdf(last))) / 2
    return total.index_add(0, active, _integral(rest, first, last, of) + ends)
