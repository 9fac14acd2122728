"""Forecasts, whose band is as wide as backtests demand."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from torchmlpr import FitWarning, GPRegressor, InputError, load


def held(**options):
    return GPRegressor("matern(lengthscale=8, variance=1)", noise_variance=0.01, mean="zero", **options)


def textbook_factors(x, y, known):
    """By conditioning afresh at each origin among the latest fifth of the times."""
    times = np.unique(x)
    cut = len(times) - round(len(times) / 5)
    squares = [[] for _ in range((len(times) - cut + 1) // 2)]
    for origin in range(cut, len(times)):
        past = x < times[origin]
        model = held().condition(x[past], y[past], y_variance=known[past])
        for found, time in zip(squares, times[origin:], strict=False):
            p = model.predict(x[x == time], y_variance=known[x == time])
            found.append((torch.tensor(y[x == time]) - p.mean).square() / p.variance)
    return torch.stack([torch.cat(found).mean(0) for found in squares]).clamp_min(1).cummax(0).values


@pytest.mark.parametrize("outputs", [1, 2])
def test_the_band_widens_by_the_errors_of_forecasts_from_each_origin(rng, outputs):
    x = rng.permutation(np.r_[np.arange(50.0), 43, 47])  # in any order, and some times twice
    y = np.sin(x / 8)[:, None] + rng.standard_normal((52, outputs)) * np.where(x < 35, 0.1, 0.6)[:, None]
    known = rng.uniform(0, 0.02, y.shape)
    model, ahead = held().condition(x, y, y_variance=known), [20.0, 49, 50, 51, 52, 53, 54, 90]
    factors, ours, plain = textbook_factors(x, y, known), model.forecast(ahead), model.predict(ahead)
    assert factors.min() > 2
    assert_close(ours.variance / plain.variance, torch.cat([torch.ones(2, outputs), factors, factors[-1:]]))
    assert_close(ours.mean, plain.mean)
    assert "times as wide" in model.summary()


@pytest.mark.filterwarnings("ignore:The noise is")
def test_growing_noise_is_covered_where_predict_falls_short(rng):
    x, covered = np.arange(130.0), []
    for _ in range(8):
        y = torch.tensor(np.exp(x / 35) * rng.standard_normal(130) + x)
        model = GPRegressor("linear").fit(x[:120], y[:120])
        bands = (predict(x[120:]).interval(0.95) for predict in (model.predict, model.forecast))
        covered.append([((lower < y[120:]) & (y[120:] < upper)).double().mean() for lower, upper in bands])
    plain, widened = np.mean(covered, axis=0)
    assert plain < 0.7 and widened > 0.8


@pytest.mark.filterwarnings("ignore:The noise is")
def test_a_forecast_changes_no_parameter_follows_units_and_survives_saving(rng, tmp_path):
    x = np.arange(80.0)
    y = np.exp(np.cumsum(rng.standard_normal(80) * (0.02 + x / 400)))
    model = GPRegressor("matern12", target_transform="log").fit(x, y)
    before, ours = model.hyperparameters(), model.forecast([81, 85]).interval(0.9).upper
    assert model.hyperparameters() == before and (ours > model.predict([81, 85]).interval(0.9).upper).all()
    scaled = GPRegressor("matern12", target_transform="log").fit(7 * x + 1000, 50 * y)
    assert_close(scaled.forecast([1567, 1595]).interval(0.9).upper, 50 * ours, rtol=1e-5, atol=0)
    model.save(tmp_path / "model")
    assert_close(load(tmp_path / "model").forecast([81, 85]).interval(0.9).upper, ours)


def test_what_cannot_be_backtested_says_so(surface):
    short = held().condition(np.arange(12), np.arange(12) / 9)
    with pytest.warns(FitWarning, match="too few times for a backtest"):
        assert_close(short.forecast([13]).variance, short.predict([13]).variance)
    with pytest.raises(InputError, match="one input"):
        GPRegressor().condition(*surface).forecast(surface[0])
