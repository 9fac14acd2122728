import copy
import pickle
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy import special, stats
from torch.distributions import Bernoulli, Beta, Gamma, MultivariateNormal, Normal, Uniform

from torchmlpr import (
    GPLVM,
    PPCA,
    BayesLinear,
    BayesLogistic,
    Callback,
    FitWarning,
    Gaussian,
    GPRegressor,
    InputError,
    OccamEvidence,
    Trainer,
    fixed,
    load,
    plots,
)
from torchmlpr.evidence import Hypothesis, estimators, grid_inputs
from torchmlpr.evidence.estimate import LogEvidence
from torchmlpr.evidence.integrand import Integrand
from torchmlpr.kernels import RBF, Deep

TOSSES = np.array([1.0] * 14 + [0.0] * 3)


def coin(p, x, y):
    return y.sum() * p.log() + (1 - y).sum() * (-p).log1p()


def regression(w, x, y):
    return Normal(w @ x.T, 0.3).log_prob(y)


def row(model, x, y, **settings):
    return OccamEvidence({"m": model}, **settings).fit(x, y).table().iloc[0]


def assert_right(found, truth, largest_error):
    assert found.reliable
    assert 0 < found.standard_error < largest_error
    assert abs(found.log_evidence - truth) < 3.5 * found.standard_error


@pytest.mark.parametrize("method", ["auto", "importance", "smc", "monte_carlo"])
def test_each_sampler_finds_a_coins_evidence(method):
    found = row(Hypothesis(coin, prior=Beta(2.0, 2.0)), None, TOSSES, method=method)
    assert_right(found, special.betaln(16, 5) - special.betaln(2, 2), 0.05)
    assert found.best_fit == pytest.approx(14 * np.log(16 / 21) + 3 * np.log(5 / 21), abs=0.01)


@pytest.mark.parametrize(("method", "columns"), [("laplace", 6), ("quadrature", 3), ("auto", 20), ("smc", 6)])
def test_linear_regression_has_its_closed_form(method, columns, rng):
    x = rng.standard_normal((25, columns)) + rng.standard_normal((25, 1))
    y = x @ rng.standard_normal(columns) + 0.3 * rng.standard_normal(25)
    truth = stats.multivariate_normal(cov=x @ x.T + 0.09 * np.eye(25)).logpdf(y)
    prior = (MultivariateNormal if columns == 6 else Gaussian)(torch.zeros(columns), torch.eye(columns))
    found = row(SimpleNamespace(log_likelihood=regression, prior=prior), x, y, method=method)
    assert found.log_evidence == pytest.approx(truth, abs=1e-3 if method in ("laplace", "quadrature") else 0.12)
    closed = row(BayesLinear(prior_variance=1, noise_variance=fixed(0.09), intercept=False), x, y, method=method)
    assert (closed.method, closed.standard_error, closed.log_evidence) == ("closed form", 0, pytest.approx(truth))


def test_two_far_modes_are_both_counted(rng):
    def either(theta, x, y):
        plain, flipped = (Normal(sign * theta, 0.05).log_prob(y).sum(1) for sign in (1, -1))
        return torch.logaddexp(plain + np.log(0.7), flipped + np.log(0.3))

    y = rng.standard_normal(5)
    found = row(Hypothesis(either, prior=Normal(torch.zeros(5), 1)), None, y)
    assert_right(found, stats.norm(0, 1.0025**0.5).logpdf(y).sum(), 0.02)


def test_a_likelihood_with_walls_and_no_gradient():
    def uniform(width, x, y):
        return np.where(width.numpy() >= y.numpy().max(), -len(y) * np.log(width.numpy()), -np.inf)

    model = Hypothesis(uniform, prior=Uniform(0.0, 10.0))
    assert_right(row(model, None, [1.0, 2.5, 3.0]), np.log((3.0**-2 - 10.0**-2) / 20), 0.03)
    with pytest.raises(InputError, match="autograd"):
        row(model, None, [1.0], method="laplace")


