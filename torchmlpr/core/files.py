"""Writing a file so that it is either whole or not there."""

import os
import uuid
from pathlib import Path

from torchmlpr.core.errors import InputError


def write_atomically(path: Path, content: bytes) -> None:
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f'"{path}" cannot be written: {error.strerror}.') from None
