"""The labels of a class target, and the prediction that is a choice among them."""

import math
import numbers
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.distributions import constraints

from torchmlpr.core.arrays import without_tensors
from torchmlpr.core.errors import InputError
from torchmlpr.core.prediction import Prediction, draw_shape, index_for
from torchmlpr.core.text import in_words, listing

if TYPE_CHECKING:
    import pandas as pd

Label = bool | int | float | str
Classes = tuple[Label, ...]

_MOST_CLASSES = 100


def _distinct(y: Any, name: str) -> tuple[list[Label], NDArray[np.intp]]:
    """The labels that occur, and each row's place among them."""
    if y is None:
        raise InputError(f"{name} is None, where labels are needed.")
    if hasattr(y, "isna") and (empty := np.asarray(y.isna())).any():
        y = np.where(empty, np.array(None), np.asarray(y, dtype=object))
    try:
        values = np.atleast_1d(np.asarray(y := without_tensors(y)))
    except ValueError as error:
        raise InputError(f"{name} must hold one label for each row: {error}.") from None
    if values.shape[1:] not in ((), (1,)):
        raise InputError(f"{name} must be one column of labels, but has shape {values.shape}.")
    if values.dtype.kind in "biuf":
        found, places = np.unique(values.reshape(-1), return_inverse=True)
        labels = found.tolist()
    else:  # NumPy would turn a list's NaN into the text "nan"
        cells, seen = np.asarray(y, dtype=object).reshape(-1), dict[Any, int]()
        places = np.array([seen.setdefault(cell, len(seen)) for cell in cells.tolist()], dtype=np.intp)
        labels = list(seen)
    for place, label in enumerate(labels):
        if label is None or (isinstance(label, numbers.Real) and not np.isfinite(float(label))):
            raise InputError(f"{name}, row {np.argmax(places == place)} has no label. Fill it in or leave the row out.")
    return [_plain(label) for label in labels], places


def _plain(label: Any) -> Label:
    label = label.item() if isinstance(label, np.generic) else label
    if isinstance(label, float) and label.is_integer():
        return int(label)
    return label if isinstance(label, bool | int | float) else str(label)


def classes_of(y: Any, known: Classes | None = None) -> Classes:
    """The labels in sorted order, or `known` if they will do. A lone label gets its natural partner."""
    labels = sorted(set(_distinct(y, "y")[0]), key=lambda label: (isinstance(label, str), label))
    if known is not None and set(labels) <= set(known):
        return known
    if len(labels) > _MOST_CLASSES or (len(labels) > 2 and any(isinstance(label, float) for label in labels)):
        limit = (
            f"at most {_MOST_CLASSES}" if len(labels) > _MOST_CLASSES else "fractions as labels only if there are two"
        )
        raise InputError(
            f"y has {len(labels):,} different labels ({listing(labels, most=5)}), and a classifier takes {limit}. "
            "Merge some, or leave their rows out; for a number, use a regressor."
        )
    if not labels:
        raise InputError("y has no rows.")
    if len(labels) > 1:
        return tuple(labels)
    (lone,), categories = labels, getattr(getattr(y, "dtype", None), "categories", ())
    if len(categories) == 2:
        return classes_of(categories)
    if isinstance(lone, bool):
        return False, True
    return (0, 1) if lone in (0, 1) else (-1, 1) if lone == -1 else (f"not {lone}", lone)


def read_order(order: Any) -> Classes | None:
    """Classes that the user has listed from low to high."""
    if order is None:
        return None
    if isinstance(order, str | set | dict) or not hasattr(order, "__len__") or len(order) < 2:
        raise InputError(f'order must list the classes from low to high, such as ["low", "high"], not {order!r}.')
    labels, places = _distinct(list(order), "order")
    if len(labels) < len(order):
        raise InputError(f'order lists "{labels[np.bincount(places).argmax()]}" more than once.')
    return tuple(labels[place] for place in places)


def codes_of(y: Any, classes: Classes, name: str = "y") -> Tensor:
    """Each row's place among the classes, as (n,) floats."""
    labels, places = _distinct(y, name)
    for place, label in enumerate(labels):
        if label not in classes:
            row, count = np.argmax(places == place), "two " * (len(classes) == 2)
            raise InputError(f'{name}, row {row} is "{label}", but the {count}labels are {listing(classes)}.')
    return torch.from_numpy(np.array([float(classes.index(label)) for label in labels])[places])


def _as_codes(places: Tensor, like: Tensor) -> Tensor:
    """Places among the classes, marked so that they are never taken for labels that are numbers."""
    with torch.inference_mode(False):  # or its views would not know their base
        codes = places.to(like, copy=True)
    vars(codes)["_codes_at_version"] = codes._version
    return codes


def _is_marked(value: Any) -> bool:
    """Whether it came from `_as_codes`, or is a view of what did, and has not been changed in place since."""
    base = value._base if isinstance(value, Tensor) else None
    mark = getattr(value if base is None else base, "_codes_at_version", None)
    return mark is not None and mark == value._version


