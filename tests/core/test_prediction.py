import numpy as np
import pytest
import torch
from scipy import integrate, stats
from torch.testing import assert_close

from torchmlpr import InputError
from torchmlpr.core.prediction import LogNormalPrediction, NormalPrediction

MEAN, STD, VALUES = np.array([0.3, -1.0, 2.0]), np.array([0.5, 1.0, 0.1]), np.array([1.0, 0.2, 7.0])
NORMAL = NormalPrediction(torch.tensor(MEAN), torch.tensor(STD**2))
CASES = [(NORMAL, stats.norm(MEAN, STD)), (LogNormalPrediction(NORMAL), stats.lognorm(STD, scale=np.exp(MEAN)))]


@pytest.mark.parametrize(("ours", "reference"), CASES)
class TestPrediction:
    def test_matches_scipy(self, ours, reference):
        np.testing.assert_allclose(ours.mean, reference.mean())
        np.testing.assert_allclose(ours.stddev, reference.std())
        np.testing.assert_allclose(ours.median, reference.median())
        np.testing.assert_allclose(ours.log_prob(VALUES), reference.logpdf(VALUES))
        np.testing.assert_allclose(ours.cdf(VALUES), reference.cdf(VALUES))
        np.testing.assert_allclose(ours.quantile([0.1, 0.7]), reference.ppf([[0.1], [0.7]]))
        np.testing.assert_allclose(torch.stack(ours.interval(0.9)), reference.interval(0.9))

    def test_crps_is_its_integral(self, ours, reference):
        below = integrate.quad(lambda t: reference.cdf(t)[0] ** 2, -10, VALUES[0], points=[0])[0]
        above = integrate.quad(lambda t: reference.sf(t)[0] ** 2, VALUES[0], 100)[0]
        assert ours.crps(VALUES)[0].item() == pytest.approx(below + above, rel=1e-6)

    def test_a_column_of_values_never_broadcasts_to_a_square(self, ours, reference):
        assert_close(ours.log_prob(VALUES[:, None]), ours.log_prob(VALUES))
        assert_close(ours[:, None].log_prob(VALUES)[:, 0], ours.log_prob(VALUES))
        with pytest.raises(InputError, match=r"shape \(2,\)"):
            ours.log_prob([1.0, 2.0])

    def test_draws(self, ours, reference):
        draws = ours.sample((40_000,), generator=torch.Generator().manual_seed(0))
        np.testing.assert_allclose(draws.mean(0), reference.mean(), atol=0.02)

    def test_a_percentage_is_not_a_level(self, ours, reference):
        with pytest.raises(InputError, match="between 0 and 1"):
            ours.interval(95)


def test_a_lognormal_gives_no_density_to_negative_values():
    assert LogNormalPrediction(NORMAL).log_prob([-1.0, 0.0, 1.0]).isneginf().tolist() == [True, True, False]
