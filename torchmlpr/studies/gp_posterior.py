"""A Gaussian process's posterior near its data and far from them, with and without noise."""

from typing import Annotated

import numpy as np
import torch

from torchmlpr import GPRegressor
from torchmlpr.plots.style import COLOURS, DATA, HELD_OUT, MODEL, array, panels
from torchmlpr.studies.axes import share_limits
from torchmlpr.studies.gp_prior import squared_exponential
from torchmlpr.studies.outcome import Study
from torchmlpr.studies.settings import Between, Curves, Positive, Seed

_TITLES = {"with_noise": "With the noise term", "without_noise": "Without the noise term"}
_GRID = 401


def run(
    *,
    seed: Seed,
    points: Annotated[int, Between(2, 200)],
    noise_variance: Positive,
    variance: Positive,
    lengthscale: Positive,
    reach: Annotated[float, Between(4.0, 100.0)],
    curves: Curves,
) -> Study:
    study = Study(
        f"A Gaussian process with mean 0 is given {points} points of y = sin x + N(0, {noise_variance:g}), from −π "
        "to π. One fit allows for that noise, and the other takes the points to be exact. The kernel is held."
    )
    rng, generator = np.random.default_rng(seed), torch.Generator().manual_seed(seed)
    x, grid = np.linspace(-np.pi, np.pi, points), np.linspace(-reach, reach, _GRID)
    y = np.sin(x) + rng.normal(0, noise_variance**0.5, points)
    posteriors, results = {}, {}
    for name, noise in zip(_TITLES, (noise_variance, 0.0), strict=True):
        gp = GPRegressor(squared_exponential(variance, lengthscale), noise_variance=noise, mean="zero").condition(x, y)
        posteriors[name], at_data = gp.posterior(grid), gp.predict(x, latent=True)
        results[name] = {
            "mean": array(posteriors[name].mean),
            "variance": array(posteriors[name].variance),
            "mean_at_data": array(at_data.mean),
            "variance_at_data": array(at_data.variance),
        }
    noisy, exact = results.values()
    study.results = {"x": x, "y": y, "grid": grid, **results}
    study.say(
        f"The kernel is σ² exp(−r²/l²) with σ² = {variance:g} and l = {lengthscale:g}, which is "
        f"RBF(lengthscale={lengthscale / 2**0.5:.3g}).",
        f"With the noise term, the mean misses the {points} points by up to "
        f"{abs(noisy['mean_at_data'] - y).max():.2g}, and the variance of f there is up to "
        f"{noisy['variance_at_data'].max():.2g}.",
        f"Without it, the mean misses them by up to {abs(exact['mean_at_data'] - y).max():.1g}, and the variance "
        f"there is up to {exact['variance_at_data'].max():.1g}.",
        f"At x = {reach:g}, the posterior with noise has mean {noisy['mean'][-1]:.1g} and variance "
        f"{noisy['variance'][-1]:.4g}; the prior has 0 and {variance:g}.",
    )

    figure, rows = panels(2, size=(9, 2.9))
    for axes, (name, posterior) in zip(rows, posteriors.items(), strict=True):
        mean, margin = array(posterior.mean), 1.96 * array(posterior.stddev)
        draws = array(posterior.sample((curves,), generator=generator))
        axes.fill_between(grid, mean - margin, mean + margin, color=MODEL, alpha=0.15, linewidth=0, label="95% of f")
        axes.plot(grid, draws.T, color=COLOURS[5], linewidth=0.8)[0].set_label("draws")
        axes.plot(grid, mean, color=MODEL, linewidth=2, label="mean")
        axes.plot(grid, np.sin(grid), "--", color=HELD_OUT, linewidth=1, label="sin x")
        axes.plot(x, y, "o", color=DATA, label="data")
        axes.set(xlabel="x", ylabel="f(x)", title=_TITLES[name], xlim=(-reach, reach))
    share_limits(rows)
    caption = (
        "The noise term adds the noise variance to the diagonal of K. Without it, every function must pass "
        "through every point, noise and all."
    )
    study.add_figure(figure, "posterior", "The posterior and its draws", caption)

    figure, (axes,) = panels(size=(9, 3.4))
    axes.plot(grid, noisy["variance"], color=MODEL, label="with the noise term")
    axes.plot(grid, exact["variance"], "--", color=HELD_OUT, label="without the noise term")
    axes.axhline(variance, color=DATA, linestyle=":", label="prior")
    axes.plot(x, np.zeros_like(x), "|", color=DATA, markersize=12, label="data")
    axes.set(xlabel="x", ylabel="posterior variance", xlim=(-reach, reach))
    caption = "It depends on where the data lie, and not on their targets."
    study.add_figure(figure, "variance", "The variance of f", caption)
    return study
