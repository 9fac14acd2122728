"""A cache that cannot outlive a change to the module that it was computed from."""

from typing import Any, Generic, TypeVar

import torch
from torch import Tensor, nn

from torchmlpr.core.parameters import Parametrized
from torchmlpr.core.stored import own_tensors
from torchmlpr.data.columns import Columns

Value = TypeVar("Value")

_INERT = ("training", "fit_result")  # in our own modules these change no result


class Cache(Generic[Value]):
    """Holds one value, with a copy of everything in the module that it may depend on.

    Values are compared, since version counters miss writes through `.data`. Copies and pickles start empty.
    """

    def __init__(self) -> None:
        self._entry: tuple[Value, list[Any], list[Tensor]] | None = None

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return type(self), ()

    def get(self, module: nn.Module) -> Value | None:
        if self._entry is not None:
            settings, tensors = _contents(module)
            if settings == self._entry[1] and all(map(torch.equal, tensors, self._entry[2])):
                return self._entry[0]
            self.clear()
        return None

    def put(self, module: nn.Module, value: Value) -> None:
        settings, tensors = _contents(module)
        self._entry = value, settings, [tensor.detach().clone() for tensor in tensors]

    def clear(self) -> None:
        self._entry = None


def _contents(root: nn.Module) -> tuple[list[Any], list[Tensor]]:
    settings: list[Any] = []
    tensors: list[Tensor] = []
    for module in root.modules():
        settings.append(module if module is not root else None)  # a reference to the root would be a cycle
        for name, value in (vars(module) | own_tensors(module)).items():
            if isinstance(value, Tensor):
                settings.append((name, value.dtype, value.device))
                tensors.append(value)
            elif isinstance(module, Parametrized | nn.ModuleList) and (name in _INERT or name.startswith("_")):
                continue
            elif isinstance(value, Columns):
                settings.append((name, value))
            elif isinstance(value, int | float | str | tuple | list | None):
                settings.append((name, repr(value)))
    return settings, tensors
