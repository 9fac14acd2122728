import numpy as np
import pytest
import torch
from scipy.stats import multivariate_normal
from sklearn.decomposition import PCA
from sklearn.decomposition._pca import _assess_dimension
from torch.testing import assert_close

from torchmlpr import PPCA, FitWarning, Trainer, fixed
from torchmlpr.models.latent import factors
from torchmlpr.models.latent.spectrum import gram, minka_evidence


def covariance(model):
    w = model.loadings.numpy()
    return w @ w.T + model.noise_variance.item() * np.eye(len(w))


def low_rank(rng, n, p, q, noise=0.3):
    return rng.standard_normal((n, q)) @ rng.standard_normal((q, p)) + noise * rng.standard_normal((n, p))


@pytest.mark.parametrize(("n", "p", "noise"), [(80, 7, 0.3), (15, 40, 0.3), (80, 7, 1e-3)])
def test_the_closed_form_and_a_random_start_reach_the_textbook_optimum(n, p, noise, rng):
    y = low_rank(rng, n, p, 3, noise)
    values = np.linalg.eigvalsh(np.cov(y.T, bias=True))[::-1]
    best = -n / 2 * (p * np.log(2 * np.pi) + p + np.log(values[:3]).sum() + (p - 3) * np.log(values[3:].mean()))
    solved, climbed = PPCA(3).fit(y), PPCA(3, init="random").fit(y)
    dense = multivariate_normal(solved.mean, covariance(solved)).logpdf(y)
    assert [solved.log_marginal_likelihood().item(), dense.sum()] == pytest.approx([best, best], rel=1e-9)
    assert climbed.log_marginal_likelihood().item() == pytest.approx(best, rel=1e-6)
    assert solved.log_prob(y).numpy() == pytest.approx(dense, rel=1e-7)
    assert_close(climbed.loadings, solved.loadings, atol=1e-3, rtol=0)


def test_the_axes_are_those_of_pca_even_far_from_the_origin(flat):
    model, peer = PPCA(2).fit(flat + 1e6), PCA(2, svd_solver="full").fit(flat)
    assert (model.loadings / model.loadings.norm(dim=0)).numpy() == pytest.approx(peer.components_.T, abs=1e-8)
    assert model.explained_variance_ratio.numpy() == pytest.approx(peer.explained_variance_ratio_)


@pytest.mark.parametrize("width", [1, 3])
def test_a_component_for_each_column_gives_the_full_gaussian(width, flat):
    y = flat[:, :width]
    model, full = PPCA(width).fit(y), multivariate_normal(y.mean(0), np.cov(y.T, bias=True))
    assert model.log_prob(y).numpy() == pytest.approx(full.logpdf(y))
    assert model.latent.numpy() == pytest.approx(PCA(whiten=True).fit_transform(y) * (60 / 59) ** 0.5, rel=1e-3)
    assert "full_rank" in {note.kind for note in model.fit_result.notes}


def test_with_gaps_the_last_component_adds_nothing_either(flat, punctured):
    y = punctured(flat[:, :3])
    assert covariance(PPCA(3).fit(y)) == pytest.approx(covariance(PPCA(2).fit(y)), rel=0.01)


def test_the_gram_matrix_of_a_large_table(rng):
    rows = torch.from_numpy(rng.standard_normal((2100, 131)))
    assert_close(gram(rows), rows.T @ rows)


def test_gaps_are_integrated_out_exactly(flat, punctured):
    y = punctured(flat)
    model = PPCA(2).fit(y)
    c, mean, w = covariance(model), model.mean.numpy(), model.loadings.numpy()
    filled, placed, total = model.impute(y), model.transform(y), 0
    for i, row in enumerate(y):
        seen = ~np.isnan(row)
        gain = np.linalg.solve(c[seen][:, seen], np.c_[c[seen], w[seen]]).T
        expected = np.r_[mean, 0, 0] + gain @ (row - mean)[seen]
        variance = np.r_[c.diagonal(), 1, 1] - (gain * np.c_[c[seen], w[seen]].T).sum(1)
        assert np.r_[filled.mean[i], placed.mean[i]] == pytest.approx(expected)
        assert np.r_[filled.variance[i], placed.variance[i]] == pytest.approx(variance, abs=1e-10)
        total += multivariate_normal(mean[seen], c[seen][:, seen]).logpdf(row[seen])
    assert [model.log_marginal_likelihood().item(), model.log_prob(y).sum().item()] == pytest.approx([total, total])
    other = PPCA(2, init="random").fit(y, trainer=Trainer(seed=3))
    assert other.log_marginal_likelihood().item() == pytest.approx(total, rel=1e-6)


