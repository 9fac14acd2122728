"""A Gaussian process with its rows: starting values, the problem for a solver, and the loss."""

import copy
import math
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from torchmlpr.core.errors import Note
from torchmlpr.core.objective import Objective
from torchmlpr.core.parameters import Parametrized, Positive, slot_of, slots
from torchmlpr.core.parts import Part, sharing
from torchmlpr.core.ranks import ALONE, Ranks
from torchmlpr.core.scale import spread, without_outliers
from torchmlpr.core.slots import Slot
from torchmlpr.core.stored import stored
from torchmlpr.data.columns import Columns
from torchmlpr.inference.auto import Automatic, exact_suits
from torchmlpr.inference.exact.solver import EXACT, require_room
from torchmlpr.inference.problem import Problem
from torchmlpr.inference.solver import Solver
from torchmlpr.kernels import Kernel, Periodic, Stationary
from torchmlpr.kernels.composite import terms_of
from torchmlpr.kernels.start import Start
from torchmlpr.likelihoods.normal import Normal
from torchmlpr.models.base import required_columns
from torchmlpr.models.cache import Cache
from torchmlpr.models.gp import pooling
from torchmlpr.models.gp.means import ZeroMean
from torchmlpr.models.gp.projection import Projection
from torchmlpr.models.hyperpriors import NOISE_SHARE, Hyperprior
from torchmlpr.models.observations import Observations
from torchmlpr.models.rows import TrainingRows

_CHILDREN = ("rows", "likelihood", "output_scaling", "projection", "kernel", "mean", "inference")


class ProcessRows(TrainingRows):
    too_large = False  # for "auto" to be exact; settled when the data are taken, since it depends on the machine
    _stored = stored("too_large")


class Scaling(Part):
    """Several outputs share the kernel and the noise, which output j has times `output_scale[j]` squared."""

    output_scale = Positive()


