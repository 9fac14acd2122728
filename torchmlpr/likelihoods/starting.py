"""Where a fit starts, and how to find that for a likelihood of which only the log density is known."""

import math
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchmlpr.core.derivatives import call_with
from torchmlpr.core.parameters import own_slots
from torchmlpr.core.scale import is_constant, spread
from torchmlpr.likelihoods.quadrature import Feature, integrate

_MOST_CELLS = 512


class Working(NamedTuple):
    """Rough stand-ins for y on the scale of f, from which a fit starts.

    Each value has normal noise of the given variance. `hidden` is the variance that f may have beyond that of the
    values, since coarse targets such as classes show little of it.
    """

    values: Tensor
    variance: Tensor
    hidden: Tensor | float = 0.0

    @property
    def spread(self) -> Tensor:
        """(p,): about how much f varies."""
        unseen = torch.as_tensor(self.hidden).to(self.values).sqrt()
        return spread(self.values).masked_fill(is_constant(self.values) & (unseen > 0), 0).hypot(unseen)


def _some(y: Tensor) -> Tensor:
    return y.flatten()[:: math.ceil(y.numel() / _MOST_CELLS)].double()


def _level(likelihood: Any, y: Tensor) -> tuple[Tensor, Tensor]:
    """The one f that suits all of (n,) y, and a distance within which it lies whatever the link is."""
    zero, reach = y.new_zeros(1), 10 * y.abs().max().clamp_min(1)[None]
    z, log_terms = integrate(lambda f: likelihood._log_density(y, f).sum(1, True), zero, reach, Feature(zero, zero + 1))
    return reach * (log_terms.softmax(0) * z).sum(), reach


@torch.no_grad()
def typical_values(likelihood: Any, y: Tensor) -> dict[str, Any]:
    """A given value stays. Each other positive number in turn takes the value that suits y best if f is constant."""
    if not (slots := list(own_slots(likelihood))):
        return {}
    some = _some(y)
    values = {s.name: some.new_tensor(s.default if s.record.given is None else s.record.given) for s in slots}

    def under(trial: dict[str, Tensor], function: Any) -> Any:
        return call_with(likelihood, {s.prefix + s.name: s.encoded(trial[s.name]) for s in slots}, function)

    for slot in (each for each in slots if each.record.given is None and each.prefix == "log_"):
        level, _ = under(values, partial(_level, likelihood, some))
        trials = torch.logspace(-9, 9, 37, dtype=torch.float64).to(some)
        fits = [
            under(values | {slot.name: each}, partial(likelihood._log_density, some, level)).sum() for each in trials
        ]
        values[slot.name] = trials[_likeliest(torch.stack(fits), trials)]
    return values


def _likeliest(fits: Tensor, trials: Tensor) -> Tensor:
    """The place of the best of some positive trials. Where the data cannot tell, it is one near 1."""
    return (fits.nan_to_num(-math.inf, -math.inf) - trials.log().square() / 50).argmax()


@torch.no_grad()
def working_values(likelihood: Any, y: Tensor) -> Working:
    """Each cell's posterior mean of f, under the normal prior that suits all cells best."""
    level, reach = _level(likelihood, some := _some(y))
    trials = reach.square() * torch.logspace(-16, 0, 33, dtype=torch.float64).to(some)
    tilted = likelihood._tilted(some, level, trials[:, None])
    variance = trials[_likeliest(tilted.value.sum(1), trials)]
    if likelihood._records:  # they start where they explain all the variation, so f gets as much as they take
        variance = variance.maximum(1 / tilted.slope[0].square().mean().clamp_min(1 / reach[0] ** 2))
    _, slope, curvature = likelihood._tilted(y, level.to(y), variance := variance.to(y))
    noise = (1 / curvature.mean().clamp_min(0) - variance).clamp(1e-6 * variance, 1e3 * variance)
    return Working(level.to(y) + variance * slope, noise.expand_as(y), variance.minimum(noise))
