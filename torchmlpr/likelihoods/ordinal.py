"""Ordered classes, by the cumulative logit: one function, and thresholds between the classes."""

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from torchmlpr.core.labels import ClassPrediction
from torchmlpr.core.parameters import Positive
from torchmlpr.core.prediction import NormalPrediction
from torchmlpr.likelihoods.bernoulli import Choice
from torchmlpr.likelihoods.quadrature import Feature
from torchmlpr.likelihoods.starting import Working

_SPREAD = 1.5  # how much further apart the thresholds start than they would lie if x explained nothing


class Ordinal(Choice):
    """P(class ≤ k | f) = σ(threshold k − f), for three classes or more.

    Each class but the first and the last has a `width` between its two thresholds, whose mean is 0.
    """

    width = Positive(limits=(1e-3, 1e3))

    def _thresholds(self, like: Tensor) -> Tensor:
        steps = torch.cat([like.new_zeros(1), self.width.to(like).reshape(-1).cumsum(0)])
        return steps - steps.mean()

    def _ends(self, y: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The thresholds below and above each place, and whether it has them."""
        thresholds, place = self._thresholds(y), y.long()
        last = len(thresholds) - 1
        return thresholds[(place - 1).clamp_min(0)], thresholds[place.clamp_max(last)], place > 0, place <= last

    def log_prob(self, y: Tensor, f: Tensor) -> Tensor:
        """σ(b − f) − σ(a − f) = σ(b − f) σ(f − a) (1 − exp(a − b))."""
        low, high, has_low, has_high = self._ends(y)
        gap = (low - high).where(has_low & has_high, -torch.inf)
        return logsigmoid(f - low) * has_low + logsigmoid(high - f) * has_high + (-gap.expm1()).log()

    @torch.no_grad()
    def _feature(self, y: Tensor, **given: Tensor) -> Feature:
        low, high, *_ = self._ends(y)
        return Feature((low + high) / 2, 1 + (high - low) / 2)

    def _predict(self, f: NormalPrediction, **given: Tensor) -> ClassPrediction:
        assert self.classes is not None
        places = torch.arange(len(self.classes)).to(f.mean)
        logs = self._tilted(places, f.mean.reshape(-1, 1), f.variance.reshape(-1, 1)).value
        return ClassPrediction(self.classes, logs.log_softmax(1))

    def _typical(self, y: Tensor, **given: Tensor) -> dict[str, Tensor | float]:
        counts = y[:, 0].long().bincount(minlength=len(self.classes or ())).to(y) + 0.5
        return {"width": _SPREAD * (counts.cumsum(0)[:-1] / counts.sum()).logit().diff()}

    def _working(self, y: Tensor, **given: Tensor) -> Working:
        low, high, has_low, has_high = self._ends(y)
        return Working((low + high) / 2 + has_low.to(y) - has_high.to(y), torch.full_like(y, 4.0))
