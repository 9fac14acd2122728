"""The central limit theorem: where sums become normal first, and when they never do."""

from statistics import NormalDist
from typing import Annotated

import numpy as np
from matplotlib.figure import Figure

from torchmlpr import Gaussian
from torchmlpr.core.text import in_words
from torchmlpr.plots.picture import Picture
from torchmlpr.plots.style import COLOURS, DATA, HELD_OUT, MODEL, array, panels
from torchmlpr.studies.axes import legend_above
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
    rng = np.random.default_rng(seed)
    mean, variance = largest / 2, largest * (largest + 2) / 12
    limits = {count: Gaussian(count * mean, count * variance) for count in {*terms, *tail_terms}}
    exact = {0: np.ones(1)}
    for count in range(1, max(limits) + 1):
        # Directly, since a Fourier transform would bury the tails in rounding error.
        exact[count] = np.convolve(exact[count - 1], np.full(largest + 1, 1 / (largest + 1)))
    sums = {count: rng.integers(0, largest + 1, (draws, count), dtype=np.int16).sum(1) for count in terms}

    def ratio(count: int, deviations: Array) -> Array:
        """The exact probability over the normal one, at the sums nearest to so many deviations above the mean."""
        totals = np.rint(count * mean + deviations * (count * variance) ** 0.5)
        return np.interp(totals, np.arange(len(exact[count])), exact[count], right=0) / _density(limits[count], totals)

    centre, far = np.array([ratio(count, np.array([0, tail])) - 1 for count in tail_terms]).T
    grid = np.linspace(0, tail + 2, 200)

    cauchy = {count: sum((rng.standard_cauchy(draws) for _ in range(count)), np.zeros(draws)) for count in cauchy_terms}
    # A Cauchy variable has no variance, so the sums are scaled to the quartiles of N(0, 1) instead.
    scaled = {count: each * _QUARTILE / np.median(abs(each)) for count, each in cauchy.items()}
    beyond, normal_beyond = [np.mean(abs(each) > tail) for each in scaled.values()], 2 * NormalDist().cdf(-tail)

    return Study(
        f"Sums of independent integers from 0 to {largest:,} are set beside the normal distribution of the same mean "
        "and variance. Cauchy variables, which have no variance, are then summed too.",
        {
            "sums": {
                "terms": terms,
                "mean": [each.mean() for each in sums.values()],
                "variance": [each.var() for each in sums.values()],
            },
            "relative_error": {"terms": tail_terms, "centre": centre, "tail": far},
            "cauchy": {"terms": cauchy_terms, "beyond_tail": beyond, "normal_beyond_tail": normal_beyond},
        },
        (
            Picture(
                "sums",
                "Sums of a few integers",
                f"Each term is uniform from 0 to {largest:,}. The normal has the sum's mean and variance.",
                _draw_sums(sums, exact, limits),
            ),
            Picture(
                "tails",
                "The tails come last",
                "These are exact probabilities, and a normal sum would stay at 1. Each curve falls to 0 at the largest "
                "value that its sum can take.",
                _draw_tails(grid, {count: ratio(count, grid) for count in tail_terms}),
            ),
            Picture(
                "cauchy",
                "Sums of Cauchy variables",
                "Each sum is scaled to have the normal's quartiles. The curves coincide, since a sum of Cauchy "
                "variables is Cauchy again: the theorem needs a finite variance.",
                _draw_cauchy(scaled, tail),
            ),
        ),
        (
            f"At the centre, sums of {in_words(tail_terms)} integers differ from the normal probability by "
            f"{in_words(abs(centre), '.1%')}.",
            f"At {tail:g} standard deviations they differ from it by {in_words(abs(far), '.0%')}.",
            f"Sums of {in_words(cauchy_terms)} Cauchy variables put {in_words(beyond, '.1%')} of their draws beyond "
            f"{tail:g} deviations of the normal with the same quartiles, which itself has {100 * normal_beyond:.2g}%.",
        ),
    )


def _density(distribution: Gaussian, at: Array) -> Array:
    return array(distribution.log_prob(at[:, None]).exp())


def _draw_sums(sums: dict[int, Array], exact: dict[int, Array], limits: dict[int, Gaussian]) -> Figure:
    figure, row = panels(len(sums), across=3, size=(3.4, 3.3))
    for axes, (count, values) in zip(row, sums.items(), strict=True):
        totals = np.arange(len(exact[count]), dtype=float)
        width = -(-len(totals) // _BINS)  # whole, so that every bin spans equally many integers
        edges = np.arange(-0.5, len(totals) + width, width)
        axes.stairs(
            np.histogram(values, edges, density=True)[0], edges, fill=True, color=MODEL, alpha=0.4, label="draws"
        )
        axes.plot(totals, exact[count], color=DATA, linewidth=1, label="exact")
        axes.plot(totals, _density(limits[count], totals), "--", color=HELD_OUT, label="normal")
        axes.set(xlabel=f"sum of {count}", ylabel="probability")
    legend_above(figure)
    return figure


def _draw_tails(grid: Array, ratios: dict[int, Array]) -> Figure:
    figure, (axes,) = panels()
    for (count, ratio), colour in zip(ratios.items(), COLOURS, strict=False):
        axes.plot(grid, ratio, color=colour, label=f"sum of {count}")
    axes.axhline(1, color=DATA, linestyle="--", linewidth=1, label="normal")
    axes.set(xlabel="standard deviations from the mean", ylabel="exact probability / normal probability")
    axes.legend()
    return figure


def _draw_cauchy(scaled: dict[int, Array], tail: float) -> Figure:
    figure, (axes,) = panels()
    edges = np.linspace(-2 * tail, 2 * tail, _BINS + 1)
    for (count, values), colour in zip(scaled.items(), COLOURS, strict=False):
        density = np.histogram(values, edges)[0] / (len(values) * np.diff(edges))
        axes.stairs(density, edges, baseline=None, color=colour, linewidth=1.3, label=f"sum of {count}")
    grid = np.linspace(edges[0], edges[-1], 300)
    axes.plot(grid, _density(Gaussian(0.0, 1.0), grid), "--", color=DATA, label="normal")
    axes.set(xlabel="scaled sum", ylabel="density", yscale="log", ylim=(1e-4, 1))
    axes.legend()
    return figure
