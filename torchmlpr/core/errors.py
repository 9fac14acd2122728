"""What the package raises, warns and remarks."""

import difflib
import inspect
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from torchmlpr.core.text import listing

_PACKAGE = str(Path(__file__).parent.parent)


class InputError(ValueError):
    """Data or an argument that cannot be used. The message names the column, row or argument."""


class WriteError(InputError):
    """A file that cannot be written, as on a full disk. The same command may work once that is mended."""


class NumericalError(ArithmeticError):
    """A computation that failed at the current hyperparameters, such as a factorisation."""


class FitWarning(UserWarning):
    """A fit that went through but may not be what was wanted. The message says what to try."""


class WriteWarning(FitWarning):
    """A log or a checkpoint that cannot be written. The fit goes on without it."""


@dataclass(frozen=True)
class Note:
    """One thing to know about a fit. `kind` is a stable word for programs, `message` is for people."""

    kind: str
    message: str
    worrying: bool = False


def labelled(note: Note) -> str:
    return f"{'Warning' if note.worrying else 'Note'}: {note.message}"


def warn_of(notes: Iterable[Note]) -> None:
    """Issue a `FitWarning` for each worrying note, attributed to the caller's own line."""
    level, frame = 1, inspect.currentframe()
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        level, frame = level + 1, frame.f_back
    for note in notes:
        if note.worrying:
            warnings.warn(note.message, FitWarning, stacklevel=level)


def unknown(what: str, name: object, known: Iterable[object]) -> InputError:
    """The error for a name that is not among those known, with the nearest match if there is one."""
    by_folded = {str(option).casefold(): option for option in known}
    nearest = difflib.get_close_matches(str(name).casefold(), by_folded, n=1)
    if nearest:
        advice = f' Did you mean "{by_folded[nearest[0]]}"?'
    else:
        advice = f" Choose from {listing(by_folded.values(), most=12)}." if by_folded else ""
    return InputError(f'There is no {what} "{name}".{advice}')
