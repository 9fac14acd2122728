"""Worked studies, which `torchmlpr study` runs. Each module's `run` takes its settings and returns a `Study`."""

__all__: list[str] = []
