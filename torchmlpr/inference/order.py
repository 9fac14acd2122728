"""The fixed order in which approximations meet the rows, and samples along it."""

import math

import numpy as np
import torch
from torch import Tensor

from torchmlpr.inference.problem import WeightedRows

_GOLDEN = (math.sqrt(5) - 1) / 2


def shuffled(x: Tensor) -> Tensor:
    """The rows' numbers in an order that looks random, and depends neither on units nor on the order they came in."""
    values = x.detach().cpu().numpy()
    ranked = np.argsort(values[:, 0], kind="stable")
    if (np.diff(values[ranked, 0]) == 0).any():
        ranked = np.lexsort(values.T[::-1])
    return torch.from_numpy(ranked)[torch.randperm(len(x), generator=torch.Generator().manual_seed(0))].to(x.device)


def tie_breakers(like: Tensor) -> Tensor:
    """Fixed numbers between 0 and 1. A trace of them settles the ties of a grid, which rounding would otherwise."""
    return torch.rand(like.shape, generator=torch.Generator().manual_seed(1), dtype=torch.float64).to(like)


def along(count: int, size: int, like: Tensor, *, variant: int = 0) -> WeightedRows:
    """About `size` of the places 0, ..., count − 1, in order. Each variant takes other ones.

    A third are spread evenly in the logarithm. Early rows have distant neighbours, so they alone tell of long scales.
    """
    if size >= count:
        return WeightedRows(torch.arange(count, device=like.device), like.new_ones(count))
    chances = 2 / count + 1 / (torch.arange(1, count + 1, dtype=torch.float64) * math.log(count + 1))
    for _ in range(8):
        chances = (chances * (size / chances.sum())).clamp_max_(1)
    passed = (chances.cumsum(0) + (0.5 + variant * _GOLDEN) % 1).floor()
    places = passed.diff(prepend=passed.new_zeros(1)).nonzero()[:, 0]
    return WeightedRows(places.to(like.device), (1 / chances[places]).to(like))
