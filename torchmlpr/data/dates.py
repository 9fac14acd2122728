"""Reading dates in the spellings that people use."""

import pandas as pd

from torchmlpr.core.text import as_argument, shortened
from torchmlpr.data import clocks
from torchmlpr.data.options import RowError

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_YEAR_FIRST = r"\d{4}(?:[-/]\d\d$|[-/.]\d\d?[-/.]\d\d?(?:$|\D))"
_YEAR_LAST = r"(\d\d?)[-/.](\d\d?)[-/.](?:\d{4}|\d\d)(?:$|[ T,])"
_MONTH_NAMED = (
    rf"(?:[a-z]+,? )?(?:\d\d?(?:st|nd|rd|th)?[-/ .]*{_MONTH}[-/ ,]*\d\d|{_MONTH}[-/ ]+(?:\d\d?\w*,? )?\d{{4}})"
    rf"|\d{{4}}[-/ ]+{_MONTH}(?:$|[-/ ]+\d)"
)
_SHORT_YEAR = rf"(?:\d\d?[-/.]\d\d?[-/.]|(?:\d\d?[-/ .]*)?{_MONTH}[-/ ,']*)\d\d(?:$|[ T,])"
DOTTED_MONTH = r"(0[1-9]|1[0-2])\.((?:19|20)\d\d)"
_SHORT_FIELDS = r"^(\d\d)([-/. ])(\d\d?|[A-Za-z]{3})([-/. ])(\d\d?)(?:$|[ T,])"
_END_OF_DAY = r"([ T])24:00((?::00)?(?:$|[^:]))"  # which is the next day's midnight
_CLEARLY_CLOSER = 0.9  # months and years differ a little in length
_YEARS_AHEAD = 15  # a year of two digits that would lie further in the future is of the last century

# Periods, each with the spelling of its first day that pandas reads.
_PERIODS = {
    r"(\d\d?)[-/](\d{4})": r"\2-\1-01",
    DOTTED_MONTH: r"\2-\1-01",
    r"(\d{4})[- ]?m(\d\d?)": r"\1-\2-01",
    rf"({_MONTH})(?:[-/']| ')(\d\d)": r"1 \1 \2",
    **{rf"(\d{{4}})[- ]?q{quarter}": rf"\1-{3 * quarter - 2}-01" for quarter in range(1, 5)},
    **{rf"q{quarter}[- /]?(\d{{4}})": rf"\1-{3 * quarter - 2}-01" for quarter in range(1, 5)},
}
PATTERN = "|".join([_YEAR_FIRST, _YEAR_LAST, _MONTH_NAMED, *(f"{pattern}$" for pattern in _PERIODS)])


def look_like(text: pd.Series) -> pd.Series:
    return text.str.match(f"(?:{PATTERN})", case=False)


def order_of(text: pd.Series) -> bool | None:
    """Whether the day comes first, or None if no date depends on that. Where it cannot be told, an error."""

    def problem(cells: pd.Series) -> str:
        return f'Column "{text.name}", row {cells.index[0]}: "{shortened(cells.iloc[0])}" may'

    first, second = _leading_numbers(text)
    unclear = first.notna() & (first != second)
    if (unclear.any() or first.isna().all()) and (date_format := _year_first_format(text)):
        year_first = as_argument("data.date_format", date_format)
        remedy = f"If it does, set {year_first} (if not, set data.dayfirst to true or false)."
        raise RowError(f"{problem(text)} begin with its year.", remedy, text.index[0])
    if not unclear.any():
        return None
    if (first > 12).any() == (second > 12).any():
        remedy = "Say which with data.dayfirst=true or false (in a DataFrame: convert it with pandas.to_datetime)."
        raise RowError(f"{problem(text[unclear])} be day or month first.", remedy, text.index[0])
    return bool((first > 12).any())


