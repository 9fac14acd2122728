"""Covariances as linear maps of white noise: their square roots, their collapse, and two ways to meet them."""

from typing import Annotated, Any

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from torchmlpr import Gaussian, InputError
from torchmlpr.core.text import in_words
from torchmlpr.plots.style import DATA, HELD_OUT, MODEL, array, panels
from torchmlpr.studies.axes import share_limits
from torchmlpr.studies.outcome import Array, Study
from torchmlpr.studies.settings import NUMBER, Between, Exactly, Number, Positive, Rising, Seed

Matrix = Annotated[list[list[float]], Exactly(2, Exactly(2, NUMBER))]

_ROOTS = {
    "cholesky": "Cholesky",
    "eigen": "Eigenvectors",
    "precision": "Precision's Cholesky",
    "symmetric": "Symmetric root",
}
_SHOWN = 500  # draws in a cloud
_WORST_CONDITION = 1e5  # of A; that of Σ, which the precision inverts, is its square
_ELLIPSE = "The ellipse holds 95% of the draws, and its axes are the eigenvectors of Σ."


def run(
    *,
    seed: Seed,
    draws: Annotated[int, Between(100, 1_000_000)],
    factor: Matrix,
    collapse: Annotated[list[float], Rising(Between(-10.0, 10.0))],
    quadratic: Matrix,
    linear: Annotated[list[float], Exactly(2, NUMBER)],
    mean: Number,
    variance: Positive,
    slope: Number,
    noise_variance: Positive,
) -> Study:
    if np.linalg.cond(factor) > _WORST_CONDITION:
        raise InputError(f"factor must be far from singular, since one root needs the precision; {factor} is not.")
    study = Study(
        "If z is standard normal, x = Az has covariance Σ = AAᵀ. Many matrices are such a root of the same Σ, and "
        "any of them turns white noise into draws of x."
    )
    generator, origin = torch.Generator().manual_seed(seed), [0.0, 0.0]
    white, target = Gaussian(origin, np.eye(2)), Gaussian(origin, factor=factor)
    completed = Gaussian.from_quadratic(quadratic, linear)

    def sample(gaussian: Gaussian, method: str = "auto") -> Array:
        return array(gaussian.sample((draws,), generator=generator, method=method))

    z = sample(white)
    figure = _draw_clouds({"x = z": (white, z), "x = Az": (target, z @ np.transpose(factor))})
    caption = f"With A = {_text(factor)}, x = Az has covariance Σ = AAᵀ. {_ELLIPSE}"
    study.add_figure(figure, "clouds", "A linear map of white noise", caption)
    _compare_roots(study, target, factor, {name: sample(target, name) for name in _ROOTS}, draws)
    _collapse(study, white, z, collapse)

    chain = Gaussian([mean, 0.0], np.diag([variance, noise_variance])).affine([[1, 0], [slope, 1]])
    x1 = sample(Gaussian(mean, variance))
    simulated = np.hstack([x1, slope * x1 + sample(Gaussian(0.0, noise_variance))])
    square, derived, measured = _moments(completed), _moments(chain), _moments(Gaussian.from_data(simulated))
    study.results |= {"quadratic": square, "chain": {"derived": derived, "simulated": measured}}
    study.say(
        f"With A = {_text(quadratic)} and c = {_text(linear)}, exp(−xᵀAx − xᵀc) has mean "
        f"{_text(square['mean'])} and covariance {_text(square['covariance'])}.",
        f"The chain has mean {_text(derived['mean'])} and covariance {_text(derived['covariance'])}; simulating "
        f"it gives {_text(measured['mean'])} and {_text(measured['covariance'])}.",
    )
    formula = f"x₂ = {slope:g}x₁ + N(0, {noise_variance:g})"
    figure = _draw_clouds({"p(x) ∝ exp(−xᵀAx − xᵀc)": (completed, sample(completed)), formula: (chain, simulated)})
    caption = f"Completing the square gives the first, and a chain of two draws the second. {_ELLIPSE}"
    study.add_figure(figure, "derived", "Two Gaussians in disguise", caption)
    return study


