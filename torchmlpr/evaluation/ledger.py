"""Counting how often each test set was scored (a look). Hashes of its rows identify a test set.

A ledger is a folder with one numbered JSON file for each look. Parallel runs take turns, by the folder's lock.
"""

import hashlib
import json
import re
import time
from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from torchmlpr.core import checksums
from torchmlpr.core.files import locked, remove_partials, write_atomically

_ENTRY = re.compile(r"[0-9]{6,}\.json")
_SAME_SET = 0.5  # a look counts against a test set if it saw more than this share of its rows


def fingerprints(text: pd.DataFrame) -> list[str]:
    """A hash of each row's cells that ignores the columns' names and order."""
    return [hashlib.sha256(json.dumps(sorted(row)).encode()).hexdigest()[:16] for row in text.to_numpy().tolist()]


def record_look(ledger: Path, rows: Iterable[str], run: str) -> int:
    """Write down a look at the rows with these fingerprints, and return which look at them it is, from 1."""
    seen = set(rows)
    entry = checksums.stamped({"run": run, "time": time.strftime("%Y-%m-%dT%H:%M:%S%z"), "rows": sorted(seen)})
    with locked(ledger, wait=True):
        earlier = {int(path.stem): _rows_of(path) for path in ledger.iterdir() if _ENTRY.fullmatch(path.name)}
        remove_partials(ledger)
        write_atomically(ledger / f"{max(earlier, default=0) + 1:06d}.json", json.dumps(entry).encode())
    return 1 + sum(len(seen & other) > _SAME_SET * len(seen) for other in earlier.values())


def _rows_of(path: Path) -> set[str]:
    advice = "Restore this ledger entry, or delete it to forget that look."
    return checksums.read_json(path, lambda entry: set(entry["rows"]), advice)
