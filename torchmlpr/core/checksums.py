"""The format version and the checksum that every stored file carries. See docs/files.md."""

import hashlib
import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor

from torchmlpr.core.errors import InputError

FORMAT_VERSION = 2
_WITHOUT_CHECKSUM = 1  # the format version

Parsed = TypeVar("Parsed")


def stamped(content: Mapping[str, Any], tensors: Mapping[str, Tensor] | None = None) -> dict[str, Any]:
    """JSON content with the format version, and with a checksum of it and of the tensors that are stored beside it."""
    versioned = {"format_version": FORMAT_VERSION, **content}
    return versioned | {"sha256": _checksum(versioned, tensors or {})}


def verify(stored: Mapping[str, Any], tensors: Mapping[str, Tensor], file: object, advice: str) -> None:
    """Refuse what `stamped` gave if it has changed since, or if a newer release wrote it."""
    if (version := stored["format_version"]) > FORMAT_VERSION:
        raise InputError(
            f'"{file}" has format version {version}, and this torchmlpr reads up to {FORMAT_VERSION}. '
            "A newer torchmlpr wrote it, so upgrade."
        )
    if version == _WITHOUT_CHECKSUM and "sha256" not in stored:
        return
    if stored.get("sha256") != _checksum({key: value for key, value in stored.items() if key != "sha256"}, tensors):
        raise InputError(f'"{file}" is damaged or was edited: its content does not match its checksum. {advice}')


def read_json(path: Path, parse: Callable[[dict[str, Any]], Parsed], advice: str) -> Parsed:
    """`parse` of a stamped JSON file. `advice` says what to do if it is damaged."""
    try:
        stored = json.loads(path.read_bytes())
        verify(stored, {}, path, advice)
        try:
            return parse(stored)
        except InputError as error:
            raise InputError(f'"{path}" is damaged: {error} {advice}') from None
    except InputError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, RuntimeError):
        raise InputError(f'"{path}" is damaged. {advice}') from None


def _checksum(content: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> str:
    digest = hashlib.sha256(json.dumps(content).encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(json.dumps([name, str(tensor.dtype), list(tensor.shape)]).encode())
        if tensor.numel():
            digest.update(tensor.reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()
