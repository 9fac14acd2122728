"""Default accuracy over the 20 standard splits: python scripts/benchmarks/accuracy.py DATA_FOLDER"""

import argparse
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from harness import Array, read

from torchmlpr import FitWarning, GPRegressor


def split_scores(kind: type, x: Array, y: Array, splits: int) -> Iterator[tuple[float, float, float]]:
    """Each split trains on the first 90% of the next permutation from one RandomState(1)."""
    generator = np.random.RandomState(1)
    for _ in range(splits):
        train, test = np.split(generator.permutation(len(x)), [round(0.9 * len(x))])
        prediction = kind().fit(x[train], y[train]).predict(x[test])
        lower, upper = (end.numpy() for end in prediction.interval(0.95))
        rmse = np.sqrt(np.mean((prediction.mean.numpy() - y[test]) ** 2))
        yield rmse, prediction.log_prob(y[test]).mean().item(), np.mean((lower <= y[test]) & (y[test] <= upper))


def print_scores(kind: type, folder: Path, sets: list[str], splits: int) -> None:
    print(f"{'':<10}{'RMSE':>18}{'log-likelihood':>18}{'95% coverage':>18}")
    for name in sets:
        scores = np.array(list(split_scores(kind, *read(folder, name), splits)))
        errors = scores.std(0, ddof=1) / np.sqrt(len(scores))
        print(f"{name:<10}" + "".join(f"{m:10.3f} ± {e:.3f}" for m, e in zip(scores.mean(0), errors, strict=True)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--sets", nargs="+", default=["concrete", "energy", "yacht", "wine_red"])
    parser.add_argument("--splits", type=int, default=20)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", FitWarning)
    print_scores(GPRegressor, arguments.folder, arguments.sets, arguments.splits)


if __name__ == "__main__":
    main()
