"""What `predict` returns: one distribution for each predicted cell."""

import math
import numbers
import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import torch
from torch import Tensor
from torch.distributions import Distribution, constraints
from torch.special import log_ndtr, ndtr, ndtri

from torchmlpr.core import numerical
from torchmlpr.core.checks import as_tensor, require_level
from torchmlpr.core.errors import InputError
from torchmlpr.core.memory import require_memory
from torchmlpr.core.text import shortened

if TYPE_CHECKING:
    import pandas as pd

_COPIES_OF_DRAWS = 3  # the standard draws, those scaled, and those shifted
_BISECTIONS = 80  # which leave 1e-16 of a standard deviation, even for the most extreme probability
_CRPS_LEVELS, _LEVELS_AT_ONCE, _FURTHEST_SCORE = 192, 32, 5.0  # probabilities, at evenly spaced normal scores
_FEW_CELLS = 2**22  # for which the memory is not worth looking up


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

    A subclass defines `mean`, `variance`, `support`, `log_prob`, `cdf` and indexing. Quantiles, draws and the CRPS
    follow from `cdf`, unless it has closed forms for them.
    """

    arg_constraints: ClassVar[dict[str, constraints.Constraint]] = {}
    has_rsample = True
    support: Any
    _broadcasts = False  # whether values may lack the leading sizes, as after `expand`

    @property
    def stddev(self) -> Tensor:
        return deviation_of(self.variance)

    @property
    def median(self) -> Tensor:
        return self.quantile(0.5)

    def quantile(self, probability: Any) -> Tensor:
        """The value that each cell stays below with this probability. A list of k gives shape (k, ...)."""
        level = as_tensor(probability, "probability").to(self._like)
        if not ((level >= 0) & (level <= 1)).all():
            raise InputError(f"probability must lie between 0 and 1, not {probability!r}.")
        return self.icdf(level.reshape(*level.shape, *[1] * len(self.batch_shape)))

    def interval(self, level: float = 0.95) -> Interval:
        """The central interval that holds each cell with probability `level`."""
        require_level(level)
        return Interval(self.quantile((1 - level) / 2), self.quantile((1 + level) / 2))

    def icdf(self, value: Tensor) -> Tensor:
        """The least number at which `cdf` reaches this probability, by bisection within Cantelli's bounds."""
        mean, least = self.mean.detach(), torch.finfo(self.mean.dtype).eps
        level = torch.as_tensor(value, dtype=mean.dtype, device=mean.device).clamp(least, 1 - least)
        with torch.no_grad():
            odds = (level / (1 - level)).sqrt()
            low, high = mean - self.stddev / odds, mean + self.stddev * odds
            for _ in range(_BISECTIONS):
                reached = self.cdf(middle := (low + high) / 2) >= level
                low, high = low.where(reached, middle), middle.where(reached, high)
        if self.support is not None and self.support.is_discrete:
            return high.round()
        # This adds 0, and the gradient that follows from cdf(quantile) = level.
        excess, density = self.cdf(high) - level, self.log_prob(high).detach().exp()
        return high - (excess - excess.detach()) / density.clamp_min(torch.finfo(mean.dtype).tiny)

    def crps(self, value: Any) -> Tensor:
        """The continuous ranked probability score ∫ (F(t) − [t ≥ value])² dt, in the data's units.

        By default it is found as twice the quantile loss, integrated over the probability.
        """
        z = torch.linspace(-_FURTHEST_SCORE, _FURTHEST_SCORE, _CRPS_LEVELS).to(self.mean)
        weights, observed = (-z.square() / 2).softmax(0), self._observed(value)
        total = torch.zeros_like(observed + self.mean)
        for level, weight in zip(ndtr(z).split(_LEVELS_AT_ONCE), weights.split(_LEVELS_AT_ONCE), strict=True):
            level = level.reshape(-1, *[1] * total.ndim)
            error = observed - self.icdf(level)
            total = total + 2 * torch.tensordot(weight, error * (level - (error < 0).to(level)), dims=1)
        return total

    def _crps_parts(self, value: Tensor) -> tuple[Tensor, Tensor]:
        """The two parts of the CRPS's integral: below the value, and above it."""
        shape = torch.broadcast_shapes(value.shape, self.batch_shape)
        below, above = numerical.crps_parts(self._flattened(shape), value.expand(shape).flatten())
        return below.view(shape), above.view(shape)

    def _flattened(self, shape: torch.Size) -> "Prediction":
        """The cells, repeated to this shape, as (n,)."""
        cells = self if shape == self.batch_shape else self._expanded(shape)
        return cells[torch.ones(shape, dtype=torch.bool)]

    def _rough_quantiles(self, level: Tensor) -> Tensor:
        """`icdf`, where its last digits do not matter."""
        return self.icdf(level)

    def _unrounded(self, value: Tensor, side: Tensor) -> tuple[Tensor, Tensor]:
        """Values with their censoring, where one that stands for a range of values has become that range."""
        return value, side

    def _log_tail(self, value: Tensor, side: Tensor) -> Tensor:
        """The log probability of at most the value where `side` is −1, and of at least the value where it is +1."""
        before = value.ceil() - 1 if self.support.is_discrete else value
        return (
            torch.where(side < 0, self.cdf(value), 1 - self.cdf(before)).clamp_min(torch.finfo(value.dtype).eps).log()
        )

    def sample(self, sample_shape: Any = (), *, generator: torch.Generator | None = None) -> Tensor:
        with torch.no_grad():
            return self.rsample(sample_shape, generator=generator)

    def rsample(self, sample_shape: Any = (), *, generator: torch.Generator | None = None) -> Tensor:
        if not self.has_rsample:
            raise NotImplementedError("These draws have no gradient. Use sample.")
        shape = draw_shape(sample_shape, self.mean.numel(), self.mean) + self.batch_shape
        return self.icdf(ndtr(standard_normal(shape, self.mean, generator)))

    def __getitem__(self, index: Any) -> "Prediction":
        """Some of the cells, indexed as a tensor of this shape would be."""
        raise NotImplementedError

    def expand(self, batch_shape: Any, _instance: Any = None) -> "Prediction":
        """The same cells repeated to this shape, as `Tensor.expand` would repeat them, with independent draws."""
        expanded = self._expanded(expanded_shape(self.batch_shape, batch_shape))
        expanded._broadcasts = True
        return expanded

    def _expanded(self, shape: torch.Size) -> "Prediction":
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

    @property
    def _like(self) -> Tensor:
        """A tensor of its dtype and device that costs nothing to get."""
        return self.mean

    def _observed(self, value: Any) -> Tensor:
        tensor = as_tensor(value, "value").to(self._like)
        shape = self.batch_shape[-tensor.ndim :] if self._broadcasts else self.batch_shape
        return tensor if tensor.ndim == 0 else with_trailing_shape(tensor, shape, "value")

    def __repr__(self) -> str:
        return f"Prediction(mean={self.mean}, stddev={self.stddev})"


