"""Deciding whether a column of text holds numbers, dates or categories, and converting it."""

import contextlib
import re
import unicodedata
from dataclasses import dataclass

import numpy as np
import pandas as pd
from pandas.api import types

from torchmlpr.core.errors import InputError
from torchmlpr.core.text import listing
from torchmlpr.data import dates
from torchmlpr.data.columns import Kind

# Marks of an empty cell among numbers or dates. In a column of text they may be real categories.
_MISSING = {"", "-", "--", "\u2013", "\u2014", ".", "..", "?", "*", "**", "***", "****"}
_MISSING |= {"na", "n/a", "n.a.", "#n/a", "<na>", "nan", "nat", "null", "none", "missing"}
_MISSING |= {"#div/0!", "#value!", "#num!", "#null!", "\\n", "n.d.", "nd", "...", "\u2026", "---"}
_NO_CATEGORY = ["N/A", "#N/A", "n/a", "NaN", "nan", "<NA>", "NULL", "null", "?"]  # "None" may be a real one
_SAMPLE = 1000  # cells, to tell what a column holds
_MOSTLY = 0.5  # a column with a larger share of numbers (or dates) is meant to hold nothing else

COMMON_MARKS = ["", "NA", "N/A", "NaN", "null", "NULL", "None", "?", "-"]  # enough for the quick way
_SIGNS = r"^([-+]?)[$€£¥]\s?|\s?[%$€£]$"


@dataclass
class Spelling:
    """How a file writes its cells. What is None is found from the cells, and then noted here."""

    decimal: str | None = None
    dayfirst: bool | None = None
    missing: tuple[str, ...] = ()
    stated: bool = False  # whether the user gave `decimal`; if not, a column that shows its own mark has that
    doubted: bool = False  # whether other files or columns speak against `decimal`
    levels: tuple[str, ...] = ()  # known to be categories, though they look like marks of an empty cell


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
    if isinstance(values.dtype, pd.PeriodDtype):
        return values.dt.to_timestamp()
    if types.is_datetime64_any_dtype(values):
        return pd.to_datetime(values, utc=True).dt.tz_localize(None)
    if types.is_timedelta64_dtype(values):
        return values.dt.total_seconds() / 86_400
    if types.is_complex_dtype(values):
        raise InputError(f'Column "{values.name}" holds complex numbers; only real ones can be used.')
    if types.is_numeric_dtype(values):
        return _without_marks(values, spelling or Spelling())
    return _from_text(values, kind, spelling or Spelling())


def present(text: pd.Series) -> pd.Series:
    """The cells that are no usual mark of an empty one."""
    return text[~text.str.lower().isin(_MISSING)]


def plain_numbers(values: pd.Series, spelling: Spelling) -> pd.Series | None:
    """The quick way, for a column of text that holds nothing unusual."""
    if spelling.decimal == "," or values.dtype != "str":
        return None
    if not spelling.stated and (head := values.iloc[:_SAMPLE].dropna()).str.contains(".", regex=False).any():
        unclear = head.str.fullmatch(r"[^.]*|-?[1-9]\d{0,2}\.\d{3}").all() and (spelling.doubted or _look_grouped(head))
        if unclear or head.str.fullmatch(dates.DOTTED_MONTH).all():
            return None
    if len(values) > _SAMPLE and _cast(values.iloc[:_SAMPLE], spelling) is None:  # Arrow is slow to give up
        return None
    return _cast(values, spelling)


def _cast(values: pd.Series, spelling: Spelling) -> pd.Series | None:
    marks = [*COMMON_MARKS, *spelling.missing]
    for masked in (True,) if spelling.missing else (False, True):
        with contextlib.suppress(ValueError):
            return (values.mask(values.isin(marks)) if masked else values).astype("float64[pyarrow]").astype(np.float64)
    return None


def _look_grouped(text: pd.Series) -> bool:
    """950 beside 1.200: with a fixed number of decimals both would have them, and without, no zero would end one."""
    return bool(text.str.fullmatch(r"-?\d+").any() and text.str.fullmatch(r".*\.\d\d0").any())


