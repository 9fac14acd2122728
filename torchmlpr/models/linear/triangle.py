"""All that least squares needs of any number of rows: the triangular factor R of their QR decomposition."""

from collections.abc import Iterable

import torch
from torch import Tensor

TILE_ROWS = 8192
_WELL_CONDITIONED = 1e4  # for a Gram matrix scaled to a unit diagonal: its Cholesky factor keeps 12 digits


def absorb(triangle: Tensor, tiles: Iterable[Tensor]) -> Tensor:
    """The R of the rows behind `triangle` together with those of the tiles, in one pass and constant memory."""
    for tile in tiles:
        triangle = torch.linalg.qr(torch.cat([triangle, _condensed(tile)]), mode="r").R
    return triangle


def _condensed(tile: Tensor) -> Tensor:
    """Rows with the same Gram matrix: its Cholesky factor, which is far quicker than a QR, where that is safe."""
    if len(tile) < max(TILE_ROWS // 4, 8 * tile.shape[1]):
        return tile
    gram = tile.T @ tile
    norms = gram.diagonal().sqrt()
    values = torch.linalg.eigvalsh((gram / norms / norms[:, None]).nan_to_num())
    safe = values[0] * _WELL_CONDITIONED * torch.finfo(torch.float64).eps > values[-1] * torch.finfo(tile.dtype).eps
    return torch.linalg.cholesky(gram, upper=True) if safe else tile
