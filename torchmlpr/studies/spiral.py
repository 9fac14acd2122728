"""A spiral hidden in ten columns: PPCA finds its plane, and a GPLVM can find the one number behind it."""

import math
import warnings
from typing import Annotated

import numpy as np
import torch
from matplotlib.figure import Figure
from scipy.stats import spearmanr

from torchmlpr import GPLVM, PPCA, FitWarning, Trainer
from torchmlpr.plots.picture import Picture
from torchmlpr.plots.style import MODEL, array, panels
from torchmlpr.studies.outcome import Array, Study
from torchmlpr.studies.settings import Between, Seed


def run(
    *,
    seed: Seed,
    device: str,
    points: Annotated[int, Between(20, 500)],
    turns: Annotated[float, Between(0.5, 5.0)],
    columns: Annotated[int, Between(3, 100)],
) -> Study:
    t = np.linspace(0, 2 * math.pi * turns, points)
    spiral = np.c_[t * np.sin(t), t * np.cos(t)]
    y = spiral @ np.random.default_rng(seed).standard_normal((columns, 2)).T
    trainer = Trainer(seed=seed, device=device, progress=False)

    linear = PPCA(2, init="random").fit(y, trainer=trainer)
    design = np.c_[array(linear.latent), np.ones(points)]
    recovered = design @ np.linalg.lstsq(design, spiral)[0]
    misfit = float(np.abs(recovered - spiral).max())
    gradient_gap = _gradient_gap(y, seed)

    with warnings.catch_warnings(action="ignore", category=FitWarning):  # a torn curve may creep on for ever
        fits = {(q, init): GPLVM(q, init=init).fit(y, trainer=trainer) for q in (2, 1) for init in ("ppca", "best")}
    unsettled = [key for key, model in fits.items() if model.fit_result and not model.fit_result.converged]
    latents = {key: array(model.latent) for key, model in fits.items()}
    losses = {key: model.loss().item() for key, model in fits.items()}
    ranks = {init: abs(float(spearmanr(latents[1, init][:, 0], t).statistic)) for init in ("ppca", "best")}
    assert linear.fit_result is not None
    return Study(
        f"A random linear map hides {points} points of the spiral (t sin t, t cos t) in {columns} columns. The models "
        "see only those, and look for q latent dimensions behind them; t is used only to colour and check the results.",
        {
            "t": t,
            "ppca": {"latent": design[:, :2], "largest_error": misfit, "relative_gradient_gap": gradient_gap},
            "gplvm": [
                {"dimensions": q, "init": init, "loss": losses[q, init], "latent": latents[q, init]} for q, init in fits
            ],
            "rank_correlation": ranks,
        },
        (
            Picture(
                "ppca",
                "PPCA from a random start",
                "The latent points are the spiral up to a linear map. The prior on z gives them mean 0 and unit "
                "variance, and the likelihood cannot tell one rotation or reflection from another.",
                _draw_linear(t, spiral, design[:, :2], linear.fit_result.history),
            ),
            Picture(
                "gplvm",
                "The GPLVM, from two starts",
                "Two dimensions keep the spiral, perhaps bent, since the mapping can bend it back. One must unroll it, "
                "so that z1 rises or falls steadily with t. Descent cannot mend a start that tears the curve.",
                _draw_curved(t, latents, losses),
            ),
        ),
        (
            f"After {linear.fit_result.steps} steps from a random start, a linear map takes PPCA's latent points to "
            f"within {misfit:.1g} of the spiral, whose radius reaches {t[-1]:.3g}. The data have no noise, so the "
            f"noise variance falls to {linear.noise_variance.item():.1g}.",
            f"Autograd's gradient for the loadings differs from the derived n (C⁻¹ΣC⁻¹ − C⁻¹) W by {gradient_gap:.1g}, "
            "relatively.",
            f"In one dimension, the GPLVM's rank correlation with t is {ranks['ppca']:.2f} from the PPCA start and "
            f"{ranks['best']:.3f} from the best start. Their losses are {losses[1, 'ppca']:,.0f} and "
            f"{losses[1, 'best']:,.0f}, so the objective can choose without knowing t.",
            *(f'With q = {q} and init="{init}", the loss was still falling at the last step.' for q, init in unsettled),
        ),
    )


def _gradient_gap(y: Array, seed: int) -> float:
    """At a random start, where the gradient is far from 0. The parameter is the loadings in units of its own."""
    model = PPCA(2, init="random").condition(y)
    model.loadings = torch.randn(model.loadings.shape, generator=torch.Generator().manual_seed(seed))
    w, raw = array(model.loadings), model.raw_loadings
    (automatic,) = torch.autograd.grad(model.log_marginal_likelihood(), raw)
    with torch.no_grad():
        raw += 1
    inverse = np.linalg.inv(w @ w.T + model.noise_variance.item() * np.eye(len(w)))
    derived = len(y) * (inverse @ np.cov(y.T, bias=True) @ inverse - inverse) @ w
    return float(np.abs(array(automatic) / (array(model.loadings) - w) - derived).max() / np.abs(derived).max())


def _draw_linear(t: Array, spiral: Array, latent: Array, history: tuple[float, ...]) -> Figure:
    figure, (left, middle, right) = panels(3, across=3, size=(3.5, 3.2))
    left.scatter(spiral[:, 0], spiral[:, 1], c=t, s=14)
    left.set(xlabel="t sin t", ylabel="t cos t", title="The hidden spiral")
    dots = middle.scatter(latent[:, 0], latent[:, 1], c=t, s=14)
    middle.set(xlabel="z1", ylabel="z2", title="PPCA's latent points")
    figure.colorbar(dots, ax=middle).ax.set_title("t")
    right.plot(range(1, len(history) + 1), history, color=MODEL)
    right.set(xlabel="step", ylabel="loss (nats)", title="The descent")
    return figure


def _draw_curved(t: Array, latents: dict[tuple[int, str], Array], losses: dict[tuple[int, str], float]) -> Figure:
    figure, grid = panels(4, across=2, size=(4.6, 3.1))
    for axes, ((q, init), z) in zip(grid, latents.items(), strict=True):
        dots = axes.scatter(z[:, 0] if q == 2 else t, z[:, -1], c=t, s=14)
        axes.set(
            xlabel="z1" if q == 2 else "t", ylabel=f"z{q}", title=f'q = {q}, init="{init}": loss {losses[q, init]:,.0f}'
        )
    figure.colorbar(dots, ax=grid, shrink=0.6).ax.set_title("t")
    return figure
