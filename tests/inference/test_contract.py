"""What every inference method promises."""

import copy
import math
import pickle

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from torchmlpr import FitWarning, GPRegressor, InputError, Trainer, inference, load
from torchmlpr.inference import Sparse, Vecchia, auto, tiles
from torchmlpr.kernels import Deep

WHOLE = {"sparse": "sparse(inducing=99)", "vecchia": "vecchia(neighbours=99)"}
SMALL = {"exact": "exact", "sparse": "sparse(inducing=40)", "vecchia": "vecchia(12, prediction_neighbours=30)"}


def test_every_public_method_is_under_contract():
    assert {name.lower() for name in inference.__all__} == set(WHOLE) == {name.lower() for name in auto.NAMED}


@pytest.fixture(params=SMALL)
def method(request):
    return SMALL[request.param]


def kinds(model):
    return [note.kind for note in model.fit_result.notes]


def gradients(value, model):
    return torch.autograd.grad(value, [p for p in model.parameters() if p.requires_grad], materialize_grads=True)


@pytest.mark.parametrize("name", WHOLE)
@pytest.mark.parametrize("outputs", ["one", "two", "two with known variances"])
def test_at_full_size_an_approximation_is_exact(name, outputs, kernel, rng, monkeypatch):
    monkeypatch.setattr(tiles, "_CPU_TILE", (4, 128) if name == "sparse" else (8, 2048))
    x, new = rng.standard_normal((37, 2)), torch.tensor(rng.standard_normal((6, 2)), requires_grad=True)
    x[5] = x[30]
    y = np.exp(np.sin(x) * [1, 0.2] + 0.2 * rng.standard_normal((37, 2)))[:, : 1 if outputs == "one" else 2]
    known = rng.uniform(0, 0.1, (37, 2)) if "known" in outputs else None

    def results(choice):
        model = GPRegressor(copy.deepcopy(kernel), mean="linear", inference=choice, target_transform="log")
        model.condition(x[:33], y[:33], y_variance=known if known is None else known[:33])
        model.update(x[33:], y[33:], y_variance=known if known is None else known[33:])
        prediction, loss = model.predict(new), model.loss()
        return {
            "loss": (loss, model._log_likelihood_value(), gradients(loss, model)),
            "predict": (prediction.mean, prediction.variance, torch.autograd.grad(prediction.stddev.sum(), new)),
            "differentiable": gradients(model.predict(new, differentiable=True).quantile(0.9).sum(), model),
            "posterior": (model.posterior(new).mean, model.posterior(new).covariance_matrix),
            "loo": (model.loo().mean, model.loo().variance),
            "components": [(part.mean, part.variance) for part in model.components(new).values()],
        }

    assert_close(results(WHOLE[name]), results("exact"), rtol=1e-6, atol=1e-6)


def test_intervals_cover_new_rows_and_the_noise_is_learned(method, rng):
    x = rng.uniform(0, 10, 3300)
    y = np.sin(x) + 0.3 * rng.standard_normal(3300)
    model = GPRegressor(inference=method).fit(x[:300], y[:300])
    lower, upper = model.predict(x[300:]).interval(0.95)
    assert np.mean((lower.numpy() < y[300:]) & (y[300:] < upper.numpy())) == pytest.approx(0.95, abs=0.025)
    noise = model.predict(x[:5]).variance - model.predict(x[:5], latent=True).variance
    assert noise.tolist() == pytest.approx([0.09] * 5, rel=0.2)
    assert f"{method.split('(')[0]} inference" in model.summary()
    assert ("inference" in kinds(model)) == (model._likelihood_kind() != "exact") == (method != "exact")


@pytest.mark.parametrize(("factor", "shift"), [(1e9, 0), (1e-9, 0), (1, 1e6)])
def test_units_change_the_answer_by_exactly_themselves_even_on_a_grid(method, factor, shift, rng):
    x = np.column_stack([np.arange(100.0), np.arange(100) % 4])
    y, moved = np.sin(x[:, 0] / 9) + 0.1 * x[:, 1] + 0.1 * rng.standard_normal(100), x * [60, 1e-6] + [1.7e9, 0]
    plain = GPRegressor(inference=method).fit(x, y)
    scaled = GPRegressor(inference=method).fit(moved[::-1], factor * y[::-1] + shift)
    assert_close((scaled.predict(moved).mean - shift) / factor, plain.predict(x).mean, rtol=0, atol=1e-5)
    assert_close(scaled.predict(moved).stddev / factor, plain.predict(x).stddev, rtol=1e-5, atol=0)
    assert scaled._log_likelihood_value() == pytest.approx(
        plain._log_likelihood_value() - 100 * math.log(factor), abs=1e-3
    )


