"""Regressors whose likelihood is not normal: one contract for all, and each against an independent answer."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import special, stats
from sklearn.linear_model import GammaRegressor, PoissonRegressor, TweedieRegressor
from torch.distributions import constraints

import torchmlpr
from torchmlpr import BayesLinear, FitWarning, GPRegressor, InputError, OccamEvidence, Trainer, fixed
from torchmlpr.core import Positive
from torchmlpr.evaluation.findings import standardised_residuals
from torchmlpr.likelihoods import Likelihood

ROWS = 60
X = np.random.default_rng(7).uniform(-2, 2, (ROWS, 1))
F = np.sin(1.5 * X[:, 0]) + 0.5 * X[:, 0]
SIZES = np.random.default_rng(1).integers(2, 9, ROWS).astype(float)


def drawn(name, f=F, sizes=SIZES):
    """The likelihood, targets from it, and the rows' further values."""
    rng, mean = np.random.default_rng(2), sizes * np.exp(f)
    noisy = f + 0.3 * rng.standard_normal(len(f))
    y, given = {
        "student": (f + 0.2 * rng.standard_t(3, len(f)), {}),
        "poisson": (rng.poisson(mean), {"exposure": sizes}),
        "negative_binomial": (rng.negative_binomial(4, 4 / (4 + mean)), {"exposure": sizes}),
        "binomial": (rng.binomial(np.int64(sizes), special.expit(f)), {"trials": sizes}),
        "beta": (rng.beta(20 * special.expit(f), 20 * special.expit(-f)), {}),
        "gamma": (rng.gamma(5, np.exp(f) / 5), {}),
        "tweedie": (rng.gamma(rng.poisson(2 * np.exp(f / 2)), np.exp(f / 2) / 2), {}),
        "censored": (np.maximum(noisy, -0.8), {"censored": -1.0 * (noisy < -0.8)}),
    }[name]
    return "normal" if name == "censored" else name, y.astype(float), given


NAMES = ["student", "poisson", "negative_binomial", "binomial", "beta", "gamma", "tweedie", "censored"]
MAKERS = {"gp": GPRegressor, "linear": lambda **settings: BayesLinear("polynomial(5)", **settings)}


def part(given, rows):
    return {name: values[rows] for name, values in given.items()}


def uncensored(given):
    return {name: values for name, values in given.items() if name != "censored"}


@pytest.fixture(scope="module", params=[(kind, name) for kind in MAKERS for name in NAMES], ids="-".join)
def case(request):
    likelihood, y, given = drawn(request.param[1])
    return MAKERS[request.param[0]](likelihood=likelihood).fit(X, y, **given), y, given


def test_a_fit_finds_the_function_and_predicts_possible_values(case):
    model, _, given = case
    f, prediction = model.predict(X, latent=True), model.predict(X, **uncensored(given))
    assert model.fit_result.converged and "approximate" in model.summary()
    assert ((f.mean - torch.tensor(F)) / f.stddev).square().mean() < 3 and f.stddev.mean() < 0.5
    for values in (*prediction.interval(), prediction.sample(3)):
        assert prediction.support.check(values).all()
    assert prediction.interval().upper.le(torch.tensor(given.get("trials", np.inf))).all()


def test_the_gradient_of_the_loss_is_that_of_its_value(case):
    model = copy.deepcopy(case[0])
    free = [each for each in model.parameters() if each.requires_grad]
    for each in free:
        each.detach().sub_(0.3)
    gradients = torch.autograd.grad(model.loss(), free)
    for parameter, gradient in zip(free, gradients, strict=True):
        parameter.detach().add_(1e-4)
        ahead = model.loss().item()
        parameter.detach().sub_(2e-4)
        # Where an outlier's site has been flattened, the sites are not quite at a stationary point.
        slack = 0.2 if str(model.likelihood).startswith(("student", "beta")) else 1e-4
        assert gradient.item() == pytest.approx((ahead - model.loss().item()) / 2e-4, abs=slack)
        parameter.detach().add_(1e-4)
    with pytest.raises(InputError, match="second derivatives"):
        torch.autograd.grad(model.loss(), free, create_graph=True)


