"""The figures of a model of two labels."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from scipy.stats import beta

from torchmlpr.models import BayesLogistic
from torchmlpr.plots.style import DATA, HELD_OUT, MODEL, array, literal, panels

_BINS = 5
_MOST_WEIGHTS = 20


def separation(prediction: Any, y: Any) -> Figure:
    """The predicted probabilities of the rows of each label."""
    figure, (axes,) = panels(size=(7, 3.4))
    chances, second = array(prediction.mean), array(prediction._is_second(y)) > 0
    names = [literal(str(label), 30) for label in prediction.classes]
    labels = [f'truly "{name}"' for name in names]
    axes.hist(
        [chances[~second], chances[second]], np.linspace(0, 1, 21).tolist(), color=[MODEL, HELD_OUT], label=labels
    )
    axes.set(xlabel=f'predicted probability of "{names[1]}"', ylabel="rows")
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.legend(frameon=False, loc="upper center")
    return figure


def reliability(prediction: Any, y: Any) -> Figure:
    """In bins of the predicted probability, the share of rows that have the second label, with Jeffreys intervals."""
    figure, (axes,) = panels(size=(5, 4.6))
    chances, second = array(prediction.mean), array(prediction._is_second(y))
    place = np.unique(np.minimum(chances * _BINS, _BINS - 1).astype(int), return_inverse=True)[1]
    rows, hits, promised = (np.bincount(place, each) for each in (np.ones_like(chances), second, chances))
    low, high = beta(hits + 0.5, rows - hits + 0.5).interval(0.95)
    axes.plot([0, 1], [0, 1], color=DATA, linewidth=1, linestyle="--", label="honest")
    axes.vlines(promised / rows, low, high, color=MODEL, alpha=0.5, label="95% interval")
    axes.plot(promised / rows, hits / rows, "o", color=MODEL, label="this model")
    name = literal(str(prediction.classes[1]), 30)
    axes.set(xlabel=f'predicted probability of "{name}"', ylabel=f'rows that are "{name}"')
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    return figure


def odds_effects(model: BayesLogistic) -> Figure:
    """The largest changes in the log odds from a level, or from one standard deviation more of a number."""
    assert model.classes is not None
    spreads, weights = array(model._spread), model.weights
    means, deviations = (array(each)[: len(spreads)] * spreads for each in (weights.mean, weights.stddev))
    order = np.argsort(-abs(means), kind="stable")[:_MOST_WEIGHTS][::-1]
    figure, (axes,) = panels(size=(8, 1.2 + 0.28 * len(order)))
    axes.errorbar(means[order], range(len(order)), xerr=1.96 * deviations[order], fmt="o", color=MODEL, capsize=2)
    axes.axvline(0, color=DATA, linewidth=1, linestyle="--")
    axes.set_yticks(range(len(order)), [literal(model.weight_names[index], 36) for index in order])
    name = literal(str(model.classes[1]), 24)
    axes.set_xlabel(
        f'change in the log odds of "{name}", with its 95% interval,\nfor a level or one standard deviation more'
    )
    axes.set_ylim(-0.6, len(order) - 0.4)
    axes.grid(axis="y", visible=False)
    return figure
