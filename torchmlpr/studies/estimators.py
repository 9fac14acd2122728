"""Maximum likelihood, MAP and type-II maximum likelihood; and Gaussian against Laplace priors."""

import warnings
from typing import Annotated, Any

import numpy as np

from torchmlpr import BayesLinear, FitWarning, InputError, Trainer, fixed
from torchmlpr.core.text import in_words
from torchmlpr.plots.style import COLOURS, DATA, HELD_OUT, MODEL, array, panels
from torchmlpr.studies.axes import plain_log_ticks, share_limits
from torchmlpr.studies.outcome import Array, Study
from torchmlpr.studies.settings import Between, Positive, Repeats, Rising, Seed

_STYLES = {"ml": ("ML", HELD_OUT, "s-"), "map": ("MAP", MODEL, "o-"), "type_ii": ("type-II ML", COLOURS[2], "^-")}
_PATH = np.logspace(-5, 1, 31)  # prior variances


def run(
    *,
    seed: Seed,
    device: str,
    useful_columns: Annotated[int, Between(1, 20)],
    useless_columns: Annotated[int, Between(1, 50)],
    noise_variance: Positive,
    prior_variance: Positive,
    sizes: Annotated[list[int], Rising(Between(3, 100_000), longest=12)],
    path_rows: Annotated[int, Between(3, 100_000)],
    repeats: Repeats,
) -> Study:
    # The useful weights alternate in sign, and fall from 1.
    useful = (-1.0) ** np.arange(useful_columns) * np.linspace(1, 0, useful_columns, endpoint=False)
    truth = np.concatenate([useful, np.zeros(useless_columns)])
    if min(sizes[0], path_rows) <= len(truth):
        raise InputError(f"sizes and path_rows must exceed the {len(truth)} columns, or ML has no single answer.")
    study = Study(
        f"The target is w · x + N(0, {noise_variance:g}), where {useless_columns} of the {len(truth)} true weights "
        "are 0. Maximum likelihood (ML) has no prior, the maximum a posteriori (MAP) has a given one, and type-II ML "
        "learns the prior's variance from the data."
    )
    rng, trainer = np.random.default_rng(seed), Trainer(seed=seed, device=device, progress=False)

    def draw(rows: int) -> tuple[Array, Array]:
        x = rng.standard_normal((rows, len(truth)))
        return x, x @ truth + rng.normal(0, noise_variance**0.5, rows)

    def model(**options: Any) -> BayesLinear:
        return BayesLinear(noise_variance=fixed(noise_variance), intercept=False, **options)

    def mode(prior: str, variance: float, data: tuple[Array, Array]) -> Array:
        return array(model(weight_prior=prior, prior_variance=variance, estimate="map").condition(*data).weights.mean)

    estimates = {name: np.empty((len(sizes), repeats, len(truth))) for name in (*_STYLES, "laplace")}
    doubtful = 0
    for cell in np.ndindex(len(sizes), repeats):
        data = draw(sizes[cell[0]])
        with warnings.catch_warnings(action="ignore", category=FitWarning):  # counted, and reported once
            learned = model().fit(*data, trainer=trainer)
        assert learned.fit_result is not None
        if learned.fit_result.interrupted:
            raise KeyboardInterrupt
        doubtful += any(note.worrying for note in learned.fit_result.notes)
        estimates["type_ii"][cell] = array(learned.weights.mean)
        estimates["ml"][cell] = array(model(estimate="ml").condition(*data).weights.mean)
        estimates["map"][cell] = mode("gaussian", prior_variance, data)
        estimates["laplace"][cell] = mode("laplace", prior_variance, data)
    errors = {name: _distance(each, truth) for name, each in estimates.items()}
    gaps = {name: _distance(estimates[name], estimates["ml"]) for name in ("map", "type_ii")}
    zeros = {name: (estimates[name] == 0).sum(2).mean(1) for name in ("map", "laplace")}

    data = draw(path_rows)
    paths = {prior: np.array([mode(prior, variance, data) for variance in _PATH]) for prior in ("gaussian", "laplace")}
    study.results = {
        "weights": truth,
        "sizes": sizes,
        "distance_to_truth": errors,
        "distance_to_ml": gaps,
        "exact_zeros": zeros,
        "doubtful_fits": doubtful,
        "path": {"x": data[0], "y": data[1], "prior_variances": _PATH, **paths},
    }
    study.say(
        f"With {sizes[0]} rows, ML, MAP and type-II ML miss the true weights by "
        f"{in_words((errors[name][0] for name in _STYLES), '.2g')}; with {sizes[-1]:,} rows by "
        f"{in_words((errors[name][-1] for name in _STYLES), '.2g')}.",
        f"Over that range, the distance from MAP to ML goes from {gaps['map'][0]:.2g} to {gaps['map'][-1]:.2g}.",
        f"With {sizes[0]} rows, the Laplace MAP has on average {zeros['laplace'][0]:.3g} of {len(truth)} weights "
        f"at exactly zero, and the Gaussian MAP {zeros['map'][0]:.3g}.",
    )
    if doubtful:
        study.say(
            f"In {doubtful} of the {len(sizes) * repeats} type-II fits the model gave a warning, as it does when it "
            "cannot tell the targets from noise."
        )
    _draw_growth(study, sizes, errors, gaps, repeats, prior_variance)
    _draw_paths(study, paths, truth, path_rows)
    return study


def _distance(estimates: Array, other: Array) -> Array:
    """For each size, the root mean square over repeats."""
    return np.sqrt(((estimates - other) ** 2).sum(2).mean(1))


def _draw_growth(
    study: Study,
    sizes: list[int],
    errors: dict[str, Array],
    gaps: dict[str, Array],
    repeats: int,
    prior_variance: float,
) -> None:
    figure, both = panels(2, across=2, size=(4.8, 3.8))
    for axes, distances, target in zip(both, (errors, gaps), ("the true weights", "the ML weights"), strict=True):
        for name, (label, colour, style) in _STYLES.items():
            if name in distances:
                axes.loglog(sizes, distances[name], style, color=colour, label=label)
        axes.set(xlabel="rows", ylabel=f"distance to {target}")
        plain_log_ticks(axes.xaxis)
        plain_log_ticks(axes.yaxis)
    caption = (
        f"Root mean square over {repeats} data sets. MAP holds the prior variance at {prior_variance:g}. "
        "Type-II ML learns it from the marginal likelihood, and then takes the posterior mean."
    )
    study.add_figure(figure, "growth", "Three estimates as the data grow", caption)


def _draw_paths(study: Study, paths: dict[str, Array], truth: Array, rows: int) -> None:
    figure, both = panels(2, across=2, size=(4.8, 3.8))
    for axes, path, title in zip(both, paths.values(), ("Gaussian prior (L2)", "Laplace prior (L1)"), strict=True):
        axes.semilogx(_PATH, path[:, truth == 0], color=DATA, alpha=0.5, linewidth=1)[0].set_label("useless columns")
        axes.semilogx(_PATH, path[:, truth != 0], color=MODEL)[0].set_label("useful columns")
        axes.plot(np.full_like(truth, 1.5 * _PATH[-1]), truth, "<", color=HELD_OUT, label="true weights")
        axes.set(xlabel="prior variance", ylabel="weight", title=title)
    share_limits(both)
    caption = (
        f"MAP weights from {rows} rows. As the prior tightens to the left, a Gaussian one shrinks every "
        "weight, and a Laplace one sets them to zero one by one."
    )
    study.add_figure(figure, "paths", "Gaussian against Laplace priors", caption)
