"""Finding the table in a file's first lines: its separator, where it starts, and whether it has a header."""

import csv
import re
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd

from torchmlpr.data import cells, dates

LINES_INSPECTED = 200

_SEPARATORS = ("\t", ";", "|", ",", " ")  # in order of preference: commas and spaces also occur inside cells
_NUMBERS_APART = re.compile(r"^[-+.\d]+ {2,}[-+.\d]+")
_COMMA_NUMBERS = re.compile(r"\s*-?\d+,\d+(\s+-?\d+(,\d+)?)+\s*")
_ONE_CELL = re.compile(r".*(:\d\d( ?[ap]m)?|[a-z.]{3} (\d\d?, )?\d{4})|[-\d.,]+ [%$€£]", re.IGNORECASE)
_FEWEST_NUMBERED = 5  # columns in a rising first row, for that to be more than chance
_MOST_TITLE_LINES = 40

Rows = Sequence[Sequence[str]]


def fields(line: str, sep: str) -> list[str]:
    line = line.strip().replace("\t", " ") if sep == " " else line
    return [field.strip() for field in next(csv.reader([line], delimiter=sep, skipinitialspace=sep != "\t"), [])]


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


def with_whole_header(lines: Sequence[str]) -> list[str]:
    """A first line that quoted line breaks spread over several, joined on the last of them."""
    quotes = np.cumsum([line.count('"') for line in lines[:_MOST_TITLE_LINES]])
    if not len(quotes) or quotes[0] % 2 == 0 or (quotes % 2).all() or not re.search(r'(^|[,;\t|])"[^"]*$', lines[0]):
        return list(lines)
    end = int(np.argmin(quotes % 2))
    return [""] * end + [" ".join(lines[: end + 1]), *lines[end + 1 :]]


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
        unsplit = all(len(row) == 1 or _all_data([row]) for row in rows) or _is_prose(rows, sep)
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


def _is_prose(rows: Rows, sep: str) -> bool:
    return sep == " " and not any(_all_data([[cell]]) for row in rows for cell in row)


def _all_data(rows: Rows) -> bool:
    return all(cell[:1].isdigit() or cell[:1] in "-+" for row in rows for cell in row)


def _is_numbers(row: Sequence[str]) -> bool:
    return all(re.fullmatch(r"[-+.,\deE]*", cell) for cell in row)


def _lacks_header(rows: Rows) -> bool:
    return has_header(pd.DataFrame(rows).fillna("")) is False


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
        if names and not any(_all_data([[cell]]) for cell in names) and len(rows[index]) >= usual_width(rows):
            set_off = not any(above[-1]) and not any(_is_numbers(row) for row in above if any(row))
            fuller = all(sum(map(bool, row)) < len(names) for row in above) and not lacks_corner(rows[top:])
            table = [row for row in rows[index:] if any(row)]
            if (set_off or fuller) and len(table) > len(above) and _lacks_header(table[1:]):
                return index
    return top


def lacks_corner(rows: Rows) -> bool:
    """Whether the header has no cell above a column of row names, as R's `write.table` leaves it."""
    header, *body = [row for row in rows if any(row)]
    if not body or _all_data([header]) or not all(len(row) == len(header) + 1 and row[-1] for row in body):
        return False
    names = [row[0] for row in body]
    counted = len(body) > 1 and names == [str(number + 1) for number in range(len(body))]
    return counted or (len(header) > 1 and any(rows[1]) and len(set(names)) == len(names) and _lacks_header(body))


def has_header(grid: pd.DataFrame) -> bool | None:
    """Whether the first row of these cells names the columns, or None if it could as well be data."""
    first, rest = grid.iloc[0], grid.iloc[1 : 1 + LINES_INSPECTED]
    typed, new_text = False, False
    for cell, (_, values) in zip(first, rest.items() if len(rest) else grid.items(), strict=True):
        filled = cells.present(values)
        if len(filled) and len(own := cells.present(pd.Series([cell]))):
            if (kind := cells.likely_kind(filled)) == "category":
                new_text |= not (len(rest) and (filled == cell).any())
            elif cells.likely_kind(own) != kind:
                return True
            else:
                typed = True
    return _numbers_are_names(first, rest, new_text=new_text) if typed else True


def _numbers_are_names(first: pd.Series, rest: pd.DataFrame, *, new_text: bool) -> bool | None:
    """A wide table may have a column for each year or wavelength, and pandas numbers columns that have no name."""
    numbers = pd.to_numeric(first, errors="coerce").dropna()
    if numbers.empty or rest.empty:
        return False
    body, steps = rest[numbers.index].apply(pd.to_numeric, errors="coerce").to_numpy(float), np.diff(numbers)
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
