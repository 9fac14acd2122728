"""Lists, counts and tables, as they read in messages and summaries."""

import shlex
from collections.abc import Iterable
from typing import Any

_LONGEST_QUOTE = 80  # characters


def shortened(value: object) -> str:
    """A value as text for a message, with the middle left out if it is long."""
    text, half = str(value), _LONGEST_QUOTE // 2
    return text if len(text) <= _LONGEST_QUOTE else f"{text[:half]}...{text[3 - half :]}"


def listing(names: Iterable[object], *, most: int = 8) -> str:
    """Quote names for a message, cutting a long list short."""
    quoted = [f'"{shortened(name)}"' for name in names]
    return ", ".join(quoted[:most]) + (f" and {len(quoted) - most} more" if len(quoted) > most else "")


def as_argument(key: str, value: object) -> str:
    """A setting as it is typed in a shell."""
    return f"{key}={shlex.quote(str(value))}"


def in_words(values: Iterable[Any], spec: str = "") -> str:
    """`1, 2 and 5`, each in the given format."""
    words = [format(value, spec) for value in values]
    return f"{', '.join(words[:-1])} and {words[-1]}" if len(words) > 1 else "".join(words)


def counted(count: int, noun: str) -> str:
    """`1 row`, `2,000 rows`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def aligned(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("   ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
