"""Which rows are near each other, as a kernel sees them.

A stationary leaf's features are its columns over their lengthscales, and a periodic one's lie on circles, so
rows a whole number of periods apart are close. A product is near where all its factors are. A sum is near where
any term is, so each term has a space of its own, and the neighbours are taken from these in turn.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from torchmlpr.core.scale import spread
from torchmlpr.inference.order import tie_breakers
from torchmlpr.inference.tiles import row_tiles
from torchmlpr.kernels import Constant, Kernel, Linear, Stationary
from torchmlpr.kernels.base import Embedded
from torchmlpr.kernels.composite import multiplied_out

NONE = -1  # in place of a neighbour that an early row lacks

_TIE = 1e-7  # of a coordinate's spread
_MOST_DIMENSIONS_FOR_A_TREE = 14  # that matter; beyond this it visits nearly every row, and a product is faster
_MOST_ROWS_FOR_A_TRUE_SEARCH = 4096
_SLACK = 0.5  # a large tree may miss a row that is nearer by this share, which few are; it is four times as fast
_GROWTH = 1.5  # between the sizes of the trees over ever more of the first rows
_QUERIES = 4096


def has_distance(leaf: Kernel) -> bool:
    """Whether near rows tell more than far ones. For a leaf of finite rank, any rows do as well as any others."""
    return not isinstance(leaf, Linear | Constant)


class _Space:
    """The rows' coordinates for one term of the kernel."""

    def __init__(self, rows: Embedded, leaves: Sequence[int]) -> None:
        scaled = [isinstance(leaf, Stationary) for leaf in rows.leaves]
        self._leaves = rows.leaves
        self._units = {i: 1.0 if scaled[i] else spread(rows.features[i].detach()) for i in leaves}
        points = self.place(rows.features)
        variances = points.var(0, correction=0)
        self.points = points.addcmul_(tie_breakers(points), _TIE * variances.sqrt())
        crowded = variances.sum().square() > _MOST_DIMENSIONS_FOR_A_TREE * variances.square().sum()
        self._by_products = points.is_cuda or bool(crowded)
        self._tree: Any = None

    def place(self, features: Sequence[Tensor]) -> Tensor:
        own = {i: self._leaves[i]._coordinates(features[i].detach()) for i in self._units}
        parts = [features[i].detach() / self._units[i] if each is None else each for i, each in own.items()]
        return torch.cat(parts or [features[0].new_zeros(len(features[0]), 1)], dim=1).double()

    def nearest(self, queries: Tensor, count: int, among: int) -> Tensor:
        """The `count` nearest of the first `among` rows, nearest first."""
        points = self.points[:among]
        if self._by_products:
            norms = points.square().sum(1)
            # A processor's tiles are larger than usual, to read the points less often.
            tiles = row_tiles(len(queries), among if points.is_cuda else among // 16, points)
            tables = (torch.addmm(norms, queries[tile], points.T, alpha=-2) for tile in tiles)
            return torch.cat([table.topk(count, largest=False).indices for table in tables])
        if self._tree is None or self._tree.n != among:
            from scipy.spatial import KDTree

            self._tree = KDTree(points.numpy(), leafsize=32, balanced_tree=False)
        slack = _SLACK * (among > _MOST_ROWS_FOR_A_TRUE_SEARCH)
        workers = torch.get_num_threads() if len(queries) >= 64 else 1
        found = self._tree.query(queries.numpy(), count, eps=slack, workers=workers)[1]
        return torch.from_numpy(found).reshape(-1, count).clamp_max_(among - 1)  # too far to measure is "among"

    def earlier(self, places: Tensor, count: int) -> Tensor:
        """For the rows at these ascending places, the `count` nearest among those before each."""
        found, stop = places.new_full((len(places), count), NONE), len(self.points)
        while stop > 1:
            start = int(stop / _GROWTH) if stop > 2 * count else 0
            waiting, asked = ((start <= places) & (places < stop)).nonzero()[:, 0], math.ceil(_GROWTH * count) + 4
            while len(waiting):
                asked = min(asked, stop)
                for some in waiting.split(_QUERIES):
                    near = self.nearest(self.points[places[some]], asked, stop)
                    found[some, :asked] = _first(near, near < places[some, None], count)
                lacking = (found[waiting] != NONE).sum(1) < places[waiting].clamp_max(count)
                waiting, asked = waiting[lacking], 2 * asked
            stop = start
        return found


class Neighbours:
    """A search among some rows, which are known by their places in the order given."""

    def __init__(self, rows: Embedded) -> None:
        if not all(leaf.sum().isfinite() for leaf in rows.features):  # the loss will say what is wrong
            rows = Embedded(rows.kernel, [leaf.nan_to_num(0.0, 0.0, 0.0) for leaf in rows.features])
        wide = [i for i, leaf in enumerate(rows.features) if leaf.shape[1]]
        useful = [i for i in wide if has_distance(rows.leaves[i])] or wide
        own = [tuple(i for i in term if i in useful) for term in multiplied_out(rows.kernel)]
        # The first space has every leaf: it finds the rows that are near for all terms at once.
        groups = dict.fromkeys([tuple(useful), *filter(None, own)])
        self._spaces, self._rows = [_Space(rows, leaves) for leaves in groups], len(rows)

    def earlier(self, places: Tensor, count: int) -> Tensor:
        """(len(places), count): the neighbours of each of these rows among those before it, or `NONE`."""
        lists = [space.earlier(places, each) for space, each in zip(self._spaces, self._quotas(count), strict=True)]
        return _merged(lists, count)

    def of(self, rows: Embedded, count: int, *, without: Tensor | None = None) -> Tensor:
        """(m, count): the neighbours of other rows among all. `without` is a place that each must not take."""
        found, like = [], rows.features[0]
        for tile in row_tiles(len(rows), count, like):
            lists = [
                space.nearest(space.place(rows[tile].features), each + (without is not None), self._rows)
                for space, each in zip(self._spaces, self._quotas(count), strict=True)
            ]
            if without is not None:
                lists = [_first(near, near != without[tile, None], near.shape[1] - 1) for near in lists]
            found.append(_merged(lists, count))
        return torch.cat(found) if found else like.new_zeros(0, count, dtype=torch.int64)

    def _quotas(self, count: int) -> list[int]:
        """The first list is long enough by itself, since the others may only repeat it."""
        return [count] + [min(math.ceil(2 * count / len(self._spaces)), count)] * (len(self._spaces) - 1)


def _first(candidates: Tensor, allowed: Tensor, count: int) -> Tensor:
    """The first `count` allowed entries of each row, then `NONE`."""
    order = (~allowed).to(torch.uint8).argsort(dim=1, stable=True)[:, :count]
    return candidates.gather(1, order).masked_fill_(~allowed.gather(1, order), NONE)


def _merged(lists: list[Tensor], count: int) -> Tensor:
    """The nearest of each list, then the second nearest of each, and so on, without repeats."""
    if len(lists) == 1 or not count:
        return lists[0]
    turns = torch.cat([torch.arange(each.shape[1], device=each.device) for each in lists]).argsort(stable=True)
    candidates = torch.cat(lists, dim=1)[:, turns]
    ordered, origin = candidates.sort(dim=1, stable=True)
    new = ordered.diff(dim=1, prepend=ordered.new_full((len(ordered), 1), NONE)) != 0
    return _first(candidates, torch.empty_like(new).scatter_(1, origin, new), count)
