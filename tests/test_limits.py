"""A setting of any size either works or is refused by name, before it allocates or loops."""

import numpy as np
import pytest
from sklearn.tree import DecisionTreeRegressor

from torchmlpr import BayesLinear, GPRegressor, InputError, OccamEvidence, Trainer
from torchmlpr.evaluation import compare, refit_spread, split
from torchmlpr.evidence import grid_inputs
from torchmlpr.kernels import RBF
from torchmlpr.models import SeasonalBaseline
from torchmlpr.models.linear.bases import RadialBasis

HUGE, LARGEST_SEED = 7 * 10**350, 2**64 - 1
X = np.linspace(0, 1, 6000)
LABELS = [1, -1, 1, 1, 1, -1, -1, 1, 1]


@pytest.mark.parametrize(
    ("use", "cause"),
    [
        (lambda: BayesLinear("fourier(3000000000)"), "harmonics can be at most 2,500"),
        (lambda: BayesLinear("fourier(2000)").fit(np.c_[X, X], X), "8,000 features"),
        (lambda: BayesLinear("radial(3000000000)").fit(X, X), "6,000 features"),
        (lambda: RadialBasis(centers=X), "fewer centers"),
        (lambda: BayesLinear("polynomial(3000000000)"), "degree can be at most 1,000"),
        (lambda: BayesLinear("polynomial(50)").fit(1e9 + X, X), "degree 50 overflows"),
        (lambda: BayesLinear(prior_mean=HUGE), "prior_mean holds a number above"),
        (lambda: GPRegressor(f"rbf + periodic({HUGE} / 3)"), "holds a number above"),
        (lambda: RBF(variance=HUGE), "variance holds a number above"),
        (lambda: SeasonalBaseline(HUGE), "period must be"),
        (lambda: OccamEvidence(draws=3 * 10**9).fit(grid_inputs(), LABELS), "at most 500,000,000"),
        (lambda: OccamEvidence().over_labelings(grid_inputs(), draws=10**11), "at most 10,000,000,000"),
        (lambda: OccamEvidence().over_labelings([0, 1], method="smc", draws=10**10), "particles do not fit"),
        (lambda: refit_spread(BayesLinear(), X, X, refits=10**8), "refits can be at most 10,000"),
        (lambda: split(X, X, cv=-HUGE), "between 0 and 1"),
        (lambda: split(X, X, seed=10**5000), "seed can be at most"),
    ],
)
def test_a_huge_setting_is_refused_in_a_short_message(use, cause):
    with pytest.raises(InputError, match=cause) as refusal:
        use()
    assert len(str(refusal.value)) < 250


def test_more_bumps_than_rows_give_one_for_each_row(wave):
    assert len(BayesLinear("radial(3000000000)").fit(*wave).weight_names) == 80 + 1


def test_the_largest_seed_works_where_others_are_derived_from_it(wave):
    assert len(OccamEvidence(draws=2000).fit(grid_inputs(), LABELS, trainer=Trainer(seed=LARGEST_SEED)).table()) == 4
    assert compare({"tree": DecisionTreeRegressor()}, *wave, cv=2, seed=LARGEST_SEED, baselines=False).best == "tree"
    assert len(refit_spread(GPRegressor(), *wave, refits=2, seed=LARGEST_SEED).scores) == 2


def test_a_basis_too_large_for_the_memory_is_refused(wave, monkeypatch):
    monkeypatch.setattr("torchmlpr.models.linear.features.total_memory", lambda _: 2**31)
    with pytest.raises(InputError, match="4,000 weights does not fit"):
        BayesLinear("fourier(2000)").fit(*wave)


def test_a_search_on_too_many_rows_for_the_memory_is_refused(monkeypatch):
    monkeypatch.setattr("torchmlpr.models.gp.search.search.total_memory", lambda _: 2**31)
    with pytest.raises(InputError, match="search on 6,000 rows"):
        GPRegressor("auto(max_rows=3000000000)").fit(X, X)
