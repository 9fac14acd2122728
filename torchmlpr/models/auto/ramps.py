"""Columns as ramps between their quantiles: a soft form of the splits that a decision tree makes."""

import math

import torch
from torch import Tensor

from torchmlpr.core.stored import stored
from torchmlpr.data.columns import expand_categories
from torchmlpr.models.auto.buffers import Estimated
from torchmlpr.models.auto.skew import typical_values

_LEVEL_HEIGHT = 0.5  # two levels are then as far apart as half of a column's range


class Ramps(Estimated):
    """Each ramp rises from 0 to √share across one bin of a column of numbers, and is centred. Categories are one-hot.

    A bin's share is the mean of its shares of the rows and of the range. The squared distance between two rows is then
    about the share of the column that lies between them, so a function of the ramps may turn sharply at any bin.
    """

    _stored = stored("owners")
    starts: Tensor
    widths: Tensor
    heights: Tensor
    centres: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.owners: list[int] = []  # the column of each ramp

    def start(self, x: Tensor, levels: list[int], bins: int, *, narrowest: float = 0.0) -> None:
        numbers, values = [j for j, count in enumerate(levels) if not count], typical_values(x).T.contiguous()
        parts = [_bins(values[j], bins, narrowest) for j in numbers]
        self.owners = [j for j, part in zip(numbers, parts, strict=True) for _ in part]
        self.starts, self.widths, self.heights = torch.cat([x.new_zeros(0, 3), *parts]).T.contiguous()
        self.centres = self._rises(values.T).mean(0)

    def _rises(self, x: Tensor) -> Tensor:
        return ((x[:, self.owners] - self.starts) / self.widths).clamp(0, 1)

    def forward(self, x: Tensor, levels: list[int]) -> tuple[Tensor, list[int]]:
        """The features, and the column that owns each."""
        categories = [j for j, count in enumerate(levels) if count]
        one_hot, owners = expand_categories(x[:, categories], [levels[j] for j in categories], height=_LEVEL_HEIGHT)
        features = torch.cat([(self._rises(x) - self.centres) * self.heights, one_hot], dim=1)
        return features, self.owners + [categories[owner] for owner in owners]

    def beyond(self, x: Tensor) -> tuple[Tensor, list[int]]:
        """How far each number lies outside its column's bins, in units of their whole range; and those columns."""
        first = [k for k, j in enumerate(self.owners) if not k or self.owners[k - 1] != j]
        last, numbers = [k - 1 for k in [*first[1:], len(self.owners)][: len(first)]], [self.owners[k] for k in first]
        low, high = self.starts[first], self.starts[last] + self.widths[last]
        return (x[:, numbers] - x[:, numbers].clamp(low, high)) / (high - low), numbers


def _bins(values: Tensor, most: int, narrowest: float) -> Tensor:
    """(bins, 3): the start, the width and the height of each bin, from a column's values in ascending order."""
    knots = values.unique()
    if len(knots) > most + 1:
        knots = values[[math.floor(k / most * (len(values) - 1) + 0.5) for k in range(most + 1)]].unique()
    kept = knots[:1].tolist()
    for knot in knots[1:].tolist():
        kept += [knot] * (knot - kept[-1] >= narrowest)
    knots = values.new_tensor(kept if len(kept) > 1 else [kept[0], kept[0] + (narrowest or 1)])
    ranks = (torch.searchsorted(values, knots) + torch.searchsorted(values, knots, right=True)).diff().to(values)
    widths = knots.diff()
    return torch.stack([knots[:-1], widths, ((ranks / ranks.sum() + widths / widths.sum()) / 2).sqrt()], dim=1)
