import itertools

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import log_expit, logsumexp
from torch.distributions import Normal
from torch.nn.functional import logsigmoid

from torchmlpr import BayesLogistic, FitWarning, GPRegressor, InputError, OccamEvidence, plots
from torchmlpr.evidence import Hypothesis, grid_inputs, grid_models
from torchmlpr.evidence.labelings import _chain


def by_the_table(design, mean, covariance, reach, points):
    """The textbook way: every labeling against every node of an even grid."""
    w = np.stack(np.meshgrid(*[np.linspace(-reach, reach, points)] * len(mean)), -1).reshape(-1, len(mean))
    prior = stats.multivariate_normal(mean, covariance).logpdf(w)
    labelings = itertools.product([-1, 1], repeat=len(design))
    return np.array([logsumexp(log_expit(w @ design.T * y).sum(1) + prior) for y in labelings]) - logsumexp(prior)


X = np.array([-1.0, -0.2, 0.3, 1.0, 2.0])
DESIGN = np.c_[X, np.ones(5)]


@pytest.mark.parametrize(
    ("mean", "covariance", "reach"),
    [
        ([0, 0], [[30, 12], [12, 10]], 35),
        ([5, 5], np.eye(2), 12),
        ([0, 0], 0.05 * np.eye(2), 2),
        ([1, -2], 9 * np.eye(2), 20),
    ],
)
def test_quadrature_is_the_textbook_sum(mean, covariance, reach):
    found = OccamEvidence({"m": BayesLogistic(prior_mean=mean, prior_variance=covariance)}).over_labelings(X)
    assert found.methods == ("quadrature",)
    assert found.labelings.tolist() == [list(each) for each in itertools.product([-1, 1], repeat=5)]
    assert_allclose(found.log_evidence[0], by_the_table(DESIGN, mean, covariance, reach, 161), atol=0.003)


@pytest.mark.parametrize("method", ["monte_carlo", "importance"])
def test_sampling_has_honest_errors(method):
    occam, truth = (
        OccamEvidence({"m": BayesLogistic(prior_mean=1, prior_variance=9)}),
        by_the_table(DESIGN, [1, 1], 9, 20, 161),
    )
    runs = [occam.over_labelings(X, method=method, draws=10_000, seed=seed) for seed in range(8)]
    scores = np.array([(run.log_evidence[0].numpy() - truth) / run.standard_error[0].numpy() for run in runs])
    assert 0.7 < np.sqrt(np.mean(scores**2)) < 1.3


def test_the_papers_largest_evidences():
    table = OccamEvidence(grid_models(100.0)).over_labelings(grid_inputs()).table()
    assert_allclose(table.largest, [1 / 512, 0.05133, 0.04742, 0.1025], rtol=1e-3)


def test_few_draws_are_flagged_and_nothing_underflows():
    with pytest.warns(FitWarning, match='"M3" is unreliable'):
        found = OccamEvidence({"M3": grid_models()["M3"]}).over_labelings(
            grid_inputs(), method="monte_carlo", draws=5000
        )
    assert found.reliable[0, 0]
    assert not found.reliable.all()
    sure = OccamEvidence({"m": BayesLogistic([], prior_mean=300, prior_variance=0.01)})
    for method in ("quadrature", "monte_carlo"):  # five times σ(−w) ≈ exp(−w), which has a log-normal mean
        found = sure.over_labelings(X, method=method, draws=10_000)
        assert found.log_evidence[0, 0] == pytest.approx(-1500 + 25 * 0.01 / 2, abs=0.02)


def test_sixteen_points_and_models_beyond_quadrature(rng):
    x = rng.standard_normal((16, 3))
    models = {
        "line": BayesLogistic(0, prior_variance=50),
        "four": BayesLogistic(prior_variance=1),
        "free": BayesLogistic(0),
    }
    occam = OccamEvidence(models)
    found = occam.over_labelings(x, draws=30_000)
    assert found.methods == ("quadrature", "importance", "importance")
    assert models["line"].columns is None
    with pytest.warns(FitWarning, match="unreliable"):
        assert len(OccamEvidence(models).over_labelings(x[:13], draws=100).groups) > 1000
    for index in (5, 40_000):
        one = occam.fit(x, found.labelings[index]).table().loc[list(models)]
        errors = np.hypot(one.standard_error.to_numpy(), found.standard_error[:, index].numpy())
        assert (abs(one.log_evidence.to_numpy() - found.log_evidence[:, index].numpy()) < 4 * errors).all()


def test_a_model_of_ones_own_gets_the_same_as_the_built_in_one():
    own = Hypothesis(lambda w, x, y: logsigmoid(y * w[:, None] * x.T), prior=Normal(0.0, 2.0))
    models = {"own": own, "built in": BayesLogistic(intercept=False, prior_variance=4)}
    found = OccamEvidence(models).over_labelings(X[:2], method="quadrature")
    assert_allclose(*found.log_evidence, atol=2e-3)


def test_the_order_follows_the_papers_rule():
    # From 0 the two whose nearest neighbour it is are 1 and 2; the farther comes first.
    evidence = torch.tensor([[0.0, 5.0], [0.0, 6.0], [2.0, 5.0], [9.0, 9.0], [9.0, 9.5]])
    assert _chain(evidence) == [4, 3, 1, 2, 0]


def test_refusals_name_their_cause():
    with pytest.raises(InputError, match="2\\^40 labelings are too many"):
        OccamEvidence().over_labelings(np.zeros((40, 2)))
    with pytest.raises(InputError, match="gives a labeling no probability"):
        OccamEvidence({"gp": GPRegressor()}).over_labelings(X)
    with pytest.raises(InputError, match="nodes for so wide a prior"):
        OccamEvidence({"M3": grid_models(1e8)["M3"]}).over_labelings(grid_inputs(), method="quadrature")
    with pytest.raises(InputError, match="not positive definite"):
        grid_models([[1, 2, 0], [2, 1, 0], [0, 0, 1]])
    with pytest.raises(InputError, match="3 weights"):
        grid_models(prior_mean=[1, 2])
    with pytest.raises(InputError, match="one or two columns"):
        plots.boards(OccamEvidence(grid_models(1.0)).over_labelings(np.eye(3)))
