"""`train` under torchrun: every rank reads and fits its share, and the first alone writes the run."""

import io
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path

import pandas as pd
from torch import distributed

from torchmlpr.core.errors import InputError
from torchmlpr.core.ranks import Ranks
from torchmlpr.core.text import listing


class ShareDone(Exception):
    """A later rank has done its part of the fit, and leaves the rest of the run to the first."""


def joined(read: Callable[[], pd.DataFrame], ranks: Ranks) -> pd.DataFrame:
    """The rows that all ranks have read, in order, so that each can hold out the same ones as one process would."""
    if ranks.size == 1:
        return read()
    own: list[pd.DataFrame] = []

    def names() -> list[str]:
        own.append(read())
        return list(own[0].columns)

    everyones = ranks.each(names)
    if odd := {name for each in everyones for name in set(each) ^ set(everyones[0])}:
        raise InputError(f"The files do not all have the same columns: only some have {listing(sorted(odd))}.")
    shares = [pd.read_parquet(io.BytesIO(part)) for part in ranks.messages(own[0].to_parquet())]
    shares = [share for share in shares if len(share)] or shares
    table = pd.concat(shares, ignore_index=True)
    return table.set_axis(table.index + (shares[0].index[0] if len(table) else 0))


@contextmanager
def as_a_rank(device: str) -> Iterator[Path | None]:
    """Join the other ranks. A later rank prints only errors, and gets a folder to use in place of the run's."""
    ranks = Ranks.world(device)
    try:
        if ranks.rank == 0:
            yield None
        else:
            with tempfile.TemporaryDirectory() as folder, Path(os.devnull).open("w") as void, redirect_stdout(void):
                yield Path(folder)
    finally:
        distributed.destroy_process_group()
