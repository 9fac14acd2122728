"""Kernels built on dot products, and the two that read no columns."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from torchmlpr.core.checks import one_of, whole_number
from torchmlpr.core.parameters import Positive, Real
from torchmlpr.core.scale import spread
from torchmlpr.core.stored import Stored, stored
from torchmlpr.data.columns import expand_categories
from torchmlpr.kernels.base import Dims, Kernel
from torchmlpr.kernels.start import Start
from torchmlpr.kernels.stationary import VARIANCE_LIMITS, per_column

_MOST_DEGREE = 1000


class Linear(Kernel):
    """Σ_d variance_d (x_d − center_d)(x'_d − center_d): straight lines, with variance_d that of a slope.

    `center` starts at the data's mean and is not learned. A category adds its variance where two rows agree.
    `ard=False` shares one variance among the columns. With `standardize=True`, each column of numbers is first
    divided by its spread in the data, so that a shared variance suits columns of different units.
    """

    variance = Positive(limits=VARIANCE_LIMITS, may_be_zero=True)
    center = Real(learned=False)
    _stored = stored(Stored("_spreads", optional=True))
    log_variance: Tensor
    _spreads: Tensor  # empty unless it standardises

    def __init__(
        self,
        variance: Any = None,
        *,
        center: Any = None,
        ard: bool = True,
        standardize: bool = False,
        dims: Dims = None,
    ) -> None:
        super().__init__(dims=dims, variance=variance, center=center)
        self.ard, count = bool(ard), int(one_of(standardize, "value of standardize", (True, False)))
        self.register_buffer("_spreads", torch.ones(count, dtype=torch.float64))

    def _arguments(self) -> dict[str, Any]:
        return super()._arguments() | ({"standardize": True} if len(self._spreads) else {})

    def _start(self, start: Start) -> None:
        x, levels = self._select(start.x, start.columns)
        if len(self._spreads) and levels and (start.reset or not self._records["variance"].sized):
            self._spreads = torch.where(x.new_tensor(levels) == 0, spread(x), 1.0).to(self._like)
        super()._start(start)

    def _in_units(self, x: Tensor) -> Tensor:
        return x / self._spreads if len(self._spreads) else x

    def _unscaled_features(self, x: Tensor, levels: list[int]) -> tuple[Tensor, list[int]]:
        """The features before the variances scale them, and the column that owns each."""
        center = per_column(self.center, list(range(len(levels))), len(levels), "center")
        return expand_categories(self._in_units(x - center * x.new_tensor([count == 0 for count in levels])), levels)

    def _features(self, x: Tensor, levels: list[int]) -> Tensor:
        features, owners = self._unscaled_features(x, levels)
        return features * per_column(self.variance.sqrt(), owners, len(levels), "variance")

    def _variance_owners(self) -> list[int]:
        """For each feature column, the entry of `variance` that scales it."""
        assert self._columns is not None
        owners = self._unscaled_features(*self._select(self._like.reshape(0, len(self._columns)), self._columns))[1]
        return owners if self.variance.numel() > 1 else [0] * len(owners)

    def _pairs(self, a: Tensor, b: Tensor) -> Tensor:
        return a @ b.mT

    def _own_pairs(self, a: Tensor) -> Tensor:
        return a.square().sum(1)

    def _typical(self, start: Start) -> dict[str, Tensor | float]:
        return self._slopes(start, start.variance)

    def _slopes(self, start: Start, total: float) -> dict[str, Tensor | float]:
        """Starts at which the dot product of a typical row with itself is `total`."""
        x, levels = self._select(start.x, start.columns)
        is_number = x.new_tensor(levels) == 0
        squares = torch.where(is_number, spread(self._in_units(x)).square(), 1.0)
        variance = total / (squares * len(levels) if self.ard else squares.sum() + (not levels))
        return {"variance": variance, "center": x.mean(0) * is_number}


class Polynomial(Linear):
    """(offset + Linear)^degree: polynomials of up to that degree."""

    offset = Positive(limits=VARIANCE_LIMITS, may_be_zero=True)
    _amplitude = "offset"

    def __init__(
        self,
        degree: int = 2,
        *,
        offset: Any = None,
        variance: Any = None,
        center: Any = None,
        ard: bool = True,
        dims: Dims = None,
    ) -> None:
        super().__init__(variance, center=center, ard=ard, dims=dims)
        self.degree = whole_number(degree, "degree", least=1, most=_MOST_DEGREE)
        self.offset = offset

    def _combine(self, tables: Iterator[Tensor]) -> Tensor:
        return (self.offset + next(tables)) ** self.degree

    def _typical(self, start: Start) -> dict[str, Tensor | float]:
        root = start.variance ** (1 / self.degree)
        return {"offset": root} | self._slopes(start, root / self.degree)


class Constant(Kernel):
    """variance, for every pair of rows: an unknown level."""

    variance = Positive(limits=VARIANCE_LIMITS, may_be_zero=True)

    def __init__(self, variance: Any = None, *, dims: Dims = None) -> None:
        super().__init__(dims=dims, variance=variance)

    def _features(self, x: Tensor, levels: list[int]) -> Tensor:
        return x.new_zeros(len(x), 0)

    def _pairs(self, a: Tensor, b: Tensor) -> Tensor:
        return a.new_full((*a.shape[:-1], b.shape[-2]), self._between_rows)

    def _own_pairs(self, a: Tensor) -> Tensor:
        return a.new_ones(len(a))

    def _combine(self, tables: Iterator[Tensor]) -> Tensor:
        return self.variance * next(tables)


class White(Constant):
    """variance for a row with itself: it adds to `k(x)` and `k.diag(x)`, never to `k(x1, x2)`."""

    _between_rows = 0.0

    def _typical(self, start: Start) -> dict[str, Tensor | float]:
        return {"variance": start.variance if start.hold_variance else start.variance / 10}
