import numpy as np
import pytest
import torch
from torch.testing import assert_close

from torchmlpr import BayesLinear, GPRegressor, Trainer, load, plots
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
