import numpy as np
import pytest
import torch
from scipy import stats
from torch.testing import assert_close

from torchmlpr import Gaussian, InputError

MEAN = np.array([0.3, -1.0, 2.0])
COVARIANCE = np.array([[2.0, 0.6, 0.0], [0.6, 1.0, -0.3], [0.0, -0.3, 0.5]])
LOWER, PRECISION = np.linalg.cholesky(COVARIANCE), np.linalg.inv(COVARIANCE)
FORMS = {
    "covariance": lambda: Gaussian(MEAN, COVARIANCE),
    "precision": lambda: Gaussian(MEAN, precision_matrix=PRECISION),
    "scale_tril": lambda: Gaussian(MEAN, scale_tril=LOWER),
    "wide factor": lambda: Gaussian(MEAN, factor=np.hstack([LOWER, -LOWER]) / 2**0.5),
    "quadratic": lambda: Gaussian.from_quadratic(
        np.triu(PRECISION) - np.diag(PRECISION.diagonal()) / 2, -PRECISION @ MEAN
    ),
}
METHODS = ["auto", "cholesky", "eigen", "symmetric", "precision"]


@pytest.fixture(params=FORMS)
def gaussian(request):
    return FORMS[request.param]()


def test_every_form_matches_scipy(gaussian, rng):
    reference, points = stats.multivariate_normal(MEAN, COVARIANCE), rng.normal(size=(4, 3))
    np.testing.assert_allclose(gaussian.log_prob(points), reference.logpdf(points))
    np.testing.assert_allclose(gaussian.entropy(), reference.entropy())
    np.testing.assert_allclose(gaussian.variance, COVARIANCE.diagonal())
    np.testing.assert_allclose(gaussian.precision_matrix, PRECISION)
    np.testing.assert_allclose(gaussian.scale_tril, LOWER, atol=1e-14)


@pytest.mark.parametrize("method", METHODS)
def test_every_method_draws_with_the_covariance(gaussian, method):
    root = gaussian.root(method)
    np.testing.assert_allclose(root @ root.T, COVARIANCE, atol=1e-13)
    draws = gaussian.sample((100_000,), generator=torch.Generator().manual_seed(0), method=method)
    np.testing.assert_allclose(draws.T.cov(), COVARIANCE, atol=0.03)
    np.testing.assert_allclose(draws.mean(0), MEAN, atol=0.02)


def test_each_root_has_its_own_shape(gaussian):
    eigen, symmetric = gaussian.root("eigen"), gaussian.root("symmetric")
    np.testing.assert_allclose(eigen.T @ eigen, np.diag(np.linalg.eigvalsh(COVARIANCE)[::-1]), atol=1e-13)
    assert_close(symmetric, symmetric.T)
    np.testing.assert_allclose(gaussian.root("precision").inverse().T, np.linalg.cholesky(PRECISION), atol=1e-13)


def test_marginals_conditionals_and_affine_maps(gaussian):
    np.testing.assert_allclose(gaussian.marginal([2, 0]).covariance_matrix, [[0.5, 0], [0, 2]], atol=1e-14)
    given, gain = gaussian.conditional([1], [0.5]), COVARIANCE[[0, 2], 1]
    np.testing.assert_allclose(given.mean, MEAN[[0, 2]] + 1.5 * gain)
    np.testing.assert_allclose(given.precision_matrix, PRECISION[np.ix_([0, 2], [0, 2])])
    matrix = np.array([[1.0, 2, 3], [0, -1, 1]])
    mapped = gaussian.affine(matrix, shift=[1, 2])
    np.testing.assert_allclose(mapped.mean, matrix @ MEAN + np.array([1, 2]))
    np.testing.assert_allclose(mapped.covariance_matrix, matrix @ COVARIANCE @ matrix.T)


def test_an_ellipse_is_the_contour_that_holds_its_share(gaussian):
    offsets = gaussian.marginal([0, 1]).ellipse(0.9).numpy() - MEAN[:2]
    np.testing.assert_allclose((offsets @ np.linalg.inv(COVARIANCE[:2, :2]) * offsets).sum(1), stats.chi2(2).ppf(0.9))


def test_from_data(rng):
    x = rng.standard_normal((20, 3)) + 1e6
    np.testing.assert_allclose(Gaussian.from_data(x).covariance_matrix, np.cov(x.T), rtol=1e-8)
    np.testing.assert_allclose(Gaussian.from_data(x, correction=0).variance, x.var(0), rtol=1e-8)


@pytest.mark.parametrize("line", [Gaussian([0, 1], [[1, 2], [2, 4]]), Gaussian([0, 1], factor=[[1], [2]])])
def test_a_singular_gaussian_samples_on_its_line_and_refuses_a_density(line):
    for method in METHODS[:-1]:
        draws = line.sample((5000,), generator=torch.Generator().manual_seed(0), method=method)
        assert_close(draws[:, 1], 1 + 2 * draws[:, 0], rtol=0, atol=1e-12)
        assert draws[:, 0].std().item() == pytest.approx(1, abs=0.05)
    assert (line.conditional(0, 3).mean.item(), line.conditional(0, 3).stddev.item()) == pytest.approx((7, 0))
    for refused in (lambda: line.log_prob([0, 1]), lambda: line.sample(method="precision")):
        with pytest.raises(InputError, match="singular"):
            refused()


def test_units_do_not_make_a_gaussian_singular():
    scales = np.array([1e-12, 1, 1e12])
    scaled = Gaussian(MEAN * scales, COVARIANCE * np.outer(scales, scales))
    assert scaled.log_prob(scales).item() == pytest.approx(
        stats.multivariate_normal(MEAN, COVARIANCE).logpdf([1, 1, 1])
    )


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: Gaussian([0, 0], [[1, 2], [2, 1]]), "negative eigenvalue"),
        (lambda: Gaussian([0, 0], [[1, 0.5], [0, 1]]), "symmetric"),
        (lambda: Gaussian([0, 0], [1, 1]), "shape"),
        (lambda: Gaussian([0, 0]), "exactly one"),
        (lambda: Gaussian([0, 0], precision_matrix=[[1, 1], [1, 1]]), "infinite"),
        (lambda: Gaussian(MEAN, COVARIANCE).marginal([0, 3]), "from 0 to 2"),
        (lambda: Gaussian(MEAN, factor=np.ones((3, 1))).conditional([0, 1], [5, 5]), "impossible"),
    ],
)
def test_bad_input_is_explained(call, cause):
    with pytest.raises(InputError, match=cause):
        call()
