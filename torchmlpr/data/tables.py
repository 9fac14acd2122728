"""Reading a table as columns of numbers, dates and categories."""

import os
import warnings
from collections.abc import Hashable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd

from torchmlpr.core.checks import one_of
from torchmlpr.core.errors import unknown
from torchmlpr.core.text import listing
from torchmlpr.data import cells
from torchmlpr.data.cells import Spelling
from torchmlpr.data.columns import Kind
from torchmlpr.data.formats import Options, read_cells

_DECIMALS = {None: None, "point": ".", ".": ".", "comma": ",", ",": ","}
_CELLS_INSPECTED = 10_000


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
) -> pd.DataFrame:
    """Read delimited text (also gzipped), xlsx, .npy, Parquet or a folder of Parquet files. Empty cells are NaN.

    Options left None are found from the file, and an error names the one to set where the file is ambiguous.
    `skip` counts the lines above the table, `decimal` is "point" or "comma", `missing` adds marks of an empty cell,
    and `categories` names columns to keep as categories, as they are spelt. Unnamed columns that are empty or number
    the rows are left out. What was guessed at, such as a missing header or the case of a category, is a `UserWarning`.
    """
    options = Options(sep, header, encoding, sheet, skip, typed=decimal is None and not categories)
    text = read_cells(Path(path), options)
    named = [categories] if isinstance(categories, str) else categories
    kinds: dict[str, Kind] = dict.fromkeys((find_column(text, name) for name in named), "category")
    table = convert(text, spelling_of(text, options.sep, decimal, dayfirst, missing), kinds, options.notes)
    for note in options.notes:
        warnings.warn(note, stacklevel=2)
    if numbers_rows(table):
        table = table.iloc[:, 1:]
    return table.reset_index(drop=True)


def numbers_rows(table: pd.DataFrame) -> bool:
    """Whether the first column has no name, unlike the second, and holds different whole numbers that are no years."""
    first = table.iloc[:, 0]
    unnamed = first.name in ("column1", "Unnamed: 0") and table.shape[1] > 1 and table.columns[1] != "column2"
    return unnamed and are_labels(first) and not first.between(1800, 2200).all()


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


def spelling_of(
    text: pd.DataFrame, sep: str | None, decimal: str | None, dayfirst: bool | None, missing: Iterable[str]
) -> Spelling:
    """The options as given, with the decimal mark found from all columns together."""
    mark = _DECIMALS[one_of(decimal, "decimal mark", _DECIMALS)]
    rows = text.iloc[:: max(text.size // _CELLS_INSPECTED, 1)].select_dtypes(["str", "object"])
    sample = pd.Series(rows.to_numpy().ravel()).dropna().astype(str)
    marks = [missing] if isinstance(missing, str | int | float) else missing
    dayfirst = one_of(dayfirst, "value of dayfirst", (None, True, False))
    found = cells.decimal_mark(sample)
    doubted = sep == found == ","  # a quoted "1,2" may as well be a list
    return Spelling(mark or (None if doubted else found), dayfirst, tuple(map(str, marks)), stated=mark is not None)


def convert(
    text: pd.DataFrame, spelling: Spelling, kinds: Mapping[str, Kind], notes: list[str] | None = None
) -> pd.DataFrame:
    """Each column as what `kinds` says it holds, or else as what it appears to. `notes` gets what was merged."""
    columns = {}

    def quickly(item: tuple[Hashable, pd.Series]) -> tuple[str, pd.Series]:
        name, values = str(item[0]), item[1]
        numbers = cells.plain_numbers(values, spelling) if kinds.get(name, "number") == "number" else None
        return name, values if numbers is None else numbers

    with ThreadPoolExecutor() as pool:  # Arrow lets go of the interpreter while it reads digits
        items = list((pool.map if len(text) > _CELLS_INSPECTED else map)(quickly, text.items()))
    for name, values in items:
        columns[name] = cells.typed(values, kind=kinds.get(name), spelling=spelling)
        if kinds.get(name) == "category":
            columns[name] = columns[name].astype("category")
        elif cells.kind_of(columns[name]) == "category" and (merged := _other_cases(columns[name])):
            columns[name] = columns[name].astype(str).replace(merged)
            ([] if notes is None else notes).append(
                f'In column "{name}", {listing(merged, most=4)} differ{"s" * (len(merged) == 1)} from '
                f"{listing(dict.fromkeys(merged.values()), most=4)} only in letter case, and count as the same. "
                "To keep them apart, name the column in data.categories."
            )
    return pd.DataFrame(columns, copy=False)


def _other_cases(values: pd.Series) -> dict[str, str]:
    """Each spelling that differs only in letter case from a commoner one, with that one."""
    counts = values.value_counts().sort_index().sort_values(ascending=False, kind="stable")
    spellings = pd.Series(counts.index.astype(str))
    usual = spellings.groupby(spellings.str.casefold()).transform("first")
    return dict(zip(spellings[spellings != usual], usual[spellings != usual], strict=True))
