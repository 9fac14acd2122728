"""Training error against held-out error, and why a series must be split by time."""

from typing import Annotated, Any

import numpy as np
import torch

from torchmlpr import BayesLinear, GPRegressor, InputError, Prediction, Trainer
from torchmlpr.evaluation import compare, mean_of, score, split
from torchmlpr.kernels import Matern
from torchmlpr.models import MeanBaseline, PolynomialBasis
from torchmlpr.plots.style import COLOURS, DATA, HELD_OUT, MODEL, array, panels
from torchmlpr.studies.axes import plain_log_ticks, share_limits
from torchmlpr.studies.outcome import Array, Study
from torchmlpr.studies.settings import Between, Positive, Repeats, Seed


def run(
    *,
    seed: Seed,
    device: str,
    rows: Annotated[int, Between(10, 10_000)],
    noise_variance: Positive,
    highest_order: Annotated[int, Between(1, 15)],
    folds: Annotated[int, Between(2, 10)],
    series_rows: Annotated[int, Between(20, 1_000)],
    series_lengthscale: Positive,
    series_noise_variance: Positive,
    series_held_out: Annotated[float, Between(0.1, 0.5)],
    repeats: Repeats,
) -> Study:
    if rows // 2 < highest_order + 3:
        raise InputError(f"highest_order={highest_order} needs at least {2 * highest_order + 6} rows, not {rows}.")
    study = Study(
        f"Polynomials of rising order are fitted by least squares to {rows} rows of y = sin πx + "
        f"N(0, {noise_variance:g}). Then a wandering series of {series_rows} rows is scored with a random split and "
        "with a split by time, and both are checked against the rows that follow it."
    )
    rng = np.random.default_rng(seed)
    x = rng.uniform(-1, 1, rows)
    y = np.sin(np.pi * x) + rng.normal(0, noise_variance**0.5, rows)
    ((train, held_out),) = split(x, y, cv=0.5, seed=seed)

    # The polynomial of order 0 is the mean baseline.
    models: dict[str, Any] = {"0": MeanBaseline()}
    models |= {str(k): BayesLinear(PolynomialBasis(k), estimate="ml") for k in range(1, highest_order + 1)}
    trainer = Trainer(seed=seed, device=device, progress=False)
    by_folds = compare(models, x, y, cv=folds, metric="rmse", baselines=False, seed=seed, trainer=trainer)
    baseline, *polynomials = models.values()
    fits = [baseline.fit(x[train], y[train]), *(model.condition(x[train], y[train]) for model in polynomials)]
    errors = {
        "training": np.array([_mse(fit.predict(x[train]), y[train]) for fit in fits]),
        "validation": np.array([_mse(fit.predict(x[held_out]), y[held_out]) for fit in fits]),
        "k_fold": np.array([by_folds.scores(name)["rmse"].value ** 2 for name in models]),
    }
    best = {name: int(each.argmin()) for name, each in errors.items()}
    _draw_orders(study, errors, noise_variance, folds)
    _draw_fits(study, x, y, train, held_out, {k: fits[k] for k in (0, best["validation"], highest_order)})

    kernel = Matern(nu=0.5, lengthscale=series_lengthscale, variance=1.0)
    gp = GPRegressor(kernel, noise_variance=series_noise_variance, mean="zero")
    time = np.arange(series_rows + round(series_held_out * series_rows), dtype=float)
    series = array(gp.prior(time).sample((repeats,), generator=torch.Generator().manual_seed(seed)))
    series += rng.normal(0, series_noise_variance**0.5, series.shape)
    past = time[:series_rows], series[0, :series_rows]
    splits = {
        "random": split(*past, cv=series_held_out, seed=seed)[0],
        "by_time": split(*past, cv=series_held_out, time=True)[0],
        "future": (np.arange(series_rows), np.arange(series_rows, len(time))),
    }
    forecasts = {
        name: mean_of([_mse(gp.condition(time[old], each[old]).predict(time[new]), each[new]) for each in series])
        for name, (old, new) in splits.items()
    }
    _draw_series(study, gp, time, series, splits, forecasts)

    study.results = {"x": x, "y": y, "training_rows": train, "mse": errors, "best_order": best, "series_mse": forecasts}
    study.say(
        f"The mean baseline's training MSE is {errors['training'][0]:.4g}, and the variance of the training "
        f"targets is {y[train].var():.4g}.",
        f"The training MSE falls to {errors['training'][-1]:.3g} at order {highest_order}, where the validation "
        f"MSE is {errors['validation'][-1]:.3g}. Validation chooses order {best['validation']}, and {folds}-fold "
        f"cross-validation order {best['k_fold']}.",
        f"Over {repeats} series, a random split promises an MSE of {forecasts['random']} and a split by time "
        f"{forecasts['by_time']}. What follows the series is in fact forecast with {forecasts['future']}.",
    )
    return study