def test_poor_estimates_say_so_and_the_default_moves_to_tempering(monkeypatch):
    counts = np.arange(8.0) * 20
    model = Hypothesis(lambda r, x, y: y * r.log() - r - (y + 1).lgamma(), prior=Gamma(torch.ones(8), 0.02))
    with pytest.warns(FitWarning, match='"m" is unreliable'):
        assert not row(model, None, counts, method="monte_carlo").reliable
    with pytest.warns(FitWarning, match="far from Gaussian"):
        OccamEvidence(method="laplace").fit(grid_inputs(), np.ones(9))
    monkeypatch.setattr(
        estimators, "importance", lambda *_: LogEvidence(0.0, 0.2, "importance", "poor", ((9, 0.0, 0.2),))
    )
    found = row(model, None, counts)
    assert found.method == "smc"
    assert_right(found, stats.nbinom(1, 0.02 / 1.02).logpmf(counts).sum(), 0.05)


def test_the_table_for_a_labeling_of_the_grid():
    occam = OccamEvidence().fit(grid_inputs(), ["x"] * 9)
    table, known = occam.table(), np.array([0.107527, 1 / 512, 5.254e-5, 1.485e-6])
    assert table.index.tolist() == ["M3", "M0", "M1", "M2"]
    assert_allclose(table.log_evidence, np.log(known), atol=0.03)
    assert_allclose(table.probability, known / known.sum(), rtol=0.04)
    assert_allclose(table.best_fit + table.log_occam_factor, table.log_evidence)
    assert table.parameters.tolist() == [3, 0, 1, 2]
    assert occam.log_marginal_likelihood().item() == pytest.approx(np.log(known.mean()), abs=0.03)
    assert occam.verdict.startswith("The data favour M3 (98.")


Z = np.linspace(-6, 6, 121)
WEIGHTS = stats.norm.logpdf(Z) + np.log(0.1)


def over_two_variances(signal, level, y, typical):
    """The stated priors on a grid, for y ~ N(ȳ, v · signal + level + noise)."""
    totals, (values, vectors) = [], np.linalg.eigh(signal)
    ones, residual = vectors.sum(0), (y - y.mean()) @ vectors
    for variance in typical * np.exp(3 * Z):
        d = variance * values.clip(0) + 0.1 * y.var() * np.exp(4 * Z)[:, None]
        gain = 1 + level * (ones**2 / d).sum(1)
        squares = (residual**2 / d).sum(1) - level * (ones * residual / d).sum(1) ** 2 / gain
        totals.append(-0.5 * (squares + np.log(2 * np.pi * d).sum(1) + np.log(gain)) + WEIGHTS)
    return special.logsumexp(np.array(totals) + WEIGHTS[:, None])


@pytest.fixture(scope="module")
def weighed():
    generator = np.random.default_rng(0)
    x = generator.uniform(0, 6, 18)
    y = np.sin(x) + 0.2 * generator.standard_normal(18)
    return x, y, OccamEvidence({"a.b $x$": GPRegressor("rbf"), "line": BayesLinear()}, draws=500).fit(x, y)


def test_hyperparameters_are_integrated_under_the_stated_priors(weighed):
    x, y, occam = weighed
    table, z = occam.table(), (x - x.mean()) / x.std()
    signals = (np.exp(-0.5 * ((z[:, None] - z) / np.exp(2 * step)) ** 2) for step in Z[30:-30])
    smooth = special.logsumexp([over_two_variances(k, 100 * y.var(), y, y.var()) for k in signals] + WEIGHTS[30:-30])
    assert_right(table.iloc[0], smooth, 0.05)
    assert_right(table.loc["line"], over_two_variances(np.outer(z, z), 100 * y.var(), y, y.var()), 0.04)
    assert table.integrated_out.iloc[0] == "the function and its level exactly; noise_variance, lengthscale, variance"
    assert_allclose(occam.models[occam.best].predict(x).mean, GPRegressor("rbf").fit(x, y).predict(x).mean)


