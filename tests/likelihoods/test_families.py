"""Each likelihood, and its prediction under an uncertain f, against SciPy's distributions and brute-force integrals."""

import copy
import pickle

import numpy as np
import pytest
import torch
from scipy import special, stats

from torchmlpr import InputError, likelihoods
from torchmlpr.core.prediction import NormalPrediction
from torchmlpr.likelihoods.names import NAMED, read_likelihood


class CompoundPoisson:
    """The Tweedie distribution, as the plain sum over the number of amounts."""

    def __init__(self, mean, dispersion, power):
        self.count, self.shape = mean ** (2 - power) / dispersion / (2 - power), (2 - power) / (power - 1)
        self.size, self.n = dispersion * (power - 1) * mean ** (power - 1), np.arange(1, 120)[:, None]
        self.mean, self.var = lambda: mean, lambda: dispersion * mean**power
        self.weights = stats.poisson.pmf(self.n, self.count)

    def pdf(self, y):
        amounts = stats.gamma.pdf(y, self.n * self.shape, scale=self.size)
        return (self.weights * amounts).sum(0) if y else np.exp(-self.count)

    def cdf(self, y):
        return np.exp(-self.count) + (self.weights * special.gammainc(self.n * self.shape, y / self.size)).sum(0)


# The likelihood, each row's further values, the same distribution given f, and some values of y.
CASES = {
    "normal": ("normal(0.09)", {}, lambda f: stats.norm(f, 0.3), [-2.0, 0.4]),
    "student": ("student(3, noise_variance=0.01)", {}, lambda f: stats.t(3, f, 0.1), [-9.0, 0.4, 3.0]),
    "poisson": ("poisson", {"exposure": 2.5}, lambda f: stats.poisson(2.5 * np.exp(f)), [0.0, 3.0, 40.0]),
    "negative_binomial": (
        "negative_binomial(0.5)",
        {"exposure": 2.5},
        lambda f: stats.nbinom(2, 2 / (2 + 2.5 * np.exp(f))),
        [0.0, 3.0, 40.0],
    ),
    "binomial": ("binomial", {"trials": 12.0}, lambda f: stats.binom(12, special.expit(f)), [0.0, 5.0, 12.0]),
    "beta": ("beta(9)", {}, lambda f: stats.beta(9 * special.expit(f), 9 * special.expit(-f)), [0.01, 0.6, 0.99]),
    "gamma": ("gamma(0.4)", {"exposure": 2.5}, lambda f: stats.gamma(2.5, scale=np.exp(f)), [0.05, 3.0, 40.0]),
    "tweedie": (
        "tweedie(1.4, scale=2)",
        {"exposure": 2.5},
        lambda f: CompoundPoisson(2.5 * np.exp(f), 2**0.6 * 2.5**-0.4, 1.4),
        [0.0, 0.3, 3.0, 20.0],
    ),
}
MEAN, DEVIATION = 0.3, 0.7
Z = np.linspace(-8, 8, 1601)
F, WEIGHTS = MEAN + DEVIATION * Z, special.softmax(-(Z**2) / 2)
each_case = pytest.mark.parametrize("name", CASES)


def tensor(values):
    return torch.tensor(values, dtype=torch.float64)


def density(distribution, y):
    return distribution.pmf(y) if hasattr(distribution, "pmf") else distribution.pdf(y)


def predicted(name, mean=MEAN, deviation=DEVIATION):
    text, given, *_ = CASES[name]
    f = NormalPrediction(mean if torch.is_tensor(mean) else tensor([mean]), tensor([deviation**2]))
    return read_likelihood(text)._snapshot("cpu")._predict(f, **{key: tensor([each]) for key, each in given.items()})


def test_every_built_in_likelihood_has_a_case():
    assert set(CASES) == set(NAMED)
    assert {each.__name__ for each in NAMED.values()} == set(likelihoods.__all__) - {"Likelihood"}


@each_case
def test_the_density_and_the_distribution_function_given_f(name):
    (text, given, textbook, values), f = CASES[name], np.array([-1.0, 0.2, 1.5])
    likelihood, given = read_likelihood(text), {key: tensor(each) for key, each in given.items()}
    for y in values:
        found = likelihood.log_prob(tensor(y), tensor(f), **given).exp().detach()
        assert found.numpy() == pytest.approx(density(textbook(f), y), rel=1e-8, abs=0)
        assert likelihood.cdf(tensor(y), tensor(f), **given).detach().numpy() == pytest.approx(textbook(f).cdf(y))


@each_case
def test_a_prediction_is_the_likelihood_averaged_over_f(name):
    prediction, textbook = predicted(name), CASES[name][2](F)
    mean = WEIGHTS @ textbook.mean()
    assert prediction.mean.item() == pytest.approx(mean)
    assert prediction.variance.item() == pytest.approx(WEIGHTS @ (textbook.var() + textbook.mean() ** 2) - mean**2)
    for y in CASES[name][3]:
        assert prediction.log_prob(y).item() == pytest.approx(np.log(WEIGHTS @ density(textbook, y)), abs=1e-5)
        assert prediction.cdf(y).item() == pytest.approx(WEIGHTS @ textbook.cdf(y), abs=1e-6)


@each_case
def test_a_censored_value_has_the_probability_of_its_side(name):
    prediction, textbook = predicted(name), CASES[name][2](F)
    for y in CASES[name][3]:
        at_most = WEIGHTS @ textbook.cdf(y)
        is_atom = prediction.support.is_discrete or y == 0
        at_least = 1 - at_most + is_atom * WEIGHTS @ density(textbook, y)
        found = [prediction._log_tail(tensor([y]), tensor([side])).exp().item() for side in (-1.0, 1.0)]
        assert found == pytest.approx([at_most, at_least], rel=1e-4)


