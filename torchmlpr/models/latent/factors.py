"""The algebra of y = Wz + noise, by q × q matrices alone. Rows have had the mean taken off.

With M = WᵀW + σ²I over a row's observed cells, z has mean M⁻¹Wᵀy and covariance σ²M⁻¹, and

    −2 log p(y) = ‖y − Wz‖²/σ² + ‖z‖² + log|M/σ²| + cells · log 2πσ².
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from torchmlpr.core.memory import tile_cells
from torchmlpr.inference.latent.mapping import observed
from torchmlpr.inference.problem import Moments

_CELLS_PER_TILE, _COPIES = 2**22, 16
_CANCELLED = 1e-5  # a difference below this share of its terms has lost too many digits


@dataclass(frozen=True)
class Factors:
    mean: Tensor  # (p,)
    loadings: Tensor  # (p, q)
    noise: Tensor

    def total_log_density(self, rows: Tensor) -> Tensor:
        """Of rows with gaps. Only one tile's graph is alive at a time."""
        tiles = self._tiles(rows)
        if len(tiles) == 1 or not torch.is_grad_enabled():
            return self.log_density(rows).sum()
        return torch.stack([checkpoint(self._log_density, tile, use_reentrant=False).sum() for tile in tiles]).sum()

    def summarised_log_density(self, root: Tensor, squares: Tensor, count: int) -> Tensor:
        """Of `count` complete rows that sum to 0, whose scatter matrix is rootᵀ root, with trace `squares`."""
        cholesky, offset = self._cholesky(None), math.sqrt(count) * self.mean
        projected = torch.cat([root @ self.loadings, (offset @ self.loadings)[None]])
        z = torch.cholesky_solve(projected.T, cholesky).T / self.noise
        misfit = squares + offset @ offset - (projected * z).sum()
        if misfit < _CANCELLED * squares:
            left = torch.cat([root, offset[None]]) - z @ self.loadings.T
            misfit = left.square().sum() + self.noise * z.square().sum()
        return -0.5 * (misfit / self.noise + count * self._normaliser(cholesky, len(self.mean)))

    def log_density(self, rows: Tensor) -> Tensor:
        return torch.cat([self._log_density(tile) for tile in self._tiles(rows)])

    def posterior(self, rows: Tensor) -> Moments:
        """Each row's z: its means and variances, (m, q)."""
        return self._gathered(rows, lambda z, root: (z, root.square().sum(-2).expand_as(z)))

    def reconstruction(self, rows: Tensor) -> Moments:
        """Each cell's mean + Wz, with the variance that the uncertainty of z gives it."""

        def moments(z: Tensor, root: Tensor) -> tuple[Tensor, Tensor]:
            mean = self.mean + z @ self.loadings.T
            return mean, (root @ self.loadings.T).square().sum(-2).expand_as(mean)

        return self._gathered(rows, moments)

    def _gathered(self, rows: Tensor, function: Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]) -> Moments:
        def parts() -> Iterator[tuple[Tensor, Tensor]]:
            for tile in self._tiles(rows):
                _, _, z, cholesky = self._solve(tile)
                identity = torch.eye(z.shape[1], dtype=z.dtype, device=z.device)
                yield function(z, torch.linalg.solve_triangular(cholesky, identity, upper=False))

        return Moments(*map(torch.cat, zip(*parts(), strict=True)))

    def _log_density(self, rows: Tensor) -> Tensor:
        values, mask, z, cholesky = self._solve(rows)
        misfit = (values - mask * (z @ self.loadings.T)).square().sum(1) / self.noise + z.square().sum(1)
        return -0.5 * (misfit + self._normaliser(cholesky, mask.sum(1)))

    def _solve(self, rows: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        values, mask = observed(rows)
        values, cholesky = values - mask * self.mean, self._cholesky(None if mask.all() else mask)
        pull = values @ self.loadings / self.noise
        if cholesky.ndim == 2:
            return values, mask, torch.cholesky_solve(pull.T, cholesky).T, cholesky
        return values, mask, torch.cholesky_solve(pull[..., None], cholesky)[..., 0], cholesky

    def _cholesky(self, mask: Tensor | None) -> Tensor:
        """Of M/σ²: one for all rows, or one for each row of the mask."""
        w, q = self.loadings / self.noise.sqrt(), self.loadings.shape[1]
        gram = w.T @ w if mask is None else (mask @ (w[:, :, None] * w[:, None]).flatten(1)).view(len(mask), q, q)
        return torch.linalg.cholesky(gram + torch.eye(q, dtype=w.dtype, device=w.device))

    def _normaliser(self, cholesky: Tensor, cells: Tensor | int) -> Tensor:
        return 2 * cholesky.diagonal(dim1=-2, dim2=-1).log().sum(-1) + cells * (2 * math.pi * self.noise).log()

    def _tiles(self, rows: Tensor) -> tuple[Tensor, ...]:
        cells = tile_cells(rows, on_cpu=_CELLS_PER_TILE, copies=_COPIES)
        return rows.split(max(cells // max(self.loadings.numel(), rows.shape[1]), 16))
