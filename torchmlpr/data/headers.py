"""Parting a grid into the names of its columns and its rows of data."""

import re
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd

from torchmlpr.core.errors import InputError
from torchmlpr.core.text import listing
from torchmlpr.data import cells, layout, limits
from torchmlpr.data.grid import Grid
from torchmlpr.data.options import Findings, Options, RowError

TOTAL = re.compile(r"(grand )?totals?:?|sum:?|average:?|mean:?", re.IGNORECASE)

_RULE = r"\[?[-=]*\]?"  # a cell of a line under the header, or of a row of units that has none


def parted(grid: Grid, file: Path, options: Options, found: Findings) -> tuple[list[str], Grid]:
    """The names and the data. Empty rows are left out, and so are empty columns if there is a header."""
    filled = grid.filled()
    if not filled.any():
        raise layout.nothing_in(file, options)
    grid, used = grid if filled.any(1).all() else grid.rows(filled.any(1)), np.flatnonzero(filled.any(0))
    names = grid.columns(used).row(0) if len(used) < grid.width else grid.row(0)
    if options.header_lines is not None:
        is_header = options.header_lines.hold(grid.lines)
        if not is_header.any():
            raise InputError(f"header_lines is {options.header_lines}, but no row of the file has names there.")
        names = joined_names(grid.rows(is_header).columns(used))
        grid = grid.rows(np.concatenate([np.flatnonzero(is_header)[:1], np.flatnonzero(~is_header)]))
    if len(used) > 1 and len(grid) > 2 and grid.rows([1]).matches(_RULE).all():
        grid = grid.rows(np.arange(len(grid)) != 1)
    grid = _without_total(grid, int(used[0]), found)
    if not _has_header(grid.rows(slice(1 + layout.LINES_INSPECTED)).columns(used), file, options, found):
        return checked_names([""] * grid.width, len(grid), file), grid  # an empty column keeps the others' places
    found.header_line, data = int(grid.lines[0]), grid.rows(slice(1, None))
    data = data.columns(used) if len(used) < grid.width else data
    return checked_names(names, len(data), file, found.header_line), data


def joined_names(header: Grid) -> list[str]:
    """A name for each column. A heading spans the empty cells to its right, and lower lines tell them apart."""
    names = [""] * header.width
    for position in range(len(header)):
        row, counts = header.row(position), Counter(names)
        if position + 1 < len(header):
            for place in range(1, header.width):
                if not row[place] and names[place] == names[place - 1]:
                    row[place] = row[place - 1]
        names = [
            name if name and counts[name] == 1 else f"{name} {cell}".strip()
            for name, cell in zip(names, row, strict=True)
        ]
    return names


def _without_total(grid: Grid, first_column: int, found: Findings) -> Grid:
    if len(grid) <= 3 or not TOTAL.fullmatch(name := grid.row(-1)[first_column]):
        return grid
    if (grid.column(first_column) == name).sum() > 1:
        return grid
    found.notes.append(f'Row {grid.lines[-1]}, "{name}", sums up the others, so it is left out.')
    return grid.rows(slice(-1))


def _has_header(head: Grid, file: Path, options: Options, found: Findings) -> bool:
    if options.header_lines is not None or options.header is not None:
        return options.header is not False
    header, line = layout.has_header(head), head.lines[0]
    if not header and options.lines is not None and not options.lines.hold(head.lines[:1]).all():
        raise RowError(
            f'Row {line} of "{file}", just above the lines that were asked for, does not look like their header.',
            "Give the header's line in data.header_lines, or set data.header=false if there is none.",
        )
    if header is None:
        raise InputError(
            f'Row {line} of "{file}" may be data or column names: {listing(head.row(0), most=4)}. '
            "Set data.header=false if it is data, or data.header=true if these are the names."
        )
    if not header:
        found.notes.append(
            "The first row looks like data, so the columns are called column1, column2 and so on. "
            "If it holds their names, set data.header=true."
        )
    return header


def checked_names(given: list[str], rows: int, file: Path, line: int | None = None) -> list[str]:
    names = pd.Index([cells.tidy(name) or f"column{position}" for position, name in enumerate(given, start=1)])
    if len(longest := max(given, key=len, default="")) > limits.LONGEST_NAME:
        problem = f'In "{file}", the column name {listing([longest])} has over {limits.LONGEST_NAME:,} characters.'
        raise RowError(problem, "Shorten it.", line)
    if names.has_duplicates:
        twice = listing(names[names.duplicated()].unique())
        upper = max((line or 1) - 1, 1)  # a line of headings above these names would have been taken for a title
        advice = f" If the names take two lines, set data.header_lines={upper}-{upper + 1}" if line else ""
        raise RowError(f'In "{file}", more than one column is called {twice}.', f"Rename them.{advice}", line)
    if not rows or not len(names):
        raise InputError(f'"{file}" has column names but no rows.' if len(names) else f'"{file}" is empty.')
    return names.tolist()
