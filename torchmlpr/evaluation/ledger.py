"""Counting the looks at each test set, by the content of its rows.

A ledger is a folder with one numbered JSON file for each look. A number is claimed by creating its file, which
only one process can do, so parallel runs need no lock and a killed one leaves none behind.
"""

import hashlib
import itertools
import json
import os
import time
import uuid
from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from torchmlpr.core.errors import InputError

FORMAT_VERSION = 1
_SAME_SET = 0.5  # a look counts against a test set if it saw more than this share of its rows


def fingerprints(text: pd.DataFrame) -> list[str]:
    """A hash of each row's cells that ignores the columns' names and order."""
    return [hashlib.sha256(json.dumps(sorted(row)).encode()).hexdigest()[:16] for row in text.to_numpy().tolist()]


def record_look(ledger: Path, rows: Iterable[str], run: str) -> int:
    """Write down a look at the rows with these fingerprints, and return which look at them it is, from 1."""
    seen = set(rows)
    entry = {
        "format_version": FORMAT_VERSION,
        "run": run,
        "time": time.strftime("%Y-%m-%dT%H:%M:%S%z"),
        "rows": sorted(seen),
    }
    draft = ledger / f".{uuid.uuid4().hex}.partial"
    try:
        ledger.mkdir(parents=True, exist_ok=True)
        earlier = {path: _rows_of(path) for path in _looks(ledger)}  # a damaged ledger is found before it grows
        draft.write_text(json.dumps(entry), encoding="utf-8")
        for number in itertools.count(max((int(path.stem) for path in earlier), default=0) + 1):
            try:
                os.link(draft, path := ledger / f"{number:06d}.json")  # whole, or not at all
                break
            except FileExistsError:
                continue
        draft.unlink()
        before = (earlier.get(other) or _rows_of(other) for other in _looks(ledger) if int(other.stem) < int(path.stem))
        return 1 + sum(len(seen & other) > _SAME_SET * len(seen) for other in before)
    except OSError as error:
        raise InputError(f'The look cannot be recorded in "{ledger}": {error.strerror}.') from None


def _looks(ledger: Path) -> list[Path]:
    return [path for path in ledger.glob("*.json") if path.stem.isdecimal()]


def _rows_of(path: Path) -> set[str]:
    try:
        entry = json.loads(path.read_bytes())
        if entry["format_version"] <= FORMAT_VERSION:
            return set(entry["rows"])
    except (ValueError, KeyError, TypeError):
        raise InputError(
            f'The ledger entry "{path}" is damaged. Restore it, or delete it to forget that look.'
        ) from None
    raise InputError(f'The ledger entry "{path}" was written by a newer torchmlpr. Upgrade it.')
