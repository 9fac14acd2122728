"""The bound of the Bayesian GPLVM (Titsias and Lawrence, 2010), with the inducing values integrated out.

With K = k(u, u) = LLᵀ, A = L⁻¹Ψ₂L⁻ᵀ/σ² and B = I + A, a column y with n values contributes

    −½ (n log 2πσ² + log|B| + yᵀy/σ² − ‖B^−½ L⁻¹Ψ₁ᵀy‖²/σ⁴ + ψ₀/σ² − tr A).
"""

import math

import torch
from torch import Tensor

from torchmlpr.inference.latent import expectations
from torchmlpr.inference.latent.mapping import Mapping, embed, observed
from torchmlpr.kernels import Kernel

# K⁻¹ magnifies the rounding in Ψ₂. This much noise on the inducing values tames it, and the bound still holds.
_INDUCING_NOISE = {torch.float64: 1e-6, torch.float32: 1e-3}


class Collapsed:
    """`fit` is the expected log likelihood's bound, before the latent points' divergence from their prior."""

    def __init__(
        self, kernel: Kernel, noise: Tensor, inducing: Tensor, mean: Tensor, variance: Tensor, rows: Tensor
    ) -> None:
        values, masks = (rows, torch.ones_like(rows[:, :1])) if rows.sum().isfinite() else observed(rows)
        sums = expectations.sums(kernel, inducing, mean, variance, values, masks)
        among, identity = embed(kernel, inducing).gram(), torch.eye(len(inducing)).to(rows)
        self._lower = torch.linalg.cholesky(among + _INDUCING_NOISE[rows.dtype] * among.diagonal().mean() * identity)
        self._inverse = torch.linalg.solve_triangular(self._lower, identity, upper=False)
        a = self._inverse @ sums.square @ self._inverse.T / noise
        self._inner = torch.linalg.cholesky(identity + a)
        pull = (self._inverse @ sums.linear / noise).view(len(inducing), len(a), -1).transpose(0, 1)
        self._whitened = torch.linalg.solve_triangular(self._inner, pull, upper=False)
        each = (
            masks.sum(0) * (2 * math.pi * noise).log()
            + 2 * self._inner.diagonal(dim1=1, dim2=2).log().sum(1)
            + sums.own / noise
            - a.diagonal(dim1=1, dim2=2).sum(1)
        )
        misfit = values.square().sum() / noise - self._whitened.square().sum()
        self.fit = -0.5 * (each.sum() * pull.shape[2] + misfit)
        self._kernel, self._inducing = kernel, inducing

    def mapping(self) -> Mapping:
        extra = torch.linalg.solve_triangular(self._inner, self._inverse, upper=False)
        weights = (extra.mT @ self._whitened).transpose(0, 1).flatten(1)
        return Mapping(self._kernel, self._inducing, weights, self._lower.T, extra, torch.arange(len(extra)))


def divergence(mean: Tensor, variance: Tensor) -> Tensor:
    """KL(N(mean, diag variance) ‖ N(0, I)), summed over rows."""
    return 0.5 * (mean.square() + variance - variance.log() - 1).sum()
