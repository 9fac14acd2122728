"""How much memory a device has, in bytes. Where that cannot be found out, it is taken to be unlimited."""

import math
import os
import re
from contextlib import suppress
from pathlib import Path

import torch


def total_memory(device: torch.device) -> float:
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if hasattr(os, "sysconf") else math.inf
    return min(installed, _number_in("/sys/fs/cgroup/memory.max", r"(\d+)"))  # a container may allow less


def free_memory(device: torch.device) -> float:
    if device.type == "cuda":
        reusable = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + reusable
    return min(total_memory(device), 1024 * _number_in("/proc/meminfo", r"MemAvailable:\s*(\d+)"))


def _number_in(path: str, pattern: str) -> float:
    with suppress(OSError):
        if found := re.search(pattern, Path(path).read_text()):
            return int(found[1])
    return math.inf
