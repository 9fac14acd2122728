"""What `predict` returns: one distribution for each predicted cell."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import torch
from torch import Tensor
from torch.distributions import Distribution, constraints
from torch.special import ndtr, ndtri

from torchmlpr.core.checks import as_tensor, require_level
from torchmlpr.core.errors import InputError

if TYPE_CHECKING:
    import pandas as pd


class Interval(NamedTuple):
    lower: Tensor
    upper: Tensor


def with_trailing_shape(values: Tensor, shape: torch.Size, name: str) -> Tensor:
    """View `values` so that they end in `shape`, taking (n,) and (n, 1) for each other, never as n × n."""
    if len(shape) == 1 and values.shape == (*shape, 1):
        return values[..., 0]
    if values.shape[values.ndim - len(shape) :] == shape:
        return values
    if len(shape) == 2 and shape[1] == 1 and values.shape[-1:] == shape[:1]:
        return values[..., None]
    raise InputError(f"{name} has shape {tuple(values.shape)}, but the distribution's is {tuple(shape)}.")


def deviation_of(variance: Tensor) -> Tensor:
    """The square root, with a gradient of 0 instead of NaN where the variance is 0."""
    certain = variance == 0
    return variance.masked_fill(certain, 1).sqrt().masked_fill(certain, 0)


class Prediction(Distribution):
    """Marginal predictive distributions, of shape (n,) or (n, p). They are not promised to be normal.

    Besides the methods here there are `mean`, `variance` and `stddev`. The cells are treated as independent;
    for joint draws use the model's `posterior`.
    """

    arg_constraints: ClassVar[dict[str, constraints.Constraint]] = {}
    has_rsample = True

    @property
    def stddev(self) -> Tensor:
        return deviation_of(self.variance)

    @property
    def median(self) -> Tensor:
        return self.quantile(0.5)

    def quantile(self, probability: Any) -> Tensor:
        """The value that each cell stays below with this probability. A list of k gives shape (k, ...)."""
        level = as_tensor(probability, "probability").to(self.mean)
        if not ((level >= 0) & (level <= 1)).all():
            raise InputError(f"probability must lie between 0 and 1, not {probability!r}.")
        return self.icdf(level.reshape(*level.shape, *[1] * len(self.batch_shape)))

    def interval(self, level: float = 0.95) -> Interval:
        """The central interval that holds each cell with probability `level`."""
        require_level(level)
        return Interval(self.quantile((1 - level) / 2), self.quantile((1 + level) / 2))

    def crps(self, value: Any) -> Tensor:
        """The continuous ranked probability score ∫ (F(t) − [t ≥ value])² dt, in the data's units."""
        raise NotImplementedError

    def sample(self, sample_shape: Any = (), *, generator: torch.Generator | None = None) -> Tensor:
        with torch.no_grad():
            return self.rsample(sample_shape, generator=generator)

    def rsample(self, sample_shape: Any = (), *, generator: torch.Generator | None = None) -> Tensor:
        raise NotImplementedError

    def __getitem__(self, index: Any) -> "Prediction":
        """Some of the cells, indexed as a tensor of this shape would be."""
        raise NotImplementedError

    def to_frame(self, names: str | Sequence[str] | None = None, *, level: float = 0.95) -> "pd.DataFrame":
        """A row for each row: `mean`, `std`, and the interval's `lower` and `upper` ends, after each output's name."""
        import pandas as pd

        outputs, parts = math.prod(self.batch_shape[1:]), self._summaries(level)
        stems = [f"{name}_" for name in ([names] if isinstance(names, str) else () if names is None else names)]
        stems = stems or ([f"y{output}_" for output in range(outputs)] if outputs > 1 else [""])
        if len(stems) != outputs:
            raise InputError(f"names must have one name for each of the {outputs} outputs, not {len(stems)}.")
        tables = {kind: values.detach().cpu().reshape(-1, outputs).numpy() for kind, values in parts.items()}
        return pd.DataFrame({stem + kind: tables[kind][:, j] for j, stem in enumerate(stems) for kind in tables})

    def _summaries(self, level: float) -> dict[str, Tensor]:
        return {"mean": self.mean, "std": self.stddev, **self.interval(level)._asdict()}

    def _observed(self, value: Any) -> Tensor:
        tensor = as_tensor(value, "value").to(self.mean)
        return tensor if tensor.ndim == 0 else with_trailing_shape(tensor, self.batch_shape, "value")

    def __repr__(self) -> str:
        return f"Prediction(mean={self.mean}, stddev={self.stddev})"


