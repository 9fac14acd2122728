"""Whole default fits on the processor and on a GPU: python scripts/benchmarks/devices.py"""

import argparse
import time
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from harness import print_machine, synthetic

from torchmlpr import GPLVM, PPCA, BayesLinear, GPClassifier, GPRegressor, Trainer

# For each model: how to make it, the number of columns, and the numbers of rows.
CASES: dict[str, tuple[Callable[[], Any], int, list[int]]] = {
    "exact": (lambda: GPRegressor(inference="exact"), 10, [300, 600, 1200, 2400, 4800]),
    "sparse": (lambda: GPRegressor(inference="sparse"), 10, [2000, 4000, 30_000]),
    "vecchia": (lambda: GPRegressor(inference="vecchia"), 10, [3000, 12_000, 50_000]),
    "classifier": (GPClassifier, 10, [600, 1200, 2400]),
    "linear": (BayesLinear, 100, [30_000, 100_000, 1_000_000]),
    "ppca": (lambda: PPCA(5), 100, [30_000, 100_000, 1_000_000]),
    "gplvm": (GPLVM, 10, [400, 1200]),
}


def seconds_to_fit(model: Any, rows: int, columns: int, device: str) -> float:
    x, y = synthetic(rows, columns)
    data = (x,) if isinstance(model, PPCA | GPLVM) else (x, y > 0) if isinstance(model, GPClassifier) else (x, y)
    if isinstance(model, GPLVM):
        data = (np.sin(x[:, :2] @ x[:2]) + 0.1 * x,)
    began = time.perf_counter()
    model.fit(*data, trainer=Trainer(device=device, progress=False))
    torch.cuda.synchronize()
    return time.perf_counter() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"any of {', '.join(CASES)}; by default all")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    print_machine()
    for name in arguments.cases or CASES:
        make, columns, sizes = CASES[name]
        for device in ("cpu", "cuda"):  # loading the libraries' code is not timed
            seconds_to_fit(make(), 150, columns, device)
        for rows in sizes:
            cpu, gpu = (seconds_to_fit(make(), rows, columns, device) for device in ("cpu", "cuda"))
            print(f"{name:<11}{rows:>10,} rows  CPU {cpu:7.2f} s  GPU {gpu:6.2f} s  {cpu / gpu:5.1f}×", flush=True)


if __name__ == "__main__":
    main()