def test_leaving_a_row_out_and_adding_it_again(case):
    model, y, given = case
    twin = copy.deepcopy(model).condition(X[:-1], y[:-1], **part(given, slice(-1)))
    alone, loo = twin.predict(X[-1:], **part(uncensored(given), slice(-1, None))), model.loo()[-1:]
    assert abs(alone.mean - loo.mean) < 0.03 * loo.stddev and alone.stddev.item() == pytest.approx(loo.stddev, rel=0.03)
    twin.update(X[-1:], y[-1:], **part(given, slice(-1, None)))
    assert twin.log_marginal_likelihood().item() == pytest.approx(model.log_marginal_likelihood().item(), abs=1e-6)


def test_copies_and_files_give_the_same_answers(case, tmp_path):
    model = case[0]
    model.save(tmp_path / "model.safetensors")
    before = model.predict(X[:5])
    for twin in (torchmlpr.load(tmp_path / "model.safetensors"), pickle.loads(pickle.dumps(model))):
        assert torch.equal(twin.predict(X[:5]).mean, before.mean) and twin.summary() == model.summary()
    expected = before.cdf(0.5)
    for parameter in twin.parameters():
        parameter.detach().add_(0.5)
    assert torch.equal(before.cdf(0.5), expected) and not torch.equal(twin.predict(X[:5]).cdf(0.5), expected)


def test_float32_gives_nearly_the_same(case):
    f, single = case[0].predict(X, latent=True), copy.deepcopy(case[0]).float()
    assert ((single.predict(X, latent=True).mean - f.mean) / f.stddev).abs().max() < 0.05
    assert single.predict(X[:3]).interval().upper.dtype == torch.float32


@pytest.mark.parametrize("name", NAMES)
def test_the_posterior_and_the_evidence_of_a_few_rows_are_those_of_a_brute_force_integral(name):
    """The densities themselves are checked against SciPy's elsewhere."""
    (likelihood, y, given), x = drawn(name), X[:6]
    model = GPRegressor("rbf(2, variance=1)", likelihood=likelihood, mean="zero")
    if name in ("student", "censored"):
        model.noise_variance = 0.3
    else:
        model = GPRegressor(
            "rbf(2, variance=1)",
            likelihood=likelihood + "(3)" * (name == "beta") + "(0.5)" * (name == "gamma"),
            mean="zero",
        )
    model.condition(x, y[:6], **part(given, slice(6)))
    root = np.linalg.cholesky(np.exp(-((x - x.T) ** 2) / 8) + 1e-10 * np.eye(6))
    f = torch.tensor(stats.norm.ppf(stats.qmc.Sobol(6, seed=0).random(2**16)) @ root.T)
    with torch.no_grad():
        further = {key: torch.tensor(values[:6]) for key, values in given.items()}
        logs = model.likelihood._log_factor(torch.tensor(y[:6]), f, **further).sum(1)
    mean = logs.softmax(0) @ f
    deviation, found = (logs.softmax(0) @ (f - mean).square()).sqrt(), model.predict(x, latent=True)
    assert ((found.mean - mean) / deviation).abs().max() < 0.05
    assert found.stddev.numpy() == pytest.approx(deviation.numpy(), rel=0.05)
    assert model.log_marginal_likelihood().item() == pytest.approx(logs.logsumexp(0).item() - 16 * np.log(2), abs=0.03)


@pytest.mark.parametrize("name", ["poisson", "student", "censored"])
@pytest.mark.parametrize("inference", [f"sparse({ROWS})", f"vecchia({ROWS})"])
def test_an_approximate_solver_of_full_size_is_exact(name, inference):
    likelihood, y, given = drawn(name)
    exact, other = (GPRegressor(likelihood=likelihood, inference=each) for each in ("exact", inference))
    results = []
    for model in (exact, other):
        value, f = model.condition(X, y, **given).log_marginal_likelihood(), model.predict(X[:9] + 0.1, latent=True)
        gradients = torch.autograd.grad(value, [each for each in model.parameters() if each.requires_grad])
        results.append(torch.cat([each.flatten() for each in (value, *gradients, f.mean, f.stddev, model.loo().mean)]))
    assert torch.allclose(*results, rtol=1e-4, atol=1e-4)
    losses = [model.fit(X, y, **given).loss().item() for model in (exact, other)]
    assert losses[1] == pytest.approx(losses[0], abs=0.05)


