"""The naive forecasts that a `Forecaster` has to beat, made for each series by itself."""

from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from torchmlpr.core.errors import InputError
from torchmlpr.core.prediction import NormalPrediction, Prediction
from torchmlpr.models.forecast import reading
from torchmlpr.models.forecast.clock import Clock
from torchmlpr.models.forecast.design import series_codes
from torchmlpr.models.forecast.model import Forecaster
from torchmlpr.models.forecast.seasons import periods_for

Values = NDArray[np.float64]


class NaiveBaseline:
    """The last value, or the value at the same point of the last cycle, with the errors of a random walk.

    It takes the columns of a forecaster. Of that one's seasons it uses whichever would have done best in the past.
    """

    def __init__(self, like: Forecaster, *, seasonal: bool) -> None:
        self._names, self._seasonal = (like.time, like.series), seasonal
        self._periods = None if like.columns is None else list(like.seasons.values())

    def fit(self, x: Any, y: Any) -> Self:
        time, series = reading.roles_of(
            columns := reading.describe(frame := reading.as_table(x), *self._names), *self._names
        )
        self._used = [columns.names[j] for j in (time, series) if j is not None]
        self._columns = reading.describe(frame[self._used], *self._names)
        encoded = self._columns.encode(frame)
        self._clock = Clock.of(encoded[:, 0], series_codes(encoded, None if series is None else 1), self._columns[0])
        rows = self._placed(frame).assign(y=np.ravel(y).astype(float))
        self._past = past = rows.groupby(["series", "step"], as_index=False)[["y"]].mean().sort_values("step")
        self._last = past.groupby("series").step.max()
        known = self._periods or periods_for("auto", self._clock, np.ptp(past.step))
        changes = {period: self._changes(period) for period in (known if self._seasonal else [1.0])}
        if not (changes := {period: each for period, each in changes.items() if each.notna().any()}):
            raise InputError("The seasonal baseline needs more than one cycle of a season.")
        self.period = min(changes, key=lambda period: changes[period].abs().mean())
        own = changes[self.period]
        self._sizes, self._squares = (each.groupby(past.series).mean() for each in (own.abs(), own**2))
        return self

    def _placed(self, x: Any) -> pd.DataFrame:
        encoded = self._columns.extended(x).encode(x)
        codes = series_codes(encoded, 1 if len(self._used) > 1 else None)
        return pd.DataFrame(
            {"series": codes.numpy(), "step": self._clock.phases(encoded[:, 0], self._columns[0]).numpy()}
        )

    def _nearest(self, rows: pd.DataFrame, direction: Any = "nearest", tolerance: Any = None) -> pd.Series:
        ordered = rows[["series", "step"]].sort_values("step")
        found = pd.merge_asof(ordered, self._past, on="step", by="series", direction=direction, tolerance=tolerance)
        return found.y.set_axis(ordered.index).reindex(rows.index)

    def _changes(self, period: float) -> pd.Series:
        options: dict[str, Any] = {"tolerance": 0.5} if self._seasonal else {"direction": "backward"}
        return self._past.y - self._nearest(self._past.assign(step=self._past.step - period + 0.25), **options)

    def usual_errors(self, x: Any) -> Values:
        """For each row, its series' mean absolute error one cycle ahead in the past, or NaN if it had none."""
        return self._placed(x).series.map(self._sizes.where(self._sizes > 0)).to_numpy(float)

    def predict(self, x: Any) -> Prediction:
        """A series that has no past gets the mean and the variance of all."""
        rows, past = self._placed(x), self._past.y
        cycles = np.ceil((rows.step - rows.series.map(self._last) - 0.5) / self.period).fillna(1).clip(lower=1)
        mean = self._nearest(rows.assign(step=rows.step - cycles * self.period))
        squares = rows.series.map(self._squares.where(self._squares > 0)).fillna(self._squares.mean())
        variance = (cycles * squares).where(mean.notna(), past.var())
        return NormalPrediction(*(torch.tensor(each.to_numpy(float)) for each in (mean.fillna(past.mean()), variance)))
