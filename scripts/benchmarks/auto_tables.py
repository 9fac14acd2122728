"""The automatic models on real tables: python scripts/benchmarks/auto_tables.py TABLES.csv PEERS.csv [PART ...]

`tables.py` describes both files, and `table_peers.py` can write the second.
"""

import argparse
import time
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import tables
from harness import print_machine
from tables import Table

from torchmlpr import AutoClassifier, AutoRegressor, BayesLogistic, GPClassifier, GPRegressor, Trainer
from torchmlpr.data import fill_gaps

EMPTIED = 0.1


def scored(kind: type, table: Table, *, fill: bool = False) -> dict[str, float]:
    began, predictions = time.perf_counter(), list[Any]()
    for train, test in table.splits():
        x = fill_gaps(table.x, table.x.iloc[train]) if fill else table.x
        model = kind().fit(x.iloc[train], table.y[train], trainer=Trainer(progress=False))
        predictions.append(model.predict(x.iloc[test]))
    if model.task == "classification":
        chances = [pd.DataFrame(each.probs.numpy(), columns=each.classes) for each in predictions]
        found = {"log_loss": tables.log_loss(chances, table.tested)}
    else:
        means = np.concatenate([each.mean.numpy() for each in predictions])
        quantiles = np.concatenate([each.quantile(tables.LEVELS).T.numpy() for each in predictions])
        found = tables.regression_scores(means, quantiles, table.tested)
    return found | {"seconds": time.perf_counter() - began}


def report(title: str, scores: dict[str, dict[str, float]], peers: Path) -> pd.DataFrame:
    """Each loss is divided by that of the best peer on its table, and then by CatBoost's."""
    frame = pd.DataFrame(scores).T
    for metric in frame.columns.intersection(["crps", "rmse", "log_loss"]):
        theirs = tables.peers_scores(peers, metric)
        frame[f"{metric} / CatBoost"], frame[metric] = (
            frame[metric] / theirs.catboost,
            frame[metric] / theirs.min(axis=1),
        )
    summary = frame.agg(["median", "mean", "min", "max"])
    print(f"\n{title}\n{pd.concat([frame.sort_values(frame.columns[0]), summary]).round(4).to_string()}", flush=True)
    print(f"Won {(frame.iloc[:, 0] < 1).sum()} of {len(frame)}, in {frame.seconds.sum():.1f} s.")
    return frame


def regression(listed: Path, peers: Path) -> None:
    every = tables.listed(listed, "regression")
    plain, auto = (
        report(kind.__name__, {table.name: scored(kind, table) for table in every}, peers).seconds.sum()
        for kind in (GPRegressor, AutoRegressor)
    )
    print(f"AutoRegressor takes {auto / plain:.1f} times as long as GPRegressor.")


def classification(listed: Path, peers: Path) -> None:
    every = tables.listed(listed, "classification")
    for kind in (BayesLogistic, GPClassifier, AutoClassifier):
        report(kind.__name__, {table.name: scored(kind, table) for table in every}, peers)


def gaps(listed: Path, peers: Path) -> None:
    """The peers' scores are those on the complete tables."""
    random, every = np.random.default_rng(0), tables.listed(listed, "regression")
    every = [replace(table, x=table.x.mask(random.random(table.x.shape) < EMPTIED)) for table in every]
    taken, filled = (
        report(title, {table.name: scored(AutoRegressor, table, fill=fill) for table in every}, peers).crps
        for title, fill in (("Empty cells as they are", False), ("Empty cells filled with medians", True))
    )
    print(f"CRPS as they are, over that when filled: median {(taken / filled).median():.3f}.")


def main() -> None:
    parts = {part.__name__: part for part in (regression, classification, gaps)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", type=Path)
    parser.add_argument("peers", type=Path)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(parts)}; by default all")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    print_machine()
    for name in arguments.parts or parts:
        parts[name](arguments.tables, arguments.peers)


if __name__ == "__main__":
    main()