def test_the_quick_sparse_sweep_on_many_rows_is_the_plain_one(rng):
    x = rng.uniform(-2, 2, 12_000)
    model = GPRegressor(likelihood="poisson", inference="sparse(12)").condition(x, rng.poisson(np.exp(np.sin(x))))
    with_sites = model._posterior().with_sites
    (mean, variance), plain = with_sites.settled.cavity, with_sites.cavities(slice(None))
    assert ((mean - plain.mean) / variance.sqrt()).abs().max() < 0.01 and torch.allclose(
        variance, plain.variance, rtol=0.01
    )


@pytest.mark.parametrize(("frequency", "method"), [(1, "sparse"), (60, "vecchia")])
def test_auto_chooses_a_solver_for_many_rows(frequency, method, rng, monkeypatch):
    monkeypatch.setitem(torchmlpr.inference.auto._MOST_EXACT_ROWS, "cpu", 500)
    monkeypatch.setattr(torchmlpr.inference.vecchia.posterior, "_USUAL_NEIGHBOURS", 32)
    monkeypatch.setattr(torchmlpr.inference.Sparse.__init__, "__defaults__", (32,))
    x = rng.uniform(0, 3, 400)
    f = 3 + np.sin(frequency * x)
    model = GPRegressor(f"matern(lengthscale={2 / frequency})", likelihood="poisson").fit(x, rng.poisson(np.exp(f)))
    assert f'"auto" chose "{method}"' in model.summary()
    assert (model.predict(x[:50], latent=True).mean.numpy() - f[:50]).std() < 0.15


@pytest.mark.parametrize(
    ("name", "peer"),
    [
        ("poisson", PoissonRegressor),
        ("gamma", GammaRegressor),
        ("tweedie", lambda **rest: TweedieRegressor(power=1.5, **rest)),
    ],
)
def test_a_linear_model_with_a_wide_prior_is_the_maximum_likelihood_glm(name, peer, rng):
    x, sizes = rng.standard_normal((400, 2)), rng.uniform(1, 3, 400)
    _, y, given = drawn(name, 0.3 + x @ [0.5, -0.3], sizes)
    likelihood, size = name + "(fixed(1.5))" * (name == "tweedie"), given.get("exposure", np.ones(400))
    weights = BayesLinear(likelihood=likelihood, prior_variance=1e6).fit(x, y, **given).weights
    theirs = peer(alpha=0, tol=1e-9).fit(x, y / size, sample_weight=size)
    assert (np.abs(weights.mean.numpy() - np.r_[theirs.coef_, theirs.intercept_]) < 0.1 * weights.stddev.numpy()).all()
    if name == "poisson":  # Fisher's information
        design = np.c_[x, np.ones(400)]
        errors = np.linalg.inv(design.T * size * theirs.predict(x) @ design).diagonal() ** 0.5
        assert weights.stddev.numpy() == pytest.approx(errors, rel=0.01)


def test_the_gradient_of_a_prediction_includes_how_the_sites_move():
    _, y, _ = drawn("poisson", X[:, 0] / 2, 3)
    for model in (GPRegressor(likelihood="poisson"), BayesLinear(likelihood="poisson")):
        parameter = next(each for name, each in model.condition(X, y).named_parameters() if name.endswith("variance"))
        (slope,) = torch.autograd.grad(model.predict([[2.5]], differentiable=True).mean.sum(), parameter)
        means = []
        for step in (1e-3, -2e-3):
            parameter.detach().add_(step)
            means.append(model.predict([[2.5]]).mean.item())
        assert slope.item() == pytest.approx((means[0] - means[1]) / 2e-3, rel=1e-3)


@pytest.mark.parametrize("name", ["student", "gamma", "tweedie", "censored"])
@pytest.mark.parametrize("kind", MAKERS)
def test_the_answer_follows_the_units_of_the_target(kind, name):
    (likelihood, y, given), shift = drawn(name), 1e4 * (name in ("student", "censored"))
    plain, scaled = (
        MAKERS[kind](likelihood=likelihood).fit(X, each, **given).predict(X) for each in (y, shift + 1e3 * y)
    )
    assert ((scaled.mean - shift) / 1e3).numpy() == pytest.approx(plain.mean.numpy(), rel=1e-3, abs=1e-3)
    assert (scaled.stddev / 1e3).numpy() == pytest.approx(plain.stddev.numpy(), rel=1e-2)


