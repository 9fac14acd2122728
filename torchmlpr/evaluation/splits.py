"""Choosing the rows to hold out."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from torchmlpr.core.errors import InputError

Rows = NDArray[np.intp]


@dataclass(frozen=True)
class Split:
    """Row positions, with what the errors of the held-out rows may have in common."""

    train: Rows
    held_out: Rows
    groups: Rows | None = None  # a label for each held-out row
    ordered: bool = False  # whether the held-out rows are in order of time


def by_group(groups: Rows, fraction: float, seed: int) -> Split:
    """Hold out whole groups, numbered from 0, at random, as near to `fraction` of the rows as they allow."""
    sizes = np.bincount(groups)
    if len(sizes) < 2:
        raise InputError("All rows are in one group, so none can be held out. Choose another column, or split=random.")
    order = np.random.default_rng(seed).permutation(len(sizes))
    count = 1 + np.argmin(np.abs(sizes[order].cumsum()[:-1] - _checked(fraction) * len(groups)))
    held = np.isin(groups, order[:count])
    return Split(np.flatnonzero(~held), np.flatnonzero(held), groups=groups[held])


def at_random(copies: Rows, fraction: float, seed: int) -> Split:
    """Hold out rows at random. Rows with the same number in `copies` are identical, and stay on one side.

    Where most rows have a twin, the data are just coarse, and holding out all twins together would bias the score.
    """
    coarse = copies.max() + 1 < len(copies) / 3
    return by_group(np.arange(len(copies)) if coarse else copies, fraction, seed)


def by_time(times: NDArray[Any], fraction: float) -> Split:
    """Hold out the latest rows. Rows of the same time stay on one side."""
    order = np.argsort(times, kind="stable")
    changes = np.flatnonzero(times[order][1:] != times[order][:-1]) + 1
    if not len(changes):
        raise InputError("All rows have the same time, so none are later. Choose another column, or split=random.")
    cut = changes[np.argmin(np.abs(changes - (1 - _checked(fraction)) * len(times)))]
    return Split(np.sort(order[:cut]), order[cut:], ordered=True)


def _checked(fraction: float) -> float:
    if not isinstance(fraction, float | int) or not 0 < fraction < 1:
        raise InputError(f"The share of rows to hold out must lie between 0 and 1, such as 0.2, not {fraction!r}.")
    return fraction
