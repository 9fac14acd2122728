"""Going on from the end of a series, as its own rows do."""

import numpy as np
import pandas as pd

from torchmlpr.core.errors import InputError
from torchmlpr.data.cells import kind_of

_MONTH = 365.25 / 12
_MONTH_SLACK = 3.0  # days by which a step of whole months can differ from their mean length
_FEWEST_WEEKDAYS = 15
_STEP_DIGITS = 4


def following(times: pd.Series, count: int) -> pd.Series:
    """The next `count` times after the last: by calendar months, working days, or else the usual step."""
    known = times.drop_duplicates().sort_values()
    if len(known) < 2:
        raise InputError(f'Column "{times.name}" has only one value, so it has no step to go on by.')
    last, numbers, gaps = known.iloc[-1], np.arange(1, count + 1), known.diff().iloc[1:]
    usual = gaps.sort_values().iloc[(len(gaps) - 1) // 2]
    if kind_of(known) != "date":
        # The mean of the usual steps, since a twelfth of a year is written with few digits.
        step = gaps[(gaps / usual - 1).abs() < 0.2].mean()
        return pd.Series(last + numbers * step, name=times.name).round(_STEP_DIGITS - int(np.floor(np.log10(step))))
    days = usual / pd.Timedelta(days=1)
    months = round(days / _MONTH)
    weekly = known.iloc[-13:].dt.day_of_week.nunique() == 1  # four weeks are no month
    try:
        if months and abs(days - months * _MONTH) <= _MONTH_SLACK and not weekly:
            offset = pd.offsets.MonthEnd if known.dt.is_month_end.all() else lambda n: pd.DateOffset(months=n)
            ahead = [last + offset(int(number * months)) for number in numbers]
        elif days == 1 and len(known) >= _FEWEST_WEEKDAYS and (known.dt.day_of_week < 5).all():
            ahead = [last + pd.offsets.BDay(int(number)) for number in numbers]
        else:
            ahead = list(last + pd.Series(numbers) * usual)
    except (OverflowError, ValueError):
        raise InputError(f"{count:,} steps lead beyond the last date that can be written. Take fewer.") from None
    return pd.Series(ahead, name=times.name)
