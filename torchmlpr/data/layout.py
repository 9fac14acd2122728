"""Finding the table in a file's first lines: its separator, where it starts, and whether it has a header."""

import csv
import re
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd

from torchmlpr.data import cells

LINES_INSPECTED = 200

_SEPARATORS = ("\t", ";", "|", ",", " ")  # in order of preference: commas and spaces also occur inside cells
_NUMBERS_APART = re.compile(r"^[-+.\d]+ {2,}[-+.\d]+")
_FEWEST_NUMBERED = 5  # columns in a rising first row, for that to be more than chance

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
    is_header = len(fields(names, sep)) == usual_width(rows) and (
        len(rows) == 1 or has_header(pd.DataFrame(rows).fillna("")) is False
    )
    return [""] * (count - 1) + [names if is_header else ""] + body


def usual_width(rows: Rows) -> int:
    widths = Counter(len(row) for row in reversed(rows) if any(row))  # a tie goes to the body, not a title
    return widths.most_common(1)[0][0] if widths else 0


def separator(lines: Sequence[str]) -> str:
    """The first candidate that splits most lines, and leaves a header-like row as wide as the rows below."""
    for sep in _SEPARATORS:
        rows = [row for line in lines if any(row := fields(line, sep))]
        width = usual_width(rows)
        if sep == "\t" and rows and _NUMBERS_APART.search(rows[-1][0]):  # tabs and spaces both only pad the columns
            continue
        # In one column of "1,5" or "New York", only the header would go unsplit.
        unsplit = all(len(row) == 1 or _all_data([row]) for row in rows) or _is_prose(rows, sep)
        if width > 1 and not (len(rows[0]) == 1 and width <= 3 and unsplit):
            return sep
    return "\t"


def _is_prose(rows: Rows, sep: str) -> bool:
    return sep == " " and not any(_all_data([[cell]]) for row in rows for cell in row)


def _all_data(rows: Rows) -> bool:
    return all(cell[:1].isdigit() or cell[:1] in "-+" for row in rows for cell in row)


def first_row(rows: Rows) -> int | None:
    """The line where the table starts, below any title."""
    width = usual_width(rows)
    for index, row in enumerate(rows):
        filled = sum(map(bool, row))
        most = max(sum(map(bool, other)) for other in rows[index : index + 20])
        if filled and (lacks_corner(rows[index:]) or (len(row) >= width and (2 * filled > most or not row[0]))):
            return index
        if filled > 1 and filled == most:  # the rows below only end in a further separator
            return index
    return None


def lacks_corner(rows: Rows) -> bool:
    """Whether the header has no cell above a column of row numbers, as R's `write.table` leaves it."""
    header, *body = [row for row in rows if any(row)]
    fits = len(body) > 1 and all(len(row) == len(header) + 1 and row[-1] for row in body)
    return fits and not _all_data([header]) and [row[0] for row in body] == [str(n + 1) for n in range(len(body))]


def has_header(grid: pd.DataFrame) -> bool | None:
    """Whether the first row of these cells names the columns, or None if it could as well be data."""
    first, rest = grid.iloc[0], grid.iloc[1 : 1 + LINES_INSPECTED]
    kinds, below = [], list[str]()
    for cell, (_, values) in zip(first, rest.items() if len(rest) else grid.items(), strict=True):
        filled = cells.present(values)
        if len(filled) and len(own := cells.present(pd.Series([cell]))):
            if (kind := cells.likely_kind(filled)) == "category":
                below.append("repeated" if len(rest) and (filled == cell).any() else "new")
            elif cells.likely_kind(own) != kind:
                return True
            else:
                kinds.append(kind)
    if not kinds:
        return True
    # A wide table may have a column for each year, day or wavelength.
    numbers = pd.to_numeric(first, errors="coerce").dropna()
    steps = np.diff(numbers.to_numpy(float))
    even = len(steps) > 1 and steps[0] != 0 and np.allclose(steps, steps[0])
    if not (even or (len(numbers) >= 2 * _FEWEST_NUMBERED and abs(np.sign(steps).sum()) == len(steps))):
        years = len(numbers) and numbers.between(1800, 2200).all() and (numbers % 1 == 0).all()
        like = rest[numbers.index].apply(pd.to_numeric, errors="coerce").stack().between(1800, 2200).any()
        return bool(years and len(rest) and not like)
    body = rest[numbers.index].apply(pd.to_numeric, errors="coerce").to_numpy(float)
    alike = np.isclose(np.diff(body), steps) if even else np.sign(np.diff(body)) == np.sign(steps)
    if alike.all(1).any() and "new" not in below:
        return None
    return True if "new" in below or len(numbers) >= _FEWEST_NUMBERED or first.iloc[0] in ("", "0") else None
