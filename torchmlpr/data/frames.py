"""The pandas side of `Columns`: DataFrames to arrays of numbers and back."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from torchmlpr.core.errors import InputError, Note, listing, unknown, warn_of
from torchmlpr.data import cells
from torchmlpr.data.columns import Column

_DAY = pd.Timedelta(days=1)


def as_frame(x: Any) -> pd.DataFrame:
    """A DataFrame whose column names are distinct strings."""
    frame = pd.DataFrame(x)
    has_names = isinstance(x, pd.DataFrame) or getattr(x, "name", None) is not None
    names = pd.Index([str(name) if has_names else f"x{name}" for name in frame.columns])
    if names.has_duplicates:
        raise InputError(f"More than one column is called {listing(names[names.duplicated()].unique())}.")
    return frame.set_axis(names, axis=1).reset_index(drop=True)


def pick(frame: pd.DataFrame, names: Sequence[str], name: str) -> pd.DataFrame:
    for wanted in names:
        if wanted not in frame.columns:
            others = [column for column in frame.columns if column not in names]
            raise InputError(f"{name} lacks a column that the model needs. {unknown('column', wanted, others)}")
    return frame[list(names)]


def describe(frame: pd.DataFrame) -> tuple[Column, ...]:
    return tuple(_describe(str(name), cells.typed(values)) for name, values in frame.items())


def _describe(name: str, values: pd.Series) -> Column:
    kind = cells.kind_of(values)
    if kind == "date":
        return Column(name, kind, origin=values.min().isoformat())
    return Column(name, kind, tuple(sorted(_labels(values).unique())) if kind == "category" else ())


def extend(frame: pd.DataFrame, columns: Sequence[Column]) -> tuple[Column, ...]:
    return tuple(
        replace(column, levels=(*column.levels, *unseen_levels(values, column))) if column.levels else column
        for (_, values), column in zip(frame.items(), columns, strict=True)
    )


def unseen_levels(values: pd.Series, column: Column) -> list[str]:
    return sorted(set(_labels(values)) - set(column.levels))


def _labels(values: pd.Series) -> pd.Series:
    """Each cell's level as text. An empty cell is a level of its own, and 4.0 is the level 4."""

    def label(value: object) -> str:
        return str(int(value)) if isinstance(value, float) and value.is_integer() else cells.tidy(str(value))

    return values.astype(object).map(label, na_action="ignore").astype(object).where(values.notna(), "")


def encode(frame: pd.DataFrame, columns: Sequence[Column]) -> NDArray[np.float64]:
    matrix = np.empty(frame.shape)
    for position, column in enumerate(columns):
        matrix[:, position] = _encode(frame.iloc[:, position], column)
    return matrix


def _encode(values: pd.Series, column: Column) -> NDArray[np.float64]:
    if column.kind == "category":
        codes = pd.Index(column.levels).get_indexer(pd.Index(_labels(values)))
        if (codes < 0).any():
            message = (
                f'Column "{column.name}" has categories that the model has not seen: '
                f"{listing(unseen_levels(values, column))}. They are predicted as a new, unknown category."
            )
            warn_of([Note("unseen_category", message, worrying=True)])
        return np.where(codes < 0, len(column.levels), codes).astype(np.float64)
    if values.isna().all():
        return np.full(len(values), np.nan)
    if isinstance(values.dtype, pd.CategoricalDtype):
        values = values.astype(object)
    values = cells.typed(values, kind=column.kind)
    if cells.kind_of(values) != column.kind:
        raise InputError(f'Column "{column.name}" held {column.kind}s in training, but now holds {values.dtype}.')
    if column.origin is not None:
        values = (values - pd.Timestamp(column.origin)) / _DAY
    return np.asarray(values.to_numpy(dtype=np.float64, na_value=np.nan), dtype=np.float64)


def decode(matrix: NDArray[np.float64], columns: Sequence[Column]) -> pd.DataFrame:
    return pd.DataFrame({column.name: _decode(matrix[:, i], column) for i, column in enumerate(columns)})


def _decode(values: NDArray[np.float64], column: Column) -> Any:
    if column.kind == "category":
        return pd.Categorical.from_codes(values.astype(int), categories=pd.Index(column.levels))
    if column.origin is not None:
        microseconds = np.rint(values * 86_400e6).astype("timedelta64[us]")
        return pd.Timestamp(column.origin).as_unit("us") + pd.Series(microseconds)
    return values
