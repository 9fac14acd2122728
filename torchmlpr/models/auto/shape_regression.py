"""A Bayesian regression whose terms add up to four parameters of a `Shape`."""

from collections.abc import Callable
from enum import IntEnum
from typing import NamedTuple

import torch
from torch import Tensor

_WORTH = 0.7  # of one row, since the errors of left-out rows are not independent
_LIGHTEST = 0.15  # lighter tails would make a rare large error all but impossible
_STEPS, _FIXED_STEPS, _HALVINGS, _CONVERGED = 20, 3, 12, 0.01
_LARGEST_SCORE = 6.0  # of a row, in estimating the information


class Parameter(IntEnum):
    SHIFT = 0
    LOG_SCALE = 1
    SKEW = 2
    LIGHTNESS = 3


class Term(NamedTuple):
    """(n, k) features for one parameter. Their coefficients have a normal prior, whose deviation may be learned."""

    parameter: Parameter
    features: Tensor
    deviation: float
    is_learned: bool = False


class Design:
    """All the terms' `features` side by side, with the term and the parameter that each belongs to."""

    def __init__(self, terms: list[Term]) -> None:
        self.terms, self.features = terms, torch.cat([term.features for term in terms], dim=1)
        device, widths = self.features.device, torch.tensor([term.features.shape[1] for term in terms])
        self.owners = torch.arange(len(terms)).repeat_interleave(widths).to(device)
        self.parameters = torch.tensor([term.parameter for term in terms], device=device)[self.owners]

    def sums(self, coefficients: Tensor) -> Tensor:
        """(4, n): each parameter in each row."""
        is_own = self.parameters == torch.arange(len(Parameter), device=self.features.device)[:, None]
        *others, lightness = (coefficients * is_own) @ self.features.T
        return torch.stack([*others, lightness.clamp_max(_LIGHTEST)])


class ShapeRegression:
    """The coefficients' posterior mode by Fisher scoring, with the learned priors' variances by MacKay's updates."""

    def __init__(self, design: Design) -> None:
        self._design, like = design, design.features
        self._is_learned = torch.tensor([term.is_learned for term in design.terms], device=like.device)
        self._variances = self._first_variances = like.new_tensor([term.deviation**2 for term in design.terms])
        self.coefficients, self.covariance = torch.zeros_like(like[0]), self._prior.diag()

    @property
    def _prior(self) -> Tensor:
        return self._variances[self._design.owners]

    @property
    def determined(self) -> Tensor:
        """For each coefficient, the share that the data have set."""
        return (1 - self.covariance.diagonal() / self._prior).clamp_min(0)

    def climb(self, log_likelihoods: Callable[[Tensor], Tensor]) -> None:
        """The function gives each row's log likelihood from `Design.sums`."""

        def log_posterior(coefficients: Tensor) -> float:
            total = log_likelihoods(self._design.sums(coefficients)).sum()
            return (_WORTH * total - (coefficients.square() / self._prior).sum() / 2).item()

        for step in range(_STEPS):
            direction, before = self._direction(log_likelihoods), log_posterior(self.coefficients)
            trials = (self.coefficients + direction / 2**halvings for halvings in range(_HALVINGS))
            if (better := next((each for each in trials if log_posterior(each) > before), None)) is None:
                return
            self.coefficients, gain = better, log_posterior(better) - before
            if gain < _CONVERGED and step >= 2 * _FIXED_STEPS:
                return
            if _FIXED_STEPS <= step < _STEPS - 1:
                self._revise_priors()

    def _direction(self, log_likelihoods: Callable[[Tensor], Tensor]) -> Tensor:
        with torch.enable_grad():
            sums = self._design.sums(self.coefficients).requires_grad_()
            scores = torch.autograd.grad(log_likelihoods(sums).sum(), sums)[0].T
        rows = self._design.features * scores[:, self._design.parameters]
        tamed = rows / (scores.norm(dim=1, keepdim=True) / _LARGEST_SCORE).clamp_min(1)
        self.covariance = torch.linalg.inv(_WORTH * tamed.T @ tamed + (1 / self._prior).diag())
        return self.covariance @ (_WORTH * rows.sum(0) - self.coefficients / self._prior)

    def _revise_priors(self) -> None:
        """Half the first variance counts as one further coefficient."""
        squares, counts = (
            torch.zeros_like(self._variances).index_add(0, self._design.owners, each)
            for each in (self.coefficients.square(), self.determined)
        )
        revised = (squares + self._first_variances / 2) / (counts + 1)
        self._variances = revised.where(self._is_learned, self._variances)
