"""One loss and gradient against the machine's own limit (Linux): python scripts/benchmarks/limit.py"""

import argparse
import re
from pathlib import Path

import torch
from contestants import torchmlpr_step
from harness import median_seconds, print_machine, synthetic


def resident_bytes(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000)
    rows = parser.parse_args().rows
    print_machine()
    torchmlpr_step(*synthetic(200))()  # so that the libraries' own memory is not counted as the step's
    before = resident_bytes("VmRSS")
    seconds = median_seconds(torchmlpr_step(*synthetic(rows)), repeats=3)
    matrices = (resident_bytes("VmHWM") - before) / (8 * rows**2)
    square = torch.randn(4000, 4000, dtype=torch.float64)
    rate = 2 * len(square) ** 3 / median_seconds(lambda: square @ square, repeats=5)
    print(f"matrix products  {rate / 1e9:.1f} Gflop/s, so n³ flops take {rows**3 / rate:.2f} s at n = {rows:,}")
    print(f"torchmlpr        {seconds:.2f} s, {seconds * rate / rows**3:.2f}× that")
    print(f"extra memory     {matrices:.2f} n × n matrices at the peak")


if __name__ == "__main__":
    main()
