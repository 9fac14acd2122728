"""Predict, score, then update, on a stream whose slope drifts."""

from typing import Annotated

import numpy as np
import pandas as pd

from torchmlpr import BayesLinear, fixed
from torchmlpr.evaluation import mean_of, row_losses, score_stream
from torchmlpr.plots.style import COLOURS, DATA, array, panels
from torchmlpr.studies.axes import plain_log_ticks
from torchmlpr.studies.outcome import Study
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
    study = Study(
        f"In a stream of y = wx + N(0, {noise_variance:g}), the slope w drifts from {slope:g} to {slope + drift:g}. "
        f"Three linear models start from the same {first_rows} rows. One stays frozen, one updates with each row, and "
        f"one also multiplies the weight of all earlier rows by {forgetting:g}."
    )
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
    last = {name: history[-1] for name, history in histories.items()} | {"batch": conditioned(len(x)).weights}
    final = {name: {"mean": array(w.mean), "covariance": array(w.covariance_matrix)} for name, w in last.items()}
    gap = max(float(abs(final["updating"][key] - final["batch"][key]).max()) for key in ("mean", "covariance"))
    estimates = {name: np.array([float(each.mean[0]) for each in history]) for name, history in histories.items()}
    study.results = {"x": x, "y": y, "mse": errors, "weights": final, "gap_to_batch": gap}
    study.say(
        f"After {rows:,} updates of one row each, the posterior's mean and covariance are within {gap:.1g} of "
        "those of one fit to all rows.",
        f"The stream's MSE is {errors['frozen']} for the frozen model, {errors['updating']} for the updating "
        f"one, and {errors['forgetting']} with a forgetting factor of {forgetting:g}: the "
        f"{min(errors, key=lambda name: errors[name].value)} model does best.",
        f"The slope ends at {slopes[-1]:.3g}. The updating model puts it at {estimates['updating'][-1]:.2f}, and "
        f"the forgetting one at {estimates['forgetting'][-1]:.2f}.",
    )

    figure, (upper, lower) = panels(2, size=(8, 3))
    seen, window = np.cumsum([0, *map(len, stretches)]), 2 * rows // _STRETCHES
    for name, (colour, line) in _STYLES.items():
        upper.plot(seen, estimates[name], line, color=colour, label=name)
        lower.semilogy(pd.Series(squares[name]).rolling(window).mean(), line, color=colour)
    upper.plot(slopes[first_rows:], ":", color=DATA, label="truth")
    lower.axhline(noise_variance, color=DATA, linewidth=1, label="noise variance")
    lower.sharex(upper)
    upper.set(ylabel="slope")
    upper.label_outer()
    plain_log_ticks(lower.yaxis)
    lower.set(xlabel="row of the stream", ylabel=f"MSE of the last {window} rows")
    caption = "Each row is predicted and scored before the model learns from it, so every score is held out."
    study.add_figure(figure, "stream", "Following a drifting slope", caption)
    return study
