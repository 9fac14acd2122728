"""The forecaster against a dense Gaussian process written from the formulas, and its predictions against SciPy."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats
from torch.distributions import constraints
from torch.testing import assert_close

from torchmlpr import Forecaster, Trainer
from torchmlpr.inference.state_space import smoothed
from torchmlpr.models.forecast.demand import Demand
from torchmlpr.models.forecast.prediction import TabulatedPrediction
from torchmlpr.models.forecast.scales import Scale


def dense_kernel(t, end, h, diffuse, seasons):
    """t counts steps from the first row, and `h` has the hyperparameters by name."""
    apart, since, growth = np.abs(t - t[:, None]), np.minimum(t, t[:, None]), noise_growth(t, end, h)
    walked = np.cumsum(np.diff(t, prepend=0) * growth)
    total = diffuse + h["level"] * np.minimum(walked, walked[:, None]) + h["line"] * np.outer(t - end, t - end)
    for name in ("slope", "slow_slope"):
        scale = h[f"{name}_timescale"]
        ends = np.expm1(-t / scale) + np.expm1(-t[:, None] / scale) - np.expm1(-apart / scale)
        total += h[name] * scale**2 * (2 * since / scale + ends)
    total += h["short_term"] * np.exp(-apart / h["short_term_timescale"])
    slow, rise = h["medium_term_timescale"], h["medium_term_rise"]
    total += h["medium_term"] * np.exp(-apart / slow) * (1 + rise / slow * (1 - np.exp(-apart / rise)))
    for name, (period, harmonics) in seasons.items():
        drift = h[f"drift[{name}]"] * np.exp(-apart / period / h[f"drift_cycles[{name}]"])
        for size, own in ((h[f"season[{name}]"], harmonics), (drift, harmonics[:12])):
            weights = own ** -h[f"smoothness[{name}]"]
            total += (
                size
                * sum(w * np.cos(2 * np.pi * j * apart / period) for j, w in zip(own, weights, strict=True))
                / weights.sum()
            )
    return total


def noise_growth(t, end, h):
    return np.exp(h["noise_growth"] * np.minimum(t - end, 0) / (end + 1))


def test_500_hours_with_gaps_give_what_the_dense_gp_gives(rng):
    t = np.sort(np.r_[0, rng.choice(np.arange(1, 600), 539, replace=False)]).astype(float)
    y = np.sin(t * np.pi / 12) + (t % 168 > 120) + rng.uniform(-0.3, 0.3, 540)
    x = pd.DataFrame({"time": pd.Timestamp("2024-01-01") + pd.to_timedelta(t, "h")})
    model = Forecaster(seasons=["day", "week"]).fit(x[:500], y[:500], trainer=Trainer(max_steps=1))
    model.panel.outlier.zero_(), model.panel.jump.zero_()
    h, level, weekly = model.hyperparameters(), model.panel.level[0].item(), np.arange(1.0, 85)
    seasons = {"daily season": (24, np.arange(1.0, 13)), "weekly season": (168, weekly[weekly % 7 > 0])}
    kernel = level**2 * dense_kernel(t, t[499], h, model.panel.level_variance[0].item(), seasons)
    noisy = kernel[:500, :500] + np.diag(level**2 * h["noise"] * noise_growth(t[:500], t[499], h))
    centred, weights = y[:500] - y[:500].mean(), np.linalg.solve(noisy, kernel[:500]).T

    assert model.log_marginal_likelihood().item() == pytest.approx(
        stats.multivariate_normal(cov=noisy).logpdf(centred), abs=1e-6
    )
    batch = next(model._table.batches(torch.tensor([0]), model._encode(x[500:])))
    found = smoothed(batch.space(batch.mode))
    assert level * found.mean[0, 0].numpy() == pytest.approx(weights @ centred, abs=1e-6)
    deviations = np.sqrt(np.diag(kernel - weights @ kernel[:500]))
    assert level * found.variance[0, 0].sqrt().numpy() == pytest.approx(deviations, abs=1e-6)

    model.panel.offsets.zero_(), model.panel.surprises.zero_()
    prediction = model.predict(x[500:], latent=True)
    assert prediction.mean.numpy() == pytest.approx(y[:500].mean() + weights[500:] @ centred, abs=1e-6)
    assert prediction.stddev.numpy() == pytest.approx(deviations[500:], abs=1e-6)


@pytest.mark.parametrize("power", [0.0, 0.4, 1.0])
def test_the_scale_is_box_cox_up_to_its_knee_and_then_straight(power):
    scale, y = Scale(*torch.tensor([0, 2, 3, power, 0], dtype=torch.float64)), torch.tensor([0.5, 4, 6, 8, 10]).double()
    z = scale.forward(y.requires_grad_())
    assert z[:3].tolist() == pytest.approx(stats.boxcox([0.25, 2, 3], power))
    assert (z[4] - z[3]).item() == pytest.approx(3 ** (power - 1))
    assert_close(scale.inverse(z), y)
    assert_close(scale.log_slope(y)[[0, 1, 3]], torch.autograd.grad(z.sum(), y)[0].log()[[0, 1, 3]])


@pytest.mark.parametrize("truth", [stats.gamma(3, scale=2), stats.poisson(3.2), stats.nbinom(30, 0.1)])
def test_a_table_of_quantiles_is_the_distribution_that_it_was_made_from(truth):
    is_count, y = hasattr(truth, "pmf"), truth.ppf([0.1, 0.5, 0.9])
    values = np.unique(truth.ppf(stats.norm.cdf(np.linspace(-5.5, 5.5, 80))) + 0.5 * is_count)
    tables = (torch.tensor(each).expand(3, -1) for each in (values, stats.norm.ppf(truth.cdf(values))))
    support = constraints.nonnegative_integer if is_count else constraints.positive
    found = TabulatedPrediction(*tables, torch.zeros(3, dtype=torch.float64), support)
    assert found.quantile([0.1, 0.5, 0.9])[:, 0].numpy() == pytest.approx(y, rel=2e-3)
    assert found.cdf(y).numpy() == pytest.approx(truth.cdf(y), abs=1e-3)
    assert found.log_prob(y).numpy() == pytest.approx((truth.logpmf if is_count else truth.logpdf)(y), abs=0.03)
    moments = found.mean[0], found.variance[0], found.entropy()[0], found[1:].expand((4, 2)).mean[3, 1]
    assert list(map(float, moments)) == pytest.approx(
        [truth.mean(), truth.var(), truth.entropy(), truth.mean()], rel=5e-3
    )
    assert found.log_prob(-1).isneginf().all() and found.cdf(-1).eq(0).all()
    assert found.sample(4000, generator=torch.Generator().manual_seed(0)).mean() == pytest.approx(
        truth.mean(), rel=0.03
    )


@pytest.mark.parametrize("is_whole", [False, True])
def test_demand_has_the_mean_the_variance_and_the_zeros_that_it_is_given(is_whole):
    demand = Demand.of(*torch.tensor([[1.5], [5], [3]], dtype=torch.float64).expand(3, 200_000), is_whole=is_whole)
    torch.manual_seed(0)
    y = demand.sample()
    assert torch.stack([y.mean(), y.var(), (y == 0).double().mean()]).tolist() == pytest.approx(
        [1.5, 7.5, np.exp(-0.5)], rel=0.02
    )
    assert demand.survival(torch.tensor(4.5).double())[0] == pytest.approx((y > 4.5).double().mean().item(), rel=0.02)
