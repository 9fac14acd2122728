"""A file that has been read into named columns, which are then converted as they are needed."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from torchmlpr.core.errors import InputError
from torchmlpr.core.progress import working
from torchmlpr.core.text import shortened
from torchmlpr.data import cells, conversion, date_formats, formats, remedies, suspects
from torchmlpr.data.columns import Kind
from torchmlpr.data.options import Findings, Options, RowError
from torchmlpr.data.spelling import Spelling


@dataclass
class Source:
    raw: pd.DataFrame  # as the file spells or types its cells, indexed by their line
    spelling: Spelling = field(default_factory=Spelling)
    path: Path | None = None
    options: Options = field(default_factory=Options)
    found: Findings = field(default_factory=Findings)

    @classmethod
    def read(
        cls,
        path: Path,
        options: Options,
        *,
        numbers: bool = False,
        needs_format: bool = True,
        read_stored: Callable[[Path, Options], pd.DataFrame] = formats.read_stored,
    ) -> "Source":
        """`numbers` lets plain numbers lose their spelling. With `needs_format`, `date_format` must fit a column."""
        source = cls(pd.DataFrame(), Spelling(), path := path.expanduser(), options)
        with working(f"Reading {path.name}"), source._advised():
            if formats.has_lines(path):
                numbers = numbers and options.date_format is None
                source.raw, source.spelling = formats.read_lines(path, options, source.found, numbers=numbers)
            else:
                source.raw = read_stored(path, options)
                source.spelling = cells.spelling_of(source.raw, options, None)
            if options.date_format is not None:
                dated = date_formats.with_iso_dates(source.raw, options.date_format, options.missing)
                if dated is None and needs_format:
                    raise InputError(
                        f'No column of "{path}" is written as date_format, {shortened(options.date_format)}.'
                    )
                source.raw = source.raw if dated is None else dated
        return source

    def converted(self, names: list[str] | None = None, kinds: Mapping[str, Kind] | None = None) -> pd.DataFrame:
        """These columns, or all, as what `kinds` says they hold, or else as what they appear to."""
        with working("Converting the cells"), self._advised():
            text = self.raw if names is None else self.raw[names]
            table = conversion.convert(text, self.spelling, kinds or {}, self.found.notes)
        if suspects.ends_in_sum(table):
            note = f"Row {table.index[-1]} is the sum of the rows above it, and is used as data. If it is a total, "
            is_one_range = self.path is not None and formats.has_lines(self.path) and self.options.lines is None
            lines = f"set data.lines={table.index[0]}-{table.index[-2]}"
            self.found.notes.append(note + (lines if is_one_range else "leave it out."))
        return table

    @contextmanager
    def _advised(self) -> Iterator[None]:
        """Put the settings that would read the file in place of the general advice, where some can be found."""
        try:
            yield
        except RowError as error:
            advice = ""
            with suppress(InputError):
                if error.column in self.raw.columns:
                    advice = remedies.for_dates(self.raw, error.column, self.spelling)
                if not advice and self.path is not None and formats.has_lines(self.path):
                    grid = formats.all_rows(self.path, self.options, self.found)
                    advice = remedies.for_lines(grid, self.options, self.found, error.line)
            raise InputError(f"{error.problem} {advice}" if advice else str(error)) from None
