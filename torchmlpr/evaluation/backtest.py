"""A forecaster's errors from several origins, beside those of the naive forecast."""

import copy
import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd

from torchmlpr.core.errors import FitWarning, InputError
from torchmlpr.core.progress import working
from torchmlpr.data import frames
from torchmlpr.evaluation.sample import Sample
from torchmlpr.models import Forecaster
from torchmlpr.models.forecast.baselines import NaiveBaseline

_ORIGINS = 4
_LONGEST = 730  # times that are forecast from an origin
_MOST_BANDS = 12  # of steps ahead, in the summary


@dataclass(frozen=True)
class Backtest:
    """`forecasts` has a row for each origin and later row: the `keys`, which say which row it is, and the numbers."""

    keys: pd.DataFrame
    forecasts: pd.DataFrame
    series: str | None
    baseline: str  # in words

    @property
    def origins(self) -> int:
        return self.forecasts.origin.nunique()

    @property
    def horizon(self) -> int:
        return int(self.forecasts.steps_ahead.max())

    def scores(self, by: pd.Series) -> pd.DataFrame:
        """The mean absolute scaled errors and the coverage. Each series' scale is the baseline's error in its past."""
        own = self.forecasts
        errors = {
            "scaled_error": (own["mean"] - own.observed).abs() / own.scale,
            "baseline_scaled_error": (own.baseline - own.observed).abs() / own.scale,
            "coverage": own.observed.between(own.lower, own.upper),
        }
        groups = pd.DataFrame(errors).groupby(by)
        return groups.mean().assign(forecasts=groups.size())

    def by_step(self) -> pd.DataFrame:
        """Under the first step of each of a few bands, which widen with the distance."""
        starts = np.arange(1, self.horizon + 1)
        if self.horizon > _MOST_BANDS:
            starts = np.unique(np.geomspace(1, self.horizon + 1, _MOST_BANDS + 1).round()[:-1].astype(int))
        bands = pd.Series(
            starts[np.searchsorted(starts, self.forecasts.steps_ahead, side="right") - 1], name="first_step"
        )
        found = self.scores(bands)
        return found.assign(last_step=self.forecasts.steps_ahead.groupby(bands).max())

    def by_series(self) -> pd.DataFrame:
        """From the worst against the baseline to the best."""
        names = self.keys[self.series] if self.series else pd.Series("all", self.keys.index)
        found = self.scores(names.astype(str).rename("series"))
        return found.loc[(found.baseline_scaled_error - found.scaled_error).sort_values(kind="stable").index]


def backtest(model: Forecaster, training: Sample, later: Sample) -> Backtest:
    """Of a model that was fitted to the training rows. At each later origin it gets the rows up to there, and no more.

    Its hyperparameters are held, and the covariates' true values are given.
    """
    assert later.times is not None
    times, ranks = np.unique(later.times, return_inverse=True)
    horizon, model, rows = min((len(times) + 1) // 2, _LONGEST), copy.deepcopy(model), later.x.reset_index(drop=True)
    names = np.zeros(len(rows)) if model.series is None else pd.factorize(rows[model.series])[0]
    origins = np.unique(np.linspace(0, len(times) - horizon, _ORIGINS).round().astype(int))
    keys, parts, scale, name = [], [], _baseline(model, training.x, training.y)[0].usual_errors(rows), ""
    with (
        warnings.catch_warnings(action="ignore", category=FitWarning),
        working("Backtesting", len(origins), unit="origin") as work,
    ):
        for number, (previous, origin) in enumerate(zip([0, *origins], origins, strict=False), start=1):
            if (is_new := (ranks >= previous) & (ranks < origin)).any():
                model.update(rows[is_new], later.targets[is_new, 0])
            baseline, name = _baseline(model, model.x, model.y.cpu())
            x = rows[is_asked := (ranks >= origin) & (ranks < origin + horizon)]
            found = model.predict(x).to_frame().drop(columns=["std", "median"])
            own = {
                "origin": number,
                "steps_ahead": pd.Series(ranks[is_asked]).groupby(names[is_asked]).rank(method="dense").astype(int),
                "observed": later.targets[is_asked, 0].numpy(),
            }
            parts.append(
                pd.DataFrame(own).join(found).assign(baseline=baseline.predict(x).mean.numpy(), scale=scale[is_asked])
            )
            keys.append(
                frames.as_written(x[[each for each in x if each in (model.time, model.series)]], model.columns.items)
            )
            work.advance()
    return Backtest(pd.concat(keys, ignore_index=True), pd.concat(parts, ignore_index=True), model.series, name)


def _baseline(model: Forecaster, x: pd.DataFrame, y: object) -> tuple[NaiveBaseline, str]:
    try:
        return NaiveBaseline(model, seasonal=True).fit(x, y), "seasonal baseline"
    except InputError:
        return NaiveBaseline(model, seasonal=False).fit(x, y), "last-value baseline"
