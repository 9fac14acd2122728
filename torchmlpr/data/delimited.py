"""A file of delimited text as a grid of cells."""

import gzip
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Self

import charset_normalizer
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from torchmlpr.core.errors import InputError
from torchmlpr.data import layout, limits, plain, quotes
from torchmlpr.data.grid import TEXT, Grid, Numbers
from torchmlpr.data.options import Findings, Options, RowError

_CHUNK = 2**24  # bytes
_LINES_PER_BLOCK = 256  # Arrow's cost for each block grows with the columns
_FEW_COLUMNS, _MANY_COLUMNS = 100, 10_000


@dataclass(frozen=True)
class Text:
    """Some lines of a file in UTF-8."""

    content: bytes
    lines: Numbers  # each one's number in the file
    starts: Numbers
    ends: Numbers  # where its line break is

    @classmethod
    def of(cls, file: Path, encoding: str | None) -> Self:
        if file.suffix.lower() != ".gz":
            return cls.decoded(file.read_bytes(), file, encoding)
        with gzip.open(file) as opened:  # seeking finds the expanded size without keeping the content
            limits.require_expanded(file, opened.seek(limits.most_expanded(file) + 1))
            opened.seek(0)
            return cls.decoded(opened.read(), file, encoding)

    @classmethod
    def decoded(cls, content: bytes, file: Path, encoding: str | None) -> Self:
        content = _utf8(content, file, encoding)
        if b"\xef" in content:  # files that were joined have a byte order mark at the start of each
            content = content.replace("\ufeff".encode(), b"")
        if b"\r" in content:
            content = content.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        codes = np.frombuffer(content, np.uint8)
        breaks = [top + np.flatnonzero(codes[top : top + _CHUNK] == ord("\n")) for top in range(0, len(codes), _CHUNK)]
        ends = np.concatenate([*breaks, np.full(int(not content.endswith(b"\n")), len(content))])
        starts = np.concatenate([[0], ends[:-1] + 1])
        if (long := ends - starts > limits.LONGEST_LINE).any():
            raise InputError(
                f'Row {long.argmax() + 1} of "{file}" has {(ends - starts)[long][0]:,} bytes, and a line can have at '
                f"most {limits.LONGEST_LINE:,}. Shorten or remove it."
            )
        return cls(content, np.arange(1, len(ends) + 1), starts, ends)

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, which: slice | np.ndarray) -> "Text":
        return Text(self.content, self.lines[which], self.starts[which], self.ends[which])

    def __iter__(self) -> Iterator[tuple[int, str]]:
        """Each line's number and text."""
        for line, text in zip(self.lines.tolist(), io.BytesIO(self.joined()), strict=False):
            yield line, text.decode()

    def joined(self) -> bytes | memoryview:
        """Without a copy, if the lines follow each other."""
        cuts = [0, *np.flatnonzero(np.diff(self.lines) > 1) + 1, len(self)] if len(self) else []
        runs = [memoryview(self.content)[self.starts[a] : self.ends[b - 1] + 1] for a, b in pairwise(cuts)]
        return runs[0] if len(runs) == 1 else b"".join(runs)

    def head(self) -> "Text":
        """The lines in which the layout is looked for: fewer if they are long, but more than the short ones above."""
        lengths = (self.ends - self.starts)[: layout.LINES_INSPECTED]
        longest = int(lengths.max(initial=0))
        count = layout.lines_to_inspect(longest // 8) + 2 * int((10 * lengths < longest).sum())
        return self[: min(count, len(lengths))]


def _utf8(content: bytes, file: Path, encoding: str | None) -> bytes:
    if encoding is not None:
        return content.decode(encoding).encode()
    matches = charset_normalizer.from_bytes(content, cp_isolation=["utf_8", "utf_16", "cp1252"])
    # Other text is hardly ever valid UTF-8, though symbols among digits may look more natural in Windows-1252.
    match = min(matches, key=lambda each: each.encoding != "utf_8", default=None)
    if match is None:
        raise InputError(
            f'"{file}" is not text in UTF-8, UTF-16 or Windows-1252. Save it as CSV, or set data.encoding.'
        )
    return content if match.encoding == "utf_8" else str(match).encode()


def read(text: Text, file: Path, options: Options, found: Findings) -> Grid:
    """The table's rows, from its header on."""
    text = text[options.chosen(text.lines, text.ends > text.starts)]
    numbers, lines = layout.whole_rows(text.head(), join=not options.stray_quotes)
    as_given = list(lines)
    if not options.names_lines:
        lines = layout.without_comments(lines)
    elif lines[0].startswith("# "):  # as NumPy writes a header
        lines[0] = lines[0][2:]
    found.sep = sep = options.sep or layout.separator(lines)
    rows = [quotes.fields(line, sep) for line in lines]
    limits.require_columns(file, max(map(len, rows), default=0))
    top = next((position for position, row in enumerate(rows) if any(row)), None)
    if top is None:
        raise layout.nothing_in(file, options)
    shape = quotes.Shape(lines, sep)
    for position, line in enumerate(lines):  # swallowed rows would mislead the search for the table's first row
        if "\n" in line and options.stray_quotes is None:
            quotes.require_one_row(numbers[position], line.split("\n"), shape, file, is_header=position == top)
    if not options.names_lines and options.skip is None:
        top = layout.first_row(rows) or top
        found.notes += layout.skipped(rows, top, numbers)
    rows, text = rows[top:], text[text.lines >= numbers[top]]
    header = _whole_header(lines[top], rows, sep)
    if header != as_given[top]:
        rows[0], rest = quotes.fields(header, sep), text[text.lines >= [*numbers, np.inf][top + 1]]
        text = _with_first_line(header, numbers[top], rest)
    grid = _parsed(text, len(rows[0]), shape, file, options)
    return _within_header(grid, max(len(rows[0]), layout.usual_width(rows)), sep, file, options)


def _whole_header(line: str, rows: layout.Rows, sep: str) -> str:
    """The first line with a cell for each column, where it lacks one above the row names or has spaces in names."""
    if layout.lacks_corner(rows):
        return f'""{sep}{line}'
    if sep == " " and len(names := re.split(r"\s{2,}", line.strip())) == layout.usual_width(rows) < len(rows[0]):
        return " ".join(f'"{name}"' for name in names)
    return line


def _with_first_line(line: str, number: int, rest: Text) -> Text:
    first, sizes = line.replace("\n", " ").encode() + b"\n", rest.ends - rest.starts + 1
    sizes = np.concatenate([[len(first)], sizes])
    ends = sizes.cumsum() - 1
    return Text(first + rest.joined(), np.concatenate([[number], rest.lines]), ends + 1 - sizes, ends)


def all_rows(text: Text, sep: str) -> Grid:
    """Every line of the file, whatever it holds."""
    return Grid.of_rows((line, row) for line, row, _ in quotes.records(text, sep)).changed(pc.utf8_trim_whitespace)


def _parsed(text: Text, width: int, shape: quotes.Shape, file: Path, options: Options) -> Grid:
    """Arrow's parser is many times as fast as Python's, but takes only even rows of one line each."""
    if width > max(len(text), _FEW_COLUMNS) and (wide := _cut_at_separators(text, width, shape.sep)):
        grid = wide
    elif even := _by_arrow(text, width, shape.sep, options):
        grid = even
    elif options.stray_quotes:
        grid = Grid.of_rows((line, shape.cells(each)) for line, each in text)
    elif options.stray_quotes is None:
        grid = Grid.of_rows(quotes.checked(text, shape, file))
    else:
        grid = all_rows(text, shape.sep)
    if len(text.content) > limits.LONGEST_CELL:
        lengths = np.asarray(pc.binary_length(grid.cells))
        for place in np.flatnonzero(lengths > limits.LONGEST_CELL):
            if (length := len(grid.cells[place].as_py())) > limits.LONGEST_CELL:
                raise InputError(
                    f'Row {grid.lines[(grid.places == place).any(1)][0]} of "{file}" has a cell of {length:,} '
                    f"characters, and the most is {limits.LONGEST_CELL:,}. Shorten it, or leave its row out with "
                    "data.lines."
                )
    return grid.changed(pc.utf8_trim_whitespace)


def _cut_at_separators(text: Text, width: int, sep: str) -> Grid | None:
    """Even rows without quotes, at no cost for each column. A cell ends in a space, in place of its separator."""
    content = bytes(text.joined()).removesuffix(b"\n") + b"\n"
    if sep == " " or not sep.isascii() or b'"' in content:
        return None
    codes = np.frombuffer(content, np.uint8)
    ends = np.flatnonzero((codes == ord(sep)) | (codes == ord("\n")))
    if len(ends) != width * len(text) or (codes[ends[width - 1 :: width]] != ord("\n")).any():
        return None
    offsets, spaced = np.concatenate([[0], ends + 1]).astype(np.int64), content.replace(sep.encode(), b" ")
    cells = pa.LargeStringArray.from_buffers(len(ends), pa.py_buffer(offsets), pa.py_buffer(spaced))
    return Grid(cells, np.arange(len(ends)).reshape(-1, width), text.lines)


def _by_arrow(text: Text, width: int, sep: str, options: Options) -> Grid | None:
    """The rows, if each line that is not blank is one row of this width."""
    quoted = b'"' in text.content  # one byte is found far sooner than two
    if sep == " " or not sep.isascii() or (quoted and (options.stray_quotes or b' "' in text.content)):
        return None
    if len(text) < _LINES_PER_BLOCK and width > _MANY_COLUMNS:  # Arrow sets aside 30 kB for each column
        return None
    lengths = text.ends - text.starts
    columns = arrow_columns(pa.BufferReader(pa.py_buffer(text.joined())), [TEXT] * width, sep, int(lengths.max()))
    lines = text.lines[lengths > 0]
    return Grid.of_columns(columns, lines) if columns and len(columns[0]) == len(lines) else None


def arrow_columns(
    stream: pa.NativeFile, types: list[pa.DataType], sep: str, longest_line: int, *, skip: int = 0, blanks: bool = False
) -> list[pa.ChunkedArray] | None:
    """Parse columns of these types, or return None if a row does not fit. With `blanks`, blank lines are rows too."""
    by_name = {str(place): each for place, each in enumerate(types)}
    block_size = min(max(2**20, _LINES_PER_BLOCK * longest_line), 2**30)  # the bytes that Arrow parses at one time
    try:
        return pyarrow.csv.read_csv(
            stream,
            pyarrow.csv.ReadOptions(column_names=list(by_name), skip_rows=skip, block_size=block_size),
            pyarrow.csv.ParseOptions(delimiter=sep, newlines_in_values=False, ignore_empty_lines=not blanks),
            pyarrow.csv.ConvertOptions(column_types=by_name, null_values=plain.MARKS),  # text is never null
        ).columns
    except pa.ArrowInvalid:
        return None


def _within_header(grid: Grid, width: int, sep: str, file: Path, options: Options) -> Grid:
    """Refuse rows whose cells cannot be matched with the columns."""
    if grid.width > width:
        beyond = grid.columns(slice(width, None))
        if (long := ~beyond.where(lambda cells: pc.is_in(cells, pa.array(["", *options.suffixes], TEXT)))).any():
            line = grid.lines[long.any(1)][0]
            raise RowError(
                f'Row {line} of "{file}" has more cells than the header.', f'Quote any that hold "{sep}".', line
            )
        grid = grid.columns(slice(width))
    if sep == " ":
        filled = grid.filled()
        short = ~filled[:, 1:].all(1) & filled[:, 0]
        if (short := short & ~options.header_lines.hold(grid.lines) if options.header_lines else short).any():
            line = grid.lines[short][0]
            raise RowError(
                f'Row {line} of "{file}" has too few cells, and spaces alone do not show which are missing.',
                "Write NA in the empty ones, and quote names that hold spaces.",
                line,
            )
    return grid
