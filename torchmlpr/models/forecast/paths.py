"""Joint draws of the future. Each path has its own hyperparameters, and any outliers and shifts of its own."""

import math
from dataclasses import replace

import pandas as pd
import torch
from torch import Tensor

from torchmlpr.core.errors import InputError
from torchmlpr.inference.state_space import drawn, state_after
from torchmlpr.models.forecast.batch import Batch, Table
from torchmlpr.models.forecast.design import series_codes
from torchmlpr.models.forecast.marginals import batches_for, demand_at
from torchmlpr.models.forecast.scales import SPARSE
from torchmlpr.models.forecast.surprises import Rates

_JITTER = 1e-9  # the noise of a draw of f alone


@torch.no_grad()
def paths(table: Table, x: Tensor, count: int) -> Tensor:
    """(count, rows), from PyTorch's global generator."""
    draws = min(table.panel.offsets.shape[1], count)
    shape = draws, math.ceil(count / draws)
    # Rows of different series share a draw if they fall on the same step, but two rows of one series never do.
    keys = torch.stack(
        [table.design.clock.steps(x[:, table.design.time]).round(), series_codes(x, table.design.series).to(x)]
    )
    frame = pd.DataFrame(keys.T.cpu().numpy())
    places = x.new_tensor(frame.groupby([frame[0], frame.groupby([0, 1]).cumcount()]).ngroup().to_numpy()).long()
    common, found = torch.randn(len(places.unique()), *shape).to(x), x.new_empty(len(x), *shape)
    for batch in batches_for(table, x):
        rows = batch.rows[:, batch.first :] - len(table.y)
        if len(early := batch.seen[:, batch.first :].any(1).nonzero()):
            raise InputError(
                f"Paths and totals go on from the end of a series, but the row at position {rows[early[0, 0], 0]} lies "
                "before it. Leave out the rows of the past."
            )
        own, share = torch.randn(*rows.shape, *shape, dtype=x.dtype, device=x.device), table.panel.correlation
        normal = share.sqrt() * common[places[rows.clamp_min(0)]] + (1 - share).sqrt() * own
        found[rows[rows >= 0]] = _values(batch, normal.transpose(1, 2)).transpose(1, 2)[rows >= 0]
    return found.permute(2, 1, 0).flatten(0, 1)[:count]


def _values(batch: Batch, normal: Tensor) -> Tensor:
    """From normal draws of the shape (series, draws of the hyperparameters, new rows, paths for each)."""
    table, parts = batch.table, []
    order = torch.rand_like(batch.draws[..., :1]).argsort(1)[:, : normal.shape[1]]
    draws, size = batch.draws.take_along_dim(order, dim=1), table.at_once(len(normal))
    for values, own in zip(draws.split(size, dim=1), normal.split(size, dim=1), strict=True):
        after = state_after(space := batch.space(values), slice(batch.first))
        noise = torch.full_like(space.noise, _JITTER) if batch.kind == SPARSE else space.noise
        space = replace(space, seen=torch.ones_like(space.seen), noise=noise)
        parts.append(drawn(space, after, slice(batch.first, None), own))
    z = torch.cat(parts, dim=1)
    y = batch.scale(draws).at(slice(None), slice(None), slice(None), None).inverse(z + _surprises(batch, z))
    if batch.kind == SPARSE:
        return demand_at(table, batch.series, y).sample()
    return y.round() if table.design.is_whole else y


def _surprises(batch: Batch, like: Tensor) -> Tensor | float:
    rates = Rates(*batch.table.panel.surprises[batch.series].T[..., None, None, None])
    if not rates.outliers.any() and not rates.shifts.any():
        return 0.0
    gaps = batch.steps.diff(prepend=batch.steps[:, :1])[:, None, batch.first :, None]
    shifts = (torch.poisson((rates.shifts * gaps).expand_as(like)) * rates.shift_variance).sqrt() * torch.randn_like(
        like
    )
    outliers = rates.outlier_mean + rates.outlier_variance.sqrt() * torch.randn_like(like)
    return shifts.cumsum(2) + outliers * (torch.rand_like(like) < rates.outliers)
