"""Deciding whether a column of text holds numbers, dates or categories, and converting it."""

import re
import unicodedata
from dataclasses import dataclass

import numpy as np
import pandas as pd
from pandas.api import types

from torchmlpr.core.errors import InputError, listing
from torchmlpr.data.columns import Kind

# Marks of an empty cell among numbers or dates. In a column of text they may be real categories.
_MISSING = {"", "-", "--", "\u2013", "\u2014", ".", "..", "?", "*", "**", "***", "****"}
_MISSING |= {"na", "n/a", "n.a.", "#n/a", "<na>", "nan", "nat", "null", "none", "missing"}
_MOSTLY = 0.5  # a column with a larger share of numbers (or dates) is meant to hold nothing else

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_YEAR_FIRST = r"\d{4}(?:-\d\d$|[-/.]\d\d?[-/.]\d\d?(?!\d))"
_YEAR_LAST = r"(\d\d?)[-/.](\d\d?)[-/.](?:\d{4}|\d\d)(?:$|[ T,])"
_MONTH_NAMED = rf"(?:[a-z]+,? )?(?:\d\d?[-/ .]+{_MONTH}[-/ ,]+\d\d|{_MONTH}[-/ ]+(?:\d\d?\w*,? )?\d{{4}})"
_DATE = f"(?:{_YEAR_FIRST}|{_YEAR_LAST}|{_MONTH_NAMED})"


@dataclass
class Spelling:
    """How a file writes its cells. What is None is found from the cells, and then noted here."""

    decimal: str | None = None
    dayfirst: bool | None = None
    missing: tuple[str, ...] = ()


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
        text = (
            values.map(lambda moment: moment.isoformat(" "), na_action="ignore")
            .astype(str)
            .str.removesuffix(" 00:00:00")
        )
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
        return values
    return _from_text(values, kind, spelling or Spelling())


def _from_text(values: pd.Series, kind: Kind | None, spelling: Spelling) -> pd.Series:
    text = values.dropna().astype(str).str.strip()
    text = text[~text.isin(["", *spelling.missing])]
    filled = text[~text.str.lower().isin(_MISSING)]
    if kind is None:
        kind = _likely_kind(filled)
    if kind == "category":
        return text.map(tidy).astype(text.dtype).reindex(values.index)
    converted = _numbers(filled, spelling) if kind == "number" else _dates(filled, spelling)
    bad = filled[converted.isna()]
    if len(bad):
        cells = f"row {bad.index[0]}: {listing(bad[:1])} is not a {kind}"
        if len(bad) > 1:
            cells = f"rows {', '.join(map(str, bad.index[:5]))}: {listing(bad, most=5)} are not {kind}s"
        raise InputError(
            f'Column "{values.name}", {cells}. Add it to data.missing if it marks an empty cell, '
            "or name the column in data.categories (in a DataFrame: give it the category type)."
        )
    return converted.reindex(values.index)


def _likely_kind(text: pd.Series) -> Kind:
    sample = text.iloc[:: max(len(text) // 2000, 1)]
    if sample.empty:
        return "number"
    if sample.str.match(_DATE, case=False).mean() > _MOSTLY:
        return "date"
    digits = _plain(sample).str.replace(r"[.,]", "", regex=True)
    return "number" if pd.to_numeric(digits, errors="coerce").notna().mean() > _MOSTLY else "category"


def _plain(text: pd.Series) -> pd.Series:
    """Without typographic minus signs, and without the spaces or apostrophes that group digits."""
    return text.str.replace("\u2212", "-").str.replace("(?<=\\d)[ \u00a0\u202f'\u2019](?=\\d{3})", "", regex=True)


def _written_with(text: pd.Series, decimal: str) -> pd.Series:
    """Which cells are numbers if `decimal` is the decimal mark and the other mark groups thousands."""
    point, group = re.escape(decimal), re.escape("." if decimal == "," else ",")
    whole = rf"(?:[1-9]\d{{0,2}}(?:{group}\d{{3}})+|\d+)"
    return text.str.fullmatch(rf"[-+]?(?:{whole}(?:{point}\d*)?|{point}\d+)(?:[eE][-+]?\d+)?")


def decimal_mark(text: pd.Series) -> str | None:
    """The decimal mark that more of these cells require, or None if they do not tell."""
    marked = _plain(text[text.str.contains(r"[.,]")].str.strip())
    lead = int(_written_with(marked, ".").sum()) - int(_written_with(marked, ",").sum())
    return None if lead == 0 else "." if lead > 0 else ","


def _numbers(text: pd.Series, spelling: Spelling) -> pd.Series:
    if spelling.decimal != ",":
        try:
            return text.astype(np.float64)
        except ValueError:
            pass
    text = _plain(text)
    decimal = spelling.decimal or decimal_mark(text)
    if decimal is None:
        unclear = text[_written_with(text, ",") & text.str.contains(",")]
        if len(unclear):
            raise InputError(
                f'Column "{text.name}", row {unclear.index[0]}: the comma in "{unclear.iloc[0]}" may mark '
                "decimals or thousands. Say which with data.decimal=comma or data.decimal=point."
            )
        decimal = "."
    plain = text.str.replace("." if decimal == "," else ",", "").str.replace(",", ".")
    return plain.where(_written_with(text, decimal)).astype(np.float64)


def _dates(text: pd.Series, spelling: Spelling) -> pd.Series:
    year_last = text.str.extract(f"^{_YEAR_LAST}").astype(np.float64)
    first, second = year_last[0], year_last[1]
    if spelling.dayfirst is None and (first.notna() & (first != second)).any():
        if (first > 12).any() == (second > 12).any():
            unclear = text[first.notna() & (first != second)]
            raise InputError(
                f'Column "{text.name}", row {unclear.index[0]}: "{unclear.iloc[0]}" may be day or month first. '
                "Say which with data.dayfirst=true or false (in a DataFrame: convert it with pandas.to_datetime)."
            )
        spelling.dayfirst = bool((first > 12).any())
    # pandas would swap an impossible month with the day, and read bare words or numbers as dates.
    readable = text.str.match(_DATE, case=False) & ~((second if spelling.dayfirst else first) > 12)
    parts = [
        pd.to_datetime(text[readable & rows], format="mixed", dayfirst=dayfirst, errors="coerce", utc=True)
        for rows, dayfirst in ((first.isna(), False), (first.notna(), bool(spelling.dayfirst)))
    ]
    return pd.concat([part.dt.tz_localize(None).dt.as_unit("us") for part in parts]).reindex(text.index)


def continues(first: pd.Series, rest: pd.DataFrame) -> bool:
    """Whether a row of text has a number or a date above every column of numbers or dates, as no header has."""
    years = [int(cell) for cell in first if cell.isdecimal()]
    if 3 <= len(years) < len(first) and len(set(np.diff(years))) == 1 and years[0] < years[1]:
        return False  # a wide table, with a column for each year or wavelength
    agreements = []
    for cell, (_, values) in zip(first, rest.items(), strict=True):
        filled = values[~values.str.lower().isin(_MISSING)]
        if len(filled) and cell.lower() not in _MISSING and (kind := _likely_kind(filled)) != "category":
            agreements.append(_likely_kind(pd.Series([cell])) == kind)
    return bool(agreements) and all(agreements)
