"""Each row's predictive distribution: a mixture over the draws of the hyperparameters, tabulated at some values."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor
from torch.distributions import constraints
from torch.special import ndtr, ndtri

from torchmlpr.inference.state_space import BLOCK, SEGMENT, smoothed
from torchmlpr.models.forecast.batch import Batch, Table
from torchmlpr.models.forecast.demand import Demand
from torchmlpr.models.forecast.design import series_codes
from torchmlpr.models.forecast.prediction import TabulatedPrediction
from torchmlpr.models.forecast.scales import REAL, SPARSE, Scale
from torchmlpr.models.forecast.surprises import Rates

_KNOTS, _REACH = 56, 6.0  # for each row; and how far they go, in standard deviations
_DEMAND_NODES = 32  # values of f, over which demand is averaged
_ROWS_AT_ONCE, _SMOOTHED_CELLS = 256, 2**24


class Function(NamedTuple):
    """f on the modelled scale at some rows, given each draw of the hyperparameters."""

    rows: Tensor  # (m,), among the new rows, or the training rows
    series: Tensor  # (m,)
    ahead: Tensor  # (m,), the steps since the series' last training row
    power: Tensor  # (m, draws), the hyperparameter
    mean: Tensor  # (m, draws)
    variance: Tensor
    noise: Tensor

    def tiles(self) -> Iterator["Function"]:
        return (Function(*tile) for tile in zip(*(each.split(_ROWS_AT_ONCE) for each in self), strict=True))


def function_of(batch: Batch, draws: Tensor, *, left_out: bool = False) -> Function:
    """At the batch's new rows; or at its training rows, each from all the others."""
    table, first, parts = batch.table, 0 if left_out else batch.first, []
    held = len(draws) * min(batch.rows.shape[1] - first, SEGMENT) * 4 * (table.design.width + BLOCK)
    for some in draws.split(max(min(table.at_once(len(draws)), _SMOOTHED_CELLS // held), 1), dim=1):
        found, noise = smoothed(space := batch.space(some), first), space.noise[..., first:]
        mean, variance = found.mean, found.variance
        if left_out:
            mean, variance = space.values - found.pull / found.precision, (1 / found.precision - noise).clamp_min(0)
        parts.append(torch.stack([mean, variance, noise - batch.outlier[:, None, first:]]))
    rows = batch.rows[:, first:] - (0 if left_out else len(table.y))
    which, place = (rows >= 0).nonzero().T
    last = batch.steps.where(batch.seen > 0, -math.inf).amax(1).nan_to_num(neginf=0.0)
    ahead = (batch.steps[which, first + place] - last[which]).relu()
    power = draws[which, :, table.hyperparameters.names.index("power")]
    moments = torch.cat(parts, dim=2)[:, which, :, place].unbind(1)
    return Function(rows[which, place], batch.series[which], ahead, power, *moments)


def batches_for(table: Table, x: Tensor) -> Iterator[Batch]:
    return table.batches(series_codes(x, table.design.series).unique(), x, draws=table.panel.offsets.shape[1])


@torch.no_grad()
def predicted(table: Table, x: Tensor | None, device: torch.device, *, latent: bool = False) -> TabulatedPrediction:
    """At encoded rows, or for None, at each training row from the others."""
    count = len(table.y if x is None else x)
    values, scores, floor = *table.y.new_empty(2, count, _KNOTS), table.y.new_zeros(count)
    for batch in table.batches(table.present, draws=8) if x is None else batches_for(table, x):
        for f in function_of(batch, batch.draws, left_out=x is None).tiles():
            is_demand = batch.kind == SPARSE and not latent
            own, survival = _of_demand(table, f) if is_demand else _of_mixture(table, f, latent)
            rising = 1e-9 * torch.arange(_KNOTS).to(own)
            values[f.rows], floor[f.rows] = own, -math.inf if batch.kind == REAL else 0.0
            scores[f.rows] = (-ndtri(survival.clamp(1e-300, 1 - 1e-15))).cummax(-1).values + rising
    return TabulatedPrediction(values.to(device), scores.to(device), floor.to(device), _support(table, latent))


def _support(table: Table, latent: bool) -> constraints.Constraint:
    if (table.panel.kind == REAL).any():
        return constraints.real
    if table.design.is_whole and not latent:
        return constraints.nonnegative_integer
    return constraints.nonnegative if (table.y == 0).any() and not latent else constraints.positive


def _of_mixture(table: Table, f: Function, latent: bool) -> tuple[Tensor, Tensor]:
    """Values, and the probability of more than each. Besides the usual case, a shift or an outlier may have come."""
    scale, rates = table.panel.scale(f.series, f.power), Rates(*table.panel.surprises[f.series].T)
    shifts, variance = rates.shifts * f.ahead, (f.variance + f.noise * (not latent)).clamp_min(1e-24)
    shifted = -(-shifts).expm1()
    outlying = rates.outliers * (1 - shifted) * (not latent)
    cases = [(1 - shifted - outlying, f.mean, variance)]
    if shifted.any():
        cases.append((shifted, f.mean, variance + (shifts * rates.shift_variance / shifted).nan_to_num()[:, None]))
    if outlying.any():
        cases.append((outlying, f.mean + rates.outlier_mean[:, None], variance + rates.outlier_variance[:, None]))

    values = _spread_out(scale, table.panel.scale(f.series, f.power.median(1, keepdim=True).values), cases)
    values = _between_whole_numbers(values) if table.design.is_whole and not latent else values
    z = scale.at(slice(None), slice(None), None).forward(values[:, None])
    tails = (
        chance[:, None] * ndtr((mean[..., None] - z) / own[..., None].sqrt()).mean(1) for chance, mean, own in cases
    )
    return values, sum(tails, torch.zeros_like(values))


def _spread_out(scale: Scale, usual: Scale, cases: list[tuple[Tensor, Tensor, Tensor]]) -> Tensor:
    """Values that lie close together where most of the probability is, and reach the furthest tail."""
    _, mean, variance = cases[0]
    middles = usual.forward(scale.inverse(mean)).nan_to_num(neginf=0.0)
    centre, width = middles.median(1, keepdim=True).values, variance.median(1, keepdim=True).values.sqrt()
    ends = torch.cat([scale.inverse(m + side * _REACH * v.sqrt()) for _, m, v in cases for side in (-1, 1)], dim=1)
    low, high = (usual.forward(each) for each in ends.aminmax(dim=1, keepdim=True))
    low, high = low.maximum(centre - 1e3 * (high - centre)), high.maximum(centre + width)
    first, last = (((each - centre) / width).asinh() for each in (low, high))
    values = usual.inverse(centre + width * torch.lerp(first, last, torch.linspace(0, 1, _KNOTS).to(first)).sinh())
    values[:, 0] = ends.amin(1).minimum(values[:, 0])  # which is exactly the floor, if that is reached
    # Where the band is narrower than rounding, or lies on the floor, they must still rise.
    least = 1e-15 * (values.abs().amax(1, keepdim=True) + usual.level) * torch.arange(_KNOTS).to(values)
    return (values - least).cummax(1).values + least


def _between_whole_numbers(values: Tensor) -> Tensor:
    places = torch.arange(_KNOTS).to(values)
    return (values.floor().relu() - places).cummax(1).values + places + 0.5


def demand_at(table: Table, series: Tensor, mean: Tensor) -> Demand:
    """For a mean of the shape (series, …)."""
    own = (
        each[series].view(-1, *[1] * (mean.ndim - 1)).expand_as(mean)
        for each in (table.panel.dispersion, table.panel.size)
    )
    return Demand.of(mean, *own, is_whole=table.design.is_whole)


def _of_demand(table: Table, f: Function) -> tuple[Tensor, Tensor]:
    nodes = torch.arange(_DEMAND_NODES, device=f.mean.device)
    normal = ndtri((nodes.to(f.mean) + 0.5) / _DEMAND_NODES)
    # Each normal score is paired with one draw of the hyperparameters, in a scrambled order.
    drawn = nodes * 13 % _DEMAND_NODES * f.mean.shape[1] // _DEMAND_NODES
    z = f.mean[:, drawn] + f.variance[:, drawn].sqrt() * normal / normal.square().mean().sqrt()
    demand = demand_at(table, f.series, table.panel.scale(f.series, z).inverse(z)[..., None])

    # Above zero the values are spread as a log-normal's with the same two moments would be.
    weights, (means, variances) = demand.chance / demand.chance.sum(1, keepdim=True), demand.moments_above_zero
    mean = (weights * means).sum(1)
    width = ((weights * (variances + (means - mean[:, None]).square())).sum(1) / mean.square()).log1p().sqrt()
    values = mean * (width * torch.linspace(-_REACH, _REACH, _KNOTS).to(mean)).exp()
    values[:, 0] = 0
    values = _between_whole_numbers(values) if table.design.is_whole else values
    return values, demand.survival(values[:, None]).mean(1)
