"""How a file writes its cells, and which cells stand for an empty one."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

import pandas as pd

# Marks of an empty cell among numbers or dates. In a column of text they may be real categories.
MISSING = {"", "-", "--", "\u2013", "\u2014", ".", "..", "?", "*", "**", "***", "****"}
MISSING |= {"na", "n/a", "n.a.", "#n/a", "<na>", "nan", "nat", "null", "none", "missing"}
MISSING |= {"#div/0!", "#value!", "#num!", "#null!", "\\n", "n.d.", "nd", "...", "\u2026", "---"}
_NO_CATEGORY = ["N/A", "#N/A", "n/a", "NaN", "nan", "<NA>", "NULL", "null", "?"]  # "None" may be a real one
CODE = "[A-Z]{2}"  # among several such, NA is Namibia or North America

# 950 beside 1.200: with a fixed number of decimals both would have them, and without, no zero would end one.
GROUPED = (r"-?\d+", r".*\.\d\d0")
SAMPLE = 1000  # cells, to tell what a column holds


@dataclass
class Spelling:
    """How a file writes its cells. What is None is found from the cells, and then noted here."""

    decimal: str | None = None
    dayfirst: bool | None = None
    missing: tuple[str, ...] = ()
    stated: bool = False  # whether the user gave `decimal`; if not, a column that shows its own mark has that
    doubted: bool = False  # whether other files or columns speak against `decimal`
    levels: tuple[str, ...] = ()  # known to be categories, though they look like marks of an empty cell
    timezone: str | None = None
    clocks: dict[str, str] = field(default_factory=dict)  # of the columns of dates that were found to have one

    def codes(self) -> Iterator[tuple[str, float]]:
        """The marks that are numbers, each with the name of its column, or "" if it holds for all."""
        for name, _, value in (mark.rpartition("=") for mark in self.missing):
            with suppress(ValueError):
                yield name, float(value)


def no_category(text: pd.Series, spelling: Spelling) -> pd.Series:
    """The cells that mark an empty one even in a column of text."""
    return text.isin(_NO_CATEGORY) & ~text.isin(spelling.levels)
