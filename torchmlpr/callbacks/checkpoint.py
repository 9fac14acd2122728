"""Keeping long fits safe from being killed."""

import math
import os
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

from torchmlpr.core.errors import InputError, WriteError, WriteWarning
from torchmlpr.core.files import remove_partials, write_atomically
from torchmlpr.training import Callback, TrainingState


class Checkpoint(Callback):
    """Saves the fit in `folder` after a step once `every` seconds have passed, and at its end.

    Running the same program again with the same folder resumes, and gives the result that it would have given
    uninterrupted. Each call of `Trainer.fit` that this callback sees has a file, in order, so finished fits are
    passed through without optimising. A file from other data or settings is refused. A failure to write is a
    warning, and never ends the fit.
    """

    def __init__(self, folder: str | os.PathLike[str], *, every: float = 60.0) -> None:
        if isinstance(every, bool) or not isinstance(every, int | float) or not 0 <= every <= math.inf:
            raise InputError(f"every must be a number of seconds, at least 0, not {every!r}.")
        self.folder, self.every = Path(folder).expanduser(), every
        if self.folder.exists() and not self.folder.is_dir():
            raise InputError(f'"{self.folder}" is a file, but checkpoints need a folder.')
        self._fits, self._interrupted = 0, False

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self  # copies of a Trainer go on counting the same fits

    def on_fit_end(self, state: TrainingState) -> None:
        # Whatever follows an interrupted fit is not what the whole program would do, so it is not recorded.
        self._interrupted |= bool(state.result and state.result.interrupted)

    def _store(self) -> "_File | None":
        self._fits += 1
        path = self.folder / f"fit-{self._fits:04d}.safetensors"
        return None if self._interrupted else _File(path, self.every, self._write)

    def _write(self, path: Path, content: bytes) -> None:
        write_atomically(path, content)


class _File:
    def __init__(self, path: Path, every: float, write: Callable[[Path, bytes], None]) -> None:
        self._path, self.name, self._every, self._written = path, str(path), every, time.monotonic()
        self._write, self._failed = write, False

    def read(self) -> bytes:
        try:
            remove_partials(self._path.parent)
            return self._path.read_bytes() or b"empty" if self._path.exists() else b""
        except OSError as error:
            raise InputError(f'The checkpoint "{self._path}" cannot be read: {error.strerror}.') from None

    def is_due(self) -> bool:
        return time.monotonic() - self._written >= self._every

    def write(self, content: bytes) -> None:
        try:
            self._write(self._path, content)
        except WriteError as error:
            if not self._failed:
                warnings.warn(f"{error} The fit goes on without this checkpoint.", WriteWarning, stacklevel=1)
            self._failed = True
        self._written = time.monotonic()
