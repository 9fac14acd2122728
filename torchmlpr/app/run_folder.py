"""The files of a run folder other than the report. See docs/files.md."""

import json
import math
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any, TypeVar

from torchmlpr.core.errors import InputError
from torchmlpr.core.files import write_atomically
from torchmlpr.data.cells import Spelling

FORMAT_VERSION = 1
MODEL, METRICS, READING, SEALED = "model.safetensors", "metrics.json", "reading.json", "sealed.json"

Parsed = TypeVar("Parsed")


def write_json(path: Path, content: dict[str, Any], *, indent: int | None = 2) -> None:
    text = json.dumps(_finite({"format_version": FORMAT_VERSION} | content), indent=indent, ensure_ascii=False)
    write_atomically(path, f"{text}\n".encode())


def _finite(value: Any) -> Any:
    """JSON has no NaN or infinity, so they are written as null."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def read_json(path: Path, parse: Callable[[dict[str, Any]], Parsed]) -> Parsed:
    try:
        stored = json.loads(path.read_bytes())
        if stored["format_version"] <= FORMAT_VERSION:
            return parse(stored)
    except (ValueError, KeyError, TypeError, AttributeError):
        raise InputError(f'"{path}" is damaged.') from None
    raise InputError(f'"{path}" was written by a newer torchmlpr. Upgrade it.')


def write_reading(folder: Path, spelling: Spelling, header: bool | None) -> None:
    write_json(folder / READING, asdict(spelling) | {"header": header})


def read_reading(folder: Path) -> tuple[Spelling, bool | None]:
    """How `train` read its file. A model that was saved from Python has no such record."""
    if not (folder / READING).is_file():
        return Spelling(), None
    return read_json(
        folder / READING, lambda s: (Spelling(s["decimal"], s["dayfirst"], tuple(s["missing"])), s["header"])
    )
