"""Ways to the log of ∫ likelihood × prior. Each takes an integrand, and the number of draws or None."""

import math
from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from torchmlpr.core.errors import InputError
from torchmlpr.core.progress import working
from torchmlpr.evidence.estimate import LogEvidence, WeightedDraws
from torchmlpr.evidence.integrand import Integrand
from torchmlpr.evidence.proposal import Proposal, effective_draws
from torchmlpr.evidence.tempering import sequential
from torchmlpr.models.laplace import Mode

MOST_QUADRATURE_DIMENSIONS = 3
_BATCH = 2**14
_TRAINING_ROUNDS = 8
_WELL_TRAINED = 0.3  # the share of draws that is effective
_TOLERABLE = 0.1  # nats, for the error of quadrature and Laplace's approximation in one direction
_USABLE_ERROR = 0.25
_PRIOR_REACH = 6.0  # deviations


def monte_carlo(integrand: Integrand, draws: int | None) -> LogEvidence:
    """The mean likelihood of draws from the prior."""
    tally, total = WeightedDraws(), draws or integrand.draws
    with working("sampling", total, unit="draw") as work:
        while tally.count < total:
            size = min(max(tally.count, 256), _BATCH, total - tally.count)
            tally.add(integrand.counted_likelihood(integrand.sample_prior(size), work))
    return tally.estimate("monte_carlo")


