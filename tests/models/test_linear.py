import copy
import math
import pickle
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats
from sklearn import linear_model
from torch.testing import assert_close

from torchmlpr import BayesLinear, FitWarning, GPRegressor, InputError, Trainer, fixed, load
from torchmlpr.kernels import Constant, Linear
from torchmlpr.models import FourierBasis, PolynomialBasis, RadialBasis

TIGHT = {"rtol": 1e-8, "atol": 1e-10}
CONVERGED = Trainer(tolerance=1e-10)


@pytest.fixture
def plane(rng):
    x = rng.standard_normal((60, 3)) * [1, 5, 0.2] + [0, 20, -1]
    return x, x @ [1.5, -0.2, 0] + 4 + 0.3 * rng.standard_normal(60)


def with_ones(x):
    return np.column_stack([x, np.ones(len(x))])


@pytest.mark.parametrize("known", [None, np.linspace(0, 1, 60)])
def test_the_textbook_posterior_with_any_prior(plane, known, rng):
    (x, y), root, mean = plane, rng.standard_normal((4, 4)), rng.standard_normal(4)
    design, covariance, noise = with_ones(x), root @ root.T, 0.1 + (0 if known is None else known) * np.ones(60)
    model = BayesLinear(prior_mean=mean, prior_variance=covariance, noise_variance=0.1).condition(
        x, y, y_variance=known
    )
    expected = np.linalg.inv(np.linalg.inv(covariance) + design.T / noise @ design)
    np.testing.assert_allclose(model.weights.covariance_matrix, expected, rtol=1e-8)
    np.testing.assert_allclose(
        model.weights.mean, expected @ (np.linalg.solve(covariance, mean) + design.T @ (y / noise)), rtol=1e-8
    )
    marginal = stats.multivariate_normal(design @ mean, design @ covariance @ design.T + np.diag(noise))
    assert model.log_marginal_likelihood().item() == pytest.approx(marginal.logpdf(y), rel=1e-8)
    for prior in (model.prior(x[:3]), BayesLinear(prior_mean=mean, prior_variance=covariance).prior(x[:3])):
        np.testing.assert_allclose(prior.covariance_matrix, design[:3] @ covariance @ design[:3].T, rtol=1e-8)
        np.testing.assert_allclose(prior.mean, design[:3] @ mean, rtol=1e-8)


@pytest.mark.parametrize("outputs", [1, 2])
def test_it_is_the_gp_with_a_linear_kernel(plane, outputs):
    x, y = plane[0], np.column_stack([plane[1], plane[1] ** 2 / 9])[:, :outputs]
    linear = BayesLinear(prior_variance=[2, 0.5, 1, 30], noise_variance=0.1).condition(x, y)
    gp = GPRegressor(Linear([2, 0.5, 1], center=0) + Constant(30), noise_variance=0.1, mean="zero").condition(x, y)
    assert_close(linear.log_marginal_likelihood(), gp.log_marginal_likelihood(), **TIGHT)
    for result in (lambda m: m.predict(x + 1), lambda m: m.predict(x + 1, latent=True), lambda m: m.loo()):
        assert_close(result(linear).mean, result(gp).mean, **TIGHT)
        assert_close(result(linear).variance, result(gp).variance, **TIGHT)
    assert_close(linear.posterior(x[:5]).covariance_matrix, gp.posterior(x[:5]).covariance_matrix, **TIGHT)


@pytest.mark.parametrize("keep_data", [True, False])
@pytest.mark.parametrize("settings", [{"prior_variance": 3, "noise_variance": 0.1}, {}, {"estimate": "ml"}])
def test_row_by_row_equals_batch(plane, settings, keep_data):
    x, y = plane
    stream = BayesLinear(keep_data=keep_data, **settings).condition(x[:6], y[:6])
    batch, size = copy.deepcopy(stream).condition(x, y), len(pickle.dumps(stream))
    for row in range(6, 60):
        stream.update(x[row : row + 1], y[row : row + 1])
    assert_close(stream.weights.mean, batch.weights.mean, **TIGHT)
    assert_close(stream.weights.covariance_matrix, batch.weights.covariance_matrix, **TIGHT)
    assert_close(stream.log_marginal_likelihood(), batch.log_marginal_likelihood(), **TIGHT)
    assert (len(pickle.dumps(stream)) < size + 100) != keep_data


