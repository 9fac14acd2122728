"""A file's cells as text, before they have names or types.

All cells lie in one Arrow array, so that a test runs over the whole table in one call, however many columns it has.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from torchmlpr.data import limits

TEXT = pa.large_string()

Numbers = NDArray[np.intp]
Mask = NDArray[np.bool_]

_FEW_COLUMNS = 50
_BATCH = 10_000  # rows that are held as Python strings at one time


@dataclass(frozen=True)
class Grid:
    cells: pa.Array
    places: Numbers  # (rows, columns): where each cell is in `cells`
    lines: Numbers  # (rows,): the line of the file on which each row begins, from 1

    @classmethod
    def of_columns(cls, columns: Sequence[pa.ChunkedArray], lines: Numbers) -> Self:
        cells = pa.chunked_array([chunk for column in columns for chunk in column.chunks], TEXT).combine_chunks()
        return cls(cells, np.arange(len(cells)).reshape(len(columns), len(lines)).T, lines)

    @classmethod
    def of_frame(cls, text: pd.DataFrame) -> Self:
        """From columns of text, with NaN as an empty cell."""
        columns = [pa.chunked_array(pa.array(values.array, TEXT)) for _, values in text.items()]
        return cls.of_columns(columns, np.arange(len(text))).changed(lambda cells: cells.fill_null(""))

    @classmethod
    def of_rows(cls, rows: Iterable[tuple[int, Sequence[str]]]) -> Self:
        """From each row's line and cells. Short rows are padded with empty cells."""
        parts, lines, widths, remaining = [pa.array([""], TEXT)], list[int](), list[int](), iter(rows)
        while batch := list(islice(remaining, _BATCH)):
            parts.append(pa.array(list(chain.from_iterable(row for _, row in batch)), TEXT))
            lines += [line for line, _ in batch]
            widths += [len(row) for _, row in batch]
        counts, columns = np.array(widths, dtype=np.intp), np.arange(max(widths, default=0))
        if len(columns):
            limits.require_filled(len(lines), len(columns), int(counts.sum()), lines[int(counts.argmax())])
        places = np.where(columns < counts[:, None], (1 + counts.cumsum() - counts)[:, None] + columns, 0)
        return cls(pa.concat_arrays(parts), places, np.array(lines, dtype=np.intp))

    def __len__(self) -> int:
        return len(self.places)

    @property
    def width(self) -> int:
        return self.places.shape[1]

    def rows(self, which: Any) -> Self:
        return replace(self, places=self.places[which], lines=self.lines[which])

    def columns(self, which: Any) -> Self:
        return replace(self, places=self.places[:, which])

    def flat(self) -> pa.Array:
        """The cells, one column after another."""
        return self.cells.take(self.places.ravel(order="F"))

    def where(self, test: Callable[[pa.Array], pa.Array]) -> Mask:
        return np.asarray(test(self.flat())).reshape(self.places.shape, order="F")

    def matches(self, pattern: str) -> Mask:
        """Which cells match a regular expression, from their first character to their last."""
        return self.where(lambda cells: pc.match_substring_regex(cells, f"^(?:{pattern})$"))

    def filled(self) -> Mask:
        return np.asarray(pc.not_equal(self.cells, ""))[self.places]

    def changed(self, change: Callable[[pa.Array], pa.Array]) -> Self:
        return replace(self, cells=change(self.cells))

    def row(self, position: int) -> list[str]:
        return list(self.cells.take(self.places[position]).to_pylist())

    def column(self, position: int) -> pd.Series:
        return pd.Series(self.cells.take(self.places[:, position]), self.lines, dtype="str")

    def frame(self) -> pd.DataFrame:
        """With the lines as its index, and numbered columns."""
        cells, height = pd.array(self.flat(), dtype="str"), len(self)
        columns = {place: cells[place * height : (place + 1) * height] for place in range(self.width)}
        return pd.DataFrame(columns, pd.Index(self.lines), copy=False)


def side_by_side(parts: Sequence[pd.DataFrame], order: Iterable[Any]) -> pd.DataFrame:
    """These tables' columns in the given order. Where one table has them all, it is spared the copying."""
    filled = [part for part in parts if part.shape[1]] or parts[:1]
    return filled[0] if len(filled) == 1 else pd.concat(filled, axis=1)[list(order)]


def assembled(
    names: list[str], numbers: Mapping[int, NDArray[np.float64]], words: pd.DataFrame, lines: Numbers
) -> pd.DataFrame:
    """The columns of numbers at their places, and those of `words` in order at the others."""
    others = [place for place in range(len(names)) if place not in numbers]
    parts = [words.set_axis(others, axis=1).set_axis(lines)] if others else []
    if len(numbers) > _FEW_COLUMNS:  # pandas is quicker with one block than with thousands, though it costs a copy
        parts.append(pd.DataFrame(np.stack(list(numbers.values())).T, lines, list(numbers), copy=False))
    elif numbers:
        parts.append(pd.DataFrame(dict(numbers), lines, copy=False))
    return side_by_side(parts, range(len(names))).set_axis(names, axis=1)
