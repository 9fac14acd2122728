"""The classes that a model file may hold, and the models that the command line knows by name."""

from collections.abc import Callable
from typing import Any, TypeVar

from torchmlpr import kernels
from torchmlpr.core.parameters import Parametrized
from torchmlpr.inference import auto
from torchmlpr.kernels import expressions
from torchmlpr.likelihoods import names

_PARTS = (
    kernels.Sum,
    kernels.Product,
    kernels.Deep,
    *expressions.NAMED.values(),
    *auto.NAMED.values(),
    *names.NAMED.values(),
)

CLASSES: dict[str, type[Parametrized]] = {part.__name__: part for part in _PARTS}  # loading builds no others
NAMED: dict[str, Callable[..., Any]] = {}

Registered = TypeVar("Registered", bound=type[Parametrized])


def register(name: str | None = None) -> Callable[[Registered], Registered]:
    """Let model files hold a class, which its `_arguments()` must rebuild. `name` is its value of `model=`."""

    def add(known: Registered) -> Registered:
        CLASSES[known.__name__] = known
        if name is not None:
            NAMED[name] = known
        return known

    return add
