"""From a file in any of the known formats to a table of cells under their column names."""

import csv
import gzip
import io
import re
import warnings
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import charset_normalizer
import numpy as np
import pandas as pd

from torchmlpr.core.checks import one_of, whole_number
from torchmlpr.core.errors import InputError, unknown
from torchmlpr.core.ranks import ALONE, Ranks
from torchmlpr.core.text import listing
from torchmlpr.data import cells, layout

MOST_COLUMNS = 100_000

_SMALL, _LARGE = 100_000, 2**22  # cells, and bytes
_TOTAL = re.compile(r"(grand )?totals?:?|sum:?|average:?|mean:?", re.IGNORECASE)
_PARQUET = (".parquet", ".pq")
_UNREAD = {".xls": "xlsx", ".ods": "xlsx", ".numbers": "xlsx", ".npz": ".npy", ".zip": "CSV", ".json": "CSV"}
_UNREAD |= {".pkl": "Parquet", ".pickle": "Parquet", ".feather": "Parquet"}


@dataclass
class Options:
    """What is None is found from the file. The separator is then noted here."""

    sep: str | None = None
    header: bool | None = None
    encoding: str | None = None
    sheet: str | None = None
    skip: int | None = None
    typed: bool = False  # whether plain numbers may come as numbers, and lose their spelling
    notes: list[str] = field(default_factory=list)  # gets what the reader decided, and the user should know


def read_cells(path: Path, options: Options, ranks: Ranks = ALONE) -> pd.DataFrame:
    """Cells as text, or as the format types them, indexed by their row as a spreadsheet would number it."""
    file, suffix = path.expanduser(), path.suffix.lower()
    one_of(options.header, "value of header", (None, True, False))
    options.skip = None if options.skip is None else whole_number(options.skip, "skip")
    if file.is_dir():
        return _parquet(_parts(file, ranks))
    if suffix in _UNREAD:
        raise InputError(f'"{file}" is a {suffix} file, which cannot be read. Save it as {_UNREAD[suffix]}.')
    if suffix in _PARQUET:
        table = _parquet([file])
    elif suffix == ".npy":
        table = _array(file)
    elif suffix in (".xlsx", ".xlsm"):
        table = _named(_sheet(file, options), file, options)
    elif (large := _large_and_plain(file, options)) is not None:
        table = large
    else:
        table = _named(_text(_utf8(file, options.encoding), file, options), file, options)
    return table.iloc[ranks.share(len(table))]