def of_output(prediction: Prediction, output: int) -> Prediction:
    """One output's predictions as (n,), whether they came as (n,) or (n, p)."""
    return prediction if len(prediction.batch_shape) == 1 else prediction[:, output]


def as_shape(shape: Any) -> tuple[int, ...]:
    return (shape,) if isinstance(shape, int) else tuple(shape)


def standard_normal(shape: Any, like: Tensor, generator: torch.Generator | None) -> Tensor:
    """Standard normal draws on the device of `like`, from a generator that may be on another."""
    device = like.device if generator is None else generator.device
    return torch.randn(tuple(shape), generator=generator, dtype=like.dtype, device=device).to(like.device)


class NormalPrediction(Prediction):
    """Independent normal distributions. A variance may be 0."""

    support = constraints.real

    def __init__(self, mean: Tensor, variance: Tensor) -> None:
        self._mean, self._variance = torch.broadcast_tensors(mean, variance)
        super().__init__(self._mean.shape, validate_args=False)

    @property
    def mean(self) -> Tensor:
        return self._mean

    @property
    def mode(self) -> Tensor:
        return self._mean

    @property
    def variance(self) -> Tensor:
        return self._variance

    def __getitem__(self, index: Any) -> "NormalPrediction":
        return NormalPrediction(self._mean[index], self._variance[index])

    @property
    def _width(self) -> Tensor:
        """The standard deviation, kept off 0 so that a certain prediction gives limits rather than NaN."""
        return self._variance.clamp_min(torch.finfo(self._variance.dtype).tiny).sqrt()

    def _standardised(self, value: Any) -> Tensor:
        return (self._observed(value) - self._mean) / self._width

    def log_prob(self, value: Any) -> Tensor:
        return -0.5 * (self._standardised(value).square() + math.log(2 * math.pi)) - self._width.log()

    def cdf(self, value: Any) -> Tensor:
        return ndtr(self._standardised(value))

    def icdf(self, value: Tensor) -> Tensor:
        return self._mean + self._width * ndtri(torch.as_tensor(value, dtype=self._mean.dtype))

    def entropy(self) -> Tensor:
        return 0.5 * (2 * math.pi * math.e * self._variance).log()

    def crps(self, value: Any) -> Tensor:
        z = self._standardised(value)
        density = (-0.5 * z.square()).exp() / math.sqrt(2 * math.pi)
        return self._width * (z * (2 * ndtr(z) - 1) + 2 * density - 1 / math.sqrt(math.pi))

    def rsample(self, sample_shape: Any = (), *, generator: torch.Generator | None = None) -> Tensor:
        return self._mean + self._width * standard_normal(
            (*as_shape(sample_shape), *self.batch_shape), self._mean, generator
        )


class LogNormalPrediction(Prediction):
    """The distribution of exp(z), for normal z."""

    support = constraints.positive

    def __init__(self, logarithm: NormalPrediction) -> None:
        self._logarithm = logarithm
        super().__init__(logarithm.batch_shape, validate_args=False)

    @property
    def mean(self) -> Tensor:
        return (self._logarithm.mean + self._logarithm.variance / 2).exp()

    @property
    def variance(self) -> Tensor:
        return self._logarithm.variance.expm1() * self.mean.square()

    def __getitem__(self, index: Any) -> "LogNormalPrediction":
        return LogNormalPrediction(self._logarithm[index])

    def _summaries(self, level: float) -> dict[str, Tensor]:
        return super()._summaries(level) | {"median": self.median}

    def _log(self, value: Any) -> Tensor:
        return self._observed(value).clamp_min(0).log()

    def log_prob(self, value: Any) -> Tensor:
        log = self._log(value)
        return torch.where(log.isneginf(), -math.inf, self._logarithm.log_prob(log) - log)

    def cdf(self, value: Any) -> Tensor:
        return self._logarithm.cdf(self._log(value))

    def icdf(self, value: Tensor) -> Tensor:
        return self._logarithm.icdf(value).exp()

    def crps(self, value: Any) -> Tensor:
        z, width = self._logarithm._standardised(self._log(value)), self._logarithm._width
        return self._observed(value) * (2 * ndtr(z) - 1) - 2 * self.mean * (ndtr(z - width) - ndtr(-width / 2**0.5))

    def rsample(self, sample_shape: Any = (), *, generator: torch.Generator | None = None) -> Tensor:
        return self._logarithm.rsample(sample_shape, generator=generator).exp()
