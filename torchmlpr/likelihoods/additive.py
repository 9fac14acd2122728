"""Noise that is added to f, and whose size may differ by row."""

import torch
from torch import Tensor

from torchmlpr.core.parameters import Positive
from torchmlpr.likelihoods.family import Family
from torchmlpr.likelihoods.quadrature import Feature
from torchmlpr.likelihoods.starting import Working

# Few rows often fit about as well with no noise at all, and the error bars would then be far too narrow. This is
# the prior p(log σ) ∝ σ, levelled off above the starting value.
NOISE_LIFT = 0.5


class Additive(Family):
    """y = f + noise. A row's noise has the squared scale `noise_variance` · `noise_factor` + `y_variance`."""

    # The limits are wide, since simulations are often exact to many digits.
    noise_variance = Positive(limits=(1e-10, 1e5), may_be_zero=True, lift=NOISE_LIFT)
    _takes = ("y_variance", "noise_factor")

    def _noise(self, like: Tensor, y_variance: Tensor | float = 0.0, noise_factor: Tensor | float = 1.0) -> Tensor:
        return self.noise_variance.to(like) * noise_factor + y_variance

    @torch.no_grad()
    def _feature(self, y: Tensor, **given: Tensor) -> Feature:
        return Feature(y, self._noise(y, **given).sqrt())

    def _position(self, mean: Tensor, variance: Tensor, **given: Tensor) -> tuple[Tensor, Tensor]:
        return mean, (variance + self._noise(mean, **given)).sqrt()

    def _start(self, y: Tensor, *, reset: bool, **given: Tensor) -> None:
        """The model starts the noise, from what its mean leaves unexplained."""

    def _working(self, y: Tensor, **given: Tensor) -> Working:
        given.pop("censored", None)
        return Working(y, self._noise(y, **given).expand_as(y))
