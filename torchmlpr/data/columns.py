"""A model's memory of its input columns, and how each becomes a number."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import torch
from torch import Tensor

from torchmlpr.core.checks import as_matrix, require_finite
from torchmlpr.core.errors import InputError, unknown
from torchmlpr.core.text import counted

if TYPE_CHECKING:
    import pandas as pd

Kind = Literal["number", "date", "category"]


@dataclass(frozen=True)
class Column:
    """A date becomes days since `origin`; a category becomes its place in `levels`, or one past if unseen."""

    name: str
    kind: Kind = "number"
    levels: tuple[str, ...] = ()
    origin: str | None = None
    clock: str | None = None  # that its times were written on: a zone or an offset, "" for none, or None if not known
    digits: str | None = None  # the format of dates that were written as numbers, which it then takes too

    @property
    def feature_names(self) -> list[str]:
        """One for each level of a category, and otherwise its own."""
        return [f"{self.name}={level}" for level in self.levels] or [self.name]


@dataclass(frozen=True)
class Columns:
    """The input columns in order. They are `named` if they came from a DataFrame, and are then found by name."""

    items: tuple[Column, ...]
    named: bool = False

    @classmethod
    @functools.lru_cache(maxsize=8)
    def numbered(cls, count: int, stem: str = "x", first: int = 0) -> "Columns":
        return cls(tuple(Column(f"{stem}{first + position}") for position in range(count)))

    @classmethod
    def latent(cls, count: int) -> "Columns":
        return cls.numbered(count, "z", 1)

    @classmethod
    def of(cls, x: Any) -> "Columns":
        """Describe the columns of a table, array, tensor or list."""
        if not _is_frame_like(x):
            return cls.numbered((x if getattr(x, "ndim", None) == 2 else as_matrix(x, "x")).shape[1])
        from torchmlpr.data import frames

        return cls(frames.describe(frames.as_frame(x)), named=hasattr(x, "columns"))

    def __len__(self) -> int:
        return len(self.items)

    def __iter__(self) -> Iterator[Column]:
        return iter(self.items)

    def __getitem__(self, position: int) -> Column:
        return self.items[position]

    @property
    def names(self) -> list[str]:
        return [column.name for column in self]

    @functools.cached_property
    def levels(self) -> list[int]:
        """How many levels each column has; 0 for numbers and dates."""
        return [len(column.levels) for column in self]

    def positions(self, dims: Sequence[int | str] | None) -> list[int]:
        """Resolve column names and positions; None means all."""
        return list(range(len(self))) if dims is None else [self._position(dim) for dim in dims]

    def _position(self, dim: int | str) -> int:
        if isinstance(dim, int):
            if not -len(self) <= dim < len(self):
                raise InputError(f"dims asks for column {dim}, but x has {counted(len(self), 'column')}.")
            return dim % len(self)
        if dim in self.names:
            return self.names.index(dim)
        if not self.named:
            raise InputError(f'dims names the column "{dim}", but x has no column names. Pass a DataFrame.')
        raise unknown("column", dim, self.names)

    def encode(self, x: Any, name: str = "x", *, gaps: bool = False) -> Tensor:
        """The (n, d) float64 tensor for `x`, with NaN only if `gaps`. Numbers for a date are days since its origin."""
        if _is_frame_like(x):
            from torchmlpr.data import frames

            matrix = torch.from_numpy(frames.encode(self._own_columns(x, name), self.items))
        elif any(self.levels):
            category = next(column.name for column in self if column.levels)
            raise InputError(f'Column "{category}" is a category, so {name} must be a DataFrame.')
        else:
            matrix = as_matrix(x, name)
            self._require_width(matrix.shape[1], name)
        require_finite(matrix, name, self.names if self.named else None, gaps=gaps)
        return matrix

    def decode(self, x: Tensor) -> "pd.DataFrame":
        """The table that `encode` would turn into `x`."""
        from torchmlpr.data import frames

        return frames.decode(x.detach().double().cpu().numpy(), self.items)

    def fits(self, x: Any) -> bool:
        """Whether `x` is a table that has these columns, as opposed to one that needs describing afresh."""
        if not _is_frame_like(x):
            return False
        return set(self.names) <= set(map(str, x.columns)) if self.named and hasattr(x, "columns") else not self.named

    def extended(self, x: Any) -> "Columns":
        """These columns with the further category levels of `x`. Known levels keep their codes."""
        if not any(self.levels) or not _is_frame_like(x):
            return self
        from torchmlpr.data import frames

        return Columns(frames.extend(self._own_columns(x, "x"), self.items), self.named)

    def _own_columns(self, x: Any, name: str) -> "pd.DataFrame":
        from torchmlpr.data import frames

        frame = frames.as_frame(x)
        if self.named and hasattr(x, "columns"):
            return frames.pick(frame, self.names, name)
        self._require_width(frame.shape[1], name)
        return frame

    def _require_width(self, width: int, name: str) -> None:
        if width != len(self):
            advice = f" A single row has shape (1, {len(self)})." if width == 1 else ""
            raise InputError(f"{name} has {counted(width, 'column')}, but {len(self)} are needed.{advice}")

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Columns":
        items = (Column(**(item | {"levels": tuple(item["levels"])})) for item in stored["items"])
        return cls(tuple(items), stored["named"])


def _is_frame_like(x: Any) -> bool:
    """Whether `x` is a pandas object or holds dates or text, found out without importing pandas."""
    if isinstance(x, Tensor) or x is None:
        return False
    if any(base.__module__.split(".")[0] == "pandas" for base in type(x).__mro__):
        return True
    try:
        array = np.asarray(x)
    except (ValueError, TypeError, RuntimeError):
        return False  # `as_matrix` says what is wrong with it
    return array.dtype.kind in "OUSmM" and array.ndim in (1, 2)


def expand_categories(
    x: Tensor, levels: Sequence[int], *, height: float = 1.0, spare: bool = True
) -> tuple[Tensor, list[int]]:
    """Replace each category's code by one-hot columns, and list the original column behind each new one.

    With `spare`, unseen levels share one further column, so they are as far from the others as any level is.
    """
    if not any(levels):
        return x, list(range(len(levels)))
    blocks = []
    for column, count in zip(x.split(1, dim=1), levels, strict=True):
        codes = torch.arange(count + spare, device=x.device)
        blocks.append(height * (column.clamp_max(count) == codes).to(x.dtype) if count else column)
    return torch.cat(blocks, dim=1), [owner for owner, block in enumerate(blocks) for _ in range(block.shape[1])]
