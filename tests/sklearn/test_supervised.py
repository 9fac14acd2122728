import numpy as np
import pandas as pd
import pytest
from sklearn import gaussian_process
from sklearn.datasets import load_iris
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import torchmlpr
from torchmlpr import FitWarning, InputError, fixed
from torchmlpr.kernels import RBF, Linear
from torchmlpr.sklearn import BayesLinear, BayesLogistic, GPClassifier, GPRegressor

peers = gaussian_process.kernels


@pytest.mark.parametrize("latent", [False, True])
@pytest.mark.parametrize("asked", ["return_std", "return_cov"])
def test_a_gp_in_a_pipeline_predicts_as_scikit_learns_does(asked, latent, surface):
    (x, y), known = surface, np.linspace(0.01, 0.1, 90)
    ours = GPRegressor(RBF(fixed(2.0), variance=fixed(1.5)), noise_variance=fixed(0.1), mean="zero")
    signal = 1.5 * peers.RBF(2.0)
    kernel, alpha = (signal, known + 0.1) if latent else (signal + peers.WhiteKernel(0.1), known)
    peer = gaussian_process.GaussianProcessRegressor(kernel, alpha=alpha, optimizer=None)
    found = make_pipeline(StandardScaler(), ours).fit(x, y, gpregressor__y_variance=known)
    expected = make_pipeline(StandardScaler(), peer).fit(x, y).predict(x[:5] + 0.1, **{asked: True})
    for a, b in zip(found.predict(x[:5] + 0.1, latent=latent, **{asked: True}), expected, strict=True):
        assert a == pytest.approx(b)
    assert ours.log_marginal_likelihood_value_ == pytest.approx(peer.log_marginal_likelihood_value_)


@pytest.mark.parametrize("kind", [GPRegressor, BayesLinear])
def test_several_outputs_each_have_a_covariance_and_a_noise(kind, surface):
    x, y = surface
    fitted = kind().fit(x, np.c_[y, 100 * y])
    (mean, std), covariance = fitted.predict(x[:4], return_std=True), fitted.predict(x[:4], return_cov=True)[1]
    assert (mean.shape, covariance.shape) == ((4, 2), (4, 4, 2))
    assert pytest.approx(std**2) == covariance.diagonal().T
    assert covariance[..., 1] == pytest.approx(1e4 * covariance[..., 0], rel=1e-4)
    assert std[0] ** 2 - fitted.predict(x[:1], True, latent=True)[1][0] ** 2 == pytest.approx(fitted.noise_variance_)


def test_covariances_that_cannot_be_given_are_refused(wave):
    x, y = wave[0][:, None], np.exp(wave[1])
    fitted = GPRegressor(target_transform="log").fit(x, y)
    with pytest.raises(InputError, match="not both"):
        fitted.predict(x, return_std=True, return_cov=True)
    with pytest.raises(InputError, match="Pass latent=True"):
        fitted.predict(x, return_cov=True)
    assert fitted.predict(x, return_cov=True, latent=True)[0] == pytest.approx(np.sin(wave[0]), abs=0.2)


@pytest.mark.filterwarnings("ignore::torchmlpr.core.errors.FitWarning")  # a line finds no signal in a wave
@pytest.mark.parametrize(
    ("kernels", "jobs"), [(["linear", "rbf + linear"], 1), ([Linear() + Linear(), RBF() + Linear()], 2)]
)
def test_a_grid_search_finds_the_kernel_that_can_bend(kernels, jobs, wave):
    search = GridSearchCV(GPRegressor(), {"kernel": kernels}, cv=2, n_jobs=jobs, error_score="raise")
    search.fit(wave[0][:, None], wave[1])
    assert search.best_params_["kernel"] is kernels[1]
    assert search.best_score_ > 0.9
    assert str(search.best_estimator_.kernel_).startswith("rbf(")


