"""The names under which a module is stored, which stay as they are when its attributes are renamed or moved."""

import dataclasses
import inspect
import json
from collections.abc import Callable, Iterator
from typing import Any, ClassVar

import torch
from torch import Tensor, nn


@dataclasses.dataclass(frozen=True)
class Stored:
    """One row of a class's table `_stored`: its `name` in files and in `state_dict`, and the attribute that holds it.

    A parameter or a buffer needs a row only if the two names differ, or if it is optional. Any other attribute is
    stored only if it has a row, as JSON, and `read` rebuilds it from that. Older files lack what is `optional`, which
    then keeps the value that the constructor gave it.
    """

    name: str
    attribute: str = ""  # if it is not the name
    read: Callable[[Any], Any] | None = None
    optional: bool = False


def stored(*rows: Stored | str) -> tuple[Stored, ...]:
    """A class's table `_stored`. A name alone is that of an attribute which JSON can hold as it is."""
    return tuple(Stored(row) if isinstance(row, str) else row for row in rows)


class Storable(nn.Module):
    """A module whose `state_dict` has stored names, holds tensors alone, and resizes the module when it is loaded.

    A child that is a `Part` adds its names to those of its owner, so state can move into a part without a new format.
    """

    _stored: ClassVar[tuple[Stored, ...]] = ()  # a subclass adds to the rows of its bases

    def _arguments(self) -> dict[str, Any]:
        """The constructor's arguments that rebuild the structure: JSON values, modules, or lists and dicts of them.

        By default each is the attribute of the same name. Tensors are left to the `state_dict`.
        """
        values = {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}
        return {name: value for name, value in values.items() if not isinstance(value, Tensor)}

    def _values(self) -> dict[str, Any]:
        """The state that is no tensor."""
        return {row.name: getattr(owner, name) for owner, name, row in _stored_values(self)}

    def _load_values(self, values: dict[str, Any]) -> None:
        for owner, name, row in _stored_values(self):
            if row.name in values or not row.optional:
                value = values[row.name]
                setattr(owner, name, value if value is None or row.read is None else row.read(value))

    def get_extra_state(self) -> Tensor:
        return json_to_tensor(self._values())

    def set_extra_state(self, state: Tensor) -> None:
        self._load_values(tensor_to_json(state))

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        if not is_part(self):  # the owner stores a part's tensors
            for _, tensor, row in stored_tensors(self):
                destination[prefix + row.name] = tensor if keep_vars else tensor.detach()
            destination[f"{prefix}_extra_state"] = self.get_extra_state()

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        # As the latest hook it runs last, so the user's own hooks see the stored names.
        with self._register_load_state_dict_pre_hook(_to_attribute_names, with_module=True):
            super()._load_from_state_dict(*args, **kwargs)


def _to_attribute_names(
    module: Storable, state: dict[str, Any], prefix: str, _: Any, strict: bool, missing: list[str], *rest: Any
) -> None:
    """Rename the tensors that a module is about to load, and resize its own to suit them."""
    tensors = [] if is_part(module) else list(stored_tensors(module))  # the owner has done this for a part
    rows = {prefix + row.name: row for *_, row in tensors}
    given = {key: state.pop(key) for key in rows if key in state}
    missing += [key for key, row in rows.items() if key not in given and not row.optional]
    for path, tensor, row in tensors:
        state[prefix + path] = value = given.get(prefix + row.name, tensor)
        resize(tensor, value.shape)


def is_part(module: nn.Module | None) -> bool:
    return getattr(type(module), "_is_part", False)


def with_parts(module: nn.Module) -> list[tuple[str, nn.Module]]:
    """A module's parts and then the module itself, each with the prefix of its attributes."""
    return [
        *((f"{name}.", getattr(module, name)) for name, child in module.named_children() if is_part(child)),
        ("", module),
    ]


def own_tensors(module: nn.Module) -> dict[str, Any]:
    return module._parameters | module._buffers


def _table(owner: nn.Module) -> dict[str, Stored]:
    """The rows of its class and of that class's bases, by attribute."""
    bases = reversed(type(owner).__mro__)
    return {row.attribute or row.name: row for base in bases for row in vars(base).get("_stored", ())}


def stored_tensors(module: nn.Module) -> Iterator[tuple[str, Tensor, Stored]]:
    """The parameters and buffers of a module and its parts, each with its path from the module and its row."""
    for prefix, owner in with_parts(module):
        table = _table(owner)
        for name, tensor in own_tensors(owner).items():
            if tensor is not None and name not in owner._non_persistent_buffers_set:
                yield prefix + name, tensor, table.get(name) or Stored(name)


def _stored_values(module: nn.Module) -> Iterator[tuple[nn.Module, str, Stored]]:
    """The other attributes that a module and its parts store, each with its owner and its row."""
    for _, owner in with_parts(module):
        yield from ((owner, name, row) for name, row in _table(owner).items() if name not in own_tensors(owner))


def resize(tensor: Tensor, shape: torch.Size) -> None:
    """Give a tensor another shape while it stays the same object, so that optimisers remain valid."""
    if tensor.shape != shape:
        fresh = tensor.new_zeros(shape)
        # Passing through another dtype makes autograd forget the old shape, which a live graph would keep.
        tensor.grad, tensor.data = None, fresh.half()
        tensor.data = fresh


def json_to_tensor(value: Any) -> Tensor:
    text = json.dumps(value, default=dataclasses.asdict)
    return torch.frombuffer(bytearray(text.encode()), dtype=torch.uint8).clone()


def tensor_to_json(tensor: Tensor) -> Any:
    return json.loads(bytes(tensor.to(torch.uint8).tolist()))
