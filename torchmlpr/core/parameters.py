"""Hyperparameters: declared in one line, read and assigned in data units, optimised free of units."""

import functools
import itertools
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor, nn

from torchmlpr.core.errors import unknown
from torchmlpr.core.linked import linked
from torchmlpr.core.precision import require_supported
from torchmlpr.core.slots import BetweenSlot, PositiveSlot, RealSlot, Record, Slot
from torchmlpr.core.stored import Storable, is_part, with_parts


@dataclass(frozen=True)
class Fixed:
    """A value to hold during fitting; see `fixed`."""

    value: Any


def fixed(value: Any) -> Fixed:
    """Mark a hyperparameter's value as held, as in `Periodic(period=fixed(365.25))`."""
    return Fixed(value)


class Hyperparameter:
    """A class attribute of a `Parametrized` module. Each module's own value is in a `Slot`; see `slot_of`."""

    _slot_class: type[Slot]

    def __init__(self, *, learned: bool = True, restart_spread: float = 0.0, lift: float = 0.0) -> None:
        self.learned, self.restart_spread, self.lift = learned, restart_spread, lift

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, module: Any, owner: type) -> Tensor:
        if module is None:
            return self  # type: ignore[return-value]
        # A model's cache may keep the value, and must not keep the model alive through it.
        return linked(self._read(module), functools.partial(self._edited, weakref.ref(module)))

    def __set__(self, module: Any, value: Any) -> None:
        held = isinstance(value, Fixed)
        slot_of(module, self.name).assign(value.value if held else value, hold=held)

    def _read(self, module: Any) -> Tensor:
        return slot_of(module, self.name).live

    def _edited(self, owner: "weakref.ref[Parametrized]", values: Tensor, changed: Tensor) -> None:
        """An edit in place is an assignment of the entries that it changed."""
        if (module := owner()) is not None:
            current = slot_of(module, self.name).value
            self.__set__(module, values.to(current).where(changed.to(current.device), current))


class Positive(Hyperparameter):
    """A positive hyperparameter, stored as its logarithm in `log_<name>`.

    Fitting keeps it within `limits`, which are multiples of the value that the data suggest. `may_be_zero`
    admits 0, which is then held. A restart moves its logarithm by about `restart_spread`. `lift` is a weak prior:
    the nats that it costs the value to fall by each factor of e, below the one that the data suggest.
    """

    _slot_class = PositiveSlot

    def __init__(
        self,
        *,
        limits: tuple[float, float] = (1e-5, 1e5),
        may_be_zero: bool = False,
        restart_spread: float = 1.0,
        lift: float = 0.0,
    ) -> None:
        super().__init__(restart_spread=restart_spread, lift=lift)
        self.limits, self.may_be_zero = limits, may_be_zero


class Between(Positive):
    """A hyperparameter that lies strictly between two ends, of which the high one may be infinite."""

    _slot_class = BetweenSlot

    def __init__(self, low: float, high: float, *, limits: tuple[float, float]) -> None:
        super().__init__(limits=limits)
        self.ends = low, high


class Real(Hyperparameter):
    """A hyperparameter of either sign, stored in `raw_<name>` as a number of units from its typical value.

    With `learned=False` it starts from the data like any other, but is a buffer that no optimiser sees.
    """

    _slot_class = RealSlot


