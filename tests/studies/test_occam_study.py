import pytest
from numpy.testing import assert_allclose


@pytest.fixture
def found(study):
    return study("occam", other_variances=[100.0], prior_mean=0.0, draws=[1000, 100_000])


def test_the_facts_of_the_grid(found):
    assert_allclose(found["total"], 1)
    assert found["wins"].tolist() == [438, 16, 20, 38]
    assert found["groups"] == 37
    assert found["sets_sharing_largest"] == [512, 16, 16, 2]
    assert_allclose(found["largest"], [1 / 512, 0.058906, 0.057304, 0.107527], rtol=1e-4)
    assert_allclose(found["smallest"], [1 / 512, 5.254e-5, 1.485e-6, 3.839e-8], rtol=3e-3)


def test_the_maxima_under_the_paper_s_prior(found):
    assert_allclose(found["other_priors"]["variance 100"]["largest"][1:], [0.05133, 0.04742, 0.1025], rtol=5e-4)


def test_the_better_estimators_beat_plain_monte_carlo(found):
    errors = found["largest_error"]
    assert errors["plain Monte Carlo"][0] > errors["plain Monte Carlo"][1] > errors["importance sampling"][1]
    assert errors["trained proposal"] < 0.05 < errors["Laplace"]
