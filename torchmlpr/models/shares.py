"""Reading each rank's share of the rows so that all ranks mean the same by every column."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch

from torchmlpr.core.errors import InputError
from torchmlpr.core.ranks import Ranks
from torchmlpr.core.text import listing
from torchmlpr.data.columns import Columns
from torchmlpr.data.merging import merged_columns
from torchmlpr.models.observations import Observations


def read_shares(ranks: Ranks, describe: Callable[[], Columns], read: Callable[[Columns], Observations]) -> Observations:
    """This rank's rows, in columns that all ranks agree on. Bad input on one rank is an error on all."""
    own: list[Observations] = []

    def checked() -> list[Any]:
        own.append(read(columns))
        given = {name: values.shape[1] for name, values in own[0].given.items()}
        return [own[0].targets, own[0].flat, own[0].y_variance.shape[1], given]

    columns = merged_columns(ranks, describe)
    targets, flat, widths, given = zip(*ranks.each(checked), strict=True)
    for rank, names in enumerate(targets):
        if list(names) != list(targets[0]):
            raise InputError(f"The target is {listing(targets[0])} on rank 0, but {listing(names)} on rank {rank}.")
    data, further = own[0], {}
    for name in sorted(set().union(*given)):
        if name != "censored" and not all(name in each for each in given):
            raise InputError(f"{name} must be given on all ranks or on none.")
        values = data.given.get(name, torch.zeros_like(data.y[:, :1]))
        further[name] = values.expand(-1, max(each.get(name, 1) for each in given))
    return replace(data, flat=all(flat), y_variance=data.y_variance.expand(-1, max(widths)), given=further)


def gathered(data: Observations, ranks: Ranks) -> Observations:
    return data.mapped(ranks.gather)
