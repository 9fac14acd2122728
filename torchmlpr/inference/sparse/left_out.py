"""Each row's prediction from the others under the sparse approximation, over and over while the noise changes."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from torchmlpr.core.linalg import stacked_cholesky
from torchmlpr.core.memory import free_memory
from torchmlpr.inference.problem import Moments, Problem
from torchmlpr.inference.sparse.inducing import Inducing, variances

_PANELS = 4  # of a triangular or symmetric product, whose empty corner is not computed
_MOST_KEPT, _KEPT_SHARE = 2**29, 1 / 8  # bytes, and the share of the free memory, for the rows' features
# On many rows the sites settle only roughly, so their products run twice as fast in float32, if that can hold them.
_MANY_ROWS, _TOLERABLE = 10_000, 0.2


class LeftOut:
    """In the terms of `elbo.py`. Calls take problems of one output with the same kernel and rows, and no graph."""

    def __init__(self, problem: Problem, points: Tensor) -> None:
        self._inducing, self._rows = Inducing(problem, points), problem.embed()
        self._tiles, self._inverse = list(self._inducing.tiles(len(problem.x))), self._inducing.inverse()
        largest = (self._rows.diagonal() / problem.noise[:, 0]).sum()  # of the precision's eigenvalues, the least is 1
        is_coarse = len(problem.x) > _MANY_ROWS and torch.finfo(torch.float32).eps * largest < _TOLERABLE
        self._dtype = torch.float32 if is_coarse and not points.is_cuda else points.dtype
        room = min(_MOST_KEPT, _KEPT_SHARE * free_memory(points.device)) / (len(points) * self._dtype.itemsize)
        self._kept = [self._features(tile) for tile in self._tiles if tile.stop <= room]

    def _features(self, tile: slice) -> Tensor:
        return _times_lower(self._rows[tile].cross(self._inducing.embedded), self._inverse).to(self._dtype)

    def _each(self) -> Iterator[tuple[slice, Tensor]]:
        for number, tile in enumerate(self._tiles):
            yield tile, self._kept[number] if number < len(self._kept) else self._features(tile)

    def __call__(self, problem: Problem) -> Moments:
        (prior, noise, _), y, identity = variances(problem, self._rows), problem.targets, torch.eye(len(self._inverse))
        precision, pull = identity.to(y, copy=True), y.new_zeros(len(identity), 1)
        for tile, a in self._each():
            weighted = a / noise[tile].to(a)
            pull += weighted.T @ y[tile].to(a)
            for panel in _panels(len(identity)):
                precision[panel, : panel.stop] += weighted[:, panel].T @ a[:, : panel.stop]
        lower = stacked_cholesky((precision.tril() + precision.tril(-1).T)[None])[0][0]
        beta, root = (
            torch.cholesky_solve(pull, lower),
            torch.linalg.solve_triangular(lower, identity.to(y), upper=False),
        )
        fitted, uncertain, explained = (torch.empty_like(y) for _ in range(3))
        for tile, a in self._each():
            fitted[tile], explained[tile] = a @ beta.to(a), a.norm(dim=1, keepdim=True).square()
            uncertain[tile] = _times_lower(a, root.to(a)).norm(dim=1, keepdim=True).square()
        rest = (1 - uncertain / noise).clamp_min(torch.finfo(y.dtype).eps)
        return Moments(y - (y - fitted) / rest, noise / rest + (prior[:, None] - explained).clamp_min(0))


def _panels(size: int) -> list[slice]:
    width = math.ceil(size / _PANELS)
    return [slice(top, min(top + width, size)) for top in range(0, size, width)]


def _times_lower(rows: Tensor, lower: Tensor) -> Tensor:
    """rows @ lowerᵀ. Products run twice as fast as a triangular solve, and sites do not need its last digits."""
    return torch.cat([rows[:, : panel.stop] @ lower[panel, : panel.stop].T for panel in _panels(len(lower))], dim=1)
