"""What a kernel is told about the data, to start its hyperparameters from."""

from dataclasses import dataclass, field

from torch import Tensor

from torchmlpr.data.columns import Columns


@dataclass(frozen=True)
class Start:
    x: Tensor  # (n, d), with categories as codes
    columns: Columns
    residual: Tensor  # (n,): the first output less its mean
    variance: float  # how much of the target's variance this kernel should start with
    reset: bool  # whether hyperparameters that have met data before start afresh
    hold_variance: bool = False  # true in a product's later factors
    stretch: float = 1.0  # multiplies the starting lengthscales, so that like terms of a sum differ
    shrink: Tensor | None = None  # (d,): multiplies them column by column, in a second attempt
    periods: list[tuple[int, float]] = field(default_factory=list)  # (column, period) that earlier terms took
