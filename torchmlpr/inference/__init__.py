"""How a Gaussian process is solved. Models choose a method by name; nothing here is public."""

__all__: list[str] = []