def test_exposure_multiplies_the_mean_whatever_its_units():
    _, y, _ = drawn("poisson")
    years, days = (GPRegressor(likelihood="poisson").fit(X, y, exposure=SIZES * unit) for unit in (1, 365))
    assert days.predict(X, exposure=730).mean.numpy() == pytest.approx(2 * years.predict(X).mean.numpy(), rel=1e-6)


def test_several_outputs_share_a_kernel():
    y = np.c_[drawn("poisson")[1], drawn("poisson", 2 - F / 2)[1]]
    model = GPRegressor(likelihood="poisson").fit(X, y, exposure=SIZES)
    assert (model.predict(X, latent=True).mean.numpy() - np.c_[F, 2 - F / 2]).std(0).max() < 0.15
    assert model.loo().interval().lower.shape == model.posterior(X).sample().shape == (ROWS, 2)


@pytest.mark.parametrize("size", [10, 1e6])
def test_student_noise_ignores_gross_outliers(size, rng):
    y = F + 0.1 * rng.standard_normal(ROWS)
    clean, y[:5] = GPRegressor().fit(X[5:], y[5:]), size * np.array([1, -1, 2, 1, 3])
    errors = [(each.predict(X).mean.numpy() - F).std() for each in (clean, GPRegressor(likelihood="student").fit(X, y))]
    assert errors[1] < 1.5 * errors[0]


def test_censored_times_give_survival_curves(rng):
    x = rng.uniform(0, 2, 200)
    times, stops = np.exp(x + 0.5 * rng.standard_normal(200)), rng.uniform(1, 5, 200)
    model = GPRegressor(target_transform="log").fit(x, np.minimum(times, stops), censored=times > stops)
    survival = 1 - model.predict([0.5, 1.5]).cdf([[2.0, 2.0], [4.0, 4.0]])
    assert survival.numpy() == pytest.approx(stats.norm.sf(np.log([[2], [4]]), [0.5, 1.5], 0.5), abs=0.07)
    # A censored row has a probability, which the units of y do not change.
    days = GPRegressor(target_transform="log").fit(x, 7 * np.minimum(times, stops), censored=times > stops)
    gap = model.log_marginal_likelihood() - days.log_marginal_likelihood()
    assert gap.item() == pytest.approx((times <= stops).sum() * np.log(7), abs=1e-3)


@pytest.mark.parametrize("likelihood", ["normal", "student(fixed(8))"])
def test_varying_noise_follows_the_truth(likelihood, rng, tmp_path):
    x = rng.uniform(-2, 2, 120)
    y, new = np.sin(2 * x) + 0.2 * np.exp(0.8 * x) * rng.standard_normal(120), np.array([-1.5, 0, 1.5])
    GPRegressor(likelihood=likelihood, noise="varying").fit(x, y).save(tmp_path / "model.safetensors")
    model = torchmlpr.load(tmp_path / "model.safetensors")
    assert model.predict(new).stddev.numpy() == pytest.approx(0.2 * np.exp(0.8 * new), rel=0.35)
    assert ((model.loo().cdf(y) - 0.5).abs() < 0.475)[x > 1].double().mean() > 0.88
    assert "varying noise" in model.summary()


def test_varying_noise_falls_back_to_the_plain_fit(rng):
    y = F + 0.2 * rng.standard_normal(ROWS)
    plain, model = GPRegressor().fit(X, y), GPRegressor(noise="varying").fit(X, y)
    assert model.hyperparameters() == plain.hyperparameters() and "taken to be constant" in model.summary()
    assert torch.equal(model.predict(X).stddev, plain.predict(X).stddev)


class Geometric(Likelihood):
    def log_prob(self, y, f):
        return torch.distributions.Geometric(logits=-f, validate_args=False).log_prob(y)

    def sample(self, f):
        return torch.distributions.Geometric(logits=-f).sample()


