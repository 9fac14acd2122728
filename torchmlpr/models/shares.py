"""Reading each rank's share of the rows so that all ranks mean the same by every column."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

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
        return [own[0].targets, own[0].flat, own[0].y_variance.shape[1]]

    columns = merged_columns(ranks, describe)
    targets, flat, widths = zip(*ranks.each(checked), strict=True)
    for rank, names in enumerate(targets):
        if list(names) != list(targets[0]):
            raise InputError(f"The target is {listing(targets[0])} on rank 0, but {listing(names)} on rank {rank}.")
    return replace(own[0], flat=all(flat), y_variance=own[0].y_variance.expand(-1, max(widths)))


def gathered(data: Observations, ranks: Ranks) -> Observations:
    return replace(data, x=ranks.gather(data.x), y=ranks.gather(data.y), y_variance=ranks.gather(data.y_variance))
