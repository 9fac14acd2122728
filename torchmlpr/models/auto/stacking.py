"""Stacking: the members' weights are those under which their combination best predicts rows that are left out.

A Dirichlet prior keeps the weights near equal where the rows say little. A member's left-out rows have still helped to
set its hyperparameters, so it is charged for the effective number of those, `counts`, as in Akaike's criterion.
"""

from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from torchmlpr.inference.problem import Moments

Array = NDArray[np.float64]

_SOFTNESS = 0.5  # errors of fewer standard deviations count by their square, and larger ones by their size


def by_errors(errors: Tensor, variances: Tensor, counts: Tensor) -> Tensor:
    """From each member's (k, n) errors and predictive variances. The scale of the combined errors is left free."""
    rows = errors.shape[1]
    scores = _array(errors * (1 + counts[:, None] / rows) / variances.mean(0).sqrt())

    def loss(weights: Array) -> tuple[float, Array]:
        sizes = np.hypot(combined := weights @ scores, _SOFTNESS)
        return rows * np.log(sizes.mean()), scores @ (combined / sizes) / sizes.mean()

    return _best_weights(loss, len(errors)).to(errors)


def by_probabilities(logs: Tensor, counts: Tensor) -> Tensor:
    """From the (k, n) log probabilities that the members give the rows."""
    chances, charges = _array(logs.softmax(0).nan_to_num(1.0)), _array(counts)

    def loss(weights: Array) -> tuple[float, Array]:
        mixed = weights @ chances
        return weights @ charges - np.log(mixed).sum(), charges - chances @ (1 / mixed)

    return _best_weights(loss, len(logs)).to(logs)


def pooled(weights: Tensor, parts: list[Moments]) -> Moments:
    """The mean and the variance of a mixture, so that the members' disagreement counts as uncertainty."""
    means, variances = (torch.stack(each, dim=-1) for each in zip(*parts, strict=True))
    mean = means @ weights
    return Moments(mean, (variances + (means - mean[..., None]).square()) @ weights)


def _best_weights(loss: Callable[[Array], tuple[float, Array]], count: int) -> Tensor:
    """`loss` gives its gradient too."""
    from scipy.optimize import minimize
    from scipy.special import log_softmax

    def penalised(logits: Array) -> tuple[float, Array]:
        value, gradient = loss(weights := np.exp(logs := log_softmax(logits)))
        pull = weights * gradient - 1
        return value - logs.sum(), pull - weights * pull.sum()

    return torch.from_numpy(minimize(penalised, np.zeros(count), jac=True, method="BFGS").x).softmax(0)


def _array(values: Tensor) -> Array:
    return values.detach().double().cpu().numpy()
