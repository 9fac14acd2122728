"""One hyperparameter of one module: its value, where that came from, its limits and its weak prior.

The value is stored without units, as the `nn.Parameter` `log_<name>` or `raw_<name>`. Beside it, the buffer
`_typical_<name>` keeps the value that the data suggest.
"""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from torchmlpr.core.checks import as_tensor
from torchmlpr.core.errors import InputError
from torchmlpr.core.objective import Penalty
from torchmlpr.core.stored import resize


@dataclass
class Record:
    """Where one hyperparameter's value came from."""

    given: Any = None  # the value last passed or assigned, from which `fit` starts
    sized: bool = False  # whether it has met data
    held_by_default: bool = False  # held by a rule (a zero, a product's later factor), not by the user


@dataclass
class Slot:
    """`declared` is the class attribute of `module`, and `path` its name below some root, such as kernel.variance."""

    module: nn.Module
    declared: Any
    record: Record
    path: str = ""

    prefix = "raw_"
    default = 0.0

    @property
    def name(self) -> str:
        return self.declared.name

    @property
    def parameter(self) -> nn.Parameter:
        return getattr(self.module, self.prefix + self.declared.name)

    @property
    def is_free(self) -> bool:
        return self.parameter.requires_grad

    @property
    def typical(self) -> Tensor:
        return getattr(self.module, f"_typical_{self.name}")

    @typical.setter
    def typical(self, value: Tensor) -> None:
        setattr(self.module, f"_typical_{self.name}", value)

    @property
    def live(self) -> Tensor:
        """The value in data units, with its graph."""
        raise NotImplementedError

    @property
    def value(self) -> Tensor:
        return self.live.detach()

    def encoded(self, value: Tensor) -> Tensor:
        """A value in data units, as the parameter would hold it."""
        raise NotImplementedError

    def register(self) -> None:
        zero = torch.zeros((), dtype=torch.float64)
        if self.declared.learned:
            self.module.register_parameter(self.prefix + self.name, nn.Parameter(zero))
        else:
            self.module.register_buffer(self.prefix + self.name, zero)
        self.module.register_buffer(f"_typical_{self.name}", torch.tensor(self.default, dtype=torch.float64))

    def assign(self, value: Any, *, hold: bool = False) -> None:
        """Take the user's value, from which fits then start. None goes back to what the data suggest."""
        tensor = self.typical if value is None else self._checked(value)
        self.store(self.shaped(tensor, self.parameter.shape) if self.record.sized else tensor)
        self.record.given = None if value is None else tensor.tolist()
        if hold:
            self.hold(True)
        self.hold_by_default(not self.parameter.isfinite().all())

    def _checked(self, value: Any) -> Tensor:
        """Refuse a value outside the hyperparameter's domain."""
        tensor = as_tensor(value, self.name).detach()
        if tensor.ndim > 2 or not tensor.numel() or not tensor.isfinite().all():
            raise InputError(f"{self.name} must be a finite number or a list of them, not {value!r}.")
        return tensor

    def start(self, typical: Tensor, *, reset: bool, hold: bool = False) -> None:
        """Size it like `typical` on meeting data; with `reset`, go back to the given value or to `typical`."""
        record = self.record
        held_by_user = self.declared.learned and not self.is_free and not record.held_by_default
        if record.sized and (held_by_user or not reset):
            value = self.value
            if not reset and value.shape == typical.shape:
                return
            if reset and record.given is not None and value.shape != typical.shape:
                value = torch.tensor(record.given, dtype=torch.float64)
        else:
            value = typical if record.given is None else torch.tensor(record.given, dtype=torch.float64)
        value = self.shaped(value, typical.shape)
        self.typical = typical.detach().to(self.parameter).clone()
        self.store(value)
        record.sized = True
        self.hold_by_default((hold and record.given is None) or not self.parameter.isfinite().all())

    def hold(self, held: bool) -> None:
        """Hold or release it at the user's word. A variance of 0 stays held."""
        if self.declared.learned and self.parameter.isfinite().all():
            if self.record.held_by_default and not held:  # or the next fit would hold it again
                self.record.given = self.value.tolist()
            self.parameter.requires_grad_(not held).grad = None
            self.record.held_by_default = False

    def hold_by_default(self, held: bool) -> None:
        """Hold or release it by a rule, unless the user holds it."""
        if self.is_free or self.record.held_by_default:
            self.parameter.requires_grad_(not held)
            self.record.held_by_default = held

    def shaped(self, value: Tensor, shape: torch.Size) -> Tensor:
        if value.numel() == 1:
            return value.reshape(()).expand(shape)
        if value.shape != shape:
            needed = f"1 or {shape.numel()}" if shape.numel() > 1 else "1"
            raise InputError(f"{self.name} has {value.numel()} values, but these data need {needed}.")
        return value

    @torch.no_grad()
    def store(self, value: Tensor) -> None:
        """Set the value, without making it the start of later fits."""
        resize(self.parameter, value.shape)
        self.parameter.copy_(self.encoded(value.to(self.parameter.device)))

    def excess(self) -> Tensor:
        """How far each entry lies below (negative) or above (positive) its limits, in log space."""
        return torch.zeros_like(self.parameter)

    def penalty(self, stiffness: float, *, weak_prior: bool = True) -> Penalty:
        """A quadratic penalty outside the limits, plus any weak prior."""
        excess = self.excess()
        penalty, curvature = 0.5 * stiffness * excess.square(), stiffness * (excess != 0).to(excess.dtype)
        if weak_prior and (lift := self.declared.lift):
            below = self.typical.log() - self.parameter
            penalty = penalty + lift * nn.functional.softplus(below, threshold=50)
            # Where the likelihood pulls against the lift it grows as the value, so it curves by as much as it pulls.
            curvature = curvature + lift * below.sigmoid().detach()
        return Penalty(self.parameter, penalty.sum(), curvature)


