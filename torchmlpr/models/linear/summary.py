"""What a `BayesLinear` says about itself: the head of its summary, and the notes on its fit."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from torch import Tensor

from torchmlpr.core.errors import Note
from torchmlpr.core.text import counted
from torchmlpr.models import diagnostics, targets
from torchmlpr.models.linear.base import MOST_WEIGHTS_SHOWN
from torchmlpr.models.linear.bases import Basis
from torchmlpr.models.repeats import Repeats

if TYPE_CHECKING:
    from torchmlpr.models.linear.regression import BayesLinear

LAPLACE = Note("approximation", "The variances and the likelihood are those of a normal prior of equal variance.")

_MOST_ROWS_COMPARED = 100_000  # beyond this, finding copies would take as long as the fit, and they hardly matter


def headline(model: "BayesLinear", likelihood: Callable[[], float]) -> list[str]:
    basis = "" if type(model.basis) is Basis else f"{type(model.basis).__name__}, "
    prior = "no" if model.estimate == "ml" else model.weight_prior
    parts = [*targets.described(model.likelihood, model.rows.given), f"{prior} prior", f"estimate {model.estimate}"]
    lines = [f"BayesLinear: {basis}{', '.join(parts)}"]
    if model.columns is None:
        return lines
    weights, names, rows = model.weights, model.weight_names, round(float(model.summarised.count))
    lines.append(f"{', '.join(model.targets)} from {counted(len(names), 'weight')}, {counted(rows, 'row')}")
    kind = " (approximate)" * model._needs_sites
    lines.append(f"Log {'marginal ' * (model.estimate != 'ml')}likelihood {likelihood():.3f}{kind}")
    means, deviations = (each.reshape(len(names), -1).tolist() for each in (weights.mean, weights.stddev))
    shown = list(zip(names, means, deviations, strict=True))[:MOST_WEIGHTS_SHOWN]
    for name, mean, deviation in shown:
        cells = (f"{m:.6g}" + f" ± {s:.3g}" * (model.estimate == "bayes") for m, s in zip(mean, deviation, strict=True))
        lines.append(f"  {name:<{max(len(row[0]) for row in shown)}}  {'   '.join(cells)}")
    return (
        lines
        + [f"  (and {len(names) - len(shown):,} more)"] * (len(names) > len(shown))
        + ["Hyperparameters" if model._needs_sites else "Variances"] * any(model._entries())
    )


def notes_on_fit(model: "BayesLinear", constant: Tensor, gain: Callable[[], float] | None) -> Iterator[Note]:
    """`constant` marks the targets that never vary. `gain` gives what slopes with a learned prior gain, in nats."""
    rows = float(model.summarised.count)
    if 0 < len(model.rows.x) <= _MOST_ROWS_COMPARED and not model._needs_sites:
        yield from Repeats(model.rows.data).notes("counted")
    if trouble := diagnostics.target_notes(rows, constant, model.targets):
        yield from trouble
    elif gain is not None and gain() < 1:
        message = "The model found no signal: the mean alone explains the data about as well. Try a basis, or a GP."
        yield Note("no_signal", message, worrying=True)
    else:
        yield from diagnostics.crowding_notes(model, rows * len(model.targets), 'weight_prior="gaussian"')


def least_squares_notes(model: "BayesLinear", undetermined: int) -> list[Note]:
    # Each category's levels add up to the intercept, which harms no prediction.
    expected = sum(map(bool, model.columns.levels))
    if undetermined > max(expected - (not model.features.intercept), 0):
        message = (
            f"The data leave {counted(undetermined, 'direction')} of the weights undetermined, so the shortest "
            'solution is used. Drop constant or collinear columns, or use estimate="bayes".'
        )
        return [Note("collinear", message, worrying=True)]
    message = 'There are as many weights as rows, so the noise cannot be measured. Use estimate="bayes".'
    return [Note("saturated", message, True)] * bool(model.summarised.count - model.features.count + undetermined < 1)
