"""Checked training rows for a regressor."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from torchmlpr.core.checks import LARGEST, as_matrix, as_tensor, require_finite
from torchmlpr.core.errors import InputError
from torchmlpr.core.text import counted
from torchmlpr.data.columns import Columns


@dataclass(frozen=True)
class Observations:
    columns: Columns
    x: Tensor  # (n, d)
    y: Tensor  # (n, p)
    y_variance: Tensor  # (n, 1) or (n, p), zero where none was given
    targets: tuple[str, ...]
    flat: bool  # whether y came as (n,)

    @classmethod
    def read(cls, columns: Columns, x: Any, y: Any, y_variance: Any, *, positive: bool) -> "Observations":
        require_same_order(x, y)
        inputs, values = columns.encode(x).detach(), as_tensor(y, "y").detach()
        outputs = as_matrix(values, "y").to(inputs.device)
        if len(inputs) != len(outputs):
            raise InputError(f"x has {counted(len(inputs), 'row')}, but y has {len(outputs):,}.")
        if not inputs.shape[1] or not outputs.shape[1]:
            raise InputError(f"{'y' if inputs.shape[1] else 'x'} has no columns.")
        targets = target_names(y, outputs.shape[1])
        require_finite(outputs, "y", targets)
        if positive and (outputs <= 0).any():
            row, column = (outputs <= 0).nonzero()[0].tolist()
            raise InputError(
                f'target_transform="log" needs positive targets, but row {row} of "{targets[column]}" is '
                f"{outputs[row, column].item():g}."
            )
        known = read_variance(y_variance, *outputs.shape).to(inputs.device)
        return cls(columns, inputs, outputs, known, targets, values.ndim == 1)

    def take(self, rows: Tensor | slice) -> "Observations":
        return replace(self, x=self.x[rows], y=self.y[rows], y_variance=self.y_variance[rows])

    def followed_by(self, more: "Observations") -> "Observations":
        if len(more.targets) != len(self.targets):
            raise InputError(f"y has {counted(len(more.targets), 'column')}, but the model has {len(self.targets)}.")
        by_name = len(set(self.targets)) > 1 and sorted(more.targets) == sorted(self.targets)
        order = [more.targets.index(name) for name in self.targets] if by_name else list(range(len(self.targets)))
        width = max(self.y_variance.shape[1], more.y_variance.shape[1])
        further = more.y_variance if more.y_variance.shape[1] == 1 else more.y_variance[:, order]
        return replace(
            self,
            columns=more.columns,
            x=torch.cat([self.x, more.x.to(self.x)]),
            y=torch.cat([self.y, more.y[:, order].to(self.y)]),
            y_variance=torch.cat([self.y_variance.expand(-1, width), further.to(self.y).expand(-1, width)]),
        )


def require_same_order(x: Any, y: Any) -> None:
    """Rows pair up by position, which a pandas user who has sorted one of the two would not expect."""
    if not hasattr(x, "iloc") or not hasattr(y, "iloc") or len(x) != len(y) or x.index.equals(y.index):
        return
    if x.index.is_unique and x.index.isin(y.index).all():
        raise InputError(
            "x and y have the same row labels in different orders. Pass y.loc[x.index] to pair them by label, or "
            "y.to_numpy() to pair them by position."
        )


def target_names(y: Any, count: int) -> tuple[str, ...]:
    names: Sequence[object] = list(y.columns) if hasattr(y, "columns") else [getattr(y, "name", None)]
    if len(names) == count and None not in names:
        return tuple(map(str, names))
    return ("y",) if count == 1 else tuple(f"y{index}" for index in range(count))


def read_variance(y_variance: Any, rows: int, outputs: int) -> Tensor:
    """Known variances as (n, 1) or (n, p), from None, one number, (n,) or (n, p)."""
    values = as_tensor(0.0 if y_variance is None else y_variance, "y_variance").detach()
    matrix = as_matrix(values.expand(rows) if values.ndim == 0 else values, "y_variance")
    if len(matrix) != rows or matrix.shape[1] not in (1, outputs):
        shapes = f"({rows},)" + (f" or ({rows}, {outputs})" if outputs > 1 else "")
        raise InputError(f"y_variance has shape {tuple(values.shape)}, where one number or {shapes} is needed.")
    require_finite(matrix, "y_variance", largest=LARGEST[torch.float64] ** 2)
    if (matrix < 0).any():
        raise InputError(f"y_variance, row {int((matrix < 0).nonzero()[0, 0])} is negative.")
    return matrix
