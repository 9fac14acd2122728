"""Agreeing on the columns of a table whose rows are shared among ranks."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from datetime import datetime

from torchmlpr.core.errors import InputError
from torchmlpr.core.ranks import Ranks
from torchmlpr.core.text import listing
from torchmlpr.data.columns import Column, Columns


def merged_columns(ranks: Ranks, describe: Callable[[], Columns]) -> Columns:
    """The columns that one process would have found in all shares together: every level, the earliest date."""
    shares = [Columns.from_json(each) for each in ranks.each(lambda: asdict(describe()))]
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
