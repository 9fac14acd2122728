"""Expectation propagation (Minka, 2001): the one approximation for every likelihood that is not normal.

Each row's likelihood is replaced by a normal *site* exp(−τf²/2 + νf), which is an observation ν/τ of f with the noise
variance 1/τ. A row's *cavity* is the distribution of its f given all the other sites. Its site is chosen so that
cavity × site has the mean and variance of cavity × likelihood. Unlike Laplace's approximation, this stays accurate for
skewed posteriors, as where classes can be separated.

Sites are tensors whose last dimension holds τ and ν.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from torchmlpr.core.errors import Note, NumericalError
from torchmlpr.core.memory import TILE_ROWS
from torchmlpr.inference.problem import Moments
from torchmlpr.likelihoods.quadrature import Tilted

APPROXIMATE = Note("approximate", "The posterior is a Gaussian approximation, by expectation propagation.")

_MOST_SWEEPS = 300
_PATIENCE = {False: 40, True: 8}  # sweeps that get no nearer, by whether it is near already
_OVERSHOT = 2.0  # a step that leaves the sites this many times further from settling is taken again, shorter
_LEAST_STEP, _CYCLE = 0.05, 6
_UNSETTLED = 0.3  # posterior standard deviations that the sites would still move


@dataclass(frozen=True)
class Settled:
    sites: Tensor
    cavity: Moments
    moved: float  # how far one more sweep would move the posterior, in its standard deviations

    @property
    def converged(self) -> bool:
        return self.moved < _UNSETTLED


def sites_for(values: Tensor, variance: Tensor) -> Tensor:
    return torch.stack(torch.broadcast_tensors(1 / variance, values / variance), dim=-1)


def settle(
    cavities: Callable[[Tensor], Moments],
    tilted: Callable[[Moments], Tilted],
    sites: Tensor,
    *,
    tolerance: float,
    least_leverage: float = 0.0,
    reached: float = 0.0,
) -> Settled:
    """Update all sites at once until they settle. Sites that have settled already come back unchanged.

    So do sites that are just as far from settling as an earlier attempt `reached` before it gave up.

    An outlier can ask for a negative τ, which no noise variance gives. Its site then matches the mean alone, and
    keeps the precision that gives it the `least_leverage`.
    """
    step, longest, best, waited = 1.0, 1.0, None, 0
    before, origin, direction, last = math.inf, sites, torch.zeros_like(sites), torch.zeros_like(sites)
    for _ in range(_MOST_SWEEPS):
        mean, variance = cavity = cavities(sites)
        _, slope, curvature = tilted(cavity)
        curvature = curvature.clamp_min(least_leverage / variance if least_leverage else 0)
        left = (1 - curvature * variance).clamp_min(torch.finfo(mean.dtype).eps)
        change = torch.stack([curvature, slope + curvature * mean], dim=-1) / left[..., None] - sites
        effect = _effect(change.detach(), (mean + slope * variance).detach(), (left * variance).detach())
        moved, waited = effect.norm().nan_to_num(math.inf, math.inf).item(), waited + 1
        if moved < (best.moved if best else math.inf):
            best, waited = Settled(sites, cavity, moved), 0
        if best is None:
            raise NumericalError("The likelihood is not finite for some rows at these hyperparameters.")
        is_done = moved <= tolerance or math.isclose(moved, reached, rel_tol=1e-6)
        if is_done or waited > _PATIENCE[best.converged] or (moved == math.inf and step == _LEAST_STEP):
            break
        if waited % _CYCLE == _CYCLE - 1:  # rows that contradict each other may take turns at being the outlier
            longest = max(longest / 2, _LEAST_STEP)
        if moved > _OVERSHOT * before and step > _LEAST_STEP:
            step = max(0.4 * step, _LEAST_STEP)
        else:
            swinging = moved > before / 2 and (effect * last).sum() < 0
            step = max(0.6 * step, _LEAST_STEP) if swinging else min(1.2 * step, longest)
            before, origin, direction, last = moved, sites, change, effect
        sites = origin + step * direction
    assert best is not None
    return best


def _effect(change: Tensor, mean: Tensor, variance: Tensor) -> Tensor:
    """What a change of each site does to its own f: to the log variance, and to the mean in standard deviations."""
    precision, shift = change.unbind(-1)
    return torch.stack([precision * variance, (shift - precision * mean) * variance.sqrt()], dim=-1)


# For f = offset + design · u, with u standard normal.


@dataclass(frozen=True)
class Propagated:
    mean: Tensor  # (k,)
    root: Tensor  # (k, k), of the covariance
    settled: Settled
    log_integral: Tensor  # the log evidence, less the rows' log E p(y | f) under their cavities


def _given_sites(design: Tensor, offset: Tensor, sites: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The posterior's mean and root, and the log integral of prior × sites."""
    (precision, shift), identity = sites.T, torch.eye(design.shape[1]).to(design)
    upper, roots = identity, precision.clamp_min(torch.finfo(design.dtype).tiny).sqrt()
    # A QR, since a given prior on raw timestamps would leave a Gram matrix no digits.
    for rows, weights in zip(design.split(TILE_ROWS), roots.split(TILE_ROWS), strict=True):
        stacked = torch.cat([upper, rows * weights[:, None]])
        upper = torch.linalg.qr(stacked, mode="reduced" if stacked.requires_grad else "r").R
    root = torch.linalg.solve_triangular(upper, identity, upper=True)
    pull = root.T @ (design.T @ (shift - precision * offset))
    at_offset = (offset * (shift - precision * offset / 2)).sum()
    return root @ pull, root, at_offset + pull.square().sum() / 2 - upper.diagonal().abs().log().sum()


def propagate(
    tilted: Callable[[Moments], Tilted], design: Tensor, offset: Tensor, sites: Tensor, *, through_sites: bool = False
) -> Propagated:
    """At settled sites, the evidence's gradient does not depend on theirs. Other gradients need `through_sites`."""
    eps = torch.finfo(design.dtype).eps

    def cavities(sites: Tensor) -> Moments:
        (mean, root, _), (precision, shift) = _given_sites(design, offset, sites), sites.T
        variance = torch.cat([(rows @ root).square().sum(1) for rows in design.split(TILE_ROWS)])
        rest = (1 - precision * variance).clamp_min(eps)
        return Moments((offset + design @ mean - shift * variance) / rest, variance / rest)

    with torch.set_grad_enabled(through_sites):
        settled = settle(cavities, tilted, sites, tolerance=math.sqrt(eps))
    (mean, variance), (precision, shift) = settled.cavity, settled.sites.T
    exponent, gain = shift.square() * variance + mean * (2 * shift - precision * mean), 1 + precision * variance
    weights, root, log_integral = _given_sites(design, offset, settled.sites)
    return Propagated(weights, root, settled, log_integral + 0.5 * (gain.log() - exponent / gain).sum())