@pytest.mark.parametrize("choice", [*SMALL.values(), "sparse(inducing=25, trainable=true)"])
def test_a_model_of_a_table_survives_saving_copying_and_casting(choice, table, tmp_path):
    x, y, patient = table.drop(columns="growth"), table.growth, Trainer(tolerance=0.3)
    model = GPRegressor(inference=choice).fit(x, y, trainer=patient)
    expected = model.predict(x)
    assert (expected.mean.numpy() - y).std() < 0.15
    model.save(tmp_path / "model")
    fresh = GPRegressor(inference=choice)
    fresh.load_state_dict(model.state_dict())
    for other in (load(tmp_path / "model"), copy.deepcopy(model), pickle.loads(pickle.dumps(model)), fresh):
        assert torch.equal(other.predict(table[table.columns[::-1]]).variance, expected.variance)
        assert other.summary() == model.summary()
    with pytest.warns(FitWarning, match='"east"'):
        assert (model.predict(x.assign(site="east")).stddev > 2 * expected.stddev).all()


def test_a_model_cast_to_float32_stays_so(method, wave):
    prediction = GPRegressor(inference=method).float().fit(*wave).predict([2.0])
    assert (prediction.mean.dtype, prediction.mean.item()) == (torch.float32, pytest.approx(math.sin(2), abs=0.1))


def test_nothing_goes_stale_and_a_batch_changes_nothing(method, wave):
    model, x = GPRegressor(inference=method).condition(*wave), np.linspace(0, 10, 900)
    with torch.inference_mode():
        model.predict(x)
    model.kernel.lengthscale = 1.5
    fresh = GPRegressor("matern(lengthscale=1.5)", inference=method).condition(*wave)
    assert_close(model.predict(x).mean, fresh.predict(x).mean)
    assert_close(model.log_marginal_likelihood(), fresh.log_marginal_likelihood())
    assert_close(model.predict(x)[-1:].variance, model.predict(x[-1:]).variance)
    assert model.predict(x[:0]).mean.shape == (0,)
    model.inference = "exact"
    assert_close(model.predict(x).mean, GPRegressor("matern(lengthscale=1.5)").condition(*wave).predict(x).mean)


@pytest.mark.parametrize("optimizer", ["lbfgs", "adam"])
def test_other_optimisers_reach_newtons_optimum(method, optimizer, wave):
    newton, other = (GPRegressor(inference=method).fit(*wave, trainer=Trainer(name)) for name in ("auto", optimizer))
    assert other.fit_result.loss == pytest.approx(newton.fit_result.loss, abs=0.2)


@pytest.mark.filterwarnings("ignore::torchmlpr.FitWarning")
def test_a_network_in_the_kernel_is_trained(method, rng):
    torch.manual_seed(0)
    x = rng.standard_normal((520, 20))
    network, y = torch.nn.Linear(20, 1), x[:, 0] + 0.1 * rng.standard_normal(520)
    GPRegressor(Deep(network), inference=method).fit(x, y, trainer=Trainer(max_steps=40, lr=0.05))
    assert network.weight[0, 0].abs() > 3 * network.weight[0, 1:].abs().max()


