"""Bayesian logistic regression on two labels."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

from torchmlpr.core import precision
from torchmlpr.core.checks import device_of, one_of
from torchmlpr.core.derivatives import with_gradients
from torchmlpr.core.errors import InputError, Note, NumericalError
from torchmlpr.core.gaussian import Gaussian
from torchmlpr.core.labels import classes_of, signs_of
from torchmlpr.core.linalg import regular_cholesky
from torchmlpr.core.memory import TILE_ROWS
from torchmlpr.core.objective import Objective, Penalty
from torchmlpr.core.parameters import slot_of
from torchmlpr.core.parts import Forwarded
from torchmlpr.core.prediction import NormalPrediction, Prediction
from torchmlpr.core.scale import is_constant, spread
from torchmlpr.core.stored import Stored, stored
from torchmlpr.core.text import counted
from torchmlpr.data.columns import Columns, expand_categories
from torchmlpr.inference.propagation import Propagated, propagate
from torchmlpr.kernels.base import Dims, as_dims
from torchmlpr.likelihoods.bernoulli import Bernoulli
from torchmlpr.models.base import required_columns
from torchmlpr.models.cache import Cache
from torchmlpr.models.linear.base import MOST_WEIGHTS_SHOWN, LinearModel
from torchmlpr.models.linear.features import require_few_weights
from torchmlpr.models.linear.priors import checked_variance
from torchmlpr.models.observations import Observations, require_same_order
from torchmlpr.models.registry import register
from torchmlpr.models.rows import TrainingLabels
from torchmlpr.training import FitResult, Trainer
from torchmlpr.training.trainer import checked_trainer

_LOGIT_VARIANCE = 4.0  # that the columns together are first taken to explain
_LEVEL_DEVIATION = 5.0  # of the logit in the middle of the data: base rates down to 1 in 20,000 are within two
_NO_SECOND_DERIVATIVE = "BayesLogistic's likelihood has no second derivative. Leave create_graph out."
_SWEEPS = 10  # of expectation propagation in a step, roughly


@dataclass(frozen=True)
class Logits:
    """offset (n,) + design (n, k) · u, where the prior of u is standard normal."""

    offset: Tensor
    design: Tensor


@dataclass(frozen=True)
class WeightSpace:
    """A logistic model as the evidence integrates it."""

    logits: Logits  # of the training rows
    prior: tuple[Tensor, Tensor]  # the weights are mean + root · u
    is_slope: Tensor  # (k,)
    variance_score: Tensor | None  # the deviations by which a free `weight_variance` lies above its prior's centre
    sites: Callable[[], Tensor]  # of expectation propagation


@register("logistic")
class BayesLogistic(LinearModel):
    """P(second class | x) = σ(x · w + intercept), with a Gaussian prior on the weights.

    Args:
        dims: the columns that it reads, by position or name. None means all, and [] none.
        intercept: whether there is one.
        prior_mean, prior_variance: held. A given `prior_variance` (a number, one per weight, or a covariance) is
            the textbook prior on the raw weights, the intercept last. Left None, each slope times its column's
            spread has one learned `weight_variance`, so the answer does not depend on the columns' units.

    y holds any two labels, which `classes` lists in sorted order. The posterior and `log_marginal_likelihood()`
    are approximations, by expectation propagation; `OccamEvidence` gives the evidence with an error bar.
    """

    task = "classification"
    classes = Forwarded("likelihood")
    rows: TrainingLabels
    _stored = stored(Stored("dims", read=as_dims), "intercept")
    _sites: Tensor  # (n, 2): where expectation propagation last settled
    _centre: Tensor
    _spread: Tensor

    def __init__(
        self, dims: Dims = None, *, intercept: bool = True, prior_mean: Any = 0.0, prior_variance: Any = None
    ) -> None:
        super().__init__()
        self.dims, self.intercept = as_dims(dims), one_of(intercept, "value of intercept", (True, False))
        self.rows, self.likelihood, self._cache = TrainingLabels(), Bernoulli(), Cache[Propagated]()
        for name in ("_sites", "_centre", "_spread"):
            self.register_buffer(name, torch.zeros(0, dtype=torch.float64))
        self.prior_mean, self.prior_variance = prior_mean, prior_variance

    @property
    def weights(self) -> Gaussian:
        """The posterior of the raw weights, the intercept last."""
        if not self.weight_names:
            raise InputError("This model reads no column and has no intercept, so it has no weights.")
        with torch.no_grad():
            (mean, factor), solved = self._prior(), self._solved()
            change = torch.eye(len(mean)).to(mean)
            change[-1, : len(self._centre)] -= self._shift()
            mean, factor = change @ (mean + factor @ solved.mean), change @ factor @ solved.root
        return Gaussian(mean.to(self._output_device), factor=factor.to(self._output_device))

    @property
    def weight_names(self) -> list[str]:
        columns = required_columns(self)
        names = [name for position in columns.positions(self.dims) for name in columns[position].feature_names]
        return names + ["intercept"] * self.intercept

    def fit(self, x: Any, y: Any, *, trainer: Trainer | None = None, warm_start: bool = False) -> Self:
        """Learn `weight_variance`, unless a prior was given, and condition on the data."""
        trainer = checked_trainer(trainer)

        def train() -> FitResult:
            self._set_data(x, y, reset=not warm_start)
            return trainer.fit(self)

        return self._fit(trainer, x, (0, 0), train)  # the Trainer places it again, by the rows' size

    def condition(self, x: Any, y: Any) -> Self:
        """Take these data, without optimising."""

        def take() -> tuple[Note, ...]:
            self._set_data(x, y, reset=False)
            return self._notes(fitted=False)

        return self._condition(x, take)

    def predict(self, x: Any, *, latent: bool = False, differentiable: bool = False) -> Prediction:
        """The `classes` with each row's `probs`, averaged over the weights. `latent=True` gives the logit instead.

        Gradients reach x alone, unless `differentiable=True` lets them reach `weight_variance` too.
        """
        inputs, parts = self._encode(x), []
        with torch.set_grad_enabled(differentiable):
            prior, solved = self._prior(), self._solved(differentiable=differentiable)
        for tile in inputs.split(TILE_ROWS):
            logits = self._logits(tile, prior)
            variance = (logits.design @ solved.root).square().sum(1) + self._unseen_variance(tile, prior[1])
            parts.append(torch.stack([logits.offset + logits.design @ solved.mean, variance], dim=1))
        f = NormalPrediction(*precision.without_overflow(torch.cat(parts).to(device_of(x))).T)
        return f if latent else self.likelihood.predict(f)

    def log_marginal_likelihood(self) -> Tensor:
        solved = self._solved()
        # At settled sites the evidence's gradient is that of the prior alone, under the posterior.
        squares = (solved.mean.square() + solved.root.square().sum(1))[: len(self._centre)]
        slope = (squares - 1).sum() / 2 * self._learns_prior
        total = with_gradients(solved.log_evidence, [self.log_weight_variance], [slope], refusal=_NO_SECOND_DERIVATIVE)
        return total.to(self._output_device)

    def _objective(self) -> Objective:
        loss, slopes = -self.log_marginal_likelihood().to(self.rows.x), len(self._centre)
        if not self.log_weight_variance.requires_grad:
            return Objective(loss)
        root = self._solved().root[:slopes]
        information = 0.5 * (torch.eye(slopes).to(root) - root @ root.T).square().sum()
        return Objective(loss, lambda _: information.reshape(1, 1))

    def _penalties(self) -> Iterator[Penalty]:
        """With the log-normal prior on `weight_variance`, without which separable classes would have no optimum."""
        if (slot := slot_of(self, "weight_variance")).is_free:
            yield Penalty.normal(slot.parameter, *self._hyperprior(slot))
        yield from super()._penalties()

    @torch.no_grad()
    def _weight_space(self) -> WeightSpace:
        centre, deviation = self._hyperprior(slot := slot_of(self, "weight_variance"))
        score = (slot.parameter - centre) / deviation if slot.is_free else None
        prior = self._prior()
        is_slope = torch.arange(len(prior[0])) < len(self._centre)
        return WeightSpace(self._logits(self.rows.x, prior), prior, is_slope, score, lambda: self._solved().sites)

    def _likelihood_kind(self) -> str:
        return "approximate"

    def _work(self, rows: int, columns: int) -> float:
        return _SWEEPS * 2.0 * rows * len(self._centre) ** 2

    @property
    def _learns_prior(self) -> bool:
        return not self._has_prior and (self.columns is None or len(self._centre) > 0)

    def _set_data(self, x: Any, y: Any, *, reset: bool) -> None:
        known, columns = None if reset else self.columns, self.rows.columns_for(x, keep=not reset)
        require_same_order(x, y)
        classes = classes_of(y, None if reset else self.classes)
        data = Observations.read(columns, x, signs_of(y, classes), None, positive=False)
        self._require_room(data.x, columns, self.rows.x.dtype)
        name = y.columns[0] if hasattr(y, "columns") else getattr(y, "name", None)
        self.columns, self.classes = columns, classes
        self.targets = ("y" if name is None else str(name),)
        self.rows.x, self.rows.signs = data.x.to(self.rows.x), data.y[:, 0].to(self.rows.x)
        self._sites = self.rows.x.new_zeros(len(self.rows.x), 2)
        require_few_weights(self._expanded(self.rows.x[:1])[0].shape[1])
        features, is_level = self._expanded(self.rows.x)
        if known is None or known.names != columns.names or features.shape[1] != len(self._centre):
            self._centre = features.mean(0)
            about_zero = features.square().mean(0).sqrt() * ~is_constant(features)
            scales = spread(features) if self.intercept else about_zero.maximum(spread(features))
            self._spread = torch.where(is_level, 1.0, scales)
        typical = torch.tensor(_LOGIT_VARIANCE / max(len(columns.positions(self.dims)), 1), dtype=torch.float64)
        slot_of(self, "weight_variance").start(typical, reset=reset, hold=not self._learns_prior)

    def _require_room(self, x: Tensor, columns: Columns, dtype: torch.dtype) -> None:
        read = columns.positions(self.dims)
        precision.require_room(x if self.dims is None else x[:, read], dtype, "x", [columns[i].name for i in read])

    def _require_precision(self, dtype: torch.dtype) -> None:
        if self.columns is not None:
            self._require_room(self.rows.x, self.columns, dtype)

    def _expanded(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The chosen columns with categories one-hot, and which of those are levels."""
        columns = required_columns(self)
        positions = columns.positions(self.dims)
        levels = [columns.levels[position] for position in positions]
        features, owners = expand_categories(x[:, positions], levels, spare=False)
        return features, x.new_tensor([levels[owner] for owner in owners]) > 0

    def _shift(self) -> Tensor:
        """What is taken off the features: the default prior's intercept is the logit in the middle of the data."""
        return self._centre * (self.intercept and not self._has_prior)

    def _prior(self) -> tuple[Tensor, Tensor]:
        """The mean and a root of the covariance, for the weights of the shifted features."""
        count, variance = len(self._centre) + self.intercept, self._prior_variance if self._has_prior else None
        for name, given in (("prior_mean", self._prior_mean), ("prior_variance", variance)):
            if given is not None and given.ndim and len(given) != count:
                last = ", the intercept last" * self.intercept
                raise InputError(f"{name} is for {counted(len(given), 'weight')}, but the model has {count}{last}.")
        mean = self._prior_mean.expand(count)
        if variance is not None:
            return mean, torch.linalg.cholesky(variance) if variance.ndim == 2 else variance.sqrt().expand(count).diag()
        level = mean.new_full((int(self.intercept),), _LEVEL_DEVIATION)
        return mean, torch.cat([self.weight_variance.sqrt() / self._spread, level]).diag()

    def _logits(self, x: Tensor, prior: tuple[Tensor, Tensor]) -> Logits:
        features = torch.cat([self._expanded(x)[0] - self._shift(), x.new_ones(len(x), int(self.intercept))], dim=1)
        return Logits(features @ prior[0], features @ prior[1])

    def _unseen_variance(self, x: Tensor, factor: Tensor) -> Tensor:
        """A level without a weight is as uncertain as its fellows were before the data."""
        columns, total, start = required_columns(self), x.new_zeros(len(x)), 0
        for position in columns.positions(self.dims):
            if count := columns.levels[position]:
                total = total + (x[:, position] >= count) * factor[start : start + count].square().sum(1).mean()
            start += count or 1
        return total

    def _solved(self, *, differentiable: bool = False) -> Propagated:
        required_columns(self)
        if not differentiable and (cached := self._cache.get(self)):
            return cached
        with torch.inference_mode(False), torch.set_grad_enabled(differentiable):
            logits = self._logits(self.rows.x, self._prior())
            # A graph has to run through all the sweeps, so it cannot start from settled sites.
            solved = self._propagate(logits, self._sites * (not differentiable))
            if not solved.log_evidence.isfinite():
                raise NumericalError("The posterior is not finite. Rescale x, or leave prior_variance None.")
            if not differentiable:
                self._sites = solved.sites
                self._cache.put(self, solved)
        return solved

    def _propagate(self, logits: Logits, sites: Tensor) -> Propagated:
        return propagate(self.likelihood, logits.design, logits.offset, self.rows.signs, sites)

    def _checked_mean(self, value: Any) -> Tensor:
        if (mean := super()._checked_mean(value)).ndim > 1:
            raise InputError("prior_mean must be one number, or one for each weight.")
        return mean

    def _checked_variance(self, value: Any) -> Tensor:
        """A number, a diagonal, or a positive definite matrix."""
        try:
            variance = checked_variance(value, diagonal_only=False)
        except InputError as error:
            raise InputError(str(error).replace("semi-definite", "definite")) from None
        if variance.ndim == 2 and regular_cholesky(variance) is None:
            raise InputError(
                "prior_variance is not positive definite: some combination of the weights has no variance."
            )
        return variance

    def _notes(self, *, fitted: bool) -> tuple[Note, ...]:
        solved, rows, second = self._solved(), len(self.rows.signs), int((self.rows.signs > 0).sum())
        notes = [Note("approximate", "The posterior is a Gaussian approximation, by expectation propagation.")]
        if not solved.converged:
            message = "The approximation did not settle. Leave prior_variance None, or rescale x to suit it."
            notes.append(Note("unsettled", message, worrying=True))
        if fitted and second in (0, rows):
            message = f'The target "{self.targets[0]}" has only one label. Check that it is the right column.'
            notes.append(Note("constant_target", message, worrying=True))
        elif fitted and self._learns_prior:
            level = self.rows.x.new_full((rows, int(self.intercept)), _LEVEL_DEVIATION)
            alone = self._propagate(Logits(self.rows.x.new_zeros(rows), level), torch.zeros_like(self._sites))
            if not solved.log_evidence > alone.log_evidence + 1:
                message = "The model found no signal: the base rate explains the labels about as well. Try more rows."
                notes.append(Note("no_signal", message, worrying=True))
        return tuple(notes)

    def _headline(self) -> list[str]:
        lines = [f"BayesLogistic: {'unit-free' if self.prior_variance is None else 'given'} Gaussian prior"]
        if self.columns is None or self.classes is None:
            return lines
        names, read = self.weight_names, counted(len(self.columns.positions(self.dims)), "column")
        odds = f'{self.targets[0]} "{self.classes[1]}" against "{self.classes[0]}"'
        lines += [f"{odds} from {read}, {counted(len(self.rows.x), 'row')}"]
        lines += [f"Log marginal likelihood about {self._log_likelihood_value():.3f}"]
        if 0 < len(names) <= MOST_WEIGHTS_SHOWN:
            width, weights = max(map(len, names)), self.weights
            rows = zip(names, weights.mean.tolist(), weights.stddev.tolist(), strict=True)
            lines += [f"  {name:<{width}}  {mean:.4g} ± {deviation:.2g}" for name, mean, deviation in rows]
        return lines

    def _arguments(self) -> dict[str, Any]:
        return {"dims": None if self.dims is None else list(self.dims), "intercept": self.intercept}