@pytest.mark.parametrize("begin", ["update", "condition"])
def test_a_stream_from_one_row_is_not_stuck_with_that_rows_scales(begin, plane):
    x, y = plane[0] + 2000, plane[1]
    stream, batch = getattr(BayesLinear(keep_data=False), begin)(x[:1], y[:1]), BayesLinear().condition(x, y)
    for row in range(1, 60):
        stream.update(x[row : row + 1], y[row : row + 1])
    assert_close(stream.predict(x).mean, batch.predict(x).mean, **TIGHT)
    assert_close(stream.predict(x).stddev, batch.predict(x).stddev, **TIGHT)


def test_a_column_that_only_later_varies_is_learned(plane):
    x, y = plane
    early = np.column_stack([x[:20, 0], np.full(20, 1000.0)])
    late = np.column_stack([x[20:, 0], 1000 + x[20:, 2]])
    y = y + 0.2 * x[:, 1] + 2 * np.r_[np.zeros(20), x[20:, 2]]
    assert BayesLinear().fit(early, y[:20]).update(late, y[20:]).weights.mean[1].item() == pytest.approx(2, abs=0.25)


def test_a_prior_mean_for_the_slopes_leaves_the_level_to_the_data(plane):
    x, y = plane[0], plane[1] + 1e5
    assert BayesLinear(prior_mean=[1, 0, 0, 0]).fit(x, y).predict(x).mean.mean().item() == pytest.approx(y.mean())


def test_known_variances_alone(plane):
    (x, y), known = plane, np.linspace(0.1, 2, 60)
    weighted = linear_model.LinearRegression().fit(x, y, sample_weight=1 / known)
    found = BayesLinear(estimate="ml", noise_variance=0).fit(x, y, y_variance=known).weights.mean
    np.testing.assert_allclose(found, [*weighted.coef_, weighted.intercept_])


def test_a_new_level_needs_a_new_weight(table):
    x, y = table.drop(columns="growth"), table.growth
    model = BayesLinear(weight_prior="ard").fit(x[x.site != "west"], y[x.site != "west"])
    with pytest.raises(InputError, match='no weight for "west"'):
        model.update(x, y)
    assert "site=west" in model.condition(x, y).weight_names


def test_an_unseen_level_is_as_uncertain_as_levels_differ(rng):
    effects, site = 3 * rng.standard_normal(30), np.arange(30).repeat(5)
    model = BayesLinear().fit(pd.DataFrame({"site": site}, dtype="category"), effects[site] + rng.standard_normal(150))
    with pytest.warns(FitWarning, match="not seen"):
        new = model.predict(pd.DataFrame({"site": [99]}), latent=True)
    assert new.stddev.item() == pytest.approx(effects.std(), rel=0.15)
    assert new.mean.item() == pytest.approx(effects.mean(), abs=0.3)


def test_the_basis_can_be_replaced_and_the_model_cast(wave):
    model = BayesLinear().condition(*wave)
    model.basis = "radial(12)"
    assert np.std(model.fit(*wave).predict(wave[0]).mean.numpy() - np.sin(wave[0])) < 0.06
    light = BayesLinear("radial(12)", keep_data=False).fit(*wave).float().double()
    assert_close(light.predict(wave[0]).mean, model.predict(wave[0]).mean, rtol=0, atol=1e-3)


def test_radial_bumps_follow_a_skewed_column(rng):
    x = rng.lognormal(0, 1.5, 400)
    assert (
        np.std(
            BayesLinear("radial").fit(x, np.log(x) + 0.1 * rng.standard_normal(400)).predict(x).mean.numpy() - np.log(x)
        )
        < 0.15
    )


@pytest.mark.parametrize("model", [BayesLinear(weight_prior="ard"), GPRegressor("linear")], ids=["linear", "gp"])
def test_more_hyperparameters_than_the_rows_can_pin_is_a_warning(model, rng):
    x = rng.standard_normal((40, 30))
    with pytest.warns(FitWarning, match="probably too narrow"):
        model.fit(x, 3 * x[:, 0] + 0.5 * rng.standard_normal(40))


