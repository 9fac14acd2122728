"""Slips in using a regressor that raise no error by themselves, yet spoil its results."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.modules.dropout import _DropoutNd

from torchmlpr.core.errors import Note
from torchmlpr.models.observations import Observations

SHARED_KERNEL = Note(
    "shared_kernel",
    "Another model has since fitted this model's kernel to its own data, so these results mix the two. Give each "
    "model a kernel of its own, such as copy.deepcopy(kernel), and fit again.",
    worrying=True,
)


def in_data(x: Any, data: Observations) -> Iterator[Note]:
    if isinstance(x, Tensor) and x.grad_fn is not None:
        message = (
            "x was computed with a graph, but a model keeps only its values, so no gradient reaches what made it. To "
            "train a network, put it in kernels.Deep or make it the basis; otherwise pass x.detach()."
        )
        yield Note("detached", message, worrying=True)
    for name, values in zip(data.targets, data.y.T, strict=True):
        if name in data.columns.names and torch.equal(data.x[:, data.columns.names.index(name)], values):
            message = f'The target "{name}" is also a column of x, so the model only copies it. Drop it from x.'
            yield Note("leak", message, worrying=True)


def in_modes(model: nn.Module) -> Iterator[Note]:
    layers = (layer for layer in model.modules() if isinstance(layer, _DropoutNd | _BatchNorm) and layer.training)
    if (layer := next(layers, None)) is not None:
        message = (
            f"The network's {type(layer).__name__} is in training mode, so a prediction depends on chance or on the "
            "other rows. Call eval() on the model first."
        )
        yield Note("training_mode", message, worrying=True)
