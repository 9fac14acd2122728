"""Reading each rank's share of the rows so that all ranks mean the same by every column."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any

from torchmlpr.core.errors import InputError, listing
from torchmlpr.core.ranks import Ranks
from torchmlpr.data.columns import Column, Columns
from torchmlpr.models.observations import Observations


def read_shares(ranks: Ranks, describe: Callable[[], Columns], read: Callable[[Columns], Observations]) -> Observations:
    """This rank's rows, in columns that all ranks agree on. Bad input on one rank is an error on all."""
    own: list[Observations] = []

    def checked() -> list[Any]:
        own.append(read(columns))
        return [own[0].targets, own[0].flat, own[0].y_variance.shape[1]]

    columns = merged_columns([Columns.from_json(each) for each in ranks.each(lambda: describe().to_json())])
    targets, flat, widths = zip(*ranks.each(checked), strict=True)
    for rank, names in enumerate(targets):
        if list(names) != list(targets[0]):
            raise InputError(f"The target is {listing(targets[0])} on rank 0, but {listing(names)} on rank {rank}.")
    return replace(own[0], flat=all(flat), y_variance=own[0].y_variance.expand(-1, max(widths)))


def gathered(data: Observations, ranks: Ranks) -> Observations:
    return replace(data, x=ranks.gather(data.x), y=ranks.gather(data.y), y_variance=ranks.gather(data.y_variance))


def merged_columns(shares: Sequence[Columns]) -> Columns:
    """The columns that one process would have found in all shares together: every level, the earliest date."""
    first = shares[0]
    for rank, share in enumerate(shares):
        if sorted(share.names) != sorted(first.names):
            odd = sorted(set(share.names) ^ set(first.names))
            raise InputError(f"Ranks 0 and {rank} have different columns: only one of them has {listing(odd)}.")
    by_name = [dict(zip(share.names, share, strict=True)) for share in shares]
    return Columns(tuple(_merged([share[name] for share in by_name]) for name in first.names), first.named)


def _merged(versions: Sequence[Column]) -> Column:
    first = versions[0]
    for rank, column in enumerate(versions):
        if column.kind != first.kind:
            raise InputError(f'Column "{first.name}" holds {first.kind}s on rank 0 but {column.kind}s on rank {rank}.')
    origins = [column.origin for column in versions if column.origin]
    # Levels that all ranks already knew keep their codes, as after a warm start.
    levels = [column.levels for column in versions]
    agreed = first.levels if len(set(levels)) == 1 else tuple(sorted(set().union(*levels)))
    return replace(first, levels=agreed, origin=min(origins, key=datetime.fromisoformat, default=None))