def test_forgetting_is_a_larger_noise_for_older_rows(plane):
    (x, y), weights = plane, 0.9 ** np.arange(59, -1, -1)
    forgetful = (
        BayesLinear(prior_variance=3, noise_variance=0.1).update(x[:1], y[:1]).update(x[1:], y[1:], forgetting=0.9)
    )
    noisy = BayesLinear(prior_variance=3, noise_variance=0.1).condition(x, y, y_variance=0.1 / weights - 0.1)
    assert_close(forgetful.weights.mean, noisy.weights.mean, **TIGHT)
    assert_close(forgetful.loo().mean, noisy.loo().mean, **TIGHT)


def test_maximum_likelihood_is_least_squares(plane):
    x, y = plane
    model, (weights, (squares,), *_) = (
        BayesLinear(estimate="ml").fit(x, y),
        np.linalg.lstsq(with_ones(x), y, rcond=None),
    )
    np.testing.assert_allclose(model.weights.mean, weights, rtol=1e-10)
    np.testing.assert_allclose(model.predict(x).variance, squares / 60, rtol=1e-8)
    assert model.log_marginal_likelihood().item() == pytest.approx(-30 * (math.log(2 * math.pi * squares / 60) + 1))
    assert model.loo().mean[0].item() == pytest.approx(
        with_ones(x)[0] @ np.linalg.lstsq(with_ones(x[1:]), y[1:], rcond=None)[0]
    )


def test_an_ill_conditioned_polynomial_keeps_its_digits():
    """y is an exact polynomial, so its coefficients are known."""
    x, coefficients = np.arange(100, 160) / 8, [1, -2, 3, -1, 2, 1]
    y = [float(sum(c * Fraction(value) ** k for k, c in enumerate(coefficients))) for value in x]
    found = BayesLinear("polynomial(5)", estimate="ml").fit(x, y).weights.mean
    # One rounding of y moves each coefficient by up to this, whatever the method or the processor.
    sensitivity = np.linalg.norm(np.linalg.pinv(np.vander(x, 6, increasing=True), rtol=0), axis=1)
    assert (np.abs(found.roll(1).numpy() - coefficients) < np.finfo(float).eps * np.linalg.norm(y) * sensitivity).all()


@pytest.mark.parametrize("gap", [1.0, 1e-7])
def test_many_rows_keep_their_digits_whether_or_not_they_are_collinear(gap, rng):
    x = rng.standard_normal((20_000, 2))
    x[:, 1] = x[:, 0] + gap * x[:, 1]
    y = x @ [1, 2] + 3 + gap * rng.standard_normal(len(x))
    np.testing.assert_allclose(
        BayesLinear(estimate="ml").fit(x, y).weights.mean, np.linalg.lstsq(with_ones(x), y, rcond=None)[0], rtol=1e-7
    )


def test_collinear_least_squares_says_so_and_still_predicts(plane):
    x, y = plane
    with pytest.warns(FitWarning, match="2 directions"):
        model = BayesLinear(estimate="ml").fit(padded := np.column_stack([x, 2 * x[:, 0], np.full(60, 0.1)]), y)
    assert_close(model.predict(padded).mean, BayesLinear(estimate="ml").fit(x, y).predict(x).mean)


def test_map_is_ridge_and_has_only_the_noise(plane):
    x, y = plane
    model = BayesLinear(prior_variance=2, noise_variance=fixed(0.5), estimate="map").fit(x, y)
    np.testing.assert_allclose(
        model.weights.mean, linear_model.Ridge(0.25, fit_intercept=False).fit(with_ones(x), y).coef_
    )
    np.testing.assert_allclose(model.predict(x).variance, 0.5)


@pytest.mark.parametrize("rows", [80, 12])
def test_the_laplace_mode_is_the_lasso(rows, rng):
    x = rng.standard_normal((rows, 20)) + rng.standard_normal((rows, 1))
    y = x[:, :3] @ [2, -1, 0.5] + 0.5 * rng.standard_normal(rows)
    model = BayesLinear(
        weight_prior="laplace", estimate="map", prior_variance=0.02, noise_variance=0.25, intercept=False
    )
    lasso = linear_model.Lasso(0.25 * 10 / rows, fit_intercept=False, tol=1e-14, max_iter=10**6).fit(x, y)
    weights = model.condition(x, y).weights.mean
    np.testing.assert_allclose(weights, lasso.coef_, atol=1e-8)
    assert (weights == 0).tolist() == (lasso.coef_ == 0).tolist() != [False] * 20


