"""Integrals of a function of f against a normal density, for many cells at once.

The trapezoid rule converges exponentially for a smooth integrand that vanishes at both ends, so all the work is in
placing the nodes. Their range closes in on wherever the integrand is, which needs no derivatives. Within the range they
crowd around any sharp feature that the caller knows of. Nodes run along the first dimension.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

_REACH = 8.5  # standard deviations, on each side of the first range
_NEGLIGIBLE = 23.0  # nats below the integrand's peak
_FEWEST_NODES, _BLIND_NODES, _MOST_NODES = 29, 65, 161
_FEWEST_FOR_A_MEAN = 19  # where no derivative is taken from them
_LONGEST_STEP, _WIDEST_GAP = (
    0.3,
    0.1,
)  # between nodes: in asinh of the distance from a feature, and as a share of the range
_MOST_PASSES = 40
_CELLS = 4096  # at a time


class Feature(NamedTuple):
    """Where a function of f has a peak or a step, and about how wide that is."""

    centre: Tensor
    width: Tensor


class Tilted(NamedTuple):
    """log E p(y | f) for normal f, its slope in the mean of f, and minus its second derivative."""

    value: Tensor
    slope: Tensor
    curvature: Tensor


class Nodes(NamedTuple):
    """Standard scores of f, and the logarithm of each one's term in the integral."""

    z: Tensor
    log_terms: Tensor

    def tilted(self, deviation: Tensor) -> Tilted:
        """The derivatives follow from the mean and the variance of the normalised integrand."""
        weights = self.log_terms.softmax(0).nan_to_num()
        mean = (weights * self.z).sum(0)
        variance = (weights * (self.z - mean).square()).sum(0)
        return Tilted(self.log_terms.logsumexp(0), mean / deviation, (1 - variance) / deviation.square())


def deviation_from(variance: Tensor) -> Tensor:
    return variance.clamp_min(1e-200).sqrt()


def spaced(low: Tensor, high: Tensor, feature: Feature | None, fewest: int = _FEWEST_NODES) -> Nodes:
    """Nodes for the standard normal density from low to high: centre + width · sinh(t), at evenly spaced t."""
    span = high - low
    if feature is None:
        centre, width, count = low + span / 2, 1e3 * span, _BLIND_NODES
    else:
        centre = feature.centre.clamp(low, high)
        width = feature.width.hypot(feature.centre - centre).clamp(1e-9 * span, 1e3 * span)
    first, last = ((low - centre) / width).asinh(), ((high - centre) / width).asinh()
    if feature is not None:
        step = (_WIDEST_GAP * span / width.hypot((high - centre).maximum(centre - low))).clamp_max(_LONGEST_STEP)
        needed = ((last - first) / step).nan_to_num().max().item() if span.numel() else 0
        count = min(max(math.ceil(needed) + 1, fewest), _MOST_NODES)
    t = torch.lerp(first, last, torch.linspace(0, 1, count, dtype=low.dtype).to(low).view(-1, *[1] * low.ndim))
    z = centre + width * t.sinh()
    gaps = width * (last - first) / (count - 1) * t.cosh()
    return Nodes(z, gaps.log() - 0.5 * (z.square() + math.log(2 * math.pi)))


@torch.no_grad()
def _standardised(feature: Feature | None, mean: Tensor, deviation: Tensor) -> Feature | None:
    return feature and Feature((feature.centre - mean) / deviation, feature.width / deviation)


def expectation(function: Callable[[Tensor], Tensor], mean: Tensor, deviation: Tensor, feature: Feature) -> Tensor:
    """E function(f) for normal f, where the function is bounded, as a probability is."""
    reach = torch.full_like(mean.detach(), _REACH - 1.5)
    z, log_weights = spaced(-reach, reach, _standardised(feature, mean, deviation), _FEWEST_FOR_A_MEAN)
    return (log_weights.softmax(0) * function(mean + deviation * z)).sum(0)


def integrate(
    log_function: Callable[[Tensor], Tensor], mean: Tensor, deviation: Tensor, feature: Feature | None
) -> Nodes:
    """The terms of E function(f) for normal f, wherever the integrand lies and however small it is."""
    high, feature = torch.full_like(mean.detach(), _REACH), _standardised(feature, mean, deviation)
    low = -high
    for _ in range(_MOST_PASSES):
        z, log_weights = spaced(low, high, feature)
        logs = log_function(mean + deviation * z)
        logs = logs.where(logs < math.inf, -math.inf)  # far out, a density may overflow or be undefined
        heights = logs.detach() - z.square() / 2
        matters = (heights >= heights.amax(0) - _NEGLIGIBLE).to(torch.uint8)
        first, last, span = matters.argmax(0, True), len(z) - 1 - matters.flip(0).argmax(0, True), high - low
        below = torch.where(first[0] == 0, low - 2 * span, z.gather(0, (first - 1).clamp_min(0))[0])
        above = torch.where(last[0] == len(z) - 1, high + 2 * span, z.gather(0, (last + 1).clamp_max(len(z) - 1))[0])
        is_amiss = ((below < low) | (above > high) | (above - below < span / 2)) & heights.amax(0).isfinite()
        if not is_amiss.any():
            break
        low, high = below.where(is_amiss, low), above.where(is_amiss, high)
    return Nodes(z, logs + log_weights)


def in_tiles(function: Callable[..., Tensor | tuple[Tensor, ...]], at_once: int = _CELLS, /, **cells: Tensor) -> Tensor:
    """Call a function of (n,) float64 cells on tiles of some broadcast tensors. Several results come back stacked."""
    like, shape = next(iter(cells.values())), torch.broadcast_shapes(*(each.shape for each in cells.values()))
    columns = [each.expand(shape).reshape(-1).double().split(at_once) for each in cells.values()]
    parts = [function(**dict(zip(cells, tile, strict=True))) for tile in zip(*columns, strict=True)]
    joined = torch.cat([torch.stack(part) if isinstance(part, tuple) else part for part in parts], dim=-1)
    return joined.reshape(joined.shape[:-1] + shape).to(like.dtype)
