"""One loss and gradient against the machine's own limit (Linux): python scripts/benchmarks/limit.py"""

import argparse
import re
import timeit
from collections.abc import Callable
from pathlib import Path
from statistics import median

import torch
from contestants import torchmlpr_step
from harness import print_machine, synthetic

ROUNDS = 7


def seconds_of(function: Callable[[], object], calls: int) -> float:
    return timeit.timeit(function, number=calls) / calls


def resident_bytes(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000)
    rows = parser.parse_args().rows
    print_machine()
    torchmlpr_step(*synthetic(200))()  # so that the libraries' own memory is not counted as the step's
    before = resident_bytes("VmRSS")
    step = torchmlpr_step(*synthetic(rows))
    step()
    matrices = (resident_bytes("VmHWM") - before) / (8 * rows**2)
    square, rates, times = torch.randn(4000, 4000, dtype=torch.float64), list[float](), list[float]()
    for _ in range(ROUNDS):  # in turns, since a shared machine's rate drifts within a minute
        rates.append(2 * len(square) ** 3 / seconds_of(lambda: square @ square, 3))
        times.append(seconds_of(step, 1))
    ratios = sorted(seconds * rate / rows**3 for seconds, rate in zip(times, rates, strict=True))
    print(f"matrix products  {median(rates) / 1e9:.1f} Gflop/s, from {min(rates) / 1e9:.1f} to {max(rates) / 1e9:.1f}")
    print(f"torchmlpr        {median(times):.2f} s at n = {rows:,}")
    print(f"over n³ flops    {median(ratios):.2f}×, from {ratios[0]:.2f} to {ratios[-1]:.2f}")
    print(f"extra memory     {matrices:.2f} n × n matrices at the peak")


if __name__ == "__main__":
    main()
