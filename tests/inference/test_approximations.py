"""The approximations against their textbook formulas, and the choice among them."""

import math

import numpy as np
import pytest
import torch
from torch.distributions import MultivariateNormal, Normal
from torch.testing import assert_close

from torchmlpr import FitWarning, GPRegressor, InputError, Trainer, load
from torchmlpr.core.ranks import ALONE
from torchmlpr.data.columns import Columns
from torchmlpr.inference import Sparse, Vecchia, auto
from torchmlpr.inference.order import along, shuffled
from torchmlpr.inference.sparse import elbo
from torchmlpr.inference.vecchia.neighbours import NONE, Neighbours
from torchmlpr.kernels import parse
from torchmlpr.kernels.base import Embedded
from torchmlpr.models.gp.process import Process

KERNEL = "matern(lengthscale=[1, 7, 0.5], variance=2)"


def gradients(value, model):
    return torch.autograd.grad(value, [p for p in model.parameters() if p.requires_grad])


def conditioned(inference, x, y, kernel=KERNEL):
    return GPRegressor(kernel, noise_variance=0.1, mean="zero", inference=inference).condition(x, y)


@pytest.fixture
def rows(surface):
    return tuple(map(torch.tensor, surface))


@pytest.mark.filterwarnings("ignore:The sparse approximation")
@pytest.mark.parametrize("tolerable", [0, math.inf], ids=["whitened", "raw"])
def test_the_sparse_bound_and_posterior_are_titsiass(tolerable, rows, monkeypatch):
    monkeypatch.setattr(elbo, "_TOLERABLE", tolerable)
    (x, y), new = rows, rows[0][:5] + 0.3
    model = conditioned(Sparse(x[:12] + 0.1, trainable=True), x, y)
    k, z, noise = model.kernel, model.inference._points(Process.of(model).problem()), model.noise_variance
    assert_close(z, x[:12] + 0.1)
    q = k(x, z) @ torch.linalg.solve(k(z), k(z, x))
    textbook = MultivariateNormal(0 * y, q + noise * torch.eye(90)).log_prob(y) - (k(x) - q).trace() / (2 * noise)
    assert_close(model.log_marginal_likelihood(), textbook, rtol=1e-9, atol=0)
    assert_close(gradients(model.log_marginal_likelihood(), model), gradients(textbook, model), rtol=1e-7, atol=1e-8)
    assert textbook < conditioned("exact", x, y).log_marginal_likelihood()
    sigma = (k(z) + k(z, x) @ k(x, z) / noise).inverse()
    assert_close(model.posterior(new).mean, k(new, z) @ sigma @ k(z, x) @ y / noise)
    assert_close(model.posterior(new).covariance_matrix, k(new) - k(new, z) @ (k(z).inverse() - sigma) @ k(z, new))
    assert_close(
        model.loo()[7:8].variance,
        conditioned(Sparse(z.detach()), x[np.r_[:7, 8:90]], y[np.r_[:7, 8:90]]).predict(x[7:8]).variance,
    )


@pytest.mark.filterwarnings("ignore::torchmlpr.FitWarning")
def test_greedy_points_explain_more_than_random_ones_and_training_raises_the_bound(rng):
    x = rng.standard_normal((300, 2)) ** 3
    y = np.sin(x).sum(1) + 0.3 * rng.standard_normal(300)
    choices = Sparse(x[:15]), Sparse(15), Sparse(15, trainable=True)
    with pytest.warns(FitWarning, match="probably too smooth"):
        models = [conditioned(each, x, y, "rbf(lengthscale=3, variance=2)").fix() for each in choices]
    models[2].fit(x, y, trainer=Trainer(tolerance=1))
    k, points = models[0].kernel, [model._posterior().f.points.cpu() for model in models]
    unexplained = [(k(x) - k(x, z) @ torch.linalg.solve(k(z), k(z, x))).trace() for z in points]
    assert unexplained[1] < 0.9 * unexplained[0]
    assert models[2]._log_likelihood_value() > max(model._log_likelihood_value() for model in models[:2]) + 10
    assert models[2].fit_result.optimizer == "LBFGS"


@pytest.mark.filterwarnings("ignore::torchmlpr.FitWarning")
def test_a_model_keeps_the_points_of_its_best_run(rng, tmp_path):
    x = rng.standard_normal((300, 5))
    y = np.sin(x.sum(1)) + 0.1 * rng.standard_normal(300)
    model = GPRegressor(inference="sparse(20)").fit(x, y, trainer=Trainer(restarts=2, tolerance=0.1))
    model.save(tmp_path / "model")
    assert load(tmp_path / "model").loss().item() <= model.fit_result.loss + 0.1