def test_type_two_maximum_likelihood_matches_scikit_learn(rng):
    x = stats.zscore(rng.standard_normal((500, 10)))
    y = x @ rng.standard_normal(10) + 2 * rng.standard_normal(500)
    ours, theirs = BayesLinear().fit(x, y, trainer=CONVERGED), linear_model.BayesianRidge(tol=1e-10).fit(x, y)
    assert ours.weight_variance.item() == pytest.approx(1 / theirs.lambda_, rel=1e-3)
    assert ours.noise_variance.item() == pytest.approx(1 / theirs.alpha_, rel=5e-3)  # ours pays for its intercept
    np.testing.assert_allclose(ours.weights.mean[:-1], theirs.coef_, rtol=1e-3)


def test_ard_switches_idle_columns_off_and_each_output_is_its_own_regression(rng):
    x = rng.standard_normal((100, 12))
    y = np.column_stack([3 * x[:, 0], -500 * x[:, 5]]) + rng.standard_normal((100, 2)) * [1, 100]
    both = BayesLinear(weight_prior="ard").fit(x, y, trainer=CONVERGED)
    assert both.weight_variance.argmax(1).tolist() == [0, 5]
    # A weight is switched off if its t statistic is below 1, which holds for two idle columns in three.
    assert (both.weights.mean[:12].abs() < 1e-5 * both.weights.mean.abs().amax(0)).sum() >= 11
    alone = BayesLinear(weight_prior="ard").fit(x, y[:, 1], trainer=CONVERGED)
    assert_close(both.predict(x).mean[:, 1], alone.predict(x).mean, rtol=0, atol=0.05)


def test_a_step_does_not_touch_the_rows(plane):
    model = BayesLinear().condition(*plane)
    expected = model.loss()
    model.rows.x.fill_(np.nan)
    assert model.loss() == expected


@pytest.mark.parametrize(
    "settings",
    [{}, {"weight_prior": "ard"}, {"weight_prior": "laplace", "estimate": "map"}, {"estimate": "ml"}]
    + [{"basis": basis} for basis in ("polynomial(2)", "radial(8)", "fourier(2)")]
    + [{"basis": "polynomial(2)", "weight_prior": "laplace", "estimate": "map"}],
    ids=str,
)
class TestEveryVariant:
    @pytest.mark.parametrize(("factor", "shift"), [(1e9, 0), (1e-9, 0), (1, 1e6)])
    def test_units_change_the_answer_by_exactly_themselves(self, settings, factor, shift, plane):
        x, y = plane
        moved = x * [60, 1e-6, 1e4] + [1.7e6, 0, -5]
        plain, scaled = BayesLinear(**settings).fit(x, y), BayesLinear(**settings).fit(moved, factor * y + shift)
        assert_close((scaled.predict(moved).mean - shift) / factor, plain.predict(x).mean, rtol=0, atol=1e-6)
        assert_close(scaled.predict(moved).stddev / factor, plain.predict(x).stddev, rtol=1e-6, atol=0)
        assert_close(
            scaled.log_marginal_likelihood(), plain.log_marginal_likelihood() - 60 * math.log(factor), rtol=0, atol=1e-5
        )

    def test_every_kind_of_copy_is_whole(self, settings, table, tmp_path):
        model = BayesLinear(**settings).fit(table.drop(columns="growth"), table.growth, trainer=Trainer(device="cpu"))
        model.save(tmp_path / "model")
        fresh = BayesLinear(**settings)
        fresh.load_state_dict(model.state_dict())
        for twin in (load(tmp_path / "model"), pickle.loads(pickle.dumps(model)), fresh):
            assert_close(twin.predict(table).stddev, model.predict(table).stddev, rtol=1e-13, atol=0)
            assert twin.summary() == model.summary()