class Laplace(Likelihood):
    width = Positive()

    def log_prob(self, y, f):
        return -(y - f).abs() / self.width - (2 * self.width).log()

    def sample(self, f):
        return torch.distributions.Laplace(f, self.width).sample()


@pytest.mark.parametrize("kind", MAKERS)
def test_a_likelihood_of_ones_own_needs_only_a_density_and_draws(kind, tmp_path):
    y, new = drawn("negative_binomial")[1], X[:3]
    own, known = (MAKERS[kind](likelihood=each).fit(X, y) for each in (Geometric(), "negative_binomial(fixed(1))"))
    ours, theirs = own.predict(new), known.predict(new)
    assert ours.support is constraints.nonnegative_integer
    for name in ("mean", "median"):
        assert getattr(ours, name).numpy() == pytest.approx(getattr(theirs, name).numpy(), rel=0.1, abs=1)
    for name in ("log_prob", "cdf", "crps"):
        assert getattr(ours, name)(y[:3]).numpy() == pytest.approx(getattr(theirs, name)(y[:3]).numpy(), rel=0.1)
    own.save(tmp_path / "own.safetensors")
    loaded = torchmlpr.load(tmp_path / "own.safetensors", modules={"likelihood": Geometric()})
    assert torch.equal(loaded.predict(new).mean, ours.mean)
    with pytest.raises(InputError, match="Geometric to define cdf"):
        own.fit(X, y, censored=y > 20)


def test_a_likelihood_of_ones_own_learns_its_hyperparameters_in_any_units(rng):
    model = GPRegressor(likelihood=Laplace()).fit(X, 5000 + 100 * (F + rng.laplace(0, 0.2, ROWS)))
    assert model.hyperparameters()["width"] == pytest.approx(20, rel=0.3)
    assert (model.predict(X).mean.numpy() - 5000 - 100 * F).std() < 10


def test_the_evidence_prefers_the_likelihood_that_made_the_data():
    y = np.random.default_rng(0).negative_binomial(1, 1 / (1 + np.exp(2 + X[:, 0])))
    models = {name: BayesLinear(likelihood=name) for name in ("poisson", "negative_binomial")}
    occam = OccamEvidence(models | {"gp": GPRegressor(likelihood="negative_binomial")}, method="laplace").fit(X, y)
    assert occam.best != "poisson" and "rests on a Gaussian approximation" in occam.summary()
    with pytest.raises(InputError, match="a probability and .* a density"):
        OccamEvidence(models | {"plain": GPRegressor()})


def test_a_kernel_search_and_a_forecast_of_counts(rng):
    x = np.arange(96.0)
    model = GPRegressor("auto(max_fits=4)", likelihood="poisson").fit(x, rng.poisson(np.exp(2 + np.sin(x * np.pi / 6))))
    assert "periodic" in str(model.kernel)
    assert model.forecast([99.0, 105.0]).mean.numpy() == pytest.approx(np.exp([3, 1]), rel=0.3)


