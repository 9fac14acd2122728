"""Murray and Ghahramani's four models of the labelings of a 3 × 3 grid."""

import warnings
from typing import Annotated

import numpy as np

from torchmlpr import FitWarning, OccamEvidence, Trainer, plots
from torchmlpr.core.text import in_words
from torchmlpr.evidence import Labelings, grid_inputs, grid_models
from torchmlpr.plots.style import COLOURS, array, panels
from torchmlpr.studies.axes import plain_log_ticks
from torchmlpr.studies.outcome import Array, Study
from torchmlpr.studies.settings import Between, Rising, Seed

_VARIANCE = Between(1e-2, 2e3)


def run(
    *,
    seed: Seed,
    prior_variance: Annotated[float, _VARIANCE],
    other_variances: Annotated[list[float], Rising(_VARIANCE, 3)],
    correlation: Annotated[float, Between(-0.45, 0.99)],
    prior_mean: Annotated[float, Between(-20.0, 20.0)],
    draws: Annotated[list[int], Rising(Between(100, 10**7))],
) -> Study:
    study = Study(
        "A data set is one of the 512 ways to label a 3 × 3 grid by ±1. M0 gives each the same probability. The others "
        "are logistic, with the logits w₁x₁ (M1), w₁x₁ + w₂x₂ (M2) and w₁x₁ + w₂x₂ + w₃ (M3), and each weight has the "
        f"prior N(0, {prior_variance:g}). A model's evidence is its likelihood, averaged over that prior."
    )
    main, narrow = _evidence(prior_variance), other_variances[0]
    covariance = prior_variance * (correlation + (1 - correlation) * np.eye(3))
    others = {f"variance {variance:g}": _evidence(variance) for variance in other_variances}
    others[f"variance {prior_variance:g}, correlation {correlation:g}"] = _evidence(covariance)
    for variance in (prior_variance, narrow):
        others[f"variance {variance:g}, mean {prior_mean:g}"] = _evidence(variance, prior_mean)
    with warnings.catch_warnings(action="ignore", category=FitWarning):  # poor estimates are the subject here
        sampled = _sampling_errors(main, prior_variance, draws, seed)
        single = _single_errors(main, prior_variance, seed)
    table, shared = main.table(), [len(main.most_probable(name)) for name in main.names]
    study.results = {
        **_summary(main),
        "groups": len(main.groups),
        "sets_sharing_largest": shared,
        "other_priors": {name: _summary(each) for name, each in others.items()},
        "draws": draws,
        "largest_error": sampled | single,
    }
    study.say(
        f"{in_words(main.names)} win {in_words(table.wins)} of the 512 data sets, which fall into "
        f"{len(main.groups)} groups of equal evidence. The evidences of each model add up to "
        f"{in_words(table.total, '.4f')}.",
        f"The largest evidences of M1, M2 and M3 are {in_words(table.largest[1:], '.5g')}, shared by "
        f"{in_words(shared[1:])} data sets. The smallest are {in_words(table.smallest[1:], '.3g')}.",
        f"With {draws[-1]:,} draws, plain Monte Carlo is off by up to {sampled['plain Monte Carlo'][-1]:.2g} nats, "
        f"and importance sampling by {sampled['importance sampling'][-1]:.2g}. One data set at a time, the default "
        f"estimator is off by up to {single['trained proposal']:.2g}, and Laplace's by {single['Laplace']:.2g}.",
    )
    _draw_evidences(study, main, others)
    _draw_errors(study, draws, sampled, single)
    return study


def _evidence(variance: float | Array, mean: float = 0.0) -> Labelings:
    return OccamEvidence(grid_models(variance, prior_mean=mean)).over_labelings(grid_inputs())


def _summary(result: Labelings) -> dict[str, Array]:
    table = result.table()
    return {name: table[name].to_numpy() for name in ("wins", "largest", "smallest", "total")}


def _sampling_errors(exact: Labelings, variance: float, draws: list[int], seed: int) -> dict[str, list[float]]:
    occam, errors = OccamEvidence({"M3": grid_models(variance)["M3"]}), {}
    for label, method in (("plain Monte Carlo", "monte_carlo"), ("importance sampling", "importance")):
        found = (occam.over_labelings(exact.x, method=method, draws=count, seed=seed) for count in draws)
        errors[label] = [(each.log_evidence - exact.log_evidence[3]).abs().max().item() for each in found]
    return errors


def _single_errors(exact: Labelings, variance: float, seed: int) -> dict[str, float]:
    """The largest error of each estimator that fits one data set at a time, over M3's distinct evidences."""
    truth, errors = array(exact.log_evidence[3]), {}
    _, chosen = np.unique(truth.round(6), return_index=True)
    for label, method in (("trained proposal", "auto"), ("Laplace", "laplace")):
        occam, trainer = OccamEvidence({"M3": grid_models(variance)["M3"]}, method=method), Trainer(seed=seed)
        found = [occam.fit(exact.x, y, trainer=trainer).table().log_evidence["M3"] for y in exact.labelings[chosen]]
        errors[label] = float(abs(found - truth[chosen]).max())
    return errors


def _draw_evidences(study: Study, main: Labelings, others: dict[str, Labelings]) -> None:
    caption = (
        "Each curve has an area of 1, so a model that favours some data sets must starve others. Data sets of "
        "equal evidence stand together, ordered by the rule of Murray and Ghahramani (2005)."
    )
    figure = plots.evidence_over_labelings(main)
    study.add_figure(figure, "evidence", "Each model's evidence for every data set", caption)
    caption = (
        "Each row shows one model's favourites. M1 and M2 can only draw a boundary through the centre. M3 can "
        "also move it off the grid, and so bets most on equal labels."
    )
    study.add_figure(plots.boards(main), "most_probable", "The most probable data sets", caption)
    caption = "M0 gives every data set the same. For the others, no weights come close to separating these."
    study.add_figure(plots.boards(main, least=True), "least_probable", "The least probable data sets", caption)
    caption = "The prior is part of the model. Each panel shows the first quarter of its own order."
    study.add_figure(plots.evidence_over_labelings(others), "priors", "Other priors", caption)


def _draw_errors(study: Study, draws: list[int], sampled: dict[str, list[float]], single: dict[str, float]) -> None:
    figure, (axes,) = panels()
    for (label, errors), colour, marker in zip(sampled.items(), COLOURS, "os", strict=False):
        axes.loglog(draws, errors, marker=marker, color=colour, label=f"{label}, one set of draws for all")
    for (label, error), colour, style in zip(single.items(), COLOURS[2:], ("--", ":"), strict=False):
        axes.axhline(error, color=colour, linestyle=style, label=f"{label}, fitted to each data set")
    axes.set(xlabel="draws", ylabel="largest error in log evidence (nats)")
    plain_log_ticks(axes.yaxis)
    axes.legend(frameon=False)
    caption = (
        "The worst error among M3's 512 evidences, against quadrature. Draws from the prior seldom land "
        "where the unlikely data sets have their mass."
    )
    study.add_figure(figure, "errors", "The estimators' errors", caption)
