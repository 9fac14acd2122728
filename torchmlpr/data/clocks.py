"""Time zones. Dates are held in UTC without a zone, and the clock that a column was written on is kept beside them.

A clock is a zone such as "Europe/Berlin", or an offset such as "+02:00".
"""

import re
import zoneinfo
from collections.abc import Mapping

import numpy as np
import pandas as pd

from torchmlpr.core.errors import InputError
from torchmlpr.core.text import shortened

UTC = "+00:00"

_TIME = r"\d:\d\d(?:\.\d+)?(?:\s*[AaPp]\.?[Mm]\.?)?\s*"
_OFFSET = r"(?:GMT|UTC)?\s*([-+])(\d\d?):?(\d\d)?|Z|UTC|GMT"
_ABBREVIATION = r"[A-Z]{3,5}"
_MARK = "torchmlpr_clocks"  # in a DataFrame's attrs, which follow it through slicing and copying
_POPULOUS = (
    *("Europe/Berlin", "Europe/London", "Europe/Athens", "America/New_York", "America/Chicago", "America/Denver"),
    *("America/Los_Angeles", "Australia/Sydney", "Asia/Kolkata", "Asia/Tokyo"),
)


def require_known(clock: str) -> None:
    try:
        pd.Timestamp("2000-01-01").tz_localize(clock)
    except (ValueError, LookupError, OSError):
        raise InputError(
            f'There is no time zone "{shortened(clock)}". Give a name, as in Europe/Berlin, or an offset, as in +02:00.'
        ) from None


def is_offset(clock: str) -> bool:
    """Whether this clock has no summer time, which the place's own clock may have."""
    return clock[0] in "+-"


def to_utc(local: pd.Series, clock: str, *, summer: bool = True) -> pd.Series:
    """`summer` says which is meant of the times that come twice when the clocks go back."""
    aware = local.dt.tz_localize(clock, ambiguous=np.full(len(local), summer), nonexistent="shift_forward")
    return aware.dt.tz_convert(None)


def on_clock(utc: pd.Series, clock: str) -> pd.Series:
    return utc.dt.tz_localize("UTC").dt.tz_convert(clock)


def of_moments(aware: pd.Series) -> str:
    """The clock of a column whose type has a zone."""
    if (name := getattr(aware.dt.tz, "key", "UTC")) != "UTC":
        return name
    return UTC if aware.isna().all() else of_text(aware.max().isoformat())


def have_offsets(text: pd.Series) -> pd.Series:
    return text.str.match(f".*{_TIME}(?:{_OFFSET})$")


def of_text(cell: str) -> str:
    """The offset of a cell that has one."""
    found = re.search(f"{_TIME}(?:{_OFFSET})$", cell)
    if not found or not found[1] or not int(found[2]) + int(found[3] or 0):
        return UTC
    return f"{found[1]}{int(found[2]):02}:{found[3] or '00'}"


def split_abbreviations(text: pd.Series) -> tuple[pd.Series, pd.Series]:
    """The cells without an abbreviation such as CEST, and the abbreviations of those that had one."""
    named = text[text.str.match(f".*{_TIME}{_ABBREVIATION}$")]
    named = named[~have_offsets(named)]
    parts = named.str.extract(f"^(.*?)\\s*({_ABBREVIATION})$")
    return text.mask(text.index.isin(named.index), parts[0]), parts[1]


def by_abbreviation(local: pd.Series, abbreviations: pd.Series, clock: str) -> pd.Series:
    """Times in UTC, or NaT where this clock did not go by that abbreviation at that time."""
    summer, winter = (to_utc(local, clock, summer=each) for each in (True, False))
    fits = [on_clock(each, clock).dt.strftime("%Z") == abbreviations for each in (summer, winter)]
    return summer.where(fits[0], winter.where(fits[1]))


def zone_for(local: pd.Series, abbreviations: pd.Series) -> str | None:
    """A zone that goes by all these abbreviations. Several may, so it is only a suggestion."""
    rows = abbreviations.drop_duplicates().index
    zones = (*_POPULOUS, *sorted(zoneinfo.available_timezones()))
    return next((zone for zone in zones if by_abbreviation(local[rows], abbreviations[rows], zone).notna().all()), None)


def marked(table: pd.DataFrame, clocks: Mapping[str, str]) -> pd.DataFrame:
    """Note that these columns are in UTC, and on which clocks they were written."""
    if own := {name: clock for name, clock in clocks.items() if name in table.columns}:
        table.attrs[_MARK] = own
    return table


def marks_of(table: pd.DataFrame | pd.Series) -> dict[str, str]:
    return dict(getattr(table, "attrs", {}).get(_MARK, {}))