class Parametrized(Storable):
    """A module whose `Hyperparameter` attributes can be held, started from data and resized by loading."""

    def __init__(self) -> None:
        super().__init__()
        self._records = {name: Record() for name in _declared(self)}
        for name in self._records:
            slot_of(self, name).register()

    def __setattr__(self, name: str, value: Any) -> None:
        if hasattr(getattr(type(self), name, None), "__set__"):  # nn.Module would register a Parameter or a module
            object.__setattr__(self, name, value)
        else:
            super().__setattr__(name, value)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Every cast and move comes through here. A cast is checked before any tensor changes."""
        floats = (each for each in itertools.chain(self.parameters(), self.buffers()) if each.is_floating_point())
        if (own := next(floats, None)) is not None and (dtype := fn(own.detach().new_empty(0)).dtype) != own.dtype:
            require_supported(dtype)
            for module in self.modules() if recurse and dtype != torch.float64 else ():
                if isinstance(module, Parametrized):
                    module._require_precision(dtype)
        return super()._apply(fn, recurse)

    def _require_precision(self, dtype: torch.dtype) -> None:
        """Refuse a dtype that is too coarse for the module's data."""

    def fix(self, *names: str) -> Self:
        """Hold the named hyperparameters, such as `"kernel.lengthscale"`; with no name, all of them."""
        return self._set_held(names, held=True)

    def free(self, *names: str) -> Self:
        """Undo `fix`. A variance of 0 stays held."""
        return self._set_held(names, held=False)

    def _set_held(self, names: tuple[str, ...], *, held: bool) -> Self:
        for slot in [slot_at(self, name) for name in names] or slots(self):
            slot.hold(held)
        return self

    def _entry_names(self, name: str) -> list[str]:
        """What the entries of a hyperparameter stand for, such as columns; empty if that is not known."""
        return []

    def _values(self) -> dict[str, Any]:
        own = list(own_slots(self))
        held = [slot.name for slot in own if not slot.is_free]
        return {"hyperparameters": {slot.name: slot.record for slot in own}, "held": held, **super()._values()}

    def _load_values(self, values: dict[str, Any]) -> None:
        for slot in own_slots(self):
            vars(slot.record).update(vars(Record(**values["hyperparameters"][slot.name])))
            slot.parameter.requires_grad_(slot.name not in values["held"])
        super()._load_values(values)


def _declared(module: nn.Module) -> dict[str, Hyperparameter]:
    return _declared_by(module.__class__)  # type: ignore[arg-type]


@functools.cache
def _declared_by(module_class: type) -> dict[str, Hyperparameter]:
    members = {name: member for base in reversed(module_class.__mro__) for name, member in vars(base).items()}
    return {name: member for name, member in members.items() if isinstance(member, Hyperparameter)}


def slot_of(module: Any, name: str, prefix: str = "") -> Any:
    """The `Slot` of a hyperparameter that the module's own class declares."""
    declared = _declared(module)[name]
    return declared._slot_class(module, declared, module._records[name], prefix + name)


def own_slots(module: nn.Module, prefix: str = "") -> Iterator[Slot]:
    """The hyperparameters of a module and of its parts."""
    return (slot_of(owner, name, prefix) for _, owner in with_parts(module) for name in _declared(owner))


def _owners(root: nn.Module) -> Iterator[tuple[str, Parametrized]]:
    for path, module in root.named_modules():
        if isinstance(module, Parametrized) and (module is root or not is_part(module)):
            yield path and f"{path}.", module


def slots(root: nn.Module) -> Iterator[Slot]:
    """Every hyperparameter in a module and below it."""
    return (slot for prefix, module in _owners(root) for slot in own_slots(module, prefix))


def slot_at(root: nn.Module, path: str) -> Slot:
    if path not in (known := {slot.path: slot for slot in slots(root)}):
        raise unknown("hyperparameter", path, known)
    return known[path]


def named_entries(root: nn.Module) -> Iterator[tuple[Slot, list[str]]]:
    """Every hyperparameter, with a name for each of its entries, such as `kernel.lengthscale[age]`."""
    for prefix, module in _owners(root):
        for slot in own_slots(module, prefix):
            count, names = slot.parameter.numel(), module._entry_names(slot.name)
            labels = names if len(names) == count else range(count)
            yield slot, [slot.path] if count == 1 else [f"{slot.path}[{label}]" for label in labels]


def free_weights(root: nn.Module) -> list[nn.Parameter]:
    """The trainable parameters that are no hyperparameters, such as a network's."""
    declared = {id(slot.parameter) for slot in slots(root)}
    return [weight for weight in root.parameters() if weight.requires_grad and id(weight) not in declared]
