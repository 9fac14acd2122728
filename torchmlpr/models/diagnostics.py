"""Checks on a fitted model: limits reached, nothing to learn, too many hyperparameters."""

from collections.abc import Iterator

from torch import Tensor, nn

from torchmlpr.core.errors import Note
from torchmlpr.core.parameters import named_entries, slots
from torchmlpr.core.slots import Slot
from torchmlpr.core.text import listing

_MANY, _VALUES_PER_HYPERPARAMETER = 10, 3


def limit_notes(model: nn.Module) -> Iterator[Note]:
    for slot, names in named_entries(model):
        for name, excess in zip(names, slot.excess().reshape(-1).tolist(), strict=True):
            if excess:
                meaning, worrying = _meaning_of_limit(slot, high=excess > 0)
                yield Note(
                    "at_limit", f"{name} is at its {'upper' if excess > 0 else 'lower'} limit: {meaning}", worrying
                )


def _meaning_of_limit(slot: Slot, *, high: bool) -> tuple[str, bool]:
    return {
        ("noise_variance", False): ("the model passes through every training row, as suits data without noise.", False),
        ("lengthscale", True): ("the target does not change along that column.", False),
        ("lengthscale", False): ("the kernel acts as noise there. Check the column, or try restarts.", True),
        ("variance", False): ("that part of the kernel has no effect.", False),
        ("variance", True): ('the data may follow a trend. Try mean="linear" or a polynomial term.', True),
        ("df", False): ("the outliers are extreme, and the tails are as heavy as they can be.", False),
        ("df", True): ("the noise is about normal.", False),
        ("dispersion", False): ("the target varies no more than this likelihood always allows.", False),
        ("power", False): ("the target is like a multiple of a Poisson count.", False),
        ("power", True): ("the target is like a gamma variable.", False),
        ("alpha", True): ("the kernel has become an RBF.", False),
        ("offset", False): ("the polynomial has only its highest power.", False),
    }.get((slot.name, high), ("give it a starting value, or hold it with fix().", True))


def target_notes(rows: float, constant: Tensor, targets: tuple[str, ...]) -> list[Note]:
    """Whether there is anything to learn at all."""
    if rows < 3:
        return [Note("few_rows", "With fewer than 3 rows the size of the errors cannot be learned. Add rows.", True)]
    names = [name for name, flat in zip(targets, constant.tolist(), strict=True) if flat]
    message = f"The target {listing(names)} never varies. Check that it is the right column."
    return [Note("constant_target", message, worrying=True)] if names else []


def crowding_notes(model: nn.Module, cells: float, remedy: str) -> list[Note]:
    """Many hyperparameters overfit as weights would, and the error bars know nothing of it."""
    free = sum(slot.parameter.numel() for slot in slots(model) if slot.is_free)
    message = (
        f"{free:,} hyperparameters were fitted to only {cells:,.0f} values, so the error bars are probably too "
        f"narrow. Use fewer columns, or {remedy}."
    )
    return (
        [Note("crowded", message, worrying=True)] if free >= _MANY and cells < _VALUES_PER_HYPERPARAMETER * free else []
    )