class PositiveSlot(Slot):
    prefix = "log_"
    default = 1.0

    @property
    def live(self) -> Tensor:
        return self.parameter.exp()

    def encoded(self, value: Tensor) -> Tensor:
        return value.log()

    def _checked(self, value: Any) -> Tensor:
        tensor, may_be_zero = super()._checked(value), self.declared.may_be_zero
        if not (tensor > 0).all() and not (may_be_zero and (tensor == 0).all()):
            allowed = "positive, or 0 throughout" if may_be_zero else "positive"
            raise InputError(f"{self.name} must be {allowed}, not {tensor.tolist()}.")
        return tensor

    def log_limits(self) -> tuple[Tensor, Tensor]:
        """The limits in log space, widened where the user's starting value lies near or beyond them."""
        centre = self.encoded(self.typical)
        low, high = (centre + math.log(limit) for limit in self.declared.limits)
        if self.record.given is None:
            return low, high
        start = self.encoded(torch.tensor(self.record.given, dtype=torch.float64)).to(centre).squeeze()
        return torch.minimum(low, start - 1), torch.maximum(high, start + 1)

    def excess(self) -> Tensor:
        return self.parameter - self.parameter.detach().clamp(*self.log_limits()) if self.is_free else super().excess()


class BetweenSlot(PositiveSlot):
    """The parameter is the log of the distance from the low end, over that from the high end if there is one."""

    prefix = "raw_"

    @property
    def live(self) -> Tensor:
        low, high = self.declared.ends
        return low + (self.parameter.exp() if high == math.inf else (high - low) * self.parameter.sigmoid())

    def encoded(self, value: Tensor) -> Tensor:
        low, high = self.declared.ends
        return (value - low).log() - (0 if high == math.inf else (high - value).log())

    def register(self) -> None:
        super().register()
        self.typical = self.value

    def _checked(self, value: Any) -> Tensor:
        tensor, (low, high) = Slot._checked(self, value), self.declared.ends
        if not ((low < tensor) & (tensor < high)).all():
            allowed = f"above {low:g}" + f" and below {high:g}" * (high < math.inf)
            raise InputError(f"{self.name} must be {allowed}, not {tensor.tolist()}.")
        return tensor


class RealSlot(Slot):
    @property
    def unit(self) -> Tensor:
        return getattr(self.module, f"_unit_{self.name}")

    @property
    def live(self) -> Tensor:
        return self.typical + self.unit * self.parameter

    def encoded(self, value: Tensor) -> Tensor:
        return (value - self.typical) / self.unit

    def register(self) -> None:
        super().register()
        self.module.register_buffer(f"_unit_{self.name}", torch.ones((), dtype=torch.float64))

    def start_in_units(self, typical: Tensor, unit: Tensor, *, reset: bool) -> None:
        first = not self.record.sized
        self.start(typical, reset=reset)
        if first or reset:
            value = self.value
            setattr(self.module, f"_unit_{self.name}", unit.detach().to(value).expand_as(value).clone())
            self.store(value)

    def store(self, value: Tensor) -> None:
        if self.unit.shape != value.shape:  # left by data of another shape
            setattr(self.module, f"_unit_{self.name}", self.unit.new_ones(()))
        super().store(value)
