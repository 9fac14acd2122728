"""What a standard error promises, when to pair two scores, and what it leaves out."""

from typing import Annotated

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import nn

from torchmlpr import BayesLinear, Trainer
from torchmlpr.evaluation import Estimate, Paired, compare, mean_of, refit_spread
from torchmlpr.models import PolynomialBasis
from torchmlpr.plots.picture import Picture
from torchmlpr.plots.style import COLOURS, DATA, HELD_OUT, MODEL, panels
from torchmlpr.studies.axes import legend_above, plain_log_ticks
from torchmlpr.studies.outcome import Array, Study
from torchmlpr.studies.settings import Between, Number, Seed

_GROWTH = np.array([1, 10, 100])  # of the number of draws in a trial


def run(
    *,
    seed: Seed,
    device: str,
    probability: Annotated[float, Between(0.05, 0.95)],
    draws: Annotated[int, Between(20, 1_000)],
    trials: Annotated[int, Between(10, 1_000)],
    repeats: Annotated[int, Between(1, 1_000)],
    rows: Annotated[int, Between(100, 100_000)],
    curvature: Number,
    hidden_units: Annotated[int, Between(1, 100)],
    refits: Annotated[int, Between(2, 100)],
) -> Study:
    rng, trainer = np.random.default_rng(seed), Trainer(seed=seed, device=device, progress=False)

    def experiment(size: int) -> Array:
        """Each trial's mean and standard error, as (2, trials)."""
        estimates = [mean_of(rng.random(size) < probability) for _ in range(trials)]
        return np.array([(each.value, each.standard_error) for each in estimates]).T

    means, errors = np.stack([experiment(draws) for _ in range(repeats)], axis=1)
    inside = [abs(means - probability) <= width * errors for width in (1, 2)]
    shown, overall = [int(each[0].sum()) for each in inside], [float(each.mean()) for each in inside]
    typical = np.array([errors.mean(), *(experiment(size)[1].mean() for size in draws * _GROWTH[1:])])

    x = rng.standard_normal(rows)
    y = x + curvature * x**2 + rng.standard_normal(rows)
    models = {"line": BayesLinear(), "parabola": BayesLinear(PolynomialBasis(2))}
    comparison = compare(models, x, y, metric="rmse", baselines=False, seed=seed, trainer=trainer)
    scores, gap = {name: comparison.scores(name)["rmse"] for name in models}, comparison.paired("line", "parabola")
    overlap = abs(gap.difference) < sum(each.standard_error for each in scores.values())

    def random_features() -> BayesLinear:
        layer = nn.Sequential(nn.Linear(1, hidden_units, dtype=torch.float64), nn.Tanh())
        return BayesLinear(layer.requires_grad_(False))

    spread = refit_spread(random_features, x, y, refits=refits, seed=seed, trainer=trainer)
    first = compare({"first": random_features}, x, y, cv=0.2, baselines=False, seed=seed, trainer=trainer)
    one_fit, refitted = first.scores("first")["rmse"], spread.scores["rmse"].to_numpy()

    return Study(
        f"Trials of {draws} Bernoulli({probability:g}) draws show what a standard error promises. Then {rows:,} rows "
        f"of y = x + {curvature:g}x² + N(0, 1) are fitted by a line, a parabola, and a model with random features.",
        {
            "means": means[0],
            "standard_errors": errors[0],
            "coverage": {"one_error": overall[0], "two_errors": overall[1]},
            "scaling": {"draws": draws * _GROWTH, "standard_error": typical},
            "pair": {"rmse": scores, "difference": gap, "bars_overlap": overlap},
            "refits": {"rmse": refitted, "stddev": spread.stddev["rmse"], "first_fit": one_fit},
        },
        (
            Picture(
                "trials",
                "The same experiment, many times",
                f"Each bar is the mean of {draws} Bernoulli({probability:g}) draws, with one standard error.",
                _draw_trials(means[0], errors[0], probability),
            ),
            Picture(
                "scaling",
                "More data, smaller errors",
                "The error is inversely proportional to the square root of the number of draws.",
                _draw_scaling(draws * _GROWTH, typical, probability),
            ),
            Picture(
                "paired",
                "Two models on the same rows",
                "Both suffer from the same noisy rows. That widens each one's bar, but cancels in the difference.",
                _draw_pair(scores, gap),
            ),
            Picture(
                "refits",
                "One model, fitted with different seeds",
                f"The seed draws the model's {hidden_units} random features; the rows stay the same. A standard "
                "error describes the luck of the held-out rows, and says nothing of this spread.",
                _draw_refits(refitted, one_fit),
            ),
        ),
        (
            f"Of {trials} trials, {shown[0]} lie within one standard error of the truth and {shown[1]} within two. "
            f"Over {repeats * trials:,} trials the shares are {overall[0]:.1%} and {overall[1]:.1%}.",
            f"With {_GROWTH[-1]} times the draws, the standard error goes from {typical[0]:.3g} to {typical[-1]:.3g}.",
            f"The line's RMSE is {scores['line']} and the parabola's {scores['parabola']}, so their bars "
            f"{'overlap' if overlap else 'do not overlap'}. Paired row by row, {gap.verdict}",
            f"Across {refits} refits, the random-feature model's RMSE has a standard deviation of "
            f"{spread.stddev['rmse']:.2g}; the standard error of one fit's RMSE is {one_fit.standard_error:.2g}.",
        ),
    )