def _mse(prediction: Prediction, y: Array) -> float:
    return score(prediction, y)["rmse"].value ** 2


def _draw_orders(study: Study, errors: dict[str, Array], noise_variance: float, folds: int) -> None:
    figure, (once, folded) = panels(2, across=2, size=(4.8, 4))
    once.plot(errors["training"], "o-", color=MODEL, label="training")
    once.plot(errors["validation"], "s-", color=HELD_OUT, label="validation")
    folded.plot(errors["k_fold"], "D-", color=COLOURS[2], label="held-out folds")
    for axes, name, title in ((once, "validation", "One split"), (folded, "k_fold", f"{folds} folds")):
        axes.axhline(errors[name][0], color=DATA, linestyle="--", linewidth=1, label="mean baseline")
        axes.axhline(noise_variance, color=DATA, linestyle=":", linewidth=1, label="noise variance")
        axes.set(xlabel="polynomial order", ylabel="mean squared error", yscale="log", title=title)
        axes.locator_params(axis="x", integer=True)
    share_limits([once, folded])
    plain_log_ticks(once.yaxis)
    caption = (
        "Order 0 is the mean baseline, whose held-out error is dashed. The left panel trains on half the rows. "
        "Folds train on more and hold every row out once, so their curve is usually steadier."
    )
    study.add_figure(figure, "orders", "Error against polynomial order", caption)


def _draw_fits(study: Study, x: Array, y: Array, train: Any, held_out: Any, fits: dict[int, Any]) -> None:
    figure, (axes,) = panels(size=(9, 4.2))
    grid = np.linspace(-1, 1, 300)
    axes.plot(x[train], y[train], "o", color=DATA, markersize=5, label="training")
    axes.plot(x[held_out], y[held_out], "x", color=HELD_OUT, label="validation")
    axes.plot(grid, np.sin(np.pi * grid), ":", color=DATA, label="truth")
    styles = ((COLOURS[4], "--"), (MODEL, "-"), (COLOURS[2], "-."))
    for (order, fit), (colour, line) in zip(fits.items(), styles, strict=False):
        axes.plot(grid, array(fit.predict(grid).mean), line, color=colour, label=f"order {order}")
    axes.set(xlabel="x", ylabel="y", ylim=(y.min() - 0.7, y.max() + 0.7))
    caption = "Each curve is fitted to the dark points alone."
    study.add_figure(figure, "fits", "Too stiff, chosen by validation, and most flexible", caption)


def _draw_series(
    study: Study, gp: GPRegressor, time: Array, series: Array, splits: dict[str, Any], errors: dict[str, Any]
) -> None:
    figure, rows = panels(3, size=(8, 2.2))
    titles = {"random": "Random split", "by_time": "Split by time", "future": "What follows"}
    for axes, (name, (old, new)) in zip(rows, splits.items(), strict=True):
        shown = time[: max(old.max(), new.max()) + 1]
        prediction = gp.condition(time[old], series[0, old]).predict(shown)
        lower, upper = map(array, prediction.interval(0.95))
        axes.fill_between(shown, lower, upper, color=MODEL, alpha=0.15, linewidth=0, label="95% interval")
        axes.plot(shown, array(prediction.mean), color=MODEL, linewidth=1, label="prediction")
        axes.plot(time[old], series[0, old], ".", color=DATA, markersize=3, label="training")
        axes.plot(time[new], series[0, new], "x", color=HELD_OUT, markersize=4, label="held out")
        axes.set(xlabel="time", ylabel="y", xlim=(-1, len(time)), title=f"{titles[name]}: MSE {errors[name]}")
    share_limits(rows)
    caption = (
        f"One of the {len(series)} series, under the model that made it; each title has the mean over all. "
        "A random split asks only to fill gaps, which is easier than forecasting."
    )
    study.add_figure(figure, "series", "Splitting a series", caption)
