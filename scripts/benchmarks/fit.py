"""A whole default fit against GPy and scikit-learn: python scripts/benchmarks/fit.py DATA_FOLDER"""

import argparse
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import contestants
from harness import Array, alone, print_machine, read, synthetic

SETS = {"concrete": None, "energy": None, "kin40k": 2000}


def measure(fit: Callable[[Array, Array], float], x: Array, y: Array, repeats: int) -> tuple[float, float]:
    fit(*synthetic(30, columns=1))  # imports are not timed
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        likelihood = fit(x, y)
        times.append(time.perf_counter() - began)
    return statistics.median(times), likelihood


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    print_machine()
    for name, rows in SETS.items():
        x, y = (part[:rows] for part in read(arguments.folder, name))
        seconds, likelihood = alone(measure, contestants.torchmlpr_fit, x, y, arguments.repeats)
        print(f"{name}, {len(x):,} rows\n  {'torchmlpr':<13} {seconds:6.2f} s  log likelihood {likelihood:9.2f}")
        for peer, fit in {"GPy": contestants.gpy_fit, "scikit-learn": contestants.scikit_learn_fit}.items():
            theirs, likelihood = alone(measure, fit, x, y, arguments.repeats)
            print(f"  {peer:<13} {theirs:6.2f} s  log likelihood {likelihood:9.2f}  {theirs / seconds:5.1f}× ours")


if __name__ == "__main__":
    main()
