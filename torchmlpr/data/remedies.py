"""Working out the settings with which a file that was refused can be read.

Nothing here decides how a file is read. It runs only after a refusal, and adds a suggestion to the message.
"""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from torchmlpr.core.text import as_argument, listing
from torchmlpr.data import cells, clocks, date_formats, dates, headers
from torchmlpr.data.grid import Grid, Mask
from torchmlpr.data.options import Findings, Lines, Options
from torchmlpr.data.spelling import Spelling

_NUMBER = r"[-+\x{2212}]?[$€£¥]? ?[.,]?[\d０-９][\d０-９.,．' ]*(?:[eEdD][-+]?\d+)?(?: ?[%$€£])?"
_FLAG = r"[*#†‡!?^~+]+|[acefprsxACEFPRSX]|\([A-Za-z]\)"  # no letter that multiplies, as K and M do
_MOST_RANGES = 20


@dataclass(frozen=True)
class _Rows:
    """What each row of a file has in the columns that hold numbers or dates."""

    grid: Grid
    filled: Mask
    flagged: Mask  # numbers with a mark after them
    values: np.ndarray  # how many cells of each row are numbers or dates
    words: np.ndarray  # and how many are other text
    width: int  # of most rows of data

    @classmethod
    def of(cls, grid: Grid, options: Options) -> "_Rows":
        filled, flagged = grid.filled(), grid.matches(f"(?:{_NUMBER}) ?(?:{_FLAG})")
        stripped = cells.without_suffixes(grid, options.suffixes)
        value = flagged | stripped.matches(f"{_NUMBER}|(?i:{dates.PATTERN}).*")
        word = ~value & ~grid.where(lambda text: cells.are_marks(text, options.missing))
        some = value.any(1)
        typed = value[some].sum(0) > word[some].sum(0)
        ends = (grid.width - filled[:, ::-1].argmax(1))[some]
        width = int(np.bincount(ends, minlength=1).argmax())
        return cls(grid, filled, flagged & typed, value[:, typed].sum(1), word[:, typed].sum(1), width)


def for_lines(grid: Grid, options: Options, found: Findings, line: int | None) -> str:
    """Advice on which lines to read, and on marks after numbers, if that would mend the given line."""
    rows = _Rows.of(grid, options)
    header, data = _header_and_data(rows, found)
    if not data.any():
        return ""
    kept = data | header
    flags = _flags(rows, data, options, found)
    named = Lines.spanning(grid.lines, header) if header.any() else None
    chosen = Lines.spanning(grid.lines, data)
    mends = line is None or line in grid.lines[~data] or (flags and line in grid.lines[rows.flagged.any(1)])
    if not mends or len(chosen.ranges) > _MOST_RANGES:
        return ""
    settings, facts, other = [], [], ""
    if not kept[kept.argmax() :].all() or header.sum() > 1 or named != (options.header_lines or _line(found)):
        if options.lines is not None and line is None:  # the user has chosen the data, and only the header is unknown
            chosen = options.lines
        settings += [f"data.header_lines={named}"] * bool(named) + [f"data.lines={chosen}"]
        names = listing(headers.joined_names(grid.rows(header).columns(slice(rows.width))), most=4) if named else ""
        facts.append(
            f"The data seem to be on lines {re.sub('-$', ' to the end', str(chosen))}"
            + f", under the names {names}" * bool(names)
            + "."
        )
        if line is not None and line < chosen.ranges[0][0]:
            other = " (if the names are on another line, give that, or count the lines above it in data.skip)."
        elif len(chosen.ranges) > 1:
            other = " (or give only the lines that you want)."
        elif line is not None:
            other = " (if that row is data, correct it, or see data.missing)."
    if flags:
        settings.append(as_argument("data.suffixes", f"[{','.join(flags)}]"))
        facts.append(f"Some values have the marks {listing(flags)} after them, which can be dropped.")
    return f"{' '.join(facts)} If so, set {' '.join(settings)}{other}" if settings else ""


def _line(found: Findings) -> Lines | None:
    return None if found.header_line is None else Lines(((found.header_line, found.header_line),))