def _draw_trials(means: Array, errors: Array, truth: float) -> Figure:
    figure, (axes,) = panels(size=(9, 3.8))
    misses = np.array([abs(means - truth) > width * errors for width in (1, 2)]).sum(0)
    kinds = (("within one error", MODEL, "o"), ("within two", COLOURS[4], "s"), ("beyond two", DATA, "X"))
    for count, (label, colour, marker) in enumerate(kinds):
        at = np.flatnonzero(misses == count)
        axes.errorbar(at + 1, means[at], errors[at], fmt=marker, color=colour, markersize=4, linewidth=1, label=label)
    axes.axhline(truth, color=DATA, linestyle="--", linewidth=1, label="truth")
    axes.set(xlabel="trial", ylabel="estimated probability")
    legend_above(figure)
    return figure


def _draw_scaling(sizes: Array, errors: Array, probability: float) -> Figure:
    figure, (axes,) = panels(size=(6, 3.4))
    axes.loglog(sizes, np.sqrt(probability * (1 - probability) / sizes), color=DATA, label=r"$\sqrt{p(1-p)/n}$")
    axes.loglog(sizes, errors, "o", color=MODEL, label="mean over trials")
    axes.set(xlabel="draws in a trial, n", ylabel="standard error")
    plain_log_ticks(axes.xaxis, (1,))
    plain_log_ticks(axes.yaxis, (1, 2, 5))
    axes.legend()
    return figure


def _draw_pair(scores: dict[str, Estimate], gap: Paired) -> Figure:
    figure, (apart, paired) = panels(2, across=2, size=(4.2, 3.4))
    for name, each in scores.items():
        apart.errorbar([name], each.value, each.standard_error, fmt="o", color=MODEL, capsize=5)
    apart.set(ylabel="RMSE ± one standard error", xlim=(-0.8, 1.8), title="Each alone")
    paired.errorbar(["line − parabola"], gap.difference, gap.standard_error, fmt="s", color=HELD_OUT, capsize=5)
    paired.axhline(0, color=DATA, linestyle="--", linewidth=1)
    # Equal spans let the bars be compared by eye.
    reach = float(np.ptp(apart.get_ylim())) / 2
    paired.set_ylim(gap.difference / 2 - reach, gap.difference / 2 + reach)
    paired.set(ylabel="difference ± one standard error", title="Paired")
    return figure


def _draw_refits(scores: Array, first: Estimate) -> Figure:
    figure, (axes,) = panels(size=(7, 3.4))
    axes.plot(np.arange(1, len(scores) + 1), scores, "o", color=MODEL, label="refits")
    axes.errorbar(
        1, first.value, first.standard_error, fmt="none", color=HELD_OUT, capsize=5, label="first fit's standard error"
    )
    axes.set(xlabel="refit", ylabel="held-out RMSE")
    axes.locator_params(axis="x", integer=True)
    legend_above(figure)
    return figure
