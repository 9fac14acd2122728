"""Whether a regressor's rows suit its likelihood, and the further values that rows come with."""

from collections.abc import Iterator, Mapping
from typing import Any

from torch import Tensor

from torchmlpr.core.errors import InputError, Note
from torchmlpr.core.prediction import NormalPrediction, Prediction
from torchmlpr.core.text import counted
from torchmlpr.inference.problem import Moments
from torchmlpr.likelihoods import Beta, Binomial, Likelihood, Poisson
from torchmlpr.likelihoods.names import NAMED
from torchmlpr.models.observations import Observations, read_row_values, read_variance

_INFLATED = 2.0  # times the targets' total
_OVERDISPERSED, _CHANCE, _LARGEST_SQUARE = 1.3, 5.0, 25.0  # for the squares of standardised errors


def those_given(**values: Any) -> dict[str, Any]:
    return {name: each for name, each in values.items() if each is not None}


def require_taken(likelihood: Likelihood, name: str) -> None:
    if name != "censored" and name not in likelihood._takes:
        first, *others = (label for label, each in NAMED.items() if name in each._takes)
        more = f", or another that does: {', '.join(others)}" * bool(others)
        raise InputError(f'The {likelihood._label} likelihood takes no {name}. Try likelihood="{first}"{more}.')


def require_suitable(likelihood: Likelihood, data: Observations, rows: Any = None) -> None:
    """`rows` are the rows' labels for a message, if not their positions."""
    for name in [*data.given, *["y_variance"] * bool(data.y_variance.any())]:
        require_taken(likelihood, name)
    likelihood._require(data.y, data.given, data.targets, rows)
    needs_noise = "noise_factor" in likelihood._takes and (likelihood._name != "normal" or "censored" in data.given)
    if needs_noise and not likelihood.get_parameter("log_noise_variance").isfinite().all():
        raise InputError("Student noise and censored rows need a positive noise_variance.")


def of_new_rows(likelihood: Likelihood, x: Any, f: Prediction, *, y_variance: Any, **values: Any) -> dict[str, Tensor]:
    """What the user passed for the rows to be predicted, checked, as (n, 1) or (n, p)."""
    shape = len(f.mean), f.batch_shape[1:].numel()
    given = read_row_values(values, x, *shape)
    if y_variance is not None and (
        (known := read_variance(y_variance, *shape)).any() or "y_variance" in likelihood._takes
    ):
        given["y_variance"] = known
    for name in given:
        require_taken(likelihood, name)
    return given


def of_training_rows(likelihood: Likelihood, data: Observations) -> dict[str, Tensor]:
    """The same for predicting these rows."""
    return {
        name: each for name, each in {"y_variance": data.y_variance, **data.given}.items() if name in likelihood._takes
    }


def notes_on(likelihood: Likelihood, data: Observations, cavity: Moments) -> Iterator[Note]:
    """For a model with sites, given the distribution of each row's f when the row is left out."""
    if inflated := list(_inflated_mean_notes(likelihood, data, cavity)):
        yield from inflated
    elif isinstance(likelihood, Poisson | Binomial) and "censored" not in data.given:
        left_out = likelihood._snapshot(data.y.device)._predict(NormalPrediction(*cavity), **data.given)
        yield from _overdispersion_notes(likelihood, left_out, data.y)
    if (sides := data.given.get("censored")) is not None and sides.all(0).any():
        message = (
            f"All {counted(len(sides), 'row')} are censored, so the data give only limits, and the "
            "predictions rest mostly on the prior. Check that 0 marks an observed value."
        )
        yield Note("all_censored", message, worrying=True)
    if isinstance(likelihood, Beta) and (ends := int(((data.y == 0) | (data.y == 1)).sum())):
        message = (
            f"The target is exactly 0 or 1 in {counted(ends, 'row')}, which is read as within "
            f'{likelihood._margin.item():.2g} of that. For successes out of trials, use likelihood="binomial".'
        )
        yield Note("rounded_shares", message)


def _inflated_mean_notes(likelihood: Likelihood, data: Observations, cavity: Moments) -> Iterator[Note]:
    """The mean of exp(f) grows with the variance of f, whose Gaussian upper tail may be longer than the true one."""
    if likelihood._link != "log" or "censored" in data.given:
        return
    totals = ((cavity.mean + cavity.variance / 2).exp() * data.given.get("exposure", 1)).sum(0)
    if (totals > _INFLATED * (data.y.sum(0) + _CHANCE * data.y.amax(0).where(data.y.any(0), 1.0))).any():
        remedy = 'likelihood="negative_binomial"' if isinstance(likelihood, Poisson) else "a simpler model"
        message = (
            "The predicted means are far above the targets on average, since the rate is very uncertain for some rows, "
            f"as for a group of zeros. Use the median and the interval, or try {remedy} or a narrower prior."
        )
        yield Note("inflated_mean", message, worrying=True)


def _overdispersion_notes(likelihood: Likelihood, left_out: Prediction, y: Tensor) -> Iterator[Note]:
    """These likelihoods have no hyperparameter for the noise, so the data can have more than they allow."""
    squares = ((y - left_out.mean).square() / left_out.variance).nan_to_num().clamp_max(_LARGEST_SQUARE)
    if (ratio := float(squares.mean())) > _OVERDISPERSED + _CHANCE / y.numel() ** 0.5:
        is_poisson = isinstance(likelihood, Poisson)
        remedy = 'likelihood="negative_binomial"' if is_poisson else 'likelihood="beta" on the shares of successes'
        message = (
            f"The counts have at least {ratio:.1f} times the variance that this likelihood allows, so the intervals "
            f"are too narrow. Try {remedy}."
        )
        yield Note("overdispersed", message, worrying=True)


def described(likelihood: Likelihood, given: Mapping[str, Tensor]) -> list[str]:
    """For the head of a summary."""
    sizes = "".join(f" with {name}" for name in given if name != "censored")
    censored = int(given["censored"].any(1).sum()) if "censored" in given else 0
    own = [f"{likelihood._label} likelihood{sizes}"] * (likelihood._name != "normal")
    return own + [counted(censored, "censored row")] * bool(censored)