@pytest.mark.parametrize("kind", MAKERS)
@pytest.mark.parametrize(
    ("likelihood", "cell", "given", "message"),
    [
        ("poisson", -1, {}, 'needs counts.*row 7 of "claims" is -1'),
        ("negative_binomial", 2.5, {}, 'whole numbers.*row 7 of "claims" is 2.5'),
        ("beta", 1.2, {}, 'shares from 0 to 1.*row 7 of "claims" is 1.2'),
        ("gamma", 0, {}, "use tweedie.*row 7"),
        ("tweedie", -2, {}, "from 0 up.*row 7"),
        ("binomial", 5, {"trials": 4}, r"no more successes than trials \(4\).*row 7"),
        ("binomial", 2, {}, "no trials were given.*row 7"),
        ("binomial", 1, {"trials": 1.5}, "trials, row 0 is 1.5"),
        ("poisson", 1, {"exposure": np.arange(ROWS)}, "exposure, row 0 is 0"),
        ("poisson", 1, {"exposure": [1, 2]}, r"exposure has shape \(2,\)"),
        ("poisson", 1, {"trials": 3}, 'takes no trials.*likelihood="binomial"'),
        ("poisson", 1, {"y_variance": 1}, "takes no y_variance"),
        ("normal", 1, {"exposure": 3}, 'takes no exposure.*likelihood="poisson"'),
        ("normal", 1, {"censored": 2}, "censored, row 0 is 2"),
    ],
)
def test_an_impossible_row_is_named(kind, likelihood, cell, given, message):
    y = pd.Series(np.where(np.arange(ROWS) == 7, cell, 1.0), name="claims")
    with pytest.raises(InputError, match=message):
        MAKERS[kind](likelihood=likelihood).fit(X, y, **given)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: GPRegressor(likelihood="poisson", noise_variance=1), "has no noise_variance"),
        (lambda: GPRegressor(likelihood="poisson", noise="varying"), "needs normal or Student noise"),
        (lambda: GPRegressor(likelihood="gamma", target_transform="log"), "goes only with"),
        (lambda: GPRegressor(noise="uneven"), "no choice of noise"),
        (lambda: BayesLinear(likelihood="poisson", estimate="ml"), 'needs estimate="bayes"'),
        (lambda: BayesLinear(keep_data=False).fit(X, F, censored=F > 1), "keep_data must be True"),
        (lambda: BayesLinear(likelihood="student").fit(X, np.c_[F, F]), "takes one target"),
        (lambda: BayesLinear(likelihood="student").update(X, F, forgetting=0.9), "forgetting needs normal noise"),
        (lambda: GPRegressor(likelihood="poisson").condition(X, SIZES, exposure=2).update(X, SIZES), "for both"),
        (lambda: GPRegressor(noise_variance=fixed(0)).fit(X, F, censored=F > 1), "positive noise_variance"),
    ],
)
def test_settings_that_do_not_go_together_are_refused(make, message):
    with pytest.raises(InputError, match=message):
        make()


@pytest.mark.parametrize("kind", MAKERS)
@pytest.mark.parametrize("likelihood", ["poisson", "negative_binomial", "binomial", "tweedie", "beta"])
def test_targets_that_are_all_zero_give_finite_answers(kind, likelihood):
    with pytest.warns(FitWarning) as caught:
        prediction = MAKERS[kind](likelihood=likelihood).fit(X, np.zeros(ROWS)).predict(X[:4])
    assert ["never varies" in str(each.message) for each in caught] == [True]
    assert (
        (prediction.mean < 0.1).all() and prediction.log_prob(1).isfinite().all() and prediction.stddev.isfinite().all()
    )


@pytest.mark.parametrize("kind", MAKERS)
def test_rows_that_are_all_censored_give_a_warning_and_finite_answers(kind):
    with pytest.warns(FitWarning) as caught:
        prediction = MAKERS[kind]().fit(X, F, censored=1).predict(X)
    assert any("All 60 rows are censored" in str(each.message) for each in caught)
    assert (prediction.mean.numpy() > F).all() and prediction.stddev.isfinite().all()


def test_a_group_of_zeros_under_a_wide_prior_gets_a_warning_and_a_useful_interval():
    x, y = pd.DataFrame({"site": ["north", "south"] * 20}), np.tile([0, 3, 0, 5], 10)
    with pytest.warns(FitWarning, match="predicted means are far above the targets"):
        prediction = BayesLinear(likelihood="poisson", prior_variance=1e4).fit(x, y).predict(x[:2])
    assert prediction.median.tolist() == [0, 4] and prediction.stddev.isfinite().all()


@pytest.mark.parametrize("kind", MAKERS)
def test_counts_that_vary_more_than_poisson_counts_get_a_warning(kind, rng):
    x = np.arange(100) % 5
    with pytest.warns(FitWarning, match='times the variance.*likelihood="negative_binomial"'):
        MAKERS[kind](likelihood="poisson").fit(x, rng.negative_binomial(4, 4 / (4 + np.exp(2 + x / 2))))


@pytest.mark.parametrize("kind", MAKERS)
def test_a_limit_that_says_nothing_changes_nothing(kind, rng):
    y, is_cut = F + 0.2 * rng.standard_normal(ROWS), np.arange(ROWS) % 5 == 0
    without = MAKERS[kind]().fit(X[~is_cut], y[~is_cut]).predict(X)
    for side in (-1, 1):
        prediction = MAKERS[kind]().fit(X, np.where(is_cut, -side * 1e6, y), censored=side * is_cut).predict(X)
        assert ((prediction.mean - without.mean) / without.stddev).abs().max() < 0.15


