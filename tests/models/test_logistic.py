import copy
import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose
from scipy import integrate, stats
from scipy.special import expit, log_expit, logsumexp
from sklearn.linear_model import LogisticRegression

from torchmlpr import BayesLogistic, FitWarning, InputError, load
from torchmlpr.likelihoods.bernoulli import expected_sigmoid


@pytest.fixture
def labelled(rng):
    x = rng.standard_normal((80, 2))
    return x, np.where(rng.logistic(size=80) < 2.5 * x[:, 0] - x[:, 1] + 0.5, "yes", "no")


@pytest.mark.parametrize(("mean", "variance"), [(0, 1), (3, 0.01), (-60, 4), (-20, 1000), (40, 1000), (-700, 1000)])
def test_the_expected_sigmoid_is_the_integral(mean, variance):
    f = mean + variance**0.5 * np.linspace(-30, 30, 60001)
    logs = log_expit(f) + stats.norm(mean, variance**0.5).logpdf(f)
    weights = np.exp(logs - logsumexp(logs))
    centre = weights @ f
    expected = logsumexp(logs) + np.log(f[1] - f[0]), (centre - mean) / variance
    bend = (variance - weights @ (f - centre) ** 2) / variance**2
    found = expected_sigmoid(*torch.tensor([[mean], [variance]], dtype=torch.float64))
    assert_allclose(torch.cat(found), [*expected, bend], rtol=1e-6, atol=1e-8)


@pytest.mark.parametrize("covariance", [4.0, [9.0, 1.0], [[4.0, -1.5], [-1.5, 2.0]]])
def test_the_posterior_and_evidence_are_close_to_quadrature(covariance, labelled):
    x, y = labelled[0][:30, 0], labelled[1][:30]
    model = BayesLogistic(prior_mean=[0.5, -1], prior_variance=covariance).fit(x, y)
    w = np.stack(np.meshgrid(*[np.linspace(-8, 10, 301)] * 2), -1).reshape(-1, 2)
    logs = log_expit(np.where(y == "yes", 1, -1) * (w[:, :1] * x + w[:, 1:])).sum(1)
    logs += stats.multivariate_normal([0.5, -1], covariance).logpdf(w)
    weights = np.exp(logs - logsumexp(logs))
    assert model.log_marginal_likelihood().item() == pytest.approx(logsumexp(logs) + 2 * np.log(0.06), abs=0.05)
    assert_allclose(model.weights.mean, weights @ w, atol=0.02)
    assert_allclose(model.weights.stddev, np.cov(w.T, aweights=weights, ddof=0).diagonal() ** 0.5, rtol=0.1)
    assert model.predict([0.7]).probs[0, 1] == pytest.approx(weights @ expit(0.7 * w[:, 0] + w[:, 1]), abs=0.005)


def test_with_many_rows_it_agrees_with_scikit_learn(rng):
    x = rng.standard_normal((3000, 3)) * [1, 100, 0.01] + [0, 500, 0]
    y = rng.logistic(size=3000) < x @ [1, 0.01, -50] - 5
    peer = LogisticRegression(C=np.inf, solver="newton-cholesky").fit(x, y)
    assert_allclose(BayesLogistic().fit(x, y).weights.mean, np.r_[peer.coef_[0], peer.intercept_], rtol=0.02)


@pytest.mark.parametrize("pair", [(0, 1), (-1, 1), (False, True), (2.5, 7.0), ("a", "b")])
@pytest.mark.parametrize("form", [list, np.array, pd.Series, lambda v: np.array(v)[:, None], pd.Categorical])
def test_any_two_labels_in_any_form(pair, form):
    x, bits = np.arange(6.0), [0, 1, 0, 1, 1, 1]
    y = form([pair[bit] for bit in bits])
    found, plain = (BayesLogistic(prior_variance=1).condition(x, each).predict(x) for each in (y, bits))
    assert found.classes == pair
    assert found.labels.tolist() == [pair[int(chance > 0.5)] for chance in plain.mean]
    assert_allclose(found.log_prob(y), plain.probs[range(6), bits].log())


def test_the_prediction_is_a_distribution(labelled):
    x, y = labelled
    model = BayesLogistic().fit(x, y)
    prediction, logit = model.predict(x), model.predict(x, latent=True)
    density = stats.norm(logit.mean[0], logit.stddev[0])
    assert prediction.mean[0] == pytest.approx(integrate.quad(lambda f: expit(f) * density.pdf(f), -30, 30)[0])
    assert_allclose(prediction.probs.sum(1), 1)
    assert_allclose(prediction.variance, stats.bernoulli(prediction.mean).var())
    assert_allclose(prediction.entropy(), stats.bernoulli(prediction.mean).entropy())
    assert_allclose(prediction.crps(y), (prediction.mean.numpy() - (y == "yes")) ** 2)
    assert_allclose(prediction.quantile(0.7), stats.bernoulli(prediction.mean).ppf(0.7))
    assert_allclose(prediction.sample(4000, generator=torch.Generator()).mean(0), prediction.mean, atol=0.04)
    assert_allclose(prediction[3:5].probs, model.predict(x[3:5]).probs)
    with pytest.raises(InputError, match='row 0 is "maybe"'):
        prediction.log_prob(["maybe"] * 80)
    with pytest.raises(InputError, match="shape"):
        prediction.log_prob(y[:7])


