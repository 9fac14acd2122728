"""Reading a delimited text file into a table."""

import csv
import io
import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import charset_normalizer
import pandas as pd

from torchmlpr.core.checks import one_of
from torchmlpr.core.errors import InputError, listing, unknown
from torchmlpr.data import cells
from torchmlpr.data.cells import Spelling
from torchmlpr.data.columns import Kind

_SEPARATORS = ("\t", ";", "|", ",", " ")  # in order of preference: commas and spaces also occur inside cells
_DECIMALS = {None: None, "point": ".", ".": ".", "comma": ",", ",": ","}
_LINES_INSPECTED = 200
_NUMBERS_APART = re.compile(r"^[-+.\d]+ {2,}[-+.\d]+")


def read_table(
    path: str | os.PathLike[str],
    *,
    sep: str | None = None,
    header: bool | None = None,
    encoding: str | None = None,
    decimal: str | None = None,
    dayfirst: bool | None = None,
    missing: Iterable[str] = (),
    categories: Iterable[str] = (),
) -> pd.DataFrame:
    """Read a CSV or similar file as columns of numbers, dates and text, with empty cells as NaN.

    Options left None are found from the file, and an error names the one to set where the file is ambiguous.
    `decimal` is "point" or "comma", `missing` adds marks of an empty cell, and `categories` names columns to
    keep as categories whatever they look like.
    """
    text = read_cells(path, sep=sep, header=header, encoding=encoding)
    kinds: dict[str, Kind] = dict.fromkeys((find_column(text, name) for name in categories), "category")
    return convert(text, spelling_of(text, decimal, dayfirst, missing), kinds).reset_index(drop=True)


def read_cells(
    path: str | os.PathLike[str], *, sep: str | None = None, header: bool | None = None, encoding: str | None = None
) -> pd.DataFrame:
    """Every cell as text, indexed by its row in the file as a spreadsheet would number it."""
    file = Path(path).expanduser()
    text = _decode(file, encoding).removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    lines = ["" if line.startswith("# ") else line for line in text.split("\n", _LINES_INSPECTED)[:_LINES_INSPECTED]]
    if sep is not None and len(sep := {"tab": "\t", "\\t": "\t", "space": " "}.get(sep, sep)) != 1:
        raise InputError(f'sep must be one character, "tab" or "space", not "{sep}".')
    try:
        sep = sep or _separator(lines)
        rows = [_fields(line, sep) for line in lines]
        top = _first_row(rows, file)
        grid = pd.read_csv(
            io.StringIO(text.split("\n", top)[top]),
            sep=r"\s+" if sep == " " else sep,
            names=range(max(map(len, rows[top:]))),
            index_col=False,
            dtype=str,
            keep_default_na=False,
            skip_blank_lines=False,
            skipinitialspace=sep != "\t",
        )
    except (pd.errors.ParserError, csv.Error) as error:
        raise InputError(f'"{file}" is not a regular table: {str(error).split("error: ")[-1].strip()}.') from None
    grid = grid.fillna("").set_axis(grid.index + top + 1).apply(lambda column: column.str.strip())
    filled, width = grid != "", max(len(rows[top]), _usual_width(rows))
    if (too_long := filled.iloc[:, width:].any(axis=1)).any():
        raise InputError(
            f'Row {too_long.idxmax()} of "{file}" has more cells than the header. Quote any that hold "{sep}".'
        )
    grid = grid.loc[filled.any(axis=1), filled.any(axis=0)]
    return _named(grid, file, header)


def _decode(file: Path, encoding: str | None) -> str:
    try:
        content = file.read_bytes()
        if encoding is not None:
            return content.decode(encoding)
    except OSError as error:
        raise InputError(f'"{file}" cannot be read: {error.strerror}.') from None
    except (UnicodeError, LookupError) as error:
        raise InputError(f'"{file}" cannot be read as {encoding}: {error}.') from None
    match = charset_normalizer.from_bytes(content, cp_isolation=["utf_8", "utf_16", "cp1252"]).best()
    if match is None:
        raise InputError(
            f'"{file}" is not text in UTF-8, UTF-16 or Windows-1252. Save it as CSV, or set data.encoding.'
        )
    return str(match)


def _fields(line: str, sep: str) -> list[str]:
    line = line.strip().replace("\t", " ") if sep == " " else line
    return [field.strip() for field in next(csv.reader([line], delimiter=sep, skipinitialspace=sep != "\t"), [])]