def _year_first_format(text: pd.Series) -> str | None:
    """The format of dates such as 24/03/14, if from row to row they lie closer with the year first than last."""
    if text.empty or not text.str.match(_SHORT_FIELDS).all():
        return None
    parts = text.str.extract(_SHORT_FIELDS)
    digits, month = parts[0] + "-" + parts[2] + "-" + parts[4], "%b" if parts[2].iloc[0].isalpha() else "%m"
    year_first, *year_last = (
        pd.to_datetime(digits, format=each, errors="coerce")
        for each in (f"%y-{month}-%d", f"%d-{month}-%y", "%m-%d-%y")
    )
    if year_first.isna().any() or year_first.min() > pd.Timestamp.now():
        return None
    travelled = [each.diff().dt.days.abs().sum() for each in (year_first, *year_last) if each.notna().all()]
    is_closer = all(travelled[0] < _CLEARLY_CLOSER * other for other in travelled[1:])
    return f"%y{parts[1].iloc[0]}{month}{parts[3].iloc[0]}%d" if is_closer else None


def _leading_numbers(text: pd.Series) -> tuple[pd.Series, pd.Series]:
    found = text[text.str.match(_YEAR_LAST)].str.extract(f"^{_YEAR_LAST}").astype(float).reindex(text.index)
    return found[0], found[1]


def read(text: pd.Series, dayfirst: bool, timezone: str | None = None) -> tuple[pd.Series, str | None]:
    """Each cell as a moment in UTC, without a zone, or NaT; and the column's clock, if it has one.

    That is `timezone` if the cells have times of day, and otherwise the offset of the latest cell that gives one.
    Cells without an offset are on that clock.
    """
    if not text.str.contains(":", regex=False).any():
        return _moments(text, dayfirst), None
    text, abbreviations = clocks.split_abbreviations(text) if timezone else (text, text[:0])
    if (ends := text.str.contains("24:00", regex=False)).any():
        early = text[ends].str.replace(_END_OF_DAY, r"\g<1>00:00\2", regex=True)
        ends, text = ends & (early.reindex(text.index) != text), text.mask(ends, early)
        moments = _moments(text, dayfirst) + pd.to_timedelta(ends.astype(int), unit="D")
    else:
        moments = _moments(text, dayfirst)
    exact = clocks.have_offsets(text) & moments.notna()
    if not timezone and not exact.any():
        return moments, None
    clock = timezone or clocks.of_text(text[exact].iloc[moments[exact].argmax()])
    utc = moments.where(exact, clocks.to_utc(moments, clock))
    if len(abbreviations):
        utc[abbreviations.index] = clocks.by_abbreviation(moments[abbreviations.index], abbreviations, clock)
    return utc, clock


def _moments(text: pd.Series, dayfirst: bool) -> pd.Series:
    # pandas would read bare words or numbers as dates, and swap an impossible month with the day.
    first, second = _leading_numbers(text)
    left = text[look_like(text) & ~((second if dayfirst else first) > 12)]
    standard = pd.to_datetime(left[left.str.match(r"\d{4}-\d\d")], format="ISO8601", errors="coerce", utc=True).dropna()
    left = left.drop(standard.index).str.replace(r"(?:GMT|UTC)([-+]\d)", r"\1", regex=True)  # or its sign would turn
    for pattern, day in _PERIODS.items():
        left = left.str.replace(f"(?i)^{pattern}$", day, regex=True)
    numeric = first[left.index].notna()
    parts = [
        pd.to_datetime(left[rows], format="mixed", dayfirst=order, errors="coerce", utc=True)
        for rows, order in ((~numeric, False), (numeric, dayfirst))
    ]
    moments = pd.concat([part.dt.tz_localize(None).dt.as_unit("us") for part in (standard, *parts)]).reindex(text.index)
    short = left.str.match(_SHORT_YEAR, case=False).reindex(text.index, fill_value=False)
    distant = short & (moments.dt.year > pd.Timestamp.now().year + _YEARS_AHEAD)
    return moments.mask(distant, moments[distant] - pd.DateOffset(years=100))
