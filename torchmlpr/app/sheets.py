"""Writing a table as CSV, so that a spreadsheet takes its text as text."""

from collections.abc import Iterable
from pathlib import Path

import pandas as pd
import pyarrow

from torchmlpr.core.errors import InputError
from torchmlpr.core.files import write_atomically
from torchmlpr.data.cells import as_text

_FORMULA, _NUMBER = r"[-+=@\t\r]", r"[-+]?[\d.,]*(?:[eE][-+]?\d+)?"  # a spreadsheet runs the first, unless the second


def spare_input(path: str | None, out: Path, names: Iterable[str]) -> None:
    for result in (out / name for name in names):
        if path is not None and result.exists() and Path(path).exists() and result.samefile(path):
            raise InputError(f'"{result}" is the input, and would be overwritten. Choose another out=.')


def write_csv(path: Path, table: pd.DataFrame) -> None:
    header = _inert(table.columns.astype(str).to_series()).tolist()
    cells = pd.DataFrame({position: _written(values) for position, (_, values) in enumerate(table.items())})
    texts = [pd.Series(header), *(cells[j] for j, kind in enumerate(table.dtypes) if kind.kind != "f")]
    if any(text.str.match(f"'{_FORMULA}").any() for text in texts):
        print(f"Note: in {path.name}, text that a spreadsheet would run as a formula has an apostrophe before it.")
    write_atomically(path, cells.to_csv(index=False, header=header, lineterminator="\n").encode())


def _written(values: pd.Series) -> pd.Series:
    if not pd.api.types.is_float_dtype(values):
        return _inert(as_text(values))
    digits = pyarrow.array(values).cast(pyarrow.string())  # exact, and far quicker than Python's own
    return pd.Series(digits, values.index, dtype=str)


def _inert(text: pd.Series) -> pd.Series:
    return text.mask(text.str.match(_FORMULA) & ~text.str.fullmatch(_NUMBER), "'" + text)


def beside(table: pd.DataFrame, added: pd.DataFrame) -> pd.DataFrame:
    """The user's columns, then ours. One of theirs that has a name of ours gets `_input` after it."""
    renamed = table.rename(columns={name: f"{name}_input" for name in added.columns})
    return pd.concat([renamed.reset_index(drop=True), added.reset_index(drop=True)], axis=1)
