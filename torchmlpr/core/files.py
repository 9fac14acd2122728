"""Writing a file so that it is either whole or not there, and keeping other processes out meanwhile."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from torchmlpr.core.errors import WriteError

_PARTIAL = ".torchmlpr-{}.partial"


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn the system's refusal to write into an error that names the path."""
    try:
        yield
    except OSError as error:
        raise WriteError(f'"{path}" cannot be written: {error.strerror or error}.') from None


def write_atomically(path: Path, content: bytes) -> None:
    partial = path.with_name(_PARTIAL.format(uuid.uuid4().hex))
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            with suppress(OSError):  # a file that is replaced keeps its permissions
                shutil.copymode(path, partial)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def remove_partials(folder: Path) -> None:
    """Remove what `write_atomically` left in a folder when its process was killed."""
    for partial in folder.glob(_PARTIAL.format("*")):
        partial.unlink(missing_ok=True)


@contextmanager
def locked(folder: Path, *, wait: bool) -> Iterator[bool]:
    """Hold a folder's lock, and yield whether it was free. The system frees the lock of a process that is killed."""
    import filelock  # it imports asyncio, which a program that only fits should not wait for

    path = folder / ".torchmlpr.lock"
    lock = filelock.FileLock(path, timeout=-1 if wait else 0)
    with writing(folder), suppress(filelock.Timeout):
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    if not lock.is_locked:
        yield False
        return
    try:
        yield True
    finally:
        with suppress(OSError):  # Windows keeps a file that is open
            if not path.stat().st_size:  # one with content is someone else's
                path.unlink()
        lock.release()
