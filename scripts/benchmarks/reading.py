"""Reading and predicting large files: python scripts/benchmarks/reading.py"""

import contextlib
import io
import resource
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from harness import alone, median_seconds, print_machine

from torchmlpr.app import cli, predict, train  # noqa: F401  (so that no import is timed)
from torchmlpr.data import read_table

WIDE = {
    "all digits": lambda values: values,
    "three decimals": lambda values: values.round(3),
    "three decimals and gaps": lambda values: np.where(values > 2, np.nan, values.round(3)),
    "counts": lambda values: (10 * values**2).astype(int),
    "words": lambda values: np.where(values > 0, "yes", "no"),
    "genotypes": lambda values: np.where(values > 0, "0/1", "1/1"),
}


def write(path: Path, rows: int, kind: str) -> None:
    generator = np.random.default_rng(0)
    table = pd.DataFrame(generator.standard_normal((rows, 10)), columns=[f"x{i}" for i in range(10)])
    table["x9"] += np.sin(table.x0)
    table = table if kind == "all digits" else table.round(5)
    if kind == "with dates, text and gaps":
        table["x1"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(generator.integers(0, 1000, rows), unit="D")
        table["x2"] = generator.choice(["north", "south", "far west"], rows)
        table.loc[::50, "x3"] = np.nan
    table.to_csv(path, index=False)


def write_wide(path: Path, kind: str) -> None:
    values = np.random.default_rng(0).standard_normal((200, 5000))
    table = pd.DataFrame(WIDE[kind](values), columns=[f"x{i}" for i in range(5000)])
    table.to_csv(path, index=False)


def reading(ours: bool, path: Path) -> float:
    return median_seconds(lambda: (read_table if ours else pd.read_csv)(path), 5)


def cost(arguments: list[str]) -> tuple[float, float]:
    """Seconds, and the further gigabytes at the peak, of reading a file or of a command."""
    before, began = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.perf_counter()
    with contextlib.redirect_stdout(io.StringIO()):
        sys.argv = ["torchmlpr", *arguments]
        read_table(arguments[1]) if arguments[0] == "read" else cli.main()
    return time.perf_counter() - began, (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 2**20


def main() -> None:
    print_machine()
    with tempfile.TemporaryDirectory() as name:
        path, run = Path(name, "table.csv"), Path(name, "run")
        for kind in WIDE:
            alone(write_wide, path, kind)
            ours, theirs = (alone(reading, side, path) for side in (True, False))
            print(f"200 × 5,000, {kind}: {ours:.2f} s, {ours / theirs:.2f} times read_csv's {theirs:.2f} s")
        for kind in ("all digits", "five decimals", "with dates, text and gaps"):
            alone(write, path, 1_000_000, kind)
            ours, theirs = (alone(reading, side, path) for side in (True, False))
            print(f"1,000,000 × 10, {kind}: {ours:.2f} s, {ours / theirs:.2f} times read_csv's {theirs:.2f} s")
        alone(write, path, 100, kind)
        alone(cost, ["train", f"data.path={path}", f"out={run}"])
        for rows in (100_000, 1_000_000):
            alone(write, path, rows, kind)
            for job in (["read", str(path)], ["predict", f"run={run}", f"data.path={path}", f"out={name}/{rows}"]):
                print("{} {:,} rows: {:.2f} s, {:.2f} GB".format(job[0], rows, *alone(cost, job)), flush=True)


if __name__ == "__main__":
    main()
