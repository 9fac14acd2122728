"""From the user's encoded rows to those that the members see."""

from dataclasses import dataclass

import torch
from torch import Tensor

from torchmlpr.core.parameters import Parametrized
from torchmlpr.core.stored import stored
from torchmlpr.data.columns import Columns
from torchmlpr.models.auto.gaps import Imputer
from torchmlpr.models.auto.layout import Layout, unit_codes
from torchmlpr.models.auto.skew import Unskew

_MOST_LEVELS = 12  # of a category that helps to fill empty cells


@dataclass(frozen=True)
class Prepared:
    """Rows with the columns of `Layout.member_columns`, and no empty cells."""

    unskewed: Tensor
    straight: Tensor  # the columns of numbers alone, only standardised
    gap_variance: Tensor  # (n,): what the empty cells add to the variance of the function


class Inputs(Parametrized):
    """Standardises the columns of numbers, draws in their long tails, and fills their empty cells."""

    _stored = stored("numbers", "levels")

    def __init__(self) -> None:
        super().__init__()
        self.unskew, self.imputer = Unskew(), Imputer()
        self.numbers: list[int] = []
        self.levels: list[list[int]] = []  # a column and a code, for each level that the imputer knows

    def start(self, x: Tensor, columns: Columns) -> None:
        self.numbers = [j for j, count in enumerate(columns.levels) if not count]
        small = {j: count for j, count in enumerate(columns.levels) if 0 < count <= _MOST_LEVELS}
        self.levels = [[j, code] for j, count in small.items() for code in range(count)]
        self.unskew.start(x[:, self.numbers])
        self.imputer.start(self._standardised(x))

    def _standardised(self, x: Tensor) -> Tensor:
        """The numbers, and then −1 or +1 for each level."""
        numbers, codes = x[:, self.numbers], x.new_tensor([code for _, code in self.levels])
        z = self.unskew(numbers.nan_to_num(0.0)).masked_fill(numbers.isnan(), torch.nan)
        return torch.cat([z, 2 * (x[:, [j for j, _ in self.levels]] == codes).to(x) - 1], dim=1)

    def forward(self, x: Tensor, columns: Columns, layout: Layout) -> Prepared:
        z = self._standardised(x)
        filled = self.imputer.filled(z)[:, : len(self.numbers)]
        unskewed = torch.cat([x, x[:, layout.gappy].isnan().to(x)], dim=1)
        if layout.unit is not None:
            unskewed[:, layout.unit] = unit_codes(x[:, layout.unit], columns[layout.unit])
        unskewed[:, self.numbers] = filled
        return Prepared(unskewed, self.unskew.straightened(filled), self.imputer.variance(z.detach()))

    def learn_slopes(self, slopes: Tensor) -> None:
        """Take the function's slopes along the columns of `Prepared.unskewed`, as (k, d)."""
        self.imputer.slopes = torch.nn.functional.pad(slopes[:, self.numbers], (0, len(self.levels)))
