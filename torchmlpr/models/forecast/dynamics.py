"""The prior of the state: how each of its entries starts and moves, given the hyperparameters.

An entry with a timescale T is an autoregression, whose covariance is its variance times exp(−Δ / T). Two terms are made
of several entries that share their shocks, so that some `stationary` values below are negative:

- A slope that is such an autoregression, with variance v, integrates to a random walk of 2vT for each step, less an
  autoregression of variance vT². The walk joins the level's. A long series has a slow one as well.
- The medium-term swings are smooth. They are one autoregression less a quicker one.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from torchmlpr.inference.state_space import State
from torchmlpr.models.forecast.design import Design, Piece


class Dynamics(NamedTuple):
    """The first four are those of a `StateSpace`."""

    start: State
    stationary: Tensor
    rates: Tensor
    groups: Tensor
    walk: Tensor  # (series, draws, 1): what the slopes add to the level's variance in a step


def dynamics_of(
    design: Design, own: dict[str, Tensor], level_variance: Tensor, mean: Tensor, growth: float
) -> Dynamics:
    """`own` has the hyperparameters as (series, draws, 1). The line starts at `growth` standard deviations."""
    moving = [each for each in design.pieces if each.timescale]
    timescales = [own[str(each.timescale)] * (each.season.period if each.season else 1) for each in moving]
    rates = torch.cat([0 * timescales[0], *(1 / each for each in timescales)], dim=-1)
    groups = design.by_entry([moving.index(each) + 1 if each.timescale else 0 for each in design.pieces], mean)
    variances = torch.cat([_variances(each, own) for each in design.pieces], dim=-1)
    stationary, start = variances * (groups > 0), (variances * (groups == 0)).diag_embed()

    slopes = slice(1, line := design.place("line"))
    reaches = variances[..., slopes] / rates[..., slopes].square()
    stationary[..., 0], stationary[..., slopes] = -2 * reaches.sum(-1), -reaches
    start[..., 0, 0] = reaches.sum(-1) + level_variance
    start[..., 0, slopes] = start[..., slopes, 0] = reaches
    mean[..., line] = growth * variances[..., line].sqrt()
    walk = 2 * (reaches * rates[..., slopes]).sum(-1, keepdim=True)

    if "medium_term" in own:
        medium = design.place("medium_term")
        ratio, quick = (own["medium_term_rise"] / own["medium_term_timescale"])[..., 0], medium + 1
        stationary[..., medium], stationary[..., quick] = (variances[..., quick] * each for each in (1 + ratio, -ratio))
        rates = rates + rates[..., groups[[medium]]] * (
            torch.arange(rates.shape[-1], device=rates.device) == groups[quick]
        )
    return Dynamics(
        State(mean[..., None], start), stationary, rates, torch.eye(rates.shape[-1]).to(rates)[:, groups], walk
    )


def _variances(piece: Piece, own: dict[str, Tensor]) -> Tensor:
    """(series, draws, its entries). A season's variance is spread over its harmonics."""
    if piece.season is None:
        return own[piece.name].expand(-1, -1, piece.width) / (piece.width if piece.name == "covariate" else 1)
    harmonics = own[piece.name].new_tensor(piece.season.harmonics[: piece.width // 2])
    shares = (-own[f"smoothness[{piece.season.name}]"] * harmonics.log()).softmax(-1)
    return own[piece.name] * shares.repeat(1, 1, 2)