@pytest.mark.parametrize(
    ("basis", "features"),
    [
        (PolynomialBasis(2), lambda a, b: [a, b, a * a, a * b, b * b]),
        (PolynomialBasis(2, interactions=False), lambda a, b: [a, b, a * a, b * b]),
        (RadialBasis(centers=[[0, 20]], width=[1, 4]), lambda a, b: [np.exp(-(a**2 + (b / 4 - 5) ** 2) / 2)]),
        (FourierBasis(1, period=2 * np.pi), lambda a, b: [np.cos(a), np.sin(a), np.cos(b), np.sin(b)]),
    ],
)
def test_a_given_prior_is_on_the_weights_of_the_documented_features(basis, features, plane):
    x, y = plane[0][:, :2], plane[1]
    through, by_hand = (
        BayesLinear(each, prior_variance=2, noise_variance=0.1).condition(inputs, y).weights
        for each, inputs in ((basis, x), (None, np.column_stack(features(*x.T))))
    )
    assert_close(through.mean, by_hand.mean, **TIGHT)
    assert_close(through.stddev, by_hand.stddev, **TIGHT)


def test_a_network_basis_is_trained_and_a_frozen_one_never_goes_stale(wave):
    torch.manual_seed(0)
    network, (x, y) = torch.nn.Sequential(torch.nn.Linear(1, 6), torch.nn.Tanh()).double(), (wave[0] / 2 - 2.5, wave[1])
    before = BayesLinear(network).condition(x, y).log_marginal_likelihood()
    model = BayesLinear(network).fit(x, y, trainer=Trainer("lbfgs", tolerance=0.5, device="cpu"))
    assert model.log_marginal_likelihood() > before + 30
    assert not model.predict(x).mean.requires_grad
    frozen = BayesLinear(network.requires_grad_(False), prior_variance=5, noise_variance=0.1).condition(x, y)
    network[0].bias += 0.3
    assert_close(
        frozen.predict(x).mean,
        BayesLinear(network, prior_variance=5, noise_variance=0.1).condition(x, y).predict(x).mean,
    )


def test_uncertainty_is_least_amid_the_data_and_includes_the_intercepts(rng):
    x, grid = np.linspace(80, 100, 50), np.linspace(0, 200, 201)
    model = BayesLinear().fit(x, 2 * x + rng.standard_normal(50))
    latent = model.predict(grid, latent=True).variance
    assert grid[latent.argmin()] == 90
    assert latent.min().item() == pytest.approx(model.noise_variance.item() / 50, rel=1e-3)
    assert model.weights.variance[-1].item() == pytest.approx(latent[0].item())


def test_intervals_cover_data_drawn_from_the_model(rng):
    inside = []
    for _ in range(40):
        x = rng.standard_normal((200, 5))
        y = x @ rng.standard_normal(5) + rng.standard_normal() + rng.standard_normal(200)
        inside.append((BayesLinear().fit(x[:80], y[:80]).predict(x[80:]).cdf(y[80:]) - 0.5).abs() < 0.475)
    assert 0.93 < torch.cat(inside).double().mean() < 0.97


@pytest.mark.parametrize(
    ("x", "y", "cause"),
    [
        ([3.0], [5.0], "fewer than 3"),
        ([1, 2, 3, 4], [5.0] * 4, "never varies"),
        (np.eye(4, 9), [4, 6, 4, 6], "no signal"),
    ],
)
def test_degenerate_data_give_the_mean(x, y, cause):
    with pytest.warns(FitWarning, match=cause):
        prediction = BayesLinear().fit(x, y).predict(np.mean(x, axis=0, keepdims=True))
    assert prediction.mean.item() == pytest.approx(5)
    assert prediction.stddev.isfinite().all()


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda x, y: BayesLinear(weight_prior="laplace"), 'estimate="map"'),
        (lambda x, y: BayesLinear(estimate="ml", prior_variance=1), "no prior"),
        (lambda x, y: BayesLinear(prior_variance=[[1, 2], [2, 1]]), "negative eigenvalue"),
        (lambda x, y: BayesLinear(prior_variance=[1, 1, 1]).fit(x, y), "has 4, the intercept last"),
        (lambda x, y: BayesLinear("polynomal(2)"), 'Did you mean "polynomial"'),
        (lambda x, y: BayesLinear("polynomial(40)").fit(x, y), "12,340 terms"),
        (lambda x, y: BayesLinear(keep_data=False).fit(x, y).loo(), "keep_data=False"),
        (lambda x, y: BayesLinear().fit(x, y).update(x, y, forgetting=0), "forgetting"),
    ],
)
def test_bad_input_is_explained(call, cause, plane):
    with pytest.raises(InputError, match=cause):
        call(*plane)
