"""One loss and gradient against GPy, GPyTorch and scikit-learn: python scripts/benchmarks/step.py"""

import argparse
import math
from collections.abc import Callable
from functools import partial

import contestants
from harness import alone, median_seconds, print_machine, synthetic


def measure(prepare: Callable[..., contestants.Step], rows: int) -> tuple[float, float]:
    step = prepare(*synthetic(rows))
    return median_seconds(step, repeats=15 if rows <= 2000 else 3), step()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[1000, 4000])
    parser.add_argument("--device", default="cpu", help="on cuda, only GPyTorch can take part")
    arguments = parser.parse_args()
    ours = partial(contestants.torchmlpr_step, device=arguments.device)
    peers = {"GPyTorch": partial(contestants.gpytorch_step, device=arguments.device)}
    if arguments.device == "cpu":
        peers |= {"GPy": contestants.gpy_step, "scikit-learn": contestants.scikit_learn_step}
    print_machine()
    for rows in arguments.rows:
        seconds, loss = alone(measure, ours, rows)
        print(f"n = {rows:,}\n  {'torchmlpr':<13} {seconds:8.4f} s")
        for name, prepare in peers.items():
            theirs, their_loss = alone(measure, prepare, rows)
            assert math.isclose(loss, their_loss, rel_tol=1e-6), f"{name} computes another loss: {their_loss}, {loss}"
            print(f"  {name:<13} {theirs:8.4f} s  {theirs / seconds:5.1f}× ours")


if __name__ == "__main__":
    main()