def test_vecchias_likelihood_and_predictions_are_the_textbooks(rows):
    (x, y), new = rows, rows[0][:5] + 0.3
    model, order = conditioned(Vecchia(6, prediction_neighbours=9), x, y), shuffled(x)
    k, noise, scaled = model.kernel, model.noise_variance, lambda at: at / torch.tensor([1, 7, 0.5])

    def given(at, among, count):
        near = among[(scaled(x[among]) - scaled(at)).norm(dim=1).argsort()[:count]]
        weights = torch.linalg.solve(k(x)[near][:, near] + noise * torch.eye(len(near)), k(x, at[None])[near, 0])
        return weights @ y[near], k.variance + noise - weights @ k(x, at[None])[near, 0], near, weights

    moments = [given(x[row], order[:place], 6)[:2] for place, row in enumerate(order)]
    textbook = sum(
        Normal(mean, variance.sqrt()).log_prob(y[row]) for (mean, variance), row in zip(moments, order, strict=True)
    )
    assert_close(model.log_marginal_likelihood(), textbook)
    assert_close(gradients(model.log_marginal_likelihood(), model), gradients(textbook, model))
    assert_close((model.loo().mean[0], model.loo().variance[0]), given(x[0], torch.arange(1, 90), 9)[:2])
    errors = torch.cat([torch.eye(5), torch.zeros(5, 90)], dim=1).double()
    for row, at in enumerate(new):
        mean, variance, near, weights = given(at, order, 9)
        assert_close((model.predict(new).mean[row], model.predict(new).variance[row]), (mean, variance))
        errors[row, 5 + near] = -weights
    joint = k(torch.cat([new, x])) + torch.diag(noise * (torch.arange(95) >= 5))
    assert_close(model.posterior(new).covariance_matrix, errors @ joint @ errors.T)


@pytest.mark.parametrize("inference", ["sparse(300)", "vecchia(20)"])
def test_the_curvature_is_near_the_exact_average_information(inference, rng):
    x = rng.uniform(0, 12, (300, 2))
    model = GPRegressor().fit(x, np.sin(x).prod(1) + 0.2 * rng.standard_normal(300))
    parameters = [p for p in model.parameters() if p.requires_grad]
    exact, model.inference = model.objective().curvature(parameters), inference
    ratios = torch.linalg.eigvals(torch.linalg.solve(exact, model.objective().curvature(parameters))).real
    assert 1 / 3 < ratios.min() < ratios.max() < 3


def test_a_joint_covariance_that_rests_on_too_many_rows_is_refused(rows, monkeypatch):
    monkeypatch.setattr("torchmlpr.inference.vecchia.posterior._MOST_NEIGHBOURS_EVER", 50)
    with pytest.raises(InputError, match="rests on 90 training rows"):
        conditioned("vecchia", *rows).posterior(rows[0][:2])


def test_minibatches_average_to_the_whole_loss(rows):
    model = conditioned(Vecchia(6), *rows)
    whole = model.inference._surrogate(Process.of(model).problem(), ALONE)
    losses = [whole.term(Process.of(model).problem(), ALONE, slice(start, None, 4)).loss for start in range(4)]
    assert_close(sum(losses) / 4, -model.log_marginal_likelihood())


def test_a_sample_stands_for_all_rows_and_takes_every_early_one():
    places, weights = along(100_000, 2000, torch.zeros(1).double())
    assert len(places) == pytest.approx(2000, abs=10)
    assert (weights.sum().item(), (weights @ places.double()).item()) == pytest.approx((1e5, 5e9), rel=0.01)
    assert places[:30].tolist() == list(range(30))


@pytest.mark.parametrize("columns", [1, 3, 40])
def test_earlier_neighbours_are_the_nearest(columns, rng):
    x, kernel = torch.tensor(rng.standard_normal((400, columns))), parse("rbf")
    found = Neighbours(Embedded.of(kernel, x, Columns.numbered(columns))).earlier(torch.arange(400), 7)
    for place in (0, 3, 7, 8, 100, 399):
        nearest = (x[:place] - x[place]).norm(dim=1).argsort()[:7].tolist()
        assert found[place].tolist() == nearest + [NONE] * (7 - len(nearest))


