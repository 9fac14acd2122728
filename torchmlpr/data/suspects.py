"""Columns of numbers that probably mean something else than a quantity. They are used as they are, with a note."""

import re
from collections.abc import Iterator

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from torchmlpr.core.errors import Note
from torchmlpr.core.text import as_argument, counted

TIME_NAMES = re.compile(r"(t|time|date|year|quarter|month|week|day|hour|period)s?([ _.(].*)?", re.IGNORECASE)

_LABEL_NAMES = re.compile(r".*(id|no\.?|nr|number|code|key)|subject|patient|site|store|shop|batch|plot", re.IGNORECASE)
_LONGITUDE_NAMES = re.compile(r"(.*[ _.]|decimal)?(lon|lng|long|longitude)([ _.(].*)?", re.IGNORECASE)
_FEWEST_ROWS = 10
_MOST_CODES = 3  # at each end of a column's range
_FAR = 10  # times the usual step between a column's values
_CHANCE_REPEATS = 3  # so many would be expected of measurements, for their absence to be telling

Values = NDArray[np.float64]


def missing_value_codes(name: str, values: Values) -> Iterator[Note]:
    """Values that repeat, far from all others, as -999 does where it marks a gap."""
    distinct, counts = np.unique(values, return_counts=True)
    codes = [
        *_far_and_repeated(distinct, counts),
        *(-each for each in _far_and_repeated(-distinct[::-1], counts[::-1])),
    ]
    if codes:
        marks, rest = ",".join(f"{code:.15g}" for code in codes), distinct[~np.isin(distinct, codes)]
        message = (
            f'Column "{name}" has {marks.replace(",", " or ")} in {counted(int(np.isin(values, codes).sum()), "row")}, '
            f"far from its other values, which lie from {rest[0]:g} to {rest[-1]:g}. That is taken as a measurement. "
            f"If it marks a gap, set {as_argument('data.missing', f'[{marks}]')}"
        )
        yield Note("missing_code", message, worrying=True)


def _far_and_repeated(distinct: Values, counts: NDArray[np.intp]) -> list[float]:
    """Among the lowest of these sorted values."""
    for cut in range(min(_MOST_CODES, len(distinct) - 4), 0, -1):
        rest, gap = distinct[cut:], distinct[cut] - distinct[cut - 1]
        if counts[:cut].min() > 1 and gap > _FAR * np.median(np.diff(rest)):
            low, high = np.quantile(rest, [0.25, 0.75])
            if gap > (high - low) * (0.5 if counts[:cut].min() > 2 else 2):
                return list(distinct[:cut])
    return []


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
        if not (is_map or _LONGITUDE_NAMES.fullmatch(str(name))):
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
