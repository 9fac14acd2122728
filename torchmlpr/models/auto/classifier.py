"""`AutoClassifier`: a model for classes, with no choices to make."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Self

import torch
from torch import Tensor

from torchmlpr.core.checks import device_of
from torchmlpr.core.errors import Note
from torchmlpr.core.labels import Classes, ClassPrediction, read_order
from torchmlpr.core.prediction import NormalPrediction, Prediction
from torchmlpr.core.stored import Stored, stored
from torchmlpr.inference.problem import Moments
from torchmlpr.kernels import Sum
from torchmlpr.kernels.composite import terms_of
from torchmlpr.models.auto import sentences, stacking
from torchmlpr.models.auto.base import Automatic
from torchmlpr.models.auto.inputs import Prepared
from torchmlpr.models.auto.kernels import EachRamp
from torchmlpr.models.auto.layout import as_table
from torchmlpr.models.auto.members import Member, MemberClassifier, kernel_for
from torchmlpr.models.auto.run import Run
from torchmlpr.models.base import required_columns
from torchmlpr.models.classes import label_notes, order_notes, read_labels, read_training_labels
from torchmlpr.models.observations import Observations
from torchmlpr.models.registry import register
from torchmlpr.training import FitResult, Trainer
from torchmlpr.training.trainer import checked_trainer

_JUMP_STEPS = 8
_JUMP_CHARGE = 1.5  # in nats, for each effective height. They are picked from many, so Akaike's 1 is too little
# Of the prior on the log sharpness, below 0 and above. Averaging makes a model too cautious more often than too sure.
_SHARPNESS_DEVIATIONS = 0.1, 0.5
_LOG_SHARPNESSES = torch.linspace(-0.5, 1.5, 81, dtype=torch.float64)


@register()
class AutoClassifier(Automatic):
    """A few Gaussian process classifiers of different kinds, combined and calibrated on left-out rows.

    It transforms skewed columns, and x may have empty cells. `summary()` says what was chosen, and why.

    Args:
        groups: the column of x that names repeated units, as for `AutoRegressor`.
        order: the classes from low to high, if they have an order.
    """

    task = "classification"
    _tried = ("steps", "smooth", "additive")
    _stored = stored(Stored("classes", read=tuple), Stored("sharpness", "_sharpness"))

    def __init__(self, groups: str | int | None = None, *, order: Any = None) -> None:
        super().__init__(groups)
        self._order, self._sharpness = read_order(order), 1.0
        self.classes: Classes | None = None

    @property
    def order(self) -> Classes | None:
        return self._order

    # Taking data.

    def fit(self, x: Any, y: Any, *, trainer: Trainer | None = None, warm_start: bool = False) -> Self:
        """Choose, fit and combine the members. y holds labels of any kind."""
        (data, classes), checked = self._read(x, y, keep=warm_start), checked_trainer(trainer)

        def train() -> FitResult:
            result = self._take(data, classes, checked, keep=warm_start)
            notes = *label_notes(data.y[:, 0], classes, y), *order_notes(y, classes, self.order)
            return replace(result, notes=(*result.notes, *notes))

        return self._fit(checked, x, data.x.shape, train)

    def condition(self, x: Any, y: Any) -> Self:
        """Take these data without optimising, holding all that an earlier `fit` chose and learned."""
        data, classes = self._read(x, y, keep=True)
        self._require_same_kind(classes == self.classes and self._can_keep_choices(data))

        def take() -> Iterator[Note]:
            self._take(data, classes, None, keep=True)
            return self._notes(fitted=False)

        return self._condition(x, take)

    def update(self, x: Any, y: Any) -> Self:
        """Add rows of the classes that it knows, holding all that `fit` chose and learned."""
        if self.columns is None or self.classes is None:
            return self.condition(x, y)
        x = as_table(x, self.groups)
        return self._with_rows(read_labels(self.columns.extended(x), x, y, self.classes, gaps=True))

    def _read(self, x: Any, y: Any, *, keep: bool) -> tuple[Observations, Classes]:
        return read_training_labels(self, as_table(x, self.groups), y, keep=keep)

    def _take(self, data: Observations, classes: Classes, trainer: Trainer | None, *, keep: bool) -> FitResult:
        keeps, self.classes = keep and classes == self.classes and self._can_keep_choices(data), classes
        return self._learn(data, trainer, afresh=not keeps)

    def _new_member(self, name: str) -> Member:
        return MemberClassifier(kernel_for(name, self._layout, for_classes=True), order=self.order)

    def _start_member(self, member: Any, data: Observations) -> None:
        """All members divide the classes alike, so that their functions mean the same."""
        inputs, columns = self._layout.inputs, data.columns
        own = replace(data, x=data.x[:, inputs], columns=replace(columns, items=tuple(columns[j] for j in inputs)))
        member._arrange(own, self.classes, afresh=True)

    def _try_members(self, names: list[str], trial: Observations, run: Run) -> None:
        super()._try_members(names, trial, run)
        if "steps" in self.processes and self.processes["steps"].kernel[0].can_be_sharpened:
            self._find_jumps(self.processes["steps"], run)

    def _find_jumps(self, steps: Any, run: Run) -> None:
        """Classes often follow rules with thresholds, so each ramp gets a height of its own if that clearly helps."""
        data, finer = steps.rows.data, self._new_member("steps").to(self.rows.x)
        finer.kernel = Sum([each_ramp := EachRamp(terms_of(steps.kernel)[0]), *terms_of(finer.kernel)[1:]])
        self._start_member(finer, data)
        run.train(finer, data, afresh=True, most_steps=_JUMP_STEPS)
        gain, count = finer.left_out_score() - steps.left_out_score(), finer.effective_count()
        if gain > _JUMP_CHARGE * count:
            self._counts["steps"] = steps.effective_count() + count
            each_ramp.sharpen()
            run.train(steps, data, afresh=False)

    def _stacked(self, rows: Tensor, left_out: list[Moments]) -> Tensor:
        places = self._fitted[0].rows.places[rows].expand(len(self.processes), -1)[..., None]
        logs = self._log_probs(left_out).gather(2, places)[..., 0]
        return stacking.by_probabilities(logs, logs.new_tensor(list(self._counts.values())))

    def _calibrate(self, data: Observations, left_out: list[Moments]) -> None:
        """The sharpness is charged for the members' hyperparameters, which make left-out rows look too easy."""
        mixed, places = self._mixture(left_out, None), data.y.long()
        logs = _LOG_SHARPNESSES.to(mixed)
        fit = torch.stack([self._sharpened(mixed, each).gather(1, places).sum() for each in logs.exp()])
        posterior = (
            fit
            - (logs / torch.where(logs < 0, *_SHARPNESS_DEVIATIONS)).square() / 2
            - self._count_per_row * len(places) / 2 * logs
        ).softmax(0)
        self._sharpness = (posterior @ logs).exp().item()

    # Predicting.

    def _log_probs(self, parts: list[Moments]) -> Tensor:
        """(members, n, K), from each member's f."""
        likelihoods = (each.likelihood._snapshot(self.rows.x.device) for each in self._fitted)
        return torch.stack(
            [own._predict(NormalPrediction(*f)).log_probs for own, f in zip(likelihoods, parts, strict=True)]
        )

    def _mixture(self, parts: list[Moments], prepared: Prepared | None) -> Tensor:
        gaps = 0.0 if prepared is None else prepared.gap_variance[:, None]
        logs = self._log_probs([Moments(mean, variance + gaps) for mean, variance in parts])
        return (logs + self._shares.log()[:, None, None]).logsumexp(0)

    def _sharpened(self, logs: Tensor, sharpness: Tensor | float) -> Tensor:
        """With each class's log odds against its base rate multiplied by the sharpness."""
        base = (self.rows.places.bincount(minlength=logs.shape[1]).to(logs) + 0.5).log()
        return (base + sharpness * (logs - base)).log_softmax(1)

    def _prediction(self, parts: list[Moments], prepared: Prepared, device: torch.device) -> Prediction:
        assert self.classes is not None
        return ClassPrediction(
            self.classes, self._sharpened(self._mixture(parts, prepared), self._sharpness).to(device)
        )

    def predict(self, x: Any, *, latent: bool = False, differentiable: bool = False) -> Prediction:
        """The `classes` with each row's `probs`. `latent=True` gives f instead, as `GPClassifier` does.

        Gradients reach x alone, unless `differentiable=True` lets them reach the members' parameters.
        """
        prepared = self._prepared(self._encode(x))
        parts = self._functions(prepared, differentiable=differentiable)
        if latent:
            return self._normal(self._pooled(parts, prepared), device_of(x))
        return self._prediction(parts, prepared, device_of(x))

    def loo(self) -> Prediction:
        """The prediction of each training row from all the others, holding all that `fit` learned."""
        required_columns(self)
        parts = self._left_out(torch.arange(len(self.rows.x)))
        return self._prediction(parts, self._prepared(self.rows.x), self._output_device)

    # The summary and the file.

    def _about_target(self) -> list[str]:
        return sentences.about_classes(self.classes or (), ordered=self.order is not None)

    def _about_calibration(self) -> list[str]:
        return sentences.about_sharpness(self._sharpness)

    def _arguments(self) -> dict[str, Any]:
        return {"groups": self.groups, "order": self.order and list(self.order)}