def test_fewer_neighbours_predict_where_the_kernel_is_too_smooth_for_the_data(rng):
    x = np.sort(rng.uniform(0, 10, 400))
    smooth, kinked = (f + 0.3 * rng.standard_normal(400) for f in (0 * x, 20 * np.abs(x % 5 - 2.5)))
    counts = [conditioned("vecchia(5)", x, y, "rbf(30, variance=1)")._posterior().f._count for y in (smooth, kinked)]
    assert counts[0] >= 128 > counts[1]


class TestAuto:
    @pytest.fixture(autouse=True)
    def small_limits(self, monkeypatch):
        monkeypatch.setitem(auto._MOST_EXACT_ROWS, "cpu", 100)
        monkeypatch.setattr(auto, "Sparse", lambda count=64: Sparse(count))
        monkeypatch.setattr(auto, "Vecchia", lambda: Vecchia(10, prediction_neighbours=60, max_rows=400))

    def note(self, model):
        return next((note.message for note in model.fit_result.notes if note.kind == "inference"), None)

    @pytest.mark.parametrize(
        ("kernel", "rows", "columns", "chosen"),
        [
            ("matern", 100, 5, None),
            ("matern", 500, 5, "vecchia"),
            ("rbf", 500, 1, "sparse"),
            ("linear", 500, 5, "sparse"),
        ],
    )
    def test_it_chooses_by_rows_and_kernel_and_says_so(self, kernel, rows, columns, chosen, rng, tmp_path):
        x = rng.standard_normal((rows, columns))
        y = x.sum(1) + np.sin(2 * x).sum(1) * (kernel != "linear") + 0.1 * rng.standard_normal(rows)
        model = GPRegressor(kernel).fit(x, y, trainer=Trainer(device="cpu"))
        assert self.note(model) is None if chosen is None else f'"auto" chose "{chosen}"' in self.note(model)
        if chosen == "sparse":
            exact = GPRegressor(kernel, inference="exact").fit(x, y)
            assert model.log_marginal_likelihood().item() == pytest.approx(exact._log_likelihood_value(), abs=0.2)
        model.save(tmp_path / "model")
        auto._MOST_EXACT_ROWS["cpu"] = 0 if chosen is None else 1000  # another machine
        assert load(tmp_path / "model").summary() == model.summary()

    def test_it_looks_at_the_columns_and_the_free_memory(self, monkeypatch):
        like = torch.zeros(0).double()
        assert [auto.exact_suits(torch.zeros(150, width), 1, like) for width in (5, 50)] == [False, True]
        auto._MOST_EXACT_ROWS["cpu"] = 5000
        monkeypatch.setattr(auto, "free_memory", lambda device: 2e8)
        assert [auto.exact_suits(torch.zeros(rows, 1), 1, like) for rows in (2200, 4000)] == [True, False]

    def test_a_long_series_keeps_its_season(self, rng):
        t = np.arange(3300.0)
        truth = np.sign(np.sin(2 * np.pi * t / 200 + 0.1)) * np.sin(2 * np.pi * t / 200) ** 2
        rough = np.convolve(rng.standard_normal(3304), np.ones(5), "valid") / 20
        y = truth + rough + 0.05 * rng.standard_normal(3300)
        model = GPRegressor("matern(lengthscale=3) + periodic(period=200.1)").fit(t[:3000], y[:3000])
        assert '"vecchia"' in self.note(model)  # whose 60 nearest days would span less than a third of a period
        assert np.std(model.predict(t[3000:]).mean.numpy() - truth[3000:]) < 0.1

    def test_a_sample_neither_invents_a_signal_nor_misses_a_quick_one(self, rng):
        x, noise = rng.uniform(0, 1, (3000, 3)), 0.2 * rng.standard_normal(3000)
        with pytest.warns(FitWarning, match="no signal"):
            GPRegressor(inference=Vecchia(10, prediction_neighbours=20, max_rows=400)).fit(x, noise)
        truth = np.sin(300 * x[:, 0]) + 20 * x[:, 0]
        assert np.std(GPRegressor().fit(x[:, 0], truth + noise).predict(x[:200, 0]).mean.numpy() - truth[:200]) < 0.1


def test_given_points_are_read_like_x(table):
    x = table.drop(columns="growth")
    whole = GPRegressor(inference=Sparse(x[x.columns[::-1]])).condition(x, table.growth)
    assert_close(whole.predict(x).mean, GPRegressor().condition(x, table.growth).predict(x).mean)
    with pytest.raises(InputError, match='inducing lacks a column.*"site"'):
        GPRegressor(inference=Sparse(x[["dose", "day"]])).fit(x, table.growth)
