"""The limits on a table, which keep a small file from filling the memory. docs/limits.md lists them."""

from pathlib import Path

from torchmlpr.core.errors import InputError

MOST_COLUMNS = 100_000
LONGEST_CELL = 1_000_000  # characters
LONGEST_NAME = 2_000  # characters, of a column; a survey may name one by its whole question
LONGEST_LINE = 20_000_000  # bytes
MOST_EMPTY_CELLS = 20_000_000  # that pad short rows, if those are nearly all of the table

_EXPANSION, _EXPANDED_BYTES = 100, 10**9  # a file is refused only if it is beyond both


def most_expanded(file: Path) -> int:
    """The bytes that a compressed file may expand to."""
    return max(_EXPANDED_BYTES, _EXPANSION * file.stat().st_size)


def require_expanded(file: Path, size: int) -> None:
    if size > most_expanded(file):
        raise InputError(
            f'"{file}" expands to more than {_EXPANDED_BYTES / 1e9:g} GB, and to more than {_EXPANSION} times its own '
            "size, which is the limit. If it really is a table, unpack it or save it as Parquet."
        )


def require_columns(file: Path, count: int) -> None:
    if count > MOST_COLUMNS:
        raise InputError(f'"{file}" has {count:,} columns, and at most {MOST_COLUMNS:,} can be read.')


def require_filled(height: int, width: int, cells: int, widest_line: int) -> None:
    """One row that is far wider than the others would make a table of nearly nothing but empty cells."""
    if height * width - cells > max(MOST_EMPTY_CELLS, 10 * cells):
        raise InputError(
            f"Row {widest_line} has {width:,} cells, far more than the other rows, and a table can have at most "
            f"{MOST_EMPTY_CELLS:,} cells of padding. Remove that row's stray cells, or choose rows with data.lines."
        )
