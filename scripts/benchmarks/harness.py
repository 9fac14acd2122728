"""Running one contestant at a time, each in a process of its own, and printing what was measured."""

import argparse
import multiprocessing
import platform
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
Result = TypeVar("Result")


def alone(function: Callable[..., Result], *arguments: Any) -> Result:
    """Call a function in a fresh process, so that no other library's idle threads compete with it."""
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def median_seconds(function: Callable[[], object], repeats: int) -> float:
    """The median time of `repeats` calls, after one that is not counted."""
    times = []
    for _ in range(repeats + 1):
        began = time.perf_counter()
        function()
        times.append(time.perf_counter() - began)
    return statistics.median(times[1:])


def synthetic(rows: int, columns: int = 8) -> tuple[Array, Array]:
    generator = np.random.default_rng(0)
    x = generator.standard_normal((rows, columns))
    return x, standardised(np.sin(x.sum(1) / 2) + 0.1 * generator.standard_normal(rows))


def standardised(values: Array) -> Array:
    return (values - values.mean(0)) / values.std(0)


def read(folder: Path, name: str) -> tuple[Array, Array]:
    table = np.loadtxt(folder / f"{name}.csv", delimiter=",", skiprows=1)
    return table[:, :-1], table[:, -1]


def print_machine() -> None:
    import torch

    gpu = f", {torch.cuda.get_device_name()}" if torch.cuda.is_available() else ""
    print(f"{platform.machine()}, {torch.get_num_threads()} threads{gpu}, torch {torch.__version__}, float64\n")


def run_parts(description: str, *parts: Callable[[Path], None]) -> None:
    """Run those of a script's parts that the command line names, each with the data folder."""
    named, parser = {part.__name__: part for part in parts}, argparse.ArgumentParser(description=description)
    parser.add_argument("folder", type=Path)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(named)}; by default all")
    arguments = parser.parse_args()
    print_machine()
    for name in arguments.parts or named:
        print(f"== {name}", flush=True)
        named[name](arguments.folder)
