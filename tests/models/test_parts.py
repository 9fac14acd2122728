"""The likelihoods, the posterior that never changes, and the names that a model's parts are stored under."""

import copy
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from torchmlpr import BayesLinear, GPRegressor, InputError, Trainer
from torchmlpr.core.parameters import Parametrized
from torchmlpr.core.stored import Stored, stored
from torchmlpr.models.gp.posterior import Posterior
from torchmlpr.models.gp.process import Process


@pytest.mark.parametrize("inference", ["exact", "vecchia(5)"])
def test_a_posterior_takes_other_values_and_more_rows_without_touching_the_model(inference, rng):
    x = torch.from_numpy(rng.uniform(0, 5, (40, 1)))
    y, settings = x.sin()[:, 0], {"noise_variance": 0.1, "mean": 0.2, "inference": inference}
    model = GPRegressor("rbf(1, variance=1)", **settings).condition(x[:30], y[:30])
    other = GPRegressor("rbf(2, variance=1)", **settings).condition(x, y)
    before = copy.deepcopy(model.state_dict())
    posterior = Posterior.at(Process.of(model), {"kernel.lengthscale": 2}).given(other.rows.data.take(slice(30, None)))
    assert_close(model.state_dict(), before)
    model.kernel.variance, expected = 50, other.predict(x, latent=True)
    assert_close(tuple(each[:, 0] for each in posterior.marginals(x)), (expected.mean, expected.variance))


def test_predicting_leaves_the_fit_result_as_it_is(rng):
    x = np.arange(60.0)
    model = GPRegressor().fit(x, np.sin(x / 5) + 0.1 * rng.standard_normal(60))
    result = model.fit_result
    model.forecast([61.0])
    model.prior(np.linspace(0, 60, 5000))
    assert model.fit_result is result
    assert "In backtests" in model.summary()
    assert "random features" in model.summary()


@pytest.mark.parametrize("kind", [GPRegressor, BayesLinear])
def test_the_noise_is_a_parameter_of_the_model_itself(kind, wave):
    source, model = kind(noise_variance=0.3).condition(*wave), kind()
    model.load_state_dict(copy.deepcopy(source.state_dict()), assign=True)
    names = [name for name, _ in model.named_parameters()]
    assert names[0] == "log_noise_variance"
    assert set(names) <= set(model.state_dict())
    with torch.no_grad():
        model.log_noise_variance += np.log(2)
    assert model.noise_variance.item() == pytest.approx(0.6)
    model.log_noise_variance = torch.nn.Parameter(torch.zeros(()).double())
    assert model.noise_variance.item() == 1


def test_state_loads_after_an_attribute_is_renamed_and_another_is_added():
    class Before(Parametrized):
        _stored = stored("size")

        def __init__(self):
            super().__init__()
            self.size = 3
            self.register_buffer("_x", torch.arange(3.0))

    class After(Parametrized):
        _stored = stored(Stored("size", "count"), Stored("_x", "inputs"), Stored("weights", optional=True))

        def __init__(self):
            super().__init__()
            self.register_buffer("inputs", torch.zeros(0))
            self.register_buffer("weights", torch.ones(2))

    (after := After()).load_state_dict(Before().state_dict())
    assert (after.count, after.inputs.tolist(), after.weights.tolist()) == (3, [0, 1, 2], [1, 1])
    assert set(after.state_dict()) == {"_x", "weights", "_extra_state"}


@pytest.mark.parametrize("kind", [GPRegressor, BayesLinear])
def test_pytorchs_tools_reach_the_noise_and_the_rows(kind, wave):
    class Doubled(torch.nn.Module):
        def forward(self, log_variance):
            return log_variance + np.log(2)

    (x, y), new = wave, torch.tensor([1.0, 2.0]).double()
    first, second = kind(noise_variance=0.3).condition(x, y), kind(noise_variance=0.5).condition(x[:20], y[:20])
    state = {name: value for name, value in first.state_dict().items() if "_extra_state" not in name}
    before = second.predict(new)
    for tie_weights in (True, False):
        borrowed = torch.func.functional_call(second, state, (new,), tie_weights=tie_weights)
        assert_close((borrowed.mean, borrowed.variance), (first.predict(new).mean, first.predict(new).variance))
    assert_close(second.predict(new).variance, before.variance)
    torch.nn.utils.parametrize.register_parametrization(first, "log_noise_variance", Doubled())
    assert first.hyperparameters()["noise_variance"] == pytest.approx(0.6)
    assert (first.predict(new).variance - first.predict(new, latent=True).variance).tolist() == pytest.approx([0.6] * 2)


def test_what_is_missing_is_named_as_it_is_stored(wave):
    state = GPRegressor().condition(*wave).state_dict()
    del state["_x"], state["log_noise_variance"]
    assert sorted(GPRegressor().load_state_dict(state, strict=False).missing_keys) == ["_x", "log_noise_variance"]
    with pytest.raises(InputError, match="This GPRegressor has no data yet"):
        GPRegressor().loss()


def test_a_forecast_passes_through_a_subclass_once_and_outlasts_a_failed_fit(rng):
    class Shifted(GPRegressor):
        def predict(self, x, **options):
            return super().predict(np.add(x, 100), **options)

    x = np.arange(60.0)
    y = np.sin(x / 5) + 0.1 * rng.standard_normal(60)
    model = Shifted().fit(x, y)
    assert_close(model.forecast([61.0]).mean, GPRegressor().fit(x, y).forecast([61.0]).mean)
    before = model.summary()
    with pytest.raises(ZeroDivisionError):
        model.fit(x, y, trainer=Trainer(callbacks=[SimpleNamespace(on_step=lambda state: 1 / 0)]))
    assert model.summary() == before
