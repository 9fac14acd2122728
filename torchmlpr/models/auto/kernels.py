"""The kernels that only the automatic models use. They read standardised columns."""

import math
from typing import Any

import torch
from torch import Tensor

from torchmlpr.core.parameters import Positive
from torchmlpr.kernels import RBF, Kernel, Linear
from torchmlpr.kernels.base import Dims
from torchmlpr.kernels.start import Start
from torchmlpr.kernels.stationary import VARIANCE_LIMITS
from torchmlpr.models.auto.layout import NO_UNIT
from torchmlpr.models.auto.ramps import Ramps

_MOST_BINS, _FEWEST_BINS, _USUAL_RAMPS = 20, 2, 600  # in a column; and in all, beyond which each column gets fewer
_UNITS_APART = 100.0  # in the search for neighbours, where the other coordinates have a spread of about 1


def bins_for(width: int) -> int:
    return min(max(_USUAL_RAMPS // max(width, 1), _FEWEST_BINS), _MOST_BINS)


class _OnRamps(Kernel):
    """Its features are `Ramps`, and how far a row lies beyond them, so that it grows unsure outside the data."""

    def __init__(self, *, bins: int = _MOST_BINS, **settings: Any) -> None:
        super().__init__(**settings)
        self.ramps, self._bins = Ramps(), bins

    def _start(self, start: Start) -> None:
        if start.reset or self._columns is None:
            x, levels = self._select(start.x, start.columns)
            self.ramps.start(x, levels, min(bins_for(len(levels)), self._bins))
        super()._start(start)

    def _unscaled_features(self, x: Tensor, levels: list[int]) -> tuple[Tensor, list[int]]:
        (inside, owners), (outside, numbers) = self.ramps(x, levels), self.ramps.beyond(x)
        return torch.cat([inside, outside], dim=1), owners + numbers


class Steps(_OnRamps, RBF):
    """An RBF on ramps: about a product of one exponential kernel for each column, as many random trees would give."""

    def _typical(self, start: Start) -> dict[str, Tensor | float]:
        width = len(self._positions(start.columns))
        lengthscale = start.x.new_full((width,) if self.ard else (), 0.6 * math.sqrt(max(width, 1)))
        return {"lengthscale": lengthscale, "variance": start.variance}

    @property
    def can_be_sharpened(self) -> bool:
        return len(self.ramps.owners) > 0 and len(self._lengthscale_owners()) <= 2 * _USUAL_RAMPS

    def _coordinates(self, features: Tensor) -> Tensor:
        """A column's ramps all rise with it, so their weighted sum keeps its order in one coordinate."""
        count = len(self.ramps.owners)
        places = torch.tensor(self.ramps.owners, dtype=torch.int64, device=features.device).unique(return_inverse=True)
        sums = features.new_zeros(len(features), len(places[0]))
        sums.index_add_(1, places[1], features[:, :count] * self.ramps.heights)
        return torch.cat([2 * sums, features[:, count : features.shape[1] - len(places[0])]], dim=1)


class EachRamp(Steps):
    """A fitted `Steps` kernel with a lengthscale for each ramp, which starts from that of its column.

    It serves one fit, whose result `sharpen` puts into the ramps' heights.
    """

    def __init__(self, steps: Any) -> None:
        super().__init__(dims=steps.dims)
        self.ramps, self._columns, self._variance = steps.ramps, steps._columns, steps.variance.item()
        self._of_columns = steps.lengthscale.detach().reshape(-1)[steps._lengthscale_owners()]

    def _start(self, start: Start) -> None:
        RBF._start(self, start)

    def _typical(self, start: Start) -> dict[str, Tensor | float]:
        return {"lengthscale": self._of_columns, "variance": self._variance}

    def _features(self, x: Tensor, levels: list[int]) -> Tensor:
        return self._unscaled_features(x, levels)[0] / self.lengthscale

    def _lengthscale_owners(self) -> list[int]:
        return list(range(len(self._of_columns)))

    def sharpen(self) -> None:
        """Change the ramps, which the `Steps` kernel shares."""
        self.ramps.heights = (
            self.ramps.heights * (self._of_columns / self.lengthscale.detach())[: len(self.ramps.owners)]
        )


class Additive(_OnRamps, Linear):
    """A linear kernel on ramps: a sum of one curve for each column, each a random walk from bin to bin."""

    def _typical(self, start: Start) -> dict[str, Tensor | float]:
        width = len(self._positions(start.columns))
        variance = start.x.new_full((width,) if self.ard else (), 4 * start.variance / max(width, 1))
        return {"variance": variance, "center": start.x.new_zeros(width)}


class Units(Kernel):
    """Random effects: variance₀ + Σⱼ varianceⱼ xⱼ x'ⱼ for two rows of one unit, and 0 for two of different units.

    Its first column has the units' codes, and each unit has a slope along each of the others.
    """

    variance = Positive(limits=VARIANCE_LIMITS)

    def __init__(self, *, dims: Dims) -> None:
        super().__init__(dims=dims)

    def _features(self, x: Tensor, levels: list[int]) -> Tensor:
        effects = torch.cat([torch.ones_like(x[:, :1]), x[:, 1:]], dim=1)
        return torch.cat([x[:, :1], effects * self.variance.sqrt()], dim=1)

    def _pairs(self, a: Tensor, b: Tensor) -> Tensor:
        return (a[..., 1:] @ b[..., 1:].mT) * ((a[..., :1] == b[..., :1].mT) & (a[..., :1] != NO_UNIT))

    def _own_pairs(self, a: Tensor) -> Tensor:
        return a[:, 1:].square().sum(1)

    def _coordinates(self, features: Tensor) -> Tensor:
        return torch.cat([_UNITS_APART * features[:, :1], features[:, 2:] / self.variance.detach().sum().sqrt()], dim=1)

    def _typical(self, start: Start) -> dict[str, Tensor | float]:
        slopes = len(self._positions(start.columns)) - 1
        return {"variance": start.variance * start.x.new_tensor([1, *[1 / (4 * slopes or 1)] * slopes])}
