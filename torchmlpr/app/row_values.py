"""The columns that say more about each row's target: its exposure, its trials, and whether it is censored."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
import torch

from torchmlpr.core.errors import InputError
from torchmlpr.core.labels import Classes, read_order
from torchmlpr.core.text import listing
from torchmlpr.data.cells import as_text, kind_of
from torchmlpr.models.observations import require_row_values

ROLES = {"exposure": "the exposure", "trials": "the trials", "censored": "the censoring", "event": "the event"}
SIZES = ("exposure", "trials")

_ANSWERS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}


def read(table: pd.DataFrame, columns: Mapping[str, str]) -> dict[str, pd.Series]:
    """By the names that `fit` knows, from the column that each key of `ROLES` names. No cell may be empty."""
    if "censored" in columns and "event" in columns:
        raise InputError("data.censored and data.event are two ways to say the same. Set one of them.")
    found = {}
    for key, name in columns.items():
        values = table[name]
        if kind_of(values) != "number":
            values = values.astype(str).str.casefold().map(_ANSWERS if key not in SIZES else {}).astype(float)
        if (wrong := values.isna() | (~values.isin([0, 1]) & (key == "event"))).any():
            needs = "1 or true where the event was seen, and 0 or false where not" if key == "event" else "a number"
            cell = f'Column "{name}", row {wrong.idxmax()} is "{as_text(table[name][wrong]).iloc[0]}"'
            advice = " If it is coded as in R, with 1 for censored and 2 for an event, subtract 1."
            raise InputError(f"{cell}, but data.{key} needs {needs}." + advice * (set(values) == {1, 2}))
        role, values = ("censored", 1 - values) if key == "event" else (key, values)
        require_row_values(
            role, torch.tensor(values.to_numpy(float))[:, None], label=f'Column "{name}"', rows=table.index
        )
        found[role] = values
    return found


def order_of(setting: Any, target: pd.Series) -> Classes | None:
    """The classes that a setting lists, as the target spells them."""
    if setting is None:
        return None
    asked = setting.split(",") if isinstance(setting, str) else setting if isinstance(setting, list) else [setting]
    labels = {str(label).casefold(): label for label in target.unique()} | {
        str(label): label for label in target.unique()
    }
    order = read_order([labels.get(name, labels.get(name.casefold(), name)) for name in map(str, asked)])
    if (unlisted := ~target.isin(order or ())).any():
        cell = f'Column "{target.name}", row {unlisted.idxmax()} is "{target[unlisted].iloc[0]}"'
        raise InputError(f"{cell}, which is not in the order {listing(order or ())}.")
    return order
