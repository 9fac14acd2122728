"""The commands: a config in, a run folder out. Nothing here is public but the command line itself."""

__all__: list[str] = []
