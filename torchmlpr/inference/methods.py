"""The inference methods by name."""

from torchmlpr.core.parameters import Parametrized

SAVED: dict[str, type[Parametrized]] = {}