def of_output(prediction: Prediction, output: int) -> Prediction:
    """One output's predictions as (n,), whether they came as (n,) or (n, p)."""
    return prediction if len(prediction.batch_shape) == 1 else prediction[:, output]


def measure_of(support: Any) -> str:
    """What `log_prob` is on this support. Log scores can be compared only where that is the same."""
    if getattr(support, "is_discrete", False):
        return "a probability"
    if hasattr(support, "measure"):
        return str(support.measure)
    return "a probability at 0 and a density elsewhere" if support is constraints.nonnegative else "a density"


def sides_like(censored: Any, y: Tensor) -> Tensor:
    """(n,), (n, 1) or (n, p) censoring in the shape of y."""
    return as_tensor(censored, "censored").to(y).reshape(len(y), -1).expand(-1, y[0].numel()).reshape(y.shape)


def log_score(prediction: Prediction, y: Any, censored: Any) -> Tensor:
    """`log_prob`, but for a censored cell the log probability of its side of y."""
    logs = prediction.log_prob(y)
    if censored is None:
        return logs
    y = prediction._observed(y)
    sides = sides_like(censored, y)
    return logs.masked_scatter(sides != 0, prediction[sides != 0]._log_tail(y[sides != 0], sides[sides != 0]))


def index_for(values: Tensor, index: Any) -> Any:
    """The index with its tensors on the device of the values, since one on a GPU cannot pick from the CPU."""
    if isinstance(index, tuple):
        return tuple(index_for(values, each) for each in index)
    return index.to(values.device) if isinstance(index, Tensor) else index


