"""A GPLVM's posterior over the function from latent points to rows."""

from dataclasses import dataclass

import torch
from torch import Tensor

from torchmlpr.core.linalg import whiten
from torchmlpr.core.memory import tile_cells
from torchmlpr.data.columns import Columns
from torchmlpr.inference.problem import Moments
from torchmlpr.inference.tiles import copies_for
from torchmlpr.kernels import Kernel
from torchmlpr.kernels.base import Embedded, leaves_of

_CELLS_PER_BATCH = 2**19


def observed(rows: Tensor) -> tuple[Tensor, Tensor]:
    """The rows with 0 in their gaps, and a mask that is 1 elsewhere."""
    present = rows.isfinite()
    return torch.where(present, rows, 0.0), present.to(rows.dtype)


def embed(kernel: Kernel, z: Tensor) -> Embedded:
    return Embedded.of(kernel, z, Columns.latent(z.shape[1]))


@dataclass(frozen=True)
class Mapping:
    """With k = kernel(anchors, z), column j has mean kᵀ weights[:, j] and variance

        kernel(z, z) − ‖upper⁻ᵀk‖² + ‖extra[group[j]] k‖².

    The anchors are the training rows' latent points, or the inducing points.
    """

    kernel: Kernel
    anchors: Tensor  # (a, q)
    weights: Tensor  # (a, p)
    upper: Tensor  # (a, a)
    extra: Tensor | None = None  # (g, r, a)
    group: Tensor | None = None  # (p,)

    @property
    def batch(self) -> int:
        """How many points to evaluate at once."""
        cells = max(*self.weights.shape, 0 if self.extra is None else self.extra.shape[:2].numel())
        copies = 2 * copies_for(len(leaves_of(self.kernel)))  # placing a row differentiates the backward pass too
        return max(tile_cells(self.anchors, on_cpu=max(_CELLS_PER_BATCH, 64 * cells), copies=copies) // cells, 1)

    def __call__(self, z: Tensor) -> Moments:
        """Means (m, p), and variances (m, p) or, where all columns share them, (m, 1)."""
        return Moments(*map(torch.cat, zip(*map(self._batch, z.split(self.batch)), strict=True)))

    def _batch(self, z: Tensor) -> Moments:
        points = embed(self.kernel, z)
        cross = points.cross(embed(self.kernel, self.anchors))
        variance = (points.diagonal() - whiten(self.upper, cross.T).square().sum(0))[:, None]
        if self.extra is not None:
            further = (self.extra @ cross.T).square().sum(1).T
            variance = variance + (further if len(self.extra) == 1 else further[:, self.group])
        return Moments(cross @ self.weights, variance.clamp_min(0))
