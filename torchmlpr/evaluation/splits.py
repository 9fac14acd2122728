"""Choosing the rows to hold out: at random, by group or by time, once or in K folds."""

import heapq
import numbers
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from torchmlpr.core.checks import whole_number
from torchmlpr.core.errors import InputError
from torchmlpr.core.text import counted
from torchmlpr.evaluation.sample import Rows, Sample

FEWEST_TRAINING_ROWS = 3


class Split(NamedTuple):
    """Row positions. It unpacks like the pairs that scikit-learn's splitters give."""

    train: Rows
    held_out: Rows


def split(x: Any, y: Any, *, cv: Any = 5, groups: Any = None, time: Any = None, seed: int = 0) -> list[Split]:
    """The splits that `compare` would use.

    Args:
        cv: a number of folds; a share of the rows, for a single hold-out; any scikit-learn splitter; or a list
            of (train, held_out) positions.
        groups: a label for each row, or a column's name. A group is never on both sides.
        time: each row's time, a column's name, or True for the order of the rows. Held-out rows are then later
            than all their training rows; K folds cut the later half of the rows into K stretches.
        seed: for the random choices. Rows that are identical in x and y stay on one side.
    """
    return plan(Sample.of(x, y, groups=groups, time=time), cv, seed).splits


@dataclass(frozen=True)
class Plan:
    """Splits, with what the errors of the held-out rows may have in common."""

    splits: list[Split]
    groups: Rows | None  # a label for each row of the sample
    times: NDArray[Any] | None

    @property
    def scored(self) -> Rows:
        """The rows that are held out at least once, in order of time if there is one."""
        rows = np.unique(np.concatenate([each.held_out for each in self.splits]))
        return rows if self.times is None else rows[np.argsort(self.times[rows], kind="stable")]

    @property
    def dependence(self) -> dict[str, Any]:
        """The arguments of `score` for the `scored` rows."""
        return {"groups": None if self.groups is None else self.groups[self.scored], "ordered": self.times is not None}


def plan(sample: Sample, cv: Any, seed: int) -> Plan:
    groups = sample.groups
    times: NDArray[Any] | None = sample.times
    if isinstance(cv, numbers.Real):
        if groups is not None and times is not None:
            raise InputError("Split by groups or by time, not both. For anything else, pass the splits as cv.")
        if times is None:
            groups = sample.copies() if groups is None else groups
            order = np.random.default_rng(whole_number(seed, "seed")).permutation(groups.max() + 1)[groups]
        else:
            # Rows of one time share its surprises.
            groups = order = np.unique(times, return_inverse=True)[1]
        unit = "time" if times is not None else "group" if sample.groups is not None else "distinct row"
        splits = _from_order(order, cv, unit, forward=times is not None)
    else:
        splits = _given(sample, cv)
        if times is None and len(splits) > 1 and all(each.train.max() < each.held_out.min() for each in splits):
            times = np.arange(len(sample))
    for number, each in enumerate(splits, start=1):
        if len(each.train) < FEWEST_TRAINING_ROWS:
            raise InputError(
                f"Split {number} of {len(splits)} leaves {counted(len(each.train), 'row')} to train on, of "
                f"{len(sample):,}, and {FEWEST_TRAINING_ROWS} are needed. Hold out fewer, or add rows."
            )
    return Plan(splits, groups, times)


def _from_order(order: NDArray[Any], cv: Any, unit: str, *, forward: bool) -> list[Split]:
    if cv < 1:
        held = latest_share(order, cv, unit)
        return [Split(np.flatnonzero(~held), np.flatnonzero(held))]
    count, (_, place, sizes) = whole_number(cv, "The number of folds", least=2), _units(order)
    if len(sizes) < count * (1 + forward):
        raise InputError(
            f"{count} folds need at least {counted(count * (1 + forward), unit)}, but there "
            f"{'is' if len(sizes) == 1 else 'are'} {len(sizes):,}. Use fewer folds."
        )
    if forward:
        first = len(sizes) // 2
        fold = (place - first) * count // (len(sizes) - first)
        return [Split(np.flatnonzero(fold < k), np.flatnonzero(fold == k)) for k in range(count)]
    fold = _balanced(sizes, count)[place]
    return [Split(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in range(count)]


def _units(order: NDArray[Any]) -> tuple[NDArray[Any], Rows, Rows]:
    return np.unique(order, return_inverse=True, return_counts=True)


def _balanced(sizes: Rows, count: int) -> Rows:
    """Give each unit in turn to the smallest fold, beginning with any that are large enough to upset the balance."""
    large = np.where(sizes > sizes.sum() / (4 * count), sizes, 0)
    folds, smallest = np.empty(len(sizes), dtype=np.intp), [(0, fold) for fold in range(count)]
    for unit in np.argsort(-large, kind="stable"):
        size, folds[unit] = smallest[0]
        heapq.heapreplace(smallest, (size + sizes[unit], folds[unit]))
    return folds


def checked_share(share: Any) -> float:
    if not isinstance(share, numbers.Real) or not 0 < float(share) < 1:
        raise InputError(f"The share of rows to hold out must lie between 0 and 1, such as 0.2, not {share!r}.")
    return float(share)


def latest_share(order: NDArray[Any], share: Any, unit: str) -> NDArray[np.bool_]:
    """The rows that come last in `order`, as near to this share of all as keeping equal values together allows."""
    share, (_, place, sizes) = checked_share(share), _units(order)
    if len(sizes) < 2:
        raise InputError(f"There is only one {unit}, so none can be held out. Split in another way.")
    return np.asarray(place > np.argmin(np.abs(sizes.cumsum()[:-1] - (1 - share) * len(order))))


def _given(sample: Sample, cv: Any) -> list[Split]:
    try:
        pairs = cv.split(sample.x, sample.y, sample.groups) if hasattr(cv, "get_n_splits") else cv
        splits = [Split(*(np.arange(len(sample))[np.asarray(rows)] for rows in pair)) for pair in pairs]
    except (TypeError, ValueError, IndexError) as error:
        raise InputError(f"cv must be a number, a splitter or pairs of row positions, and it failed: {error}") from None
    for number, each in enumerate(splits, start=1):
        if not len(each.held_out) or not len(each.train) or pd.Index(each.train).isin(each.held_out).any():
            raise InputError(f"Split {number} needs rows on both sides, and no row on both.")
        if sample.groups is not None and np.isin(sample.groups[each.held_out], sample.groups[each.train]).any():
            raise InputError(f"Split {number} has a group on both sides. Use a splitter for groups, or a number as cv.")
        if sample.times is not None and sample.times[each.train].max() > sample.times[each.held_out].min():
            raise InputError(f"Split {number} trains on later rows than it holds out. Use a number as cv.")
    if not splits:
        raise InputError("cv gave no splits.")
    return splits
