"""The distribution of a new y where f is uncertain: ∫ p(y | f) N(f; mean, variance) df, for each cell."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor
from torch.distributions import constraints
from torch.special import ndtr, ndtri

from torchmlpr.core import numerical
from torchmlpr.core.prediction import Prediction, draw_shape, index_for, standard_normal
from torchmlpr.likelihoods.quadrature import deviation_from, expectation, in_tiles

_DRAWS, _CELLS_DRAWN = 4096, 256  # for each cell of a likelihood that only samples; and the cells drawn at a time
_TYPICAL = 181
_FINE, _ROUGH = 1e-9, 1e-2  # the error of a quantile, in normal scores


@contextmanager
def seeded(generator: torch.Generator | None, like: Tensor) -> Iterator[None]:
    """PyTorch's distributions draw only from the global generators, so those are lent a seed and put back."""
    if generator is None:
        yield
        return
    seed = int(torch.randint(2**62, (), generator=generator, device=generator.device))
    with torch.random.fork_rng(devices=[like.device] if like.is_cuda else []):
        torch.default_generator.manual_seed(seed)
        if like.is_cuda:
            torch.cuda.default_generators[like.device.index].manual_seed(seed)
        yield


class Predictive(Prediction):
    """Its `cells` are the `mean` and the `variance` of f, and each row's further values, such as its exposure."""

    has_rsample = False

    def __init__(self, likelihood: Any, **cells: Tensor) -> None:
        self._likelihood, like = likelihood, cells["mean"]
        self._cells = dict(
            zip(cells, torch.broadcast_tensors(*(each.to(like) for each in cells.values())), strict=True)
        )
        super().__init__(self._cells["mean"].shape, validate_args=False)

    @property
    def support(self) -> Any:
        return self._likelihood.support

    @property
    def mean(self) -> Tensor:
        return self._moments[0]

    @property
    def variance(self) -> Tensor:
        return self._moments[1]

    @cached_property
    def _moments(self) -> tuple[Tensor, Tensor]:
        return self._likelihood._moments(**self._cells)

    def _mapped(self, function: Callable[[Tensor], Tensor]) -> Self:
        return type(self)(self._likelihood, **{name: function(each) for name, each in self._cells.items()})

    def __getitem__(self, index: Any) -> Self:
        index = index_for(self._cells["mean"], index)
        return self._mapped(lambda each: each[index])

    def _expanded(self, shape: torch.Size) -> Self:
        return self._mapped(lambda each: each.expand(shape))

    @property
    def _like(self) -> Tensor:
        return self._cells["mean"]

    def log_prob(self, value: Any) -> Tensor:
        y = self._observed(value)
        is_possible = self._likelihood.support.check(y) & y.isfinite()
        return self._log_expected(y.where(is_possible, 1.0)).where(is_possible, -math.inf)

    def _log_tail(self, value: Tensor, side: Tensor) -> Tensor:
        return self._log_expected(value, censored=side)

    def _unrounded(self, value: Tensor, side: Tensor) -> tuple[Tensor, Tensor]:
        return self._likelihood._unrounded(value, side)

    def _log_expected(self, y: Tensor, **more: Tensor) -> Tensor:
        return self._likelihood._tilted(y, **self._cells, **more).value

    def sample(self, sample_shape: Any = (), *, generator: torch.Generator | None = None) -> Tensor:
        shape = draw_shape(sample_shape, self._like.numel(), self._like) + self.batch_shape
        with torch.no_grad(), seeded(generator, self._like):
            return self._drawn(standard_normal(shape, self._like, None), **self._cells)

    def _drawn(self, z: Tensor, mean: Tensor, variance: Tensor, **given: Tensor) -> Tensor:
        return self._likelihood.sample(mean + variance.sqrt() * z, **given).to(mean)

    def _typical_values(self) -> tuple[Tensor, Tensor, Tensor]:
        """Quantiles at evenly spaced normal scores, their log probabilities, and the probability each stands for."""
        z = torch.linspace(-4.5, 4.5, _TYPICAL).to(self._like).view(-1, *[1] * len(self.batch_shape))
        values = self._rough_quantiles(ndtr(z))
        return values, self.log_prob(values), (-z.square() / 2).softmax(0)

    @property
    def mode(self) -> Tensor:
        """The likeliest of many quantiles, so within a twentieth of a standard deviation or so."""
        values, logs, _ = self._typical_values()
        return values.gather(0, logs.argmax(0, keepdim=True))[0]

    def entropy(self) -> Tensor:
        _, logs, weights = self._typical_values()
        return -(weights * logs).sum(0)

    def _summaries(self, level: float) -> dict[str, Tensor]:
        return super()._summaries(level) | {"median": self.median}


