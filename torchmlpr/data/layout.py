"""Finding the table in a file's first lines: its separator, where it starts, and whether it has a header."""

import functools
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from torchmlpr.core.errors import InputError
from torchmlpr.core.text import listing
from torchmlpr.data import cells, dates, plain
from torchmlpr.data.grid import Grid
from torchmlpr.data.options import Options
from torchmlpr.data.quotes import fields
from torchmlpr.data.spelling import Spelling

LINES_INSPECTED = 200

_CELLS_INSPECTED, _FEWEST_INSPECTED = 20_000, 8  # a wide table shows its layout in fewer lines
_QUOTED = re.compile(r'(?<![^,;\t| \n])"(?:[^"]++|"")*+"(?![^,;\t| \n])')  # a whole cell
_SEPARATORS = ("\t", ";", "|", ",", " ")  # in order of preference: commas and spaces also occur inside cells
_NUMBERS_APART = re.compile(r"^[-+.\d]+ {2,}[-+.\d]+")
_COMMA_NUMBERS = re.compile(r"\s*-?\d+,\d+(\s+-?\d+(,\d+)?)+\s*")
_ONE_CELL = re.compile(r".*(:\d\d( ?[ap]m)?|[a-z.]{3} (\d\d?, )?\d{4})|[-\d.,]+ [%$€£]", re.IGNORECASE)
_FEWEST_NUMBERED = 5  # columns in a rising first row, for that to be more than chance
_MOST_TITLE_LINES = 40
_MOST_TEXTS_TRIED = 10  # columns; each takes milliseconds to tell from numbers and dates

Rows = Sequence[Sequence[str]]


