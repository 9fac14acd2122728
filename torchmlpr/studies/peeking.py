"""Why a test score is too optimistic for the model that it was used to choose."""

from typing import Annotated

import numpy as np
from matplotlib.axes import Axes

from torchmlpr import BayesLinear
from torchmlpr.evaluation import Estimate, mean_of
from torchmlpr.plots.style import DATA, HELD_OUT, MODEL, array, panels
from torchmlpr.studies.axes import plain_log_ticks, share_limits
from torchmlpr.studies.outcome import Array, Study
from torchmlpr.studies.settings import Between, Positive, Repeats, Rising, Seed


def run(
    *,
    seed: Seed,
    looks: Annotated[list[int], Rising(Between(1, 1_000), longest=12)],
    columns: Annotated[int, Between(1, 10)],
    training_rows: Annotated[int, Between(12, 10_000)],
    scored_rows: Annotated[int, Between(1, 500)],
    noise_variance: Positive,
    repeats: Repeats,
) -> Study:
    study = Study(
        f"Each variant is a least-squares fit to its own {training_rows} rows of y = Σx + N(0, {noise_variance:g}), so "
        f"luck alone parts them. The winner is chosen on {scored_rows} test rows, or on as many validation rows, and "
        "is then scored on fresh ones. Its optimism is the fresh MSE less the test MSE."
    )
    rng = np.random.default_rng(seed)

    def draw(rows: int) -> tuple[Array, Array]:
        x = rng.standard_normal((rows, columns))
        return x, x.sum(1) + rng.normal(0, noise_variance**0.5, rows)

    variants = [BayesLinear(estimate="ml").condition(*draw(training_rows)) for _ in range(looks[-1])]
    x, y = draw(3 * repeats * scored_rows)
    squares = ((array(variant.predict(x).mean) - y) ** 2 for variant in variants)
    errors = np.stack([each.reshape(3, repeats, scored_rows).mean(2) for each in squares], axis=2)
    # Each repeat has its own validation, test and fresh rows, and meets the variants in a new order.
    order = rng.random((1, repeats, len(variants))).argsort(2)
    validation, test, fresh = np.take_along_axis(errors, order, axis=2)  # each (repeats, variants)

    results = {}
    for chooser, scores in {"test": test, "validation": validation}.items():
        winners = [(np.arange(repeats), scores[:, :count].argmin(1)) for count in looks]
        results[chooser] = {
            "test_mse": [mean_of(test[winner]) for winner in winners],
            "fresh_mse": [mean_of(fresh[winner]) for winner in winners],
            "optimism": [mean_of(fresh[winner] - test[winner]) for winner in winners],
        }
    peeked, honest = results["test"], results["validation"]
    study.results = {"looks": looks, "chosen_by": results}
    study.say(
        f"The best of {looks[-1]} by test score shows a test MSE of {peeked['test_mse'][-1]}, and scores "
        f"{peeked['fresh_mse'][-1]} on fresh rows.",
        f"The optimism is {peeked['optimism'][0]} for the best of {looks[0]}, and {peeked['optimism'][-1]} for "
        f"the best of {looks[-1]}.",
        f"When validation rows choose the best of {looks[-1]}, the test score's optimism is {honest['optimism'][-1]}.",
    )

    figure, both = panels(2, across=2, size=(4.8, 3.8))
    for axes, (chooser, winner) in zip(both, results.items(), strict=True):
        _curve(axes, looks, winner["test_mse"], "s-", HELD_OUT, "test rows")
        _curve(axes, looks, winner["fresh_mse"], "o-", MODEL, "fresh rows")
        axes.set(xscale="log", xlabel="variants looked at", ylabel="winner's MSE", title=f"Chosen by {chooser} score")
    plain_log_ticks(both[0].xaxis)
    share_limits(both)
    caption = f"Means over {repeats:,} repeats, with one standard error. The gap between the curves is the optimism."
    study.add_figure(figure, "scores", "The winner's test score, and its score on fresh rows", caption)

    figure, (axes,) = panels(size=(8, 3.6))
    _curve(axes, looks, peeked["optimism"], "s-", HELD_OUT, "chosen by test score")
    _curve(axes, looks, honest["optimism"], "o-", MODEL, "chosen by validation score")
    axes.axhline(0, color=DATA, linewidth=1)
    axes.set(xscale="log", xlabel="variants looked at", ylabel="fresh MSE − test MSE")
    plain_log_ticks(axes.xaxis)
    axes.legend()
    caption = "A test set stays honest only while it has no say in the choice."
    study.add_figure(figure, "optimism", "Optimism against the number of looks", caption)
    return study


def _curve(axes: Axes, looks: list[int], estimates: list[Estimate], style: str, colour: str, label: str) -> None:
    values, errors = [each.value for each in estimates], [each.standard_error for each in estimates]
    axes.errorbar(looks, values, errors, fmt=style, color=colour, capsize=2, label=label)
