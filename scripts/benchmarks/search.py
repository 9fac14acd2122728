"""kernel="auto": python scripts/benchmarks/search.py DATA_FOLDER forecasts|tables"""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from harness import print_machine, read

from torchmlpr import FitWarning, GPRegressor
from torchmlpr.evaluation import score
from torchmlpr.models.baselines import SeasonalBaseline


def forecasts(folder: Path) -> None:
    """Each series from its dates alone, with the last fifth held back."""
    for name in ("airline_passengers", "mauna_loa_co2_1958_2003"):
        table = pd.read_csv(folder / f"{name}.csv", parse_dates=["date"])
        x, y, cut = table[["date"]], table.iloc[:, -1], round(0.8 * len(table))
        models = {"auto": GPRegressor("auto"), "default kernel": GPRegressor(), "seasonal": SeasonalBaseline(365.25)}
        print(name)
        for label, model in models.items():
            began = time.process_time()
            scores = score(model.fit(x[:cut], y[:cut]).predict(x[cut:]), y[cut:])
            figures = ", ".join(f"{key} {scores[key].value:.3g}" for key in ("rmse", "nlpd", "coverage"))
            print(f"  {label:<16}{figures}, {time.process_time() - began:.1f} s")
        print(*(f"  {term}: {sentence}" for term, sentence in models["auto"].search.sentences), sep="\n")


def tables(folder: Path, sets: list[str], splits: int) -> None:
    """The splits of accuracy.py. Each search is timed beside a default fit to the same rows, in processor time."""
    print(f"{'':<10}{'RMSE':>18}{'log-likelihood':>18}{'95% coverage':>18}   time over a default fit's (worst split)")
    for name in sets:
        (x, y), generator, rows, seconds = read(folder, name), np.random.RandomState(1), [], []
        for _ in range(splits):
            train, test = np.split(generator.permutation(len(x)), [round(0.9 * len(x))])
            for model in (GPRegressor(), GPRegressor("auto")):
                began = time.process_time()
                model.fit(x[train], y[train])
                seconds.append(time.process_time() - began)
            scores = score(model.predict(x[test]), y[test])
            rows.append((scores["rmse"].value, -scores["nlpd"].value, scores["coverage"].value))
        means, errors = np.mean(rows, 0), np.std(rows, 0, ddof=1) / np.sqrt(splits)
        default, auto = np.reshape(seconds, (splits, 2)).T
        figures = "".join(f"{mean:10.3f} ± {error:.3f}" for mean, error in zip(means, errors, strict=True))
        print(f"{name:<10}{figures}   {auto.sum() / default.sum():.1f}× ({(auto / default).max():.1f}×)", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("what", choices=["forecasts", "tables"])
    parser.add_argument("--sets", nargs="+", default=["concrete", "energy", "yacht"])
    parser.add_argument("--splits", type=int, default=20)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", FitWarning)
    print_machine()
    if arguments.what == "forecasts":
        forecasts(arguments.folder)
    else:
        tables(arguments.folder, arguments.sets, arguments.splits)
