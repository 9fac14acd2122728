import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import GroupKFold, KFold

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