def _trained_proposal(integrand: Integrand) -> Proposal:
    """Each round trains on all draws so far, weighted as draws from the mixture of all proposals so far."""
    proposals, size = [Proposal.at_modes(integrand)], max(integrand.draws // 16, 256)
    rounds: list[tuple[Tensor, Tensor, Tensor]] = []
    with working("training the proposal", _TRAINING_ROUNDS * size, unit="draw", at_most=True) as work:
        for _ in range(_TRAINING_ROUNDS):
            u = proposals[-1].sample(size)
            rounds.append((u, prior := integrand.log_prior(u), joint := integrand.counted_likelihood(u, work) + prior))
            good = effective_draws(joint - proposals[-1].log_prob(u, prior)) >= _WELL_TRAINED * size
            u, prior, joint = map(torch.cat, zip(*rounds, strict=True))
            if not joint.isfinite().any():
                break
            mixture = torch.stack([proposal.log_prob(u, prior) for proposal in proposals]).logsumexp(0)
            latest = proposals[-1]
            if not good and len(rounds) > 1:  # training alone has not sufficed
                latest = latest.reaching(u[(joint - latest.log_prob(u, prior)).nan_to_num(-math.inf).argmax()])
            proposals.append(latest.trained(u, joint - mixture))
            if good:
                break
    return proposals[-1]


def importance(integrand: Integrand, draws: int | None, proposal: Proposal | None = None) -> LogEvidence:
    """The mean of likelihood × prior / proposal, over draws that played no part in training the proposal."""
    proposal, tally, total = proposal or _trained_proposal(integrand), WeightedDraws(), draws or integrand.draws
    with working("sampling", total, unit="draw", at_most=draws is None) as work:
        while tally.count < total:
            u = proposal.sample(min(max(total // 16, 256), _BATCH, total - tally.count))
            prior = integrand.log_prior(u)
            tally.add(integrand.counted_likelihood(u, work) + prior - proposal.log_prob(u, prior))
            if draws is None and tally.count >= total // 4 and tally.standard_error < integrand.precision:
                break
    return tally.estimate("importance")


def automatic(integrand: Integrand, draws: int | None) -> LogEvidence:
    """Importance sampling and, if that is in doubt, tempering."""
    proposal = _trained_proposal(integrand)
    first = importance(integrand, draws, proposal)
    if not first.doubt:
        return first
    # A proposal that is far off may have settled on one mode of several, which the prior has not.
    second = sequential(integrand, None, proposal if first.standard_error < _USABLE_ERROR else None)
    ((spent, value, error),) = second.running
    return replace(second, running=(*first.running, (first.running[-1][0] + spent, value, error)))


def laplace(integrand: Integrand, draws: int | None) -> LogEvidence:
    """A Gaussian at each mode. It has no standard error, but is checked two deviations out along each axis."""
    if not integrand.modes:
        raise InputError("Laplace's approximation needs a likelihood that autograd can differentiate.")
    modes = [Mode.at(mode.location, integrand.hessian(mode.location), mode.log_joint) for mode in integrand.modes]
    masses = torch.tensor([mode.log_mass for mode in modes], dtype=torch.float64)
    main = modes[int(masses.argmax())]
    falls = main.log_joint - integrand.log_joint(main.location + 2 * torch.cat([main.root.T, -main.root.T]))
    widths = (2 / falls.clamp_min(1e-6)).sqrt().view(2, -1).mean(0)  # in units of those assumed
    doubt = "the posterior is far from Gaussian" * bool(widths.log().abs().max() > _TOLERABLE)
    return LogEvidence(masses.logsumexp(0).item(), math.nan, "laplace", doubt)


def quadrature(integrand: Integrand, draws: int | None) -> LogEvidence:
    """The trapezoid rule, on grids that are refined until they agree. The error is the last change."""
    if integrand.dimension > MOST_QUADRATURE_DIMENSIONS:
        raise InputError(
            f"Quadrature takes up to {MOST_QUADRATURE_DIMENSIONS} parameters, and this model has "
            f'{integrand.dimension}. Hold some with fix(), or use method="auto".'
        )
    proposal, running, points, changes = Proposal.at_modes(integrand), list[tuple[int, float, float]](), 11, [math.inf]
    most = max(draws or integrand.draws * (64 if integrand.draws >= Integrand.draws else 20), 15**integrand.dimension)
    while points**integrand.dimension <= most and max(changes[-2:]) > integrand.precision / 10:
        parts = [_around(integrand, proposal, index, points) for index in range(len(proposal.roots))]
        value = torch.stack(parts).logsumexp(0).item()
        changes.append(abs(value - running[-1][1]) if running else math.inf)
        running.append((len(parts) * points**integrand.dimension, value, changes[-1]))
        points = int(1.4 * points)
    doubt = "" if changes[-1] < _TOLERABLE else "its finest grids still disagree"
    return LogEvidence(running[-1][1], changes[-1], "quadrature", doubt, tuple(running[1:]))


def _around(integrand: Integrand, proposal: Proposal, index: int, points: int) -> Tensor:
    """One mode's share of the integral. The grid is even in s, with u = mode + root · sinh(s), to reach the tails."""
    location, root = proposal.locations[index], proposal.roots[index]
    reaches = ((_PRIOR_REACH + location.abs().max()) / root.norm(dim=0)).clamp(_PRIOR_REACH, 1e3).asinh()
    axes = [torch.linspace(-reach, reach, points, dtype=torch.float64) for reach in reaches.tolist()]
    totals, size = [], points ** len(axes)
    with working(f"grid of {points} points a side", size, unit="node") as work:
        for start in range(0, size, _BATCH):
            places = torch.arange(start, min(start + _BATCH, size))
            s = torch.stack([axis[places // points**power % points] for power, axis in enumerate(axes)], dim=1)
            u = location + s.sinh() @ root.T
            share = proposal.log_components(u).log_softmax(0)[index]
            joint = integrand.counted_likelihood(u, work) + integrand.log_prior(u)
            totals.append((joint + share + s.cosh().log().sum(1)).logsumexp(0))
    return torch.stack(totals).logsumexp(0) + (root.diagonal() * 2 * reaches / (points - 1)).log().sum()


ESTIMATORS: dict[str, Callable[[Integrand, int | None], LogEvidence]] = {
    "auto": automatic,
    "importance": importance,
    "smc": sequential,
    "monte_carlo": monte_carlo,
    "quadrature": quadrature,
    "laplace": laplace,
}


@torch.no_grad()
def estimate(integrand: Integrand, method: str, draws: int | None) -> tuple[LogEvidence, float]:
    """The log evidence, and the log likelihood at the posterior's mode."""
    if not integrand.dimension:
        value = integrand.log_likelihood(integrand.sample_prior(1)).item()
        return LogEvidence(value, 0.0, "closed form"), value
    found = ESTIMATORS[method](integrand, draws)
    if integrand.modes:
        return found, integrand.log_likelihood(integrand.modes[0].location[None]).item()
    u = _trained_proposal(integrand).sample(integrand.draws // 16)
    return found, integrand.log_likelihood(u[integrand.log_joint(u).argmax()][None]).item()
