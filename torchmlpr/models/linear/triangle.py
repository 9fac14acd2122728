"""All that least squares needs of any number of rows: the triangular factor R of their QR decomposition."""

from collections.abc import Iterable

import torch
from torch import Tensor

from torchmlpr.core.memory import TILE_ROWS
from torchmlpr.core.parameters import Parametrized
from torchmlpr.core.stored import stored

_WELL_CONDITIONED = 1e4  # for a Gram matrix scaled to a unit diagonal: its Cholesky factor keeps 12 digits


def fading(rows: int, forgetting: float) -> Tensor:
    """The weight of each of so many rows, when the last has arrived."""
    return forgetting ** torch.arange(rows - 1, -1, -1, dtype=torch.float64)


class Summarised(Parametrized):
    """The `triangle` R of some weighted rows, their total weight `count`, and a digest of the `basis` behind them."""

    _stored = stored("basis")
    triangle: Tensor
    count: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.basis = ""
        self.register_buffer("triangle", torch.zeros(0, 0, dtype=torch.float64))
        self.register_buffer("count", torch.zeros((), dtype=torch.float64))

    def restart(self, tiles: Iterable[Tensor], weights: Tensor, basis: str) -> None:
        self.triangle, self.count, self.basis = _absorbed([], tiles), weights.sum(), basis

    def add(self, tiles: Iterable[Tensor], weights: Tensor, *, decay: float) -> None:
        """Take in further rows, after multiplying the weight of the earlier ones by `decay`."""
        self.triangle = _absorbed([self.triangle * decay**0.5], tiles)
        self.count = self.count * decay + weights.sum()


def _absorbed(triangle: list[Tensor], tiles: Iterable[Tensor]) -> Tensor:
    """One pass, in constant memory. `triangle` holds the R of earlier rows, if there were any."""
    for tile in tiles:
        triangle = [torch.linalg.qr(torch.cat([*triangle, _condensed(tile)]), mode="r").R]
    return triangle[0]


def _condensed(tile: Tensor) -> Tensor:
    """Rows with the same Gram matrix: its Cholesky factor, which is far quicker than a QR, where that is safe."""
    if len(tile) < max(TILE_ROWS // 4, 8 * tile.shape[1]):
        return tile
    gram = tile.T @ tile
    norms = gram.diagonal().sqrt()
    values = torch.linalg.eigvalsh((gram / norms / norms[:, None]).nan_to_num())
    safe = values[0] * _WELL_CONDITIONED * torch.finfo(torch.float64).eps > values[-1] * torch.finfo(tile.dtype).eps
    return torch.linalg.cholesky(gram, upper=True) if safe else tile
