"""Weights for a whitened linear model, t = Au + standard normal noise, under three kinds of prior on u.

Everything is batched over outputs: A is (p, rows, k) and t is (p, rows).
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from torchmlpr.core.errors import NumericalError

_RANK_ROUNDING = 500  # in units of rounding: a direction this much weaker than the strongest is not determined
_LASSO_RIDGE = 1e-13  # makes the choice among identical columns unique


@dataclass(frozen=True)
class Solution:
    mean: Tensor  # (p, k)
    root: Tensor  # (p, k, k): of the posterior covariance or, for a point estimate, of what gives its leverages
    misfit: Tensor  # (p,): minus the log likelihood, without the noise's normalising constant
    undetermined: int = 0  # directions that least squares had to leave at zero


def gaussian(a: Tensor, t: Tensor) -> Solution:
    """With u ~ N(0, I), the posterior is the least-squares solution of [A; I]u = [t; 0], with covariance (RᵀR)⁻¹."""
    identity = torch.eye(a.shape[2], dtype=a.dtype, device=a.device).expand(len(a), -1, -1)
    q, r = torch.linalg.qr(torch.cat([a, identity], dim=1))
    mean = torch.linalg.solve_triangular(r, q[:, : a.shape[1]].mT @ t[..., None], upper=True)
    squares = (t - (a @ mean)[..., 0]).square().sum(1) + mean.square().sum((1, 2))
    misfit = 0.5 * squares + r.diagonal(dim1=1, dim2=2).abs().log().sum(1)
    return Solution(mean[..., 0], torch.linalg.solve_triangular(r, identity, upper=True), misfit)


def least_squares(a: Tensor, t: Tensor) -> Solution:
    """No prior. Where several u fit equally well, the shortest."""
    with torch.no_grad():
        _, values, directions = torch.linalg.svd(a, full_matrices=False)
        rank = int((values > _RANK_ROUNDING * torch.finfo(a.dtype).eps * values[:, :1]).sum(1).min())
    # A rotation would mix columns of very different reliability, so it is used only to drop directions.
    kept = torch.eye(rank).to(a).expand(len(a), -1, -1) if rank == a.shape[2] else directions[:, :rank].mT
    q, r = torch.linalg.qr(a @ kept)
    mean = kept @ torch.linalg.solve_triangular(r, q.mT @ t[..., None], upper=True)
    root = torch.linalg.solve_triangular(r, kept, upper=True, left=False)
    return Solution(mean[..., 0], root, 0.5 * (t - (a @ mean)[..., 0]).square().sum(1), a.shape[2] - rank)


@torch.no_grad()
def laplace(a: Tensor, t: Tensor, is_laplace: Tensor) -> Solution:
    """The mode under priors of variance 1: Laplace where `is_laplace` (k,), else normal. Its zeros are exact."""
    a, normal = a.double().cpu(), (~is_laplace).double().cpu().diag()
    means, roots = torch.zeros_like(a[:, 0]), a.new_zeros(len(a), *normal.shape)
    for output, (design, target) in enumerate(zip(a, t.double().cpu(), strict=True)):
        gram = design.T @ design + normal
        gram.diagonal().mul_(1 + _LASSO_RIDGE)
        means[output] = _lasso(gram, design.T @ target, math.sqrt(2) * is_laplace.cpu().double())
        active = means[output].nonzero()[:, 0]
        upper = torch.linalg.cholesky(gram[active[:, None], active], upper=True)
        roots[output, active[:, None], active] = torch.linalg.inv(upper)
    return Solution(means.to(t), roots.to(t), t.new_full((len(t),), math.nan))


def _lasso(gram: Tensor, pull: Tensor, rates: Tensor) -> Tensor:
    """Minimise ½uᵀGu − pullᵀu + Σ rates·|u| exactly, by adding the most wanted weight and dropping any that turn."""
    u = torch.zeros_like(pull)
    for _ in range(20 * len(u) + 20):
        slope = pull - gram @ u
        rounding = 1e-12 * (pull.abs() + gram.abs() @ u.abs())
        wanted = torch.where(u == 0, slope.abs() - rates - rounding, 0.0)
        if wanted.max() <= 0:
            return u
        signs, joining = u.sign(), wanted.argmax()
        signs[joining] = slope[joining].sign()
        while True:
            active, goal = signs.nonzero()[:, 0], torch.zeros_like(u)
            goal[active] = torch.linalg.solve(gram[active[:, None], active], (pull - rates * signs)[active])
            turning = goal * signs < 0
            if not turning.any():
                break
            share, first = torch.where(turning, u / (u - goal), math.inf).min(0)
            u = u + share * (goal - u)
            u[first], signs[first] = 0, 0
        u = goal
    raise NumericalError("The Laplace prior's mode was not found: the features are too nearly collinear.")


@torch.no_grad()
def residual_variance(design: Tensor, targets: Tensor, count: Tensor, *, unbiased: bool) -> Tensor | None:
    """Each output's variance about its least-squares fit to `count` rows, or None if they leave nothing over."""
    norms = design.norm(dim=0)
    solution = least_squares((design / torch.where(norms > 0, norms, 1.0)).expand(targets.shape[1], -1, -1), targets.T)
    spare = count - (design.shape[1] - solution.undetermined)
    return 2 * solution.misfit / (spare if unbiased else count) if spare >= 1 else None


@torch.no_grad()
def fisher(covariance: Tensor, pool: Tensor, count: Tensor, share: Tensor, is_noise: Sequence[bool]) -> Tensor:
    """The expected information about the log variances, from the posterior covariance S (p, k, k) of u.

    With Γ = I − S it is ½Γᵢⱼ² between weights, ½(ΓS)ᵢᵢ with the noise, and ½(n − k + ‖S‖²) for the noise, of
    which `share` (p,) is learned. `pool` (slopes, variances) says which slopes have which variance, and
    `is_noise` gives the order of the blocks.
    """
    slopes, size = len(pool), covariance.shape[1]
    explained = torch.eye(size).to(covariance) - covariance
    own = (share**2 * (count - size + covariance.square().sum((1, 2))).clamp_min(1e-6)).diag()
    mixed = torch.block_diag(*(share[:, None] * (explained * covariance).sum(2)[:, :slopes] @ pool)[:, None])
    among = torch.block_diag(*(pool.T @ explained[:, :slopes, :slopes].square() @ pool))
    blocks = {(True, True): own, (True, False): mixed, (False, True): mixed.T, (False, False): among}
    return 0.5 * torch.cat([torch.cat([blocks[row, column] for column in is_noise], dim=1) for row in is_noise])
