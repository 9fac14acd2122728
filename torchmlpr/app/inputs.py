"""From the `data` settings to inputs and targets, with an account of what was used and what was left out."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from torchmlpr.core.errors import InputError, counted, listing
from torchmlpr.data import tables
from torchmlpr.data.builtin import load_dataset
from torchmlpr.data.cells import Spelling, kind_of
from torchmlpr.data.columns import Kind
from torchmlpr.data.gaps import count_gaps

Settings = Mapping[str, Any]

_ROW_NUMBER_NAMES = re.compile(r"column1|unnamed: 0|id|index|idx|row ?_?(names?|id)?|no\.?|#", re.IGNORECASE)
_FEWEST_ROWS_FOR_IDENTIFIER = 10


@dataclass(frozen=True)
class Inputs:
    """The rows that have a target, indexed by their row in the file. `x` may still have empty cells."""

    source: str
    credit: str | None
    x: pd.DataFrame
    y: pd.DataFrame
    y_variance: pd.Series | None
    split_by: pd.Series | None
    whole: pd.DataFrame  # the same rows with all the file's columns, as they are spelt
    spelling: Spelling
    account: list[str]


def read_file(data: Settings) -> tuple[pd.DataFrame, Spelling]:
    text = tables.read_cells(data["path"], sep=data["sep"], header=data["header"], encoding=data["encoding"])
    return text, tables.spelling_of(text, data["decimal"], data["dayfirst"], data["missing"] or ())


def read_inputs(data: Settings, split: Settings) -> Inputs:
    if data["path"] is not None:
        (raw, spelling), source, credit = read_file(data), Path(data["path"]).name, None
        taken = _named(raw, data["y_variance"]) + _named(raw, data["ignore"]) + _named(raw, split.get("column"))
        usual: tuple[str, ...] = tuple(name for name in raw.columns if name not in taken)[-1:]
    elif data["name"] is not None:
        dataset, spelling, source = load_dataset(data["name"]), Spelling(), data["name"]
        raw, usual, credit = dataset.table, dataset.targets, dataset.credit
    else:
        raise InputError("Say which table to use: data.path=FILE.csv, or a built-in one such as experiment=co2.")

    targets, variance = _named(raw, data["target"]) or list(usual), _named(raw, data["y_variance"])[:1]
    split_by, chosen = _named(raw, split.get("column"))[:1], _named(raw, data["features"])
    if both := set(chosen + variance + split_by) & set(targets):
        raise InputError(f"Column {listing(both)} is the target, so it cannot also be an input, a variance or a split.")
    reasons = dict.fromkeys(split_by if split["name"] == "group" and not chosen else (), "it groups the rows")
    reasons |= dict.fromkeys(variance, "it holds known variances") | dict.fromkeys(
        _named(raw, data["ignore"]), "ignored"
    )
    features = [name for name in chosen or raw.columns if name not in targets and name not in reasons]
    kinds: dict[str, Kind] = dict.fromkeys(_named(raw, data["categories"]), "category")
    if split["name"] == "group":
        kinds |= {name: "category" for name in split_by if name not in features + targets}
    table = tables.convert(raw[list(dict.fromkeys(features + targets + variance + split_by))], spelling, kinds)

    for name in targets + variance:
        if kind_of(table[name]) != "number":
            raise InputError(
                f'Column "{name}" holds {"dates" if kind_of(table[name]) == "date" else "text"}, but a model needs '
                "numbers. Choose the column to predict with data.target=NAME."
            )
    used = table.dropna(subset=targets)
    if used.empty:
        raise InputError(f"No row has a value for the target {listing(targets)}.")
    reasons |= {name: why for name in features if (why := _useless(table[name], used[name], asked=bool(chosen)))}
    features = [name for name in features if name not in reasons]
    if not features:
        raise InputError(f"No column is left to predict {listing(targets)} from. {_left_out(reasons)}".strip())
    without_target, used = len(table) - len(used), used.dropna(subset=features, how="all")
    require_usable(used, complete=variance + split_by)
    if variance and (negative := used[variance[0]] < 0).any():
        raise InputError(f'Column "{variance[0]}", row {negative.idxmax()} is negative, which no variance can be.')

    account = [
        f"Read {source}: {counted(len(used), 'row')} used"
        + f", {without_target:,} left out for lack of a target" * bool(without_target)
        + f", {len(table) - without_target - len(used):,} for lack of any input"
        * (len(table) > without_target + len(used))
        + ".",
        f"Target: {', '.join(targets)}"
        + " (the last column; set data.target for another)" * (not data["target"] and not credit),
        f"Inputs: {', '.join(_described(used[name]) for name in features)}",
        *filter(None, [_left_out(reasons), describe_gaps(used[features])]),
    ]
    extras = (used[names[0]] if names else None for names in (variance, split_by))
    return Inputs(
        source,
        credit,
        used[features],
        used[targets],
        next(extras),
        next(extras),
        raw.loc[used.index],
        spelling,
        account,
    )


def _named(table: pd.DataFrame, setting: Any) -> list[str]:
    """The columns that a setting names: one, a list, or several with commas between."""
    if isinstance(setting, str) and setting not in table.columns:
        setting = [part for part in setting.split(",") if part]
    names = [] if setting is None else setting if isinstance(setting, list) else [setting]
    return list(dict.fromkeys(tables.find_column(table, name) for name in names))


def _useless(everywhere: pd.Series, used: pd.Series, *, asked: bool) -> str | None:
    if used.isna().all():
        return "empty"
    if asked or len(used) < _FEWEST_ROWS_FOR_IDENTIFIER or kind_of(used) == "date":
        return None
    if kind_of(used) == "category":
        return "an identifier" if used.dropna().is_unique and used.count() >= _FEWEST_ROWS_FOR_IDENTIFIER else None
    counts_rows = _ROW_NUMBER_NAMES.fullmatch(str(used.name)) and (everywhere.diff().iloc[1:] == 1).all()
    return "row numbers" if counts_rows else None


def _left_out(reasons: Mapping[str, str]) -> str:
    return f"Not inputs: {', '.join(f'{name} ({why})' for name, why in reasons.items())}" if reasons else ""


def _described(values: pd.Series) -> str:
    details = {"number": "", "date": " (dates)", "category": f" ({counted(values.nunique(dropna=False), 'level')})"}
    return f"{values.name}{details[kind_of(values)]}"


def require_usable(table: pd.DataFrame, complete: list[str]) -> None:
    """Refuse infinite cells, and empty ones in the `complete` columns, by their row in the file."""
    for name, values in table.items():
        if kind_of(values) == "number" and (infinite := np.isinf(values.astype(float))).any():
            raise InputError(
                f'Column "{name}", row {values.index[infinite][0]} is infinite. Correct or empty the cell.'
            )
        if name in complete and values.isna().any():
            raise InputError(f'Column "{name}", row {values.index[values.isna()][0]} is empty, but needs a value.')


def describe_gaps(x: pd.DataFrame) -> str:
    gaps = ", ".join(f"{count:,} in {name}" for name, count in count_gaps(x).items())
    return gaps and f"Empty cells filled with the training median, without widening the error bars: {gaps}"
