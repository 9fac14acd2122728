"""The upkeep of the summary of the rows on which `BayesLinear` rests, in one process or across ranks."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from torchmlpr.core.checks import LARGEST, is_within
from torchmlpr.core.derivatives import call_with
from torchmlpr.core.errors import InputError
from torchmlpr.core.memory import TILE_ROWS
from torchmlpr.core.ranks import ALONE, Ranks
from torchmlpr.models.base import required_columns
from torchmlpr.models.linear import priors
from torchmlpr.models.linear.bases import Basis
from torchmlpr.models.linear.features import Features
from torchmlpr.models.linear.triangle import Summarised, fading
from torchmlpr.models.observations import Observations
from torchmlpr.models.regressor import Regressor
from torchmlpr.models.shares import gathered

_LAYOUT_ROWS = 1024  # from each rank, where only rounding depends on them


class Summarising(Regressor):
    """A regressor whose `summarised` triangle follows its rows and its `features`."""

    features: Features
    summarised: Summarised
    keep_data: bool
    noise_variance: Any
    _row_weights: Tensor  # 1 until forgetting lowers them
    _level: Tensor  # (p,): taken off y for the sake of rounding
    _ranks = ALONE

    @torch.no_grad()
    def _summarise(self, own: Observations, reset: bool, forgetting: float, ranks: Ranks) -> bool:
        """Take these rows, and those of the other ranks. Returns whether the features were laid out afresh."""
        ranks.each(lambda: self._require_usable(own))
        needs_all = self.keep_data or ranks.size == 1 or getattr(self.features.basis, "_laid_out_by_data", False)
        data = gathered(own if needs_all else own.take(slice(None, None, math.ceil(len(own.x) / _LAYOUT_ROWS))), ranks)
        self._require_room(data, self.rows.x.dtype)
        x, y, known = data.x.to(self.rows.x), self._summarised_y(data), self.features.columns
        fresh = reset or known is None or known.levels != data.columns.levels or len(self._level) != y.shape[1]
        if fresh:
            self.features.start(x, data.columns)
            self._level = y.mean(0) * self.features.intercept
        weights, digest = fading(len(own.x), forgetting).to(x), self.features.digest()
        tiles = self._tiles(x, y, weights) if ranks.size == 1 else self._tiles(own.x.to(x), own.y.to(x), weights)
        ranks.each(lambda: self.summarised.restart(tiles, weights, digest))
        if ranks.size > 1:
            self.summarised.restart([ranks.gather(self.summarised.triangle)], ranks.gather(weights.sum()[None]), digest)
        self._row_weights = ranks.gather(weights) if self.keep_data else weights.new_zeros(0)
        self.rows.keep(data if self.keep_data else data.take(torch.arange(0)))
        return fresh

    def _summarised_y(self, data: Observations) -> Tensor:
        raise NotImplementedError

    def _add(self, more: Observations, forgetting: float) -> None:
        self._require_usable(more)
        if self.rows.x.dtype != torch.float64:
            self._require_room(self._outline().followed_by(more), self.rows.x.dtype)
        weights, decay = fading(len(more.x), forgetting).to(self.rows.x), forgetting ** len(more.x)
        self._summary().add(self._tiles(more.x, more.y, weights), weights, decay=decay)
        if self.keep_data:
            self.rows.keep(self.rows.data.followed_by(more))
            self._row_weights = torch.cat([self._row_weights * decay, weights])

    def _outline(self) -> Observations:
        if self.keep_data or not isinstance(basis := self.features.basis, Basis):
            return self.rows.data
        features, (means, spreads, varies) = self.features, self._measure().double()
        numbers, spreads = features._positions()[0], spreads * varies
        middle, reach = basis._extent(features._shift + means[: features.slopes], spreads, len(numbers))
        steps, x = means.new_tensor([[-1.2], [0], [1.2]]), means.new_zeros(3, len(required_columns(self)))
        x[:, numbers] = middle + steps * reach
        y = self._level + means[features.count :] + steps * spreads[features.count :]
        return replace(self.rows.data, x=x, y=y, y_variance=x.new_zeros(3, 1))

    def _whitened(self, prior: priors.Affine, rows: slice = slice(None)) -> tuple[Tensor, Tensor, Tensor]:
        """A and t such that the data say t = Au + standard normal noise, and the noise's normalising constant."""
        if self._reads_rows:
            design, targets = self.features(self.rows.x[rows]), self.rows.y[rows] - self._level
            noise, weights = self.noise_variance + self.rows.y_variance[rows], self._row_weights[rows, None]
            scale, normaliser = (weights.sqrt() / noise.sqrt()).T, (weights * (2 * math.pi * noise).log()).sum()
        else:
            design, targets = self._summary().triangle.tensor_split([self.features.count], dim=1)
            noise = self.noise_variance.reshape(-1, 1)
            scale, normaliser = noise.rsqrt(), self.summarised.count * (2 * math.pi * noise).log().sum()
        return scale[..., None] * (design @ prior.factor), scale * (targets.T - prior.mean @ design.T), normaliser / 2

    def _whitened_by(self, ranks: Ranks, prior: Callable[[], priors.Affine]) -> tuple[Tensor, Tensor, Tensor]:
        """`_whitened`, for which each rank reads only its share if the rows themselves are needed.

        The loss depends on [A t] through its Gram matrix alone. With Q from a share's QR decomposition held still,
        Qᵀ[A t] has the share's Gram matrix and its derivative, in k + 1 rows.
        """
        if ranks.size == 1 or not self._reads_rows:
            return self._whitened(prior())
        width = self.features.count + 1

        def own() -> Tensor:
            a, t, normaliser = self._whitened(prior(), ranks.share(len(self.rows.x)))
            both = torch.cat([a, t[..., None]], dim=2)
            condensed = torch.linalg.qr(both.detach()).Q.mT @ both
            above = ranks.rank * width
            placed = nn.functional.pad(condensed, (0, 0, above, ranks.size * width - above - condensed.shape[1]))
            return torch.cat([placed.flatten(), normaliser[None]])

        total = ranks.sum_over(self, own)
        both = total[:-1].view(len(self.targets), -1, width)
        return both[..., :-1], both[..., -1], total[-1]

    @property
    def _reads_rows(self) -> bool:
        return self.keep_data and (self.features.trainable or bool(self.rows.y_variance.any()))

    def _design(self, x: Tensor, *, live: bool) -> Tensor:
        frozen = {} if live else {name: value.detach() for name, value in self.features.named_parameters()}
        return call_with(self.features, frozen, lambda: self.features(x)) if frozen else self.features(x)

    def _tiles(self, x: Tensor, y: Tensor, weights: Tensor) -> Iterator[Tensor]:
        """Weighted tiles of [design, y − level]."""
        for inputs, targets, weight in zip(*(part.split(TILE_ROWS) for part in (x, y, weights)), strict=True):
            tile = torch.cat([self._design(inputs, live=False), targets - self._level], dim=1)
            if not is_within(tile, 2 * LARGEST[self.rows.x.dtype]):
                raise InputError(
                    "The basis gave features that are too large or not finite. Rescale x, or use a lower degree."
                )
            yield tile if (weight == 1).all() else tile * weight[:, None].sqrt()

    def _summary(self) -> Summarised:
        """The rows' summary, made afresh if the basis has changed since."""
        if self.summarised.basis != (digest := self.features.digest()):
            if not self.keep_data:
                raise InputError("The basis has changed, and with keep_data=False the rows are gone. Fit again.")
            with torch.inference_mode(False):
                self.summarised.restart(
                    self._tiles(self.rows.x, self._summarised_y(self.rows.data), self._row_weights),
                    self._row_weights,
                    digest,
                )
        return self.summarised

    def _measure(self) -> Tensor:
        features, summary = self.features, self._summary()
        shift = torch.cat([features._shift, self._level.new_zeros(int(features.intercept)), self._level])
        ones = features.count - 1 if features.intercept else None
        return priors.moments(summary.triangle / summary.count.sqrt(), shift, ones)

    def _require_usable(self, data: Observations) -> None:
        if not self.keep_data and (self.features.trainable or data.y_variance.any()):
            raise InputError("y_variance and a trainable basis need the rows at every step, so keep_data must be True.")
        if "noise_factor" in self.likelihood._takes and not self.noise_variance.all() and not data.y_variance.all():
            raise InputError("With noise_variance=0, every row needs a positive y_variance.")
