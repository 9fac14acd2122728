import itertools
import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats


@pytest.mark.parametrize(("name", "normal"), [("standard", stats.norm()), ("moved", stats.norm(3, 2))])
class TestNormal:
    def test_the_shares_within_one_and_two_deviations(self, study, name, normal):
        found = study("normal")[name]
        assert found["within_one"] == pytest.approx(0.6827, abs=0.002)
        assert found["within_two"] == pytest.approx(0.9545, abs=0.001)
        assert found["mean"] == pytest.approx(normal.mean(), abs=0.004 * normal.std())
        assert found["variance"] == pytest.approx(normal.var(), rel=0.006)

    def test_a_bin_holds_density_times_width_times_draws(self, study, name, normal):
        found = study("normal")[name]
        expected = normal.pdf(found["centres"]) * found["width"] * 10**6
        assert_allclose(found["expected"], expected)
        assert stats.chi2.sf(((found["counts"] - expected) ** 2 / expected).sum(), len(expected)) > 1e-4


def relative_error(terms, deviations):
    """The number of ways to reach the sum, by inclusion and exclusion, against the normal density."""
    normal = stats.norm(terms * 500, (terms * stats.randint(0, 1001).var()) ** 0.5)
    total = round(normal.mean() + deviations * normal.std())
    ways = sum(
        (-1) ** k * math.comb(terms, k) * math.comb(total - 1001 * k + terms - 1, terms - 1)
        for k in range(total // 1001 + 1)
    )
    return ways / 1001**terms / normal.pdf(total) - 1


class TestCentralLimit:
    def test_the_sums_have_the_moments_of_their_terms(self, study):
        found, term = study("clt")["sums"], stats.randint(0, 1001)
        assert_allclose(found["mean"], np.array([2, 3, 5]) * term.mean(), rtol=0.006)
        assert_allclose(found["variance"], np.array([2, 3, 5]) * term.var(), rtol=0.02)

    def test_the_centre_converges_before_the_tails(self, study):
        found = study("clt")["relative_error"]
        assert_allclose(found["centre"], [relative_error(terms, 0) for terms in found["terms"]], rtol=1e-8)
        assert_allclose(found["tail"], [relative_error(terms, 3) for terms in found["terms"]], rtol=1e-8)
        assert (abs(found["tail"]) > 5 * abs(found["centre"])).all()

    def test_cauchy_sums_stay_cauchy(self, study):
        found = study("clt")["cauchy"]
        assert_allclose(found["beyond_tail"], 2 * stats.cauchy.sf(3 / stats.norm.ppf(0.75)), atol=0.005)
        assert found["normal_beyond_tail"] == pytest.approx(2 * stats.norm.sf(3))


class TestCovariance:
    factor = np.array([[2.0, -0.5], [0.6, -1.0]])

    @pytest.mark.parametrize("method", ["cholesky", "eigen", "precision", "symmetric"])
    def test_every_root_gives_the_same_covariance(self, study, method):
        found, expected = study("covariance"), self.factor @ self.factor.T
        assert_allclose(found["roots"][method] @ found["roots"][method].T, expected)
        assert_allclose(found["sample_covariances"][method], expected, rtol=0.025)

    def test_two_roots_differ_by_an_orthogonal_matrix(self, study):
        for first, second in itertools.combinations([self.factor, *study("covariance")["roots"].values()], 2):
            rotation = np.linalg.solve(first, second)
            assert_allclose(rotation @ rotation.T, np.eye(2), atol=1e-12)
            assert not np.allclose(first, second)

    @pytest.mark.parametrize("name", ["first_determinant", "second_determinant"])
    def test_the_determinant_collapses(self, study, name):
        found = study("covariance")["collapse"]
        assert_allclose(found[name], (1 - np.array(found["a"])) ** 2, atol=1e-14)

    def test_completing_the_square(self, study):
        found, inverse = study("covariance")["quadratic"], np.linalg.inv([[1.0, 0.6], [0.6, 2.0]])
        assert_allclose(found["covariance"], inverse / 2)
        assert_allclose(found["mean"], -inverse @ [1.0, -2.0] / 2)

    @pytest.mark.parametrize(("name", "tolerance"), [("derived", 1e-12), ("simulated", 0.025)])
    def test_the_chain_of_two_draws(self, study, name, tolerance):
        found, (mean, variance, slope, noise) = study("covariance")["chain"][name], (1.0, 2.0, 0.8, 0.25)
        expected = [[variance, slope * variance], [slope * variance, slope**2 * variance + noise]]
        assert_allclose(found["mean"], [mean, slope * mean], rtol=tolerance)
        assert_allclose(found["covariance"], expected, rtol=tolerance)