class ClassPrediction(Prediction):
    """A choice among K `classes` for each row, with `probs` and `log_probs` of shape (n, K) in their order.

    Whatever is a number (`mean`, `mode`, a draw, a quantile) codes the first class as 0, the second as 1, and so on.
    `log_prob` and `crps`, which is the Brier score here, take labels, and also a floating-point tensor of such codes.
    Where a label is another class's code, as 1 is among the labels 1 and 2, only the very tensor that `sample`,
    `mode` or `quantile` gave, or a view of it, is read as codes.
    """

    has_rsample = False
    support: Any = constraints.boolean

    def __init__(self, classes: Classes, log_probs: Tensor) -> None:
        self.classes, self._log_probs = classes, log_probs
        if len(classes) > 2:
            self.support = constraints.integer_interval(0, len(classes) - 1)
        super().__init__(log_probs.shape[:-1], validate_args=False)

    @property
    def log_probs(self) -> Tensor:
        return self._log_probs

    @property
    def probs(self) -> Tensor:
        return self._log_probs.exp()

    @property
    def labels(self) -> NDArray[Any]:
        """The most probable label of each row."""
        alike = len(set(map(type, self.classes))) == 1
        return np.array(self.classes, dtype=None if alike else object)[self.mode.long().cpu().numpy()]

    @property
    def _places(self) -> Tensor:
        return torch.arange(len(self.classes)).to(self._log_probs)

    @property
    def mean(self) -> Tensor:
        return self.probs @ self._places

    @property
    def mode(self) -> Tensor:
        return _as_codes(self._log_probs.argmax(-1), self._log_probs)

    @property
    def variance(self) -> Tensor:
        return (self.probs * (self._places - self.mean[..., None]).square()).sum(-1)

    def __getitem__(self, index: Any) -> "ClassPrediction":
        index = index_for(self._log_probs, index)
        return ClassPrediction(self.classes, torch.stack([part[index] for part in self._log_probs.unbind(-1)], -1))

    def _among(self, classes: Classes, rows: int) -> "ClassPrediction":
        """For these classes. One that was in none of the model's `rows` gets the share of one further row."""
        unseen = torch.full_like(self._log_probs[..., 0], -math.log(rows + 1))
        known = dict(zip(self.classes, self._log_probs.unbind(-1), strict=True))
        logs = torch.stack([known.get(label, unseen) for label in classes], dim=-1)
        return self if classes == self.classes else ClassPrediction(classes, logs.log_softmax(-1))

    def _expanded(self, shape: torch.Size) -> "ClassPrediction":
        return ClassPrediction(self.classes, self._log_probs.expand(*shape, -1))

    def to_frame(self, names: str | Sequence[str] | None = None, *, level: float = 0.95) -> "pd.DataFrame":
        """A row for each row: the `predicted` label and each class's `probability_`, after the target's name."""
        import pandas as pd

        stem, probs = f"{names if isinstance(names, str) else names[0]}_" if names else "", self.probs.detach().cpu()
        chances = {f"{stem}probability_{name}": probs[:, place].numpy() for place, name in enumerate(self.classes)}
        return pd.DataFrame({f"{stem}predicted": self.labels, **chances})

    def _codes(self, value: Any) -> Tensor:
        """For labels in any shape that ends in the batch's, or for marked codes."""
        if _is_marked(value):
            return self._observed(value)
        cells = value if hasattr(value, "shape") else np.asarray(without_tensors(value), dtype=object)
        stacked = hasattr(cells, "reshape") and cells.shape[1:] not in ((), (1,))
        codes = codes_of(cells.reshape(-1) if stacked else value, self.classes, "value")
        return self._observed(codes[0] if len(codes) == 1 else codes.view(cells.shape) if stacked else codes)

    def _is_copy_of_codes(self, value: Any) -> bool:
        """Whether these are codes that have lost their mark. Where they could be labels too, they are labels."""
        unmarked = isinstance(value, Tensor) and value.is_floating_point() and not _is_marked(value)
        places = range(len(self.classes))
        if not unmarked or not (found := set(value.unique().tolist())) <= set(places):
            return False
        if all(label == place or label not in places for place, label in enumerate(self.classes)):
            return True
        doubt = f"The labels are {listing(self.classes)}, and a draw codes them as {in_words(places)}."
        advice = "Pass a draw just as sample() gave it, or pass labels as integers."
        if not found <= set(self.classes):
            raise InputError(f"{doubt} value looks like a copy of a draw, which could be misread. {advice}")
        warnings.warn(f"{doubt} value could be either, and is read as labels. {advice}", stacklevel=4)
        return False

    def _is_class(self, value: Any) -> Tensor:
        """(..., K): which class each value is."""
        codes = self._observed(value) if self._is_copy_of_codes(value) else self._codes(value)
        return codes[..., None] == self._places

    def log_prob(self, value: Any) -> Tensor:
        return torch.where(self._is_class(value), self._log_probs, 0.0).sum(-1)

    def crps(self, value: Any) -> Tensor:
        """The squared errors of the probabilities, summed over the classes. Of two classes, only one counts."""
        errors = torch.where(self._is_class(value), self._log_probs.expm1(), self.probs)
        return errors.square().sum(-1) / (2 if len(self.classes) == 2 else 1)

    def entropy(self) -> Tensor:
        return torch.special.entr(self.probs).sum(-1)

    def cdf(self, value: Any) -> Tensor:
        reached = self._observed(value)[..., None] >= self._places
        return torch.where(reached[..., -1], 1.0, (self.probs * reached).sum(-1))

    def icdf(self, value: Tensor) -> Tensor:
        like = self._log_probs
        level = torch.as_tensor(value, dtype=like.dtype, device=like.device)
        return _as_codes((level[..., None] > self.probs.cumsum(-1)[..., :-1]).sum(-1), like)

    def sample(self, sample_shape: Any = (), *, generator: torch.Generator | None = None) -> Tensor:
        like = self._log_probs
        shape = draw_shape(sample_shape, self.batch_shape.numel(), like) + self.batch_shape
        device = like.device if generator is None else generator.device
        return self.icdf(torch.rand(shape, generator=generator, dtype=like.dtype, device=device).to(like.device))

    def __repr__(self) -> str:
        return f"Prediction(classes={self.classes}, probs={self.probs})"
