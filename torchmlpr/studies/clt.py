"""The central limit theorem: where sums become normal first, and when they never do."""

import math
from statistics import NormalDist
from typing import Annotated

import numpy as np

from torchmlpr import Gaussian
from torchmlpr.core.text import in_words
from torchmlpr.plots.style import COLOURS, DATA, HELD_OUT, MODEL, array, panels
from torchmlpr.studies.outcome import Array, Study
from torchmlpr.studies.settings import Between, Rising, Seed

_QUARTILE = NormalDist().inv_cdf(0.75)
_BINS = 50


def run(
    *,
    seed: Seed,
    largest: Annotated[int, Between(1, 2_000)],
    terms: Annotated[list[int], Rising(Between(1, 100))],
    tail_terms: Annotated[list[int], Rising(Between(1, 100))],
    tail: Annotated[float, Between(1.0, 8.0)],
    cauchy_terms: Annotated[list[int], Rising(Between(1, 1_000))],
    draws: Annotated[int, Between(100, 1_000_000)],
) -> Study:
    study = Study(
        f"Sums of independent integers from 0 to {largest:,} are set beside the normal distribution of the same mean "
        "and variance. Cauchy variables, which have no variance, are then summed too."
    )
    rng = np.random.default_rng(seed)
    exact = [np.ones(1)]  # exact[count][total] is the probability that `count` integers add up to `total`
    for _ in range(max(terms[-1], tail_terms[-1])):
        # Convolve directly, since a Fourier transform would bury the tails in rounding error.
        exact.append(np.convolve(exact[-1], np.full(largest + 1, 1 / (largest + 1))))
    sums = {count: rng.integers(0, largest + 1, (draws, count), dtype=np.int16).sum(1) for count in terms}
    _report_sums(study, sums, exact, largest)
    _compare_tails(study, exact, largest, tail_terms, tail)
    _sum_cauchy(study, rng, cauchy_terms, tail, draws)
    return study


def _density(at: Array, mean: float = 0.0, variance: float = 1.0) -> Array:
    return array(Gaussian(mean, variance).log_prob(at[:, None]).exp())


def _moments(largest: int, count: int) -> tuple[float, float]:
    """The mean and the variance of a sum of `count` integers from 0 to `largest`."""
    return count * (largest / 2), count * (largest * (largest + 2) / 12)


def _report_sums(study: Study, sums: dict[int, Array], exact: list[Array], largest: int) -> None:
    means, variances = [each.mean() for each in sums.values()], [each.var() for each in sums.values()]
    study.results["sums"] = {"terms": list(sums), "mean": means, "variance": variances}

    figure, row = panels(len(sums), across=3, size=(3.4, 3.3))
    for axes, (count, values) in zip(row, sums.items(), strict=True):
        totals = np.arange(len(exact[count]), dtype=float)
        width = math.ceil(len(totals) / _BINS)  # whole, so that every bin spans equally many integers
        density, edges = np.histogram(values, np.arange(-0.5, len(totals) + width, width), density=True)
        axes.stairs(density, edges, fill=True, color=MODEL, alpha=0.4, label="draws")
        axes.plot(totals, exact[count], color=DATA, linewidth=1, label="exact")
        axes.plot(totals, _density(totals, *_moments(largest, count)), "--", color=HELD_OUT, label="normal")
        axes.set(xlabel=f"sum of {count}", ylabel="probability")
    caption = f"Each term is uniform from 0 to {largest:,}. The normal has the sum's mean and variance."
    study.add_figure(figure, "sums", "Sums of a few integers", caption)


def _compare_tails(study: Study, exact: list[Array], largest: int, terms: list[int], tail: float) -> None:
    def ratio(count: int, deviations: Array) -> Array:
        """The exact probability over the normal one, at the sums nearest to so many deviations above the mean."""
        mean, variance = _moments(largest, count)
        totals = np.rint(mean + deviations * variance**0.5)
        return np.interp(totals, np.arange(len(exact[count])), exact[count], right=0) / _density(totals, mean, variance)

    centre, far = np.array([ratio(count, np.array([0, tail])) - 1 for count in terms]).T
    study.results["relative_error"] = {"terms": terms, "centre": centre, "tail": far}
    study.say(
        f"At the centre, sums of {in_words(terms)} integers differ from the normal probability by "
        f"{in_words(abs(centre), '.1%')}.",
        f"At {tail:g} standard deviations they differ from it by {in_words(abs(far), '.0%')}.",
    )

    figure, (axes,) = panels()
    grid = np.linspace(0, tail + 2, 200)
    for count, colour in zip(terms, COLOURS, strict=False):
        axes.plot(grid, ratio(count, grid), color=colour, label=f"sum of {count}")
    axes.axhline(1, color=DATA, linestyle="--", linewidth=1, label="normal")
    axes.set(xlabel="standard deviations from the mean", ylabel="exact probability / normal probability")
    axes.legend()
    caption = (
        "These are exact probabilities, and a normal sum would stay at 1. Each curve falls to 0 at the largest "
        "value that its sum can take."
    )
    study.add_figure(figure, "tails", "The tails come last", caption)


def _sum_cauchy(study: Study, rng: np.random.Generator, terms: list[int], tail: float, draws: int) -> None:
    sums = [sum((rng.standard_cauchy(draws) for _ in range(count)), np.zeros(draws)) for count in terms]
    # A Cauchy variable has no variance, so the sums are scaled to the quartiles of N(0, 1) instead.
    scaled = [each * _QUARTILE / np.median(abs(each)) for each in sums]
    beyond, normal_beyond = [np.mean(abs(each) > tail) for each in scaled], 2 * NormalDist().cdf(-tail)
    study.results["cauchy"] = {"terms": terms, "beyond_tail": beyond, "normal_beyond_tail": normal_beyond}
    study.say(
        f"Sums of {in_words(terms)} Cauchy variables put {in_words(beyond, '.1%')} of their draws beyond "
        f"{tail:g} deviations of the normal with the same quartiles, which itself has {100 * normal_beyond:.2g}%."
    )

    figure, (axes,) = panels()
    edges = np.linspace(-2 * tail, 2 * tail, _BINS + 1)
    for count, values, colour in zip(terms, scaled, COLOURS, strict=False):
        density = np.histogram(values, edges)[0] / (draws * np.diff(edges))
        axes.stairs(density, edges, baseline=None, color=colour, linewidth=1.3, label=f"sum of {count}")
    grid = np.linspace(edges[0], edges[-1], 300)
    axes.plot(grid, _density(grid), "--", color=DATA, label="normal")
    axes.set(xlabel="scaled sum", ylabel="density", yscale="log", ylim=(1e-4, 1))
    axes.legend()
    caption = (
        "Each sum is scaled to have the normal's quartiles. The curves coincide, since a sum of Cauchy "
        "variables is Cauchy again: the theorem needs a finite variance."
    )
    study.add_figure(figure, "cauchy", "Sums of Cauchy variables", caption)
