"""`load`, with every class that a model file can hold."""

from torchmlpr.evidence import occam  # noqa: F401  (these two add their classes to the table)
from torchmlpr.models import forecast  # noqa: F401
from torchmlpr.models.saving import load

__all__ = ["load"]