def lines_to_inspect(width: int) -> int:
    return min(max(_CELLS_INSPECTED // max(width, 1), _FEWEST_INSPECTED), LINES_INSPECTED)


def nothing_in(file: Path, options: Options) -> InputError:
    return InputError(f'"{file}" is empty' + f" below its first {options.skip} lines" * bool(options.skip) + ".")


def whole_rows(lines: Iterable[tuple[int, str]], *, join: bool) -> tuple[list[int], list[str]]:
    """The line on which each row begins, and its text. With `join`, a quoted cell may span lines."""
    numbered = [(number, line.rstrip("\n")) for number, line in lines]
    whole = "\n".join(line for _, line in numbered)
    inner = set[int]()  # the line breaks within cells, by their count
    if join and '"' in whole:
        breaks = [found.start() for found in re.finditer("\n", whole)]
        for cell in _QUOTED.finditer(whole):
            if "\n" in cell[0]:
                inner.update(range(*np.searchsorted(breaks, cell.span())))
    numbers, rows = list[int](), list[str]()
    for position, (number, line) in enumerate(numbered):
        if position - 1 in inner:
            rows[-1] += f"\n{line}"
        else:
            numbers.append(number)
            rows.append(line)
    return numbers, rows


def skipped(rows: Rows, top: int, numbers: Sequence[int]) -> list[str]:
    """A note on the rows above the table, if several are as wide as its own or hold only numbers and dates."""
    width, filled = usual_width(rows), [[cell for cell in row if cell] for row in rows[:top]]
    wide = [row for row, whole in zip(filled, rows, strict=False) if len(whole) >= width and len(row) > 1]
    numeric = sum(2 * sum(map(_is_data, row)) > len(row) for row in filled)
    note = (
        f"The table is taken to begin on line {numbers[top]}, so the lines above it are left out as a title, from "
        f"{listing(next(filter(None, filled), []), most=3)} on. If they hold data, choose the lines to read with "
        "data.header_lines and data.lines."
    )
    return [note] if len(wide) > 1 or numeric > 1 else []


def without_comments(lines: Sequence[str]) -> list[str]:
    """Comments above the table, blanked. `#` may also name a column, or open a header, as NumPy writes it."""
    lines = [*lines[:1], *("" if line[:2] == "# " and lines[0][:1] != "#" else line for line in lines[1:])]
    count = next((index for index, line in enumerate(lines) if line.strip() and line[0] not in "#%"), 0)
    if not count or not any(line.strip() for line in lines[:count]):
        return list(lines)
    last, body = lines[count - 1], list(lines[count:])
    sep = separator(body)
    names = last.lstrip("#% ") if (last[:1] == "#" and last[1:2] != sep) or sep == " " else last
    rows = [fields(line, sep) for line in body if line.strip()]
    is_header = len(fields(names, sep)) == usual_width(rows) and (len(rows) == 1 or _lacks_header(rows))
    return [""] * (count - 1) + [names if is_header else ""] + body


def usual_width(rows: Rows) -> int:
    widths = Counter(len(row) for row in reversed(rows) if any(row))  # a tie goes to the body, not a title
    return widths.most_common(1)[0][0] if widths else 0


def separator(lines: Sequence[str]) -> str:
    """The first candidate that splits all lines evenly, or else the first that splits most."""
    filled, uneven = [line for line in lines if line.strip()], list[str]()
    body = filled[1:] or filled
    if body and all(_COMMA_NUMBERS.fullmatch(line) for line in body):
        return "\t" if "\t" in body[0] else " "
    for sep in _SEPARATORS:
        rows = [row for line in filled if any(row := fields(line, sep))]
        width = usual_width(rows)
        if width < 2 or (sep == "\t" and _NUMBERS_APART.search(rows[-1][0])):  # or tabs and spaces both only pad
            continue
        # In one column of "1,5" or "New York", only the header would go unsplit.
        is_prose = sep == " " and not any(_is_data(cell) for row in rows for cell in row)
        unsplit = is_prose or all(len(row) == 1 or all(map(_is_data, row)) for row in rows)
        if (len(rows[0]) == 1 and width <= 3 and unsplit) or (sep in ", " and _is_one_column(body, sep, rows[0])):
            continue
        if all(len(row) == width for row in rows) and (sep != " " or not uneven):
            return sep
        uneven.append(sep)
    return uneven[0] if uneven else "\t"


def _is_one_column(body: Sequence[str], sep: str, header: Sequence[str]) -> bool:
    """Whether each line is one date or amount, spaces and all."""
    if (sep == "," and len(header) > 1) or not all(_ONE_CELL.fullmatch(line.strip()) for line in body):
        return False
    return body[0].strip()[-1] in "%$€£" or bool(dates.look_like(pd.Series(body).str.strip()).all())


def _is_data(cell: str) -> bool:
    return cell[:1].isdigit() or cell[:1] in "-+"


def _is_numbers(row: Sequence[str]) -> bool:
    return all(re.fullmatch(r"[-+.,\deE]*", cell) for cell in row)


def _lacks_header(rows: Rows) -> bool:
    return has_header(Grid.of_rows(enumerate(rows))) is False


def first_row(rows: Rows) -> int | None:
    """The line where the table starts, below any title."""
    width = usual_width(rows)
    for index, row in enumerate(rows):
        filled = sum(map(bool, row))
        most = max(sum(map(bool, other)) for other in rows[index : index + 20])
        full = len(row) >= width and (2 * filled > most or not row[0] or _is_numbers(row))
        if filled and (full or 1 < filled == most or lacks_corner(rows[index:])):
            return _below_preamble(rows, index)
    return None


def _below_preamble(rows: Rows, top: int) -> int:
    """A title can be as wide as a narrow table. A header over data is then set off from it, or fuller."""
    for index in range(top + 1, min(len(rows) - 1, top + _MOST_TITLE_LINES)):
        names, above = [cell for cell in rows[index] if cell], rows[top:index]
        if names and not any(map(_is_data, names)) and len(rows[index]) >= usual_width(rows):
            set_off = not any(above[-1]) and not any(_is_numbers(row) for row in above if any(row))
            fuller = all(sum(map(bool, row)) < len(names) for row in above) and not lacks_corner(rows[top:])
            table = [row for row in rows[index:] if any(row)]
            if (set_off or fuller) and len(table) > len(above) and _lacks_header(table[1:]):
                return index
    return top


def lacks_corner(rows: Rows) -> bool:
    """Whether the header has no cell above a column of row names, as R's `write.table` leaves it."""
    header, *body = [row for row in rows if any(row)]
    if not body or all(map(_is_data, header)) or not all(len(row) == len(header) + 1 and row[-1] for row in body):
        return False
    names = [row[0] for row in body]
    counted = len(body) > 1 and names == [str(number + 1) for number in range(len(body))]
    return counted or (len(header) > 1 and any(rows[1]) and len(set(names)) == len(names) and _lacks_header(body))


def has_header(grid: Grid) -> bool | None:
    """Whether the first row of these cells names the columns, or None if it could as well be data."""
    grid = grid.rows(slice(1 + LINES_INSPECTED))
    first, rest = pd.Series(grid.row(0), dtype="str"), grid.rows(slice(int(len(grid) > 1), None))
    typed, tried, known, texts = False, 0, dict[int, np.ndarray](), list[int]()
    numbers = pd.to_numeric(first, errors="coerce").dropna()
    # Columns that are numbers throughout, or have no digit, are found together, since there may be thousands.
    if len(numbers):
        found = plain.numbers(grid.columns(numbers.index), Spelling())
        known = {numbers.index[place]: values for place, values in found.items()}
    have_digits = functools.cache(lambda: np.asarray(rest.matches(r"(?s).*\pN.*|(?i).?inf.*").any(0)))
    for place in range(grid.width):
        if place in known:
            typed |= not np.isnan(known[place][0]) and not np.isnan(known[place][-len(rest) :]).all()
        elif place >= _FEWEST_NUMBERED and (tried > _MOST_TEXTS_TRIED or not have_digits()[place]):
            texts.append(place)
        elif len(own := cells.present(first[place : place + 1])) and len(filled := cells.present(rest.column(place))):
            if (kind := cells.likely_kind(filled)) == "category":
                texts.append(place)
                tried += 1
            elif cells.likely_kind(own) != kind:
                return True
            else:
                typed = True
    if not typed:
        return True
    if numbers.empty or len(grid) == 1:
        return False
    below = ((first[j], cells.present(rest.column(j))) for j in cells.present(first[texts]).index)
    new_text = any(len(filled) and not (filled == cell).any() for cell, filled in below)
    body = [known[j][1:] if j in known else pd.to_numeric(rest.column(j), errors="coerce") for j in numbers.index]
    return _numbers_are_names(first, numbers, np.array(body, dtype=float).T, new_text=new_text)


def _numbers_are_names(first: pd.Series, numbers: pd.Series, body: np.ndarray, *, new_text: bool) -> bool | None:
    """A wide table may have a column for each year or wavelength, and pandas numbers columns that have no name."""
    steps = np.diff(numbers)
    cornered, cells_ = first.iloc[0] == "", first.tolist()
    if cells_[cornered:] == [str(number) for number in range(len(cells_) - cornered)]:
        fractions = bool((body[np.isfinite(body)] % 1 != 0).any())
        if cornered or fractions:
            return True if cornered or len(numbers) > 2 else None
    even = len(steps) > 1 and steps[0] != 0 and np.allclose(steps, steps[0])
    if not (even or (len(numbers) >= 2 * _FEWEST_NUMBERED and abs(np.sign(steps).sum()) == len(steps))):
        years = numbers.between(1800, 2200).all() and (numbers % 1 == 0).all()
        return bool(years and not ((body >= 1800) & (body <= 2200)).any())
    alike = np.isclose(np.diff(body), steps) if even else np.sign(np.diff(body)) == np.sign(steps)
    return True if new_text or cornered or (len(numbers) >= _FEWEST_NUMBERED and not alike.all(1).any()) else None
