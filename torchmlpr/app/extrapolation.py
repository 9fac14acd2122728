"""Values to predict at that lie far outside the training range."""

import math
from collections.abc import Iterator

import pandas as pd
import torch
from torch import Tensor

from torchmlpr.core.text import counted
from torchmlpr.data.cells import as_text
from torchmlpr.data.columns import Columns


def suspect_units(columns: Columns, training: Tensor, x: pd.DataFrame) -> Iterator[str]:
    """Columns with a value further outside the training range than that range is wide."""
    if not len(training):
        return
    ends = torch.stack([training.nan_to_num(math.inf).amin(0), training.nan_to_num(-math.inf).amax(0)]).cpu()
    for position, column in enumerate(columns):
        if column.kind != "category":
            own, (low, high) = Columns((column,), named=True), ends[:, position]
            values = own.encode(x[[column.name]], gaps=True)[:, 0]
            if (far := (values < 2 * low - high) | (values > 2 * high - low)).any():
                first, seen = int(far.int().argmax()), as_text(own.decode(ends[:, [position]]).iloc[:, 0])
                yield (
                    f'In {counted(int(far.sum()), "row")}, "{column.name}" is far outside its training range of '
                    f"{seen.iloc[0]} to {seen.iloc[1]}, as with {as_text(x[column.name].iloc[[first]]).iloc[0]} in "
                    f"row {x.index[first]}. Check its units."
                )
