"""A model of y given x, which keeps its training rows and their columns."""

import warnings
from typing import Any, Self

import torch
from torch import Tensor

from torchmlpr.core import precision
from torchmlpr.core.checks import device_of
from torchmlpr.core.errors import FitWarning, InputError, warn_of
from torchmlpr.core.memory import with_memory_advice
from torchmlpr.core.prediction import Prediction
from torchmlpr.core.ranks import ALONE, Ranks
from torchmlpr.core.stored import Stored, stored
from torchmlpr.data.columns import Columns
from torchmlpr.models import stopping, usage_warnings
from torchmlpr.models.base import Model
from torchmlpr.models.observations import Observations
from torchmlpr.models.shares import read_shares
from torchmlpr.training import FitResult, Trainer
from torchmlpr.training.trainer import checked_trainer

# Few rows often fit about as well with no noise at all, and the error bars would then be far too narrow. This is
# the prior p(log σ) ∝ σ, levelled off above the starting value.
NOISE_LIFT = 0.5


class Regressor(Model):
    """`columns` describes the inputs and `targets` names the outputs, once there are data."""

    task = "regression"
    _stored = stored(Stored("columns", read=Columns.from_json), Stored("targets", read=tuple), Stored("flat", "_flat"))
    _refits_from_optimum = False  # whether a fit to more rows should go on from the last fit's values
    _x: Tensor
    _y: Tensor
    _y_variance: Tensor
    target_transform: str | None = None

    def __init__(self) -> None:
        super().__init__()
        self.columns: Columns | None = None
        self.targets: tuple[str, ...] = ("y",)
        self._flat = True
        for name in ("_x", "_y", "_y_variance"):
            self.register_buffer(name, torch.zeros(0, 1, dtype=torch.float64))

    @with_memory_advice
    def fit(
        self, x: Any, y: Any, *, y_variance: Any = None, trainer: Trainer | None = None, warm_start: bool = False
    ) -> Self:
        """Learn the hyperparameters by maximising the marginal likelihood, and condition on the data.

        `y_variance` is each row's known variance, which adds to the learned noise. The fit starts from the
        values last passed or assigned and from the data; with `warm_start`, from the current values.
        """
        trainer = checked_trainer(trainer)
        data = self._read(x, y, y_variance, keep_columns=warm_start, ranks=(ranks := trainer._ranks()))
        rows = sum(ranks.each(lambda: len(data.x)))  # so that all ranks choose the same kind of device

        def train() -> FitResult:
            self._set_data(data, device_of(x), reset=not warm_start, ranks=ranks)
            return self._train(trainer, warm_start=warm_start)

        return self._fit(trainer, x, (rows, data.x.shape[1]), train)

    def condition(self, x: Any, y: Any, *, y_variance: Any = None) -> Self:
        raise NotImplementedError

    def predict(
        self, x: Any, *, latent: bool = False, y_variance: Any = None, differentiable: bool = False
    ) -> Prediction:
        raise NotImplementedError

    def forward(self, x: Any, **options: Any) -> Prediction:
        """`predict`."""
        return self.predict(x, **options)

    def loo(self) -> Prediction:
        raise NotImplementedError

    def _predict_later(self, x: Any, *, y_variance: Any = None) -> Prediction:
        """`predict`, for rows that are known to come after the training rows in time."""
        return self.predict(x, y_variance=y_variance)

    def _noise(self) -> tuple[float, Tensor] | None:
        """The first output's noise variance and (n,) known variances, if predictive variances are those plus f's."""
        return None

    def _variance_far_from_data(self, x: Any) -> Tensor | None:
        """The variance of the first output's f at each row of x without any data, if it levels off at that."""
        return None

    def _preview(self) -> Self:
        """The model, or one that predicts much like it for far less: for pictures during a fit."""
        return self

    def _loo_sample(self, most: int) -> tuple[Prediction, Tensor]:
        """`loo()` for at most so many rows, evenly spaced, and their row numbers."""
        rows = self._spaced_rows(most)
        return self.loo()[rows.to(self._output_device)], rows

    def _spaced_rows(self, most: int) -> Tensor:
        return torch.linspace(0, len(self._x) - 1, min(most, len(self._x)), dtype=torch.float64).round().long()

    @property
    def x(self) -> Any:
        """A copy of the training inputs in use, which `predict` accepts: a DataFrame or an (n, d) tensor."""
        columns = self._require_rows()
        plain = not columns.named and all(column.kind == "number" for column in columns)
        return self._x.to(self._output_device, copy=True) if plain else columns.decode(self._x)

    @property
    def y(self) -> Tensor:
        """A copy of the training targets in use."""
        self._require_rows()
        return self._like_y(self._y, self._output_device).clone()

    @property
    def _data(self) -> Observations:
        return Observations(self._require_data(), self._x, self._y, self._y_variance, self.targets, self._flat)

    @property
    def _is_log(self) -> bool:
        return self.target_transform == "log"

    def _read(self, x: Any, y: Any, y_variance: Any, *, keep_columns: bool, ranks: Ranks = ALONE) -> Observations:
        """These rows, which among several ranks are this one's share."""
        known = self.columns if keep_columns else None

        def describe() -> Columns:
            return known.extended(x) if known is not None and known.fits(x) else Columns.of(x)

        def read(columns: Columns) -> Observations:
            data = Observations.read(columns, x, y, y_variance, positive=self._is_log)
            if not len(data.x):
                raise InputError("x has no rows.")
            warn_of(usage_warnings.in_data(x, data))
            return data

        return read(describe()) if ranks.size == 1 else read_shares(ranks, describe, read)

    def _set_data(self, data: Observations, home: torch.device, *, reset: bool, ranks: Ranks = ALONE) -> None:
        """Keep these rows, and start the hyperparameters that have no value yet, or with `reset` all of them."""
        self._require_room(data, self._x.dtype)
        self._store(data, home)
        self._start(reset=reset)

    def _start(self, *, reset: bool) -> None:
        """Size the hyperparameters for the data, and start them from its scale."""

    def _train(self, trainer: Trainer, *, warm_start: bool) -> FitResult:
        """A fit from the start stops a network before it overfits."""
        if warm_start:
            return trainer.fit(self)
        return stopping.fit(self, trainer, lambda rows: self._set_data(rows, self._output_device, reset=False))

    def _store(self, data: Observations, home: torch.device) -> None:
        self.columns, self.targets, self._flat, self._output_device = data.columns, data.targets, data.flat, home
        self._x, self._y, self._y_variance = (part.to(self._x) for part in (data.x, data.y, data.y_variance))

    def _require_room(self, data: Observations, dtype: torch.dtype) -> None:
        precision.require_room(data.x, dtype, "x", data.columns.names)
        if not self._is_log or dtype != torch.float64:  # in float64, the logarithm of any target can be used
            precision.require_room(data.y, dtype, "y", data.targets, target=True)

    def _require_precision(self, dtype: torch.dtype) -> None:
        if self.columns is not None and len((data := self._outline()).x):
            self._require_room(data, dtype)
            y = data.y.log() if self._is_log else data.y
            precision.require_same_answers(self._probed, data.x, y, dtype, (data.columns.names, data.targets))

    def _outline(self) -> Observations:
        """The training rows or, if they are not kept, some rows with their means and spreads."""
        return self._data

    @torch.no_grad()
    def _probed(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """The predictive mean and standard deviation at encoded rows, (m, p), for a check that leaves no trace."""
        modes, result = {module: module.training for module in self.modules()}, self.fit_result
        try:
            with warnings.catch_warnings(action="ignore", category=FitWarning):
                prediction = self.eval().predict(self._require_data().decode(rows))
        finally:
            self.fit_result = result
            for module, mode in modes.items():
                module.training = mode
        mean, stddev = (each.reshape(len(rows), -1) for each in (prediction.mean, prediction.stddev))
        return (mean.log(), stddev / mean) if self._is_log else (mean, stddev)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any) -> None:
        for name in ("x", "y"):  # loading a float64 model into a float32 one is a cast too
            if (values := state_dict.get(f"{prefix}_{name}")) is not None and values.dtype != self._x.dtype:
                precision.require_room(values, self._x.dtype, name, Columns.numbered(values.shape[1], name).names)
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)

    def _require_rows(self) -> Columns:
        if self.columns is not None and not len(self._x):
            raise InputError("This needs the training rows, which keep_data=False has let go.")
        return self._require_data()

    @staticmethod
    def _require_noise_for(y_variance: Any, *, latent: bool) -> None:
        if latent and y_variance is not None:
            raise InputError("y_variance is noise, which latent=True leaves out. Pass one or the other.")

    def _encode(self, x: Any) -> Tensor:
        columns = self._require_data()
        warn_of(precision.coarse_inputs(x, self._x, columns.names))
        return columns.encode(x).to(self._x)

    def _like_y(self, values: Tensor, device: torch.device) -> Tensor:
        """(n, p) values in the shape that y came in."""
        values = precision.without_overflow(values.to(device))
        return values[:, 0] if self._flat and values.shape[1] == 1 else values
