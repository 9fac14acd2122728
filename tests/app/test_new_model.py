"""A new regressor is one file: the commands, the model file and the report need no change for it."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.stats
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.distributions import Laplace, constraints

from torchmlpr import Prediction, load
from torchmlpr.core.parameters import Positive, Real
from torchmlpr.models import registry
from torchmlpr.models.regressor import Regressor


class LaplacePrediction(Prediction):
    support = constraints.real

    def __init__(self, loc, scale):
        self.laplace = Laplace(loc, scale)
        super().__init__(self.laplace.batch_shape, validate_args=False)

    mean = property(lambda self: self.laplace.mean)
    variance = property(lambda self: self.laplace.variance)

    def log_prob(self, value):
        return self.laplace.log_prob(self._observed(value))

    def cdf(self, value):
        return self.laplace.cdf(self._observed(value))

    def __getitem__(self, index):
        return LaplacePrediction(self.laplace.loc[index], self.laplace.scale[index])


class RobustLine(Regressor):
    """y = level + slope · x + Laplace noise, in the first column of x."""

    level, slope, scale = Real(), Real(), Positive()

    def log_marginal_likelihood(self):
        return Laplace(self.level + self.slope * self.rows.x[:, :1], self.scale).log_prob(self.rows.y).sum()

    def predict(self, x, *, latent=False, y_variance=None, differentiable=False):
        loc = self.level.detach() + self.slope.detach() * self._encode(x)[:, :1]
        return LaplacePrediction(self._like_y(loc, self._output_device), self.scale.item() * (1e-9 if latent else 1))

    def loo(self):
        return self.predict(self.x)


@pytest.fixture
def robust(command, monkeypatch, rng):
    """Runs a command on a line with a few gross errors, with `RobustLine` registered for this test alone."""
    monkeypatch.setitem(registry.CLASSES, "RobustLine", None)
    monkeypatch.setitem(registry.NAMED, "robust", None)
    registry.register("robust")(RobustLine)
    Path("mine/model").mkdir(parents=True)
    Path("mine/model/robust.yaml").write_text("name: robust\n")
    x = rng.uniform(0, 2, 150)
    y = 1 + 2 * x + rng.laplace(0, 0.1, 150) + 8 * (np.arange(150) % 25 == 0)
    pd.DataFrame({"x": x, "y": y}).to_csv("line.csv", index=False)
    return lambda name, *settings: command(name, "--config-dir", "mine", "data.path=line.csv", *settings)


def test_train_and_predict_use_its_own_distribution(robust):
    assert robust("train", "model=robust", "out=run").err == ""
    model = load("run/model.safetensors")
    assert [model.level.item(), model.slope.item()] == pytest.approx([1, 2], abs=0.06)
    assert robust("predict", "run=run", "out=new").status == 0
    table = pd.read_csv("new/predictions.csv")
    assert table.y_upper.tolist() == pytest.approx(scipy.stats.laplace.ppf(0.975, table.y_mean, model.scale.item()))
    assert "RobustLine" in Path("run/report.html").read_text()
    assert {"fit.png", "residuals.png", "calibration.png"} <= {file.name for file in Path("run/figures").iterdir()}
    tags = EventAccumulator("run").Reload().Tags()
    assert ("hyperparameters/slope" in tags["scalars"], tags["images"]) == (True, ["fit/picture"])


def test_compare_finds_it_better_than_normal_noise(robust):
    assert robust("compare", "models=[linear,robust]", "out=run").status == 0
    assert json.loads(Path("run/metrics.json").read_text())["ranking"][0] == "robust"


def test_quantiles_draws_and_the_crps_follow_from_the_cdf():
    loc, scale = torch.tensor([0.0, 1e3], dtype=torch.float64, requires_grad=True), torch.tensor([1.0, 0.25]).double()
    prediction, levels = LaplacePrediction(loc, scale), np.array([[1e-6], [0.3], [0.99]])
    expected = scipy.stats.laplace.ppf(levels, [0, 1e3], [1, 0.25])
    np.testing.assert_allclose(prediction.quantile(levels[:, 0]).detach(), expected, rtol=1e-9)
    error = torch.tensor([0.7, -2.0]).double()  # Jordan, Krüger and Lerch (2019) give the closed form
    exact = error.abs() + scale * (-error.abs() / scale).exp() - 0.75 * scale
    np.testing.assert_allclose(prediction.crps(loc.detach() + error).detach(), exact, rtol=1e-3)
    draws = prediction.rsample(2000, generator=torch.Generator().manual_seed(0))
    assert scipy.stats.kstest(draws[:, 0].detach(), "laplace").pvalue > 0.01
    assert torch.autograd.grad(draws.mean(0).sum(), loc)[0].tolist() == pytest.approx([1, 1])


def test_the_quantiles_of_counts_are_whole_numbers():
    class Counts(Prediction):
        support = constraints.nonnegative_integer
        mean = variance = torch.tensor([0.2, 30.0], dtype=torch.float64)

        def cdf(self, value):
            return torch.special.gammaincc(value.floor().clamp_min(0) + 1, self.mean) * (value >= 0)

    quantiles = Counts((2,), validate_args=False).quantile([0.025, 0.5, 0.975])
    assert quantiles.tolist() == scipy.stats.poisson.ppf([[0.025], [0.5], [0.975]], [0.2, 30]).tolist()
