"""Other methods' scores on real tables: python scripts/benchmarks/table_peers.py TABLES.csv PEERS.csv

It writes PEERS.csv, which must not exist. `tables.py` describes both files.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import tables
from catboost import CatBoostClassifier, CatBoostRegressor
from harness import Array
from quantile_forest import RandomForestQuantileRegressor
from sklearn.linear_model import LogisticRegressionCV, RidgeCV
from sklearn.model_selection import KFold, StratifiedKFold, cross_val_predict

BOOSTING = {"iterations": 1500, "learning_rate": 0.05, "early_stopping_rounds": 60, "allow_writing_files": False}


def as_numbers(x: pd.DataFrame, train: np.ndarray) -> Array:
    numbers = x.select_dtypes("number")
    scaled = (numbers - numbers.iloc[train].mean()) / numbers.iloc[train].std().replace(0, 1)
    return pd.get_dummies(x.assign(**scaled)).to_numpy(float)


def boosted(kind: type, folds: Any, x: pd.DataFrame, y: np.ndarray) -> Iterator[tuple[Any, np.ndarray]]:
    """Five models, each with the fold on which it was stopped early."""
    categories = list(x.select_dtypes(exclude="number"))
    for train, held in folds(5, shuffle=True, random_state=0).split(x, y):
        known = held[np.isin(y[held], y[train])] if kind is CatBoostClassifier else held
        model = kind(**BOOSTING, cat_features=categories, verbose=False)
        yield model.fit(x.iloc[train], y[train], eval_set=(x.iloc[known], y[known])), held


def with_quantiles(mean: Array, left_out: Array, y: Array) -> tuple[Array, Array]:
    """Quantiles from the out-of-fold errors of the third of the rows with the nearest predictions."""
    nearest = np.abs(mean[:, None] - left_out).argsort(1)[:, : max(60, len(y) // 3)]
    return mean, mean[:, None] + np.quantile((y - left_out)[nearest], tables.LEVELS, axis=1, method="weibull").T


def regressors(x: pd.DataFrame, y: Array, train: np.ndarray, test: np.ndarray) -> dict[str, tuple[Array, Array]]:
    z, left_out, means = as_numbers(x, train), np.zeros(len(train)), []
    for model, held in boosted(CatBoostRegressor, KFold, x.iloc[train], y[train]):
        left_out[held] = model.predict(x.iloc[train[held]])
        means.append(model.predict(x.iloc[test]))
    forest = RandomForestQuantileRegressor(200, min_samples_leaf=3, max_samples_leaf=None, random_state=0)
    forest, ridge = forest.fit(z[train], y[train]), RidgeCV(np.logspace(-3, 4, 22)).fit(z[train], y[train])
    return {
        "catboost": with_quantiles(np.mean(means, 0), left_out, y[train]),
        "forest": (forest.predict(z[test], quantiles="mean"), forest.predict(z[test], quantiles=list(tables.LEVELS))),
        "linear": with_quantiles(ridge.predict(z[test]), cross_val_predict(ridge, z[train], y[train]), y[train]),
    }


def classifiers(x: pd.DataFrame, y: np.ndarray, train: np.ndarray, test: np.ndarray) -> dict[str, pd.DataFrame]:
    models = [model for model, _ in boosted(CatBoostClassifier, StratifiedKFold, x.iloc[train], y[train])]
    chances = pd.concat(pd.DataFrame(each.predict_proba(x.iloc[test]), columns=each.classes_) for each in models)
    z = as_numbers(x, train)
    logistic = LogisticRegressionCV(cv=3, scoring="neg_log_loss", max_iter=300).fit(z[train], y[train])
    return {
        "catboost": chances.groupby(level=0).sum() / len(models),
        "logistic": pd.DataFrame(logistic.predict_proba(z[test]), columns=logistic.classes_),
    }


def scores(file: Path) -> Iterator[tuple[str, str, str, float]]:
    for task, methods in (("regression", regressors), ("classification", classifiers)):
        for table in tables.listed(file, task):
            splits: list[Any] = [methods(table.x, table.y, *split) for split in table.splits()]
            for peer in splits[0]:
                parts = [each[peer] for each in splits]
                if task == "regression":
                    found = tables.regression_scores(*map(np.concatenate, zip(*parts, strict=True)), table.tested)
                else:
                    found = {"log_loss": tables.log_loss(parts, table.tested)}
                yield from ((table.name, peer, metric, value) for metric, value in found.items())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", type=Path)
    parser.add_argument("peers", type=Path)
    arguments = parser.parse_args()
    with arguments.peers.open("x", encoding="utf-8") as file:
        pd.DataFrame(scores(arguments.tables), columns=["name", "peer", "metric", "value"]).to_csv(file, index=False)


if __name__ == "__main__":
    main()
