"""The experiment of Murray and Ghahramani, "A note on the evidence and Bayesian Occam's razor" (2005)."""

import itertools
from typing import Any

import torch
from torch import Tensor

from torchmlpr.core.errors import InputError
from torchmlpr.models.linear.logistic import BayesLogistic


def grid_inputs() -> Tensor:
    """The nine points of {−1, 0, 1}², as (9, 2), with x₁ changing slowest."""
    return torch.tensor(list(itertools.product([-1, 0, 1], repeat=2)), dtype=torch.float64)


def grid_models(prior_variance: Any = 1e3, *, prior_mean: Any = 0.0) -> dict[str, BayesLogistic]:
    """M0 to M3, whose logits are 0, θ₁x₁, θ₁x₁ + θ₂x₂ and θ₁x₁ + θ₂x₂ + θ₃.

    The prior is given for all three weights, and each smaller model takes its marginal.
    """
    if prior_variance is None:
        raise InputError("The grid models need a prior_variance: a number, three of them, or a 3 × 3 covariance.")
    full = BayesLogistic(prior_mean=prior_mean, prior_variance=prior_variance)
    mean, variance = full.prior_mean, full.prior_variance
    assert variance is not None
    for name, given in (("prior_mean", mean), ("prior_variance", variance)):
        if given.ndim and len(given) != 3:
            raise InputError(f"{name} has {len(given)} entries, but the grid models have 3 weights.")
    models = {"M0": BayesLogistic([], intercept=False, prior_variance=1.0)}
    for count in (1, 2, 3):
        part, own = (given[(slice(count),) * given.ndim] for given in (mean, variance))
        models[f"M{count}"] = BayesLogistic([0, 1][:count], intercept=count == 3, prior_mean=part, prior_variance=own)
    return models
