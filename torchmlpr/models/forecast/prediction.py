"""What a `Forecaster` predicts: for each row, a distribution that is given by a table of its quantiles."""

import math
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.special import log_ndtr, ndtr, ndtri

from torchmlpr.core.prediction import Prediction, draw_shape, index_for, standard_normal

_LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2


class TabulatedPrediction(Prediction):
    """P(y ≤ value) = Φ(score) at each of a cell's (…, knots), and the score is linear in y between and beyond them.

    What would lie below the `floor` lies on it. For counts the knots are halfway between whole numbers.
    """

    def __init__(self, values: Tensor, scores: Tensor, floor: Tensor, support: Any) -> None:
        self._values, self._scores, self._floor, self._support = values, scores, floor, support
        super().__init__(floor.shape, validate_args=False)

    @property
    def support(self) -> Any:
        return self._support

    @property
    def has_rsample(self) -> bool:  # type: ignore[override]
        return not self.support.is_discrete

    @property
    def _like(self) -> Tensor:
        return self._floor

    def __getitem__(self, index: Any) -> "TabulatedPrediction":
        places = torch.arange(self._floor.numel(), device=self._floor.device).view(self.batch_shape)
        places = places[index_for(places, index)]
        values, scores = (each.reshape(-1, each.shape[-1])[places] for each in (self._values, self._scores))
        return TabulatedPrediction(values, scores, self._floor.flatten()[places], self.support)

    def _expanded(self, shape: torch.Size) -> "TabulatedPrediction":
        values, scores = (each.expand(*shape, -1) for each in (self._values, self._scores))
        return TabulatedPrediction(values, scores, self._floor.expand(shape), self.support)

    def _interpolated(self, at: Tensor, known: Tensor, wanted: Tensor) -> tuple[Tensor, Tensor]:
        """`wanted` where `known` is `at`, and its slope there."""
        shape, cells = torch.broadcast_shapes(at.shape, self.batch_shape), self._floor.numel()
        at = at.expand(shape).reshape(-1 if cells else 0, cells).T.contiguous()
        known, wanted = (each.reshape(cells, each.shape[-1]) for each in (known, wanted))
        left = (torch.searchsorted(known.contiguous(), at, right=True) - 1).clamp(0, known.shape[1] - 2)
        slope = (wanted.diff() / known.diff()).gather(1, left)
        found = wanted.gather(1, left) + slope * (at - known.gather(1, left))
        return found.T.reshape(shape), slope.T.reshape(shape)

    def icdf(self, value: Tensor) -> Tensor:
        score = ndtri(torch.as_tensor(value, dtype=self._like.dtype, device=self._like.device))
        y = self._interpolated(score, self._scores, self._values)[0]
        return ((y - 0.5).ceil() if self.support.is_discrete else y).maximum(self._floor) + 0.0

    def _score(self, y: Tensor) -> tuple[Tensor, Tensor]:
        edge = y.floor() + 0.5 if self.support.is_discrete else y
        score, slope = self._interpolated(edge, self._values, self._scores)
        return score.masked_fill(y < self._floor, -math.inf), slope

    def cdf(self, value: Any) -> Tensor:
        return ndtr(self._score(self._observed(value))[0])

    def log_prob(self, value: Any) -> Tensor:
        score, slope = self._score(y := self._observed(value))
        if not self.support.is_discrete:
            return (slope.log() - score.square() / 2 - _LOG_ROOT_TWO_PI).where(y != self._floor, log_ndtr(score))
        below = self._score(y - 1)[0]
        low, high = (log_ndtr(each) for each in (below.where(below < 0, -score), score.where(below < 0, -below)))
        return (high + (-(low - high).expm1()).log()).where(self.support.check(y), -math.inf)

    def sample(self, sample_shape: Any = (), *, generator: torch.Generator | None = None) -> Tensor:
        shape = draw_shape(sample_shape, self._like.numel(), self._like) + self.batch_shape
        return self.icdf(ndtr(standard_normal(shape, self._like, generator)))

    def entropy(self) -> Tensor:
        """For counts, each stretch between two knots counts with the probability at its middle."""
        masses, _, second = self._stretches
        lowest = ndtr(self._scores[..., 0])
        if self.support.is_discrete:
            logs = masses * self.log_prob(self._middles.movedim(-1, 0)).movedim(0, -1).nan_to_num(neginf=0.0)
        else:
            logs = masses * ((self._scores.diff() / self._values.diff()).log() - _LOG_ROOT_TWO_PI) - second / 2
        return -logs.sum(-1) - lowest.xlogy(lowest)

    @property
    def _stretches(self) -> tuple[Tensor, Tensor, Tensor]:
        """The integrals of 1, s and s² times the normal density, over the scores s from each knot to the next."""
        masses, densities = ndtr(self._scores).diff(), (-self._scores.square() / 2 - _LOG_ROOT_TWO_PI).exp()
        return masses, -densities.diff(), masses - (self._scores * densities).diff()

    def _summaries(self, level: float) -> dict[str, Tensor]:
        return super()._summaries(level) | {"median": self.median}

    @property
    def mean(self) -> Tensor:
        return self._moments[0]

    @property
    def variance(self) -> Tensor:
        return self._moments[1]

    @property
    def mode(self) -> Tensor:
        """The likeliest of the points halfway between two knots, and the lowest value."""
        middles = self._middles
        candidates = torch.cat([middles, self._lowest[..., None]], dim=-1).movedim(-1, 0)
        return candidates.take_along_dim(self.log_prob(candidates).argmax(0, keepdim=True), dim=0)[0]

    @property
    def _middles(self) -> Tensor:
        middles = self._values[..., :-1] + self._values.diff() / 2
        return middles.round() if self.support.is_discrete else middles

    @property
    def _lowest(self) -> Tensor:
        return self._values[..., 0].floor() if self.support.is_discrete else self._values[..., 0]

    @cached_property
    def _moments(self) -> tuple[Tensor, Tensor]:
        """Between two knots the score is a truncated normal. Little lies beyond the ends, unless it is on the floor."""
        scores, centre, (masses, first, second) = self._scores, self.median, self._stretches
        slopes = self._values.diff() / scores.diff()
        is_flat = (self._values.diff() == 1) & self.support.is_discrete | (masses < 1e-8)
        slopes = slopes.masked_fill(is_flat, 0)
        offsets = self._middles.where(is_flat, self._values[..., :-1] - slopes * scores[..., :-1]) - centre[..., None]
        lowest, below = self._lowest - centre, ndtr(scores[..., 0])
        mean = (offsets * masses + slopes * first).sum(-1) + below * lowest
        square = (offsets.square() * masses + 2 * offsets * slopes * first + slopes.square() * second).sum(-1)
        return centre + mean, (square + below * lowest.square() - mean.square()).clamp_min(0)
