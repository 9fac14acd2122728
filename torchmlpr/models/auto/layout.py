"""The role of each column: an ordinary input, or the one that names repeated units."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from torchmlpr.core.errors import InputError, unknown
from torchmlpr.core.scale import is_constant
from torchmlpr.data.columns import Column, Columns

NO_UNIT = -1.0  # the code of a row whose unit is not given, and which shares nothing with any other row


@dataclass(frozen=True)
class Layout:
    """Positions among the user's columns.

    The members get these columns, then a 0 or 1 for each `gappy` one, and then perhaps the `numbers` untransformed.
    """

    width: int
    numbers: list[int]
    unit: int | None
    sloped: list[int]  # the columns of numbers that vary within units
    gappy: list[int]  # those with empty cells in training
    is_wide: bool  # whether the rows are too few to tell a linear trend in all columns from noise

    @classmethod
    def of(cls, x: Tensor, columns: Columns, groups: str | int | None) -> "Layout":
        gappy = [j for j in x.isnan().any(0).nonzero()[:, 0].tolist() if not x[:, j].isnan().all()]
        numbers = [j for j, levels in enumerate(columns.levels) if not levels]
        is_wide = 3 * len(columns) > len(x)
        if groups is None:
            return cls(len(columns), numbers, None, [], gappy, is_wide)
        unit = position_of(groups, columns.names)
        codes = unit_codes(x[:, unit], columns[unit])
        return cls(len(columns), numbers, unit, [j for j in numbers if _varies_within(x[:, j], codes)], gappy, is_wide)

    @property
    def inputs(self) -> list[int]:
        return [j for j in range(self.width) if j != self.unit]

    @property
    def indicators(self) -> list[int]:
        return list(range(self.width, self.width + len(self.gappy)))

    @property
    def untransformed(self) -> list[int]:
        """`inputs`, with each column of numbers in its untransformed place."""
        places = {j: self.width + len(self.gappy) + k for k, j in enumerate(self.numbers)}
        return [places.get(j, j) for j in self.inputs]

    def member_columns(self, columns: Columns, width: int) -> Columns:
        """Dates are plain numbers by now, and so is a unit's code, since there may be too many units for one-hot."""
        own = [each if each.levels and j != self.unit else Column(each.name) for j, each in enumerate(columns)]
        own += [Column(f"{columns[j].name} is empty") for j in self.gappy]
        own += [Column(f"untransformed {columns[j].name}") for j in self.numbers]
        return Columns(tuple(own[:width]), named=True)


def _varies_within(values: Tensor, codes: Tensor) -> bool:
    known = ~values.isnan() & (codes != NO_UNIT)
    codes, order = codes[known].sort()
    values = values[known][order]
    pairs = torch.stack([values[1:], values[:-1]])[:, codes.diff() == 0]
    return not is_constant(pairs).all()


def unit_codes(codes: Tensor, column: Column) -> Tensor:
    return codes.masked_fill(codes == column.levels.index(""), NO_UNIT) if "" in column.levels else codes


def read_groups(groups: Any) -> str | int | None:
    if isinstance(groups, bool) or not isinstance(groups, str | int | None):
        raise InputError(
            'groups must be the name or the position of one column of x, as in groups="subject", not a '
            f"{type(groups).__name__}. Add the units to x as a column."
        )
    return groups


def position_of(groups: str | int, names: list[str]) -> int:
    if str(groups) in names:
        return names.index(str(groups))
    if isinstance(groups, int) and -len(names) <= groups < len(names):
        return groups % len(names)
    raise InputError(f"groups must name a column of x. {unknown('column', groups, names)}")


def as_table(x: Any, groups: str | int | None) -> Any:
    """Units are labels even where they are numbers, and only a DataFrame can hold labels."""
    if groups is None:
        return x
    from torchmlpr.core.arrays import without_tensors
    from torchmlpr.data import frames

    return x if hasattr(x, "columns") else frames.as_frame(without_tensors(x))


def describe(x: Any, groups: str | int | None) -> Columns:
    """`Columns.of(x)`, with the units as a category of any number of levels."""
    if groups is None:
        return Columns.of(x)
    from torchmlpr.data import frames

    frame = frames.as_frame(x)
    name = str(frame.columns[unit := position_of(groups, list(frame.columns))])
    others = frames.describe(frame.drop(columns=name))
    units = Column(name, "category", tuple(frames.unseen_levels(frame[name], Column(name, "category"))))
    return Columns((*others[:unit], units, *others[unit:]), named=True)


def expecting(columns: Columns, x: Any, unit: int | None) -> Columns:
    """The columns for encoding new rows, in which an empty cell or a new unit is no cause for a warning."""
    items = [
        replace(each, levels=(*each.levels, "")) if each.levels and "" not in each.levels else each for each in columns
    ]
    if unit is not None:
        items[unit] = Columns((items[unit],), named=True).extended(x)[0]
    return Columns(tuple(items), columns.named)
