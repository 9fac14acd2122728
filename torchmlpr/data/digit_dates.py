"""Times that are written as one number, such as 202401 or 20230429. Only a column of times is read in this way."""

import pandas as pd

_FORMATS = {"%Y%m": 6, "%G%V": 6, "%Y%m%d": 8, "%Y%m%d%H": 10, "%Y%m%d%H%M": 12}  # with their numbers of digits
_WEEKS = "%G%V"
_YEARS = (1700, 2200)
_MARK = "torchmlpr_digits"  # in a DataFrame's attrs


def format_of(values: pd.Series) -> str | None:
    """The format that all these numbers are dates in, if any. Weeks must show themselves by a change of year."""
    if values.dtype.kind not in "iuf" or (values := values.dropna()).empty or (values % 1).any():
        return None
    for digits, length in _FORMATS.items():
        first, last = (each // 10 ** (length - 4) for each in (values.min(), values.max()))
        if _YEARS[0] <= first <= last - (digits == _WEEKS) < _YEARS[1] and read(values, digits).notna().all():
            return digits
    return None


def read(values: pd.Series, digits: str) -> pd.Series:
    """NaT for a number that is no date in this format. A week stands for its Monday."""
    text, monday = values.astype(str).str.removesuffix(".0"), digits == _WEEKS
    dates = pd.to_datetime(text + "1" * monday, format=digits + "%u" * monday, errors="coerce")
    return dates.dt.as_unit("us").where(text.str.len() == _FORMATS[digits])


def written(dates: pd.Series, digits: str) -> pd.Series:
    return dates.dt.strftime(digits).astype("int64")


def marked(table: pd.DataFrame, formats: dict[str, str]) -> pd.DataFrame:
    """Note that these columns of dates were written as numbers."""
    if formats:
        table.attrs[_MARK] = formats
    return table


def marks_of(table: pd.DataFrame | pd.Series) -> dict[str, str]:
    return dict(getattr(table, "attrs", {}).get(_MARK, {}))