class TestHardData:
    def test_noise_is_learned_from_replicates(self, method):
        model = GPRegressor(inference=method).fit([0, 0, 1, 1, 2, 2], [0, 0.2, 1, 1.2, 0, 0.1])
        assert model.noise_variance.item() == pytest.approx(0.015, rel=0.6)

    def test_without_noise_it_interpolates_and_reports_jitter(self, method):
        x = np.linspace(0, 1, 200)[:, None].repeat(3, axis=1)
        with pytest.warns(FitWarning) as caught:
            model = GPRegressor("rbf", noise_variance=0, inference=method).fit(x, np.sin(6 * x[:, 0]))
        assert any("jitter" in str(warning.message) for warning in caught)
        np.testing.assert_allclose(model.predict(x).mean, np.sin(6 * x[:, 0]), atol=1e-4)
        assert model.posterior(np.vstack([x, x[:1], x[:1] + 1e-12])).sample((2,)).isfinite().all()

    @pytest.mark.parametrize("trend", [0, 20])
    def test_a_quick_wave_is_not_taken_for_noise(self, method, trend, rng):
        x = rng.uniform(0, 1, 200)
        truth = np.sin(40 * x) + trend * x
        model = GPRegressor(inference=method).fit(x, truth + 0.2 * rng.standard_normal(200))
        assert np.std(model.predict(x).mean.numpy() - truth) < 0.12

    def test_a_smooth_function_of_seven_columns_is_found(self, method, rng):
        x = rng.uniform(0, 100, (200, 7))
        y = np.sin(x[:, 0] / 30) + x[:, 1] / 100 + 0.02 * rng.standard_normal(200)
        assert np.std(GPRegressor(inference=method).fit(x[:100], y[:100]).predict(x).mean.numpy() - y) < 0.05

    def test_a_period_is_found_unaided(self, method, rng):
        x = rng.uniform(0, 40, 150)
        y = np.sin(2 * np.pi * x / 5) + 0.2 * rng.standard_normal(150)
        assert GPRegressor("periodic", inference=method).fit(x, y).kernel.period.item() == pytest.approx(5, rel=0.005)

    def test_two_like_terms_part(self, method, rng):
        x = np.linspace(0, 10, 200)
        y = 3 * np.sin(x / 2) + 0.4 * np.sin(6 * x) + 0.05 * rng.standard_normal(200)
        slow, quick = GPRegressor("rbf + rbf", inference=method).fit(x, y).kernel
        assert slow.lengthscale > 4 * quick.lengthscale

    def test_pure_noise_is_called_noise(self, method, rng):
        with pytest.warns(FitWarning, match="no signal"):
            model = GPRegressor(inference=method).fit(rng.standard_normal((150, 2)), 7 + rng.standard_normal(150))
        assert (model.predict(rng.standard_normal((200, 2))).mean - 7).abs().mean() < 0.25

    @pytest.mark.filterwarnings("ignore::torchmlpr.FitWarning")
    def test_copies_do_not_collapse_the_noise(self, method, rng):
        x = rng.standard_normal((420, 6))
        y, rows = np.sin(x).sum(1) + 0.5 * rng.standard_normal(420), np.r_[:120, :40]
        model = GPRegressor(inference=method).fit(x[rows], y[rows])
        lower, upper = model.predict(x[120:]).interval(0.95)
        assert "repeats" in kinds(model)
        assert np.mean((lower.numpy() < y[120:]) & (y[120:] < upper.numpy())) > 0.88

    @pytest.mark.parametrize(
        ("x", "y"), [([3.0], [5.0]), ([1, 2, 3, 4], [5.0] * 4), ([2] * 4, [4, 6, 5.5, 4.5]), (np.eye(9)[:3], [4, 5, 6])]
    )
    def test_degenerate_data(self, method, x, y):
        with pytest.warns(FitWarning):
            model = GPRegressor(inference=method).fit(x, y)
        assert model.predict(x).mean.mean().item() == pytest.approx(5, abs=0.1)
        assert model.predict(x).stddev.isfinite().all() and model.loo().stddev.isfinite().all()

    @pytest.mark.filterwarnings("ignore::torchmlpr.FitWarning")
    @pytest.mark.parametrize("kernel", ["polynomial", "constant", "white", "rbf(dims=[])"])
    def test_variances_are_never_negative(self, method, kernel):
        x = np.linspace(-1, 1, 10)
        model = GPRegressor(kernel, noise_variance=1e-10, inference=method).condition(x, x**2)
        assert (model.predict(np.linspace(-3, 3, 500), latent=True).variance >= 0).all()


@pytest.mark.parametrize("name", WHOLE)
def test_second_derivatives_of_an_approximate_likelihood_are_refused(name, wave):
    model = GPRegressor(inference=name).condition(*wave)
    with pytest.raises(InputError, match='no second derivatives.*"exact"'):
        torch.autograd.grad(model.loss(), model.log_noise_variance, create_graph=True)


@pytest.mark.parametrize(
    ("choice", "cause"),
    [
        ("vechia", 'Did you mean "vecchia"'),
        ("vecchia(neighbors=4)", 'Did you mean "neighbours"'),
        ("vecchia(0)", "neighbours must be a whole number"),
        ("sparse(inducing=2.5)", "inducing must be a whole number"),
        ("exact(3)", "arguments of exact"),
        (Sparse, "inference must be"),
    ],
)
def test_a_bad_choice_is_named(choice, cause):
    with pytest.raises(InputError, match=cause):
        GPRegressor(inference=choice)


@pytest.mark.parametrize("option", [Sparse(10**6), Vecchia(10**6), "exact"], ids=str)
def test_settings_beyond_the_memory_are_refused_and_lose_nothing(option, wave):
    model, x = GPRegressor(inference=option).condition(*wave), np.arange(400_000.0)
    with pytest.raises(InputError, match="GiB"):
        model.fit(x, x)
    assert len(model.y) == 80
