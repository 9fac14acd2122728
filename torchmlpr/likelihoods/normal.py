"""Normal noise."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.special import log_ndtr, ndtr

from torchmlpr.core.precision import without_overflow
from torchmlpr.core.prediction import NormalPrediction, Prediction
from torchmlpr.core.stored import Stored, stored
from torchmlpr.likelihoods.additive import Additive
from torchmlpr.likelihoods.quadrature import Tilted


class Normal(Additive):
    """y = f + noise, where the noise is normal with the variance `noise_variance`.

    In a model with a `target_transform`, y here stands for the transformed target. `_predict` alone undoes that.
    """

    _name = "normal"
    _stored = stored(Stored("target_transform", optional=True))

    def __init__(self, noise_variance: Any = None) -> None:
        super().__init__(noise_variance=noise_variance)

    def log_prob(self, y: Tensor, f: Tensor, **given: Tensor) -> Tensor:
        return self._tilted(y, f, torch.zeros_like(f), **given).value

    def sample(self, f: Tensor, **given: Tensor) -> Tensor:
        return f + self._noise(f, **given).sqrt() * torch.randn_like(f)

    def _tail(self, y: Tensor, f: Tensor, *, upper: bool, **given: Tensor) -> Tensor:
        return ndtr((f - y if upper else y - f) / self._noise(f, **given).sqrt())

    def _tilted(self, y: Tensor, mean: Tensor, variance: Tensor, **given: Tensor) -> Tilted:
        side = given.pop("censored", None)
        total = variance + self._noise(mean, **given)
        z = (y - mean) / total.sqrt()
        log_density = -0.5 * (z.square() + math.log(2 * math.pi))
        seen = Tilted(log_density - total.log() / 2, z / total.sqrt(), (1 / total).expand_as(z))
        if side is None:
            return seen
        log_tail = log_ndtr(-side * z)
        hazard = math.sqrt(2 / math.pi) / torch.special.erfcx((side * z / math.sqrt(2)).clamp_min(-20))
        beyond = log_tail, side * hazard / total.sqrt(), (hazard * (hazard - side * z)).clamp(0, 1) / total
        return Tilted(*(own.where(side == 0, other) for own, other in zip(seen, beyond, strict=True)))

    def _predict(self, f: NormalPrediction, **given: Tensor) -> Prediction:
        """Here `y_variance` is in the units of the target itself."""
        if "y_variance" in given:
            given["y_variance"] = self._transform.variance(self._transform.inverse(f.mean), given["y_variance"])
        variance = without_overflow(f.variance + self._noise(f.mean, **given))
        return self._transform.prediction(NormalPrediction(f.mean, variance))

    def _for_solver(self, y: Tensor, known: Tensor, scale: Tensor) -> tuple[Tensor, Tensor]:
        """What a solver takes: (n, p) values with normal noise, and its (n, 1) or (n, p) variances over `scale`²."""
        known = self._transform.variance(y, known)
        noise = self.noise_variance + (known / scale.square() if known.any() else known[:, :1])
        return self._transform.forward(y), noise
