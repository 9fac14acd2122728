"""Reading a table as columns of numbers, dates and categories."""

import os
import warnings
from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from torchmlpr.core.errors import unknown
from torchmlpr.data import cells
from torchmlpr.data.options import Options
from torchmlpr.data.source import Source

_CALENDAR = r"(18|19|2[01])\d\d((0[1-9]|1[0-2])([0-2]\d|3[01])?)?|2200"  # a year, as in 2021, 202103 or 20210314


def read_table(
    path: str | os.PathLike[str],
    *,
    sep: str | None = None,
    header: bool | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    skip: int | None = None,
    decimal: str | None = None,
    dayfirst: bool | None = None,
    missing: Iterable[str] = (),
    categories: Iterable[str] = (),
    header_lines: int | str | Iterable[int | str] | None = None,
    lines: int | str | Iterable[int | str] | None = None,
    date_format: str | None = None,
    timezone: str | None = None,
    suffixes: Iterable[str] = (),
    stray_quotes: bool | None = None,
) -> pd.DataFrame:
    """Read delimited text (also gzipped), xlsx, .npy, Parquet or a folder of Parquet files. Empty cells are NaN.

    Options left None are found from the file, and an error names the one to set where the file is ambiguous.
    Unnamed columns that are empty or number the rows are left out. What was guessed at, such as a missing header or
    the case of a category, is a `UserWarning`.

    Args:
        skip: the number of lines above the table.
        decimal: "point" or "comma".
        missing: further marks of an empty cell.
        categories: columns to keep as categories, as they are spelt.
        header_lines, lines: the lines that hold the names and the data, counted from 1, as in 2, "5-" or "3-8,12-17".
        date_format: how dates are written, in the codes of `strptime`, such as "%y/%m/%d".
        timezone: the place whose clock the times are on, such as "Europe/Berlin". The result is in UTC.
        suffixes: marks or units to drop from the ends of numbers.
        stray_quotes: whether a quote may be part of a cell, as a ditto mark is.
    """
    source = Source.read(Path(path), Options.of(locals()), numbers=not categories)
    named = [categories] if isinstance(categories, str) else categories
    table = source.converted(kinds=dict.fromkeys((find_column(source.raw, name) for name in named), "category"))
    if numbers_rows(table):
        if not _counts_rows(table.iloc[:, 0]):
            source.found.notes.append(
                "The first column has no name, and is left out as row numbers. Name it to keep it."
            )
        table = table.iloc[:, 1:]
    for note in source.found.notes:
        warnings.warn(note, stacklevel=2)
    return table.reset_index(drop=True)


def numbers_rows(table: pd.DataFrame) -> bool:
    """Whether the first column has no name, unlike the second, and holds row numbers, perhaps filtered or shuffled.

    Dates are none. Nor are numbers that run in order far from zero and skip values, as seconds and wavelengths do.
    """
    first = table.iloc[:, 0]
    unnamed = first.name in ("column1", "Unnamed: 0") and table.shape[1] > 1 and table.columns[1] != "column2"
    if not unnamed or not are_labels(first) or cells.as_text(first).str.fullmatch(_CALENDAR).all():
        return False
    span, ordered = first.max() - first.min(), first.is_monotonic_increasing or first.is_monotonic_decreasing
    return not (ordered and len(first) > 2 and len(first) <= span < first.min())


def _counts_rows(values: pd.Series) -> bool:
    return values.min() in (0, 1) and values.max() - values.min() == len(values) - 1


def are_labels(values: pd.Series) -> bool:
    return cells.kind_of(values) == "number" and values.is_unique and bool((values % 1 == 0).all())


def find_column(table: pd.DataFrame, name: object) -> str:
    """The table's column of this name, in any letter case if only one matches."""
    if (wanted := cells.tidy(str(name))) in table.columns:
        return wanted
    matches = [column for column in table.columns if column.casefold() == wanted.casefold()]
    if len(matches) != 1:
        raise unknown("column", wanted, table.columns)
    return matches[0]


def has_column(table: pd.DataFrame, name: object) -> bool:
    return cells.tidy(str(name)).casefold() in {column.casefold() for column in table.columns}
