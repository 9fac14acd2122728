"""Future times follow the pattern of past ones. The expected times come from pandas' own offsets."""

import numpy as np
import pandas as pd
import pytest

from torchmlpr import InputError
from torchmlpr.data import digit_dates
from torchmlpr.data.steps import continuation, following


def dates(freq, count=60, start="2019-01-01", **options):
    return pd.Series(pd.date_range(start, periods=count, freq=freq, **options), name="when")


def where(times, keep):
    return times[keep(times.dt)].reset_index(drop=True)


def on_day(day):
    return dates("MS").map(lambda first: first.replace(day=min(day, first.days_in_month)))


OFFSETS = "15min h 6h D B W-SUN 2W-MON 28D 10D MS ME SMS SME 2MS QS QE YS YE BMS BME BQE WOM-3FRI LWOM-SAT 365D"
PATTERNS = {
    **{freq: dates(freq) for freq in OFFSETS.split()},
    **{f"every {day}th": on_day(day) for day in (15, 28, 29, 30)},
    "opening hours": where(dates("h", 24 * 9), lambda t: (t.hour >= 8) & (t.hour <= 17)),
    "office hours": dates("bh", 200),
    "short Saturdays": where(
        dates("h", 24 * 35), lambda t: (t.hour > 8) & (t.hour < 17 - 4 * (t.day_of_week == 5)) & (t.day_of_week < 6)
    ),
    "Monday, Wednesday, Friday": where(dates("D", 120), lambda t: t.day_of_week.isin([0, 2, 4])),
    "summers": where(dates("MS", 120), lambda t: t.month.isin([5, 6, 7, 8, 9])),
    "hours into summer time": dates("h", start="2023-03-24", tz="Europe/Berlin"),
    "hours out of summer time": dates("h", start="2023-10-27", tz="Europe/Berlin"),
    "days into summer time": dates("D", start="2023-02-01", tz="Europe/Berlin"),
    "months in a zone": dates("MS", tz="America/New_York"),
    "opening hours in a zone": where(dates("h", 24 * 12, "2023-03-15", tz="Europe/Berlin"), lambda t: t.hour // 8 == 1),
}


@pytest.mark.parametrize("name", PATTERNS)
@pytest.mark.parametrize("count", [13, 22])
def test_the_pattern_goes_on_despite_a_gap_and_any_order(name, count):
    times = PATTERNS[name]
    past = times[:-count].drop(7).sample(frac=1, random_state=0)
    assert following(past, count).tolist() == times[-count:].tolist()


def test_february_does_not_turn_the_30th_into_the_28th():
    assert following(on_day(30)[:26], 2).dt.strftime("%F").tolist() == ["2021-03-30", "2021-04-30"]


def test_months_whose_offset_changed_in_summer_go_on_at_the_last_offset():
    past = dates("MS", 24, "2022-01-01", tz="Europe/Berlin").dt.tz_convert("+01:00")
    assert following(past, 2).astype(str).tolist() == ["2024-01-01 00:00:00+01:00", "2024-02-01 00:00:00+01:00"]


def test_holidays_and_one_odd_saturday_leave_working_days_as_they_are():
    days = dates("B", 260)
    past = pd.concat([days[:250].drop([3, 40, 41, 100]), pd.Series([pd.Timestamp("2019-06-01")], name="when")])
    assert following(past, 10).tolist() == days[250:].tolist()


def test_uneven_times_go_on_by_their_median_gap():
    past = pd.Timestamp("2020-01-01") + pd.to_timedelta(np.random.default_rng(0).exponential(5e3, 40).cumsum(), "s")
    past = pd.Series(past.round("s"))
    assert following(past, 3).tolist() == [past.max() + past.diff().median() * k for k in (1, 2, 3)]


@pytest.mark.parametrize(
    ("past", "expected"),
    [
        ([202310, 202311, 202312], [202401, 202402]),
        ([20230428, 20230429, 20230430], [20230501, 20230502]),
        ([20230131, 20230228, 20230331], [20230430, 20230531]),
        ([202251, 202252, *range(202301, 202353)], [202401, 202402]),
        ([2023010122, 2023010123], [2023010200, 2023010201]),
        ([1998, 1999], [2000, 2001]),
        ([200098, 200099], [200100, 200101]),
    ],
)
def test_dates_written_as_numbers_go_on_as_dates_and_other_numbers_as_numbers(past, expected):
    assert following(pd.Series(past), 2).tolist() == expected


def test_a_number_with_a_digit_missing_is_no_date():
    assert digit_dates.read(pd.Series([20231]), "%Y%m").isna().all()


def test_each_series_of_a_table_keeps_its_own_pattern_or_takes_the_tables():
    days = dates("D", 70, "2023-01-02")
    after, weekdays = continuation(days), where(days, lambda t: t.day_of_week < 5)
    assert after(weekdays, 1)[0] == pd.Timestamp("2023-03-13")
    assert after(days[-1:], 2).tolist() == dates("D", 2, "2023-03-13").tolist()


@pytest.mark.parametrize("freq", ["YS", "W"])
def test_dates_that_cannot_be_written_are_refused(freq):
    with pytest.raises(InputError, match="beyond the last date"):
        following(dates(freq), 900_000)
