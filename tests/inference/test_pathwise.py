"""Draws from random features against the dense Gaussian."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from torchmlpr import GPRegressor, InputError
from torchmlpr.inference import random_features
from torchmlpr.inference.pathwise import PathwiseGaussian
from torchmlpr.kernels import Stationary, parse


def pathwise(model, x, *, prior=False):
    solved, inputs = model._posterior(), model._encode(x)
    problem, posterior = solved.f.problem, None if prior else solved.f
    parts = inputs, solved.process.mean(inputs), problem.scale, problem.kernel, model.columns, posterior
    return PathwiseGaussian(*parts, flat=model.rows.flat, device=inputs.device)


def worst_error(found, expected, draws=500, calls=4):
    """Of the draws' second moments about the true mean, in units of correlation."""
    generator = torch.Generator().manual_seed(0)
    drawn = torch.cat([found.sample((draws,), generator=generator) for _ in range(calls)])
    standardised, scale = ((drawn - expected.mean) / expected.stddev).flatten(1), expected.stddev.flatten()
    return (
        (standardised.T @ standardised / len(drawn) - expected.covariance_matrix / scale / scale[:, None]).abs().max()
    )


@pytest.fixture(autouse=True)
def fewer_features(monkeypatch):
    monkeypatch.setattr(random_features, "FEATURES", 1024)


@pytest.fixture
def data(rng):
    x = rng.standard_normal((40, 2))
    return x, np.sin(x) * [1, 50] + [0, 1e3], np.array([[0, 0], [0.1, 0], [1, 1], [3, -2]])


def test_every_kernels_prior_and_posterior(kernel, data):
    x, y, new = data
    model = GPRegressor(kernel).condition(x, y[:, 0])
    assert (random_features.without_features(kernel) is None) == (type(kernel).__name__ != "Brownian")
    assert worst_error(pathwise(model, new, prior=True), model.prior(new)) < 0.13
    assert worst_error(pathwise(model, new), model.posterior(new)) < 0.13


@pytest.mark.filterwarnings("ignore:The sparse approximation")
@pytest.mark.parametrize("inference", ["exact", "sparse(10)", "vecchia(4, prediction_neighbours=6)"])
def test_every_method_with_several_outputs_and_known_variances(inference, data, rng):
    x, y, new = data
    model = GPRegressor("matern + white", inference=inference).condition(x, y, y_variance=rng.uniform(0, 1, (40, 2)))
    assert worst_error(pathwise(model, new), model.posterior(new)) < 0.13
    assert_close(pathwise(model, new).log_prob(y[:4]), model.posterior(new).log_prob(y[:4]))


@pytest.mark.parametrize("kernel", ["matern12", "matern", "rq"])
def test_the_little_that_dense_rows_leave_uncertain_is_drawn_too(kernel, monkeypatch):
    monkeypatch.undo()
    x, new = np.linspace(0, 1, 100), np.array([0.305, 0.306, 0.7])
    model = GPRegressor(f"{kernel}(lengthscale=0.5, variance=1)", noise_variance=1e-9).condition(x, np.sin(x))
    assert worst_error(pathwise(model, new), model.posterior(new), draws=100, calls=20) < 0.15


def test_many_points_are_drawn_without_their_covariance(wave, monkeypatch):
    monkeypatch.setattr(random_features, "FEATURES", 256)
    model, x, state = GPRegressor().fit(*wave), np.linspace(0, 10, 100_000), torch.get_rng_state()
    monkeypatch.setattr("torchmlpr.inference.pathwise.total_memory", lambda device: 2**34)
    posterior = model.posterior(x)
    draws = posterior.sample((2, 10), generator=torch.Generator().manual_seed(0))
    assert draws.shape == (2, 10, 100_000) and torch.equal(state, torch.get_rng_state())
    assert ((draws - posterior.mean) / posterior.stddev).std().item() == pytest.approx(1, abs=0.2)
    assert draws.diff().abs().max() < 1e-3
    assert "random features" in model.summary()
    with pytest.raises(InputError, match=r"100,000 points needs .* GiB \(sample\(\) needs none"):
        posterior.log_prob(draws)


def test_a_profile_that_is_no_mixture_of_gaussians_is_refused_by_name(wave):
    class Tent(Stationary):
        def profile(self, r):
            return (1 - r).clamp_min(0)

    assert random_features.without_features(parse("rq * matern32 + polynomial")) is None
    with pytest.raises(InputError, match="Tent has no random features"):
        GPRegressor(Tent()).condition(*wave).prior(np.zeros(10**6)).sample()