@each_case
def test_quantiles_invert_the_distribution_function(name):
    prediction, levels = predicted(name), tensor([0.001, 0.025, 0.3, 0.5, 0.975, 0.999])
    found = prediction.quantile(levels)
    assert prediction.support.check(found).all()
    reached = prediction.cdf(found)[:, 0]
    if prediction.support.is_discrete:
        assert (reached >= levels).all() and (prediction.cdf(found - 1)[:, 0] < levels).all()
    else:
        assert reached.numpy() == pytest.approx(levels.clamp_min(prediction.cdf(0.0) * (name == "tweedie")), abs=1e-8)


@each_case
@pytest.mark.parametrize(("mean", "deviation"), [(MEAN, DEVIATION), (4.0, 0.05), (-2.0, 1.3)])
def test_the_crps_and_the_moments_agree_with_draws(name, mean, deviation):
    prediction, count = predicted(name, mean, deviation), 400_000
    draws = prediction.sample(count, generator=torch.Generator().manual_seed(0))[:, 0].sort().values
    assert prediction.support.check(draws).all()
    assert abs(draws.mean() - prediction.mean) < 4 * prediction.stddev / count**0.5
    spread = (draws * torch.linspace(-1, 1, count)).mean()  # half the mean distance between two draws
    for y in draws[[count // 100, count // 2, -count // 1000]].tolist():
        assert prediction.crps(y).item() == pytest.approx(float((draws - y).abs().mean() - spread), rel=0.02)


@pytest.mark.parametrize("name", ["student", "poisson", "gamma"])
def test_the_mode_and_the_entropy_where_f_is_certain(name):
    prediction, textbook = predicted(name, 1.0, 1e-6), CASES[name][2](1.0)
    mode = {"student": 1, "poisson": 6, "gamma": 1.5 * np.e}[name]
    assert prediction.mode.item() == pytest.approx(mode, abs=0.05 * textbook.std())
    assert prediction.entropy().item() == pytest.approx(textbook.entropy(), abs=0.02)


def test_a_narrow_likelihood_is_found_far_from_a_wide_or_a_narrow_f():
    f = np.linspace(-10, 25, 2_000_001)
    for y, mean, deviation in [(1e5, 2.0, 3.0), (1000.0, 0.0, 0.1), (0.0, 9.0, 0.5), (0.0, -5.0, 8.0)]:
        if mean < 0:
            f = np.linspace(-80, 25, 200_001)
        logs = stats.poisson.logpmf(y, np.exp(f)) + stats.norm.logpdf(f, mean, deviation)
        weights, found = special.softmax(logs), likelihoods.Poisson()._tilted(*tensor([[y], [mean], [deviation**2]]))
        assert found.value.item() == pytest.approx(special.logsumexp(logs) + np.log(f[1] - f[0]), abs=1e-4)
        assert mean + deviation**2 * found.slope.item() == pytest.approx(weights @ f, abs=1e-3)
        variance = deviation**2 - deviation**4 * found.curvature.item()
        assert variance == pytest.approx(weights @ (f - weights @ f) ** 2, rel=1e-3)


def test_large_counts_with_an_uncertain_mean_are_nearly_lognormal():
    prediction = predicted("poisson", 14.0, 0.8)
    expected = 2.5 * np.exp(14 + 0.8 * stats.norm.ppf([0.025, 0.975]))
    assert torch.cat(prediction.interval()).numpy() == pytest.approx(expected, rel=1e-4)


@each_case
def test_gradients_reach_f(name):
    y = CASES[name][3][1]
    results = [lambda p: p.mean, lambda p: p.log_prob(y), lambda p: p.cdf(y), lambda p: p.crps(y)]
    results += [lambda p: p.quantile(0.9)] * (not predicted(name).support.is_discrete)
    for result in results:
        mean = tensor([MEAN]).requires_grad_()
        (slope,) = torch.autograd.grad(result(predicted(name, mean)).sum(), mean)
        ahead, behind = (result(predicted(name, MEAN + step)).item() for step in (1e-2, -1e-2))
        assert slope.item() == pytest.approx((ahead - behind) / 2e-2, rel=1e-2, abs=1e-3)


@each_case
def test_a_prediction_is_indexed_expanded_and_copied_like_any_other(name):
    prediction, generator = predicted(name, tensor([0.1, 0.5, 0.9])), torch.Generator().manual_seed(1)
    assert prediction[1:].median.tolist() == pytest.approx(prediction.median[1:].tolist())
    assert prediction.expand((2, 3)).interval().upper.shape == (2, 3)
    assert prediction[:0].to_frame().empty
    assert torch.equal(pickle.loads(pickle.dumps(prediction)).stddev, copy.deepcopy(prediction).stddev)
    state = torch.get_rng_state()
    assert torch.equal(*(prediction.sample(5, generator=generator.manual_seed(1)) for _ in range(2)))
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize(
    ("name", "y"), [("poisson", -1), ("poisson", 0.5), ("binomial", 13), ("beta", 1.1), ("gamma", 0)]
)
def test_an_impossible_value_has_no_probability(name, y):
    assert predicted(name).log_prob(y).item() == -np.inf


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("student(df=2)", "df must be above 2"),
        ("tweedie(2)", "above 1 and below 2"),
        ("poison", 'Did you mean "poisson"'),
    ],
)
def test_a_bad_likelihood_is_named(text, message):
    with pytest.raises(InputError, match=message):
        read_likelihood(text)
