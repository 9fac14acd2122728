"""The quick way for columns that hold nothing unusual, which takes all of them in a few calls to Arrow."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from torchmlpr.data import dates
from torchmlpr.data.grid import TEXT, Grid, Mask, Numbers
from torchmlpr.data.spelling import GROUPED, MISSING, SAMPLE, Spelling

MARKS = sorted({"NaN", *(case(mark) for mark in MISSING for case in (str.lower, str.upper, str.title))})

_NUMBER = r"(?i)[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|inf(?:inity)?|nan)"


def column_of_numbers(values: pd.Series, spelling: Spelling) -> pd.Series | None:
    """`numbers` for one column of text."""
    found = numbers(Grid.of_frame(values.to_frame()), spelling) if values.dtype == "str" else {}
    return pd.Series(found[0], values.index, name=values.name) if found else None


def numbers(grid: Grid, spelling: Spelling) -> dict[int, NDArray[np.float64]]:
    """The columns that hold some numbers, and besides those only marks of an empty cell, by their places."""
    if not len(grid) or (spelling.decimal == "," and spelling.doubted):
        return {}
    # Arrow is slow to give up, so columns that begin with words are not tried, and the first rows are tried first.
    top = grid.rows(slice(4))
    wordy = ~top.matches(_NUMBER.replace(r"\.", "[.,]")) & ~top.where(lambda text: _are_marks(text, spelling))
    places = np.flatnonzero(~wordy.any(0))
    if len(grid) > 4 * SAMPLE:
        places = np.fromiter(_numbers_in(grid.rows(slice(SAMPLE)), places, spelling), np.intp)
    if not spelling.stated and spelling.decimal != ",":
        places = places[~_have_doubtful_points(grid.rows(slice(SAMPLE)).columns(places), spelling)]
    return {place: each for place, each in _numbers_in(grid, places, spelling).items() if not np.isnan(each).all()}


def _are_marks(text: pa.Array, spelling: Spelling) -> pa.Array:
    return pc.is_in(text, pa.array([*MARKS, *spelling.missing], TEXT))


def _numbers_in(grid: Grid, places: Numbers, spelling: Spelling) -> dict[int, NDArray[np.float64]]:
    text = grid.columns(places).flat()
    text = pc.if_else(_are_marks(text, spelling), None, text)
    if spelling.decimal == ",":  # a point then needs a closer look, so it is made no number
        text = pc.replace_substring(pc.replace_substring(text, ".", "?"), ",", ".")
    return _cast(text, places)


def _cast(text: pa.Array, places: Numbers) -> dict[int, NDArray[np.float64]]:
    """All these columns in one call, or if any holds text, those that do not."""
    try:
        values = text.cast(pa.float64()).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        fits = np.asarray(pc.match_substring_regex(text, f"^(?:{_NUMBER})$").fill_null(True)).reshape(len(places), -1)
        kept = fits.all(1)
        return {} if kept.all() else _cast(text.filter(kept.repeat(fits.shape[1])), places[kept])
    return dict(zip(places.tolist(), values.reshape(len(places), -1), strict=True)) if len(places) else {}


def _have_doubtful_points(head: Grid, spelling: Spelling) -> Mask:
    """The columns in which a point may group thousands, or part a month from a year."""

    def all_match(pattern: str, among: Any) -> Mask:
        among = among.copy()
        for rows in (slice(4), slice(None)):  # most columns fail on their first rows
            among[among] = (head.rows(rows).columns(among).matches(pattern) | empty[rows, among]).all(0)
        return among

    text, shape = head.flat(), head.places.shape
    empty, dotted = (
        np.reshape(each, shape, order="F") for each in (_are_marks(text, spelling), pc.match_substring(text, "."))
    )
    some, every = (dotted & ~empty).any(0), (dotted | empty).all(0)
    grouped = all_match(r"[^.]*|-?[1-9]\d{0,2}\.\d{3}", some & (spelling.doubted | ~every))
    if not spelling.doubted:
        grouped[grouped] = np.all([head.columns(grouped).matches(each).any(0) for each in GROUPED], axis=0)
    return grouped | all_match(dates.DOTTED_MONTH, some & every)
