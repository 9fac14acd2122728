"""What the package's own optimisers share: their parameters as one vector, and a quick start."""

import inspect
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer


class QuickOptimizer(Optimizer):
    def add_param_group(self, param_group: dict[str, Any]) -> None:
        # The wrapper around this method imports torch's compiler, which takes longer than a typical fit.
        inspect.unwrap(Optimizer.add_param_group)(self, param_group)


def flat(tensors: Iterable[Tensor]) -> Tensor:
    return torch.cat([tensor.detach().reshape(-1) for tensor in tensors])


def flat_gradient(parameters: Iterable[Tensor]) -> Tensor:
    return flat(torch.zeros_like(each) if each.grad is None else each.grad for each in parameters)


def pieces(vector: Tensor, parameters: Sequence[Tensor]) -> list[Tensor]:
    """The inverse of `flat`."""
    parts = vector.split([parameter.numel() for parameter in parameters])
    return [part.view_as(parameter) for parameter, part in zip(parameters, parts, strict=True)]


@torch.no_grad()
def assign(vector: Tensor, parameters: Sequence[Tensor]) -> None:
    for parameter, piece in zip(parameters, pieces(vector, parameters), strict=True):
        parameter.copy_(piece)