def _compare_roots(study: Study, target: Gaussian, factor: Matrix, clouds: dict[str, Array], draws: int) -> None:
    covariance, roots = array(target.covariance_matrix), {name: array(target.root(name)) for name in _ROOTS}
    rotations = {name: np.linalg.solve(factor, root) for name, root in roots.items()}
    sampled = {name: array(Gaussian.from_data(cloud).covariance_matrix) for name, cloud in clouds.items()}
    root_error = max(abs(root @ root.T - covariance).max() for root in roots.values())
    rotation_error = max(abs(q @ q.T - np.eye(2)).max() for q in rotations.values())
    study.results |= {"covariance": covariance, "roots": roots, "rotations": rotations, "sample_covariances": sampled}
    study.say(
        f"All four roots give Σ = {_text(covariance)} to within {root_error:.1g}, and the covariances of "
        f"{draws:,} draws by each are within {max(abs(s - covariance).max() for s in sampled.values()):.2g} of it.",
        f"Each root is A times a matrix Q, for which QQᵀ is the identity to within {rotation_error:.1g}.",
    )

    figure, grid = panels(len(roots), across=2, size=(4.4, 3))
    for axes, (name, root) in zip(grid, roots.items(), strict=True):
        _cloud(axes, target, clouds[name], _ROOTS[name])
        axes.quiver(
            [0, 0], [0, 0], *root, color=HELD_OUT, angles="xy", scale_units="xy", scale=0.5, width=0.008, zorder=3
        )
        axes.set_adjustable("box")
    share_limits(grid)
    caption = "The arrows are twice the columns of each root. They differ, and the distribution does not."
    study.add_figure(figure, "roots", "Four square roots of one covariance", caption)


def _collapse(study: Study, white: Gaussian, z: Array, values: list[float]) -> None:
    families = {
        "[[1, 1], [1, a]]": [white.affine([[1, 1], [1, a]]) for a in values],
        "[[1, 0], [a, 1 − a]]": [white.affine([[1, 0], [a, 1 - a]]) for a in values],
    }
    first, second = ([float(each.root("cholesky").det() ** 2) for each in family] for family in families.values())
    study.results["collapse"] = {"a": values, "first_determinant": first, "second_determinant": second}
    determinants = in_words(np.round(second, 12), ".3g")
    study.say(f"For A = [[1, 0], [a, 1 − a]] at a = {in_words(values, 'g')}, det Σ is {determinants}.")

    figure, grid = panels(2 * len(values), across=len(values), size=(2.5, 3))
    cells = iter(grid)
    for name, family in families.items():
        reach = 3.2 * max(float(each.stddev.max()) for each in family)
        for a, gaussian, axes in zip(values, family, cells, strict=False):
            _cloud(axes, gaussian, z @ array(gaussian.root()).T, f"A = {name}\na = {a:g}")
            axes.locator_params(nbins=4, integer=True)
            axes.title.set_fontsize("medium")
            axes.set(adjustable="box", xlim=(-reach, reach), ylim=(-reach, reach))
    caption = "At a = 1 both covariances are singular: they can be sampled, but have no density."
    study.add_figure(figure, "collapse", "Collapse onto a line", caption)


def _moments(gaussian: Gaussian) -> dict[str, Array]:
    return {"mean": array(gaussian.mean), "covariance": array(gaussian.covariance_matrix)}


def _text(values: Any) -> str:
    return f"[{', '.join(map(_text, values))}]" if np.ndim(values) else f"{values:.3g}"


def _cloud(axes: Axes, gaussian: Gaussian, draws: Array, title: str) -> None:
    axes.plot(*draws[:_SHOWN].T, ".", color=MODEL, markersize=3, alpha=0.4)
    axes.plot(*array(gaussian.ellipse()).T, color=DATA, linewidth=1)
    axes.set(xlabel="x₁", ylabel="x₂", title=title)
    axes.set_aspect("equal", adjustable="datalim")


def _draw_clouds(clouds: dict[str, tuple[Gaussian, Array]]) -> Figure:
    figure, row = panels(len(clouds), across=2, size=(4.4, 4))
    for axes, (title, (gaussian, draws)) in zip(row, clouds.items(), strict=True):
        _cloud(axes, gaussian, draws, title)
        ends = array(gaussian.ellipse(points=5))  # a quarter turn apart, from the end of the longest axis
        for pair in (ends[[0, 2]], ends[[1, 3]]):
            axes.plot(*pair.T, color=HELD_OUT)
    return figure
