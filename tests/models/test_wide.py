import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.decomposition import PCA
from torch.testing import assert_close

from torchmlpr import FitWarning, GPRegressor, OccamEvidence, load
from torchmlpr.evaluation import score
from torchmlpr.kernels import RBF
from torchmlpr.models.gp import pooling


@pytest.mark.parametrize(("rows", "columns"), [(100, 30), (60, 150)])
def test_intervals_hold_however_many_columns_there_are(rows, columns, rng):
    covered = []
    for x in rng.standard_normal((3, rows + 400, columns)):
        y = np.sin(x) @ (1 / np.arange(1, columns + 1)) + 0.3 * rng.standard_normal(len(x))
        model = GPRegressor().fit(x[:rows], y[:rows])
        scores = score(model.predict(x[rows:]), y[rows:])
        covered.append(scores["coverage"].value)
        assert scores["rmse"].value < 0.85 * y.std()
    assert 0.9 < np.mean(covered) < 0.99
    assert "common value" in model.summary()


def test_noise_in_many_columns_is_not_taken_for_signal(rng):
    for x in rng.standard_normal((3, 60, 101)):
        with pytest.warns(FitWarning, match="no signal"):
            GPRegressor().fit(x[:, 1:], x[:, 0])


def test_a_narrow_table_is_left_alone(rng):
    x = rng.standard_normal((200, 8))
    assert "common value" not in GPRegressor().fit(x, np.sin(x[:, 0]) + 0.1 * rng.standard_normal(200)).summary()


def test_the_pooling_cost_is_least_over_the_common_value_and_has_its_derivatives(rng):
    u = torch.from_numpy(rng.standard_normal(7))
    centres = torch.linspace(-2, 2, 40_001).double()[:, None]
    leaf = RBF(u.exp())
    assert_close(pooling.penalty(leaf).nats, ((((u - centres) / 0.3).square() + 1).sqrt() - 1).sum(1).min())

    def cost(values):
        leaf._parameters["log_lengthscale"] = values
        return pooling.penalty(leaf).nats

    assert torch.autograd.gradgradcheck(cost, u.requires_grad_(), atol=1e-3)


@pytest.fixture
def spectra(rng):
    """A strong baseline and two faint peaks in 40 channels, and a target that the faintest decides."""
    z, channel = rng.standard_normal((130, 3)), np.linspace(0, 1, 40)
    shapes = np.stack([30 + 0 * channel, np.exp(-50 * (channel - 0.3) ** 2), 0.2 * np.exp(-50 * (channel - 0.7) ** 2)])
    x = pd.DataFrame(z @ shapes + 0.002 * rng.standard_normal((130, 40))).add_prefix("x_")
    return x, np.sin(z[:, 2]) + 0.2 * z[:, 1] + 0.05 * rng.standard_normal(130)


def test_a_projection_is_a_gp_on_the_whitened_scores_of_the_training_rows(spectra):
    x, y = spectra
    standard = (x - x[:80].mean()) / x[:80].std()
    scores = PCA(3, whiten=True, svd_solver="full").fit(standard[:80]).transform(standard)
    ours, twin = GPRegressor(projection="pca(3)").fit(x[:80], y[:80]), GPRegressor().fit(scores[:80], y[:80])
    for model, inputs in ((ours, x[80:]), (twin, scores[80:])):
        joint = model.posterior(inputs)
        model.found = model.predict(inputs).quantile(0.9), joint.stddev, model.prior(inputs).stddev, model.loo().mean
    assert_close(ours.found, twin.found, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(
    "options", [{}, {"inference": "vecchia(20)"}, {"kernel": "auto(max_fits=2)", "mean": "linear"}]
)
def test_auto_keeps_a_faint_component_that_matters_and_is_saved(options, spectra, tmp_path):
    x, y = spectra[0].assign(batch=["a", "b"] * 65), spectra[1]
    model = GPRegressor(projection="pca", **options).fit(x[:80], y[:80]).update(x[80:90], y[80:90])
    assert model.projection.n_components == 3
    assert score(model.predict(x[90:]), y[90:])["rmse"].value < 0.25 * y.std()
    model.save(tmp_path / "model")
    assert_close(load(tmp_path / "model").predict(x[90:]).mean, model.predict(x[90:]).mean)


def test_the_evidence_favours_the_projection(spectra):
    models = {"scores": GPRegressor(projection=3), "channels": GPRegressor("matern(ard=False)")}
    assert OccamEvidence(models, draws=200).fit(spectra[0][:40], spectra[1][:40]).best == "scores"