def test_tiles_change_neither_loss_nor_gradient(flat, punctured, monkeypatch):
    model = PPCA(2).condition(punctured(flat))
    whole = torch.autograd.grad(model.loss(), list(model.parameters()))
    monkeypatch.setattr(factors, "_CELLS_PER_TILE", 1)
    assert_close(torch.autograd.grad(model.loss(), list(model.parameters())), whole)


def test_an_empty_row_gets_the_prior_and_an_empty_column_is_named(flat, punctured):
    y = punctured(flat, 0.1)
    y[4], y[:, 2] = np.nan, np.nan
    with pytest.warns(FitWarning, match='"x2" is empty'):
        model = PPCA(2).fit(y)
    assert_close(model.log_marginal_likelihood(), PPCA(2).fit(np.delete(y, 2, 1)).log_marginal_likelihood())
    assert (model.latent[4].tolist(), model.transform(y).variance[4].tolist()) == ([0, 0], [1, 1])
    assert model.impute(y).mean.isnan().all(0).tolist() == [False, False, True, False, False, False]


def test_minkas_evidence_is_scikit_learns(flat):
    values = PCA().fit(flat).explained_variance_
    theirs = np.array([_assess_dimension(values, rank, 60) for rank in range(1, 6)])
    assert minka_evidence(torch.from_numpy(values), 60)[1:3].numpy() == pytest.approx(theirs[:2])


@pytest.mark.parametrize(("n", "p", "q"), [(200, 12, 3), (20, 100, 3), (200, 12, 0), (20, 100, 0)])
@pytest.mark.parametrize("trouble", ["none", "copy", "constant", "gaps"])
def test_the_number_of_components_is_found(n, p, q, trouble, rng, punctured):
    y = low_rank(rng, n, p, q)
    y = {"none": y, "copy": np.c_[y, y[:, 0]], "constant": np.c_[y, np.full(n, 0.1)], "gaps": punctured(y, 0.1)}[
        trouble
    ]
    model = PPCA("auto").fit(y)
    assert (model.n_components, model.loadings.shape[1], model.latent.shape[1]) == (q, q, q)
    assert model.log_prob(y).isfinite().all()


def test_tied_and_zero_eigenvalues(rng):
    axes = np.linalg.qr(np.c_[np.ones(100), rng.standard_normal((100, 8))])[0][:, 1:]
    for lengths, expected in (([1] * 8, 0), ([5, 5] + [1] * 6, 2), ([3, 3, 2] + [0] * 5, 3)):
        model = PPCA("auto").fit(axes * lengths @ np.linalg.qr(rng.standard_normal((8, 8)))[0])
        assert model.n_components == expected
        assert model.log_marginal_likelihood().isfinite()


def test_draws_have_the_models_covariance(flat):
    model = PPCA(2).fit(flat)
    draws = model.sample(40_000, generator=torch.Generator().manual_seed(0))
    assert draws.T.cov().numpy() == pytest.approx(covariance(model), abs=0.1)


def test_a_held_noise_stays_and_shortens_the_loadings(flat):
    model, values = PPCA(1, noise_variance=fixed(0.5)).fit(flat), np.linalg.eigvalsh(np.cov(flat.T, bias=True))
    assert [model.noise_variance.item(), model.loadings.square().sum().item()] == pytest.approx([0.5, values[-1] - 0.5])


def test_an_edit_of_the_loadings_in_place_takes_effect(rng):
    model = PPCA(1).fit(rng.standard_normal((20, 3)))
    model.loadings[0, 0] = 3.0
    assert model.loadings[0, 0].item() == pytest.approx(3)


@pytest.mark.filterwarnings("ignore::torchmlpr.FitWarning")
@pytest.mark.parametrize("start", [1e-6, 10.0, 1e9])
def test_the_noise_may_start_above_every_eigenvalue(start, rng):
    y = rng.normal(size=(80, 2)) @ rng.normal(size=(2, 5)) + 0.3 * rng.normal(size=(80, 5))
    best = np.linalg.eigvalsh(np.cov(y.T, bias=True))[:3].mean()
    assert PPCA(noise_variance=start).fit(y).noise_variance.item() == pytest.approx(best, rel=0.02)
