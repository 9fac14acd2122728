"""The interface of a likelihood, and all that follows from its log density."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Self

import torch
from torch import Tensor
from torch.distributions import Distribution, constraints

from torchmlpr.core.errors import InputError
from torchmlpr.core.parameters import own_slots
from torchmlpr.core.parts import Part, sharing
from torchmlpr.core.prediction import NormalPrediction, Prediction
from torchmlpr.likelihoods import starting
from torchmlpr.likelihoods.predictions import SampledPrediction
from torchmlpr.likelihoods.quadrature import Feature, Tilted, deviation_from, in_tiles, integrate
from torchmlpr.likelihoods.starting import Working
from torchmlpr.likelihoods.transforms import Transform, transform_named

_LEAST_CHANCE = 1e-290


class Likelihood(Part):
    """p(y | f): how a target is distributed, given the value f of the function that a model learns.

    For one of your own, define `log_prob` and `sample`. Declare any hyperparameters as `Positive()`, and
    the model learns them. Set `support` if y is restricted, and define `cdf` if rows may be censored.
    """

    support: Any = constraints.real
    _name: ClassVar[str | None] = None  # of a built-in one
    _takes: ClassVar[tuple[str, ...]] = ()  # the names of each row's further values, such as "exposure"
    _needs = "values in its support"
    _link: str | None = None  # from the mean of y to f, if that is known and is not the identity
    _worth = 1.0  # of one target, in measured numbers, for what it tells of the hyperparameters

    def __init__(self, **hyperparameters: Any) -> None:
        super().__init__()
        self.target_transform: str | None = None  # the model's, which it allows only with normal noise
        for name, value in hyperparameters.items():
            if name not in self._records:
                raise TypeError(f'{type(self).__name__} has no argument "{name}".')
            setattr(self, name, value)

    def log_prob(self, y: Tensor, f: Tensor) -> Tensor:
        """log p(y | f), cell by cell. y and f broadcast against each other."""
        raise NotImplementedError(f"{type(self).__name__} must define log_prob(y, f).")

    def sample(self, f: Tensor) -> Tensor:
        """One draw of y for each cell of f, from PyTorch's global generator."""
        raise NotImplementedError(f"{type(self).__name__} must define sample(f).")

    def cdf(self, y: Tensor, f: Tensor) -> Tensor:
        """The probability of at most y, given f."""
        raise InputError(f"Censored rows need {type(self).__name__} to define cdf(y, f).")

    # What inference and prediction ask for. Each row's further values are passed on by name.

    def _tail(self, y: Tensor, f: Tensor, *, upper: bool, **given: Tensor) -> Tensor:
        """The probability of at most y, or with `upper` of more than y."""
        return 1 - self.cdf(y, f, **given) if upper else self.cdf(y, f, **given)

    def _feature(self, y: Tensor, **given: Tensor) -> Feature | None:
        """Where p(y | f) peaks as a function of f, if that is known. It makes the quadrature quicker."""
        return None

    def _log_factor(self, y: Tensor, f: Tensor, censored: Tensor | None = None, **given: Tensor) -> Tensor:
        """`log_prob` of (n,) cells at (nodes, n) values of f. For a censored cell it is that of the tail."""
        if censored is None or not censored.any():
            return self._log_density(y, f, **given)
        logs = torch.zeros_like(f)
        for side in censored.unique().tolist():
            rows = censored == side
            own, at, more = y[rows], f[:, rows], {name: each[rows] for name, each in given.items()}
            if not side:
                logs[:, rows] = self._log_density(own, at, **more)
                continue
            before = own.ceil() - 1 if side > 0 and self.support.is_discrete else own
            chance = self._tail(before, at, upper=side > 0, **more)
            found = chance.clamp_min(_LEAST_CHANCE).log()
            if (chance < _LEAST_CHANCE).any():  # so far out, a tail is about as large as the density at its start
                found = found.where(chance >= _LEAST_CHANCE, self._log_density(own, at, **more).minimum(found))
            logs[:, rows] = found.where(own > 0, 0.0) if side > 0 and hasattr(self.support, "lower_bound") else found
        return logs

    def _log_density(self, y: Tensor, f: Tensor, **given: Tensor) -> Tensor:
        """`log_prob`, for an f that may be absurd. PyTorch's distributions then give NaN instead of an error."""
        was_checking, Distribution._validate_args = Distribution._validate_args, False
        try:
            return self.log_prob(y, f, **given)
        finally:
            Distribution._validate_args = was_checking

    def _tilted(self, y: Tensor, mean: Tensor, variance: Tensor, **given: Tensor) -> Tilted:
        """log E p(y | f) for f ~ N(mean, variance) and its derivatives, by quadrature unless there is a closed form."""

        def tile(mean: Tensor, variance: Tensor, y: Tensor, **given: Tensor) -> Tilted:
            deviation = deviation_from(variance)
            feature = self._feature(y, **{name: each for name, each in given.items() if name != "censored"})
            return integrate(lambda f: self._log_factor(y, f, **given), mean, deviation, feature).tilted(deviation)

        return Tilted(*in_tiles(tile, mean=mean, variance=variance, y=y, **given))

    def _predict(self, f: NormalPrediction, **given: Tensor) -> Prediction:
        """The distribution of a new y, ∫ p(y | f) p(f) df. It keeps this likelihood, so call it on a `_snapshot`."""
        return SampledPrediction(self, mean=f.mean, variance=f.variance, **given)

    def _unrounded(self, y: Tensor, side: Tensor) -> tuple[Tensor, Tensor]:
        return y, side

    def _from_link(self, f: Tensor) -> Tensor:
        """f on the scale of y, for one trial or one unit of exposure."""
        return f.exp() if self._link == "log" else f.sigmoid() if self._link == "logit" else self._transform.inverse(f)

    def _snapshot(self, device: torch.device, *, differentiable: bool = False) -> Self:
        """A copy on this device that later training does not change."""
        twin = sharing(self)
        for tensors in (twin._parameters, twin._buffers):
            for name, value in tensors.items():
                tensors[name] = (value if differentiable else value.detach()).to(device, copy=True)  # type: ignore[union-attr, assignment]
        return twin

    # Taking data.

    @property
    def _transform(self) -> Transform:
        return transform_named(self.target_transform)

    def _modelled(self, y: Tensor) -> Tensor:
        """The (n, p) targets as the other methods take them, with a column for each function."""
        return self._transform.forward(y)

    def _counted(self, y: Tensor) -> Tensor | None:
        """Which modelled cells say anything, if not all."""
        return None

    @property
    def _label(self) -> str:
        return self._name or type(self).__name__

    def _require(self, y: Tensor, given: Mapping[str, Tensor], targets: Sequence[str], rows: Any = None) -> None:
        """Refuse (n, p) targets that it cannot give. `rows` are the rows' labels, if not their positions."""
        for is_wrong, needs in self._faults(y, **{name: given[name] for name in self._takes if name in given}):
            if is_wrong.any():
                row, column = is_wrong.nonzero()[0].tolist()
                cell = (
                    f'row {row if rows is None else rows[row]} of "{targets[column]}" is {y[row, column].item():.15g}'
                )
                raise InputError(f"The {self._label} likelihood needs {needs(row)}, but {cell}.")

    def _faults(self, y: Tensor, **given: Tensor) -> list[tuple[Tensor, Callable[[int], str]]]:
        return [(~self.support.check(y), lambda _: self._needs)]

    @torch.no_grad()
    def _start(self, y: Tensor, *, reset: bool, **given: Tensor) -> None:
        """Start the hyperparameters that have no value yet, or with `reset` all of them."""
        if reset or not all(record.sized for record in self._records.values()):
            typical = self._typical(y, **given)
            for slot in own_slots(self):
                slot.start(torch.as_tensor(typical[slot.name], dtype=torch.float64), reset=reset)

    def _typical(self, y: Tensor, **given: Tensor) -> dict[str, Tensor | float]:
        """The value that the data suggest for each hyperparameter."""
        return starting.typical_values(self, y)

    def _working(self, y: Tensor, **given: Tensor) -> Working:
        return starting.working_values(self, y)

    def _arguments(self) -> dict[str, Any]:
        return {}

    def __repr__(self) -> str:
        values = (f"{slot.name}={slot.value.item():.4g}" for slot in own_slots(self) if slot.value.numel() == 1)
        return f"{self._label}({', '.join(values)})"
