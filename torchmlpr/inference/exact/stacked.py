"""Exact inference for a stack of small problems at once, which differ in their hyperparameters."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from torchmlpr.core.linalg import has_sound_pivots
from torchmlpr.kernels import Constant, Kernel, Linear
from torchmlpr.kernels.base import leaves_of


def covariances(kernel: Kernel, features: Sequence[Tensor]) -> Tensor:
    """(S, n, n) from each leaf's features (S, n, k), while the kernel's scalar hyperparameters are (S, 1, 1)."""
    return kernel._combine(map(_table, leaves_of(kernel), features))


def log_densities(matrices: Tensor, noise: Tensor, targets: Tensor) -> Tensor:
    """Of targets (S, n, p), with noise (S, n), and without the constant. It is NaN where jitter would be needed."""
    matrices = matrices.expand(*noise.shape, -1).contiguous()
    diagonals = matrices.diagonal(dim1=1, dim2=2).add_(noise)
    lower, failed = torch.linalg.cholesky_ex(matrices.mT)
    sound = (failed == 0) & has_sound_pivots(lower, diagonals)
    squares = torch.linalg.solve_triangular(lower, targets, upper=False).square().sum((1, 2))
    return (-squares / 2 - targets.shape[2] * lower.diagonal(dim1=1, dim2=2).log().sum(1)).where(sound, math.nan)


def _table(leaf: Kernel, features: Tensor) -> Tensor:
    """What `_pairs` gives among the rows, with `_own_pairs` on the diagonal, for features (S, n, k)."""
    if isinstance(leaf, Linear):
        return features @ features.mT
    if isinstance(leaf, Constant):
        return features.new_full((features.shape[1],) * 2, leaf._between_rows).fill_diagonal_(1)
    table = features.new_zeros(*features.shape[:2], features.shape[1])
    for column in features.permute(2, 0, 1).contiguous():
        gaps = column[:, :, None] - column[:, None]
        table.addcmul_(gaps, gaps)
    return table
