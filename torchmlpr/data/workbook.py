"""One sheet of an Excel workbook as a grid of text."""

import zipfile
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from torchmlpr.core.errors import InputError, unknown
from torchmlpr.core.text import listing
from torchmlpr.data import layout, limits
from torchmlpr.data.grid import Grid
from torchmlpr.data.options import Findings, Options

_ERRORS = frozenset(("#NULL!", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#N/A", "#SPILL!", "#CALC!"))
_LAST_ROW = 2**20  # of any sheet
_MOST_CELLS = 100_000_000  # from A1 to the last row and column in use


def read(file: Path, options: Options, found: Findings) -> Grid:
    grid = all_rows(file, options, found)
    grid = grid.rows(options.chosen(grid.lines, np.ones(len(grid), dtype=bool)))
    if not len(grid):
        raise layout.nothing_in(file, options)
    widths = grid.width - grid.filled()[:, ::-1].argmax(1)
    if (beyond := grid.lines * np.maximum.accumulate(widths) > _MOST_CELLS).any():
        line = grid.lines[beyond.argmax()]
        raise InputError(
            f'Row {line} of "{file}" has a cell so far out that the sheet spans over {_MOST_CELLS:,} cells. '
            f"Delete it, or set data.lines={grid.lines[min(1, len(grid) - 1)]}-{grid.lines[beyond.argmax() - 1]}"
        )
    grid = grid.columns(slice(widths.max()))
    if options.names_lines or options.skip is not None:
        return grid
    head = grid.rows(grid.lines < grid.lines[0] + layout.lines_to_inspect(grid.width))
    rows = [[""] * grid.width for _ in range(head.lines[0], head.lines[-1] + 1)]
    for position, line in enumerate(head.lines):
        rows[line - head.lines[0]] = head.row(position)
    top = layout.first_row(rows) or 0
    found.notes += layout.skipped(rows, top, range(head.lines[0], head.lines[-1] + 1))
    return grid.rows(grid.lines >= grid.lines[0] + top)


def all_rows(file: Path, options: Options, found: Findings) -> Grid:
    """The rows that have any cells, of the sheet that is asked for, or else of the first that has cells."""
    import openpyxl

    with zipfile.ZipFile(file) as archive:
        limits.require_expanded(file, sum(part.file_size for part in archive.infolist()))
    with closing(openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)) as book:
        sheets = {sheet.title: sheet for sheet in book.worksheets}
        if options.sheet is not None and options.sheet not in sheets:
            raise unknown("sheet", options.sheet, sheets)
        names = [options.sheet] if options.sheet else [name for name in sheets if any(_rows(sheets[name], file))]
        if len(names) > 1:
            found.notes.append(f'Read the sheet "{names[0]}", not {listing(names[1:])}; data.sheet picks another.')
        return Grid.of_rows(_rows(sheets[names[0]], file) if names else ())


def _rows(sheet: Any, file: Path) -> Iterator[tuple[int, list[str]]]:
    sheet.reset_dimensions()  # or every row would be padded to the furthest cell that was ever used
    padding = 0
    for line, values in enumerate(sheet.iter_rows(values_only=True), start=1):
        if line > _LAST_ROW:
            raise InputError(f'"{file}" is damaged: its sheet "{sheet.title}" has more rows than a sheet can have.')
        if (padding := padding + values.count(None)) > _MOST_CELLS:
            raise InputError(f'The sheet "{sheet.title}" of "{file}" spans over {_MOST_CELLS:,} cells, mostly empty.')
        if values.count(None) < len(values) and any(row := list(map(_spelt, values))):
            while not row[-1]:
                row.pop()
            yield line, row


def _spelt(cell: Any) -> str:
    """A number gets a fourth decimal where it has three, so that its point cannot be taken to group thousands."""
    if cell is None or cell in _ERRORS:
        return ""
    if isinstance(cell, float):
        text = str(int(cell) if cell.is_integer() else cell)
        return f"{text}0" if text[-4:-3] == "." else text
    return str(cell).strip().removesuffix(" 00:00:00")
