"""From a user's table to a forecaster's encoded rows, and from its training rows to the future ones."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from torchmlpr.core.arrays import without_tensors
from torchmlpr.core.checks import LARGEST, as_matrix, require_finite
from torchmlpr.core.errors import InputError, Note, unknown, warn_of
from torchmlpr.core.text import listing
from torchmlpr.data import cells, digit_dates, frames
from torchmlpr.data.columns import Column, Columns
from torchmlpr.data.gaps import count_gaps
from torchmlpr.data.steps import continuation
from torchmlpr.models.auto import layout
from torchmlpr.models.forecast import covariates
from torchmlpr.models.forecast.batch import Table
from torchmlpr.models.forecast.design import Design, series_codes
from torchmlpr.models.observations import Observations, require_same_order, row_labels

UNUSABLE = "has no values, or one that is infinite or too large"
_MOST_FUTURE_ROWS = 10_000_000


def column_name(name: Any, argument: str) -> str | None:
    if not isinstance(name, str | None):
        raise InputError(
            f'{argument} must be the name of a column of x, as in {argument}="...", not a {type(name).__name__}.'
        )
    return name


def as_table(x: Any, columns: Columns | None = None) -> pd.DataFrame:
    """What has no column names takes those of the training rows."""
    frame = frames.as_frame(x if hasattr(x, "iloc") or isinstance(x, pd.Index) else without_tensors(x))
    is_unnamed = columns is not None and not hasattr(x, "columns") and frame.shape[1] == len(columns)
    return frame.set_axis(columns.names, axis=1) if columns is not None and is_unnamed else frame


def describe(frame: pd.DataFrame, time: str | None, series: str | None) -> Columns:
    """The columns, with the series as a category, and a time such as 202401 as a date."""
    for argument, name in (("time", time), ("series", series)):
        if name is not None and name not in frame.columns:
            hint = " If the times are the index, call reset_index() first." * (argument == "time")
            raise InputError(f"{argument} must name a column of x. {unknown('column', name, frame.columns)}{hint}")
    if frame.empty:
        raise InputError("x has no rows." if frame.shape[1] else "x has no columns. It needs one with the times.")
    items = list(layout.describe(frame, series))
    column = items[place := roles_of(Columns(tuple(items)), time, series)[0]]
    if column.kind == "category":
        raise InputError(
            f'The time, column "{column.name}", must hold dates or numbers. Convert it with pandas.to_datetime.'
        )
    if column.kind == "number" and (digits := digit_dates.format_of(values := cells.typed(frame[column.name]))):
        items[place] = Column(column.name, "date", (), digit_dates.read(values, digits).min().isoformat(), "", digits)
    return Columns(tuple(items), named=True)


def roles_of(columns: Columns, time: str | None, series: str | None) -> tuple[int, int | None]:
    """The positions of the time and of the series. By default the time is the only date, or the only column."""
    others = [each for each in columns if each.name != series]
    candidates = (
        [time] if time is not None else [each.name for each in others if each.kind == "date" or len(others) == 1]
    )
    if len(candidates) != 1 or candidates == [series]:
        raise InputError(
            f'Say which column is the time, with time="NAME". There are {listing(each.name for each in others)}.'
        )
    return columns.names.index(candidates[0]), None if series is None else columns.names.index(series)


def observations(
    columns: Columns, roles: tuple[int, int | None], x: Any, y: Any, *, is_update: bool
) -> tuple[Observations, list[Note]]:
    """The rows that have a value. A fit to many series leaves out any that has a value which cannot be used."""
    require_same_order(x, y)
    frame, series, values = as_table(x, columns), roles[1], as_matrix(y, "y").detach().cpu()
    if (count := values.shape[1]) != 1:
        raise InputError(f"A Forecaster takes one target, and y has {count}. Put them in one column, as series.")
    data = Observations.read(columns, frame, _stand_in(y, len(values)), None, positive=False, gaps=True)
    _require_cells(data.x, columns, [each for each in roles if each is not None], row_labels(x), "needs a value")
    codes, is_empty = series_codes(data.x, series), values[:, 0].isnan()
    is_kept = ~is_empty & ~torch.isin(codes, codes[values[:, 0].abs() > LARGEST[torch.float64]])
    if is_update or not is_kept.any():
        require_finite(values, "y", data.targets, gaps=True)
    if not is_update and not is_kept.any():
        raise InputError("y has no values.")
    notes = []
    if is_empty.any():
        notes.append(Note("no_target", f"Rows without a target count as gaps. There are {is_empty.sum():,}."))
    if series is not None and not is_update and len(lost := np.setdiff1d(codes, codes[is_kept])):
        notes.append(failed_series([columns[series].levels[code] for code in lost], UNUSABLE))
    if gappy := [columns[j].name for j in data.x[is_kept].isnan().any(0).nonzero()[:, 0].tolist()]:
        notes.append(Note("filled", f"Empty cells of {listing(gappy)} were filled in between their neighbours."))
    return replace(data, y=values).take(is_kept), notes


def with_gaps_filled(x: pd.DataFrame, training: pd.DataFrame, time: str | None, series: str | None) -> pd.DataFrame:
    """Held-out rows with their covariates filled in as training's are, so that they can be scored."""
    if not (gappy := count_gaps(x)):
        return x
    columns = describe(both := pd.concat([training[x.columns], x], ignore_index=True), time, series)
    encoded, roles = columns.encode(both, gaps=True), roles_of(columns, time, series)
    filled = columns.decode(covariates.filled(encoded, roles[0], series_codes(encoded, roles[1])))[len(training) :]
    return x.assign(**{name: filled[name].to_numpy() for name in gappy})