def test_units_and_starting_values_do_not_move_the_evidence(weighed):
    x, y, occam = weighed
    models = {"a.b $x$": GPRegressor(RBF(lengthscale=30.0)), "line": BayesLinear()}
    moved = OccamEvidence(models, draws=300).condition(1.7e9 + 60 * x, 1e-9 * y)
    assert_allclose(moved.table().log_evidence + 18 * np.log(1e-9), occam.table().log_evidence, atol=0.12)
    assert models["a.b $x$"].kernel.lengthscale.item() == pytest.approx(30)


def test_a_learned_prior_of_a_logistic_model_is_integrated_out(rng):
    x = rng.standard_normal(15)
    y = np.sign(x + rng.standard_normal(15))
    slopes, levels = np.sinh(np.linspace(-14, 14, 701)) / 100, np.linspace(-25, 25, 251)
    density = special.logsumexp(stats.norm(0, 2 * np.exp(1.5 * Z)).logpdf(slopes[:, None]) + WEIGHTS, 1)
    logits = slopes[:, None, None] * (x - x.mean()) / x.std() + levels[:, None]
    joint = special.log_expit(y * logits).sum(2) + (density + np.log(np.gradient(slopes)))[:, None]
    truth = special.logsumexp(joint + stats.norm(0, 5).logpdf(levels)) + np.log(0.2)
    for method in ("auto", "monte_carlo"):
        assert_right(row(BayesLogistic(), x, y, method=method), truth, 0.03)


def test_it_survives_every_kind_of_copy(weighed, tmp_path):
    x, _, occam = weighed
    occam.save(tmp_path / "model")
    for twin in (load(tmp_path / "model"), copy.deepcopy(occam), pickle.loads(pickle.dumps(occam))):
        assert twin.table().equals(occam.table())
        assert twin.summary() == occam.summary()
        assert torch.equal(twin.models[twin.best].predict(x).mean, occam.models[occam.best].predict(x).mean)
    assert plots.evidence(occam).axes[0].get_yticklabels()[0].get_text() == r"a.b \$x\$"
    assert len(plots.running_estimates(occam).axes) == 2


def test_own_models_are_seeded_saved_and_supplied_on_loading(tmp_path):
    fair = Hypothesis(lambda _, x, y: y.new_full((len(_),), -len(y) * np.log(2)), prior=None)
    models, state = {"fair": fair, "bent": Hypothesis(coin, prior=Uniform(0.0, 1.0))}, torch.get_rng_state()
    first, again, other = (OccamEvidence(models).fit(None, TOSSES, trainer=Trainer(seed=s)) for s in (1, 1, 2))
    assert torch.equal(state, torch.get_rng_state())
    assert first.table().equals(again.table())
    assert not first.table().equals(other.table())
    assert first.table().probability["fair"] == pytest.approx(1 / (1 + 2**17 * special.beta(15, 4)), rel=0.02)
    first.save(tmp_path / "model")
    with pytest.raises(InputError, match="models.fair"):
        load(tmp_path / "model")
    supplied = {f"models.{name}": model for name, model in models.items()}
    assert load(tmp_path / "model", modules=supplied).table().equals(first.table())


def test_an_interrupted_fit_loses_nothing():
    class Interrupt(Callback):
        def on_step(self, state):
            raise KeyboardInterrupt

    occam = OccamEvidence(draws=1000).fit(grid_inputs(), np.ones(9))
    before = occam.table(), occam.models["M3"].weights.mean
    with pytest.raises(KeyboardInterrupt):
        occam.fit(grid_inputs(), -np.ones(9), trainer=Trainer(callbacks=[Interrupt()]))
    assert occam.table().equals(before[0])
    assert torch.equal(occam.models["M3"].weights.mean, before[1])


class Bounded(GPRegressor):
    def _likelihood_kind(self):
        return "bound"


