"""Writing a table as CSV, so that a spreadsheet takes its text as text."""

from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from torchmlpr.core.errors import InputError
from torchmlpr.core.files import write_atomically
from torchmlpr.data.cells import as_text, kind_of

_FORMULA = r"^(?![-+]?[\d.,]*(?:[eE][-+]?\d+)?$)(?=[-+=@\t\r])"  # what a spreadsheet would run; numbers are not


def spare_input(path: str | None, out: Path, names: Iterable[str]) -> None:
    for result in (out / name for name in names):
        if path is not None and result.exists() and Path(path).exists() and result.samefile(path):
            raise InputError(f'"{result}" is the input, and would be overwritten. Choose another out=.')


def write_csv(path: Path, table: pd.DataFrame) -> None:
    header = table.columns.astype(str).str.replace(_FORMULA, "'", regex=True).tolist()
    cells = pd.DataFrame({position: _written(values) for position, (_, values) in enumerate(table.items())})
    write_atomically(path, cells.to_csv(index=False, header=header, lineterminator="\n").encode())


def _written(values: pd.Series) -> pd.Series:
    if kind_of(values) == "category":
        return as_text(values).str.replace(_FORMULA, "'", regex=True)
    return as_text(values) if kind_of(values) == "date" or (values.dropna() % 1 == 0).all() else values


def beside(table: pd.DataFrame, added: pd.DataFrame) -> pd.DataFrame:
    """The user's columns, then ours. One of theirs that has a name of ours gets `_input` after it."""
    renamed = table.rename(columns={name: f"{name}_input" for name in added.columns})
    return pd.concat([renamed.reset_index(drop=True), added.reset_index(drop=True)], axis=1)
