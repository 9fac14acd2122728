import numpy as np
import pytest
from scipy.stats import norm
from sklearn.tree import DecisionTreeRegressor

from torchmlpr import BayesLinear, BayesLogistic, FitWarning, GPRegressor
from torchmlpr.evaluation import compare, paired, shortfalls
from torchmlpr.evaluation.sample import Sample
from torchmlpr.evaluation.splits import plan
from torchmlpr.models import MeanBaseline

X = np.arange(40.0)
Y = np.where(X == 13, -1.0, 2.0)


def test_a_split_with_a_constant_training_target_is_scored_with_the_spread_and_named():
    models = {"gp": GPRegressor(), "line": BayesLinear(keep_data=False), "tree": DecisionTreeRegressor()}
    with pytest.warns(FitWarning) as caught:
        result = compare(models, X, Y, cv=4)
    assert "one value in all training rows of 1 of the 4 splits" in str(caught[0].message)
    for losses in result.losses.values():
        assert losses.nlpd[13] == pytest.approx(-norm(2, Y.std()).logpdf(-1))
    assert "Too few" not in str(result) and np.isfinite(result.table().nlpd_se).all()


def test_a_row_left_out_from_a_constant_target_gets_the_variance_of_all():
    assert MeanBaseline().fit(X, Y).loo().variance[13].item() == pytest.approx(Y.var(ddof=1) * 41 / 40)


def test_huge_losses_still_have_a_standard_error(rng):
    losses, layout = rng.exponential(size=(2, 40)), plan(Sample.of(X, X), 4, 0)
    small, huge = (paired.difference(*scale * losses, "mae", layout) for scale in (1, 1e250))
    assert huge.standard_error == pytest.approx(1e250 * small.standard_error)


def test_a_class_too_rare_to_score_is_named():
    labels = np.where(X > 36, "late", "early")
    with pytest.warns(FitWarning) as caught:
        result = compare({"logistic": BayesLogistic()}, X, labels, cv=3)
    assert 'The class "late" has 3 rows among the 40' in str(caught[0].message)
    assert [(labels[each.held_out] == "late").sum() for each in result.splits] == [1, 1, 1]


def test_a_hold_out_is_judged_by_its_own_rows():
    sample = Sample.of(X, X % 2 == 0, labelled=True)
    assert shortfalls.of_hold_out(sample.take(slice(30)), sample.take(slice(30, 40))) == []
    (note,) = shortfalls.of_hold_out(sample.take(slice(30)), sample.take(slice(30, 39)))
    assert note.worrying and '"False" has 4 rows among the 9' in note.message
