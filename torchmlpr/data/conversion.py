"""Converting a table's columns to numbers, dates and categories."""

import re
from collections.abc import Hashable, Mapping
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pyarrow as pa

from torchmlpr.core.progress import working
from torchmlpr.core.text import as_argument, listing
from torchmlpr.data import cells, clocks, plain
from torchmlpr.data.columns import Kind
from torchmlpr.data.grid import TEXT, Grid, side_by_side
from torchmlpr.data.spelling import CODE, MISSING, Spelling, no_category

_MANY_ROWS, _MANY_COLUMNS = 10_000, 50
# Such as 66.71K, <0.5, (3.5), 12 km/h or 0.5±0.2
_NEARLY_A_NUMBER = r"[^\w\s]{0,2}\s?\d[\d.,]*\s?(?:[^\d\s:/-][^\d\s]{0,5}|± ?[\d.,]+)?"
_MOST_LABELS = 12  # whole numbers with a suffix that may well be labels, such as 1st and 2nd


def convert(
    text: pd.DataFrame, spelling: Spelling, kinds: Mapping[str, Kind], notes: list[str] | None = None
) -> pd.DataFrame:
    """Each column as what `kinds` says it holds, or else as what it appears to. `notes` gets what is worth knowing."""
    notes, columns, words = [] if notes is None else notes, {}, text.iloc[:, :0]
    may_be_numbers = ~text.columns.isin([name for name, kind in kinds.items() if kind != "number"])
    ready = text.loc[:, (text.dtypes == np.float64).to_numpy() & may_be_numbers]
    # Columns of plain numbers or plain words are taken together, since a wide table has thousands.
    if ((is_text := (text.dtypes == "str").to_numpy()) & may_be_numbers).sum() > _MANY_COLUMNS:
        tried = text if (is_text & may_be_numbers).all() else text.loc[:, is_text & may_be_numbers]
        grid, names = Grid.of_frame(tried), tried.columns
        if found := plain.numbers(grid, spelling):
            read = pd.DataFrame(np.stack(list(found.values())).T, text.index, names[list(found)])
            ready = pd.concat([ready, read], axis=1)
        left = ~names.isin([*ready.columns, *kinds])
        words = _words(grid.columns(left), names[left], spelling).set_axis(text.index)
    rest = text.loc[:, ~text.columns.isin([*ready.columns, *words.columns])]

    def quickly(item: tuple[Hashable, pd.Series]) -> tuple[str, pd.Series]:
        name, values = str(item[0]), item[1]
        numbers = plain.column_of_numbers(values, spelling) if kinds.get(name, "number") == "number" else None
        return name, values if numbers is None else numbers

    with ThreadPoolExecutor() as pool:  # Arrow lets go of the interpreter while it reads digits
        items = list((pool.map if len(text) > _MANY_ROWS else map)(quickly, rest.items()))
    with working("Converting the cells", len(items), unit="column") as work:
        for name, values in items:
            columns[name] = cells.typed(values, kind=kinds.get(name), spelling=spelling)
            if kinds.get(name) == "category":
                columns[name] = columns[name].astype("category")
            elif cells.kind_of(columns[name]) == "category":
                columns[name] = _checked_text(columns[name], notes)
            work.advance()
    numbers = cells.without_marks(ready, spelling)
    table = side_by_side([numbers, words, pd.DataFrame(columns, text.index, copy=False)], text.columns)
    return clocks.marked(table, spelling.clocks)


def _words(grid: Grid, names: pd.Index, spelling: Spelling) -> pd.DataFrame:
    """Convert the columns that hold only plain words, all at once. Their empty cells become NaN."""
    if not grid.width:
        return grid.frame()
    encoded = grid.flat().dictionary_encode()
    spellings = pd.Series(encoded.dictionary, dtype="str")
    codes = np.asarray(encoded.indices).reshape(grid.places.shape, order="F")
    folded, empty = spellings.str.lower(), spellings.isin(["", *spelling.missing]) | no_category(spellings, spelling)
    is_word = cells.are_words(spellings) & ~spellings.str.fullmatch(_NEARLY_A_NUMBER) & ~folded.duplicated(keep=False)
    chosen = (is_word | empty).to_numpy()[codes].all(0) & (~empty & ~folded.isin(MISSING)).to_numpy()[codes].any(0)
    codes = np.sort(unsorted := codes[:, chosen], axis=0)
    two_letters = (spellings.str.fullmatch(CODE) & ~spellings.isin(spelling.missing)).to_numpy()[codes]
    among_codes = (two_letters & (np.diff(codes, axis=0, prepend=-1) > 0)).sum(0) > 2
    absent = ((spellings == "NA") & ~spellings.isin(spelling.levels)).to_numpy()
    gaps = empty.to_numpy()[unsorted] | (absent[unsorted] & ~among_codes)
    with_null = pa.concat_arrays([encoded.dictionary, pa.nulls(1, TEXT)])
    return Grid(with_null, np.where(gaps, len(spellings), unsorted), grid.lines).frame().set_axis(names[chosen], axis=1)


def _checked_text(values: pd.Series, notes: list[str]) -> pd.Series:
    """With spellings that differ only in letter case merged."""
    counts = values.value_counts().sort_index().sort_values(ascending=False, kind="stable")
    spellings = pd.Series(counts.index.astype(str))
    if why := unread_numbers(spellings):
        notes.append(f'Column "{values.name}" is taken as text, since {why}')
    usual = spellings.groupby(spellings.str.casefold()).transform("first")
    if not (merged := dict(zip(spellings[spellings != usual], usual[spellings != usual], strict=True))):
        return values
    notes.append(
        f'In column "{values.name}", {listing(merged, most=4)} differ{"s" * (len(merged) == 1)} from '
        f"{listing(dict.fromkeys(merged.values()), most=4)} only in letter case, and count as the same. "
        "To keep them apart, name the column in data.categories."
    )
    return values.astype(str).replace(merged)


def unread_numbers(spellings: pd.Series) -> str:
    """If most of these different cells are numbers with something before or after, a clause that says what to do."""
    nearly = spellings[spellings.str.fullmatch(_NEARLY_A_NUMBER)]
    marked = nearly[~nearly.str.fullmatch(r"[-+]?[\d.,]+")]
    are_measured = len(nearly) > _MOST_LABELS or nearly.str.contains(r"\d[.,]\d").any()
    if not are_measured or 2 * len(nearly) <= len(spellings) or marked.empty:
        return ""
    units = spellings.str.replace(r"^[-+]?[\d.,]+\s?", "", regex=True).unique()
    advice = f"to drop the unit, set {as_argument('data.suffixes', f'[{units[0]}]')}"
    is_one_unit = len(units) == 1 and not re.search(r"[\d,]", units[0])
    return f"cells such as {listing(marked[:1])} could not be read as numbers; " + (
        advice if is_one_unit else "write them as plain numbers in one unit"
    )
