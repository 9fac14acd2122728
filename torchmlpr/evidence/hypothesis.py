"""A model of the user's own: a log likelihood and a prior."""

import copy
import math
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributions import Distribution, Transform, biject_to

from torchmlpr.core.errors import InputError
from torchmlpr.evidence.integrand import CELLS_PER_BATCH, Integrand
from torchmlpr.models.laplace import Mode

_PROBES = 1024


class Hypothesis(nn.Module):
    """A model of your own for `OccamEvidence`. Any object with these two attributes does as well.

    Args:
        log_likelihood: `log_likelihood(theta, x, y)` gives (S,), or (S, n) to be summed, for S values of the
            parameters, stacked as `prior.sample((S,))` stacks them. x is (n, d), and all are float64 tensors.
        prior: a continuous torch `Distribution` or a `Gaussian`; None if there are no parameters, and theta is
            then (S, 0).
    """

    def __init__(self, log_likelihood: Callable[[Tensor, Any, Tensor], Tensor], *, prior: Distribution | None) -> None:
        super().__init__()
        if not callable(log_likelihood) or not isinstance(prior, Distribution | None):
            raise InputError(
                "A model of your own needs a function log_likelihood(theta, x, y) and a torch Distribution."
            )
        self.log_likelihood, self.prior = log_likelihood, prior


class Parameters(Integrand):
    """A user's parameters, mapped from their prior's support to the real line, and centred and scaled there."""

    random_starts = 8

    def __init__(self, model: Any, x: Tensor | None, y: Tensor, generator: torch.Generator) -> None:
        super().__init__(generator)
        self._function, self._prior = model.log_likelihood, _in_float64(model.prior)
        self._centre, self._scale = torch.zeros(0, dtype=torch.float64), torch.ones(0, dtype=torch.float64)
        self._device = y.device
        if self._prior is not None:
            try:
                self._transform: Transform = biject_to(self._prior.support)
            except NotImplementedError:
                raise InputError(f"Its prior must be continuous, which {type(self._prior).__name__} is not.") from None
            probes = self._unconstrained(_PROBES)
            self._shape, self._device = probes.shape[1:], probes.device
            levels = y.new_tensor([0.16, 0.5, 0.84]).cpu()
            low, self._centre, high = probes.cpu().reshape(_PROBES, -1).quantile(levels, 0)
            self._scale = (high - low) / 2
        self._x, self._y = x if x is None else x.to(self._device), y.to(self._device)
        self.dimension = len(self._centre)
        self.integrated = f"{self.dimension} parameter{'s' * (self.dimension > 1)}" if self.dimension else "nothing"
        with torch.no_grad():
            undefined = self._called(self.sample_prior(_PROBES // 8)).isnan().double().mean()
        if undefined > 0.02:
            raise InputError(f"Its log_likelihood is NaN for {undefined:.0%} of the draws from its prior.")

    def _unconstrained(self, count: int) -> Tensor:
        """torch's distributions draw only from the global generators, so those are lent a seed and put back."""
        assert self._prior is not None
        with torch.random.fork_rng(devices=range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []):
            seed = int(torch.randint(2**62, (), generator=self.generator))
            for each in (torch.default_generator, *torch.cuda.default_generators):
                each.manual_seed(seed)
            return self._transform.inv(self._prior.sample(torch.Size([count])))

    def sample_prior(self, count: int) -> Tensor:
        if self._prior is None:
            return super().sample_prior(count)
        return (self._unconstrained(count).cpu().reshape(count, -1) - self._centre) / self._scale

    def _free(self, u: Tensor) -> Tensor:
        return (self._centre + self._scale * u).reshape(len(u), *self._shape).to(self._device)

    def log_prior(self, u: Tensor) -> Tensor:
        if self._prior is None:
            return super().log_prior(u)
        free = self._free(u)
        theta = self._transform(free)
        parts = self._prior.log_prob(theta), self._transform.log_abs_det_jacobian(free, theta)
        density, volume = (part.reshape(len(u), -1).sum(1).cpu() for part in parts)
        return _impossible_if_undefined(density + volume + self._scale.log().sum())

    def _called(self, u: Tensor) -> Tensor:
        parts = []
        for batch in u.split(max(CELLS_PER_BATCH // self._y.numel(), 1)):
            theta = batch if self._prior is None else self._transform(self._free(batch))
            values = torch.as_tensor(self._function(theta, self._x, self._y), dtype=torch.float64)
            if values.shape[:1] != (len(batch),) or values.shape[1:2] not in ((), (1,), (len(self._y),)):
                raise InputError(
                    f"Its log_likelihood gave shape {tuple(values.shape)} for theta of shape {tuple(theta.shape)}, "
                    "where one value for each row of theta is needed."
                )
            parts.append(values.reshape(len(batch), -1).sum(1).cpu())
        return torch.cat(parts)

    def log_likelihood(self, u: Tensor) -> Tensor:
        return _impossible_if_undefined(self._called(u))

    def _peaks(self) -> Iterator[Mode]:
        try:
            with torch.enable_grad():
                differentiable = self._called(self.sample_prior(2).requires_grad_()).requires_grad
        except RuntimeError:  # it went through NumPy
            differentiable = False
        return super()._peaks() if differentiable else iter(())


def _impossible_if_undefined(values: Tensor) -> Tensor:
    """A heavy-tailed proposal reaches values at which a density overflows."""
    return values.masked_fill(~(values < math.inf), -math.inf)


def _in_float64(value: Any) -> Any:
    """A copy of a distribution in float64, which does not object to values on the edge of its support."""
    if isinstance(value, Tensor):
        return value.detach().double() if value.is_floating_point() else value
    if isinstance(value, list):
        return [_in_float64(item) for item in value]
    if not isinstance(value, Distribution | Transform):
        return value
    twin = copy.copy(value)
    vars(twin).update({name: _in_float64(item) for name, item in vars(twin).items()}, _validate_args=False)
    return twin
