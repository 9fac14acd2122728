"""Models of a table's rows as functions of a few hidden coordinates. `torchmlpr.models` has the public names."""

__all__: list[str] = []
