"""Hyperparameters: declared in one line, read and assigned in data units, optimised free of units."""

import functools
import itertools
import json
import math
import weakref
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from typing import Any, Self, overload

import torch
from torch import Tensor, nn

from torchmlpr.core.checks import as_tensor
from torchmlpr.core.errors import InputError, unknown
from torchmlpr.core.linked import linked
from torchmlpr.core.objective import Penalty
from torchmlpr.core.precision import require_supported


@dataclass(frozen=True)
class Fixed:
    """A value to hold during fitting; see `fixed`."""

    value: Any


def fixed(value: Any) -> Fixed:
    """Mark a hyperparameter's value as held, as in `Periodic(period=fixed(365.25))`."""
    return Fixed(value)


@dataclass
class _Record:
    """Where one hyperparameter's value came from."""

    given: Any = None  # the value last passed or assigned, from which `fit` starts
    sized: bool = False  # whether it has met data
    held_by_default: bool = False  # held by a rule (a zero, a product's later factor), not by the user


class Hyperparameter:
    """A class attribute of a `Parametrized` module, stored as the `nn.Parameter` named `stored`.

    Beside it, the buffer `typical` keeps the value that the data suggest.
    """

    name: str
    stored: str
    typical: str
    _trained = True
    _prefix = ""
    _default = 0.0

    def __set_name__(self, owner: type, name: str) -> None:
        self.name, self.stored, self.typical = name, self._prefix + name, f"_typical_{name}"

    @overload
    def __get__(self, module: None, owner: type) -> Self: ...
    @overload
    def __get__(self, module: "Parametrized", owner: type) -> Tensor: ...
    def __get__(self, module: "Parametrized | None", owner: type) -> Self | Tensor:
        if module is None:
            return self
        # A model's cache may keep the value, and must not keep the model alive through it.
        return linked(
            self._decode(module, getattr(module, self.stored)), functools.partial(self._edited, weakref.ref(module))
        )

    def _edited(self, owner: "weakref.ref[Parametrized]", values: Tensor, changed: Tensor) -> None:
        """An edit in place is an assignment of the entries that it changed."""
        if (module := owner()) is not None:
            current = self._decode(module, getattr(module, self.stored))
            self.__set__(module, values.to(current).where(changed.to(current.device), current))

    def __set__(self, module: "Parametrized", value: Any) -> None:
        parameter, record = getattr(module, self.stored), module._records[self.name]
        held, value = isinstance(value, Fixed), value.value if isinstance(value, Fixed) else value
        if value is None:
            tensor = getattr(module, self.typical)
        else:
            tensor = as_tensor(value, self.name).detach()
            if tensor.ndim > 2 or not tensor.numel() or not tensor.isfinite().all():
                raise InputError(f"{self.name} must be a finite number or a list of them, not {value!r}.")
            self._check(tensor)
        self._store(module, self._shaped(tensor, parameter.shape) if record.sized else tensor)
        record.given = None if value is None else tensor.tolist()
        if held and self._trained:
            module.fix(self.name)
        self._hold_by_default(module, not parameter.isfinite().all())

    def _register(self, module: "Parametrized") -> None:
        zero = torch.zeros((), dtype=torch.float64)
        if self._trained:
            module.register_parameter(self.stored, nn.Parameter(zero))
        else:
            module.register_buffer(self.stored, zero)
        module.register_buffer(self.typical, torch.tensor(self._default, dtype=torch.float64))

    def _start(self, module: "Parametrized", typical: Tensor, *, reset: bool, hold: bool = False) -> None:
        """Size it like `typical` on meeting data; with `reset`, go back to the given value or to `typical`."""
        parameter, record = getattr(module, self.stored), module._records[self.name]
        held_by_user = self._trained and not parameter.requires_grad and not record.held_by_default
        if record.sized and (held_by_user or not reset):
            value = self.__get__(module, type(module)).detach()
            if not reset and value.shape == typical.shape:
                return
            if reset and record.given is not None and value.shape != typical.shape:
                value = torch.tensor(record.given, dtype=torch.float64)
        else:
            value = typical if record.given is None else torch.tensor(record.given, dtype=torch.float64)
        value = self._shaped(value, typical.shape)
        setattr(module, self.typical, typical.detach().to(parameter).clone())
        self._store(module, value)
        record.sized = True
        self._hold_by_default(module, (hold and record.given is None) or not parameter.isfinite().all())

    def _hold_by_default(self, module: "Parametrized", hold: bool) -> None:
        parameter, record = getattr(module, self.stored), module._records[self.name]
        if parameter.requires_grad or record.held_by_default:
            parameter.requires_grad_(not hold)
            record.held_by_default = hold

    def _shaped(self, value: Tensor, shape: torch.Size) -> Tensor:
        if value.numel() == 1:
            return value.reshape(()).expand(shape)
        if value.shape != shape:
            needed = f"1 or {shape.numel()}" if shape.numel() > 1 else "1"
            raise InputError(f"{self.name} has {value.numel()} values, but these data need {needed}.")
        return value

    def _store(self, module: "Parametrized", value: Tensor) -> None:
        parameter = getattr(module, self.stored)
        resize(parameter, value.shape)
        with torch.no_grad():
            parameter.copy_(self._encode(module, value.to(parameter.device)))

    def _check(self, value: Tensor) -> None:
        """Refuse a value outside the hyperparameter's domain."""

    def _encode(self, module: "Parametrized", value: Tensor) -> Tensor:
        raise NotImplementedError

    def _decode(self, module: "Parametrized", stored: Tensor) -> Tensor:
        raise NotImplementedError


