"""Predict, score, then update, on a stream whose slope drifts."""

from typing import Annotated

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from torchmlpr import BayesLinear, fixed
from torchmlpr.evaluation import mean_of, row_losses, score_stream
from torchmlpr.plots.picture import Picture
from torchmlpr.plots.style import COLOURS, DATA, array, panels
from torchmlpr.studies.axes import legend_above, plain_log_ticks
from torchmlpr.studies.outcome import Array, Study
from torchmlpr.studies.settings import Between, Number, Positive, Seed

_STYLES = {"frozen": (COLOURS[1], "-."), "updating": (COLOURS[2], "--"), "forgetting": (COLOURS[0], "-")}
_STRETCHES = 40  # of the stream: the slope is noted after each, and the error is averaged over two


def run(
    *,
    seed: Seed,
    first_rows: Annotated[int, Between(1, 10_000)],
    rows: Annotated[int, Between(_STRETCHES, 10_000)],
    slope: Number,
    drift: Number,
    noise_variance: Positive,
    prior_variance: Positive,
    forgetting: Annotated[float, Between(0.1, 1.0)],
) -> Study:
    rng = np.random.default_rng(seed)
    slopes = slope + drift * np.concatenate([np.zeros(first_rows), np.linspace(0, 1, rows)])
    x = rng.standard_normal(len(slopes))
    y = slopes * x + rng.normal(0, noise_variance**0.5, len(x))

    def conditioned(count: int) -> BayesLinear:
        model = BayesLinear(prior_variance=prior_variance, noise_variance=fixed(noise_variance))
        return model.condition(x[:count], y[:count])

    frozen, stretches = conditioned(first_rows), np.array_split(np.arange(first_rows, len(x)), _STRETCHES)
    squares = {"frozen": row_losses(frozen.predict(x[first_rows:]), y[first_rows:])["rmse"].to_numpy()}
    histories = {"frozen": [frozen.weights] * (_STRETCHES + 1)}
    for name, factor in {"updating": 1.0, "forgetting": forgetting}.items():
        model, losses, histories[name] = frozen, [], [frozen.weights]
        for stretch in stretches:
            stream = score_stream(model, x[stretch], y[stretch], forgetting=factor)
            model = stream.model
            losses.append(stream.losses["rmse"])
            histories[name].append(model.weights)
        squares[name] = np.concatenate(losses)

    errors = {name: mean_of(each, ordered=True) for name, each in squares.items()}
    final = {name: history[-1] for name, history in histories.items()} | {"batch": conditioned(len(x)).weights}
    gap = max(
        float((final["updating"].mean - final["batch"].mean).abs().max()),
        float((final["updating"].covariance_matrix - final["batch"].covariance_matrix).abs().max()),
    )
    seen = np.cumsum([0, *map(len, stretches)])
    estimates = {name: np.array([float(each.mean[0]) for each in history]) for name, history in histories.items()}
    return Study(
        f"In a stream of y = wx + N(0, {noise_variance:g}), the slope w drifts from {slope:g} to {slope + drift:g}. "
        f"Three linear models start from the same {first_rows} rows. One stays frozen, one updates with each row, and "
        f"one also multiplies the weight of all earlier rows by {forgetting:g}.",
        {
            "x": x,
            "y": y,
            "mse": errors,
            "weights": {
                name: {"mean": array(each.mean), "covariance": array(each.covariance_matrix)}
                for name, each in final.items()
            },
            "gap_to_batch": gap,
        },
        (
            Picture(
                "stream",
                "Following a drifting slope",
                "Each row is predicted and scored before the model learns from it, so every score is held out.",
                _draw(slopes[first_rows:], seen, estimates, squares, noise_variance),
            ),
        ),
        (
            f"After {rows:,} updates of one row each, the posterior's mean and covariance are within {gap:.1g} of "
            "those of one fit to all rows.",
            f"The stream's MSE is {errors['frozen']} for the frozen model, {errors['updating']} for the updating "
            f"one, and {errors['forgetting']} with a forgetting factor of {forgetting:g}: the "
            f"{min(errors, key=lambda name: errors[name].value)} model does best.",
            f"The slope ends at {slopes[-1]:.3g}. The updating model puts it at {estimates['updating'][-1]:.2f}, and "
            f"the forgetting one at {estimates['forgetting'][-1]:.2f}.",
        ),
    )


def _draw(
    slopes: Array, seen: Array, estimates: dict[str, Array], squares: dict[str, Array], noise_variance: float
) -> Figure:
    figure, (weights, errors) = panels(2, size=(8, 3))
    window = 2 * len(slopes) // _STRETCHES
    for name, (colour, line) in _STYLES.items():
        weights.plot(seen, estimates[name], line, color=colour, label=name)
        errors.semilogy(pd.Series(squares[name]).rolling(window).mean(), line, color=colour)
    weights.plot(slopes, ":", color=DATA, label="truth")
    errors.axhline(noise_variance, color=DATA, linewidth=1, label="noise variance")
    errors.sharex(weights)
    weights.set(ylabel="slope")
    weights.label_outer()
    plain_log_ticks(errors.yaxis)
    errors.set(xlabel="row of the stream", ylabel=f"MSE of the last {window} rows")
    legend_above(figure)
    return figure
