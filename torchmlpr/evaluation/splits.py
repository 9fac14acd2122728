"""Choosing the rows to hold out: at random, by group or by time, once or in K folds."""

import heapq
import numbers
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from torchmlpr.core.arrays import without_tensors
from torchmlpr.core.checks import quoted, whole_number
from torchmlpr.core.errors import InputError
from torchmlpr.core.memory import total_memory
from torchmlpr.core.text import counted
from torchmlpr.evaluation.sample import Rows, Sample
from torchmlpr.models.observations import require_same_order

FEWEST_TRAINING_ROWS = 3
_MOST_SPLITS = 100_000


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

    Unless the split is by time, each class of a y of labels has about the same share of every part. Labels are
    text, categories, booleans, or integers that are all 0 and 1 or all −1 and 1.
    """
    if (labels := _labels(y)) is None:
        return plan(Sample.of(x, y, groups=groups, time=time), cv, seed).splits
    require_same_order(x, y)
    codes, classes = pd.factorize(labels, sort=True)
    sample = Sample.of(x, np.where(codes < 0, np.nan, codes), groups=groups, time=time)
    return plan(replace(sample, classes=tuple(classes)), cv, seed).splits


def _labels(y: Any) -> pd.Series | None:
    """y as a series, if it is one column of labels."""
    try:
        table = pd.DataFrame(without_tensors(y))
    except (TypeError, ValueError):  # `Sample.of` says what is wrong with it
        return None
    if table.shape[1] != 1 or (values := table.iloc[:, 0].infer_objects()).dtype.kind in "fcmM":
        return None
    if values.dtype.kind in "iu":
        return values if values.isin([0, 1]).all() or values.isin([-1, 1]).all() else None
    is_text = not isinstance(values.dtype, pd.CategoricalDtype) and values.dtype.kind != "b"
    return None if is_text and pd.to_numeric(values, errors="coerce").notna().all() else values


@dataclass(frozen=True)
class Plan:
    """Splits, with the groups and times that can make the errors of held-out rows correlated."""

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
            # Rows with the same time have correlated errors, so they form one group.
            groups = order = np.unique(times, return_inverse=True)[1]
        unit = "time" if times is not None else "group" if sample.groups is not None else "distinct row"
        classes = sample.class_codes if sample.classes is not None and times is None else None
        splits = _from_order(order, cv, unit, classes, forward=times is not None)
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


def _from_order(order: NDArray[Any], cv: Any, unit: str, classes: Rows | None, *, forward: bool) -> list[Split]:
    if cv < 1:
        held = latest_share(order, cv, unit, classes=classes)
        return [Split(np.flatnonzero(~held), np.flatnonzero(held))]
    count, (_, place, sizes) = whole_number(cv, "The number of folds", least=2), _units(order)
    if len(sizes) < count * (1 + forward):
        raise InputError(
            f"{count} folds need at least {counted(count * (1 + forward), unit)}, but there "
            f"{'is' if len(sizes) == 1 else 'are'} {len(sizes):,}. Use fewer folds."
        )
    _require_memory(count, len(order))
    if forward:
        first = len(sizes) // 2
        fold = (place - first) * count // (len(sizes) - first)
        return [Split(np.flatnonzero(fold < k), np.flatnonzero(fold == k)) for k in range(count)]
    fold = _balanced(sizes, count, *_strata(place, classes))[place]
    return [Split(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in range(count)]


def _units(order: NDArray[Any]) -> tuple[NDArray[Any], Rows, Rows]:
    return np.unique(order, return_inverse=True, return_counts=True)


def _require_memory(splits: int, rows: int) -> None:
    if splits > _MOST_SPLITS:
        raise InputError(f"There can be at most {_MOST_SPLITS:,} splits. Use fewer folds, such as 10.")
    if 8 * splits * rows > total_memory(torch.device("cpu")) / 4:
        raise InputError(f"{splits:,} splits of {rows:,} rows would take too much memory. Use fewer, such as 10.")


def _strata(place: Rows, classes: Rows | None) -> tuple[Rows, Rows]:
    """Each unit's rows by class, (units, classes) with the rarest class first, and the rarest that each unit has."""
    codes = np.zeros_like(place) if classes is None else classes
    counts = np.zeros((place.max() + 1, codes.max() + 1), dtype=np.intp)
    np.add.at(counts, (place, codes), 1)
    counts = counts[:, np.argsort(counts.sum(0), kind="stable")]
    return counts, (counts > 0).argmax(1)


def _balanced(sizes: Rows, count: int, by_class: Rows, strata: Rows) -> Rows:
    """Give each unit in turn to the fold with the fewest rows of its rarest class, and of those to the smallest.

    The rarest classes go first, and within each the units that are large enough to upset the balance.
    """
    large = np.where(sizes > sizes.sum() / (4 * count), sizes, 0)
    folds, order = np.full(len(sizes), count), np.argsort(-large, kind="stable")
    for stratum in np.unique(strata):
        loads = (np.bincount(folds, each, count + 1)[:count].tolist() for each in (by_class[:, stratum], sizes))
        smallest = sorted(zip(*loads, range(count), strict=True))
        for unit in order[strata[order] == stratum]:
            own, size, folds[unit] = smallest[0]
            heapq.heapreplace(smallest, (own + by_class[unit, stratum], size + sizes[unit], folds[unit]))
    return folds


def checked_share(share: Any) -> float:
    if not isinstance(share, numbers.Real) or not 0 < share < 1:  # type: ignore[operator]
        raise InputError(f"The share of rows to hold out must lie between 0 and 1, such as 0.2, not {quoted(share)}.")
    return float(share)


def latest_share(order: NDArray[Any], share: Any, unit: str, *, classes: Rows | None = None) -> NDArray[np.bool_]:
    """The rows that come last in `order`, as near to this share of all as keeping equal values together allows.

    With each row's code in `classes`, every class gives that share. A class in two units or more is then on both
    sides, and one in a single unit is left to train on.
    """
    share, (_, place, sizes) = checked_share(share), _units(order)
    if len(sizes) < 2:
        raise InputError(f"There is only one {unit}, so none can be held out. Split in another way.")
    strata, held = _strata(place, classes)[1], np.zeros(len(sizes), dtype=bool)
    for stratum in np.unique(strata):
        units, earlier = np.flatnonzero(strata == stratum), strata < stratum
        # The commonest class comes last, and makes up for the rounding of the others.
        last = stratum == strata.max()
        wanted = (1 - share) * len(order) - sizes[earlier & ~held].sum() if last else (1 - share) * sizes[units].sum()
        if len(units) > 1:
            held[units[np.argmin(np.abs(sizes[units].cumsum()[:-1] - wanted)) + 1 :]] = True
    return held[place] if held.any() else latest_share(order, share, unit)


def _given(sample: Sample, cv: Any) -> list[Split]:
    try:
        pairs = cv.split(sample.x, sample.y, sample.groups) if hasattr(cv, "get_n_splits") else cv
        positions, splits = np.arange(len(sample)), list[Split]()
        for pair in pairs:  # a splitter such as LeavePOut may go on almost for ever
            splits.append(Split(*(positions[np.asarray(without_tensors(rows))] for rows in pair)))
            if len(splits) % 100 == 1:
                _require_memory(len(splits), len(sample))
    except InputError:
        raise
    except (TypeError, ValueError, IndexError, OverflowError) as error:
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
