"""The pieces of the automatic models, against formulas and SciPy."""

import numpy as np
import pytest
import torch
from scipy import integrate, optimize, stats
from torch.testing import assert_close

from torchmlpr.inference.problem import Moments
from torchmlpr.models.auto import stacking
from torchmlpr.models.auto.calibration import Calibration
from torchmlpr.models.auto.gaps import Imputer
from torchmlpr.models.auto.prediction import ScaledPrediction
from torchmlpr.models.auto.ramps import Ramps
from torchmlpr.models.auto.scale import Scale
from torchmlpr.models.auto.shape import Shape
from torchmlpr.models.auto.skew import Unskew


def tensor(values):
    return torch.tensor(values, dtype=torch.float64)


def predicted(scale, location=0.3, width=0.6, skew=0.0, lightness=0.0, normal_up_to=1e4):
    return ScaledPrediction.of(
        scale, Shape(*(tensor([each]) for each in (location, width, skew, lightness, normal_up_to)))
    )


def test_without_skew_or_tails_a_log_scale_gives_a_log_normal():
    ours, theirs = predicted(Scale("positive", "log")), stats.lognorm(0.6, scale=np.exp(0.3))
    found = ours.mean, ours.stddev, ours.log_prob(2.0), ours.cdf(2.0), ours.quantile(0.9)
    expected = theirs.mean(), theirs.std(), theirs.logpdf(2), theirs.cdf(2), theirs.ppf(0.9)
    assert [each.item() for each in found] == pytest.approx(expected, rel=1e-4)
    assert ours.log_prob(-1.0).item() == -np.inf and ours.cdf(-1.0).item() == 0


SCALES = [
    Scale(),
    Scale("real", floor=-0.5, ceiling=1.0),
    Scale("positive", "log", largest=0.8),
    Scale("nonnegative", "sqrt"),
    Scale("nonnegative", "log", shift=0.7, unit=0.5, largest=3.0),
    Scale("share", "logit", shift=0.1, unit=3.0),
    Scale("count", "sqrt"),
    Scale("count", "log", shift=1.0, centre=3.0, largest=1.0),
    Scale("count", centre=3.0, ceiling=4.0),
]


@pytest.mark.parametrize("scale", SCALES, ids=lambda scale: f"{scale.kind}-{scale.curve}")
def test_a_predictions_methods_describe_one_distribution(scale):
    ours = predicted(scale, skew=0.2, lightness=-0.3)
    values = ours.quantile((np.arange(200_000) + 0.5) / 200_000)[:, 0].numpy()
    assert (ours.mean.item(), ours.stddev.item()) == pytest.approx((values.mean(), values.std()), rel=5e-3)
    draws = ours.sample(20_000, generator=torch.Generator().manual_seed(0))
    assert draws.mean().item() == pytest.approx(values.mean(), rel=0.05)
    pairs = (2 * np.arange(200_000) - 199_999) @ values / 200_000**2
    for y in values[[1000, 70_000, 150_000, 199_000]].tolist():
        assert ours.crps(y).item() == pytest.approx(np.abs(values - y).mean() - pairs, rel=5e-3)
        assert ours.cdf(y).item() == pytest.approx(np.mean(values <= y), abs=1e-4)
        assert ours._log_tail(tensor([y]), tensor([1])).exp().item() == pytest.approx(np.mean(values >= y), abs=1e-4)
        density = (ours.cdf(y + 1e-6) - ours.cdf(y - 1e-6)).item() / 2e-6
        expected = np.mean(values == y) if np.sum(values == y) > 1 else density
        assert ours.log_prob(y).exp().item() == pytest.approx(expected, rel=1e-2, abs=1e-5)


def test_the_shapes_density_integrates_to_one():
    shape = Shape(*tensor([1.0, 2.0, -0.4, -0.5, 1.5]))
    assert integrate.quad(lambda z: shape.log_density(tensor(z)).exp().item(), -np.inf, np.inf)[0] == pytest.approx(1)


