"""Deciding whether a column of text holds numbers, dates or categories, and converting it."""

import re
import unicodedata
from typing import TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.api import types

from torchmlpr.core.errors import InputError
from torchmlpr.core.text import as_argument, listing, shortened
from torchmlpr.data import clocks, dates, plain
from torchmlpr.data.columns import Kind
from torchmlpr.data.grid import TEXT, Grid
from torchmlpr.data.options import Options, RowError
from torchmlpr.data.spelling import CODE, GROUPED, MISSING, SAMPLE, Spelling, no_category

_CELLS = 10_000  # to tell the decimal mark of a table
_MOSTLY = 0.5  # a column with a larger share of numbers (or dates) is meant to hold nothing else

_SIGNS = r"^([-+]?)[$€£¥]\s?|\s?[%$€£]$"
_FULL_WIDTH = "[！-～\u3000]"  # other compatible forms must stay, or 10² would become 102

Values = TypeVar("Values", pd.Series, pd.DataFrame)


def spelling_of(text: Grid | pd.DataFrame, options: Options, sep: str | None) -> Spelling:
    """The options as given, with the decimal mark found from all columns together."""
    if isinstance(text, Grid):
        sample = pd.Series(text.rows(slice(None, None, max(text.places.size // _CELLS, 1))).flat(), dtype="str")
    else:
        rows = text.iloc[:: max(text.size // _CELLS, 1)].select_dtypes(["str", "object"])
        sample = pd.Series(rows.to_numpy().ravel()).dropna().astype(str)
    found = decimal_mark(sample)
    mark = options.decimal or (None if sep == found == "," else found)  # a quoted "1,2" may as well be a list
    return Spelling(mark, options.dayfirst, options.missing, options.decimal is not None, timezone=options.timezone)


def tidy(text: str) -> str:
    """One spelling for text that looks the same: composed accents, and single plain spaces."""
    return " ".join(unicodedata.normalize("NFC", text).replace("\0", "").split())


def kind_of(values: pd.Series) -> Kind:
    if types.is_datetime64_any_dtype(values):
        return "date"
    return "number" if types.is_numeric_dtype(values) else "category"


def as_text(values: pd.Series) -> pd.Series:
    """Typed cells in one plain spelling, which `typed` reads back exactly."""
    if kind_of(values) == "date":
        codes, moments = values.factorize()
        spellings = [moment.isoformat(" ").removesuffix(" 00:00:00") for moment in moments]
        text = pd.Series([*spellings, ""], dtype=str).take(codes).set_axis(values.index).rename(str(values.name))
    else:
        text = values.astype(str).str.removesuffix(".0") if kind_of(values) == "number" else values.astype(str)
    return text.where(values.notna(), "")


def typed(values: pd.Series, *, kind: Kind | None = None, spelling: Spelling | None = None) -> pd.Series:
    """The column as numbers, dates (in UTC, without a zone) or text. `kind` settles what text must hold.

    Errors name a cell by its index label.
    """
    if isinstance(values.dtype, pd.CategoricalDtype):
        return values
    values = values.infer_objects()
    if values.dtype == object and kind != "category" and types.infer_dtype(values) == "boolean":  # with empty cells
        return without_marks(values.astype("boolean"), spelling or Spelling())
    if isinstance(values.dtype, pd.PeriodDtype):
        return values.dt.to_timestamp()
    if types.is_datetime64_any_dtype(values):
        if spelling is not None and values.dt.tz is not None:
            spelling.clocks[str(values.name)] = clocks.of_moments(values)
        return pd.to_datetime(values, utc=True, cache=False).dt.tz_localize(None)
    if types.is_timedelta64_dtype(values):
        return values.dt.total_seconds() / 86_400
    if types.is_complex_dtype(values):
        raise InputError(f'Column "{values.name}" holds complex numbers; only real ones can be used.')
    if types.is_numeric_dtype(values):
        return without_marks(values, spelling or Spelling())
    return _from_text(values, kind, spelling or Spelling())


def present(text: pd.Series) -> pd.Series:
    """The cells that are no usual mark of an empty one."""
    return text[~text.str.lower().isin(MISSING)]


def are_marks(text: pa.Array, missing: tuple[str, ...]) -> pa.Array:
    """Which cells mark an empty one."""
    return pc.is_in(pc.utf8_lower(text), pa.array([*MISSING, *map(str.lower, missing)], TEXT))


def narrow(text: pd.Series) -> pd.Series:
    """With the full-width digits and signs of East Asian keyboards in their usual form."""
    wide = text.str.contains(_FULL_WIDTH)
    if not wide.any():
        return text
    usual = text[wide].str.replace(_FULL_WIDTH, lambda found: unicodedata.normalize("NFKC", found[0]), regex=True)
    return text.mask(wide, usual)


def without_suffixes(grid: Grid, suffixes: tuple[str, ...]) -> Grid:
    """With these marks or units dropped from the ends of numbers."""
    if not (marks := "|".join(re.sub(r"[^\w\x80-\U0010ffff]", r"\\\g<0>", each) for each in suffixes if each)):
        return grid
    pattern = rf"^(\PL*?\d(?:[eE][-+]?\d+)?)(?:\s*(?:{marks}))+$"
    return grid.changed(lambda text: pc.replace_substring_regex(text, pattern, r"\1"))


def _look_grouped(text: pd.Series) -> bool:
    return all(text.str.fullmatch(each).any() for each in GROUPED)


def _from_text(values: pd.Series, kind: Kind | None, spelling: Spelling) -> pd.Series:
    if kind is None:
        sample = present(_stripped(values.iloc[:: max(len(values) // SAMPLE, 1)], spelling))
        kind = likely_kind(sample if len(sample) > SAMPLE / 20 else present(_stripped(values, spelling)))
    # Each spelling is read once, under the label of its first row.
    codes, _ = values.astype(str).factorize(use_na_sentinel=False)
    first = values.iloc[np.flatnonzero(np.diff(np.maximum.accumulate(codes), prepend=-1))]
    text = _stripped(first, spelling)

    def spread(read: pd.Series) -> pd.Series:
        return read.reindex(first.index).take(codes).set_axis(values.index).rename(str(values.name))

    if kind == "category":
        return spread(_categories(text, spelling))
    filled = present(narrow(text))
    converted = _numbers(filled, spelling) if kind == "number" else _dates(filled, spelling)
    if converted.isna().any():
        raise _not_of_kind(spread(text[filled.index][converted.isna()]).dropna(), kind)
    return spread(without_marks(converted, spelling) if kind == "number" else converted)


def _not_of_kind(bad: pd.Series, kind: Kind) -> RowError:
    cells = f"row {bad.index[0]}: {listing(bad[:1])} is not a {kind}"
    if len(bad) > 1:
        cells = f"rows {', '.join(map(str, bad.index[:5]))}: {listing(bad, most=5)} are not {kind}s"
    marks = bad.unique().tolist()
    mark = "add it to data.missing"
    if len(marks) <= 3 and not any(re.search("[,'\"()[\\]]", each) or shortened(each) != each for each in marks):
        mark = f"set {as_argument('data.missing', '[' + ','.join(marks) + ']')}"
    remedy = (
        f"If {'that marks' if len(marks) == 1 else 'those mark'} an empty cell, {mark} (or, to take the column as "
        "text, name it in data.categories; in a DataFrame, give it the category type)."
    ) + " For another way of writing dates, there is data.date_format." * (kind == "date")
    return RowError(f'Column "{bad.name}", {cells}.', remedy, bad.index[0], bad.name if kind == "date" else None)


def _stripped(values: pd.Series, spelling: Spelling) -> pd.Series:
    text = values.dropna().astype(str).str.strip()
    return text[~text.isin(["", *spelling.missing])]


def _categories(text: pd.Series, spelling: Spelling) -> pd.Series:
    tidied = text.map(tidy).astype(str)
    is_level = "NA" in spelling.levels or tidied.str.fullmatch(CODE).sum() > 2
    return tidied.mask(no_category(tidied, spelling) | ((tidied == "NA") & (not is_level)))


def without_marks(numbers: Values, spelling: Spelling) -> Values:
    """A mark such as -999 stands for that number however it is written, and `age=99` for 99 in that column alone."""
    for name, value in spelling.codes():
        found = numbers.isin([value, in_single_precision(value)])
        if name:
            found &= numbers.name == name if isinstance(numbers, pd.Series) else numbers.columns == name
        numbers = numbers.mask(found)
    return numbers


def in_single_precision(value: float) -> float:
    """The value as a file of float32 holds it."""
    with np.errstate(over="ignore"):
        return single if np.isfinite(single := float(np.float32(value))) else value


def are_words(spellings: pd.Series) -> pd.Series:
    """Which cells need no tidying, and cannot be taken for a number or a date."""
    digits = pd.to_numeric(_plain(spellings).str.replace(r"[.,]", "", regex=True), errors="coerce")
    return spellings.str.fullmatch("[!-~]+") & digits.isna() & ~dates.look_like(spellings)


def likely_kind(text: pd.Series) -> Kind:
    sample = narrow(text.iloc[:: max(len(text) // SAMPLE, 1)])
    if sample.empty or plain.column_of_numbers(sample, Spelling()) is not None:
        return "number"
    if dates.look_like(sample).mean() > _MOSTLY:
        return "date"
    digits = _plain(sample).str.replace(r"[.,]", "", regex=True)
    return "number" if pd.to_numeric(digits, errors="coerce").notna().mean() > _MOSTLY else "category"


def _plain(text: pd.Series) -> pd.Series:
    """Without typographic minus signs, currency and percent signs, or spaces and apostrophes that group digits."""
    text = text.str.replace("\u2212", "-").str.replace(_SIGNS, r"\1", regex=True)
    text = text.str.replace(r"^([-+]?\d*\.\d*)D([-+]\d+)$", r"\1e\2", regex=True)  # as Fortran writes exponents
    return text.str.replace("[ \u00a0\u202f'\u2019](\\d{3})", r"\1", regex=True)


def _written_with(text: pd.Series, decimal: str) -> pd.Series:
    """Which cells are numbers if `decimal` is the decimal mark and the other mark groups thousands."""
    point, group = re.escape(decimal), re.escape("." if decimal == "," else ",")
    whole = rf"(?:[1-9]\d{{0,2}}(?:{group}\d{{3}})+|\d+)"
    return text.str.fullmatch(rf"[-+]?(?:{whole}(?:{point}\d*)?|{point}\d+)(?:[eE][-+]?\d+)?")


def decimal_mark(text: pd.Series) -> str | None:
    """The decimal mark that more of these cells require, or None if they do not tell."""
    marked = text[text.str.contains(r"\d[.,]|[.,]\d")]
    marked = _plain(marked.iloc[:: max(len(marked) // SAMPLE, 1)].str.strip())
    lead = int(_written_with(marked, ".").sum()) - int(_written_with(marked, ",").sum())
    return None if lead == 0 else "." if lead > 0 else ","


def _numbers(text: pd.Series, spelling: Spelling) -> pd.Series:
    if 0 < (percent := text.str.endswith("%")).sum() < (text != "0").sum():
        odd = text[~percent & (text != "0")]
        cells = f"{listing(text[percent][:1])} is a percentage, but {listing(odd[:1])} is not"
        problem = f'Column "{text.name}", row {percent.idxmax()}: {cells}.'
        raise RowError(problem, "Write them all in one way.", odd.index[0])
    text = _plain(text)
    decimal = spelling.decimal if spelling.stated else decimal_mark(text)
    if decimal is None:
        unclear = text[_written_with(text, ",") & _written_with(text, ".") & text.str.contains("[.,]")]
        has_commas = bool(unclear.str.contains(",").any())
        if len(unclear) and (spelling.doubted or (spelling.decimal is None and (has_commas or _look_grouped(text)))):
            raise InputError(
                f'Column "{text.name}", row {unclear.index[0]}: the {"comma" if has_commas else "point"} in '
                f'"{unclear.iloc[0]}" may mark decimals or thousands. Say which with data.decimal=comma or '
                "data.decimal=point."
            )
        decimal = spelling.decimal or "."
    usual = text.str.replace("." if decimal == "," else ",", "").str.replace(",", ".")
    return usual.where(_written_with(text, decimal) | text.str.fullmatch(r"(?i)[-+]?inf(inity)?")).astype(np.float64)


def _dates(text: pd.Series, spelling: Spelling) -> pd.Series:
    if spelling.dayfirst is None:
        spelling.dayfirst = dates.order_of(text)
    moments, clock = dates.read(text, bool(spelling.dayfirst), spelling.timezone)
    if clock is not None:
        spelling.clocks[str(text.name)] = clock
    return moments
