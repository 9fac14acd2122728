"""The values that a study's settings may take, stated in the signature of its `run`."""

import inspect
import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

from torchmlpr.core import InputError
from torchmlpr.plots.style import COLOURS


@dataclass(frozen=True)
class Between:
    """A number from `least` to `most`, which must be whole if they are."""

    least: float
    most: float

    def allows(self, value: Any) -> bool:
        kinds = (int,) if isinstance(self.least, int) else (int, float)
        return isinstance(value, kinds) and not isinstance(value, bool) and self.least <= value <= self.most

    def __str__(self) -> str:
        if isinstance(self.least, int):
            return f"a whole number from {self.least:,} to {self.most:,}"
        return f"a number from {self.least:g} to {self.most:g}"


@dataclass(frozen=True)
class Rising:
    """A list in rising order; by default no longer than there are colours to draw it in."""

    each: Between
    longest: int = len(COLOURS)

    def allows(self, value: Any) -> bool:
        return (
            isinstance(value, list | tuple)
            and 1 <= len(value) <= self.longest
            and all(map(self.each.allows, value))
            and all(a < b for a, b in itertools.pairwise(value))
        )

    def __str__(self) -> str:
        return f"a rising list of 1 to {self.longest} entries, each {self.each}"


@dataclass(frozen=True)
class Exactly:
    """A list of a given length."""

    length: int
    each: "Between | Exactly"

    def allows(self, value: Any) -> bool:
        return isinstance(value, list | tuple) and len(value) == self.length and all(map(self.each.allows, value))

    def __str__(self) -> str:
        return f"a list of {self.length} entries, each {self.each}"


NUMBER, POSITIVE = Between(-1e3, 1e3), Between(1e-4, 1e4)

Seed = Annotated[int, Between(0, 2**32 - 1)]
Number = Annotated[float, NUMBER]
Positive = Annotated[float, POSITIVE]
Repeats = Annotated[int, Between(2, 5_000)]
Curves = Annotated[int, Between(1, 100)]


def require(run: Callable[..., object], settings: dict[str, Any]) -> None:
    """Raise an `InputError` unless these are the function's settings, each within its annotated range."""
    parameters = inspect.signature(run).parameters
    for name in sorted(settings.keys() - parameters.keys()):
        raise InputError(f'This study has no setting "{name}". Choose from {", ".join(parameters)}.')
    for name, parameter in parameters.items():
        if name not in settings:
            raise InputError(f'The setting "{name}" is missing.')
        for rule in getattr(parameter.annotation, "__metadata__", ()):
            if not rule.allows(settings[name]):
                raise InputError(f"{name} must be {rule}, not {settings[name]!r}.")
