"""Expectation propagation for f = offset + design · u, with u standard normal.

Each row's likelihood is replaced by a Gaussian site exp(−τf²/2 + νf) in its f, chosen so that the
posterior's mean and variance are those that the true factor would give (Minka, 2001). Unlike Laplace's
approximation, this stays accurate when the classes can be separated and the prior is wide.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from torchmlpr.core.memory import TILE_ROWS
from torchmlpr.likelihoods.base import Likelihood

_MOST_SWEEPS = 300
_LEAST_STEP = 0.05


@dataclass(frozen=True)
class Propagated:
    mean: Tensor  # (k,)
    root: Tensor  # (k, k), of the covariance
    sites: Tensor  # (n, 2): τ and ν
    log_evidence: Tensor
    converged: bool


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


def _matched(
    likelihood: Likelihood, mean: Tensor, variance: Tensor, sites: Tensor, y: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """From the marginals of f: new sites, the present ones' log scale, and how far the marginals would move."""
    precision, shift = sites.T
    rest = (1 - precision * variance).clamp_min(torch.finfo(mean.dtype).eps)
    cavity_mean, cavity_variance = (mean - shift * variance) / rest, variance / rest
    log_mass, slope, curvature = likelihood.log_expected(y, cavity_mean, cavity_variance)
    left = (1 - curvature * cavity_variance).clamp_min(torch.finfo(mean.dtype).eps)
    fresh = torch.stack([curvature, slope + curvature * cavity_mean], dim=1) / left[:, None]
    exponent = shift.square() * cavity_variance + cavity_mean * (2 * shift - precision * cavity_mean)
    more_precision, more_shift = (fresh - sites).T
    moved = more_precision.abs() * variance + (more_shift - more_precision * mean).abs() * variance.detach().sqrt()
    return fresh, (log_mass - 0.5 * (rest.log() + exponent * rest)).sum(), moved.max()


def propagate(likelihood: Likelihood, design: Tensor, offset: Tensor, y: Tensor, sites: Tensor) -> Propagated:
    """Update all sites at once until they settle. Sites that have settled already come back unchanged."""
    step, before, tolerance = 1.0, math.inf, 0.1 * math.sqrt(torch.finfo(design.dtype).eps)
    last = torch.zeros_like(sites)
    for sweep in range(_MOST_SWEEPS + 1):
        mean, root, log_integral = _given_sites(design, offset, sites)
        tiles = zip(*(part.split(TILE_ROWS) for part in (design, offset, sites, y)), strict=True)
        fresh, scales, moves = zip(
            *(
                _matched(likelihood, at + rows @ mean, (rows @ root).square().sum(1), old, s)
                for rows, at, old, s in tiles
            ),
            strict=True,
        )
        moved = torch.stack(moves).max().item()
        if not moved > tolerance or sweep == _MOST_SWEEPS:
            break
        change = torch.cat(fresh) - sites
        swinging = moved > before / 2 and (change * last).sum() < 0
        step, before, last = max(0.6 * step, _LEAST_STEP) if swinging else min(1.2 * step, 1.0), moved, change
        sites = sites + step * change
    return Propagated(mean, root, sites, log_integral + torch.stack(scales).sum(), moved < math.sqrt(tolerance))
