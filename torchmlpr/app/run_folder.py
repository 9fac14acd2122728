"""The files of a run folder other than the report. See docs/model-file.md."""

import json
import math
from dataclasses import asdict
from pathlib import Path
from typing import Any

from torchmlpr.core.errors import InputError
from torchmlpr.core.files import write_atomically
from torchmlpr.data.cells import Spelling

FORMAT_VERSION = 1
MODEL, METRICS, READING = "model.safetensors", "metrics.json", "reading.json"


def write_json(path: Path, content: dict[str, Any]) -> None:
    text = json.dumps(_finite({"format_version": FORMAT_VERSION} | content), indent=2, ensure_ascii=False)
    write_atomically(path, f"{text}\n".encode())


def _finite(value: Any) -> Any:
    """JSON has no NaN or infinity, so they are written as null."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    return None if isinstance(value, float) and not math.isfinite(value) else value


def write_reading(folder: Path, spelling: Spelling, header: bool | None) -> None:
    write_json(folder / READING, asdict(spelling) | {"header": header})


def read_reading(folder: Path) -> tuple[Spelling, bool | None]:
    """How `train` read its file. A model that was saved from Python has no such record."""
    if not (folder / READING).is_file():
        return Spelling(), None
    try:
        stored = json.loads((folder / READING).read_bytes())
        if stored["format_version"] <= FORMAT_VERSION:
            return Spelling(stored["decimal"], stored["dayfirst"], tuple(stored["missing"])), stored["header"]
    except (ValueError, KeyError, TypeError):
        raise InputError(f'"{folder / READING}" is damaged. Delete it to read the new file afresh.') from None
    raise InputError(f'"{folder}" was written by a newer torchmlpr. Upgrade it.')
