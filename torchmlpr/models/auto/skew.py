"""Standardising the columns of numbers, with a logarithm for skewed ones."""

import torch
from torch import Tensor

from torchmlpr.core.scale import spread, without_outliers
from torchmlpr.models.auto.buffers import Estimated

_MOST_VALUES = 2000  # of a column, which stand for all
_SKEW = 0.3  # that a column may keep
_BENDS = torch.logspace(2, -2, 17, dtype=torch.float64)  # in spreads of the column, from nearly straight to a plain log
_VISIBLE_BEND = 3.0


class Unskew(Estimated):
    """z = (log(1 + u / bend) − centre) / size, where u is the distance from the short end of the column, in spreads.

    Each column gets the gentlest bend that makes it about symmetric. Beyond its short end the curve is mirrored, so
    that every number has an image.
    """

    end: Tensor
    unit: Tensor  # negative where the long tail is to the left
    bend: Tensor
    centre: Tensor
    size: Tensor

    def start(self, x: Tensor) -> None:
        values = typical_values(x)
        side = torch.where(_skewness(values) < 0, -1.0, 1.0)
        self.end, self.unit = side * (side * values).amin(0), side * spread(values)
        self.bend = torch.full_like(self.end, _BENDS[0].item())
        can_bend = (values.diff(dim=0) != 0).sum(0) > 1  # two values are the same on every scale
        for bend in _BENDS[1:].tolist():
            self.bend = self.bend.masked_fill(can_bend & (_skewness(self._bent(values)) > _SKEW), bend)
        self.centre, self.size = self._bent(values).mean(0), spread(self._bent(values))

    def _bent(self, x: Tensor) -> Tensor:
        u = (x - self.end) / self.unit / self.bend
        side = torch.where(u < 0, -1.0, 1.0)
        return side * (side * u).log1p()

    def forward(self, x: Tensor) -> Tensor:
        return (self._bent(x) - self.centre) / self.size

    def straightened(self, z: Tensor) -> Tensor:
        """u for these z: the columns in their own spreads, without the logarithm."""
        bent = z * self.size + self.centre
        side = torch.where(bent < 0, -1.0, 1.0)
        return side * (side * bent).expm1() * self.bend

    @property
    def is_bent(self) -> Tensor:
        return self.bend < _VISIBLE_BEND


def typical_values(x: Tensor) -> Tensor:
    """Evenly spaced quantiles of each column's filled cells, in ascending order. A column without any gives zeros."""
    count = min(len(x), _MOST_VALUES)
    shares = torch.linspace(0, 1, count, dtype=torch.float64, device=x.device)[:, None]
    places = (shares * ((~x.isnan()).sum(0) - 1).clamp_min(0)).round().long()
    return x.sort(dim=0).values.gather(0, places).nan_to_num(0.0)


def _skewness(values: Tensor) -> Tensor:
    clipped = without_outliers(values)
    return ((clipped - clipped.mean(0)) / spread(values)).pow(3).mean(0)
