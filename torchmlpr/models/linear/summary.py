"""What a `BayesLinear` says about itself: the head of its summary, and the notes on its fit."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import torch

from torchmlpr.core.derivatives import call_with
from torchmlpr.core.errors import Note
from torchmlpr.core.gaussian import Gaussian
from torchmlpr.core.text import counted
from torchmlpr.models import diagnosis
from torchmlpr.models.linear import solvers
from torchmlpr.models.linear.bases import Basis
from torchmlpr.models.repeats import Repeats

if TYPE_CHECKING:
    from torchmlpr.models.linear.regression import BayesLinear

_MOST_WEIGHTS_SHOWN = 40
_MOST_ROWS_COMPARED = 100_000  # beyond this, finding copies would take as long as the fit, and they hardly matter


def headline(model: "BayesLinear") -> list[str]:
    basis = "" if type(model.basis) is Basis else f"{type(model.basis).__name__}, "
    prior = "no" if model.estimate == "ml" else model.weight_prior
    lines = [f"BayesLinear: {basis}{prior} prior, estimate {model.estimate}"]
    if model.columns is None:
        return lines
    weights, names, rows = model.weights, model.weight_names, round(float(model.summarised.count))
    lines.append(f"{', '.join(model.targets)} from {counted(len(names), 'weight')}, {counted(rows, 'row')}")
    lines.append(f"Log {'marginal ' * (model.estimate != 'ml')}likelihood {model._likelihood():.3f}")
    means, deviations = (each.reshape(len(names), -1).tolist() for each in (weights.mean, weights.stddev))
    shown = list(zip(names, means, deviations, strict=True))[:_MOST_WEIGHTS_SHOWN]
    for name, mean, deviation in shown:
        cells = (f"{m:.6g}" + f" ± {s:.3g}" * (model.estimate == "bayes") for m, s in zip(mean, deviation, strict=True))
        lines.append(f"  {name:<{max(len(row[0]) for row in shown)}}  {'   '.join(cells)}")
    return lines + [f"  (and {len(names) - len(shown):,} more)"] * (len(names) > len(shown)) + ["Variances"]


def weights_as_rows(names: list[str], weights: Gaussian) -> list[dict[str, Any]]:
    rows = zip(names, weights.mean.tolist(), weights.stddev.tolist(), strict=True)
    return [{"name": name, "mean": mean, "stddev": stddev} for name, mean, stddev in rows]


def notes(model: "BayesLinear", *, fitted: bool) -> Iterator[Note]:
    if model.weight_prior == "laplace":
        yield Note("approximation", "The variances and the likelihood are those of a normal prior of equal variance.")
    if model.estimate == "ml":
        yield from _least_squares_notes(model)
    if not fitted:
        return
    if 0 < len(model._x) <= _MOST_ROWS_COMPARED:
        yield from Repeats(model._data).notes("counted")
    if trouble := diagnosis.target_notes(
        float(model.summarised.count), model._measured[2, model.features.count :] == 0, model.targets
    ):
        yield from trouble
    elif model._learns_prior and _gain_over_the_mean(model) < 1:
        message = "The model found no signal: the mean alone explains the data about as well. Try a basis, or a GP."
        yield Note("no_signal", message, worrying=True)
    else:
        yield from diagnosis.crowding_notes(
            model, float(model.summarised.count) * len(model.targets), 'weight_prior="gaussian"'
        )


@torch.no_grad()
def _least_squares_notes(model: "BayesLinear") -> list[Note]:
    # Each category's levels add up to the intercept, which harms no prediction.
    undetermined, expected = model._solve()[0].undetermined, sum(map(bool, model._require_data().levels))
    if undetermined > max(expected - (not model.features.intercept), 0):
        message = (
            f"The data leave {counted(undetermined, 'direction')} of the weights undetermined, so the shortest "
            'solution is used. Drop constant or collinear columns, or use estimate="bayes".'
        )
        return [Note("collinear", message, worrying=True)]
    message = 'There are as many weights as rows, so the noise cannot be measured. Use estimate="bayes".'
    return [Note("saturated", message, True)] * bool(model.summarised.count - model.features.count + undetermined < 1)


@torch.no_grad()
def _gain_over_the_mean(model: "BayesLinear") -> float:
    """The log marginal likelihood less that of the same model without slopes, whose noise is the whole variance."""
    prior, features = model._prior()[0], model.features
    level_only = replace(prior, factor=prior.factor * (torch.arange(features.count) >= features.slopes).to(prior.mean))
    noise = {"log_noise_variance": 2 * model._measured[1, features.count :].log()}
    a, t, normaliser = call_with(model, noise, lambda: model._whitened(level_only))
    return model._likelihood() + float(solvers.gaussian(a, t).misfit.sum() + normaliser)
