"""The weights of a softmax over K classes, by a variational Gaussian.

Row i has the logits Hᵀ(dᵢ · U), where dᵢ is its design, U is (k, K − 1) with a standard normal prior, and the rows of H
are orthogonal contrasts. A softmax ties a row's logits together, so its site would be a matrix, and matching its
moments would take a K-dimensional integral far out in a cavity's tail. This takes natural-gradient steps on the
evidence lower bound instead (Khan and Lin, 2017), whose expectations are under the posterior, where few draws suffice.
"""

import functools
import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.special import ndtri

from torchmlpr.core.errors import NumericalError

TOLERANCE = 3e-3  # in posterior standard deviations; the draws leave an error of about this size anyway
_MOST_SWEEPS, _LEAST_STEP = 300, 0.02
_CELLS = 2**21  # of a tile
_FEWEST_DRAWS, _MOST_DRAWS, _DRAWS_IN_ALL = 32, 512, 2**15  # many rows leave each little uncertain


@dataclass(frozen=True)
class Softmax:
    mean: Tensor  # (k, K − 1)
    root: Tensor  # (k, K − 1, k (K − 1)), of the covariance
    natural: Tensor  # what the rows add to the precision, and as a last column to the precision times the mean
    log_evidence: Tensor  # a lower bound
    converged: bool


def contrasts(classes: int, like: Tensor) -> Tensor:
    """H, as (K − 1, K): Helmert's, scaled so that the difference between any two logits has a variance of 1."""
    count = torch.arange(1, classes).to(like)[:, None]
    places = torch.arange(classes).to(like)
    return torch.where(places == count, count, -(places < count).to(like)) / (2 * count * (count + 1)).sqrt()


@functools.cache
def _standard_draws(count: int, size: int) -> Tensor:
    """Quasi-random, in opposite pairs, and with exactly the identity as their covariance."""
    half = torch.quasirandom.SobolEngine(size, scramble=True, seed=0).draw(
        max(count // 2, 2 * size), dtype=torch.float64
    )
    z = ndtri(half.clamp(1e-9, 1 - 1e-9))
    z = torch.linalg.solve_triangular(torch.linalg.cholesky(z.T @ z / len(z)), z.T, upper=False).T
    return torch.cat([z, -z])


def marginals(design: Tensor, mean: Tensor, root: Tensor) -> tuple[Tensor, Tensor]:
    """The means (n, K − 1) and the covariances (n, K − 1, K − 1) of the rows' contrasts."""
    spread = (design @ root.flatten(1)).unflatten(1, root.shape[1:])
    return design @ mean, spread @ spread.mT


def log_softmax_draws(mean: Tensor, covariance: Tensor, count: int = _MOST_DRAWS) -> Tensor:
    """(n, draws, K), from `marginals`."""
    size = mean.shape[1]
    floor = covariance.diagonal(dim1=1, dim2=2).amax(1) * 64 * torch.finfo(mean.dtype).eps + 1e-30
    lower = torch.linalg.cholesky(covariance + floor[:, None, None] * torch.eye(size).to(mean))
    with torch.inference_mode(False):
        draws = _standard_draws(count, size).to(mean)
    return ((mean[:, None] + draws @ lower.mT) @ contrasts(size + 1, mean)).log_softmax(2)


def tile_rows(root: Tensor) -> int:
    return max(_CELLS // (root.shape[1] * max(root.shape[2], _MOST_DRAWS)), 1)


def _expected(design: Tensor, places: Tensor, mean: Tensor, root: Tensor) -> tuple[Tensor, Tensor]:
    """The expected log likelihood, and the natural parameters that it asks for."""
    (width, size), count = mean.shape, min(max(_DRAWS_IN_ALL // len(design), _FEWEST_DRAWS), _MOST_DRAWS)
    h, total, slope = contrasts(size + 1, mean), mean.new_zeros(()), torch.zeros_like(mean)
    curvature = mean.new_zeros(width, size * size * width)
    for rows, own in zip(design.split(tile_rows(root)), places.split(tile_rows(root)), strict=True):
        logs = log_softmax_draws(*marginals(rows, mean, root), count)
        is_own, probs = torch.nn.functional.one_hot(own, size + 1).to(logs), logs.exp()
        bends = h @ (probs.mean(1).diag_embed() - probs.mT @ probs / probs.shape[1]) @ h.T
        total, slope = total + (logs.mean(1) * is_own).sum(), slope + rows.T @ (is_own - probs.mean(1)) @ h.T
        curvature = curvature + rows.T @ (bends[:, :, None, :] * rows[:, None, :, None]).flatten(1)
    curvature = curvature.view(width * size, width * size)
    return total, torch.cat([curvature, (slope.flatten() + curvature @ mean.flatten())[:, None]], dim=1)


def solve(design: Tensor, places: Tensor, classes: int, natural: Tensor | None) -> Softmax:
    """From these natural parameters, or from none. If they have settled already, they come back unchanged."""
    shape = design.shape[1], classes - 1
    identity = torch.eye(math.prod(shape)).to(design)
    if natural is None:
        natural = _expected(design, places, design.new_zeros(shape), design.new_zeros(*shape, 1))[1]
    step, before, last = 1.0, math.inf, torch.zeros_like(natural)
    for sweep in range(_MOST_SWEEPS + 1):
        upper, failed = torch.linalg.cholesky_ex(identity + natural[:, :-1], upper=True)
        if failed:
            raise NumericalError("The posterior is not finite. Rescale x, or leave prior_variance None.")
        root = torch.linalg.solve_triangular(upper, identity, upper=True)
        mean = root @ (root.T @ natural[:, -1])
        expected, wanted = _expected(design, places, mean.view(shape), root.view(*shape, len(root)))
        change = (wanted - natural).detach()
        effect = root.detach().T @ torch.cat(
            [change[:, :-1] @ root, (change[:, -1] - change[:, :-1] @ mean)[:, None]], 1
        )
        if not (moved := effect.norm().item()) > TOLERANCE or sweep == _MOST_SWEEPS:
            break
        swinging = moved > before / 2 and (effect * last).sum() < 0
        step, before, last = max(0.6 * step, _LEAST_STEP) if swinging else min(1.2 * step, 1.0), moved, effect.detach()
        natural = natural.lerp(wanted, step)
    divergence = (mean.square().sum() + root.square().sum() - len(mean)) / 2 + upper.diagonal().log().sum()
    return Softmax(mean.view(shape), root.view(*shape, len(root)), natural, expected - divergence, moved < 0.3)
