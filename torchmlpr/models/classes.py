"""What classifiers share in taking their rows."""

from collections.abc import Iterator
from typing import Any

from torch import Tensor

from torchmlpr.core.errors import InputError, Note, warn_of
from torchmlpr.core.labels import Classes, Label, classes_of, codes_of
from torchmlpr.core.text import listing
from torchmlpr.data.columns import Columns
from torchmlpr.models import usage_warnings
from torchmlpr.models.observations import Observations, require_same_order, row_labels, target_names

_MOST_NAMED = 3


def read_labels(columns: Columns, x: Any, y: Any, classes: Classes, *, gaps: bool = False) -> Observations:
    """Rows whose target is each one's place among the classes."""
    require_same_order(x, y)
    data = Observations.read(columns, x, codes_of(y, classes), None, positive=False, gaps=gaps)
    return Observations(columns, data.x, data.y, data.y_variance, target_names(y, 1), flat=True)


def read_training_labels(model: Any, x: Any, y: Any, *, keep: bool) -> tuple[Observations, Classes]:
    """A classifier's rows and classes. With `keep`, its present columns and classes stay where they suit."""
    classes = model.order or classes_of(y, model.classes if keep else None)
    data = read_labels(model._columns_for(x, keep=keep), x, y, classes, gaps=model._takes_gaps)
    if not len(data.x):
        raise InputError("x has no rows.")
    warn_of(usage_warnings.in_data(x, data))
    return data, classes


def order_notes(y: Any, classes: Classes, order: Classes | None) -> list[Note]:
    has_order = getattr(getattr(y, "dtype", None), "ordered", False) and len(classes) > 2
    message = "The labels have an order, which was not used. To use it, list them in order=[...]."
    return [Note("order_unused", message)] if has_order and order is None else []


def label_notes(places: Tensor, classes: Classes, y: Any) -> Iterator[Note]:
    """For the (n,) places of the labels y. A class with a single row is often a misspelling of another."""
    spellings: dict[str, list[Label]] = {}
    for label in classes:
        spellings.setdefault(str(label).strip().casefold(), []).append(label)
    if alike := [label for each in spellings.values() if len(each) > 1 for label in each]:
        message = f"The labels {listing(alike)} differ only in case or spaces, but are separate classes. Check them."
        yield Note("alike_labels", message, worrying=True)
    counts = places.long().bincount(minlength=len(classes))
    lone = (counts == 1).nonzero()[:, 0].tolist()
    if lone and counts.max() > 1:
        labels = range(len(places)) if row_labels(y) is None else row_labels(y)
        rows = {place: labels[int((places == place).nonzero()[0, 0])] for place in lone[:_MOST_NAMED]}
        named = [f'"{classes[place]}" (row {row})' for place, row in rows.items()]
        named += [f"{len(lone) - _MOST_NAMED} more"] * (len(lone) > _MOST_NAMED)
        message = (
            f"Only one training row has the class {', '.join(named)}, which is too little to learn it from. "
            "Check its spelling, merge it with another class, or add rows."
        )
        yield Note("rare_class", message, worrying=True)
