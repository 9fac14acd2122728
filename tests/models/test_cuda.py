import numpy as np
import pytest
import torch
from torch.testing import assert_close

from torchmlpr import GPLVM, PPCA, BayesLinear, GPRegressor, Trainer, load, plots
from torchmlpr.callbacks import Checkpoint
from torchmlpr.kernels import Deep

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.mark.parametrize("kernel", ["matern", "rq + linear + rbf(dims=[day]) * periodic(period=fixed(90), dims=[day])"])
def test_a_fit_on_the_gpu_is_the_fit_on_the_cpu(kernel, table, tmp_path):
    x, y = table.drop(columns="growth"), table.growth
    gpu, cpu = (GPRegressor(kernel, mean="linear").fit(x, y, trainer=Trainer(device=d)) for d in ("auto", "cpu"))
    assert gpu.fit_result.device.startswith("cuda")
    gpu.save(tmp_path / "model")
    for found in (gpu, load(tmp_path / "model")):
        assert_close(found.predict(x).mean, cpu.predict(x).mean, rtol=1e-5, atol=0)
        assert_close(found.loo().stddev, cpu.loo().stddev, rtol=1e-4, atol=0)
    assert_close(
        gpu.update(x[:3], y[:3] + 1).predict(x).mean, cpu.update(x[:3], y[:3] + 1).predict(x).mean, rtol=1e-5, atol=0
    )
    assert len(plots.effects(gpu).axes) == 3


@pytest.mark.parametrize("columns", [3, 30])
def test_gradients_across_several_tiles(columns, rng):
    x = rng.standard_normal((2500, columns))
    cpu, gpu = (GPRegressor().to(device).condition(x, np.sin(x[:, :2])) for device in ("cpu", "cuda"))
    for model in (cpu, gpu):
        model.loss().backward()
    assert_close(
        [p.grad for p in gpu.parameters()], [p.grad for p in cpu.parameters()], check_device=False, rtol=1e-8, atol=1e-8
    )


def test_results_return_on_the_inputs_device(wave):
    model = GPRegressor(Deep(torch.nn.Linear(1, 2))).fit(*wave)
    for device in ("cpu", "cuda"):
        x = torch.tensor(wave[0], device=device)
        results = model.predict(x).mean, model.posterior(x).sample(generator=torch.Generator()), model.kernel(x)
        assert {result.device.type for result in results} == {device}


@pytest.mark.parametrize(
    "settings",
    [
        {"basis": "polynomial(2)"},
        {"basis": "radial(9)", "weight_prior": "ard"},
        {"basis": "fourier(2)", "estimate": "ml"},
        {"weight_prior": "laplace", "estimate": "map"},
        {"prior_variance": 4},
    ],
    ids=str,
)
def test_a_linear_model_on_the_gpu_is_the_one_on_the_cpu(settings, table):
    x, y = table.drop(columns="growth"), table.growth
    gpu, cpu = (
        BayesLinear(**settings).fit(x, y, trainer=Trainer(device=device)).update(x[:5], y[:5], forgetting=0.9)
        for device in ("cuda", "cpu")
    )
    for result in (
        lambda m: m.predict(x).stddev,
        lambda m: m.loo().mean,
        lambda m: m.weights.mean,
        lambda m: m.posterior(x).mean,
    ):
        assert_close(result(gpu), result(cpu), rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize(
    "inference", ["sparse(64)", "sparse(64, trainable=true)", "vecchia(10, prediction_neighbours=40)"]
)
@pytest.mark.parametrize("kernel", ["matern", "rq + linear + rbf(dims=[0]) * periodic(period=3, dims=[0])"])
@pytest.mark.filterwarnings("ignore::torchmlpr.FitWarning")
def test_an_approximation_on_the_gpu_is_the_one_on_the_cpu(inference, kernel, rng):
    x = rng.standard_normal((3000, 3))
    y = np.sin(x[:, :2]) + 0.1 * rng.standard_normal((3000, 2))
    cpu, gpu = (GPRegressor(kernel, inference=inference).to(device).condition(x, y) for device in ("cpu", "cuda"))

    def results(model):
        loss, free = model.loss(), [p for p in model.parameters() if p.requires_grad]
        moments = model.predict(x[:50]).stddev, model.loo().mean, model.posterior(x[:9]).covariance_matrix
        return loss, torch.autograd.grad(loss, free), moments

    assert_close(results(gpu), results(cpu), check_device=False, rtol=1e-6, atol=1e-6)
    assert gpu.posterior(np.tile(x, (2, 1))).sample((2,), generator=torch.Generator()).isfinite().all()
    assert gpu.fit(x, y, trainer=Trainer(max_steps=40)).fit_result.loss < cpu.loss()


def test_auto_and_checkpoints_on_the_gpu(rng, tmp_path):
    x = rng.standard_normal((30_000, 6))
    y = np.sin(x).sum(1) + 0.1 * rng.standard_normal(30_000)
    first, again = (GPRegressor().fit(x, y, trainer=Trainer(callbacks=[Checkpoint(tmp_path)])) for _ in range(2))
    assert first.fit_result.device.startswith("cuda") and "vecchia inference" in first.summary()
    assert first.hyperparameters() == again.hyperparameters()
    assert np.std(first.predict(x[:500]).mean.numpy() - np.sin(x[:500]).sum(1)) < 0.2


@pytest.mark.parametrize("gaps", [False, True])
@pytest.mark.parametrize("make", [PPCA, GPLVM, lambda: GPLVM(inference="variational", inducing=10)])
def test_a_latent_model_gives_on_the_gpu_what_it_gives_on_the_cpu(make, gaps, rng):
    y = rng.standard_normal((60, 2)) @ rng.standard_normal((2, 9)) + 0.2 * rng.standard_normal((60, 9))
    y[::5, 2] = np.nan if gaps else y[::5, 2]
    model = make().fit(y)
    found = [model.log_marginal_likelihood().cpu(), model.transform(y).mean, model.log_prob(y), model.impute().mean]
    assert len(plots.latent_map(model).axes) >= 1
    model.cpu()
    expected = [model.log_marginal_likelihood(), model.transform(y).mean, model.log_prob(y), model.impute().mean]
    assert_close(found, expected, rtol=1e-4, atol=1e-4)
