"""What an `AutoRegressor` works out from its targets, besides their scale."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from torchmlpr.core.errors import InputError, Note
from torchmlpr.core.text import listing
from torchmlpr.likelihoods.names import read_likelihood
from torchmlpr.models import targets
from torchmlpr.models.observations import Observations
from torchmlpr.models.repeats import Repeats

_SMALL_COUNT = 3
_TIED = 0.3
_INFLATED = 1.5  # times the standard deviation that the errors would have without their outliers
_NORMAL_SPREAD = 1 / 1.2816  # a normal distribution's standard deviation, over the size that 80% of its errors stay in


def require_suitable(data: Observations, labels: Any) -> None:
    """`labels` name the rows in a message, if not their positions."""
    if len(data.targets) > 1:
        raise InputError(
            f"An AutoRegressor predicts one target, but y has {listing(data.targets)}. Fit one for each, or use "
            "a GPRegressor."
        )
    sizes = [name for name in data.given if name != "censored"]
    if len(named := sizes + ["y_variance"] * bool(data.y_variance.any())) > 1:
        raise InputError(f"{named[0]} and {named[1]} each say how large a row's noise is. Pass only one of them.")
    if sizes and data.y.min() < 0:
        row = int(data.y[:, 0].argmin())
        cell = f'row {row if labels is None else labels[row]} of "{data.targets[0]}" is {data.y.min():g}'
        raise InputError(f"With {sizes[0]}, the target cannot be negative, but {cell}.")
    targets.require_suitable(read_likelihood(likelihood_for(data.y, data.given)), data, labels)


def likelihood_for(y: Tensor, given: Collection[str]) -> str:
    """An exposure or a number of trials says how the noise depends on the row, which a likelihood can use."""
    if "trials" in given:
        return "binomial"
    if "exposure" not in given:
        return "normal"
    return "negative_binomial" if (y % 1 == 0).all() else "gamma" if y.all() else "tweedie"


def without_copies(data: Observations) -> tuple[Observations, tuple[Note, ...]]:
    """A copy would predict its row perfectly when that is left out. If most targets are equal, rows agree by chance."""
    if data.given or commonest_share(data.y) > 0.5:
        return data, ()
    repeats = Repeats(replace(data, x=data.x.nan_to_num(torch.inf)))
    if not repeats.look_like_copies():
        return data, ()
    x = repeats.distinct.x
    return replace(repeats.distinct, x=x.masked_fill(x.isinf(), torch.nan)), repeats.notes("dropped")


def commonest_share(y: Tensor) -> float:
    return int(y.unique(return_counts=True)[1].max()) / len(y)


def has_ties(y: Tensor) -> bool:
    """Whether so many targets are equal that a heavy-tailed distribution would take all the others for outliers."""
    return commonest_share(y) > _TIED


def rival_likelihood(data: Observations, kind: str) -> str | None:
    """One that may suit small counts or rare amounts better than a curve that is rounded or cut off at 0."""
    if data.given or data.y_variance.any() or not data.y.any():
        return None
    if kind == "count":
        return "negative_binomial" if data.y.min() < _SMALL_COUNT else None
    return "tweedie" if kind == "nonnegative" and data.y.median() == 0 else None


def has_outliers(data: Observations, predicted: Tensor) -> bool:
    """Whether a few of the errors make up most of their variance."""
    errors = (data.y - predicted)[data.given.get("censored", 0 * data.y) == 0]
    sizes = (errors - errors.median()).abs()
    return (
        len(sizes) > 1
        and not has_ties(data.y)
        and bool(sizes.square().mean().sqrt() > _INFLATED * _NORMAL_SPREAD * sizes.quantile(0.8))
    )
