"""Starting a fit again from the data's scale, where the starting values that the user gave may have misled it."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import torch
from torch import nn

from torchmlpr.core.errors import Note
from torchmlpr.core.parameters import slots
from torchmlpr.core.slots import Slot
from torchmlpr.core.text import listing
from torchmlpr.training.optimizers import has_network
from torchmlpr.training.schedule import Schedule

_FAR = math.log(30)  # from what the data suggest, as stored: a factor of 30 for a positive hyperparameter


class GivenStarts:
    """The free hyperparameters of a model that are at the user's starting values. Held ones are never among them."""

    def __init__(self, model: nn.Module, schedule: Schedule) -> None:
        self._schedule = schedule
        able = schedule.start_from_data is not None and not has_network(model)
        self._model, self._slots = model, [slot for slot in slots(model) if _is_at_given(slot)] if able else []
        self._any_far = any(map(_is_far, self._slots))

    def are_in_doubt(self, *, fitted: bool) -> bool:
        """With `fitted`, the model is at the best point that these values led to."""
        return bool(self._slots) and (self._any_far or not fitted or self._schedule.fits_poorly())

    @contextmanager
    def ignored(self) -> Iterator[None]:
        """Within this block, the model starts as if these values had been left None."""
        records = [replace(slot.record) for slot in self._slots]
        for slot in self._slots:
            slot.record.given = None
        try:
            yield
        finally:
            for slot, record in zip(self._slots, records, strict=True):
                vars(slot.record).update(vars(record))
                slot.parameter.requires_grad_(True)  # a product holds some variances that were left None

    def start_from_data(self) -> None:
        self._suggested = [(slot, slot.typical) for slot in slots(self._model)]
        assert self._schedule.start_from_data is not None
        with self.ignored():
            self._schedule.start_from_data(self._slots)

    def restore_suggestions(self) -> None:
        """The limits and weak priors of the first start, for a fit that keeps what it found from there."""
        for slot, typical in self._suggested:
            slot.typical = typical

    @property
    def note(self) -> Note:
        message = (
            f"The starting values of {listing(slot.path for slot in self._slots)} led to a worse fit than a second "
            "start from the data's scale, so that one is kept. To hold a value, pass fixed(value)."
        )
        return Note("second_start", message)


def _is_at_given(slot: Slot) -> bool:
    if slot.record.given is None or not slot.record.sized or not slot.is_free:
        return False
    given = torch.tensor(slot.record.given, dtype=torch.float64).reshape(-1)
    values = slot.value.reshape(-1).cpu().double()
    return len(given) in (1, len(values)) and torch.allclose(values, given.to(slot.parameter.dtype).double(), atol=0)


@torch.no_grad()
def _is_far(slot: Slot) -> bool:
    return bool(((slot.parameter - slot.encoded(slot.typical)).abs() > _FAR).any())
