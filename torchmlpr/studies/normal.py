"""Draws from a normal distribution against its density, before and after a shift and a scaling."""

from typing import Annotated, Any

import numpy as np
import torch

from torchmlpr import Gaussian
from torchmlpr.plots.style import DATA, HELD_OUT, MODEL, array, panels
from torchmlpr.studies.outcome import Array, Study
from torchmlpr.studies.settings import Between, Number, Positive, Seed

_REACH = 4  # of a histogram, in standard deviations


def run(
    *,
    seed: Seed,
    draws: Annotated[int, Between(100, 20_000_000)],
    bins: Annotated[int, Between(5, 1_000)],
    shift: Number,
    scale: Positive,
) -> Study:
    study = Study(f"Draws of z ~ N(0, 1) are counted in {bins} bins, and so are those of {shift:g} + {scale:g}z.")
    standard = Gaussian(0.0, 1.0)
    z = array(standard.sample((draws,), generator=torch.Generator().manual_seed(seed)))[:, 0]
    before = _histogram(z, standard, bins)
    after = _histogram(shift + scale * z, standard.affine(scale, shift=shift), bins)
    width, centres, counts, expected = (before[name] for name in ("width", "centres", "counts", "expected"))
    peak = expected.argmax()
    study.results = {"standard": before, "moved": after}
    study.say(
        f"Of {draws:,} draws, {before['within_one']:.1%} lie within one standard deviation of the mean and "
        f"{before['within_two']:.1%} within two.",
        f"The bin of width {width:.3g} at {centres[peak]:.3g} holds {counts[peak]:,} draws, where p(z)δN is "
        f"{expected[peak]:,.0f}.",
        f"Scaled by {scale:g} and shifted by {shift:g}, the draws have mean {after['mean']:.4g} and variance "
        f"{after['variance']:.4g}.",
    )

    figure, (bars, misses) = panels(2, across=2, size=(4.8, 3.8))
    bars.bar(centres, counts, width, color=MODEL, alpha=0.5, edgecolor="white", linewidth=0.4, label="draws")
    bars.plot(centres, expected, color=DATA, label="p(z)δN")
    bars.set(xlabel="z", ylabel="draws in the bin")
    misses.axhspan(-2, 2, color=DATA, alpha=0.1, linewidth=0, label="where 95% of bins should lie")
    misses.plot(centres, (counts - expected) / np.sqrt(expected), ".", color=MODEL)
    misses.set(xlabel="z", ylabel="(count − expected) / √expected")
    caption = "Of N draws, a bin of width δ at z holds about p(z)δN. Chance moves a count by about its square root."
    study.add_figure(figure, "histogram", "Counts against the density", caption)

    figure, (axes,) = panels(size=(8, 3.8))
    for each, colour, label, density in (
        (before, MODEL, "draws of z", "N(0, 1)"),
        (after, HELD_OUT, f"draws of {shift:g} + {scale:g}z", f"N({shift:g}, {scale**2:g})"),
    ):
        area = each["width"] * draws
        axes.bar(each["centres"], each["counts"] / area, each["width"], color=colour, alpha=0.4, label=label)
        axes.plot(each["centres"], each["expected"] / area, color=colour, label=density)
    axes.set(xlabel="value", ylabel="density")
    axes.legend()
    caption = "Widening the density lowers it by the same factor, so that its area stays 1."
    study.add_figure(figure, "moved", "Shifting and scaling", caption)
    return study


def _histogram(values: Array, distribution: Gaussian, bins: int) -> dict[str, Any]:
    mean, deviation = float(distribution.mean), float(distribution.stddev)
    counts, edges = np.histogram(values, bins, (mean - _REACH * deviation, mean + _REACH * deviation))
    centres, width = (edges[1:] + edges[:-1]) / 2, edges[1] - edges[0]
    return {
        "mean": values.mean(),
        "variance": values.var(),
        "within_one": np.mean(abs(values - mean) < deviation),
        "within_two": np.mean(abs(values - mean) < 2 * deviation),
        "width": width,
        "centres": centres,
        "counts": counts,
        "expected": array(distribution.log_prob(centres[:, None]).exp()) * width * len(values),
    }