def _from_text(values: pd.Series, kind: Kind | None, spelling: Spelling) -> pd.Series:
    if kind is None:
        sample = present(_stripped(values.iloc[:: max(len(values) // _SAMPLE, 1)], spelling))
        kind = likely_kind(sample if len(sample) > _SAMPLE / 20 else present(_stripped(values, spelling)))
    # Each spelling is read once, under the label of its first row.
    codes, _ = values.astype(str).factorize(use_na_sentinel=False)
    first = values.iloc[np.flatnonzero(np.diff(np.maximum.accumulate(codes), prepend=-1))]
    text = _stripped(first, spelling)

    def spread(read: pd.Series) -> pd.Series:
        return read.reindex(first.index).take(codes).set_axis(values.index).rename(str(values.name))

    if kind == "category":
        return spread(_categories(text, spelling))
    filled = present(text)
    converted = _numbers(filled, spelling) if kind == "number" else _dates(filled, spelling)
    if converted.isna().any():
        bad = spread(filled[converted.isna()]).dropna()
        above = bad.index[-1] in values.index[:5] and bad.index[0] == values.index[0] != 0
        cells = f"row {bad.index[0]}: {listing(bad[:1])} is not a {kind}"
        if len(bad) > 1:
            cells = f"rows {', '.join(map(str, bad.index[:5]))}: {listing(bad, most=5)} are not {kind}s"
        raise InputError(
            f'Column "{values.name}", {cells}. Add it to data.missing if it marks an empty cell, '
            "or name the column in data.categories (in a DataFrame: give it the category type)."
            + " If the header is on that row, set data.skip to the number of lines above it."
            * above
        )
    return spread(_without_marks(converted, spelling) if kind == "number" else converted)


def _stripped(values: pd.Series, spelling: Spelling) -> pd.Series:
    text = values.dropna().astype(str).str.strip()
    return text[~text.isin(["", *spelling.missing])]


def _categories(text: pd.Series, spelling: Spelling) -> pd.Series:
    tidied = text.map(tidy).astype(str)
    among_codes = tidied.str.fullmatch("[A-Z]{2}").sum() > 2  # where NA is Namibia or North America
    return tidied.mask(tidied.isin(_NO_CATEGORY + ["NA"] * (not among_codes)) & ~tidied.isin(spelling.levels))


def _without_marks(numbers: pd.Series, spelling: Spelling) -> pd.Series:
    """A mark such as -999 stands for that number however it is written."""
    if not spelling.missing:
        return numbers
    marks = pd.to_numeric(pd.Series(spelling.missing, dtype=str), errors="coerce").dropna()
    return numbers.mask(numbers.isin(marks))


def likely_kind(text: pd.Series) -> Kind:
    sample = text.iloc[:: max(len(text) // _SAMPLE, 1)]
    if sample.empty or plain_numbers(sample, Spelling()) is not None:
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
    marked = _plain(marked.iloc[:: max(len(marked) // _SAMPLE, 1)].str.strip())
    lead = int(_written_with(marked, ".").sum()) - int(_written_with(marked, ",").sum())
    return None if lead == 0 else "." if lead > 0 else ","


def _numbers(text: pd.Series, spelling: Spelling) -> pd.Series:
    if 0 < (percent := text.str.endswith("%")).sum() < (text != "0").sum():
        raise InputError(
            f'Column "{text.name}", row {percent.idxmax()}: "{text[percent].iloc[0]}" is a percentage, but '
            f'"{text[~percent & (text != "0")].iloc[0]}" is not. Write them all in one way.'
        )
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
    plain = text.str.replace("." if decimal == "," else ",", "").str.replace(",", ".")
    return plain.where(_written_with(text, decimal) | text.str.fullmatch(r"(?i)[-+]?inf(inity)?")).astype(np.float64)


def _dates(text: pd.Series, spelling: Spelling) -> pd.Series:
    if spelling.dayfirst is None:
        spelling.dayfirst = dates.order_of(text)
    return dates.read(text, bool(spelling.dayfirst))
