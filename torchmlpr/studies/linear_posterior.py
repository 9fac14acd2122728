"""The posterior over a line's slope and intercept, as the points arrive."""

from typing import Annotated

import numpy as np
import torch

from torchmlpr import BayesLinear, Gaussian, fixed
from torchmlpr.core.text import in_words
from torchmlpr.plots.style import DATA, HELD_OUT, MODEL, array, panels
from torchmlpr.studies.axes import plain_log_ticks
from torchmlpr.studies.outcome import Array, Study
from torchmlpr.studies.settings import Between, Curves, Number, Positive, Rising, Seed

_POINTS = 201  # x = −1, −0.99, ..., 1


def run(
    *,
    seed: Seed,
    slope: Number,
    intercept: Number,
    noise_variance: Positive,
    prior_variance: Positive,
    counts: Annotated[list[int], Rising(Between(1, _POINTS), longest=8)],
    lines: Curves,
    level: Annotated[float, Between(0.01, 0.999)],
    repeats: Annotated[int, Between(2, 2_000)],
) -> Study:
    study = Study(
        f"Points of y = {slope:g}x + {intercept:g} + N(0, {noise_variance:g}) arrive in random order. The slope and "
        f"the intercept each have the prior N(0, {prior_variance:g}), and the noise variance is known."
    )
    rng, generator = np.random.default_rng(seed), torch.Generator().manual_seed(seed)
    truth, prior = np.array([slope, intercept]), Gaussian([0.0, 0.0], prior_variance * np.eye(2))
    x = np.linspace(-1, 1, _POINTS)
    y = slope * x + intercept + rng.normal(0, noise_variance**0.5, _POINTS)
    x, y = rng.permutation([x, y], axis=1)

    def posterior(targets: Array) -> Gaussian:
        model = BayesLinear(prior_variance=prior_variance, noise_variance=fixed(noise_variance))
        return model.condition(x[: len(targets)], targets).weights

    beliefs = [prior, *(posterior(y[:count]) for count in range(1, counts[-1] + 1))]
    deviations = np.array([array(belief.stddev) for belief in beliefs])
    shown = {count: beliefs[count] for count in (0, *counts)}

    # Each repeat is one more output, with its own weights. All share a posterior covariance, which depends on x alone.
    weights = array(prior.sample((repeats,), generator=generator)).T
    targets = np.column_stack([x, np.ones_like(x)]) @ weights + rng.normal(0, noise_variance**0.5, (_POINTS, repeats))
    coverage = []
    for count in counts:
        misses = weights - array(posterior(targets[:count]).mean)
        distances = (misses * (array(beliefs[count].precision_matrix) @ misses)).sum(0)
        coverage.append(np.mean(distances <= -2 * np.log1p(-level)))  # the quantile of χ² with two degrees of freedom

    last, spread = array(beliefs[counts[-1]].mean), deviations[counts[-1]]
    study.results = {
        "x": x,
        "y": y,
        "counts": counts,
        "means": [array(beliefs[count].mean) for count in counts],
        "covariances": [array(beliefs[count].covariance_matrix) for count in counts],
        "stddev_after_each_point": deviations,
        "coverage": coverage,
    }
    study.say(
        f"With {_label(counts[-1])}, the slope is {last[0]:.3f} ± {spread[0]:.2g} and the intercept "
        f"{last[1]:.3f} ± {spread[1]:.2g}; the truth is {slope:g} and {intercept:g}.",
        f"The slope's standard deviation is {deviations[0, 0]:.2g} under the prior, and "
        f"{in_words(deviations[counts, 0], '.2g')} after {in_words(counts)} points.",
        f"Of {repeats:,} lines drawn from the prior, each with new noise, the posterior's {100 * level:g}% ellipse "
        f"holds {in_words(coverage, '.1%')} after those numbers of points.",
    )
    _draw_weights(study, shown, truth, level)
    _draw_lines(study, {n: array(each.sample((lines,), generator=generator)) for n, each in shown.items()}, x, y, truth)
    _draw_narrowing(study, deviations)
    return study


def _label(count: int) -> str:
    return {0: "the prior", 1: "1 point"}.get(count, f"{count} points")


def _draw_weights(study: Study, beliefs: dict[int, Gaussian], truth: Array, level: float) -> None:
    figure, grid = panels(len(beliefs), across=3, size=(3.2, 3.2))
    reach = 1.1 * max(abs(truth).max(), *(float(each.ellipse(level).abs().max()) for each in beliefs.values()))
    for axes, (count, belief) in zip(grid, beliefs.items(), strict=True):
        outline, views = array(belief.ellipse(level)), [axes]
        if np.ptp(outline, axis=0).max() < reach / 4:  # too small to read, so it is also shown magnified
            views.append(axes.inset_axes((0.55, 0.13, 0.4, 0.35)))
            views[-1].tick_params(labelsize="x-small")
            views[-1].margins(0.15)
        for view in views:
            view.fill(*outline.T, color=MODEL, alpha=0.35, linewidth=0, label=f"{100 * level:g}% region")
            view.plot(*array(belief.mean), ".", color=MODEL, label="mean")
            view.plot(*truth, "+", color=HELD_OUT, markersize=9, label="truth")
        axes.set(xlabel="slope", ylabel="intercept", title=_label(count).capitalize(), aspect="equal")
        axes.set(xlim=(-reach, reach), ylim=(-reach, reach))
    caption = "One point informs one combination of the weights, and leaves the other to the prior. Insets magnify."
    study.add_figure(figure, "weights", "The belief about the weights", caption)


def _draw_lines(study: Study, draws: dict[int, Array], x: Array, y: Array, truth: Array) -> None:
    figure, grid = panels(len(draws), across=3, size=(3.2, 2.9))
    ends, reach = np.array([[-1.0, 1.0], [1.0, 1.0]]), 1.2 * abs(y).max()
    for axes, (count, weights) in zip(grid, draws.items(), strict=True):
        axes.plot([-1, 1], ends @ weights.T, color=MODEL, alpha=0.45, linewidth=1)[0].set_label("draws")
        axes.plot([-1, 1], ends @ truth, "--", color=HELD_OUT, label="truth")
        axes.plot(x[:count], y[:count], "o", color=DATA, markersize=5 if count < 50 else 2, label="data")
        axes.set(xlabel="x", ylabel="y", title=_label(count).capitalize(), ylim=(-reach, reach))
    caption = "Each line is one draw of the slope and the intercept."
    study.add_figure(figure, "lines", "Lines drawn from each belief", caption)


def _draw_narrowing(study: Study, deviations: Array) -> None:
    figure, (axes,) = panels(size=(7, 3.4))
    axes.semilogy(deviations[:, 0], color=MODEL, label="slope")
    axes.semilogy(deviations[:, 1], "--", color=HELD_OUT, label="intercept")
    axes.set(xlabel="points seen", ylabel="posterior standard deviation")
    plain_log_ticks(axes.yaxis, (1, 2, 5))
    axes.legend()
    caption = "With the variances held, the width depends on where the points lie, and not on their targets."
    study.add_figure(figure, "narrowing", "No point widens the posterior", caption)
