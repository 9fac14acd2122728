"""Functions drawn from a squared-exponential prior, beside its covariance matrix."""

from typing import Annotated

import numpy as np
import torch

from torchmlpr import Gaussian, GPRegressor
from torchmlpr.core.text import in_words
from torchmlpr.kernels import RBF
from torchmlpr.plots.style import COLOURS, DATA, array, panels
from torchmlpr.studies.axes import share_limits
from torchmlpr.studies.outcome import Study
from torchmlpr.studies.settings import POSITIVE, Between, Positive, Rising, Seed


def squared_exponential(variance: float, lengthscale: float) -> RBF:
    """σ² exp(−r²/l²). `RBF` has r²/2l² in its exponent, so it takes l/√2."""
    return RBF(lengthscale=lengthscale / 2**0.5, variance=variance)


def run(
    *,
    seed: Seed,
    lengthscales: Annotated[list[float], Rising(POSITIVE)],
    variance: Positive,
    reach: Positive,
    points: Annotated[int, Between(2, 500)],
    curves: Annotated[int, Between(1, len(COLOURS))],
    draws: Annotated[int, Between(10, 50_000)],
) -> Study:
    study = Study(
        f"Functions are drawn at {points} inputs from a Gaussian process with mean 0. Its kernel gives the covariance "
        "of two values whose inputs are a distance r apart."
    )
    generator, x = torch.Generator().manual_seed(seed), np.linspace(-reach, reach, points)
    covariances, samples, measured, gaps = [], [], [], []
    for lengthscale in lengthscales:
        gp = GPRegressor(squared_exponential(variance, lengthscale), mean="zero")
        prior, posterior = gp.prior(x), gp.posterior(x)
        sample = prior.sample((draws,), generator=generator)
        covariances.append(array(prior.covariance_matrix))
        samples.append(array(sample[:curves]))
        measured.append(array(Gaussian.from_data(sample).covariance_matrix))
        differences = posterior.mean - prior.mean, posterior.covariance_matrix - prior.covariance_matrix
        gaps.append(max(float(each.abs().max()) for each in differences))
    errors = [abs(a - b).max() for a, b in zip(measured, covariances, strict=True)]
    study.results = {
        "x": x,
        "lengthscales": lengthscales,
        "covariance_with_first_point": [each[0] for each in covariances],
        "sample_covariance_with_first_point": [each[0] for each in measured],
        "largest_covariance_error": errors,
        "posterior_less_prior": gaps,
    }
    study.say(
        f"The kernel here is σ² exp(−r²/l²) with σ² = {variance:g}, which is RBF(lengthscale=l/√2): for l = "
        f"{in_words(lengthscales, 'g')}, RBF takes {in_words(np.divide(lengthscales, 2**0.5), '.3g')}.",
        f"The covariance of {draws:,} draws differs from K by at most {in_words(errors, '.2g')}; one entry's "
        f"standard error is up to {variance * (2 / draws) ** 0.5:.2g}.",
        f"With no data, the largest difference between the posterior and the prior is {max(gaps):.1g}.",
    )

    figure, rows = panels(len(lengthscales), size=(8, 1.8))
    deviation = variance**0.5
    for axes, lengthscale, functions in zip(rows, lengthscales, samples, strict=True):
        axes.axhspan(-1.96 * deviation, 1.96 * deviation, color=DATA, alpha=0.08, linewidth=0)
        for curve, colour in zip(functions, COLOURS, strict=False):
            axes.plot(x, curve, color=colour, linewidth=1.2)
        axes.set(xlabel="x", ylabel="f(x)", title=f"lengthscale $l$ = {lengthscale:g}")
        axes.set(xlim=(-reach, reach), ylim=(-4 * deviation, 4 * deviation))
    share_limits(rows)
    caption = "The lengthscale l sets how far x must move before f changes. The band holds 95% at each x."
    study.add_figure(figure, "draws", "Functions from the prior", caption)

    figure, grid = panels(2 * len(lengthscales), across=len(lengthscales), size=(3.2, 2.6))
    titles = [f"{name}, $l$ = {lengthscale:g}" for name in ("K", "Draws") for lengthscale in lengthscales]
    for axes, matrix, title in zip(grid, [*covariances, *measured], titles, strict=True):
        image = axes.imshow(matrix, extent=(-reach, reach, reach, -reach), vmin=0, vmax=variance, cmap="cividis")
        axes.set(xlabel="x′", ylabel="x", title=title)
        axes.grid(visible=False)
        axes.locator_params(nbins=5, integer=True)
        axes.label_outer()
    figure.colorbar(image, ax=grid, label="covariance of f(x) and f(x′)", shrink=0.7)
    caption = f"Above is the kernel's matrix K, and below the covariance of {draws:,} draws."
    study.add_figure(figure, "covariances", "The covariance matrices", caption)
    return study
