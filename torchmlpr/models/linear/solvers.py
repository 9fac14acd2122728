"""Weights for a whitened linear model, t = Au + standard normal noise, under three kinds of prior on u.

Everything is batched over outputs: A is (p, rows, k) and t is (p, rows).
"""

import math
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
