"""Numbers that probably mean something else than they are taken to. They are used as they are, with a note."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from torchmlpr.core.errors import Note
from torchmlpr.core.text import as_argument, counted, listing
from torchmlpr.data import cells
from torchmlpr.data.grid import Grid

TIME_NAMES = re.compile(r"(t|time|date|year|quarter|month|week|day|hour|period)s?([ _.(].*)?", re.IGNORECASE)

_UNITS = "subject|patient|person|user|customer|site|store|shop|batch|plot"
_LABEL_NAMES = re.compile(
    rf"(.*[ _.]|.?|{_UNITS})(id|no\.?|nr|key)|.*(number|code|(?-i:[a-z]I[dD]))|{_UNITS}", re.IGNORECASE
)
_LONGITUDE_NAMES = re.compile(r"(.*[ _.]|decimal)?(lon|lng|long|longitude)([ _.(].*)?", re.IGNORECASE)
_FEWEST_ROWS = 10
_MOST_CODES = 3  # at each end of a column's range
_FEWEST_SUMMED, _MOST_SUMMED = 4, 20  # rows that are not zero; columns that are tried
_FAR = 10  # times the usual step between a column's values
_CHANCE_REPEATS = 3  # so many would be expected of measurements, for their absence to be telling

Values = NDArray[np.float64]


def missing_value_codes(columns: Mapping[str, Values], marks: Sequence[str]) -> Iterator[Note]:
    """Values that repeat, far from all others, as -999 does where it marks a gap. `marks` are those set already."""
    suspected = {name: codes for name, values in columns.items() if (codes := _codes(values))}
    for name, codes in suspected.items():
        values, spelt = columns[name], list(map(_shortest, codes))
        others = (each[~np.isin(each, suspected.get(other, []))] for other, each in columns.items())
        own = f"{name}=" * any(np.isin(each, codes).any() for each in others)  # elsewhere it is a real value
        setting = as_argument("data.missing", f"[{','.join([*marks, *(own + each for each in spelt)])}]")
        rest = values[~np.isin(values, codes)]
        message = (
            f'Column "{name}" has {" or ".join(spelt)} in {counted(len(values) - len(rest), "row")}, far from its '
            f"other values, which lie from {rest.min():g} to {rest.max():g}. That is taken as a measurement. If it "
            f"marks a gap, set {setting}"
        )
        yield Note("missing_code", message, worrying=codes != [0])  # many quantities are often zero


def _codes(values: Values) -> list[float]:
    distinct, counts = np.unique(values, return_counts=True)
    low, high = _far_and_repeated(distinct, counts), _far_and_repeated(-distinct[::-1], counts[::-1])
    rest = distinct[len(low) : len(distinct) - len(high)]
    if high and len(rest) and rest[0] >= 0 and rest[-1] > 0:  # a long tail, as of prices, is not far on a log scale
        logs = np.log(rest[rest > 0])
        high = high if np.log(-high[-1]) - logs[-1] > np.ptp(np.quantile(logs, [0.25, 0.75])) else []
    codes = [*low, *(-each for each in high)] if len(rest) > 1 else []
    return [] if codes == [0] and (values == 0).mean() > 0.5 else codes  # an amount of which most rows have none


def _far_and_repeated(distinct: Values, counts: NDArray[np.intp]) -> list[float]:
    """Among the lowest of these sorted values."""
    for cut in range(min(_MOST_CODES, len(distinct) - 2), 0, -1):
        rest, gap = distinct[cut:], distinct[cut] - distinct[cut - 1]
        if counts[:cut].min() > 1 and gap > _FAR * np.median(np.diff(rest)):
            low, high = np.quantile(rest, [0.25, 0.75])
            spread = np.ptp(rest) if cut > 1 else (high - low) * (0.5 if counts[0] > 2 else 2)
            if gap > spread:
                return list(distinct[:cut])
    return []


def _shortest(code: float) -> str:
    """A spelling that `data.missing` matches with this very number."""
    spellings = (f"{code:.{digits}g}" for digits in range(7, 18))
    return next(each for each in spellings if code in (float(each), cells.in_single_precision(float(each))))


def ends_in_sum(table: pd.DataFrame) -> bool:
    """Whether the last row is the sum of the others in most columns of numbers."""
    columns = (
        values.to_numpy(float) for _, values in table.iloc[:, :_MOST_SUMMED].items() if values.dtype.kind in "fi"
    )
    sums = [_is_sum(each[-1], each[:-1]) for each in columns if len(each) and np.isfinite(each[-1])]
    return 2 * sum(sums) > len(sums)


def _is_sum(last: float, above: Values) -> bool:
    with np.errstate(all="ignore"):
        total = np.nansum(above) if np.isnan(total := above.sum()) else total
    return bool(last and math.isclose(total, last, rel_tol=1e-5) and (np.abs(above) > 0).sum() >= _FEWEST_SUMMED)


def mixed_units(grid: Grid, names: Sequence[str], suffixes: Sequence[str]) -> list[str]:
    """Columns from which different units are about to be dropped, as from 900 g and 1.2 kg."""
    if len(units := [each for each in suffixes if each.isalpha()]) < 2:
        return []
    found = np.array([grid.matches(rf"\PL*\d\s*{each}").any(0) for each in units])
    return [
        f'Column "{names[place]}" has {listing(np.array(units)[found[:, place]])} after its numbers, and they are '
        "only dropped. If they are different units or multipliers, the numbers are now wrong: convert them first."
        for place in np.flatnonzero(found.sum(0) > 1)[:1]
    ]


def labels(name: str, values: Values) -> Iterator[Note]:
    """Whole numbers that name the rows, or groups of them."""
    if len(values) < _FEWEST_ROWS or (values % 1).any() or TIME_NAMES.fullmatch(name):
        return
    distinct, steps = len(np.unique(values)), np.diff(values)
    named, in_blocks = bool(_LABEL_NAMES.fullmatch(name)), np.count_nonzero(steps) + 1 == distinct
    if distinct == len(values):
        ordered = (steps > 0).all() or (steps < 0).all()
        crowded = len(values) ** 2 / (2 * np.ptp(values)) > _CHANCE_REPEATS
        message = (
            f'Column "{name}" holds whole numbers that never repeat, and is used as an input. If it only numbers the '
            f"rows, leave it out with {as_argument('data.ignore', name)}"
        )
        yield Note("identifier", message, worrying=bool(named or ordered or crowded))
    elif 2 < distinct <= len(values) / 2 and (in_blocks or named):
        message = (
            f'Column "{name}" has {distinct:,} whole numbers that repeat{" in blocks" * bool(in_blocks)}, and is used '
            f"as a quantity. If they are labels, as of subjects or sites, set {as_argument('data.categories', name)}"
        )
        yield Note("labels_as_numbers", message)


def wrapped_longitudes(x: pd.DataFrame) -> Iterator[Note]:
    """Longitudes that lie close together on the globe, but at both ends of their range of numbers."""
    numbers = x.select_dtypes("number")
    for name, column in numbers.items():
        # A map's other coordinate can be a latitude, whatever the two are called.
        is_map = x.shape[1] == numbers.shape[1] == 2 and numbers.drop(columns=name).abs().max().iloc[0] <= 90
        if not ((is_map and column.min() < 0) or _LONGITUDE_NAMES.fullmatch(str(name))):
            continue
        values = np.unique(column.dropna().to_numpy(float))
        if len(values) < _FEWEST_ROWS or values[0] < -180 or values[-1] > (180 if values[0] < 0 else 360):
            continue
        gaps = np.diff(values)
        if gaps.max() > max(90, 4 * (360 - np.ptp(values))):
            line, cut = 180 if values[0] < 0 else 0, values[gaps.argmax() : gaps.argmax() + 2]
            change = "Add 360 to the negative ones" if line else f"Subtract 360 from those above {cut[0]:g}"
            message = (
                f'The longitudes in column "{name}" cross {line}°: none lies between {cut[0]:g} and {cut[1]:g}. The '
                f"model takes the two sides to be far apart, and a grid spans the gap. {change}, and train again."
            )
            yield Note("wrapped_longitudes", message, worrying=True)