def _usual_width(rows: Sequence[Sequence[str]]) -> int:
    widths = Counter(len(row) for row in reversed(rows) if any(row))  # a tie goes to the body, not a title
    return widths.most_common(1)[0][0] if widths else 0


def _separator(lines: Sequence[str]) -> str:
    """The first candidate that splits most lines, and leaves a header-like row as wide as the rows below."""
    for sep in _SEPARATORS:
        rows = [row for line in lines if any(row := _fields(line, sep))]
        width = _usual_width(rows)
        if sep == "\t" and rows and _NUMBERS_APART.search(rows[-1][0]):  # tabs and spaces both only pad the columns
            continue
        # In one column of "1,5" or "New York", only the header would go unsplit.
        if width > 1 and not (len(rows[0]) == 1 and width <= 3 and (_all_data(rows[1:]) or _is_prose(rows, sep))):
            return sep
    return "\t"


def _is_prose(rows: Sequence[Sequence[str]], sep: str) -> bool:
    return sep == " " and not any(_all_data([[cell]]) for row in rows for cell in row)


def _all_data(rows: Sequence[Sequence[str]]) -> bool:
    return all(cell[:1].isdigit() or cell[:1] in "-+" for row in rows for cell in row)


def _first_row(rows: Sequence[Sequence[str]], file: Path) -> int:
    """The line where the table starts, below any title or comments."""
    width = _usual_width(rows)
    for index, row in enumerate(rows):
        filled = sum(map(bool, row))
        most = max(sum(map(bool, other)) for other in rows[index : index + 20])
        if filled and len(row) >= width and (2 * filled > most or not row[0]):
            return index
    raise InputError(f'"{file}" is empty.')


def _named(grid: pd.DataFrame, file: Path, header: bool | None) -> pd.DataFrame:
    if header is None and len(grid) > 1 and cells.continues(grid.iloc[0], grid.iloc[1 : 1 + _LINES_INSPECTED]):
        raise InputError(
            f'Row {grid.index[0]} of "{file}" looks like data, not column names: {listing(grid.iloc[0], most=4)}. '
            "Set data.header=false if it is data, or data.header=true if these are the names."
        )
    given = [""] * grid.shape[1] if header is False else [cells.tidy(name) for name in grid.iloc[0]]
    names = pd.Index([name or f"column{position}" for position, name in enumerate(given, start=1)])
    if names.has_duplicates:
        raise InputError(f'In "{file}", more than one column is called {listing(names[names.duplicated()].unique())}.')
    table = grid.set_axis(names, axis=1).iloc[0 if header is False else 1 :]
    if table.empty:
        raise InputError(f'"{file}" has column names but no rows.')
    return table


def find_column(table: pd.DataFrame, name: object) -> str:
    """The table's column of this name, in any letter case if only one matches."""
    wanted = cells.tidy(str(name))
    matches = [column for column in table.columns if column.casefold() == wanted.casefold()]
    if wanted not in matches and len(matches) != 1:
        raise unknown("column", wanted, table.columns)
    return wanted if wanted in matches else matches[0]


def has_column(table: pd.DataFrame, name: object) -> bool:
    return cells.tidy(str(name)).casefold() in {column.casefold() for column in table.columns}


def spelling_of(text: pd.DataFrame, decimal: str | None, dayfirst: bool | None, missing: Iterable[str]) -> Spelling:
    """The options as given, with the decimal mark found from all columns together."""
    mark = _DECIMALS[one_of(decimal, "decimal mark", _DECIMALS)]
    sample = pd.Series(text.iloc[:: max(len(text) // 2000, 1)].to_numpy().ravel()).astype(str)
    marks = [missing] if isinstance(missing, str) else missing
    dayfirst = one_of(dayfirst, "value of dayfirst", (None, True, False))
    return Spelling(mark or cells.decimal_mark(sample), dayfirst, tuple(map(str, marks)))


def convert(text: pd.DataFrame, spelling: Spelling, kinds: Mapping[str, Kind]) -> pd.DataFrame:
    """Each column as what `kinds` says it holds, or else as what it appears to."""
    columns = {
        str(name): cells.typed(values, kind=kinds.get(str(name)), spelling=spelling) for name, values in text.items()
    }
    return pd.DataFrame(columns).astype({name: "category" for name in columns if kinds.get(name) == "category"})