def test_the_far_tails_fall_off_as_a_power():
    shape, u = Shape(*tensor([0.0, 1.0, 0.0, 0.0, 3.0])), tensor([-8.0, -3.1, 0.5, 2.9, 6.0])
    assert_close(shape.score(shape.value(u)), u)
    assert shape.log_density(tensor(2.9)).item() == pytest.approx(stats.norm.logpdf(2.9))
    assert shape.log_density(tensor([1e5, 1e6])).diff().item() == pytest.approx(-10 * np.log(10), rel=0.01)


def test_an_empty_cell_gets_the_conditional_distribution_of_a_normal(rng):
    covariance = np.array([[1, 0.8, 0.3], [0.8, 1, 0.5], [0.3, 0.5, 1]])
    z = rng.multivariate_normal(np.zeros(3), covariance, 20_000)
    (imputer := Imputer()).start(tensor(np.where(rng.random(z.shape) < 0.3, np.nan, z)))
    imputer.slopes, row = tensor([[2.0, -1.0, 5.0]]), tensor([[np.nan, np.nan, 2.0]])
    assert imputer.filled(row)[0].tolist() == pytest.approx([0.6, 1.0, 2.0], abs=0.05)
    remaining = covariance[:2, :2] - np.outer(covariance[2, :2], covariance[2, :2])
    assert imputer.variance(row).item() == pytest.approx([2, -1] @ remaining @ [2, -1], rel=0.05)


def test_only_a_skewed_column_is_bent_and_either_tail_may_be_the_long_one(rng):
    z = rng.standard_normal(1000)
    (unskew := Unskew()).start(x := tensor(np.c_[z, np.exp(z), -np.exp(z), z > 2]))
    assert unskew.is_bent.tolist() == [False, True, True, False]
    assert np.abs(stats.skew(unskew(x)[:, :3])).max() < 0.45
    assert_close(unskew.straightened(unskew(3 * x)) * unskew.unit + unskew.end, 3 * x)


def test_the_squared_distance_between_ramps_is_the_share_of_the_column_between_two_rows():
    (ramps := Ramps()).start(torch.linspace(0, 10, 1001, dtype=torch.float64)[:, None], [0], 20)
    features, _ = ramps(x := tensor([[2.0], [5.0], [10.0], [15.0]]), [0])
    assert (features[1:] - features[0]).square().sum(1).tolist() == pytest.approx([0.3, 0.8, 0.8], abs=1e-3)
    assert ramps.beyond(x)[0][:, 0].tolist() == [0, 0, 0, 0.5]


def test_stacking_finds_the_mixture_that_the_rows_come_from(rng):
    y = np.where(rng.random(400) < 0.7, -1, 1) + rng.standard_normal(400)
    chances = stats.norm.pdf(y, [[-1], [1]])

    def loss(weight):
        return -np.log([weight, 1 - weight] @ chances).sum() + 5 * weight - np.log(weight * (1 - weight)) / 2

    expected = optimize.minimize_scalar(loss, bounds=(0, 1)).x
    assert stacking.by_probabilities(tensor(chances).log(), tensor([5.0, 0]))[0] == pytest.approx(expected, abs=1e-4)


def test_stacking_weighs_independent_errors_by_their_precisions(rng):
    errors = tensor(rng.standard_normal((2, 20_000)) * [[1], [2]])
    assert stacking.by_errors(errors, torch.ones_like(errors), tensor([0.0, 0]))[0] == pytest.approx(0.8, abs=0.015)


def test_calibration_recovers_the_quantiles_of_skewed_and_uneven_errors(rng):
    x, mean = tensor(rng.uniform(0, 1, (4000, 1))), tensor(rng.standard_normal((4000, 1)))
    noise, moments = stats.gumbel_r(), Moments(mean, torch.ones_like(mean))
    z = (mean + 0.3 * (2 * x).exp() * tensor(noise.rvs((4000, 1), random_state=rng)))[:, 0]
    (calibration := Calibration()).start(moments, x, {0: 0}, (z, z), 0)
    shape = calibration(Moments(tensor([[0.0]]), tensor([[1.0]])), tensor([[0.5]]))
    found = shape.value(tensor(stats.norm.ppf(levels := [0.025, 0.5, 0.975])))
    assert found.tolist() == pytest.approx(0.3 * np.e * noise.ppf(levels), rel=0.12, abs=0.08)
