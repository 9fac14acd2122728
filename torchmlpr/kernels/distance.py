"""Squared distances that stay exact between close rows, with a gradient made of matrix products."""

from typing import Any

import torch
from torch import Tensor

_MOST_COLUMNS_BY_DIFFERENCES = 12  # beyond this a matrix product and its repair are faster
_CANCELLED = 1e-4  # where ‖a − b‖² is below this share of ‖a‖² + ‖b‖², the expansion has lost four digits


def squared_distances(a: Tensor, b: Tensor) -> Tensor:
    """‖aᵢ − bⱼ‖² for rows (n, d) and (m, d), as (n, m); or for stacks of them. Equal rows give exactly 0."""
    return _SquaredDistances.apply(a, b)


def _by_differences(a: Tensor, b: Tensor) -> Tensor:
    if a.shape[-1] > 2 and not a.is_cuda:
        return torch.cdist(a, b, compute_mode="donot_use_mm_for_euclid_dist").square_()
    columns_a, columns_b = a.movedim(-1, 0).contiguous()[..., None], b.movedim(-1, 0).contiguous()[..., None, :]
    total = (columns_a[0] - columns_b[0]).square_()
    for column_a, column_b in zip(columns_a[1:], columns_b[1:], strict=True):
        difference = column_a - column_b
        total.addcmul_(difference, difference)
    return total


def _by_expansion(a: Tensor, b: Tensor) -> Tensor:
    if a.ndim == 3:  # a stack holds sets of neighbours, which are close to each other but not to the origin
        a, b = a - b[:, -1:], b - b[:, -1:]
    norms = a.square().sum(-1)[..., None] + b.square().sum(-1)[..., None, :]
    total = (torch.addmm if a.ndim == 2 else torch.baddbmm)(norms, a, b.mT, alpha=-2)
    *stack, rows, columns = (total < norms.mul_(_CANCELLED)).nonzero(as_tuple=True)
    if len(rows) * a.shape[-1] > 4 * total.numel():  # too many close pairs to gather
        return _by_differences(a, b)
    total[*stack, rows, columns] = (a[*stack, rows] - b[*stack, columns]).square().sum(1)
    return total


class _SquaredDistances(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor) -> Tensor:
        ctx.save_for_backward(a, b)
        ctx.mirrored = a is b and a.ndim == 3
        return (_by_differences if 0 < a.shape[-1] <= _MOST_COLUMNS_BY_DIFFERENCES else _by_expansion)(a, b)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, Tensor | None]:
        (weights,), (a, b) = gradients, ctx.saved_tensors
        if ctx.mirrored:  # one product serves both sides
            weights, a = weights + weights.mT, a - a[:, -1:]
            return torch.baddbmm(weights.sum(2, keepdim=True) * a, weights, a, beta=2, alpha=-2), None
        return (
            2 * (weights.sum(-1)[..., None] * a - weights @ b) if ctx.needs_input_grad[0] else None,
            2 * (weights.sum(-2)[..., None] * b - (a.mT @ weights).mT) if ctx.needs_input_grad[1] else None,
        )


def distances(squared: Tensor) -> Tensor:
    """The square root, with a gradient of 0 rather than infinity between rows that coincide."""
    if not squared.requires_grad:
        return squared.sqrt()
    apart = squared > torch.finfo(squared.dtype).eps
    return torch.where(apart, torch.where(apart, squared, 1.0).sqrt(), squared.detach().sqrt())
