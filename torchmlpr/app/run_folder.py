"""The files of a run folder other than the report. See docs/files.md."""

import json
import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from torchmlpr.app.inputs import Inputs, Settings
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


@dataclass(frozen=True)
class Reading:
    """How `train` read its file."""

    spelling: Spelling
    header: bool | None = None
    y_variance: str | None = None  # the column of known variances
    series: bool = False  # whether the only input is a time

    @classmethod
    def of(cls, inputs: Inputs, data: Settings) -> "Reading":
        variance = None if inputs.y_variance is None else str(inputs.y_variance.name)
        return cls(inputs.spelling, data["header"], variance, inputs.is_series)


def write_reading(folder: Path, reading: Reading) -> None:
    write_json(
        folder / READING,
        {name: getattr(reading.spelling, name) for name in ("decimal", "dayfirst", "missing")}
        | {"header": reading.header, "y_variance": reading.y_variance, "series": reading.series},
    )


def read_reading(folder: Path) -> Reading:
    """A model that was saved from Python has no such record."""

    def parse(stored: dict[str, Any]) -> Reading:
        spelling = Spelling(stored["decimal"], stored["dayfirst"], tuple(stored["missing"]))
        return Reading(spelling, stored["header"], stored["y_variance"], stored["series"])

    return read_json(folder / READING, parse) if (folder / READING).is_file() else Reading(Spelling())
