"""Dates in a format that the user gives, such as %y/%m/%d, and finding a format to suggest."""

import re
from collections.abc import Iterator

import pandas as pd

from torchmlpr.core.errors import InputError
from torchmlpr.core.text import listing, shortened
from torchmlpr.data import cells
from torchmlpr.data.options import RowError

# What may follow the part of a cell that the format describes: nothing, a time of day, or a zone.
_ENDINGS = ("", r"[ T,]+\d\d?:\d\d.*", r" ?(?:Z|(?:GMT|UTC)?[-+]\d\d:?\d\d|[A-Z]{3,5})")
_ISO = r"\d{4}-\d\d-\d\d(?:$|[ T])"
_SAMPLE = 200  # rows, to tell which columns are in the format


def with_iso_dates(table: pd.DataFrame, date_format: str, missing: tuple[str, ...]) -> pd.DataFrame | None:
    """The table with its dates of this format in ISO 8601, or None if it has none.

    A format with spaces may span neighbouring columns, such as a date and a time. They become one, with both names.
    """
    if "%" not in date_format:
        raise InputError(f'date_format needs codes such as %d/%m/%Y, and "{shortened(date_format)}" has none.')
    found, place = False, 0
    while place < table.shape[1]:
        for span in range(1, min(len(date_format.split()), table.shape[1] - place) + 1):
            part = table.iloc[:, place : place + span]
            if _is_in_format(_joined(part.iloc[:: max(len(part) // _SAMPLE, 1)], missing), date_format):
                dates = _required(_joined(part, missing), date_format).reindex(table.index, fill_value="")
                table, found = pd.concat([table.iloc[:, :place], dates, table.iloc[:, place + span :]], axis=1), True
                break
        place += 1
    return table if found else None


def _joined(part: pd.DataFrame, missing: tuple[str, ...]) -> pd.Series:
    """The rows that have a date, with a space between their cells."""
    first, *others = (cells.as_text(values).str.strip() for _, values in part.items())
    first = cells.present(first[~first.isin(missing)])
    for each in others:
        first = first + " " + each[first.index]
    return cells.narrow(first).rename(" ".join(part.columns))


def _is_in_format(text: pd.Series, date_format: str) -> bool:
    """Plain numbers may fit a format such as %Y%m by chance, so they count only if all are written exactly so."""
    if text.empty or (fits := _rewritten(text, date_format).notna()).mean() <= 0.5:
        return False
    if not text.str.fullmatch(r"[\d.]+").all() or text.str.count(r"\.").max() > 1:
        return True
    return bool(fits.all() and (_parsed(text, date_format).dt.strftime(date_format) == text).all())


def _required(text: pd.Series, date_format: str) -> pd.Series:
    rewritten = _rewritten(text, date_format).fillna(text[text.str.match(_ISO)])
    if len(bad := text[rewritten.isna()]):
        problem = f'Column "{text.name}", row {bad.index[0]}: {listing(bad[:1])} is not written as {date_format}.'
        raise RowError(problem, "Correct it, or add it to data.missing if it marks an empty cell.", bad.index[0])
    return rewritten.rename(str(text.name))


def _rewritten(text: pd.Series, date_format: str) -> pd.Series:
    """Each cell in ISO 8601, followed by any time or zone that the format leaves over, or NaN if it does not fit."""
    date_format, done = re.sub(r" ?%[zZ]$", "", date_format), list[pd.Series]()
    left = text
    for ending in _ENDINGS:
        parts = left.str.extract(f"^(.*?)({ending})$") if ending else pd.DataFrame({0: left, 1: ""})
        moments = _parsed(parts[0], date_format).dropna()
        written = moments.dt.strftime("%Y-%m-%d" if ending == _ENDINGS[1] else "%Y-%m-%d %H:%M:%S.%f").astype("str")
        rest = parts[1][moments.index].astype("str").str.replace(r"^[ T,]+(\d)", r" \1", regex=True)
        written = written.str.removesuffix(".000000") + rest
        done.append(written.str.removesuffix(" 00:00:00"))
        left = left.drop(moments.index)
    return pd.concat(done).reindex(text.index)


def _parsed(text: pd.Series, date_format: str) -> pd.Series:
    try:
        return pd.to_datetime(text, format=date_format, errors="coerce")
    except (ValueError, re.error) as error:
        raise InputError(f'date_format "{shortened(date_format)}" cannot be used: {error}.') from None


def suggested(part: pd.DataFrame, missing: tuple[str, ...], *, dayfirst: bool | None) -> tuple[str, str] | None:
    """A format that reads every row of these neighbouring columns, and how it reads the first."""
    text = _joined(part, missing)
    for date_format in _shapes(text.iloc[0], dayfirst=dayfirst) if len(text) else ():
        if (rewritten := _rewritten(text, date_format)).notna().all():
            return date_format, f'"{shortened(text.iloc[0])}" as {rewritten.iloc[0]}'
    return None


def _shapes(cell: str, *, dayfirst: bool | None) -> Iterator[str]:
    """The cell with codes in place of its numbers and its month's name, in each usual order of day, month and year."""
    cell = re.sub(rf"(:\d\d){_ENDINGS[2]}$", r"\1", cell)
    pieces = re.split(r"(\d+|[A-Za-z]{3,})", cell.replace("%", "%%"))
    fields = pieces[1::2]
    for order in ("mdy", "dmy", "ymd") if dayfirst is False else ("dmy", "mdy", "ymd"):
        if 3 <= len(fields) <= len(letters := f"{order}HMSf"):
            pieces[1::2] = map(_code, letters, fields)
            yield "".join(pieces)


def _code(letter: str, field: str) -> str:
    if letter == "m" and field.isalpha():
        return "%b" if len(field) == 3 else "%B"
    return "%Y" if letter == "y" and len(field) == 4 else f"%{letter}"
