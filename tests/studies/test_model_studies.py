import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import Lasso, Ridge


class TestLinearPosterior:
    def test_the_posterior_equals_the_closed_form(self, study):
        found = study("linear-posterior")
        assert found["counts"] == [1, 2, 5, 20, 201]
        assert_allclose(np.sort(found["x"]), np.arange(-100, 101) / 100, atol=1e-12)
        assert np.mean((found["y"] + 1.3 * found["x"] - 0.5) ** 2) == pytest.approx(0.3, abs=0.12)
        for count, mean, covariance in zip(found["counts"], found["means"], found["covariances"], strict=True):
            design = np.column_stack([found["x"][:count], np.ones(count)])
            expected = np.linalg.inv(design.T @ design / 0.3 + np.eye(2))
            assert_allclose(covariance, expected, atol=1e-12)
            assert_allclose(mean, expected @ design.T @ found["y"][:count] / 0.3, atol=1e-12)

    def test_it_narrows_with_each_point(self, study):
        deviations = study("linear-posterior")["stddev_after_each_point"]
        assert deviations.shape == (202, 2)
        assert (np.diff(deviations, axis=0) < 1e-14).all()
        assert (np.diff(deviations.sum(1)) < 0).all()

    @pytest.mark.parametrize(
        ("changes", "level"), [({}, 0.95), ({"level": 0.5, "prior_variance": 0.1, "counts": [1, 2, 5, 20]}, 0.5)]
    )
    def test_it_covers_weights_from_the_prior_at_its_rate(self, study, changes, level):
        error = (level * (1 - level) / 1000) ** 0.5
        assert_allclose(study("linear-posterior", **changes)["coverage"], level, atol=4 * error)


class TestEstimators:
    @pytest.fixture
    def found(self, study):
        return study("estimators", sizes=[20, 300, 3000], repeats=15)

    def test_map_tends_to_ml(self, found):
        gaps = found["distance_to_ml"]["map"]
        assert (np.diff(gaps) < 0).all()
        # With XᵀX near nI, the prior shrinks the weights by λ / (n + λ), where λ is noise over prior variance.
        assert gaps[-1] == pytest.approx(np.linalg.norm(found["weights"]) * 20 / 3020, rel=0.1)
        assert found["distance_to_ml"]["type_ii"][-1] < gaps[-1]

    def test_ml_has_the_error_of_least_squares_and_priors_help_with_few_rows(self, found):
        errors = found["distance_to_truth"]
        assert_allclose(errors["ml"][1:], np.sqrt(10 / (np.array([300, 3000]) - 11)), rtol=0.25)
        assert max(errors["map"][0], errors["type_ii"][0]) < errors["ml"][0]

    def test_only_the_laplace_map_has_exact_zeros(self, found):
        assert (found["exact_zeros"]["laplace"][:2] > 1).all()
        assert not found["exact_zeros"]["map"].any()

    def test_the_paths_are_ridge_and_lasso(self, found):
        path = found["path"]
        x, y = path["x"], path["y"]
        for variance, gaussian, laplace in zip(path["prior_variances"], path["gaussian"], path["laplace"], strict=True):
            assert_allclose(gaussian, Ridge(1 / variance, fit_intercept=False).fit(x, y).coef_, atol=1e-10)
            # A Laplace density of scale b has variance 2b².
            lasso = Lasso((2 / variance) ** 0.5 / len(x), fit_intercept=False, tol=1e-12).fit(x, y).coef_
            assert_allclose(laplace, lasso, atol=1e-7)
            assert ((laplace == 0) == (lasso == 0)).all()


def kernel(a, b, lengthscale=1.0):
    return np.exp(-(np.subtract.outer(a, b) ** 2) / lengthscale**2)


class TestGPPrior:
    def test_the_draws_have_covariance_k(self, study):
        found = study("gp-prior", variance=2.0)
        expected = [2 * kernel(found["x"][0], found["x"], lengthscale) for lengthscale in found["lengthscales"]]
        bound = 5 * 2 * (2 / 10_000) ** 0.5  # five standard errors of a variance
        assert_allclose(found["covariance_with_first_point"], expected, atol=1e-12)
        assert_allclose(found["sample_covariance_with_first_point"], expected, atol=bound)
        assert max(found["largest_covariance_error"]) < bound

    def test_with_no_data_the_posterior_is_the_prior(self, study):
        assert study("gp-prior", variance=2.0)["posterior_less_prior"] == [0, 0, 0]


class TestGPPosterior:
    @pytest.mark.parametrize(("name", "noise"), [("with_noise", 0.5), ("without_noise", 0.0)])
    def test_it_equals_the_closed_form_and_far_away_the_prior_returns(self, study, name, noise):
        found = study("gp-posterior")
        x, cross = np.linspace(-np.pi, np.pi, 7), kernel(found["x"], found["grid"])
        gain = np.linalg.solve(kernel(x, x) + noise * np.eye(7), cross)
        assert_allclose(found[name]["mean"], found["y"] @ gain, atol=1e-10)
        assert_allclose(found[name]["variance"], 1 - (cross * gain).sum(0), atol=1e-10)
        assert_allclose(found[name]["mean"][[0, -1]], 0, atol=1e-10)
        assert_allclose(found[name]["variance"][[0, -1]], 1)

    def test_the_mean_interpolates_only_without_noise(self, study):
        found = study("gp-posterior")
        assert_allclose(found["without_noise"]["mean_at_data"], found["y"], atol=1e-10)
        assert_allclose(found["without_noise"]["variance_at_data"], 0, atol=1e-10)
        assert not np.allclose(found["with_noise"]["mean_at_data"], found["y"], atol=0.01)