@contextmanager
def _reading(file: Path, kind: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (OSError, ValueError, LookupError, EOFError, SyntaxError, zipfile.BadZipFile, zlib.error) as error:
        cause = f": {error.strerror}" if isinstance(error, OSError) and error.strerror else f" as {kind}: {error}"
        raise InputError(f'"{file}" cannot be read{cause.splitlines()[0].rstrip(".")}.') from None


def _parts(folder: Path, ranks: Ranks) -> list[Path]:
    files = sorted(each for each in folder.glob("[!._]*") if each.suffix.lower() in _PARQUET)
    if not files:
        raise InputError(f'"{folder}" is a folder with no Parquet files directly in it. Name a file.')
    if len(files) < ranks.size:
        raise InputError(f'"{folder}" has {len(files)} Parquet files, too few for {ranks.size} ranks to have one each.')
    return files[ranks.share(len(files))]


def _parquet(files: list[Path]) -> pd.DataFrame:
    parts = list[pd.DataFrame]()
    for file in files:
        with _reading(file, "Parquet"), file.open("rb") as opened:
            part = pd.read_parquet(opened)
        meant = any(part.index.names) or not pd.api.types.is_integer_dtype(part.index)
        parts.append(part.reset_index(drop=not meant, allow_duplicates=True))
        if odd := set(parts[-1].columns) ^ set(parts[0].columns):
            raise InputError(f'"{file}" and "{files[0]}" differ in the columns {listing(sorted(map(str, odd)))}.')
    table = pd.concat(parts, ignore_index=True)
    return _labelled(table.set_axis(table.index + 1), list(map(str, table.columns)), files[0])


def _array(file: Path) -> pd.DataFrame:
    with _reading(file, "a NumPy array"), file.open("rb") as opened:
        array = np.lib.format.read_array(opened, allow_pickle=False)
    if array.ndim not in ((1,) if array.dtype.names else (1, 2)) or array.dtype.kind == "c":
        raise InputError(f'"{file}" holds {array.dtype} in the shape {array.shape}, not rows and columns of numbers.')
    with _reading(file, "a table"):
        table = pd.DataFrame(array.astype(array.dtype.newbyteorder("=")), index=range(1, len(array) + 1))
    return _labelled(table, list(array.dtype.names or [""] * table.shape[1]), file)


def _sheet(file: Path, options: Options) -> pd.DataFrame:
    with _reading(file, "a workbook"):
        sheets = pd.read_excel(file, sheet_name=None, header=None, dtype=object, na_filter=False, engine="openpyxl")
    filled = [name for name, sheet in sheets.items() if len(sheet)]
    if options.sheet is not None and str(options.sheet) not in sheets:
        raise unknown("sheet", options.sheet, sheets)
    name = str(options.sheet) if options.sheet is not None else (filled or list(sheets))[0]
    if options.sheet is None and len(filled) > 1:
        options.notes.append(f'Read the sheet "{name}", not {listing(filled[1:])}; data.sheet picks another.')
    grid = sheets[name].map(_spelt)
    top = _top(grid.iloc[: layout.LINES_INSPECTED + (options.skip or 0)].to_numpy().tolist(), file, options.skip)
    return grid.astype(str).set_axis(grid.index + 1).iloc[top:]


def _spelt(cell: Any) -> str:
    """A number gets a fourth decimal where it has three, so that its point cannot be taken to group thousands."""
    text = "" if pd.isna(cell) else str(cell).strip().removesuffix(" 00:00:00")
    return f"{text}0" if isinstance(cell, float) and text[-4:-3] == "." else text


def _top(rows: layout.Rows, file: Path, skip: int | None) -> int:
    top = layout.first_row(rows) if skip is None else next((n for n in range(skip, len(rows)) if any(rows[n])), None)
    if top is None:
        raise InputError(f'"{file}" is empty' + f" below its first {skip} lines" * bool(skip) + ".")
    return top


def _large_and_plain(file: Path, options: Options) -> pd.DataFrame | None:
    """The table, if its first lines show a layout that pandas can read in parallel, and the rest keep to it."""
    if not options.typed or options.encoding or file.suffix.lower() == ".gz":
        return None
    trial = replace(options, notes=[])
    try:
        if file.stat().st_size < _LARGE:
            return None
        head = _named(_text(_utf8(file, None, lines=layout.LINES_INSPECTED), file, trial), file, trial)
        if trial.notes or trial.sep == " ":
            return None
        numbers = [name for name, values in head.items() if cells.plain_numbers(values, cells.Spelling()) is not None]
        read: Callable[..., Any] = partial(
            pd.read_csv,
            file,
            sep=trial.sep,
            skiprows=int(head.index[0]) - 1,
            header=None,
            na_values={place: cells.COMMON_MARKS for place, name in enumerate(head.columns) if name in numbers},
            keep_default_na=False,
            skip_blank_lines=False,
        )
        # Text that pandas finds for itself goes straight to Arrow; asked for, each cell is first a Python string.
        found = read(nrows=len(head)).select_dtypes("str").columns
        wanted = {place: float if name in numbers else str for place, name in enumerate(head.columns)}
        with warnings.catch_warnings(action="error", category=pd.errors.DtypeWarning):  # a stretch of digits in text
            table: pd.DataFrame = read(
                dtype={at: kind for at, kind in wanted.items() if kind is float or at not in found}
            )
    except (OSError, ValueError, pd.errors.DtypeWarning):  # the thorough way will read it, or say what is wrong
        return None
    if table.shape[1] != head.shape[1] or not numbers or _TOTAL.fullmatch(str(table.iloc[-1, 0]).strip()):
        return None
    table = table.set_axis(head.columns, axis=1).set_axis(table.index + head.index[0])
    suspects = table[table[numbers[0]].isna()]
    blank = suspects.index[(suspects.isna() | (suspects == "")).all(axis=1)]
    options.sep = trial.sep
    return table.drop(blank) if len(blank) else table


def _utf8(file: Path, encoding: str | None, *, lines: int | None = None) -> bytes:
    with (
        _reading(file, encoding or "gzipped text"),
        (gzip.open if file.suffix.lower() == ".gz" else open)(file, "rb") as opened,
    ):
        content = opened.read() if lines is None else b"".join(islice(opened, lines))
        if encoding is not None:
            return content.decode(encoding).encode()
    match = charset_normalizer.from_bytes(content, cp_isolation=["utf_8", "utf_16", "cp1252"]).best()
    if match is None:
        raise InputError(
            f'"{file}" is not text in UTF-8, UTF-16 or Windows-1252. Save it as CSV, or set data.encoding.'
        )
    return content if match.encoding == "utf_8" else str(match).encode()


def _text(content: bytes, file: Path, options: Options) -> pd.DataFrame:
    content, sep = content.removeprefix("\ufeff".encode()), options.sep
    if b"\r" in content:
        content = content.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    if sep is not None and len(sep := {"tab": "\t", "\\t": "\t", "space": " "}.get(sep, sep)) != 1:
        raise InputError(f'sep must be one character, "tab" or "space", not "{sep}".')
    head = list(islice(io.BytesIO(content), (skip := options.skip or 0) + layout.LINES_INSPECTED))
    try:
        lines = layout.with_whole_header([line.decode().rstrip("\n") for line in head[skip:]])
        lines = [""] * skip + layout.without_comments(lines)
        options.sep = sep = sep or layout.separator(lines)
        rows = [layout.fields(line, sep) for line in lines]
        top, widest = _top(rows, file, options.skip), max(map(len, rows))
        if widest > MOST_COLUMNS:
            raise InputError(f'"{file}" has {widest:,} columns, and at most {MOST_COLUMNS:,} can be read.')
        if layout.lacks_corner(rows[top:]):
            lines[top] = f'""{sep}{lines[top]}'
        elif sep == " " and len(names := re.split(r"\s{2,}", lines[top].strip())) == layout.usual_width(rows) < len(
            rows[top]
        ):
            lines[top], rows[top] = " ".join(f'"{name}"' for name in names), names  # names with spaces in them
        if top or lines[top] != head[top].decode().rstrip("\n"):
            content = lines[top].encode() + b"\n" + content[sum(map(len, head[: top + 1])) :]
        grid = _parsed(content, sep, max(map(len, rows[top:])))
    except (pd.errors.ParserError, csv.Error) as error:
        raise InputError(f'"{file}" is not a regular table: {str(error).split("error: ")[-1].strip()}.') from None
    grid, width = grid.set_axis(grid.index + top + 1), max(len(rows[top]), layout.usual_width(rows))
    if grid.shape[1] > width and (too_long := (grid.iloc[:, width:] != "").any(axis=1)).any():
        raise InputError(
            f'Row {too_long.idxmax()} of "{file}" has more cells than the header. Quote any that hold "{sep}".'
        )
    if sep == " " and (short := (grid.iloc[:, 1:] == "").any(axis=1) & (grid.iloc[:, 0] != "")).any():
        raise InputError(
            f'Row {short.idxmax()} of "{file}" has too few cells, and spaces alone do not show which are missing. '
            "Write NA in the empty ones, and quote names that hold spaces."
        )
    return grid


def _parsed(content: bytes, sep: str, width: int) -> pd.DataFrame:
    """Arrow's parser is several times as fast, but takes only even rows, and skips the blank ones that we count."""
    common = {"dtype": str, "keep_default_na": False, "header": None}
    grid = None
    if sep != " " and not (b'"' in content and b' "' in content):  # one byte is found far sooner than two
        try:
            grid = pd.read_csv(io.BytesIO(content), sep=sep, engine="pyarrow", **common)  # type: ignore[call-overload]
        except ValueError:
            grid = None
    if grid is None or len(grid) != content.count(b"\n") + (not content.endswith(b"\n")):
        layout_options = {"names": range(width), "index_col": False, "skip_blank_lines": False}
        grid = pd.read_csv(  # type: ignore[call-overload]
            io.BytesIO(content),
            sep=r"\s+" if sep == " " else sep,
            skipinitialspace=sep != "\t",
            **layout_options,
            **common,
        ).fillna("")
    # A padded cell here and there is mended with its column, so a large file need not be gone through for them.
    ends = grid if grid.size <= _SMALL else pd.concat([grid[: layout.LINES_INSPECTED], grid[-layout.LINES_INSPECTED :]])
    padded = ends.stack().str.contains("^[\\s\u00a0]|[\\s\u00a0]$").any()
    return grid.apply(lambda column: column.str.strip()) if padded else grid


def _named(grid: pd.DataFrame, file: Path, options: Options) -> pd.DataFrame:
    filled = (grid != "").to_numpy()
    if not filled.any():
        raise InputError(f'"{file}" is empty.')
    grid, used = grid if filled.all() else grid.iloc[np.flatnonzero(filled.any(1))], np.flatnonzero(filled.any(0))
    if len(used) > 1 and len(grid) > 2 and grid.iloc[1].str.fullmatch(r"\[?[-=]*\]?").all():  # a rule, or no units
        grid = grid.drop(grid.index[1])
    if (
        len(grid) > 3
        and _TOTAL.fullmatch(name := grid.iloc[-1, used[0]])
        and (grid.iloc[:, used[0]] == name).sum() == 1
    ):
        options.notes.append(f'Row {grid.index[-1]}, "{name}", sums up the others, so it is left out.')
        grid = grid.iloc[:-1]
    header = layout.has_header(grid.iloc[:, used]) if options.header is None else options.header
    if header is None:
        raise InputError(
            f'Row {grid.index[0]} of "{file}" may be data or column names: {listing(grid.iloc[0, used], most=4)}. '
            "Set data.header=false if it is data, or data.header=true if these are the names."
        )
    if header:
        return _labelled(grid.iloc[1:, used], list(grid.iloc[0, used]), file)
    if options.header is None:
        options.notes.append(
            "The first row looks like data, so the columns are called column1, column2 and so on. "
            "If it holds their names, set data.header=true."
        )
    # Columns are then known by their place, which an empty one must keep.
    return _labelled(grid, [""] * grid.shape[1], file)


def _labelled(table: pd.DataFrame, given: list[str], file: Path) -> pd.DataFrame:
    names = pd.Index([cells.tidy(name) or f"column{position}" for position, name in enumerate(given, start=1)])
    if names.has_duplicates:
        raise InputError(f'In "{file}", more than one column is called {listing(names[names.duplicated()].unique())}.')
    if table.empty:
        raise InputError(f'"{file}" has column names but no rows.' if len(names) else f'"{file}" is empty.')
    return table.set_axis(names, axis=1)
