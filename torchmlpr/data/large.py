"""The quick way for a tall text file: its first lines give the layout, and Arrow parses the rest in parallel."""

from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from torchmlpr.core.errors import InputError
from torchmlpr.data import cells, delimited, headers, layout, limits, plain
from torchmlpr.data.grid import TEXT, assembled
from torchmlpr.data.options import Findings, Options
from torchmlpr.data.spelling import Spelling

_LARGE = 2**22  # bytes


def read(file: Path, options: Options, found: Findings) -> tuple[pd.DataFrame, Spelling] | None:
    """The table with its numbers parsed, or None unless each line is a row in the layout of the first ones."""
    settings = options.names_lines, options.suffixes, options.encoding, options.stray_quotes
    if any(settings) or file.suffix.lower() == ".gz" or file.stat().st_size < _LARGE:
        return None
    with file.open("rb") as opened:
        head, trial = list(islice(opened, 2 * layout.LINES_INSPECTED)), Findings()
    if len(head) < 2 * layout.LINES_INSPECTED:
        return None
    try:
        text = delimited.Text.decoded(b"".join(head[: layout.LINES_INSPECTED]), file, None)
        names, grid = headers.parted(delimited.read(text, file, options, trial), file, options, trial)
    except InputError:  # the whole file may be in order, or else its error is the one to show
        return None
    spelling, sep, top = cells.spelling_of(grid, options, trial.sep), trial.sep or ",", int(grid.lines[0])
    numeric = plain.numbers(grid, spelling)
    if trial.notes or not numeric or spelling.decimal == "," or sep == " " or not sep.isascii():
        return None
    types = [pa.float64() if place in numeric else TEXT for place in range(grid.width)]
    with pa.OSFile(str(file)) as opened:
        columns = delimited.arrow_columns(opened, types, sep, max(map(len, head)), skip=top - 1, blanks=True)
    if columns is None:
        return None
    others = {str(place): column for place, column in enumerate(columns) if place not in numeric}
    if any(map(_needs_a_closer_look, others.values())):
        return None
    words = pa.table({place: pc.utf8_trim_whitespace(column) for place, column in others.items()}).to_pandas()
    lines = top + np.arange(len(columns[0]))
    numbers = {place: np.require(columns[place].to_numpy(), requirements="W") for place in numeric}
    table = assembled(names, numbers, words, lines)
    gappy = table[table.iloc[:, min(numeric)].isna()]
    blank = gappy.index[(gappy.isna() | (gappy == "")).all(axis=1)]
    table = table.drop(blank) if len(blank) else table
    if headers.TOTAL.fullmatch(str(table.iloc[-1, 0])):
        return None
    vars(found).update(vars(trial))
    return table, spelling


def _needs_a_closer_look(column: pa.ChunkedArray) -> bool:
    """Whether a cell is too long, spans lines, or has a quote that Arrow took as text and the csv module would not."""
    spellings = column.unique()
    longest, odd = pc.max(pc.binary_length(spellings)), pc.match_substring_regex(spellings, '[\r\n\ufeff]|^ +"')
    return bool(longest.as_py() > limits.LONGEST_CELL or pc.any(odd).as_py())
