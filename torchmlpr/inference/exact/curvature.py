"""The average-information matrix: a stand-in for the exact loss's Hessian that costs O(n²) per parameter.

    H = ½ VᵀC⁻¹V + JᵀC⁻¹J,    where column i of V is (∂C/∂θᵢ)α and column i of J is ∂mean/∂θᵢ.

Its first term is the mean of the observed and the expected information, without their O(n³) traces
(Gilmour, Thompson and Cullis, 1995). It is never indefinite.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from torchmlpr.core.derivatives import pull_back, tangents
from torchmlpr.core.linalg import whiten
from torchmlpr.inference.exact.likelihood import Factorised
from torchmlpr.inference.problem import Problem
from torchmlpr.inference.tiles import upper_tiles
from torchmlpr.kernels.base import Embedded
from torchmlpr.kernels.stationary import Stationary


class _Columns:
    """An (n, p) table for each entry of each parameter, starting at zero."""

    def __init__(self, parameters: Sequence[Tensor], like: Tensor) -> None:
        sizes = [parameter.numel() for parameter in parameters]
        self.all = like.new_zeros(sum(sizes), *like.shape)
        self._of = dict(zip(map(id, parameters), self.all.split(sizes), strict=True))

    def __getitem__(self, parameter: Tensor) -> Tensor:
        return self._of[id(parameter)]


def _information(upper: Tensor, v: Tensor, j: Tensor) -> Tensor:
    """½ VᵀC⁻¹V + JᵀC⁻¹J, summed over outputs. Only the few columns of J that are not zero are solved for."""
    used = j.flatten(1).any(1).nonzero()[:, 0]
    both = torch.cat([v, j[used]])
    whitened = whiten(upper, both.permute(1, 2, 0).flatten(1)).reshape(-1, len(both))
    gram, count = whitened.T @ whitened, len(v)
    return (0.5 * gram[:count, :count]).index_put_((used[:, None], used), gram[count:, count:], accumulate=True)


@torch.enable_grad()
def average_information(
    problem: Problem,
    rows: Embedded,
    diagonals: Tensor,
    groups: Sequence[Factorised],
    parameters: Sequence[Tensor],
) -> Tensor:
    """H for the parameters, given each group's factorisation and the graphs of what went into it."""
    blocks = []
    for index, (group, outputs) in enumerate(zip(groups, problem.groups, strict=True)):
        if group.upper is None:
            raise RuntimeError("The curvature must be asked for before backward(), which uses up the factorisation.")
        scale, residual = problem.scale[outputs], problem.residual[:, outputs]
        v, j = _Columns(parameters, group.alpha), _Columns(parameters, group.alpha)
        _add_off_diagonal(v, group, rows, parameters)
        for parameter, entry, tangent in tangents(diagonals[:, index], parameters):
            v[parameter][entry] += tangent[:, None] * group.alpha
        for parameter, entry, tangent in tangents(scale.log(), parameters):  # C grows as scale², and Cα = y
            v[parameter][entry] += 2 * tangent * (residual / scale).detach()
        for parameter, entry, tangent in tangents(residual, parameters):
            j[parameter][entry] += tangent / scale.detach()
        blocks.append(_information(group.upper, v.all, j.all))
    return torch.stack(blocks).sum(0)


def _add_off_diagonal(v: _Columns, group: Factorised, rows: Embedded, parameters: Sequence[Tensor]) -> None:
    """Add (∂K/∂θᵢ)α without K's diagonal.

    Most parameters take one pass over the tiles each. All lengthscales of a stationary leaf share one: with
    features z and G = ∂K/∂r², the column for log lengthscale d is −2 Σⱼ Gᵢⱼ αⱼ (zᵢd − zⱼd)², and expanding
    the square leaves only the product of G with [α, αz, αz²].
    """
    asked, features, alpha = set(map(id, parameters)), rows.features, group.alpha
    scaled = {
        position: leaf
        for position, leaf in enumerate(rows.leaves)
        if isinstance(leaf, Stationary) and id(leaf.log_lengthscale) in asked and features[position].numel()
    }
    own = set(map(id, rows.kernel.parameters())) - {id(leaf.log_lengthscale) for leaf in scaled.values()}
    others = [parameter for parameter in parameters if id(parameter) in own]
    powers = [_powers(leaf.detach(), alpha) if position in scaled else alpha for position, leaf in enumerate(features)]
    if group.smooth and set(map(id, others)) <= {id(term.leaf.log_variance) for term in group.smooth}:
        products = {}
        for position, term in enumerate(group.smooth):
            products[position], values = term.times(powers[position], alpha.shape[1])
            if id(term.leaf.log_variance) in asked:
                v[term.leaf.log_variance].add_(values)
    else:
        products = _by_autograd(v, group, rows, others, {position: powers[position] for position in scaled})
    for position, leaf in scaled.items():
        z = features[position].detach().T[:, :, None]
        plain, linear, square = (
            products[position].reshape(len(alpha), -1, alpha.shape[1]).transpose(0, 1).split([1, len(z), len(z)])
        )
        owners = torch.tensor(leaf._lengthscale_owners(), device=alpha.device)
        v[leaf.log_lengthscale].index_add_(0, owners, z.square() * plain - 2 * z * linear + square, alpha=-2)


def _by_autograd(
    v: _Columns, group: Factorised, rows: Embedded, others: Sequence[Tensor], powers: dict[int, Tensor]
) -> dict[int, Tensor]:
    """Add the columns of the `others`, and return the product of G with the powers of each leaf that has them."""
    products = {position: torch.zeros_like(each) for position, each in powers.items()}
    for tile in upper_tiles(group.alpha, leaves=group.leaves):
        values = rows.combined(tables := Embedded.tables(*tile.split(rows)))
        slopes = pull_back(values, values.new_ones(()).expand_as(values), [tables[position] for position in powers])
        for position, slope in zip(powers, slopes, strict=True):
            if slope is not None:
                tile.add_product_(products[position].T, tile.above_diagonal_(slope.contiguous()), powers[position].T)
        for parameter, entry, tangent in tangents(values, others):
            tile.add_product_(v[parameter][entry].T, tile.above_diagonal_(tangent.contiguous()), group.alpha.T)
    return products


def _powers(z: Tensor, alpha: Tensor) -> Tensor:
    return (torch.cat([z.new_ones(len(z), 1), z, z.square()], dim=1)[:, :, None] * alpha[:, None, :]).flatten(1)
