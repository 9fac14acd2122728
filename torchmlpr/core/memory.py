"""How much memory a device has, in bytes, and how much of it a tile of a large computation may take.

Where the memory cannot be found out, it is taken to be unlimited.
"""

import functools
import math
import os
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import ParamSpec, TypeVar

import torch
from torch import Tensor

from torchmlpr.core.errors import InputError

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")

TILE_ROWS = 8192  # of a design matrix, held at once

_TILE_SHARE = 1 / 4  # of a GPU's free memory, which leaves room for a tile inside another
_LEAST_TILE_BYTES, _MOST_TILE_BYTES = 2**20, 2**31
_USE_THE_CPU = 'Set device=cpu (in Python, Trainer(device="cpu") for a fit, or model.cpu() afterwards)'


def total_memory(device: torch.device) -> float:
    """The most that this process can have. On a GPU that leaves out what other processes hold."""
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device)
    installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if hasattr(os, "sysconf") else math.inf
    container = _number_in("/sys/fs/cgroup/memory.max", r"(\d+)")
    return min(installed, container, _number_in("/proc/self/limits", r"Max (?:data size|address space)\s+(\d+)"))


def free_memory(device: torch.device) -> float:
    if device.type == "cuda":
        return total_memory(device) - torch.cuda.memory_allocated(device)
    return min(total_memory(device), 1024 * _number_in("/proc/meminfo", r"MemAvailable:\s*(\d+)"))


def _number_in(path: str, pattern: str) -> float:
    """The least of the numbers that the pattern finds in a file."""
    with suppress(OSError):
        return min(map(int, re.findall(pattern, Path(path).read_text())), default=math.inf)
    return math.inf


def require_memory(needed: float, device: torch.device, what: str, advice: str) -> None:
    """Refuse, before allocating, something that needs more bytes than the device has."""
    if needed > (memory := total_memory(device)):
        raise InputError(
            f"{what} needs {_gibibytes(needed)}, and the {device.type} device has {_gibibytes(memory)}. {advice}"
            + f" {_USE_THE_CPU} to use the main memory instead." * (device.type == "cuda")
        )


def _gibibytes(size: float) -> str:
    return f"{size / 2**30:,.0f} GiB" if size >= 10 * 2**30 else f"{size / 2**30:.2f} GiB"


def tile_bytes(device: torch.device) -> int:
    """What the work on one tile may hold on a GPU. It is a power of two, so that it seldom changes within a fit."""
    share = min(max(_TILE_SHARE * free_memory(device), _LEAST_TILE_BYTES), _MOST_TILE_BYTES)
    return 2 ** int(math.log2(share))


def tile_cells(like: Tensor, *, on_cpu: int, copies: int) -> int:
    """The cells of a tile, where the work on it holds `copies` tensors of that size at once.

    A processor is fastest on a fixed number that suits its cache. A GPU is fastest on as many as it has room for.
    """
    return tile_bytes(like.device) // (copies * like.element_size()) if like.is_cuda else on_cpu


def with_memory_advice(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Make the `torch.OutOfMemoryError` of a function say what to do."""

    @functools.wraps(function)
    def advising(*arguments: _Arguments.args, **options: _Arguments.kwargs) -> _Result:
        try:
            return function(*arguments, **options)
        except torch.OutOfMemoryError as error:
            error.args = (out_of_memory_message(error),)
            raise

    return advising


def out_of_memory_message(error: torch.OutOfMemoryError) -> str:
    """What to do, and then PyTorch's own account."""
    advice = f"The GPU ran out of memory. {_USE_THE_CPU}, or use fewer rows."
    return str(error) if str(error).startswith(advice) else f"{advice}\n{error}"