def test_a_limit_far_beyond_the_other_rows_still_counts():
    y, is_cut = np.r_[5000, np.full(9, 5)], np.arange(10) == 0
    model = BayesLinear(likelihood="poisson", prior_variance=100).condition(np.zeros(10), y, censored=is_cut)
    assert model.predict([0]).mean.item() == pytest.approx(y.mean(), rel=0.01)


@pytest.mark.filterwarnings("ignore:The predicted means are far above")
@pytest.mark.parametrize("likelihood", ["tweedie", "negative_binomial"])
def test_a_very_uncertain_mean_still_has_quantiles(likelihood):
    x, y = np.arange(40) % 2, np.tile([3, 0, 5, 0, 0, 0, 9, 0], 5)
    prediction = BayesLinear(likelihood=likelihood, prior_variance=1e5).fit(x, y).predict([1])
    assert prediction.median.item() == 0 and 0.9 < prediction.cdf(0).item() <= 1


def test_a_likelihood_of_ones_own_may_use_distributions_that_check_their_arguments():
    class Shares(Likelihood):
        precision = Positive()

        def log_prob(self, y, f):
            return torch.distributions.Beta(self.precision * f.sigmoid(), self.precision * (1 - f.sigmoid())).log_prob(
                y
            )

    own, known = (GPRegressor(likelihood=each).fit(X, drawn("beta")[1]) for each in (Shares(), "beta"))
    assert (own.predict(X, latent=True).mean - known.predict(X, latent=True).mean).abs().max() < 0.05
    assert torch.distributions.Distribution._validate_args


def test_shares_of_exactly_zero_are_read_as_rounded():
    y = drawn("beta", 2 * F - 2)[1].round(2)
    model = GPRegressor(likelihood="beta").fit(X, y)
    assert (y == 0).any() and "read as within 0.005" in model.summary()
    prediction = model.predict(X[y == 0])
    assert prediction.log_prob(0).exp().numpy() == pytest.approx(prediction.cdf(0.005).numpy(), rel=1e-4)
    mirrored = GPRegressor(likelihood="beta").fit(X, 1 - y)
    for each, truth in ((model, y), (mirrored, 1 - y)):
        assert torchmlpr.evaluation.score(each.loo(), truth)["coverage"].value > 0.88
        assert standardised_residuals(each.loo(), torch.tensor(truth)).abs().max() < 4


def test_another_optimiser_reaches_the_same_optimum():
    _, y, given = drawn("poisson")
    best = GPRegressor(likelihood="poisson").fit(X, y, **given).loss().item()
    model = GPRegressor(likelihood="poisson").fit(X, y, **given, trainer=Trainer("lbfgs"))
    assert model.loss().item() == pytest.approx(best, abs=0.02)


@pytest.mark.parametrize(
    ("y", "setting", "warns"),
    [
        (drawn("poisson", F - 1)[1], 'likelihood="negative_binomial"', True),
        (drawn("beta", 3 * F)[1], 'likelihood="beta"', True),
        (drawn("tweedie", 2 * F - 2)[1], 'likelihood="tweedie"', True),
        (1.0 * (F > 0), "GPClassifier", True),
        (F + 0.1 * np.sin(1e3 * F) + 5 * (np.arange(ROWS) == 3), 'likelihood="student"', True),
        (F + 0.1 * np.sin(1e3 * F), None, False),
    ],
)
def test_the_plain_gp_names_the_setting_that_suits_the_target(y, setting, warns, recwarn):
    notes = [note for note in GPRegressor().fit(X, y).fit_result.notes if "likelihood=" in note.message]
    assert [setting in note.message for note in notes] == [True] * bool(setting)
    assert any("likelihood=" in str(each.message) for each in recwarn) == warns


def test_the_plain_gp_notices_uneven_noise(rng):
    x = pd.DataFrame({"age": rng.uniform(0, 3, 200), "dose": rng.uniform(0, 3, 200)})
    with pytest.warns(FitWarning, match='larger at some values of "dose".*noise="varying"'):
        GPRegressor().fit(x, np.sin(2 * x.age) + 0.02 * np.exp(x.dose) * rng.standard_normal(200))
