import numpy as np
import pytest
import torch
from scipy.stats import multivariate_normal, spearmanr
from torch.testing import assert_close

from torchmlpr import GPLVM, PPCA, FitWarning, InputError, Trainer
from torchmlpr.inference.latent import exact, expectations
from torchmlpr.kernels import RBF, Linear
from torchmlpr.models.latent import gplvm

BRIEF = Trainer(tolerance=0.1)


def dense(model, y):
    """The log likelihood, column by column, and each column's predictions at the points moved a little."""
    z, total, means, variances = model.latent, 0, [], []
    for column in torch.from_numpy(y - np.nanmean(y, 0)).T:
        seen = ~column.isnan()
        c, cross = model.kernel(z[seen]) + model.noise_variance * torch.eye(seen.sum()), model.kernel(z + 0.1, z[seen])
        total = total + torch.distributions.MultivariateNormal(0 * column[seen], c).log_prob(column[seen])
        means.append(cross @ c.inverse() @ column[seen])
        variances.append(model.kernel.diag(z + 0.1) - (cross @ c.inverse() * cross).sum(1) + model.noise_variance)
    return total, torch.stack(means, 1) + torch.from_numpy(np.nanmean(y, 0)), torch.stack(variances, 1)


@pytest.mark.parametrize("kernel", ["rbf", "matern32 + linear"])
@pytest.mark.parametrize("share", [0, 0.2])
def test_exact_inference_is_regression_on_the_latent_points(kernel, share, flat, punctured):
    y = punctured(flat, share)
    model = GPLVM(kernel=kernel, inference="exact").condition(y)
    total, mean, variance = dense(model, y)
    prediction = model.inverse_transform(model.latent + 0.1)
    assert_close([model.log_marginal_likelihood(), prediction.mean, prediction.variance], [total, mean, variance])


@pytest.mark.parametrize("share", [0, 0.2])
@pytest.mark.parametrize(("inference", "kernel"), [("exact", "rbf"), ("variational", "rbf"), ("variational", "matern")])
def test_the_gradient_matches_differences(inference, kernel, share, flat, punctured):
    model = GPLVM(inference=inference, kernel=kernel, inducing=8).condition(punctured(flat, share))
    model.loss().backward()
    for parameter in (each for each in model.parameters() if each.numel()):
        direction, values = torch.randn(parameter.shape, generator=torch.Generator().manual_seed(0)).double(), []
        for step in (1e-5, -2e-5):
            parameter.data += step * direction
            values.append(model.loss().item())
        parameter.data += 1e-5 * direction
        assert (parameter.grad * direction).sum().item() == pytest.approx((values[0] - values[1]) / 2e-5, rel=1e-4)


def test_the_kernels_expectations_match_quadrature(rng):
    kernel, (nodes, weights) = RBF([0.7, 2.0], variance=1.5), np.polynomial.hermite_e.hermegauss(30)
    inducing, mean, values = (torch.from_numpy(rng.standard_normal(shape)) for shape in ((4, 2), (40, 2), (40, 3)))
    variance, masks = torch.from_numpy(rng.uniform(0.01, 0.5, (40, 2))), (values > -1).double()
    grid, weights = torch.cartesian_prod(*[torch.from_numpy(nodes)] * 2), np.outer(weights, weights).ravel() / 2 / np.pi
    k = torch.stack([kernel(m + v.sqrt() * grid, inducing) for m, v in zip(mean, variance, strict=True)])
    weighted = k * torch.from_numpy(weights)[:, None]
    found = expectations.sums(kernel, inducing, mean, variance, values, masks)
    assert_close(found.linear, weighted.sum(1).T @ values)
    assert_close(found.square, torch.einsum("ng,nab->gab", masks, weighted.mT @ k))


@pytest.mark.parametrize("share", [0, 0.2])
@pytest.mark.parametrize("kernel", ["rbf", "matern"])
def test_with_certain_points_that_all_induce_the_bound_is_the_exact_likelihood(kernel, share, flat, punctured):
    y = punctured(flat, share)
    model = GPLVM(kernel=kernel, inference="variational", inducing=60).condition(y)
    model.log_latent_variance = -30.0
    divergence = 0.5 * (model.latent.square() + 30 - 1).sum()
    total, mean, variance = dense(model, y)
    prediction = model.inverse_transform(model.latent + 0.1)
    found = [model.log_marginal_likelihood() + divergence, prediction.mean, prediction.variance]
    assert_close(found, [total, mean, variance], rtol=1e-3, atol=1e-3)