class Positive(Hyperparameter):
    """A positive hyperparameter, stored as its logarithm in `log_<name>`.

    Fitting keeps it within `limits`, which are multiples of the value that the data suggest. `may_be_zero`
    admits 0, which is then held. A restart moves its logarithm by about `restart_spread`. `lift` is a weak prior:
    the nats that it costs the value to fall by each factor of e, below the one that the data suggest.
    """

    _prefix = "log_"
    _default = 1.0

    def __init__(
        self,
        *,
        limits: tuple[float, float] = (1e-5, 1e5),
        may_be_zero: bool = False,
        restart_spread: float = 1.0,
        lift: float = 0.0,
    ) -> None:
        self.limits, self.may_be_zero, self.restart_spread, self.lift = limits, may_be_zero, restart_spread, lift

    def _check(self, value: Tensor) -> None:
        if not (value > 0).all() and not (self.may_be_zero and (value == 0).all()):
            allowed = "positive, or 0 throughout" if self.may_be_zero else "positive"
            raise InputError(f"{self.name} must be {allowed}, not {value.tolist()}.")

    def _encode(self, module: "Parametrized", value: Tensor) -> Tensor:
        return value.log()

    def _decode(self, module: "Parametrized", stored: Tensor) -> Tensor:
        return stored.exp()

    def _log_limits(self, module: "Parametrized") -> tuple[Tensor, Tensor]:
        """The limits in log space, widened where the user's starting value lies near or beyond them."""
        centre, given = getattr(module, self.typical).log(), module._records[self.name].given
        low, high = (centre + math.log(limit) for limit in self.limits)
        if given is None:
            return low, high
        start = torch.tensor(given, dtype=torch.float64).log().to(centre).squeeze()
        return torch.minimum(low, start - 1), torch.maximum(high, start + 1)


class Real(Hyperparameter):
    """A hyperparameter of either sign, stored in `raw_<name>` as a number of units from its typical value.

    With `learned=False` it starts from the data like any other, but is a buffer that no optimiser sees.
    """

    _prefix = "raw_"

    def __init__(self, *, learned: bool = True) -> None:
        self._trained = learned

    def _register(self, module: "Parametrized") -> None:
        super()._register(module)
        module.register_buffer(f"_unit_{self.name}", torch.ones((), dtype=torch.float64))

    def _start_in_units(self, module: "Parametrized", typical: Tensor, unit: Tensor, *, reset: bool) -> None:
        first = not module._records[self.name].sized
        self._start(module, typical, reset=reset)
        if first or reset:
            value = self.__get__(module, type(module)).detach()
            setattr(module, f"_unit_{self.name}", unit.detach().to(value).expand_as(value).clone())
            self._store(module, value)

    def _store(self, module: "Parametrized", value: Tensor) -> None:
        if (unit := getattr(module, f"_unit_{self.name}")).shape != value.shape:  # left by data of another shape
            setattr(module, f"_unit_{self.name}", unit.new_ones(()))
        super()._store(module, value)

    def _encode(self, module: "Parametrized", value: Tensor) -> Tensor:
        return (value - getattr(module, self.typical)) / getattr(module, f"_unit_{self.name}")

    def _decode(self, module: "Parametrized", stored: Tensor) -> Tensor:
        return getattr(module, self.typical) + getattr(module, f"_unit_{self.name}") * stored


def resize(tensor: Tensor, shape: torch.Size) -> None:
    """Give a tensor another shape while it stays the same object, so that optimisers remain valid."""
    if tensor.shape != shape:
        fresh = tensor.new_zeros(shape)
        # Passing through another dtype makes autograd forget the old shape, which a live graph would keep.
        tensor.grad, tensor.data = None, fresh.half()
        tensor.data = fresh


