"""The time axis of a table of series, on which one step is the usual gap between two rows."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from torchmlpr.core.errors import InputError
from torchmlpr.data import clocks
from torchmlpr.data.columns import Column, Columns
from torchmlpr.data.steps import DAYS_IN_MONTH, are_even, first_day, usual_step, whole_months

YEAR = 12 * DAYS_IN_MONTH
_YEARS = (1500, 2200)  # between which numbers with a step of at most 1 are taken to be years
_ROUNDING = 0.1  # steps, by which a number such as 1949.08 may miss its month
_HOUR = 1 / 24


@dataclass(frozen=True)
class Clock:
    """`step` and `anchor` are in the encoded column's units, so in days for dates."""

    step: float
    anchor: float  # the latest time in training, which is step 0
    months: int  # in a step, or 0 if the times do not go by the calendar's months
    is_dated: bool
    is_in_years: bool  # whether the times are numbers such as 1999.25

    @classmethod
    def of(cls, times: Tensor, series: Tensor, column: Column) -> "Clock":
        values, codes = times.cpu().numpy(), series.cpu().numpy()
        order = np.lexsort((values, codes))
        gaps = np.diff(values[order])[np.diff(codes[order]) == 0]
        if not len(gaps := gaps[gaps > 0] if gaps.any() else np.diff(np.unique(values))):
            raise InputError(f'Column "{column.name}" has only one value, and a forecast needs at least two times.')
        months = whole_months(gaps) if column.kind == "date" else 0
        months *= months % 12 == 0 or not are_even(gaps)
        step, is_dated = months * DAYS_IN_MONTH or usual_step(gaps), column.kind == "date"
        is_in_years = not is_dated and step <= 1 and _YEARS[0] < values.min() < values.max() < _YEARS[1]
        return cls(step, float(values.max()), months, is_dated, bool(is_in_years))

    @property
    def calendar(self) -> dict[str, float]:
        """The number of steps in each of the calendar's cycles that it knows of, shortest first."""
        if self.is_dated:
            days = {"day": 1, "week": 7, "month": DAYS_IN_MONTH, "year": YEAR}
            return {name: round(length / self.step, 9) for name, length in days.items()}
        return {"year": round(1 / self.step) if self.step > 0.05 else 1 / self.step} if self.is_in_years else {}

    def steps(self, times: Tensor) -> Tensor:
        if self.months:
            return ((times - self.anchor) / DAYS_IN_MONTH).round() / self.months
        steps = (times - self.anchor) / self.step
        return steps if self.is_dated else steps.round().where((steps - steps.round()).abs() < _ROUNDING, steps)

    def phases(self, times: Tensor, column: Column) -> Tensor:
        """`steps` by the local clock, which people's habits follow into summer time."""
        return self.steps(times if self.months else times + _offsets(times, column))

    def periods(self, times: Tensor, column: Column) -> tuple[Tensor, float]:
        """The local day or month in which each row begins, counted from 1970, and how many of those a row covers."""
        days = self._days(times, column)
        if not self.months:
            return days, max(round(self.step), 1)
        return torch.from_numpy(month_numbers(days.cpu().numpy())).to(times), self.months

    def through_month(self, times: Tensor, column: Column) -> Tensor:
        """The days since the first of the month, over 31."""
        days = self._days(times, column)
        first = first_day(month_numbers(days.cpu().numpy()).astype(np.int64))
        return (days - days.new_tensor(first)) / 31

    def _days(self, times: Tensor, column: Column) -> Tensor:
        origin = float((np.datetime64(column.origin) - np.datetime64(0, "us")) / np.timedelta64(1, "D"))
        # An offset that has changed for the summer may have moved a midnight to 23:00.
        return (origin + times + _offsets(times, column) + _HOUR * (self.step > 0.9) + 1e-6).floor()

    def described(self, steps: float = 1) -> str:
        """So many steps, in words."""
        if not self.is_dated:
            return f"{steps * self.step:.4g}{' years' * self.is_in_years}"
        days = steps * self.step
        units = {"year": YEAR, "month": DAYS_IN_MONTH} if self.months else {}
        units |= {"day": 1, "hour": _HOUR, "minute": _HOUR / 60, "second": _HOUR / 3600}
        name = next((name for name, length in units.items() if days >= 0.999 * length), "second")
        return f"{(count := f'{days / units[name]:.4g}')} {name}{'s' * (count != '1')}"


def month_numbers(days: np.ndarray) -> np.ndarray:
    return days.astype(np.int64).astype("datetime64[D]").astype("datetime64[M]").astype(np.float64)


def _offsets(times: Tensor, column: Column) -> Tensor:
    """From UTC to the column's clock, in days."""
    if not column.clock:
        return torch.zeros_like(times)
    utc = Columns((column,)).decode(times[:, None]).iloc[:, 0]
    offsets = (clocks.on_clock(utc, column.clock).dt.tz_localize(None) - utc).dt.total_seconds() / 86_400
    return times.new_tensor(offsets.to_numpy())
