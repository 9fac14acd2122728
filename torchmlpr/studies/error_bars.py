"""What a standard error promises, when to pair two scores, and what it leaves out."""

from typing import Annotated

import numpy as np
import torch
from torch import nn

from torchmlpr import BayesLinear, Trainer
from torchmlpr.evaluation import compare, mean_of, refit_spread
from torchmlpr.models import PolynomialBasis
from torchmlpr.plots.style import COLOURS, DATA, HELD_OUT, MODEL, panels
from torchmlpr.studies.axes import plain_log_ticks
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
    study = Study(
        f"Trials of {draws} Bernoulli({probability:g}) draws show what a standard error promises. Then {rows:,} rows "
        f"of y = x + {curvature:g}x² + N(0, 1) are fitted by a line, a parabola, and a model with random features."
    )
    rng, trainer = np.random.default_rng(seed), Trainer(seed=seed, device=device, progress=False)

    def experiment(size: int) -> Array:
        """Each trial's mean and standard error, as (2, trials)."""
        estimates = [mean_of(rng.random(size) < probability) for _ in range(trials)]
        return np.array([(each.value, each.standard_error) for each in estimates]).T

    means, errors = np.stack([experiment(draws) for _ in range(repeats)], axis=1)
    _report_coverage(study, means, errors, probability, draws)
    typical = np.array([errors.mean(), *(experiment(size)[1].mean() for size in draws * _GROWTH[1:])])
    _report_scaling(study, draws * _GROWTH, typical, probability)

    x = rng.standard_normal(rows)
    y = x + curvature * x**2 + rng.standard_normal(rows)
    _pair_two_models(study, x, y, trainer)
    _refit_one_model(study, x, y, trainer, hidden_units, refits)
    return study


def _report_coverage(study: Study, means: Array, errors: Array, truth: float, draws: int) -> None:
    """`means` and `errors` are (repeats, trials), and the figure shows the first repeat."""
    one, two = (abs(means - truth) <= width * errors for width in (1, 2))
    coverage = {"one_error": float(one.mean()), "two_errors": float(two.mean())}
    study.results |= {"means": means[0], "standard_errors": errors[0], "coverage": coverage}
    study.say(
        f"Of {len(means[0])} trials, {one[0].sum()} lie within one standard error of the truth and {two[0].sum()} "
        f"within two. Over {means.size:,} trials the shares are {one.mean():.1%} and {two.mean():.1%}."
    )

    figure, (axes,) = panels(size=(9, 3.8))
    for chosen, label, colour, marker in (
        (one, "within one error", MODEL, "o"),
        (two & ~one, "within two", COLOURS[4], "s"),
        (~two, "beyond two", DATA, "X"),
    ):
        at = np.flatnonzero(chosen[0])
        axes.errorbar(
            at + 1, means[0, at], errors[0, at], fmt=marker, color=colour, markersize=4, linewidth=1, label=label
        )
    axes.axhline(truth, color=DATA, linestyle="--", linewidth=1, label="truth")
    axes.set(xlabel="trial", ylabel="estimated probability")
    caption = f"Each bar is the mean of {draws} Bernoulli({truth:g}) draws, with one standard error."
    study.add_figure(figure, "trials", "The same experiment, many times", caption)


def _report_scaling(study: Study, sizes: Array, errors: Array, probability: float) -> None:
    study.results["scaling"] = {"draws": sizes, "standard_error": errors}
    study.say(f"With {_GROWTH[-1]} times the draws, the standard error goes from {errors[0]:.3g} to {errors[-1]:.3g}.")

    figure, (axes,) = panels(size=(6, 3.4))
    axes.loglog(sizes, np.sqrt(probability * (1 - probability) / sizes), color=DATA, label=r"$\sqrt{p(1-p)/n}$")
    axes.loglog(sizes, errors, "o", color=MODEL, label="mean over trials")
    axes.set(xlabel="draws in a trial, n", ylabel="standard error")
    plain_log_ticks(axes.xaxis, (1,))
    plain_log_ticks(axes.yaxis, (1, 2, 5))
    axes.legend()
    caption = "The error is inversely proportional to the square root of the number of draws."
    study.add_figure(figure, "scaling", "More data, smaller errors", caption)


def _pair_two_models(study: Study, x: Array, y: Array, trainer: Trainer) -> None:
    models = {"line": BayesLinear(), "parabola": BayesLinear(PolynomialBasis(2))}
    comparison = compare(models, x, y, metric="rmse", baselines=False, seed=trainer.seed, trainer=trainer)
    scores, gap = {name: comparison.scores(name)["rmse"] for name in models}, comparison.paired("line", "parabola")
    overlap = abs(gap.difference) < sum(each.standard_error for each in scores.values())
    study.results["pair"] = {"rmse": scores, "difference": gap, "bars_overlap": overlap}
    study.say(
        f"The line's RMSE is {scores['line']} and the parabola's {scores['parabola']}, so their bars "
        f"{'overlap' if overlap else 'do not overlap'}. Paired row by row, {gap.verdict}"
    )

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
    caption = "Both suffer from the same noisy rows. That widens each one's bar, but cancels in the difference."
    study.add_figure(figure, "paired", "Two models on the same rows", caption)


def _refit_one_model(study: Study, x: Array, y: Array, trainer: Trainer, hidden_units: int, refits: int) -> None:
    def random_features() -> BayesLinear:
        layer = nn.Sequential(nn.Linear(1, hidden_units, dtype=torch.float64), nn.Tanh())
        return BayesLinear(layer.requires_grad_(False))

    spread = refit_spread(random_features, x, y, refits=refits, seed=trainer.seed, trainer=trainer)
    once = compare({"first": random_features}, x, y, cv=0.2, baselines=False, seed=trainer.seed, trainer=trainer)
    first, scores = once.scores("first")["rmse"], spread.scores["rmse"].to_numpy()
    study.results["refits"] = {"rmse": scores, "stddev": spread.stddev["rmse"], "first_fit": first}
    study.say(
        f"Across {refits} refits, the random-feature model's RMSE has a standard deviation of "
        f"{spread.stddev['rmse']:.2g}; the standard error of one fit's RMSE is {first.standard_error:.2g}."
    )

    figure, (axes,) = panels(size=(7, 3.4))
    axes.plot(np.arange(1, refits + 1), scores, "o", color=MODEL, label="refits")
    label = "first fit's standard error"
    axes.errorbar(1, first.value, first.standard_error, fmt="none", color=HELD_OUT, capsize=5, label=label)
    axes.set(xlabel="refit", ylabel="held-out RMSE")
    axes.locator_params(axis="x", integer=True)
    caption = (
        f"The seed draws the model's {hidden_units} random features; the rows stay the same. A standard "
        "error describes the luck of the held-out rows, and says nothing of this spread."
    )
    study.add_figure(figure, "refits", "One model, fitted with different seeds", caption)
