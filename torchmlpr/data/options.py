"""The settings for reading a file, and the error that such a setting can mend."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Self

import numpy as np

from torchmlpr.core.checks import one_of, whole_number
from torchmlpr.core.errors import InputError
from torchmlpr.core.text import shortened
from torchmlpr.data import clocks
from torchmlpr.data.grid import Mask, Numbers

_DECIMALS = {None: None, "point": ".", ".": ".", "comma": ",", ",": ","}
_SEPARATORS = {"tab": "\t", "\\t": "\t", "space": " "}
_LAST = 10**15  # the line at which an open range ends


class RowError(InputError):
    """A row that does not fit the table. `line` is its line, and `remedy` says what to do if it is really data."""

    def __init__(self, problem: str, remedy: str = "", line: Any = None, column: Any = None) -> None:
        super().__init__(f"{problem} {remedy}".strip())  # unpickling passes the whole message as `problem`
        self.problem, self.line, self.column = problem, line, column


@dataclass(frozen=True)
class Lines:
    """Some lines of a file, counted from 1, as ranges with both ends."""

    ranges: tuple[tuple[int, int], ...]

    @classmethod
    def parse(cls, setting: Any, name: str) -> Self:
        """From 2, "5-", "3-8,12-17" or a list of such."""
        parts = map(str, setting) if isinstance(setting, list | tuple | range) else str(setting).split(",")
        found = [re.fullmatch(r"\s*(\d{1,12})\s*(?:(-)\s*(\d{1,12})?)?\s*", part) for part in parts]
        ranges = tuple((int(each[1]), int(each[3] or (_LAST if each[2] else each[1]))) for each in found if each)
        if not found or len(ranges) < len(found) or not all(1 <= first <= last for first, last in ranges):
            raise InputError(
                f'{name} must give lines, counted from 1, as in 2 or 5- or 3-8,12-17. It is "{shortened(setting)}".'
            )
        return cls(ranges)

    @classmethod
    def spanning(cls, lines: Numbers, chosen: Mask) -> Self:
        """The fewest ranges that hold the chosen ones of these lines, and no other of them."""
        edges = np.flatnonzero(np.diff(chosen, prepend=False, append=False)).reshape(-1, 2)
        return cls(tuple((int(lines[a]), _LAST if b == len(lines) else int(lines[b - 1])) for a, b in edges))

    def hold(self, lines: Numbers) -> Mask:
        firsts, lasts = (np.sort(ends) for ends in zip(*self.ranges, strict=True))
        return np.asarray(np.searchsorted(firsts, lines, "right") > np.searchsorted(lasts, lines, "left"))

    def __str__(self) -> str:
        return ",".join(f"{a}" if a == b else f"{a}-" if b == _LAST else f"{a}-{b}" for a, b in self.ranges)


@dataclass
class Options:
    """The arguments of `read_table`. What is None is found from the file."""

    sep: str | None = None
    header: bool | None = None
    encoding: str | None = None
    sheet: str | None = None
    skip: int | None = None
    header_lines: Lines | None = None
    lines: Lines | None = None
    stray_quotes: bool | None = None
    decimal: str | None = None
    dayfirst: bool | None = None
    date_format: str | None = None
    timezone: str | None = None
    missing: tuple[str, ...] = ()
    suffixes: tuple[str, ...] = ()

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> Self:
        """From the user's settings, which may have other keys too."""
        given = {each.name: value for each in fields(cls) if (value := settings.get(each.name)) is not None}
        for name, value in given.items():
            if name in ("header", "stray_quotes", "dayfirst"):
                given[name] = bool(one_of(value, f"value of {name}", (True, False)))
            elif name in ("missing", "suffixes"):
                is_list = isinstance(value, Iterable) and not isinstance(value, str)
                given[name] = tuple(map(str, value if is_list else [value]))
            elif name in ("header_lines", "lines"):
                given[name] = Lines.parse(value, name)
            elif name == "skip":
                given[name] = whole_number(value, name, most=_LAST)
            elif name == "decimal":
                given[name] = _DECIMALS[one_of(value, "decimal mark", _DECIMALS)]
            else:
                given[name] = _SEPARATORS.get(str(value), str(value)) if name == "sep" else str(value)
        options = cls(**given)
        if options.sep is not None and (len(options.sep) != 1 or options.sep in '"\r\n'):
            raise InputError(f'sep must be one character, "tab" or "space", not "{options.sep}".')
        if options.header_lines and options.header is False:
            raise InputError("header_lines names a header, and header says that there is none. Leave one of them out.")
        if options.timezone is not None:
            clocks.require_known(options.timezone)
        return options

    @property
    def names_lines(self) -> bool:
        return self.header_lines is not None or self.lines is not None

    def chosen(self, lines: Numbers, filled: Mask) -> Mask:
        """Which of a file's lines are to be read. With `lines` alone, the one above the data may be the header."""
        if self.header_lines is not None:
            header = self.header_lines.hold(lines)
            if not (header & filled).any():
                raise InputError(f"header_lines is {self.header_lines}, but the file has no text there.")
            return header | (self.lines.hold(lines) if self.lines else lines > lines[header][-1])
        if self.lines is None:
            return lines > (self.skip or 0)
        chosen = self.lines.hold(lines)
        if not (chosen & filled).any():
            raise InputError(f"lines is {self.lines}, but the file has no text there.")
        if self.header is not False:
            chosen[np.flatnonzero(filled[: chosen.argmax()])[-1:]] = True
        return chosen


@dataclass
class Findings:
    """What the reader decided."""

    sep: str | None = None
    header_line: int | None = None
    notes: list[str] = field(default_factory=list)  # that the user should know