class Parametrized(nn.Module):
    """A module whose `Hyperparameter` attributes can be held, started from data and resized by loading."""

    def __init__(self) -> None:
        super().__init__()
        self._records = {hyperparameter.name: _Record() for hyperparameter in self._declared()}
        for hyperparameter in self._declared():
            hyperparameter._register(self)

    def __setattr__(self, name: str, value: Any) -> None:
        declared = getattr(type(self), name, None)
        if isinstance(declared, Hyperparameter):  # nn.Module would take a Parameter for a new registration
            declared.__set__(self, value)
        else:
            super().__setattr__(name, value)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Every cast and move comes through here. A cast is checked before any tensor changes."""
        own = next(
            (each for each in itertools.chain(self.parameters(), self.buffers()) if each.is_floating_point()), None
        )
        if own is not None and (dtype := fn(own.detach().new_empty(0)).dtype) != own.dtype:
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
        known = {slot.path: slot for slot in slots(self)}
        for name in names:
            if name not in known:
                raise unknown("hyperparameter", name, known)
        for slot in map(known.__getitem__, names or known):
            if slot.declared._trained and slot.parameter.isfinite().all():
                if slot.record.held_by_default and not held:  # or the next fit would hold it again
                    slot.record.given = slot.value.tolist()
                slot.parameter.requires_grad_(not held)
                slot.parameter.grad = None
                slot.record.held_by_default = False
        return self

    @classmethod
    @functools.cache
    def _declared(cls) -> list[Hyperparameter]:
        members = {name: member for base in reversed(cls.__mro__) for name, member in vars(base).items()}
        return [member for member in members.values() if isinstance(member, Hyperparameter)]

    def _arguments(self) -> dict[str, Any]:
        """The constructor's arguments that rebuild this module's structure: JSON values, modules or lists."""
        return {}

    def _has_weak_priors(self) -> bool:
        return True

    def _entry_names(self, name: str) -> list[str]:
        """What the entries of a hyperparameter stand for, such as columns; empty if that is not known."""
        return []

    def _metadata(self) -> dict[str, Any]:
        """What the module has learned from data besides tensors, as JSON values."""
        return {}

    def _load_metadata(self, learned: dict[str, Any]) -> None:
        """Take back what `_metadata` gave."""

    def get_extra_state(self) -> Tensor:
        """The state that is no tensor, as JSON bytes, so that a `state_dict` holds tensors alone."""
        records = {name: asdict(record) for name, record in self._records.items()}
        held = [h.name for h in self._declared() if not getattr(self, h.stored).requires_grad]
        return json_to_tensor({"hyperparameters": records, "held": held, **self._metadata()})

    def set_extra_state(self, state: Tensor) -> None:
        learned = tensor_to_json(state)
        for hyperparameter in self._declared():
            self._records[hyperparameter.name] = _Record(**learned["hyperparameters"][hyperparameter.name])
            getattr(self, hyperparameter.stored).requires_grad_(hyperparameter.name not in learned["held"])
        self._load_metadata(learned)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any) -> None:
        for name, tensor in (*self._parameters.items(), *self._buffers.items()):
            if tensor is not None and prefix + name in state_dict:
                resize(tensor, state_dict[prefix + name].shape)
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)


def json_to_tensor(value: Any) -> Tensor:
    return torch.frombuffer(bytearray(json.dumps(value).encode()), dtype=torch.uint8).clone()


def tensor_to_json(tensor: Tensor) -> Any:
    return json.loads(bytes(tensor.to(torch.uint8).tolist()))


@dataclass(frozen=True)
class Slot:
    """One hyperparameter of one module, found at `path` below some root."""

    path: str
    module: Parametrized
    declared: Hyperparameter

    @property
    def parameter(self) -> nn.Parameter:
        return getattr(self.module, self.declared.stored)

    @property
    def record(self) -> _Record:
        return self.module._records[self.declared.name]

    @property
    def value(self) -> Tensor:
        return getattr(self.module, self.declared.name).detach()

    @property
    def entries(self) -> list[str]:
        """A name for each entry, such as `kernel.lengthscale[age]`."""
        count, names = self.parameter.numel(), self.module._entry_names(self.declared.name)
        if count == 1:
            return [self.path]
        return [f"{self.path}[{name}]" for name in (names if len(names) == count else range(count))]

    def excess(self) -> Tensor:
        """How far each entry lies below (negative) or above (positive) its limits, in log space."""
        if not isinstance(self.declared, Positive) or not self.parameter.requires_grad:
            return torch.zeros_like(self.parameter)
        return self.parameter - self.parameter.detach().clamp(*self.declared._log_limits(self.module))

    def penalty(self, stiffness: float) -> Penalty:
        """A quadratic penalty outside the limits, plus any weak prior."""
        excess = self.excess()
        penalty, curvature = 0.5 * stiffness * excess.square(), stiffness * (excess != 0).to(excess.dtype)
        if isinstance(self.declared, Positive) and self.declared.lift and self.module._has_weak_priors():
            below = getattr(self.module, self.declared.typical).log() - self.parameter
            penalty = penalty + self.declared.lift * nn.functional.softplus(below, threshold=50)
            # Where the likelihood pulls against the lift it grows as the value, so it curves by as much as it pulls.
            curvature = curvature + self.declared.lift * below.sigmoid().detach()
        return Penalty(self.parameter, penalty.sum(), curvature)


def slots(root: nn.Module) -> Iterator[Slot]:
    """Every hyperparameter in a module and below it."""
    for path, module in root.named_modules():
        if isinstance(module, Parametrized):
            for declared in module._declared():
                yield Slot(f"{path}.{declared.name}".lstrip("."), module, declared)


def free_weights(root: nn.Module) -> list[nn.Parameter]:
    """The trainable parameters that are no hyperparameters, such as a network's."""
    declared = {id(slot.parameter) for slot in slots(root)}
    return [weight for weight in root.parameters() if weight.requires_grad and id(weight) not in declared]
