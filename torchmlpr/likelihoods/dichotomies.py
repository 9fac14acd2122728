"""A choice among K classes, as K − 1 choices between two sets of them: nested dichotomies (Frank and Kramer, 2004).

Each choice has a function of its own and concerns only the rows of its classes. The functions are then independent
given the data, which those of a softmax are not, so each is solved alone and nothing is lost by that.
"""

import torch
from torch import Tensor

from torchmlpr.core.labels import ClassPrediction
from torchmlpr.core.prediction import NormalPrediction
from torchmlpr.core.text import listing
from torchmlpr.likelihoods.bernoulli import Bernoulli


class Dichotomies(Bernoulli):
    """`_signs` (K, K − 1) has the side of each choice that a class is on, or 0. The first choice divides them all."""

    _signs: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("_signs", torch.zeros(0, 0, dtype=torch.float64))

    def _arrange(self, x: Tensor, places: Tensor) -> None:
        """Classes whose means lie close together are parted last, by Ward's clustering."""
        assert self.classes is not None
        members = torch.nn.functional.one_hot(places.long(), len(self.classes)).to(x)
        sizes = members.sum(0).clamp_min(1)
        groups = list(zip(torch.eye(len(sizes)).to(x), members.T @ x / sizes[:, None], sizes, strict=True))
        choices = []
        while len(groups) > 1:
            _, centres, sizes = map(torch.stack, zip(*groups, strict=True))
            costs = torch.cdist(centres, centres).square() / (1 / sizes + 1 / sizes[:, None])
            first, second = sorted(divmod(int(costs.fill_diagonal_(torch.inf).argmin()), len(groups)))
            (a, centre_a, size_a), (b, centre_b, size_b) = groups[first], groups.pop(second)
            groups[first] = a + b, (size_a * centre_a + size_b * centre_b) / (size_a + size_b), size_a + size_b
            choices.append(b - a)
        self._signs = torch.stack(choices[::-1], dim=1).to(self._signs)

    def _modelled(self, y: Tensor) -> Tensor:
        return self._signs[y[:, 0].long()]

    def _counted(self, y: Tensor) -> Tensor | None:
        return y != 0 if y.shape[1] > 1 else None

    def _predict(self, f: NormalPrediction, **given: Tensor) -> ClassPrediction:
        assert self.classes is not None
        sides = self._sides(f).reshape(len(f.mean), self._signs.shape[1], 2)
        log_probs = sides[..., 0] @ (self._signs < 0).to(sides).T + sides[..., 1] @ (self._signs > 0).to(sides).T
        return ClassPrediction(self.classes, log_probs)

    def _function_names(self) -> list[str]:
        """What each function is the log odds of."""

        def side(chosen: Tensor) -> str:
            return listing(label for label, is_in in zip(self.classes or (), chosen.tolist(), strict=True) if is_in)

        return [f"{side(signs > 0)} against {side(signs < 0)}" for signs in self._signs.T]