def test_categories_dates_and_named_dims_reach_the_model(table):
    x, y = table.drop(columns="growth"), table.growth
    kernel = "rbf(dims=['dose']) + linear(dims=['day', 'site'])"
    expected = torchmlpr.GPRegressor(kernel).fit(x, y).predict(x).mean.numpy()
    assert GPRegressor(kernel).fit(x, y).predict(x) == pytest.approx(expected)
    assert cross_val_score(GPRegressor(kernel), x, y, cv=2, error_score="raise").min() > 0.98
    assert BayesLinear().fit(x, y).coef_[1] == pytest.approx(1 / 200, rel=0.2)
    assert BayesLogistic(["site"]).fit(x, y > 12).coef_.argmax() == 1  # south


def test_columns_without_names_go_by_position(surface):
    x, y = surface
    fitted = BayesLinear().fit(pd.DataFrame(x, columns=[2, 0, 1]), y)
    assert fitted.predict(pd.DataFrame(x)) == pytest.approx(BayesLinear().fit(x, y).predict(x))


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("outputs", [(), (1,), (2,)])
def test_least_squares_has_the_attributes_of_linear_regression(intercept, outputs, surface, rng):
    x = surface[0]
    y = x @ rng.standard_normal((3, *outputs)) + 0.5 + rng.standard_normal((90, *outputs))
    ours = BayesLinear(estimate="ml", intercept=intercept).fit(x, y)
    peer = LinearRegression(fit_intercept=intercept).fit(x, y)
    for a, b in [(ours.coef_, peer.coef_), (ours.intercept_, peer.intercept_), (ours.predict(x), peer.predict(x))]:
        assert np.shape(a) == np.shape(b)
        assert a == pytest.approx(b)


@pytest.mark.parametrize("intercept", [True, False])
def test_with_many_rows_the_classifier_nears_logistic_regression(intercept, rng):
    x = rng.standard_normal((1500, 2))
    y = np.where(x @ [1.0, -0.5] + 0.5 + rng.logistic(size=1500) > 0, "ill", "well")
    ours = BayesLogistic(intercept=intercept, prior_variance=100.0).fit(x, y)
    peer = LogisticRegression(C=100.0, fit_intercept=intercept).fit(x, y)
    assert list(ours.classes_) == ["ill", "well"]
    assert ours.coef_ == pytest.approx(peer.coef_, abs=0.01)
    assert ours.intercept_ == pytest.approx(peer.intercept_, abs=0.01)
    assert ours.predict_proba(x) == pytest.approx(peer.predict_proba(x), abs=0.01)


def test_many_classes_have_a_row_of_weights_each():
    x, y = load_iris(return_X_y=True)
    with pytest.raises(InputError, match='only one class, "0"'):
        BayesLogistic().fit(x[:50], y[:50])
    model = BayesLogistic().fit(x[::2], y[::2])
    assert ((x @ model.coef_.T + model.intercept_).argmax(1) == y).mean() > 0.95 and model.score(x, y) > 0.95


def test_ordered_classes_come_in_scikit_learns_order():
    x, order = np.arange(30.0)[:, None], ["low", "middle", "high"]
    model = GPClassifier(order=order).fit(x, np.repeat(order, 10))
    assert model.classes_.tolist() == sorted(order) and model.predict(x[2::12]).tolist() == order
    assert model.predict_proba(x[-1:])[0, 0] > 0.8


@pytest.mark.parametrize("estimator", [GPRegressor, BayesLinear])
def test_counts_take_their_exposure(estimator, rng):
    x, years = rng.uniform(0, 2, (100, 1)), rng.uniform(1, 9, 100)
    model = estimator(likelihood="poisson").fit(x, rng.poisson(years * np.exp(x[:, 0])), exposure=years)
    assert model.predict([[1.0]], exposure=10) == pytest.approx([10 * np.e], rel=0.1) and model.noise_variance_ is None
    expected = years * np.exp(x[:, 0])
    assert model.score(x, expected, exposure=years) > 0.98
    with pytest.warns(FitWarning, match="The fit had exposure"):
        model.score(x, expected)
    with pytest.raises(InputError, match="only the function has a covariance"):
        model.predict(x, return_cov=True)


def test_a_missing_label_beside_a_frame_is_named(table):
    with pytest.raises(ValueError, match="contains NaN"):
        BayesLogistic().fit(table[["dose"]], table.site.where(table.site != "west"))
