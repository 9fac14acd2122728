"""`load`, with every class that a model file can hold."""

from torchmlpr.evidence import occam  # noqa: F401  (it adds its class to the table)
from torchmlpr.models.saving import load

__all__ = ["load"]
