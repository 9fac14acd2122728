"""The posterior of each series' hyperparameters: its mode by Fisher scoring, and draws by importance sampling."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.special import ndtri

from torchmlpr.models.forecast.batch import Batch
from torchmlpr.models.forecast.priors import Prior

_NUDGE = 0.01  # of each hyperparameter, for the differences
_LONGEST_STEP, _SHORTEST_STEP = 2.0, 0.1
_LEAST_GAIN = 0.15  # in nats, that a further step must promise
_PROPOSALS_PER_DRAW = 4


class Modes(NamedTuple):
    """For each series. Where no likelihood could be computed, `log_posterior` is minus infinity."""

    values: Tensor
    curvature: Tensor
    log_posterior: Tensor
    steps: int
    converged: bool


def modes_of(batch: Batch, most_steps: int) -> Modes:
    """From the panel's present modes. Each series stops when it has converged, and halves a step that lost."""
    prior, trial = batch.table.panel.prior(batch.series), batch.mode[:, 0].clone()
    best, curvature, heights = trial.clone(), prior.precision.clone(), trial.new_full(trial.shape[:1], -math.inf)
    active, steps = torch.arange(len(trial), device=trial.device), 0
    while len(active) and steps <= most_steps:
        own = Prior(prior.mean[active], prior.precision[active])
        height, gradient, information = _scoring(batch.take(active), trial[active], own)
        step = torch.linalg.solve_ex(information, gradient).result
        has_risen = (height > heights[active]) & step.isfinite().all(-1)
        risen = active[has_risen]
        best[risen], curvature[risen], heights[risen] = trial[risen], information[has_risen], height[has_risen]
        shortened = step / (step.abs().amax(-1, keepdim=True) / _LONGEST_STEP).clamp_min(1)
        trial[active] = (trial[active] + shortened).where(has_risen[:, None], (trial + best)[active] / 2)
        is_far = (trial - best)[active].abs().amax(-1) > _SHORTEST_STEP
        active, steps = active[((step * gradient).sum(-1) / 2 > _LEAST_GAIN).where(has_risen, is_far)], steps + 1
    return Modes(best, curvature, heights, steps, not len(active))


def _scoring(batch: Batch, values: Tensor, prior: Prior) -> tuple[Tensor, Tensor, Tensor]:
    """The log posterior, its gradient, and the Fisher information plus the prior's precision.

    One pass of the filter takes every hyperparameter nudged in turn. With the one-step errors e and their variances F,
    the information is Σ ∂e ∂eᵀ / F + ∂F ∂Fᵀ / 2F² (Harvey 1989).
    """
    nudges = _NUDGE * torch.eye(values.shape[1] + 1).to(values)[:, 1:]
    logs, found = batch.likelihood(values[:, None] + nudges)
    gradient, errors, widths = ((each[:, 1:] - each[:, :1]) / _NUDGE for each in (logs, *found))
    errors = errors + found.errors[:, :1] * widths
    information = errors @ errors.mT + 2 * widths @ widths.mT + prior.precision
    at = values[:, None]
    return logs[:, 0] + prior.log_density(at)[:, 0], gradient - prior.pull(at)[:, 0], information


def offsets_of(batch: Batch, curvature: Tensor, count: int, seed: int) -> Tensor:
    """(series, count, hyperparameters) draws less the mode. Laplace's Gaussian proposes them, in mirrored pairs."""
    sobol = torch.quasirandom.SobolEngine(curvature.shape[-1], scramble=True, seed=seed % 2**63)
    normal = ndtri(sobol.draw(_PROPOSALS_PER_DRAW * count // 2, dtype=torch.float64).clamp_min(1e-9)).to(curvature)
    normal = torch.cat([normal, -normal])
    factor = torch.linalg.cholesky_ex(curvature).L
    offsets = torch.linalg.solve_triangular(factor, normal.expand(len(factor), -1, -1), upper=False, left=False)
    values, prior = batch.mode + offsets, batch.table.panel.prior(batch.series)
    logs = batch.likelihood(values)[0] + prior.log_density(values) + normal.square().sum(-1) / 2
    weights = logs.nan_to_num(-math.inf, -math.inf, -math.inf).softmax(-1)
    # No few proposals may take all the weight (Ionides 2008).
    weights = weights.clamp_max(len(normal) ** -0.5).cumsum(-1)
    targets = (torch.arange(count).to(weights) + 0.5) / count * weights[:, -1:]
    chosen = torch.searchsorted(weights.nan_to_num(), targets.nan_to_num()).clamp_max(len(normal) - 1)
    return offsets.take_along_dim(chosen[..., None], dim=1).where(weights[:, -1:, None].isfinite(), 0.0)
