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

_PRIOR = 0.5  # the rows' worth that the prior gives each member
_ROBUST_DF, _NORMAL_DF = 4, 30
_LEAST_SPREAD, _SPREAD_STEPS = 1e-6, 40


def by_errors(errors: Tensor, variances: Tensor, counts: Tensor, *, robust: bool = True) -> Tensor:
    """From each member's (k, n) errors and predictive variances.

    The combined errors are scored by a Student's t of the best scale, so that if `robust`, outliers count little.
    """
    rows, df = errors.shape[1], _ROBUST_DF if robust else _NORMAL_DF
    scores = _array(errors * (1 + counts[:, None] / rows) / variances.mean(0).sqrt())

    def loss(weights: Array) -> tuple[float, Array]:
        combined = weights @ scores
        spread = _student_spread(squares := combined**2, df)
        nats = rows / 2 * np.log(spread) + (df + 1) / 2 * np.log1p(squares / spread).sum()
        return nats, scores @ ((df + 1) * combined / (spread + squares))

    return _best_weights(loss, len(errors)).to(errors)


def _student_spread(squares: Array, df: float) -> float:
    """The likeliest squared scale times the degrees of freedom, by expectation maximisation."""
    spread = df * float(np.median(squares)) + _LEAST_SPREAD
    for _ in range(_SPREAD_STEPS):
        spread *= (df + 1) * np.mean(squares / (spread + squares))
        spread = max(spread, _LEAST_SPREAD)
    return spread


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
        pull = weights * gradient - _PRIOR
        return value - _PRIOR * logs.sum(), pull - weights * pull.sum()

    return torch.from_numpy(minimize(penalised, np.zeros(count), jac=True, method="BFGS").x).softmax(0)


def _array(values: Tensor) -> Array:
    return values.detach().double().cpu().numpy()
