"""Each row's prediction from its nearest other rows, over and over while the noise changes."""

import torch

from torchmlpr.core.linalg import stacked_cholesky
from torchmlpr.inference.order import shuffled
from torchmlpr.inference.problem import Moments, Problem
from torchmlpr.inference.tiles import block_tiles
from torchmlpr.inference.vecchia.neighbours import Neighbours


class LeftOut:
    """The neighbours are found once. Calls take problems of one output with the same kernel and rows."""

    def __init__(self, problem: Problem, neighbours: int) -> None:
        order, self._rows = shuffled(problem.x), problem.embed()
        ordered, places = self._rows[order], torch.arange(len(order), device=order.device)
        count = min(neighbours, len(order) - 1)
        near = Neighbours(ordered).of(ordered, count, without=places) if count else order.new_zeros(1, 0)
        self._blocks = torch.cat([order[near][order.argsort()], places[:, None]], dim=1)

    def __call__(self, problem: Problem) -> Moments:
        """With the row itself last in its block, the factor's last row holds the prediction's weights and deviation."""
        diagonal, y, parts = problem.diagonals(self._rows)[:, 0], problem.targets, []
        for tile in block_tiles(len(y), self._blocks.shape[1], self._rows.features):
            stacks = self._rows[block := self._blocks[tile]]
            lower = stacked_cholesky(stacks.cross(stacks).diagonal_scatter(diagonal[block], dim1=1, dim2=2))[0]
            whitened = torch.linalg.solve_triangular(lower, y[block], upper=False)
            parts.append(torch.cat([(lower[:, -1:, :-1] @ whitened[:, :-1])[:, 0], lower[:, -1, -1:].square()], dim=1))
        return Moments(*torch.cat(parts).split(1, dim=1))
