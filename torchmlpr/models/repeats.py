"""Rows repeated in both x and y.

A copy looks like a second measurement that agreed perfectly, so copies can drive the learned noise to zero.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from torchmlpr.core.errors import Note, counted
from torchmlpr.models.observations import Observations

_SUSPECT_SHARE = 2 / 3  # of repeated inputs whose targets all agree; the others are real replicates, which pin the noise
_TRIAL_ROWS = 400
_COLLAPSE = 0.5  # the noise variance with the copies, as a share of that without

# Fits the first rows, goes on to the second, and returns the noise variance after each.
NoiseTrial = Callable[[Observations, Observations], tuple[float, float]]


def settle_repeats(data: Observations, policy: str, trial: NoiseTrial | None) -> tuple[Observations, tuple[Note, ...]]:
    """The rows to use under a `repeats` policy. `trial` is None where the noise is not being learned."""
    group, first = _groups(torch.cat([data.x, data.y, data.y_variance], dim=1))
    if len(first) == len(group):
        return data, ()
    found = f"{counted(len(group) - len(first), 'row')} of {len(group):,} repeated an earlier one in both x and y"
    if policy == "drop":
        return data.take(first), (Note("repeats", f"{found}; dropped."),)
    if policy == "auto" and trial is not None and _are_copies(data, first):
        chosen = first[torch.linspace(0, len(first) - 1, min(len(first), _TRIAL_ROWS)).round().long()]
        without, with_copies = trial(data.take(chosen), data.take(torch.isin(group, group[chosen])))
        if with_copies < _COLLAPSE * without:
            message = (
                f"{found}; dropped, because they would drive the learned noise towards zero. "
                'If they are separate measurements, set repeats="keep".'
            )
            return data.take(first), (Note("repeats", message, worrying=True),)
    return data, (Note("repeats", f"{found}; kept."),)


def _groups(rows: Tensor) -> tuple[Tensor, Tensor]:
    """A label for each row that equal rows share, and the position of each label's first row, in order."""
    _, first, group = np.unique(rows.cpu().numpy(), axis=0, return_index=True, return_inverse=True)
    return torch.from_numpy(group.ravel()).to(rows.device), torch.from_numpy(np.sort(first)).to(rows.device)


def _are_copies(data: Observations, first: Tensor) -> bool:
    place = _groups(data.x)[0]
    repeated, targets = place.bincount() > 1, place[first].bincount()
    return bool((targets[repeated] == 1).double().mean() > _SUSPECT_SHARE)
