"""Holidays and other events on known dates."""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from torchmlpr.core.checks import quoted
from torchmlpr.core.errors import InputError
from torchmlpr.data import cells
from torchmlpr.models.forecast.clock import month_numbers

Holidays = str | dict[str, list[str]] | None

_YEARS_AHEAD = 30  # for which a country's holidays are stored with the model
_MOST_NAMED = 40  # holidays that have an effect of their own, besides the one that all share
_OWN = "holiday"


def read_holidays(holidays: Any) -> Holidays:
    """The argument, as a country's code or as ISO dates by name."""
    if country := getattr(holidays, "country", None) if isinstance(holidays, Mapping) else None:
        holidays = "-".join(filter(None, [country, holidays.subdiv]))  # an object of the holidays package
    if holidays is None:
        return None
    if isinstance(holidays, str) and not holidays[:1].isdigit():
        _of_country(holidays, range(0))  # to refuse an unknown one now
        return holidays
    if isinstance(holidays, pd.DataFrame):
        raise InputError('holidays takes a list of dates, or a dict of them by name, such as {"sale": table["date"]}.')
    named = holidays if isinstance(holidays, Mapping) else {_OWN: holidays}
    return {str(name): _iso(dates) for name, dates in named.items()}


def _iso(dates: Any) -> list[str]:
    values = pd.Series(list(dates) if np.iterable(dates) and not isinstance(dates, str) else [dates], name="holidays")
    with contextlib.suppress(InputError):  # its advice is about a table
        values = cells.typed(values.dt.tz_localize(None) if cells.kind_of(values) == "date" else values, kind="date")
    if len(values) and (cells.kind_of(values) != "date" or values.isna().any()):
        raise InputError(f'holidays takes a country like "US" or dates like "2024-12-25", not {quoted(dates)}.')
    return sorted({each.date().isoformat() for each in values})


def _of_country(place: str, years: range) -> dict[str, list[str]]:
    import holidays

    country, _, region = place.partition("-")
    country = country.upper() if len(country) <= 3 else country
    try:
        calendar = holidays.country_holidays(country, subdiv=region or None, years=years, language="en_US")
    except (NotImplementedError, TypeError, ValueError):
        raise InputError(
            f"There is no calendar of holidays for {quoted(place)}. Give a country's ISO code, as in US or DE, with "
            "any region after a hyphen, as in DE-BY; or give your own dates."
        ) from None
    found: dict[str, list[str]] = {}
    for day in sorted(calendar):
        for name in calendar.get_list(day):
            found.setdefault(name, []).append(day.isoformat())
    return found


@dataclass(frozen=True)
class Events:
    """`periods` has each event's days or months, counted from 1970. Those that are `named` occur in training."""

    periods: dict[str, list[float]]
    named: list[str]

    @classmethod
    def of(cls, holidays: Holidays, starts: Tensor, width: float, *, in_months: bool) -> "Events":
        """For training rows that begin in these days or months, and cover `width` of them."""
        if isinstance(holidays, str):
            first, last = (1970 + int(each // (12 if in_months else 365.25)) for each in starts.aminmax())
            holidays = _of_country(holidays, range(first - 1, min(last + _YEARS_AHEAD, 9999)))
        days = {name: np.array(dates, "datetime64[D]").astype(float) for name, dates in (holidays or {}).items()}
        periods = {name: (month_numbers(each) if in_months else each).tolist() for name, each in days.items()}
        counts = {name: int(_within(each, starts.unique(), width).sum()) for name, each in periods.items()}
        return cls(periods, sorted(filter(counts.get, counts), key=lambda name: -counts[name])[:_MOST_NAMED])

    @property
    def width(self) -> int:
        """The number of `features`."""
        return 1 + len(self.named) * (len(self.periods) > 1) if self.periods else 0

    def features(self, starts: Tensor, width: float) -> Tensor:
        """Whether a row has any event, and whether it has each named one, (…, features)."""
        every = sorted({period for each in self.periods.values() for period in each})
        lists = [every, *(self.periods[name] for name in self.named)][: self.width]
        return torch.stack([_within(each, starts, width) for each in lists], dim=-1).to(starts)


def _within(periods: list[float], starts: Tensor, width: float) -> Tensor:
    known = starts.new_tensor(periods)
    return torch.searchsorted(known, starts + width) > torch.searchsorted(known, starts.contiguous())