@pytest.mark.parametrize(
    ("models", "message"),
    [
        (lambda: [BayesLinear()], "must be a dict"),
        (lambda: {"a": BayesLinear(), "b": BayesLogistic()}, "cannot be compared"),
        (lambda: {"a": BayesLinear(estimate="ml")}, '"a".*Gaussian prior'),
        (lambda: {"a": GPLVM()}, "optimised latents|bound"),
        (lambda: {"a": PPCA()}, "no prior"),
        (lambda: {"a": Bounded()}, "lower bound"),
        (lambda: {"a": GPRegressor(repeats="drop")}, "4 of the 5 rows"),
        (lambda: {"a": GPRegressor(Deep(torch.nn.Linear(1, 1)))}, "network"),
        (lambda: {"a": BayesLogistic(prior_mean=1)}, "with more classes it must be 0"),
        (lambda: {"a": object()}, "log_likelihood"),
        (lambda: {"a": Hypothesis(coin, prior=Bernoulli(0.5))}, "continuous"),
        (lambda: {"a": Hypothesis(coin, prior=Normal(0.0, 1.0))}, "NaN for"),
        (lambda: {"a": Hypothesis(lambda p, x, y: p.sum(), prior=Normal(0.0, 1.0))}, "shape"),
        (lambda: {"a": Hypothesis(lambda p, x, y: p - np.inf, prior=Normal(0.0, 1.0))}, "any probability"),
    ],
)
def test_what_has_no_comparable_evidence_is_refused(models, message):
    with pytest.raises(InputError, match=message):
        OccamEvidence(models()).fit([0, 1, 2, 3, 3], [0, 1, 1, 2, 2])


def test_bad_settings_are_named():
    with pytest.raises(InputError, match='"quadrature"'):
        OccamEvidence(method="quadratur")
    with pytest.raises(InputError, match="up to 3 parameters"):
        row(Hypothesis(regression, prior=Normal(torch.zeros(4), 1)), np.eye(4), np.ones(4), method="quadrature")
    with pytest.raises(InputError, match="no data yet"):
        OccamEvidence().table()


@pytest.mark.parametrize(("x", "y"), [([1.0], [2.0]), (np.c_[np.arange(6.0), np.ones(6)], np.full(6, 3.0))])
@pytest.mark.filterwarnings("ignore:.*unreliable")
def test_degenerate_data_get_finite_evidences(x, y):
    table = OccamEvidence({"gp": GPRegressor(), "line": BayesLinear()}, method="laplace").fit(x, y).table()
    assert np.isfinite(table.log_evidence).all()
    assert table.probability.sum() == pytest.approx(1)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_the_gpu_gives_what_the_cpu_does(wave):
    def results(device):
        (x, y), trainer = wave, Trainer(device=device)
        numbers = OccamEvidence({"gp": GPRegressor("auto(4)"), "line": BayesLinear()}).fit(x, y, trainer=trainer)
        labels = OccamEvidence({"logistic": BayesLogistic()}).fit(x, y > 0, trainer=trainer)
        grid = OccamEvidence().over_labelings(grid_inputs(), device=device)
        return np.r_[numbers.table().log_evidence, labels.table().log_evidence, grid.log_evidence[:, 7]]

    assert_allclose(results("cuda"), results("cpu"), atol=0.1)


@pytest.mark.parametrize(
    ("method", "phase"), [("monte_carlo", "sampling"), ("smc", "one move"), ("quadrature", "grid")]
)
def test_an_estimate_reports_its_progress_while_a_likelihood_is_under_way(method, phase, stderr, monkeypatch):
    stream, counted, lines = stderr(), Integrand.counted_likelihood, []

    def slow(integrand, u, work):
        values = counted(integrand, u, work)
        lines.append(lines[0] if lines else stream.wait_for(f"{len(u):,} of"))
        return values

    monkeypatch.setattr(Integrand, "counted_likelihood", slow)
    model = BayesLogistic(prior_variance=1.0)
    OccamEvidence({"line": model}, method=method, draws=2000).fit([0.0, 1, 2, 3], [-1, 1, -1, 1])
    assert f'Weighing the models > "line" (1 of 1) > {phase}' in lines[0] and " left" in lines[0]
