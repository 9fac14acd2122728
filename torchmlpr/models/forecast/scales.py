"""The scale on which each series is modelled, z = g(y)."""

from typing import NamedTuple

import torch
from torch import Tensor

from torchmlpr.models.forecast.design import Design, ends_of

# A series takes either sign; or is positive, with a Box–Cox scale; or is small counts or often zero, with a log link.
REAL, POSITIVE, SPARSE = range(3)

_SIGNED_SHARE = 0.2  # of the series: if more have a negative value, any of them might
_ZERO_SHARE, _SMALL_COUNT = 0.1, 6.0  # beyond either a series is sparse: its share of zeros, and its mean count
_SHIFT = 0.2  # of the mean, which is added to a positive series that has a zero
_PEAK_ROOM = 1.25  # times the largest value, up to which a season or an effect may still multiply
_PRIOR_ROWS = 2  # that the table's typical size counts as, in the size of a series of either sign


class Scale(NamedTuple):
    """g(y) is the Box–Cox transform of v = (y + shift) / level up to v = knee, and goes on along its tangent."""

    shift: Tensor
    level: Tensor
    knee: Tensor
    power: Tensor  # 1 for a real series, whose knee is then at 1; 0 for a sparse one
    floor: Tensor  # of y: 0, or minus infinity

    def forward(self, y: Tensor) -> Tensor:
        v, power = (y + self.shift) / self.level, self.power.clamp_min(1e-12)
        curved = (power * v.minimum(self.knee).where(self.floor == 0, 1.0).log()).expm1() / power
        return curved + self._beyond(v - self.knee) * self.knee ** (power - 1)

    def inverse(self, z: Tensor) -> Tensor:
        power = self.power.clamp_min(1e-12)
        bend = (power * self.knee.log()).expm1() / power
        curved = ((power * z.minimum(bend).where(self.floor == 0, 0.0)).clamp_min(-1).log1p() / power).exp()
        v = curved + self._beyond(z - bend) * self.knee ** (1 - power)
        return (v * self.level - self.shift).maximum(self.floor)

    def _beyond(self, excess: Tensor) -> Tensor:
        return excess.maximum(self.floor)

    def log_slope(self, y: Tensor) -> Tensor:
        """log dz/dy."""
        v = ((y + self.shift) / self.level).minimum(self.knee).where(self.floor == 0, 1.0)
        return (self.power - 1) * v.log() - self.level.log()

    def at(self, *index: int | slice | Tensor | None) -> "Scale":
        return Scale(*(each[index] for each in self))


def means_by(values: Tensor, codes: Tensor, count: int) -> Tensor:
    """Of each series, or 0 for one without rows."""
    return values.new_zeros(count).index_add_(0, codes, values) / codes.bincount(minlength=count).clamp_min(1)


def scales_of(y: Tensor, codes: Tensor, count: int, design: Design) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The kind, the shift, the level and the knee of each series. A level is about the series' typical size."""
    rows, mean, (low, high) = codes.bincount(minlength=count), means_by(y, codes, count), ends_of(y, codes, count)
    zeros = means_by((y == 0).to(y), codes, count)
    is_real = (low < 0) | ((low < 0).sum() > _SIGNED_SHARE * (rows > 0).sum())
    is_small = design.is_whole & (mean <= _SMALL_COUNT) & (y == 0).any()
    is_sparse = ~is_real & ((zeros >= _ZERO_SHARE) | is_small)
    least = y[y > 0].min() if (y > 0).any() else y.new_ones(())

    shift = _SHIFT * mean * (zeros > 0)
    geometric = means_by((y + shift[codes]).abs().clamp_min(least / 2).log(), codes, count).exp()
    size = means_by(y.abs(), codes, count)
    size = (rows * size + _PRIOR_ROWS * size[rows > 0].median()) / (rows + _PRIOR_ROWS)
    level = size.where(is_real, mean.maximum(least / 2 / rows.clamp_min(1)).where(is_sparse, geometric))
    shift = (level - mean).where(is_real, shift * ~is_sparse)
    kind = torch.where(is_real, REAL, torch.where(is_sparse, SPARSE, POSITIVE)).to(y)
    return kind, shift, level, knees(high.maximum(least), shift, level, kind, design)


def knees(largest: Tensor, shift: Tensor, level: Tensor, kind: Tensor, design: Design) -> Tensor:
    """Above its largest value a series' scale is linear, so that growth does not compound for ever."""
    room = _PEAK_ROOM if any(each.is_shared for each in design.pieces) else 1.0
    return (room * (largest + shift) / level).where(kind != REAL, 1.0)
