"""Parts: child modules, such as a model's likelihood, whose hyperparameters and stored names are their owner's."""

import copy
from collections.abc import Callable
from typing import Any, Self, TypeVar

from torch import Tensor, nn

from torchmlpr.core.errors import InputError
from torchmlpr.core.parameters import Parametrized
from torchmlpr.core.stored import is_part, stored_tensors

Module = TypeVar("Module", bound=Parametrized)


class Part(Parametrized):
    """A piece of an `Owner`, which stores its state."""

    _is_part = True
    get_extra_state, set_extra_state = nn.Module.get_extra_state, nn.Module.set_extra_state


class Owner(Parametrized):
    """To PyTorch's tools, the tensors of its parts are its own, under their stored names.

    A part's parameters are listed among the owner's as tied weights. Where a tool such as `parametrize` replaces the
    owner's entry, that is the one which the part computes with.
    """

    def __init__(self) -> None:
        super().__init__()
        self.register_load_state_dict_post_hook(Owner._tie_parts)  # `assign=True` makes new parameters

    def __getattr__(self, name: str) -> Any:
        try:
            value: Any = super().__getattr__(name)
        except AttributeError:
            if (path := self._path_in_part(name)) is None:
                raise
            return self.get_buffer(path)
        if not is_part(value):
            return value
        if replaced := {key: own for key, each in value._parameters.items() if (own := getattr(self, key)) is not each}:
            (value := sharing(value))._parameters.update(replaced)
        return value

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(value, Tensor) and not isinstance(value, nn.Parameter) and (path := self._path_in_part(name)):
            part, _, name = path.partition(".")
            return setattr(self._modules[part], name, value)
        if is_part(value) and (old := self._modules.get(name)) is not None:
            for tied, _ in old.named_parameters():
                self._parameters.pop(tied, None)
        super().__setattr__(name, value)
        if is_part(value):
            self._tie_parts()

    def register_parameter(self, name: str, param: nn.Parameter | None) -> None:
        super().register_parameter(name, param)
        for part in filter(is_part, self.children()):
            if name in dict(part.named_parameters()):
                part.register_parameter(name, param)

    def _path_in_part(self, name: str) -> str | None:
        """Where the buffer with this stored name is."""
        may_be_stored = name.startswith("_") and not name.startswith("__") and "_modules" in vars(self)
        tensors = stored_tensors(self) if may_be_stored else ()
        return next((path for path, _, row in tensors if row.name == name and "." in path), None)

    def _tie_parts(self, *_: Any) -> None:
        if tied := {name: each for part in filter(is_part, self.children()) for name, each in part.named_parameters()}:
            self._parameters = tied | self._parameters | tied  # they come first, and replace older entries

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        super()._apply(fn, recurse)._tie_parts()
        return self


class Forwarded:
    """A class attribute that stands for the attribute of the same name in one of the module's parts."""

    def __init__(self, part: str) -> None:
        self._part = part

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, module: nn.Module | None, owner: type) -> Any:
        return self if module is None else getattr(getattr(module, self._part), self._name)

    def __set__(self, module: nn.Module, value: Any) -> None:
        if not hasattr(part := getattr(module, self._part), self._name):
            raise InputError(f"The {self._part} {part!r} has no {self._name}.")
        setattr(part, self._name, value)


def sharing(module: Module, **children: nn.Module) -> Module:
    """A module with these children in place of its own, which shares all its other children and tensors."""
    twin = copy.copy(module)
    vars(twin).update({name: dict(vars(module)[name]) for name in ("_modules", "_parameters", "_buffers")})
    for name, child in children.items():
        nn.Module.__setattr__(twin, name, child)
    return twin