def test_the_bound_lies_below_the_likelihood_with_the_points_integrated_out(rng):
    y = rng.standard_normal((4, 2))
    model = GPLVM(1, kernel=Linear(center=0.0), inference="variational", noise_variance=0.5).condition(y)
    z = torch.from_numpy(rng.standard_normal((50_000, 4, 1)))
    c = model.kernel.variance * z @ z.mT + 0.5 * torch.eye(4)
    each = torch.distributions.MultivariateNormal(torch.zeros(4), c).log_prob(
        torch.from_numpy(y - y.mean(0)).T[:, None]
    )
    truth = each.sum(0).logsumexp(0) - np.log(len(z))
    assert truth - 8 < model.log_marginal_likelihood() < truth


def test_a_row_among_the_wrong_neighbours_is_offered_its_own(curve):
    y, t = (torch.from_numpy(each) for each in curve)
    z, stray = t[:, None].clone(), int(t.argmin())
    z[stray] = 1.0
    places = exact.better_places(RBF(0.7), torch.tensor(0.01), z, y - y.mean(0))
    assert t[places[stray]] < -1.8


@pytest.mark.parametrize("inference", ["exact", "variational"])
def test_new_rows_with_gaps_are_embedded_reconstructed_and_scored(inference, curve, punctured):
    y, t = curve
    model = GPLVM(1, inference=inference, inducing=15).fit(punctured(y[:80], 0.05), trainer=BRIEF)
    new = punctured(y[80:], 0.2)
    gaps, filled = np.isnan(new), model.impute(new)
    assert abs(spearmanr(model.transform(new).mean[:, 0], t[80:]).statistic) > 0.98
    assert np.median(np.abs(filled.mean.numpy() - y[80:])[gaps]) < 0.08  # the noise alone gives 0.034
    assert np.mean(np.abs(filled.mean.numpy() - y[80:])[gaps] < 2.5 * filled.stddev.numpy()[gaps]) > 0.8

    grid = torch.linspace(-4, 4, 20_001).double()
    cells = model.inverse_transform(grid)
    joint = torch.stack([cells.log_prob(np.tile(row, (len(grid), 1))).nansum(1) for row in new])
    expected = (joint + torch.from_numpy(multivariate_normal().logpdf(grid))).logsumexp(1) + np.log(8 / 20_000)
    assert_close(model.log_prob(new), expected, atol=0.15, rtol=0)
    assert expected.mean() > PPCA(1).fit(y[:80]).log_prob(new).mean() + 3


def test_the_latent_scale_is_pinned(curve):
    model = GPLVM(1).fit(curve[0], trainer=BRIEF)
    before = model.loss().item()
    for factor in (0.8, 1.2 / 0.8):
        model.latent, model.kernel.lengthscale = model.latent * factor, model.kernel.lengthscale * factor
        assert model.loss().item() > before + 1


def test_relevance_switches_unneeded_dimensions_off(curve):
    relevance = GPLVM(4, inference="variational", inducing=20).fit(curve[0]).relevance
    assert relevance[0] > 0.5
    assert relevance[2:].max() < 0.02 * relevance[0]


def test_a_given_start_is_used_as_it_is_and_checked(curve):
    y, t = curve
    assert GPLVM(1, init=t).condition(y).latent[:, 0].tolist() == t.tolist()
    assert abs(spearmanr(GPLVM(1, init=1e4 * t + 7).fit(y, trainer=BRIEF).latent[:, 0], t).statistic) > 0.99
    with pytest.raises(InputError, match=r"init has shape \(100, 1\)"):
        GPLVM(2, init=t).fit(y)
    with pytest.raises(InputError, match="same point"):
        GPLVM(1, init=0 * t).fit(y)


def test_a_large_table_goes_variational_and_says_so(flat, monkeypatch):
    monkeypatch.setattr(gplvm, "_MOST_EXACT_ROWS", 50)
    assert "so inference is variational: the likelihood is a lower bound" in GPLVM().condition(flat).summary()


def test_a_table_with_gaps_goes_variational_and_says_so(flat, punctured):
    summary = GPLVM().condition(punctured(flat, 0.1)).summary()
    assert "has empty cells, so inference is variational" in summary
    assert "kernel.lengthscale[z2]" in summary


@pytest.mark.parametrize("inference", ["exact", "variational"])
def test_pure_noise_is_said_to_be_so(inference, rng):
    with pytest.warns(FitWarning, match="no signal"):
        GPLVM(inference=inference, inducing=10).fit(rng.standard_normal((60, 6)), trainer=Trainer(tolerance=0.02))