def _header_and_data(rows: _Rows, found: Findings) -> tuple[Mask, Mask]:
    lines, positions = rows.grid.lines, np.arange(len(rows.grid))
    clear = (rows.values > rows.words) & (lines != found.header_line)
    if not clear.any():
        return clear, clear
    blocks = np.cumsum(np.diff(lines, prepend=lines[0]) > 1)  # of lines with no blank one between them
    likely = clear | ((rows.values > 0) & (rows.values == rows.words) & np.isin(blocks, blocks[clear]))
    likely &= lines > (found.header_line or 0)
    # A title as wide as the table may have numbers too, but a header then follows it.
    first = next((row for row in np.flatnonzero(likely) if likely[row : row + 2].all()), likely.argmax())
    likely[:first] = False
    above, runs = positions < first, np.cumsum(likely)

    # Among the data, a row with one bad cell is still a row of data.
    sparse, last = 2 * rows.filled.sum(1) <= rows.width, runs == runs[-1]
    odd = ~likely & (rows.words > 0) & ((rows.words > 1) | sparse | last | ~np.isin(blocks, blocks[clear]))
    odd |= ~likely & (rows.values == 0) & rows.filled[:, rows.width :].any(1)
    odd &= (rows.values == 0) | ~np.isin(blocks, blocks[clear])
    data = likely | ~(above | np.isin(runs, runs[odd]))
    data &= ~rows.grid.columns([0]).matches(f"(?i)(?:sub[- ]?)?(?:{headers.TOTAL.pattern})")[:, 0]

    header = _header(rows, above & (blocks == blocks[max(first - 1, 0)]), found)
    known = [rows.grid.row(row) for row in np.flatnonzero(above)[-5:]]
    for row in np.flatnonzero(odd & ~above & ~last & (rows.filled.sum(1) >= rows.width))[:_MOST_RANGES]:
        if rows.grid.row(row) not in known:  # the header of another table
            data[row:] = False
    return header, data


def _header(rows: _Rows, near: Mask, found: Findings) -> Mask:
    """Of the lines just above the data, the first that names every column, or else all that name several."""
    positions, counts = np.flatnonzero(near)[-_MOST_RANGES:], rows.filled.sum(1)
    names = {row: rows.grid.row(row)[: rows.width] for row in positions if counts[row] <= rows.width}
    whole = [row for row, cells_ in names.items() if all(cells_[1:]) and len(set(cells_)) == rows.width]
    several = [row for row in names if 2 * counts[row] > rows.width or not names[row][0]]
    if len(whole) > 1 and whole[1] < positions[-1] and _digits(names[whole[0]]) > _digits(names[whole[1]]):
        chosen = whole[1:2]  # a logger writes its serial numbers above the names, and the units below them
    elif whole and whole[0] - 1 in several and found.sep != " " and rows.grid.lines[whole[0]] != found.header_line:
        chosen = [whole[0] - 1, whole[0]]
    else:
        chosen = whole[:1] or several or list(positions[-1:])
    return np.isin(np.arange(len(near)), chosen)


def _digits(row: list[str]) -> int:
    return sum(bool(re.search(r"\d", cell)) for cell in row)


def _flags(rows: _Rows, data: Mask, options: Options, found: Findings) -> list[str]:
    """The marks after numbers, and with spaces for separators, the words after a row's last number."""
    marked = pd.Series(rows.grid.cells.take(rows.grid.places[rows.flagged & data[:, None]]), dtype="str")
    flags = marked.drop_duplicates().str.extract(f"({_FLAG})$")[0].str.findall(r"\(.\)|.").explode().tolist()
    if flags and found.sep == " ":
        flags += rows.grid.rows(data).columns(slice(rows.width, None)).flat().unique().to_pylist()
    new = [flag for flag in dict.fromkeys(flags) if flag and flag not in options.suffixes]
    return [*options.suffixes, *new] if new else []


def for_dates(table: pd.DataFrame, name: str, spelling: Spelling) -> str:
    """Advice on how to read a column that seems to hold dates or times."""
    text = cells.present(cells.as_text(table[name]).str.strip())
    local, abbreviations = clocks.split_abbreviations(text)
    moments = dates.read(local[abbreviations.index], bool(spelling.dayfirst))[0] if len(abbreviations) else None
    if moments is not None and moments.notna().all():
        zone = clocks.zone_for(moments, abbreviations)
        names = f"An abbreviation such as {abbreviations.iloc[0]} can stand for several time zones."
        return f"{names} Name the place whose clock it is, as in data.timezone={zone}" if zone else ""
    place = list(table.columns).index(name)
    spans = [table.iloc[:, place - 1 : place + 1]] * (place > 0) + [table.iloc[:, [place]]]
    for part in spans:
        if found := date_formats.suggested(part, spelling.missing, dayfirst=spelling.dayfirst):
            return f"To read {found[1]}, set {as_argument('data.date_format', found[0])}"
    return ""
