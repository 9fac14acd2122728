"""Reading dates in the spellings that people use."""

import pandas as pd

from torchmlpr.core.errors import InputError

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_YEAR_FIRST = r"\d{4}(?:[-/]\d\d$|[-/.]\d\d?[-/.]\d\d?(?:$|\D))"
_YEAR_LAST = r"(\d\d?)[-/.](\d\d?)[-/.](?:\d{4}|\d\d)(?:$|[ T,])"
_MONTH_NAMED = (
    rf"(?:[a-z]+,? )?(?:\d\d?(?:st|nd|rd|th)?[-/ .]*{_MONTH}[-/ ,]*\d\d|{_MONTH}[-/ ]+(?:\d\d?\w*,? )?\d{{4}})"
    rf"|\d{{4}}[-/ ]+{_MONTH}(?:$|[-/ ]+\d)"
)
_SHORT_YEAR = rf"(?:\d\d?[-/.]\d\d?[-/.]|(?:\d\d?[-/ .]*)?{_MONTH}[-/ ,']*)\d\d(?:$|[ T,])"
DOTTED_MONTH = r"(0[1-9]|1[0-2])\.((?:19|20)\d\d)"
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
_DATE = "|".join([_YEAR_FIRST, _YEAR_LAST, _MONTH_NAMED, *(f"{pattern}$" for pattern in _PERIODS)])


def look_like(text: pd.Series) -> pd.Series:
    return text.str.match(f"(?:{_DATE})", case=False)


def order_of(text: pd.Series) -> bool | None:
    """Whether the day comes first, or None if no date depends on that. Where it cannot be told, an error."""
    first, second = _leading_numbers(text)
    if not (unclear := first.notna() & (first != second)).any():
        return None
    pairs = text.str.extract(r"^(\d\d)[-/.](\d\d)[-/.](\d\d)(?:$|[ T])").astype(float)
    if (pairs[1].between(1, 12) & pairs[2].between(1, 31)).all() and pairs[0].nunique() < pairs[2].nunique() > 12:
        raise InputError(
            f'Column "{text.name}", row {text.index[0]}: "{text.iloc[0]}" may begin with its year. If so, write years '
            "with four digits; if not, set data.dayfirst=true or false."
        )
    if (first > 12).any() == (second > 12).any():
        raise InputError(
            f'Column "{text.name}", row {text[unclear].index[0]}: "{text[unclear].iloc[0]}" may be day or month first. '
            "Say which with data.dayfirst=true or false (in a DataFrame: convert it with pandas.to_datetime)."
        )
    return bool((first > 12).any())


def _leading_numbers(text: pd.Series) -> tuple[pd.Series, pd.Series]:
    found = text[text.str.match(_YEAR_LAST)].str.extract(f"^{_YEAR_LAST}").astype(float).reindex(text.index)
    return found[0], found[1]


def read(text: pd.Series, dayfirst: bool) -> pd.Series:
    """Each cell as a moment in UTC, without a zone, or NaT."""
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
