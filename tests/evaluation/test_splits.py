from collections import Counter

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.model_selection import GroupKFold, KFold, LeavePOut, StratifiedKFold

from torchmlpr import InputError
from torchmlpr.evaluation import split

X = np.arange(100.0)
LABELS = np.random.default_rng(0).permutation(np.arange(50).repeat(2))


@pytest.mark.parametrize(
    ("x", "options"), [(LABELS, {}), (X, {"groups": LABELS}), (X, {"groups": LABELS, "cv": GroupKFold()})]
)
def test_folds_hold_each_row_out_once_with_its_copies_or_its_group(x, options):
    folds = split(x, x, **options)
    assert sorted(np.concatenate([fold.held_out for fold in folds])) == list(range(100))
    for train, held_out in folds:
        assert (len(train), len(held_out)) == (80, 20)
        assert not set(LABELS[train]) & set(LABELS[held_out])


def test_many_copies_stay_together_but_coarse_data_are_split_by_row(rng):
    copied = np.tile(rng.standard_normal(20), 5)
    assert all(not set(copied[train]) & set(copied[held]) for train, held in split(copied, copied))
    assert [len(fold.held_out) for fold in split(rng.integers(0, 2, 100), rng.integers(0, 2, 100))] == [20] * 5


def test_folds_of_unequal_groups_are_balanced():
    groups = np.r_[np.zeros(40), 1 + np.arange(60) // 3]
    assert sorted(len(fold.held_out) for fold in split(X, X, groups=groups)) == [15, 15, 15, 15, 40]


def test_time_splits_only_look_forward():
    days = pd.DataFrame({"day": pd.Timestamp("2020-01-01") + pd.to_timedelta(LABELS, unit="D")})
    ((_, held_out),) = split(days, X, cv=0.2, time="day")
    assert sorted(LABELS[held_out]) == np.arange(40, 50).repeat(2).tolist()
    edges = [
        (LABELS[train].max(), LABELS[held_out].min(), LABELS[held_out].max())
        for train, held_out in split(X, X, time=LABELS)
    ]
    assert edges == [(last, last + 1, last + 5) for last in range(24, 49, 5)]


def test_the_seed_decides_a_random_split():
    first, again, other = (split(X, X, cv=0.25, seed=seed)[0].held_out.tolist() for seed in (1, 1, 2))
    assert first == again != other
    assert len(first) == 25


@pytest.mark.parametrize(
    ("rows", "options", "cause"),
    [
        (4, {}, "5 folds need at least 5 distinct rows, but there are 4"),
        (3, {"cv": 0.5}, "to train on"),
        (100, {"groups": X > 50}, "5 groups"),
        (100, {"cv": 1}, "at least 2"),
        (100, {"cv": [(range(60), range(50, 100))]}, "no row on both"),
        (100, {"groups": LABELS, "cv": KFold()}, "a group on both sides"),
        (100, {"time": True, "cv": KFold()}, "later rows"),
        (100, {"groups": [1, 2]}, "100 rows"),
    ],
)
def test_a_bad_split_is_explained(rows, options, cause):
    with pytest.raises(InputError, match=cause):
        split(X[:rows], X[:rows], **options)


RARE = np.where(np.arange(100) % 20 == 7, "fault", "ok")


@pytest.mark.parametrize("y", [RARE, RARE == "fault", (RARE == "fault").astype(int), pd.Series(RARE, dtype="category")])
@pytest.mark.parametrize("cv", [5, 0.2])
@pytest.mark.parametrize("groups", [None, np.arange(100) // 2])
def test_each_part_has_its_share_of_a_rare_class(y, cv, groups):
    for seed in range(5):
        for _, held_out in split(X, y, cv=cv, groups=groups, seed=seed):
            assert (len(held_out), (RARE[held_out] == "fault").sum()) == (20, 1)
            assert groups is None or len(set(groups[held_out])) == 10


def test_several_classes_are_stratified_as_by_scikit_learn(rng):
    y = rng.permutation(np.repeat(["a", "b", "c"], [65, 25, 10]))
    ours, theirs = split(X, y), StratifiedKFold().split(X, y)
    assert [Counter(y[held]) for _, held in ours] == [Counter(y[held]) for _, held in theirs]


def test_a_class_of_two_rows_is_on_both_sides_and_a_class_of_one_is_trained_on():
    y = np.array(["one", "two", "two"] + ["many"] * 97)
    for seed in range(5):
        assert Counter(y[split(X, y, cv=0.1, seed=seed)[0].held_out]) == {"two": 1, "many": 9}


def test_numbers_are_split_in_the_order_of_the_seed_whatever_their_values():
    order = np.random.default_rng(3).permutation(100)
    for y in (X, (RARE == "ok") * 1.0, (RARE == "ok") + 5):
        assert split(X, y, cv=0.25, seed=3)[0].held_out.tolist() == np.flatnonzero(order >= 75).tolist()
        assert split(X, y, cv=4, seed=3)[1].held_out.tolist() == np.flatnonzero(order % 4 == 1).tolist()


def test_positions_may_be_tensors_on_any_device():
    rows = torch.arange(100, device="cuda" if torch.cuda.is_available() else "cpu")
    for pair in ((rows[:70], rows[70:]), (rows < 70, rows >= 70), (list(rows[:70]), list(rows[70:]))):
        assert split(X, X, cv=[pair])[0].held_out.tolist() == list(range(70, 100))


def test_too_many_splits_are_refused_before_they_fill_the_memory(monkeypatch):
    with pytest.raises(InputError, match="at most 100,000 splits"):
        split(np.arange(200_000.0), np.arange(200_000.0), cv=200_000)
    monkeypatch.setattr("torchmlpr.evaluation.splits.total_memory", lambda _: 2**20)
    with pytest.raises(InputError, match="too much memory"):
        split(X, X, cv=LeavePOut(20))