class Process(Parametrized):
    """y = mean(x) + output_scale · f(x), seen through the likelihood, where f has the kernel as its covariance.

    `Process.of(model)` is a view of a `GPRegressor`: they share their children, so changing one changes the other.
    A posterior and the kernel search's candidates have copies.
    """

    rows: ProcessRows
    likelihood: Normal
    output_scaling: Scaling
    projection: Projection | None
    kernel: Kernel
    mean: ZeroMean
    inference: str | Solver

    def __init__(self, cache: Cache[Any] | None = None, ranks: Ranks = ALONE, **children: Any) -> None:
        super().__init__()
        self.cache, self.ranks = cache or Cache(), ranks  # the cache holds its posterior
        for name in _CHILDREN:
            child = children.get(name)  # assigning it would be slow, for something that is done at every step
            (self._modules if isinstance(child, torch.nn.Module) else vars(self))[name] = child

    @classmethod
    def of(cls, model: Any) -> "Process":
        return cls(model._cache, model._ranks, **{name: getattr(model, name) for name in _CHILDREN})

    def frozen(self) -> "Process":
        """A copy that no gradient reaches and no training changes. It shares the tensors of the rows."""
        computed = {
            id(each): each.detach().clone() for each in self.parameters() if not each.is_leaf
        }  # by a user's tool
        children = copy.deepcopy({name: getattr(self, name) for name in _CHILDREN[1:]}, computed)
        return Process(rows=sharing(self.rows), **children).requires_grad_(False)

    @property
    def solver(self) -> Solver:
        """The one that `inference` stands for on these rows."""
        if isinstance(self.inference, Solver):
            return self.inference._for_rows(len(self.rows.x))
        return Automatic() if self.inference == "auto" and self.rows.too_large else EXACT

    @property
    def columns(self) -> Columns | None:
        """Those of the inputs as the kernel and the mean see them."""
        known = self.rows.columns
        return known if known is None or self.projection is None else self.projection._columns(known)

    def projected(self, x: Tensor) -> Tensor:
        """Encoded rows as the kernel and the mean see them."""
        return x if self.projection is None else self.projection(x, required_columns(self.rows))

    @property
    def inputs(self) -> Tensor:
        return self.projected(self.rows.x)

    @property
    def modelled_y(self) -> Tensor:
        """The (n, p) values of y after its transform."""
        return self.likelihood.transform.forward(self.rows.y)

    @property
    def log_jacobian(self) -> Tensor:
        return self.likelihood.transform.log_jacobian(self.rows.y).sum()

    @property
    def pooled(self) -> list[Stationary]:
        return pooling.pooled(self.kernel, self.rows.y.numel())

    def take(self, data: Observations, *, reset: bool = False) -> None:
        """Keep these rows, and start the hyperparameters that have no value yet, or with `reset` all of them."""
        groups = len(data.targets) if data.y_variance.any() else 1
        if self.inference == "exact":
            require_room(len(data.x), groups, self.rows.x)
        self.rows.too_large = self.inference == "auto" and not exact_suits(data.x, groups, self.rows.x)
        self.rows.keep(data)
        if self.projection is not None:
            self.projection._start(self.rows.x, data.columns, self.modelled_y, reset=reset)
        self.start(reset=reset)

    @torch.no_grad()
    def start(self, *, reset: bool = False, shrink: Tensor | None = None) -> None:
        """Size every hyperparameter for the data, and start those without a value from the data's scale."""
        x, columns, y = self.inputs, required_columns(self), self.modelled_y
        self.mean.start(x, columns, y, reset=reset)
        residual = y - self.mean(x)
        size = without_outliers(residual).square().mean(0).sqrt()
        size = torch.where(size > 1e-6 * spread(y), size, spread(y))  # the mean may leave nothing over
        # A variance that the user gave is in the units of y, so the outputs then start unscaled.
        given = any(slot.record.given for slot in slots(self) if slot.name.endswith("variance"))
        several = y.shape[1] > 1
        scale = size if several and not given else torch.ones_like(size)
        slot_of(self.output_scaling, "output_scale").start(scale.squeeze(), reset=reset, hold=not several)
        variance = (size / self.output_scaling.output_scale).square().mean()
        slot_of(self.likelihood, "noise_variance").start(NOISE_SHARE * variance, reset=reset)
        self.kernel._start(Start(x, columns, residual[:, 0], float(variance), reset, shrink=shrink))
        if isinstance(self.inference, Solver):
            self.inference._start(x, columns, self.problem, reset=reset)

    def problem(self) -> Problem:
        """At the current hyperparameters, with a new graph."""
        columns, x, scale = required_columns(self), self.inputs, self.output_scaling.output_scale.reshape(-1)
        y, noise = self.likelihood.for_solver(self.rows.y, self.rows.y_variance, scale)
        return Problem(self.kernel, columns, x, y - self.mean(x), scale, noise)

    def evaluate(self, ranks: Ranks | None = None) -> tuple[Objective, tuple[Note, ...]]:
        """Minus the log marginal likelihood with its curvature, and any notes on how it was computed."""
        if (solver := self.solver) is EXACT:
            self.cache.clear()  # training is about to outdate it, and it is as large as the loss's own buffer
        objective, notes = solver._objective(self, self.problem, ranks or self.ranks)
        return replace(objective, loss=objective.loss - self.log_jacobian), notes

    def _objective(self) -> Objective:
        return self.evaluate()[0]

    def _suggest_afresh(self) -> None:
        """Each term starts alone, so that its place in the sum does not matter."""
        for term in terms_of(self.kernel):
            sharing(self, kernel=term).start(reset=True)

    def _hyperprior(self, slot: Slot) -> Hyperprior:
        """A period's runs from two steps to the whole span. Centring on the periodogram would use the targets twice."""
        leaf = slot.module
        if (
            slot.name != "period"
            or not isinstance(leaf, Periodic)
            or (x := leaf._own(self.inputs, self.columns)) is None
        ):
            return Hyperprior.usual(slot)
        ends = []
        for values in (column.unique() for column in x.T):
            span = float(values[-1] - values[0]) or 1.0
            ends.append((math.log(2 * span / len(values)), math.log(span)))
        low, high = x.new_tensor(ends).T
        return Hyperprior((low + high) / 2, ((high - low) / 3).clamp_min(1))
