"""Splitting lines into cells where there are quotes, and noticing a stray quote that would swallow rows."""

import csv
import functools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from torchmlpr.core.errors import InputError

_NUMBER = re.compile(r"[-+]?[\d.,]*\d[\d.,]*([eE][-+]?\d+)?")
_LONGEST_MARK = 3  # characters, as in NA and n/a
_ADVICE = (
    "If the quote is part of the cell, such as a ditto or inch mark, set data.stray_quotes=true. If it really encloses "
    "the cell, set data.stray_quotes to false."
)


def fields(line: str, sep: str) -> list[str]:
    """The cells of one row, for a look at its layout."""
    if '"' not in line:
        return _split(line, sep)
    with _long_cells():
        return list(map(str.strip, next(_reader([line.replace("\n", " ")], sep), [])))


def _split(line: str, sep: str) -> list[str]:
    line = line.rstrip("\n")
    parts = re.findall("[^ \t]+", line) if sep == " " else line.split(sep) if line else []
    return list(map(str.strip, parts))


def records(lines: Iterable[tuple[int, str]], sep: str) -> Iterator[tuple[int, list[str], list[str]]]:
    """Each row that is not blank: the line on which it begins, its cells, and its lines of text."""
    taken: list[tuple[int, str]] = []

    def text() -> Iterator[str]:
        for line in lines:
            taken.append(line)
            yield line[1]

    with _long_cells():
        for row in _reader(text(), sep):
            if row:
                yield taken[0][0], row, [line for _, line in taken]
            taken.clear()


def checked(lines: Iterable[tuple[int, str]], shape: "Shape", file: Path) -> Iterator[tuple[int, list[str]]]:
    """Yield each row's first line and its cells. Refuse a quoted cell that could as well be several cells."""
    for position, (line, row, text) in enumerate(records(lines, shape.sep)):
        if len(text) > 1 and _is_malformed(text, shape.sep):
            raise InputError(f'A quote in row {line} of "{file}" opens a cell that is not properly closed. {_ADVICE}')
        if len(text) > 1:
            require_one_row(line, text, shape, file, is_header=not position)
        elif shape.is_cut_short(row, text[0]):
            raise InputError(f'A quote in row {line} of "{file}" joins cells, so the row has too few. {_ADVICE}')
        yield line, row


def require_one_row(line: int, text: Sequence[str], shape: "Shape", file: Path, *, is_header: bool) -> None:
    """Refuse lines that a quote joins if, without it, they would be rows themselves."""
    rows = [shape.is_row(each, typed=not is_header or bool(place)) for place, each in enumerate(text) if each.strip()]
    if len(rows) > 1 and (all(rows) or sum(rows) > 2):
        raise InputError(
            f'A quote in row {line} of "{file}" opens a cell that runs on for {len(text)} lines, which look like '
            f"rows of the table. {_ADVICE}"
        )


class Shape:
    """How many cells the table's rows have, and which of its columns hold numbers."""

    def __init__(self, head: Sequence[str], sep: str) -> None:
        """From the text of the first rows. Those of several lines are in doubt, so they count only if all are such."""
        self.sep, mark = sep, "[ \t]" if sep == " " else re.escape(sep)
        self._cell = re.compile(f'(?: *"((?:[^"]|"")*)" *|((?:(?!{mark}).)*))(?:{mark}{"+" * (sep == " ")}|\\Z)')
        self._head = [text for text in head if text.strip()]

    @functools.cached_property
    def _rows(self) -> list[list[str]]:
        single = [text for text in self._head if "\n" not in text] or [self._head[0].partition("\n")[0]]
        return list(map(self.loosely, single))

    @functools.cached_property
    def width(self) -> int:
        widths = Counter(map(len, self._rows))
        return max(widths, key=lambda width: (widths[width], width))

    @functools.cached_property
    def _numeric(self) -> list[int]:
        below_header = self._rows["\n" not in self._head[0] :]
        columns = zip(*(row for row in below_header if len(row) == self.width), strict=True)
        return [j for j, cells in enumerate(columns) if 2 * sum(map(_is_number, cells)) > len(cells)]

    def loosely(self, text: str) -> list[str]:
        """A quote that does not pair up with another is an ordinary character."""
        if '"' not in text:
            return _split(text, self.sep)
        text, row, place = text.strip() if self.sep == " " else text.rstrip("\n"), [], 0
        while found := self._cell.match(text, place):
            row.append(found[2] if found[1] is None else found[1].replace('""', '"'))
            if not found[0] or (found.end() == len(text) and not found[0].endswith(self.sep)):
                break
            place = found.end()
        return row

    def cells(self, text: str) -> list[str]:
        """Split one line. Quotes enclose a cell only if they pair up on that line and leave it enough cells."""
        row = self.loosely(text)
        return _split(text, self.sep) if self.is_cut_short(row, text) else row

    def is_cut_short(self, row: Sequence[str], text: str) -> bool:
        return len(row) < self.width and '"' in text and len(_split(text, self.sep)) == self.width

    def is_row(self, text: str, *, typed: bool) -> bool:
        """Whether a line has a row's cells, and if `typed`, mostly numbers where the other rows have them."""
        row = self.cells(text)
        cells = [cell for j in self._numeric if j < len(row) and (cell := row[j].strip(' "'))]
        numbers = sum(map(_is_number, cells))
        if len(row) == self.width:
            return not typed or 2 * numbers >= len(cells) or all(len(cell) <= _LONGEST_MARK for cell in cells)
        is_short = 1 < len(row) < self.width and numbers == len(cells) > 0
        return is_short and any(1 < len(other) < self.width for other in self._rows)


def _is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def _is_malformed(text: list[str], sep: str) -> bool:
    try:
        next(_reader(text, sep, strict=True))
    except csv.Error:
        return True
    return False


def _reader(lines: Iterable[str], sep: str, *, strict: bool = False) -> Iterator[list[str]]:
    if sep == " ":
        lines = (line.strip().replace("\t", " ") + "\n" for line in lines)
    return csv.reader(lines, delimiter=sep, skipinitialspace=sep != "\t", strict=strict)


@contextmanager
def _long_cells() -> Iterator[None]:
    """The csv module has a limit of its own, which is lower than ours. An open quote may take in the whole file."""
    before = csv.field_size_limit(2**31 - 1)
    try:
        yield
    finally:
        csv.field_size_limit(before)
