"""The prior on the weights of `BayesLinear`, as weights = mean + factor · u with u of unit variance."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from torchmlpr.core import roots
from torchmlpr.core.checks import as_tensor
from torchmlpr.core.errors import InputError
from torchmlpr.core.parameters import Fixed
from torchmlpr.core.scale import varies
from torchmlpr.models.linear.features import Features

_INTERCEPT_SPREADS = 10.0  # the default prior's standard deviation for the level, in those of the target
_LINKED_SPREADS = 2.0  # on the scale of a link, where ten would allow for rates a million times too high


@dataclass(frozen=True)
class Affine:
    """mean (p, k) + factor (p, k, k) · u, for each output."""

    mean: Tensor
    factor: Tensor

    def at(self, u: Tensor) -> Tensor:
        return self.mean + (self.factor @ u[..., None])[..., 0]

    def through(self, matrix: Tensor, offset: Tensor) -> "Affine":
        return Affine(self.mean @ matrix.T + offset, matrix @ self.factor)


def checked_mean(value: Any) -> Tensor:
    mean = as_tensor(value.value if isinstance(value, Fixed) else value, "prior_mean").detach()
    if mean.ndim > 2 or not mean.isfinite().all():
        raise InputError("prior_mean must be finite: one number, one for each weight, or (weights, outputs).")
    return mean


def checked_variance(value: Any, *, diagonal_only: bool) -> Tensor:
    variance = as_tensor(value.value if isinstance(value, Fixed) else value, "prior_variance").detach()
    if variance.ndim > 2 or not variance.numel() or not variance.isfinite().all():
        raise InputError("prior_variance must be finite: one number, one for each weight, or a covariance matrix.")
    if variance.ndim < 2 and (variance < 0).any():
        raise InputError(f"prior_variance cannot be negative: {variance.tolist()}.")
    if variance.ndim == 2:
        if diagonal_only or variance.shape[0] != variance.shape[1]:
            raise InputError("A prior_variance matrix must be square, and a Laplace prior cannot have one.")
        roots.require_covariance(variance, "prior_variance")
    return variance


def raw_mean(mean: Tensor, features: Features, outputs: int) -> Tensor:
    """`prior_mean` as (p, k)."""
    _require_size(mean, "prior_mean", features)
    if mean.ndim == 2 and mean.shape[1] not in (1, outputs):
        raise InputError(f"prior_mean has {mean.shape[1]} columns, but y has {outputs}.")
    return (mean.T if mean.ndim == 2 else mean).expand(outputs, features.count)


def textbook(mean: Tensor, variance: Tensor, features: Features, outputs: int) -> Affine:
    """The given prior on the raw weights."""
    _require_size(variance, "prior_variance", features)
    factor = roots.of_covariance(variance) if variance.ndim == 2 else variance.sqrt().expand(features.count).diag()
    return Affine(raw_mean(mean, features, outputs), factor.expand(outputs, -1, -1))


def _require_size(values: Tensor, name: str, features: Features) -> None:
    if values.ndim and len(values) != features.count:
        last = ", the intercept last" * features.intercept
        raise InputError(f"{name} is for {len(values)} weights, but the model has {features.count}{last}.")


def moments(triangle: Tensor, shift: Tensor, level: int | None) -> Tensor:
    """Each column's mean, its spread, and whether it varies at all, from the R of the rows less `shift`.

    `level` is the column of ones. Without one the moments are about zero, and R must be that of a mean.
    """
    ones = triangle[:, level] if level is not None else torch.zeros_like(triangle[:, 0])
    means = ones @ triangle
    deviations, size = (triangle - ones[:, None] * means).norm(dim=0), (means + shift).abs()
    real = varies(deviations, size)
    return torch.stack([means, torch.where(real, deviations, torch.where(size > 0, size, 1.0)), real.to(means)])


def unit_free(
    mean: Tensor, weight_variance: Tensor, measured: Tensor, features: Features, *, is_linked: bool = False
) -> Affine:
    """The default prior, on the working weights: a slope times its feature's spread has `weight_variance`.

    So has each level of a category: they are alike beforehand, rare or not, and together count as one column.
    The value at the features' mean has a wide prior, centred on the targets' mean.
    `weight_variance` is (p, slopes), and `measured` comes from `moments`.
    """
    slopes, count = features.slopes, features.count
    (centres, spreads), (levels, sizes) = measured[:2, :slopes], measured[:2, count:]
    deviations = weight_variance.sqrt() / torch.where(features.is_level, 1.0, spreads)
    if not features.intercept:
        return Affine(mean, deviations.diag_embed())
    level_row = torch.cat(
        [-deviations * centres, (_LINKED_SPREADS if is_linked else _INTERCEPT_SPREADS) * sizes[:, None]], dim=1
    )
    factor = torch.cat([torch.nn.functional.pad(deviations.diag_embed(), (0, 1)), level_row[:, None]], dim=1)
    return Affine(torch.cat([mean[:, :-1], levels[:, None]], dim=1), factor)
