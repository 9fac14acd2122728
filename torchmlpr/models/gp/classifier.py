"""`GPClassifier`: a Gaussian process for two classes or many, ordered or not."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Self

import torch
from torch import Tensor

from torchmlpr.core.checks import device_of
from torchmlpr.core.errors import InputError, Note
from torchmlpr.core.labels import Classes, read_order
from torchmlpr.core.parameters import slot_of
from torchmlpr.core.parts import Forwarded
from torchmlpr.core.prediction import Prediction
from torchmlpr.core.scale import spread, without_outliers
from torchmlpr.core.text import listing
from torchmlpr.data.columns import expand_categories
from torchmlpr.inference.problem import ALL
from torchmlpr.inference.solver import Solver
from torchmlpr.kernels import Kernel, Linear, Matern
from torchmlpr.likelihoods.dichotomies import Dichotomies
from torchmlpr.likelihoods.ordinal import Ordinal
from torchmlpr.models.classes import label_notes, order_notes, read_labels, read_training_labels
from torchmlpr.models.gp.base import ProcessModel
from torchmlpr.models.observations import Observations
from torchmlpr.models.registry import register
from torchmlpr.training import FitResult, Trainer
from torchmlpr.training.trainer import checked_trainer, ranks_of


@register("gp_classifier")
class GPClassifier(ProcessModel):
    """Class probabilities from Gaussian processes, by expectation propagation.

    Args:
        kernel: a `Kernel` or an expression. By default Matern 5/2 with a lengthscale for each column, plus a line.
        order: the classes from low to high, if they have an order. One function then moves among them all.
        inference, projection: as for `GPRegressor`.

    With two classes, f is the log odds of the second. K unordered classes are divided in two again and again, alike
    ones last, and each of the K − 1 divisions has a function. They share the kernel, and `summary()` names them.
    """

    task = "classification"
    classes = Forwarded("likelihood")
    _title = "GPClassifier"

    def __init__(
        self,
        kernel: Kernel | str | None = None,
        *,
        order: Any = None,
        inference: str | Solver = "auto",
        projection: Any = None,
    ) -> None:
        super().__init__()
        self._order = read_order(order)
        likelihood = Ordinal() if self._order and len(self._order) > 2 else Dichotomies()
        self._assemble(likelihood, kernel, "constant", inference, projection)

    @property
    def order(self) -> Classes | None:
        return self._order

    def _default_kernel(self) -> Kernel:
        return Matern() + Linear(ard=False, standardize=True)

    def fit(self, x: Any, y: Any, *, trainer: Trainer | None = None, warm_start: bool = False) -> Self:
        """Learn the hyperparameters, and condition on the data. y holds labels of any kind."""
        if ranks_of(trainer := checked_trainer(trainer)).size > 1:
            raise InputError("A GPClassifier cannot split its rows among ranks. Set distributed=False.")
        data, classes = read_training_labels(self, x, y, keep=warm_start)
        earlier = (self.fit_result or FitResult(torch.nan)) if warm_start and classes == self.classes else None

        def train() -> FitResult:
            self._arrange(data, classes, afresh=earlier is None)
            result = self._concluded(self._optimise(data, trainer, earlier), trainer, earlier)
            notes = *label_notes(data.y[:, 0], classes, y), *order_notes(y, classes, self.order)
            return replace(result, notes=(*result.notes, *notes))

        return self._fit(trainer, x, data.x.shape, train)

    def condition(self, x: Any, y: Any) -> Self:
        """Take these data, without optimising. Hyperparameters that have no value yet start from them."""
        data, classes = read_training_labels(self, x, y, keep=True)

        def take() -> Iterator[Note]:
            self._arrange(data, classes, afresh=classes != self.classes)
            self._set_data(data)
            return self._notes(fitted=False)

        return self._condition(x, take)

    def update(self, x: Any, y: Any) -> Self:
        """Add rows of the classes that it knows, holding all hyperparameters."""
        if self.columns is None:
            return self.condition(x, y)
        more = read_labels(self.columns.extended(x), x, y, self.classes)
        with self._all_or_nothing():
            self._set_data(self.rows.data.followed_by(more))
            notes = self._posterior().f.notes
        self._revise_notes((note.kind for note in notes), notes)
        return self

    def _arrange(self, data: Observations, classes: Classes, *, afresh: bool) -> None:
        if afresh:
            if len(classes) != len(self.classes or classes):  # there is now another number of functions
                for slot in (slot_of(self.mean, "constant"), slot_of(self.output_scaling, "output_scale")):
                    slot.record.sized = False
            self.classes, features = classes, expand_categories(data.x, data.columns.levels, spare=False)[0]
            self.likelihood._arrange(without_outliers(features) / spread(features), data.y[:, 0])

    def predict(self, x: Any, *, latent: bool = False, differentiable: bool = False) -> Prediction:
        """The `classes` with each row's `probs`, averaged over f. `latent=True` gives f instead, (n,) or (n, K − 1).

        Gradients reach x alone, unless `differentiable=True` lets them reach every parameter.
        """
        self._begin_prediction(None, latent=latent, differentiable=differentiable)
        f = self._normal(self._posterior(differentiable=differentiable).marginals(self._encode(x)), device_of(x))
        return f if latent else self.likelihood._snapshot(device_of(x), differentiable=differentiable)._predict(f)

    def loo(self) -> Prediction:
        """The prediction of each training row from all the others, holding the hyperparameters and the other sites."""
        return self._loo(ALL)

    def _loo(self, rows: Tensor | slice) -> Prediction:
        with_sites, device = self._posterior().with_sites, self._output_device
        assert with_sites is not None
        return self.likelihood._snapshot(device)._predict(self._normal(with_sites.cavities(rows), device))

    def _log_scores(self, data: Observations) -> Tensor:
        log_probs = self.predict(data.columns.decode(data.x)).log_probs  # type: ignore[attr-defined]
        return log_probs.gather(1, data.y.long().to(log_probs.device))

    def _require_precision(self, dtype: torch.dtype) -> None:
        if self.columns is not None:
            self._require_room(self.rows.data, dtype)

    def _entry_names(self, name: str) -> list[str]:
        return list(map(str, self.classes[1:-1])) if name == "width" and self.classes else []

    def _modelled_names(self) -> str:
        return f"{self.targets[0]} ({'ordered ' * bool(self.order)}classes {listing(self.classes)})"

    def _headline(self) -> list[str]:
        names = self.likelihood._function_names() if self.columns and self.output_scale.numel() > 1 else []
        return super()._headline() + [f"  function {index}: {name}" for index, name in enumerate(names)]

    def _arguments(self) -> dict[str, Any]:
        order = self.order and list(self.order)
        return {
            "kernel": self.search or self.kernel,
            "order": order,
            "inference": self.inference,
            "projection": self.projection,
        }
