"""Mean functions. Their coefficients are ordinary hyperparameters, which start at least squares."""

import numbers
from typing import Any

import torch
from torch import Tensor

from torchmlpr.core.errors import unknown
from torchmlpr.core.parameters import Fixed, Parametrized, Real, slot_of
from torchmlpr.core.scale import is_constant, spread
from torchmlpr.core.stored import Stored, stored
from torchmlpr.data.columns import Columns, expand_categories


class ZeroMean(Parametrized):
    """m(x) = 0. Calling a mean gives a tensor that broadcasts to (n, p)."""

    kind = "zero"

    def forward(self, x: Tensor) -> Tensor:
        return x.new_zeros(len(x), 1)

    def start(self, x: Tensor, columns: Columns, y: Tensor, unit: Tensor, *, reset: bool) -> None:
        """`unit` (p,) is about how much each output varies."""


class ConstantMean(ZeroMean):
    """m(x) = constant, one for each output."""

    kind = "constant"
    constant = Real()

    def forward(self, x: Tensor) -> Tensor:
        return self.constant.reshape(1, -1).expand(len(x), -1)

    def start(self, x: Tensor, columns: Columns, y: Tensor, unit: Tensor, *, reset: bool) -> None:
        slot_of(self, "constant").start_in_units(y.mean(0).squeeze(), unit.squeeze(), reset=reset)


class LinearMean(ConstantMean):
    """m(x) = constant + (x − the training mean of x) · slope, with a slope for each level of a category."""

    kind = "linear"
    slope = Real()
    _stored = stored(Stored("columns", "_columns", Columns.from_json))
    _centre: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("_centre", torch.zeros((), dtype=torch.float64))
        self._columns: Columns | None = None

    def _design(self, x: Tensor) -> Tensor:
        return x if self._columns is None else expand_categories(x, self._columns.levels, spare=False)[0]

    def forward(self, x: Tensor) -> Tensor:
        design = self._design(x) - self._centre
        slope = self.slope.expand(design.shape[1]) if self.slope.ndim == 0 else self.slope
        return super().forward(x) + design @ slope.reshape(design.shape[1], -1)

    def start(self, x: Tensor, columns: Columns, y: Tensor, unit: Tensor, *, reset: bool) -> None:
        super().start(x, columns, y, unit, reset=reset)
        if reset or self._columns is None or len(columns) != len(self._columns):
            self._columns = columns
            self._centre = self._design(x).mean(0)
        design = self._design(x)
        scales = spread(design)[:, None]
        standardised = (design - design.mean(0)) * ~is_constant(design) / scales.T
        slope = torch.linalg.pinv(standardised, rtol=torch.finfo(x.dtype).eps ** 0.5) @ (y - y.mean(0)) / scales
        slot_of(self, "slope").start_in_units(slope.squeeze(1), (unit / scales).squeeze(1), reset=reset)

    def _entry_names(self, name: str) -> list[str]:
        if name != "slope" or self._columns is None:
            return []
        return [label for column in self._columns for label in column.feature_names]


def make_mean(choice: Any) -> ZeroMean:
    """A mean by name, or a constant one that starts at a number or is held at `fixed(number)`."""
    if isinstance(choice, ZeroMean):
        return choice
    if isinstance(choice, numbers.Real | Fixed):
        mean = ConstantMean()
        mean.constant = choice
        return mean
    kinds = {kind.kind: kind for kind in (ZeroMean, ConstantMean, LinearMean)}
    if not isinstance(choice, str) or choice not in kinds:
        raise unknown("mean", choice, kinds)
    return kinds[choice]()