class FamilyPrediction(Predictive):
    """For a likelihood that knows its distribution function. The rest follows from that by quadrature."""

    def cdf(self, value: Any) -> Tensor:
        def tile(mean: Tensor, variance: Tensor, y: Tensor, **given: Tensor) -> Tensor:
            feature = likelihood._feature(y, **given)
            return expectation(lambda f: likelihood.cdf(y, f, **given), mean, deviation_from(variance), feature)

        likelihood, y = self._likelihood, self._observed(value)
        is_inside = y.isfinite() & (y >= getattr(self.support, "lower_bound", -math.inf))
        inside = in_tiles(tile, **self._cells, y=y.where(is_inside, 1.0)).clamp(0, 1)
        return inside.where(is_inside, (y.sign() + 1) / 2)

    def _position(self) -> tuple[Tensor, Tensor]:
        """Roughly the centre and the spread of each cell, on the scale of `numerical.line_for`."""
        return self._likelihood._position(**self._cells)

    def _quantiles(self, value: Tensor, tolerance: float) -> Tensor:
        level = torch.as_tensor(value, dtype=torch.float64, device=self._like.device)
        shape = torch.broadcast_shapes(level.shape, self.batch_shape)
        cells = self._mapped(lambda each: each.detach().double().expand(shape).flatten())
        inner = level.clamp(1e-12, 1 - 1e-12).expand(shape).flatten()
        found = numerical.quantiles(cells, inner, *cells._position(), tolerance=tolerance)
        lowest, highest = (getattr(self.support, end, sign * math.inf) for end, sign in _ENDS)
        highest = self._cells.get("trials", highest)
        return found.view(shape).where(level > 0, lowest).where(level < 1, highest).to(self._like)

    def _rough_quantiles(self, level: Tensor) -> Tensor:
        return self._quantiles(level, _ROUGH)

    def icdf(self, value: Tensor) -> Tensor:
        found = self._quantiles(value, _FINE)
        if self.support.is_discrete or not (torch.is_grad_enabled() and self.mean.requires_grad):
            return found
        # This adds 0, and the gradient that follows from cdf(quantile) = level.
        reached, density = self.cdf(found), self.log_prob(found).detach().exp()
        is_smooth = (density > 0) & ((found != 0) | (self.support is constraints.real))
        return found - (reached - reached.detach()) * is_smooth / density.where(is_smooth, 1.0)

    def crps(self, value: Any) -> Tensor:
        below, above = self._crps_parts(self._observed(value))
        return below + above


_ENDS = (("lower_bound", -1), ("upper_bound", 1))


class SampledPrediction(Predictive):
    """For a likelihood that only samples. All but `log_prob` come from a few thousand draws with a fixed seed."""

    @cached_property
    def support(self) -> Any:
        """Counts are known by their draws, if the likelihood has not said what it gives."""
        if (stated := self._likelihood.support) is not constraints.real or not self._like.numel():
            return stated
        draws = self._mapped(lambda each: each.flatten()[:1]).sample(64, generator=torch.Generator().manual_seed(0))
        return constraints.nonnegative_integer if constraints.nonnegative_integer.check(draws).all() else stated

    @torch.no_grad()
    def _of_draws(self, function: Callable[..., Any], **more: Tensor) -> Tensor:
        """A function of each cell's sorted draws, (draws, n), and of its further values."""

        def tile(**cells: Tensor) -> Any:
            extra, levels = [cells.pop(name) for name in more], (torch.arange(_DRAWS).to(cells["mean"]) + 0.5) / _DRAWS
            with seeded(torch.Generator().manual_seed(0), cells["mean"]):
                return function(self._drawn(ndtri(levels)[:, None], **cells).sort(0).values, *extra)

        return in_tiles(tile, _CELLS_DRAWN, **self._cells, **more)

    @cached_property
    def _moments(self) -> tuple[Tensor, Tensor]:
        mean, variance = self._of_draws(lambda draws: (draws.mean(0), draws.var(0)))
        return mean, variance

    def cdf(self, value: Any) -> Tensor:
        return self._of_draws(lambda draws, y: (draws <= y).double().mean(0), y=self._observed(value))

    def icdf(self, value: Tensor) -> Tensor:
        place = (torch.as_tensor(value).to(self._like) * _DRAWS).ceil().clamp(1, _DRAWS) - 1
        return self._of_draws(lambda draws, place: draws.gather(0, place.long()[None])[0], place=place)

    def _crps_parts(self, value: Tensor) -> tuple[Tensor, Tensor]:
        def parts(draws: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
            level = ((torch.arange(_DRAWS).to(y) + 0.5) / _DRAWS)[:, None]
            return 2 * (level * (y - draws).clamp_min(0)).mean(0), 2 * ((1 - level) * (draws - y).clamp_min(0)).mean(0)

        below, above = self._of_draws(parts, y=value)
        return below, above

    def crps(self, value: Any) -> Tensor:
        below, above = self._crps_parts(self._observed(value))
        return below + above
