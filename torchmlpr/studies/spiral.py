"""A spiral hidden in ten columns: PPCA finds its plane, and a GPLVM can find the one number behind it."""

import warnings
from typing import Annotated

import numpy as np
import torch
from scipy.stats import spearmanr

from torchmlpr import GPLVM, PPCA, FitWarning, Trainer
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
    study = Study(
        f"A random linear map hides {points} points of the spiral (t sin t, t cos t) in {columns} columns. The models "
        "see only those, and look for q latent dimensions behind them; t is used only to colour and check the results."
    )
    t = study.results["t"] = np.linspace(0, 2 * np.pi * turns, points)
    spiral = np.c_[t * np.sin(t), t * np.cos(t)]
    y = spiral @ np.random.default_rng(seed).standard_normal((columns, 2)).T
    trainer = Trainer(seed=seed, device=device, progress=False)
    _fit_ppca(study, t, spiral, y, trainer)
    _fit_gplvms(study, t, y, trainer)
    return study


def _fit_ppca(study: Study, t: Array, spiral: Array, y: Array, trainer: Trainer) -> None:
    model = PPCA(2, init="random").fit(y, trainer=trainer)
    assert model.fit_result is not None
    latent, history = array(model.latent), model.fit_result.history
    design = np.c_[latent, np.ones(len(t))]
    misfit = float(np.abs(design @ np.linalg.lstsq(design, spiral)[0] - spiral).max())
    gradient_gap = _gradient_gap(y, trainer.seed)
    study.results["ppca"] = {"latent": latent, "largest_error": misfit, "relative_gradient_gap": gradient_gap}
    study.say(
        f"After {model.fit_result.steps} steps from a random start, a linear map takes PPCA's latent points to "
        f"within {misfit:.1g} of the spiral, whose radius reaches {t[-1]:.3g}. The data have no noise, so the "
        f"noise variance falls to {model.noise_variance.item():.1g}.",
        f"Autograd's gradient for the loadings differs from the derived n (C⁻¹ΣC⁻¹ − C⁻¹) W by {gradient_gap:.1g}, "
        "relatively.",
    )

    figure, (left, middle, right) = panels(3, across=3, size=(3.5, 3.2))
    left.scatter(spiral[:, 0], spiral[:, 1], c=t, s=14)
    left.set(xlabel="t sin t", ylabel="t cos t", title="The hidden spiral")
    dots = middle.scatter(latent[:, 0], latent[:, 1], c=t, s=14)
    middle.set(xlabel="z1", ylabel="z2", title="PPCA's latent points")
    figure.colorbar(dots, ax=middle).ax.set_title("t")
    right.plot(range(1, len(history) + 1), history, color=MODEL)
    right.set(xlabel="step", ylabel="loss (nats)", title="The descent")
    caption = (
        "The latent points are the spiral up to a linear map. The prior on z gives them mean 0 and unit "
        "variance, and the likelihood cannot tell one rotation or reflection from another."
    )
    study.add_figure(figure, "ppca", "PPCA from a random start", caption)


def _fit_gplvms(study: Study, t: Array, y: Array, trainer: Trainer) -> None:
    with warnings.catch_warnings(action="ignore", category=FitWarning):  # a fit that tears the curve may never converge
        fits = {(q, init): GPLVM(q, init=init).fit(y, trainer=trainer) for q in (2, 1) for init in ("ppca", "best")}
    latents = {key: array(model.latent) for key, model in fits.items()}
    losses = {key: model.loss().item() for key, model in fits.items()}
    ranks = {init: abs(float(spearmanr(latents[1, init][:, 0], t).statistic)) for init in ("ppca", "best")}
    table = [{"dimensions": q, "init": init, "loss": losses[q, init], "latent": latents[q, init]} for q, init in fits]
    study.results |= {"gplvm": table, "rank_correlation": ranks}
    study.say(
        f"In one dimension, the GPLVM's rank correlation with t is {ranks['ppca']:.2f} from the PPCA start and "
        f"{ranks['best']:.3f} from the best start. Their losses are {losses[1, 'ppca']:,.0f} and "
        f"{losses[1, 'best']:,.0f}, so the objective can choose without knowing t."
    )
    for (q, init), model in fits.items():
        if model.fit_result and not model.fit_result.converged:
            study.say(f'With q = {q} and init="{init}", the loss was still falling at the last step.')

    figure, grid = panels(4, across=2, size=(4.6, 3.1))
    for axes, ((q, init), z) in zip(grid, latents.items(), strict=True):
        dots = axes.scatter(z[:, 0] if q == 2 else t, z[:, -1], c=t, s=14)
        title = f'q = {q}, init="{init}": loss {losses[q, init]:,.0f}'
        axes.set(xlabel="z1" if q == 2 else "t", ylabel=f"z{q}", title=title)
    figure.colorbar(dots, ax=grid, shrink=0.6).ax.set_title("t")
    caption = (
        "Two dimensions keep the spiral, perhaps bent, since the mapping can bend it back. One must unroll it, "
        "so that z1 rises or falls steadily with t. Descent cannot mend a start that tears the curve."
    )
    study.add_figure(figure, "gplvm", "The GPLVM, from two starts", caption)


def _gradient_gap(y: Array, seed: int) -> float:
    """The relative gap between autograd's gradient and the derived one, at a random start, where it is far from 0."""
    model = PPCA(2, init="random").condition(y)
    model.loadings = torch.randn(model.loadings.shape, generator=torch.Generator().manual_seed(seed))
    w, raw = array(model.loadings), model.raw_loadings
    (automatic,) = torch.autograd.grad(model.log_marginal_likelihood(), raw)
    with torch.no_grad():
        raw += 1  # The raw parameter has its own units, and this step measures how far one unit moves the loadings.
    inverse = np.linalg.inv(w @ w.T + model.noise_variance.item() * np.eye(len(w)))
    derived = len(y) * (inverse @ np.cov(y.T, bias=True) @ inverse - inverse) @ w
    return float(np.abs(array(automatic) / (array(model.loadings) - w) - derived).max() / np.abs(derived).max())