def resent(old: Tensor, new: Tensor, design: Design) -> list[Note]:
    keys = [design.time] if design.series is None else [design.time, design.series]
    known, sent = (pd.MultiIndex.from_arrays(list(each[:, keys].T.cpu().numpy())) for each in (old, new))
    count = int(sent.isin(known).sum())
    message = (
        f"The model already had a row at the time of {count:,} of these, and now counts both. To "
        "correct a value, call condition with the whole table."
    )
    return [Note("resent_rows", message, worrying=True)] * bool(count)


def _stand_in(y: Any, rows: int) -> Any:
    """Zeros with y's name and shape, since its own empty cells are gaps and no error."""
    if hasattr(y, "iloc"):
        return y.notna().reset_index(drop=True) * 0.0
    return np.zeros(rows if np.ndim(without_tensors(y)) == 1 else (rows, 1))


def failed_series(names: list[str], why: str) -> Note:
    message = f"Not fitted, because each {why}: the series {listing(names, most=20)}. The others are not affected."
    return Note("failed_series", message, worrying=True)


def _require_cells(x: Tensor, columns: Columns, needed: list[int], labels: Any, why: str) -> None:
    for j in needed:
        levels = columns[j].levels
        if (is_empty := x[:, j] == levels.index("") if "" in levels else x[:, j].isnan()).any():
            row = int(is_empty.int().argmax())
            raise InputError(
                f'Column "{columns[j].name}", row {row if labels is None else labels[row]} is empty, but {why}.'
            )


def covariate_names(design: Design, columns: Columns) -> list[str]:
    return list(dict.fromkeys(columns[each.column].name for each in design.terms))


def new_rows(table: Table, x: Any) -> Tensor:
    """Encoded. Each series that training did not have gets a code of its own."""
    design, columns, frame = table.design, table.columns, as_table(x, table.columns)
    has = {cells.tidy(name).casefold() for name in frame.columns}
    if lacking := [name for name in covariate_names(design, columns) if cells.tidy(name).casefold() not in has]:
        raise InputError(
            f"The forecast depends on {listing(lacking)}, whose future values x lacks. Add them as columns, or fit "
            "again without them."
        )
    used = design.columns
    own = Columns(tuple(columns[j] for j in used), named=True)
    if design.series is not None:
        own = layout.expecting(own, frame, used.index(design.series))
    encoded = own.encode(frame, gaps=True).to(table.x)
    numbers = [place for place, j in enumerate(used) if j == design.series or not columns[j].levels]
    _require_cells(encoded, own, numbers, row_labels(x), "a forecast needs its value")
    (rows := encoded.new_zeros(len(frame), len(columns)))[:, used] = encoded
    if design.series is not None:
        warn_of(_new_series(table, rows, own[used.index(design.series)]))
    warn_of(_far_covariates(table, rows))
    return rows


def _far_covariates(table: Table, rows: Tensor) -> Iterator[Note]:
    """Those with a value further outside the training range than that range is wide."""
    for j in (each.column for each in table.design.terms if each.level is None):
        low, high = table.x[:, j].aminmax()
        if len(far := rows[(rows[:, j] < 2 * low - high) | (rows[:, j] > 2 * high - low), j]):
            message = (
                f'"{table.columns[j].name}" is {far[0]:.6g} in some row, far outside its training range of '
                f"{low:.6g} to {high:.6g}. The band does not allow for that. Check its units."
            )
            yield Note("far_covariate", message, worrying=True)


def _new_series(table: Table, rows: Tensor, column: Column) -> Iterator[Note]:
    codes = series_codes(rows, table.design.series).unique()
    if new := [
        column.levels[code] for code in codes[table.lengths[codes.clamp_max(len(table.lengths) - 1)] == 0].tolist()
    ]:
        message = (
            f"The series {listing(new)} had no training rows, so each is forecast as a typical one of unknown level."
        )
        yield Note("new_series", message, worrying=True)


def future(table: Table, count: int) -> pd.DataFrame:
    """The next times of each series, with its name."""
    design, codes = table.design, table.codes.cpu().numpy()
    if count * len(present := np.unique(codes)) > _MOST_FUTURE_ROWS:
        raise InputError(f"That makes {count * len(present):,} rows, and the most is {_MOST_FUTURE_ROWS:,}.")
    column = table.columns[design.time]
    times = frames.as_written(
        Columns((column,)).decode(table.x[:, [design.time]]), [replace(column, digits=None)]
    ).iloc[:, 0]
    times = times.astype("int64") if column.kind == "number" and not (times % 1).any() else times
    after, known, parts = continuation(times, design.clock.step), dict[bytes, pd.Series](), []
    for _, own in times.groupby(codes):
        key = table.x[own.index.to_numpy().copy(), design.time].cpu().numpy().tobytes()  # most series share their times
        parts.append(known[key] if key in known else known.setdefault(key, after(own, count)))
    frame = frames.as_written(pd.concat(parts, ignore_index=True).to_frame(), [column])
    if design.series is not None:
        names = table.columns[design.series]
        frame.insert(int(design.series > design.time), names.name, _labels(names)[present.repeat(count)])
    frame.attrs = {}
    return frame


def _labels(column: Column) -> np.ndarray:
    """As numbers, if that is how they are all written, so that the rows can be joined with the user's own."""
    labels = pd.Series(column.levels)
    return (labels.astype("int64") if labels.str.fullmatch(r"0|-?[1-9]\d{0,17}").all() else labels).to_numpy()