def _as_shape(shape: Any, name: str) -> torch.Size:
    try:
        sizes = [operator.index(size) for size in ([shape] if isinstance(shape, numbers.Number) else shape)]  # type: ignore[arg-type]
    except TypeError:
        sizes = [-1]
    if not all(0 <= size < 2**63 for size in sizes):
        raise InputError(f"{name} must be a count or a tuple of counts, such as (100,), not {shortened(repr(shape))}.")
    return torch.Size(sizes)


def expanded_shape(old: torch.Size, new: Any) -> torch.Size:
    """`new`, if a tensor of the old shape can be expanded to it."""
    shape = _as_shape(new, "batch_shape")
    if len(shape) < len(old) or any(was not in (1, now) for was, now in zip(old[::-1], shape[::-1], strict=False)):
        raise InputError(f"The batch shape {tuple(old)} cannot be expanded to {tuple(shape)}. Add sizes in front.")
    return shape


def draw_shape(sample_shape: Any, cells_each: int, like: Tensor) -> torch.Size:
    """`sample_shape`, if there is room on the device of `like` for that many draws of so many cells."""
    shape = _as_shape(sample_shape, "sample_shape")
    if (cells := math.prod(shape) * cells_each) > _FEW_CELLS:
        needed, what = _COPIES_OF_DRAWS * cells * like.element_size(), f"sample_shape={tuple(shape)}"
        require_memory(needed, like.device, what, "Take fewer draws at a time.")
    return shape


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
        index = index_for(self._mean, index)
        return NormalPrediction(self._mean[index], self._variance[index])

    def _expanded(self, shape: torch.Size) -> "NormalPrediction":
        return NormalPrediction(self._mean.expand(shape), self._variance)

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

    def _log_tail(self, value: Tensor, side: Tensor) -> Tensor:
        return log_ndtr(-side * self._standardised(value))

    def icdf(self, value: Tensor) -> Tensor:
        level = torch.as_tensor(value, dtype=self._mean.dtype, device=self._mean.device)
        return self._mean + self._width * ndtri(level)

    def entropy(self) -> Tensor:
        return 0.5 * (2 * math.pi * math.e * self._variance).log()

    def crps(self, value: Any) -> Tensor:
        z = self._standardised(value)
        density = (-0.5 * z.square()).exp() / math.sqrt(2 * math.pi)
        return self._width * (z * (2 * ndtr(z) - 1) + 2 * density - 1 / math.sqrt(math.pi))

    def rsample(self, sample_shape: Any = (), *, generator: torch.Generator | None = None) -> Tensor:
        shape = draw_shape(sample_shape, self._mean.numel(), self._mean) + self.batch_shape
        return self._mean + self._width * standard_normal(shape, self._mean, generator)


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
    def mode(self) -> Tensor:
        return (self._logarithm.mean - self._logarithm.variance).exp()

    @property
    def variance(self) -> Tensor:
        return self._logarithm.variance.expm1() * self.mean.square()

    def __getitem__(self, index: Any) -> "LogNormalPrediction":
        return LogNormalPrediction(self._logarithm[index])

    def _expanded(self, shape: torch.Size) -> "LogNormalPrediction":
        return LogNormalPrediction(self._logarithm.expand(shape))  # type: ignore[arg-type]

    def _summaries(self, level: float) -> dict[str, Tensor]:
        return super()._summaries(level) | {"median": self.median}

    def _log(self, value: Any) -> Tensor:
        return self._observed(value).clamp_min(0).log()

    def log_prob(self, value: Any) -> Tensor:
        log = self._log(value)
        return torch.where(log.isneginf(), -math.inf, self._logarithm.log_prob(log) - log)

    def cdf(self, value: Any) -> Tensor:
        return self._logarithm.cdf(self._log(value))

    def _log_tail(self, value: Tensor, side: Tensor) -> Tensor:
        return self._logarithm._log_tail(self._log(value), side)

    def icdf(self, value: Tensor) -> Tensor:
        return self._logarithm.icdf(value).exp()

    def entropy(self) -> Tensor:
        return self._logarithm.entropy() + self._logarithm.mean

    def crps(self, value: Any) -> Tensor:
        z, width = self._logarithm._standardised(self._log(value)), self._logarithm._width
        return self._observed(value) * (2 * ndtr(z) - 1) - 2 * self.mean * (ndtr(z - width) - ndtr(-width / 2**0.5))

    def rsample(self, sample_shape: Any = (), *, generator: torch.Generator | None = None) -> Tensor:
        return self._logarithm.rsample(sample_shape, generator=generator).exp()