def test_units_do_not_matter(labelled):
    x, y = labelled
    moved = x * [1e-6, 60] + [0, 1.7e9]
    first, second = BayesLogistic().fit(x, y), BayesLogistic().fit(moved, y)
    assert_allclose(second.predict(moved).probs, first.predict(x).probs, atol=1e-6)
    assert second._log_likelihood_value() == pytest.approx(first._log_likelihood_value(), abs=1e-6)


def test_gradients_are_those_of_the_approximation(labelled):
    x, y = labelled
    model, new = BayesLogistic().condition(x, y), torch.tensor(x[:1], requires_grad=True)
    outputs = (model.log_marginal_likelihood, lambda: model.predict(new, differentiable=True).mean[0])
    slopes = [torch.autograd.grad(output(), model.log_weight_variance)[0].item() for output in outputs]
    model.predict(new).mean.backward()
    assert model.log_weight_variance.grad is None
    assert new.grad[0, 0] > 0 > new.grad[0, 1]
    before = [output().item() for output in outputs]
    model.log_weight_variance.data += 1e-3
    assert_allclose(slopes, (np.array([output().item() for output in outputs]) - before) / 1e-3, rtol=5e-3)
    with pytest.raises(InputError, match="second derivative"):
        torch.autograd.grad(model.loss(), model.log_weight_variance, create_graph=True)


def test_a_table_is_read_by_name_and_survives_every_kind_of_copy(table, tmp_path):
    x, y = table.drop(columns="growth"), (table.growth > 11.5).map({True: "tall", False: "short"})
    state = torch.get_rng_state()
    model = BayesLogistic(["site", "day"]).fit(x, y)
    assert torch.equal(state, torch.get_rng_state())
    assert model.weight_names == ["site=north", "site=south", "site=west", "day", "intercept"]
    expected, fresh = model.predict(x).probs, BayesLogistic()
    model.save(tmp_path / "model")
    fresh.load_state_dict(model.state_dict())
    for twin in (load(tmp_path / "model"), copy.deepcopy(model), pickle.loads(pickle.dumps(model)), fresh):
        assert torch.equal(twin.predict(x.iloc[:, ::-1].assign(extra=1)).probs, expected)
        assert twin.summary() == model.summary()
    assert_allclose(model.float().predict(x).probs, expected, atol=1e-3)
    with pytest.raises(InputError, match='"site"'):
        fresh.predict(x.drop(columns="site"))
    with pytest.warns(FitWarning, match="not seen"):
        unseen = fresh.predict(x.assign(site="east"), latent=True)
    assert (unseen.variance > fresh.weight_variance).all()


def test_no_state_outlives_a_change(labelled):
    x, y = labelled
    model, fresh = BayesLogistic().fit(x, y), BayesLogistic()
    model.predict(x)
    model.weight_variance = fresh.weight_variance = 0.1
    assert_allclose(model.predict(x).probs, fresh.condition(x, y).predict(x).probs, atol=1e-7)
    model.prior_variance = 2.0
    assert_allclose(model.predict(x).probs, BayesLogistic(prior_variance=2).fit(x, y).predict(x).probs, atol=1e-7)


def test_degenerate_data(rng):
    x = np.c_[np.linspace(-1, 1, 40), np.ones(40)]
    separable = BayesLogistic().fit(x, x[:, 0] > 0).predict(x).mean
    assert 0.99 < separable[-1] < 1
    assert 0.3 < separable[20] < 0.9
    with pytest.warns(FitWarning, match="only one label"):
        lone = BayesLogistic().fit([3.0], ["on"]).predict([3.0])
    assert lone.classes == ("not on", "on")
    assert 0.5 < lone.mean < 1
    with pytest.warns(FitWarning, match="no signal"):
        BayesLogistic().fit(np.arange(40) // 2, np.arange(40) % 2)
    many = rng.standard_normal((70, 100)) + np.arange(70)[:, None] % 2
    assert (BayesLogistic().fit(many[:20], np.arange(20) % 2).predict(many[20:]).labels == np.arange(50) % 2).all()


@pytest.mark.parametrize(
    ("settings", "y", "message"),
    [
        ({}, [0.5, 1.5, 2.5], '3 different labels \\("0.5", "1.5", "2.5"\\)'),
        ({}, [0, np.nan, 1], "row 1 has no label"),
        ({}, ["a", "b", np.nan], "row 2 has no label"),
        ({}, pd.Series([True, None, False], dtype="boolean"), "row 1 has no label"),
        ({}, [0, 1], "x has 3 rows, but y has 2"),
        ({}, np.eye(3), "one column of labels"),
        ({"prior_variance": [[1, 2], [2, 1]]}, [0, 1, 1], "not positive definite"),
        ({"prior_variance": [[1, 1], [1, 1]]}, [0, 1, 1], "not positive definite"),
        ({"prior_variance": [[1, 0.5], [0, 1]]}, [0, 1, 1], "not symmetric"),
        ({"prior_variance": -1}, [0, 1, 1], "negative"),
        ({"prior_variance": [1, 1, 1]}, [0, 1, 1], "for 3 weights, but the model has 2"),
        ({"dims": [4]}, [0, 1, 1], "column 4"),
    ],
)
def test_bad_input_is_named(settings, y, message):
    with pytest.raises(InputError, match=message):
        BayesLogistic(**settings).fit([1, 2, 3], y)


def test_a_failed_fit_loses_nothing(labelled):
    x, y = labelled
    model = BayesLogistic(prior_variance=[1, 1, 1]).fit(x, y)
    before = model.predict(x).probs
    with pytest.raises(InputError, match="3 weights"):
        model.fit(x[:, 0], y == "no")
    assert model.classes == ("no", "yes")
    assert torch.equal(model.predict(x).probs, before)
