"""Models of 1 to 20 parameters whose evidence has a closed form, each with a difficulty of its own."""

import itertools
import math
from collections.abc import Iterator

import numpy as np
import torch
from harness import Array
from scipy import special, stats
from torch import Tensor
from torch import distributions as td

from torchmlpr.evidence import Hypothesis

Problem = tuple[Hypothesis, Array | None, Array, float]


def _standard(d: int) -> td.Normal:
    return td.Normal(torch.zeros(d), torch.ones(d))


def _normal(y: Tensor, mean: Tensor, variance: Tensor) -> Tensor:
    return -0.5 * ((y - mean) ** 2 / variance + (2 * math.pi * variance).log())


def _regression(d: int, generator: np.random.Generator) -> tuple[Array, Array, float]:
    n, noise = generator.integers(5, 60), 10 ** generator.uniform(-1.5, 0.5)
    x = generator.normal(size=(n, d)) + 2 * generator.uniform() * generator.normal(size=(n, 1))
    return x, x @ generator.normal(size=d) + noise * generator.normal(size=n), noise**2


def correlated(d: int, generator: np.random.Generator) -> Problem:
    """Regression on collinear columns, with known noise: a long, thin posterior."""
    x, y, noise = _regression(d, generator)
    model = Hypothesis(lambda w, x, y: _normal(y, w @ x.T, y.new_tensor(noise)), prior=_standard(d))
    return model, x, y, stats.multivariate_normal(cov=x @ x.T + noise * np.eye(len(y))).logpdf(y)


def unknown_noise(d: int, generator: np.random.Generator) -> Problem:
    """Normal-inverse-gamma regression: a curved funnel with heavy tails. The last parameter gives the noise."""
    x, y, _ = _regression(max(d - 1, 1), generator)

    def log_likelihood(theta: Tensor, x: Tensor, y: Tensor) -> Tensor:
        variance = -1 / torch.special.log_ndtr(theta[:, -1:])  # inverse-gamma(1, 1), from a standard normal
        return _normal(y, variance.sqrt() * theta[:, :-1] @ x.T, variance)

    truth = stats.multivariate_t(shape=x @ x.T + np.eye(len(y)), df=2).logpdf(y)
    return Hypothesis(log_likelihood, prior=_standard(x.shape[1] + 1)), x, y, truth


def counts(d: int, generator: np.random.Generator) -> Problem:
    """Poisson rates under gamma priors, from few counts: skewed in every direction."""
    shape, rate = generator.uniform(0.5, 3), generator.uniform(0.1, 1)
    y = generator.poisson(generator.gamma(shape, 1 / rate, d))
    prior = td.Gamma(torch.full((d,), shape, dtype=torch.float64), rate)
    model = Hypothesis(lambda rates, x, y: y * rates.log() - rates - (y + 1).lgamma(), prior=prior)
    return model, None, y, stats.nbinom(shape, rate / (1 + rate)).logpmf(y).sum()


def coins(d: int, generator: np.random.Generator) -> Problem:
    """Coins under beta priors: bounded, and often near the bound."""
    (a, b), tosses = generator.uniform(0.5, 3, 2), int(generator.integers(3, 200))
    y = generator.binomial(tosses, generator.beta(a, b, d))
    prior = td.Beta(torch.full((d,), a, dtype=torch.float64), b)
    model = Hypothesis(lambda p, x, y: y * p.log() + (tosses - y) * (-p).log1p(), prior=prior)
    return model, None, y, (special.betaln(a + y, b + tosses - y) - special.betaln(a, b)).sum()


def two_peaks(d: int, generator: np.random.Generator) -> Problem:
    """A vector seen through noise, with its sign perhaps flipped: two separate modes of unequal mass."""
    share, noise = generator.uniform(0.2, 0.8), 10 ** generator.uniform(-2, 0)
    y = generator.normal(size=d) * math.sqrt(1 + noise)

    def log_likelihood(theta: Tensor, x: None, y: Tensor) -> Tensor:
        plain, flipped = (_normal(y, sign * theta, y.new_tensor(noise)).sum(1) for sign in (1, -1))
        return torch.logaddexp(plain + math.log(share), flipped + math.log(1 - share))

    return Hypothesis(log_likelihood, prior=_standard(d)), None, y, stats.norm(0, math.sqrt(1 + noise)).logpdf(y).sum()


def problems(count: int, seed: int = 0) -> Iterator[Problem]:
    """The five kinds in turn, through 1 to 20 parameters and round again."""
    generator = np.random.default_rng(seed)
    kinds = itertools.product(range(1, 21), (correlated, unknown_noise, counts, coins, two_peaks))
    return (kind(d, generator) for d, kind in itertools.islice(itertools.cycle(kinds), count))
