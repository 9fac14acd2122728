"""Going on from the end of a series, in the pattern that its own times have.

Dates are matched against a few calendar rules: a fixed step; certain hours of each day or week; and certain days of
certain months. The rule that describes them most briefly wins, counting its slots and each time that it gets wrong.
Rules work on microseconds of the series' own clock.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from torchmlpr.core.errors import InputError
from torchmlpr.data import clocks, digit_dates
from torchmlpr.data.cells import kind_of

Times = NDArray[np.int64]

DAYS_IN_MONTH = 365.25 / 12
_HOUR = 3_600_000_000
_DAY = 24 * _HOUR
_MONTH_SLACK = 3.0  # days by which a step of whole months can differ from their mean length
_STEP_DIGITS = 4
_LATEST = 20_000  # times, which show the pattern
_MISS = 3  # what a time that a rule gets wrong costs, where each of its slots costs 1
_LEAST_REPEATS = 1.6  # of a rule's slots on average, or it would only replay the times that it was made from
_LAST_DAY = np.datetime64("9999-12-31", "us").astype(np.int64)


@dataclass(frozen=True)
class _Rule:
    """Time is divided into numbered cycles, each of which has so many `slots`."""

    slots: int
    cycle_of: Callable[[Times], Times]
    times_in: Callable[[Times], Times]
    is_in_utc: bool = False  # steps of less than a day take no notice of summer time

    def misses(self, times: Times) -> int:
        """The times that are not in a slot, and the slots from the first time to the last that are empty."""
        cycles = np.unique(self.cycle_of(times))
        grid = self.times_in(cycles)
        untouched = (cycles[-1] - cycles[0] + 1 - len(cycles)) * self.slots
        return len(np.setxor1d(grid[(grid >= times[0]) & (grid <= times[-1])], times)) + int(untouched)

    def after(self, last: Times, count: int) -> Times:
        """The next `count` times, and a few more in case the clocks skip some."""
        first = self.cycle_of(last)
        length = int(self.times_in(first + 1)[0] - self.times_in(first)[0])
        if int(last[0]) + length * (count // self.slots) > _LAST_DAY:
            raise InputError(f"{count:,} steps lead beyond the last date that can be written. Take fewer.")
        grid = np.unique(self.times_in(first + np.arange(int(1.01 * count) // self.slots + 3)))
        return grid[grid > last]


def following(times: pd.Series, count: int) -> pd.Series:
    """The next `count` times after the last, of the same type and on the same clock."""
    return continuation(times)(times, count)


def continuation(all_times: pd.Series, step: float | None = None) -> Callable[[pd.Series, int], pd.Series]:
    """`following` for any one series of a table. It takes the table's pattern, unless its own fits it better.

    Numbers go on by `step`, which is by default the usual one between all the times.
    """
    everything = _distinct(all_times)
    if len(everything) < 2:
        raise InputError(f'Column "{all_times.name}" has only one value, so it has no step to go on by.')
    if digits := digit_dates.format_of(everything):
        dated = continuation(digit_dates.read(everything, digits))
        return lambda times, count: digit_dates.written(dated(digit_dates.read(times, digits), count), digits)
    if kind_of(everything) != "date":
        return partial(_numbers_after, step or usual_step(np.diff(everything.to_numpy(float))))
    return partial(_dates_after, _best(_rules(everything), everything), len(everything))


def usual_step(gaps: NDArray[np.float64]) -> float:
    """The mean of the gaps that are near their median, since a twelfth of a year is written with few digits."""
    usual = np.quantile(gaps[gaps > 0], 0.5, method="lower")
    return float(gaps[np.abs(gaps / usual - 1) < 0.2].mean())


def whole_months(days: NDArray[np.float64]) -> int:
    """How many calendar months these gaps usually are, or 0."""
    usual = np.quantile(days[days > 0], 0.5, method="lower")
    months = round(usual / DAYS_IN_MONTH)
    return months if abs(usual - months * DAYS_IN_MONTH) <= _MONTH_SLACK else 0


def are_even(gaps: NDArray[Any]) -> bool:
    """Whether nearly all have the same length, as four weeks do and months do not."""
    return bool(np.mean(gaps == np.median(gaps)) > 0.8)


def _distinct(times: pd.Series) -> pd.Series:
    return times.drop_duplicates().sort_values().iloc[-_LATEST:]


def _numbers_after(step: float, times: pd.Series, count: int) -> pd.Series:
    ahead = pd.Series(times.max() + np.arange(1, count + 1) * step, name=times.name)
    is_whole = step % 1 == 0 and times.dtype.kind in "iu"
    return ahead.astype("int64") if is_whole else ahead.round(_STEP_DIGITS - int(np.floor(np.log10(step))))


def _dates_after(shared: _Rule, shared_count: int, times: pd.Series, count: int) -> pd.Series:
    known = _distinct(times)
    rule = _best(_rules(known), known, free=shared) if 2 < len(known) < shared_count else shared
    ahead = pd.Series(rule.after(_ticks(known, rule.is_in_utc)[-1:], count).astype("datetime64[us]"), name=times.name)
    zone: Any = known.dt.tz
    if zone is not None:
        ahead = clocks.on_clock(ahead if rule.is_in_utc else clocks.to_utc(ahead, zone), zone)
    return ahead.drop_duplicates().iloc[:count].reset_index(drop=True)


def _ticks(known: pd.Series, is_in_utc: bool) -> Times:
    """Of a file whose offset changes in summer only the last is kept, so days that are an hour off are put right."""
    plain = known.dt.tz_convert(None) if is_in_utc and known.dt.tz is not None else known.dt.tz_localize(None)
    ticks = np.unique(plain.dt.as_unit("us").to_numpy().astype(np.int64))
    off = (ticks - ticks[-1] + _DAY // 2) % _DAY - _DAY // 2
    is_daily = len(ticks) > 1 and np.diff(ticks).min() >= _DAY - _HOUR
    return ticks - off * (np.abs(off) == _HOUR) * is_daily


def _best(rules: Iterator[_Rule], known: pd.Series, free: _Rule | None = None) -> _Rule:
    """The first of those that cost least. The slots of the `free` one cost nothing."""
    ticks = {is_in_utc: _ticks(known, is_in_utc) for is_in_utc in (False, True)}
    repeated = [each for each in rules if each.slots == 1 or _LEAST_REPEATS * each.slots <= len(known)]
    return min(
        filter(None, [free, *repeated]),
        key=lambda rule: rule.slots * (rule is not free) + _MISS * rule.misses(ticks[rule.is_in_utc]),
    )


def _rules(known: pd.Series) -> Iterator[_Rule]:
    times = _ticks(known, False)
    if not len(gaps := np.diff(times if len(times) > 1 else _ticks(known, True))):
        raise InputError(f'The times in column "{known.name}" are less than a microsecond apart. Give them as numbers.')
    step, months = int(np.quantile(gaps, 0.5, method="lower")), whole_months(gaps / _DAY)
    if step > 7 * _DAY:
        yield from _monthly(times, max(months, 1), [_days_of_month(times)])
    if not months or are_even(gaps):
        yield _periodic(step, _ticks(known, step < _DAY)[-1:] % step, is_in_utc=step < _DAY)
    for period in (_DAY, 7 * _DAY):
        if step < period:
            yield _periodic(period, _common(times % period))
    if step > 27 * _DAY:
        yield from _monthly(times, max(months, 1), list(_weekdays_of_month(times[-1])))


def _common(slots: Times) -> Times:
    """Those that occur more than a third as often as the commonest."""
    values, counts = np.unique(slots, return_counts=True)
    return values[3 * counts > counts.max()]


def _periodic(period: int, slots: Times, *, is_in_utc: bool = False) -> _Rule:
    return _Rule(len(slots), lambda t: t // period, lambda k: (k[:, None] * period + slots).ravel(), is_in_utc)


def _month_of(times: Times) -> Times:
    return times.astype("datetime64[us]").astype("datetime64[M]").astype(np.int64)


def first_day(months: Times) -> Times:
    """Of each month. Months and days are both counted from 1970."""
    return months.astype("datetime64[M]").astype("datetime64[D]").astype(np.int64)


_Days = Callable[[Times], Times]  # from months (k,) to the days in each that have a slot, (k, slots)


def _monthly(times: Times, step: int, choices: list[_Days]) -> Iterator[_Rule]:
    """Every so many months, or the same months of each year."""
    months, hour = _month_of(times), times[-1] % _DAY

    def rule(period: int, phases: Times, days: _Days) -> _Rule:
        def times_in(cycles: Times) -> Times:
            return days((cycles[:, None] * period + phases).ravel()).ravel() * _DAY + hour

        return _Rule(len(times_in(months[:1] // period)), lambda t: _month_of(t) // period, times_in)

    for days in choices:
        yield rule(step, months[-1:] % step, days)
        yield rule(12, _common(months % 12), days)


def _days_of_month(times: Times) -> _Days:
    """A day that a month lacks becomes its last. Dates that wander take the day of the latest one."""
    months = _month_of(times)
    days, is_last = times // _DAY - first_day(months), times // _DAY + 1 == first_day(months + 1)
    # The last day of a short month may stand for any later day.
    late = days[~is_last & (days > 27)]
    days = np.where(is_last, np.maximum(days, late.max()) if len(late) > is_last.sum() else 30, days)
    slots = _common(days)
    is_regular = len(slots) <= round(len(times) / len(set(months))) and np.isin(days, slots).mean() > 0.5
    slots = slots if is_regular else days[-1:]
    return lambda k: np.minimum(first_day(k)[:, None] + slots, first_day(k + 1)[:, None] - 1)


def _weekdays_of_month(last: int) -> Iterator[_Days]:
    """The first and the last working day; and the weekday of the latest date, counted from either end of the month."""

    def days(skipped: int, weekmask: str, months: Times) -> Times:
        start = (first_day(months + (skipped < 0)) - (skipped < 0)).astype("datetime64[D]")
        found = np.busday_offset(start, max(skipped, 0), "backward" if skipped < 0 else "forward", weekmask)
        return found.astype(np.int64)[:, None]

    date = pd.Timestamp(last, unit="us")
    for skipped, weekmask in ((0, "1111100"), (-1, "1111100"), ((date.day - 1) // 7, ""), (-1, "")):
        yield partial(days, skipped, weekmask or "".join(str(int(day == date.day_of_week)) for day in range(7)))
