"""Reading tables, the built-in data sets, and turning columns into numbers."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torchmlpr.data.builtin import load_dataset
    from torchmlpr.data.gaps import fill_gaps
    from torchmlpr.data.tables import read_table

__all__ = ["fill_gaps", "load_dataset", "read_table"]

_HOMES = {"fill_gaps": "gaps", "load_dataset": "builtin", "read_table": "tables"}


def __getattr__(name: str) -> Any:
    """All need pandas, which models that are given tensors should not have to wait for."""
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
