"""PsiStatistics over rows of a kernel's expectations under z ~ N(mean, diag variance), streamed in tiles.

For inducing points u, and each group of columns that have the same gaps, over the rows that it has:

    ψ₀ = Σ E k(z, z),        Ψ₁ᵀy = Σ E k(u, z) yᵀ,        Ψ₂ = Σ E k(u, z) k(z, u).
"""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.utils.checkpoint import checkpoint

from torchmlpr.core.memory import tile_cells
from torchmlpr.inference.latent.mapping import embed
from torchmlpr.inference.tiles import copies_for
from torchmlpr.kernels import RBF, Kernel
from torchmlpr.kernels.base import leaves_of

_CELLS_PER_TILE = 2**17
_COPIES = 4  # of a tile of exponentials, in the backward pass
_LEAST_EXPONENT = -200.0  # further out, processors slow down on subnormal numbers


class PsiStatistics(NamedTuple):
    own: Tensor  # ψ₀, (g,)
    linear: Tensor  # Ψ₁ᵀy, (m, p)
    square: Tensor  # Ψ₂, (g, m, m)


def has_closed_form(kernel: Kernel) -> bool:
    return type(kernel) is RBF and kernel.dims is None


def sums(
    kernel: Kernel, inducing: Tensor, mean: Tensor, variance: Tensor, values: Tensor, masks: Tensor
) -> PsiStatistics:
    """`values` (n, p) has 0 in its gaps, and `masks` (n, g) says which rows each group has."""
    if has_closed_form(kernel):
        return _of_rbf(kernel, inducing, mean, variance, values, masks)
    width = len(inducing) * (2 * mean.shape[1] + len(inducing) * (masks.shape[1] > 1))
    height = _height(width, mean, copies=copies_for(len(leaves_of(kernel))), cpu_factor=16)
    totals: Any = (0, 0, 0)
    for tile in zip(*(part.split(height) for part in (mean, variance, values, masks)), strict=True):
        found = checkpoint(_by_sigma_points, kernel, inducing, *tile, use_reentrant=False)
        totals = [total + part for total, part in zip(totals, found, strict=True)]
    return PsiStatistics(*totals)


def _of_rbf(
    kernel: Any, inducing: Tensor, mean: Tensor, variance: Tensor, values: Tensor, masks: Tensor
) -> PsiStatistics:
    """k(a, z) k(z, b) is a Gaussian bump in z at the midpoint of a and b, so both sums are of the same form."""
    u, mean, variance = inducing / kernel.lengthscale, mean / kernel.lengthscale, variance / kernel.lengthscale**2
    first, second = torch.triu_indices(len(u), len(u), device=u.device)
    pairs = _bumps((u[first] + u[second]) / 2, 2.0, mean, variance, masks)
    pairs = pairs * (kernel.variance**2 * (-0.25 * (u[first] - u[second]).square().sum(1)).exp())
    place = first.new_zeros(len(u), len(u))
    place[first, second] = place[second, first] = torch.arange(len(first), device=u.device)
    linear = kernel.variance * _bumps(u, 1.0, mean, variance, values).T
    return PsiStatistics(kernel.variance * masks.sum(0), linear, pairs[:, place])


def _bumps(centres: Tensor, sharpness: float, mean: Tensor, variance: Tensor, weights: Tensor) -> Tensor:
    """weightsᵀ E exp(−sharpness ‖z − centre‖² / 2). Expanding the square makes the exponent one matrix product."""
    precision = sharpness / (1 + sharpness * variance)
    level = -0.5 * (precision * mean.square() + (sharpness * variance).log1p()).sum(1, keepdim=True)
    left = torch.cat([level, precision * mean, -0.5 * precision], dim=1)
    right = torch.cat([torch.ones_like(centres[:, :1]), centres, centres.square()], dim=1)
    return _SummedExponentials.apply(left, right, weights)


def _height(width: int, like: Tensor, *, copies: int = _COPIES, cpu_factor: int = 1) -> int:
    usual = cpu_factor * max(_CELLS_PER_TILE // width, 32) * width
    return max(tile_cells(like, on_cpu=usual, copies=copies) // width, 1)


def _exponentials(left: Tensor, right: Tensor) -> Tensor:
    return (left @ right.T).clamp_min_(_LEAST_EXPONENT).exp_()


class _SummedExponentials(torch.autograd.Function):
    """weightsᵀ exp(left rightᵀ), which is built again for the gradient instead of being kept."""

    @staticmethod
    def forward(ctx: Any, left: Tensor, right: Tensor, weights: Tensor) -> Tensor:
        ctx.save_for_backward(left, right, weights)
        total, height = left.new_zeros(weights.shape[1], len(right)), _height(len(right), left)
        for tile, weight in zip(left.split(height), weights.split(height), strict=True):
            total += weight.T @ _exponentials(tile, right)
        return total

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, outer: Tensor) -> tuple[Tensor, Tensor, None]:
        left, right, weights = ctx.saved_tensors
        for_left, for_right, height = [], torch.zeros_like(right.T), _height(len(right), left)
        for tile, weight in zip(left.split(height), weights.split(height), strict=True):
            pull = _exponentials(tile, right).mul_(weight @ outer)
            for_left.append(pull @ right)
            for_right.addmm_(tile.T, pull)
        return torch.cat(for_left), for_right.T, None


def sigma_points(mean: Tensor, variance: Tensor) -> Tensor:
    """(n, 2q, q): points of equal weight with each row's mean and variance, exact for cubic functions."""
    offsets = math.sqrt(mean.shape[1]) * variance.sqrt().diag_embed()
    return mean[:, None] + torch.cat([offsets, -offsets], dim=1)


def _by_sigma_points(
    kernel: Kernel, inducing: Tensor, mean: Tensor, variance: Tensor, values: Tensor, masks: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    points = sigma_points(mean, variance)
    embedded, count = embed(kernel, points.flatten(0, 1)), points.shape[1]
    cross = embedded.cross(embed(kernel, inducing)).view(len(mean), count, -1)
    if masks.shape[1] == 1:
        square = (cross.flatten(0, 1).T @ (masks[:, :, None] * cross).flatten(0, 1))[None]
    else:
        square = torch.einsum("ng,nab->gab", masks, cross.mT @ cross)
    return embedded.diagonal().view(-1, count).mean(1) @ masks, cross.mean(1).T @ values, square / count
