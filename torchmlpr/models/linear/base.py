"""What linear and logistic regression share: weights, and a normal prior on them."""

from typing import Any

import torch
from torch import Tensor

from torchmlpr.core.parameters import Positive, slot_of
from torchmlpr.models.linear import priors
from torchmlpr.models.supervised import Supervised

MOST_WEIGHTS_SHOWN = 40  # in a summary


class LinearModel(Supervised):
    """f(x) = features(x) · weights. A subclass has `weights`, `weight_names` and `_learns_prior`."""

    weight_variance = Positive(limits=(1e-10, 1e10))
    weights: Any
    weight_names: Any
    log_weight_variance: Tensor
    _learns_prior: Any
    _prior_mean: Tensor
    _prior_variance: Tensor  # empty where none was given

    def __init__(self) -> None:
        super().__init__()
        for name in ("_prior_mean", "_prior_variance"):
            self.register_buffer(name, torch.zeros(0, dtype=torch.float64))

    @property
    def prior_mean(self) -> Tensor:
        return self._prior_mean.to(self._output_device)

    @prior_mean.setter
    def prior_mean(self, value: Any) -> None:
        self._prior_mean = self._checked_mean(value).to(self._prior_mean)

    @property
    def prior_variance(self) -> Tensor | None:
        """As it was given; see `weight_variance` for the one that is learned otherwise."""
        return self._prior_variance.to(self._output_device) if self._has_prior else None

    @prior_variance.setter
    def prior_variance(self, value: Any) -> None:
        self._prior_variance = (torch.zeros(0) if value is None else self._checked_variance(value)).to(self._prior_mean)
        slot_of(self, "weight_variance").hold_by_default(not self._learns_prior)

    @property
    def _has_prior(self) -> bool:
        return self._prior_variance.numel() > 0

    def _checked_mean(self, value: Any) -> Tensor:
        return priors.checked_mean(value)

    def _checked_variance(self, value: Any) -> Tensor:
        raise NotImplementedError

    def _shows(self, path: str) -> bool:
        return path != "weight_variance" or self._learns_prior

    def _results(self) -> dict[str, Any]:
        rows = zip(self.weight_names, self.weights.mean.tolist(), self.weights.stddev.tolist(), strict=True)
        return {"weights": [{"name": name, "mean": mean, "stddev": stddev} for name, mean, stddev in rows]}
