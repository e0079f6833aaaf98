"""Reading a Parquet file in blocks, as a whole or by ranges of rows."""

import io
import json
import os
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager, nullcontext, suppress
from decimal import Decimal
from functools import cached_property, partial
from typing import Any

import polars as pl

from edcli.errors import DataError
from edcli.io.blocks import (
    Block,
    FrameBlock,
    frame_blocks,
    is_known_zone,
    plain_types_of,
    typed_block_rows,
    with_footer,
    with_subtotals,
)
from edcli.io.dialect import Dialect
from edcli.io.footers import FIRST_ROWS
from edcli.io.parquet_footer import MAGIC, OddTypes, closed, copy_with_footer, find_odd_types
from edcli.io.paths import reading_errors
from edcli.io.sources import Origin, seekable
from edcli.io.table import Outline, TableFile
from edcli.log import Log
from edcli.polars_settings import POLARS_VARIABLES
from edcli.text import quoted

_POLARS_ERRORS = (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError)
_ARROW_SCHEMA = b"ARROW:schema"
_DAYS_IN_A_MONTH = 30  # As databases take it in an INTERVAL.


def parquet_file(stream: io.BufferedReader, name: str, dialect: Dialect, log: Log) -> TableFile:
    """Open a Parquet file. One with a type that Polars cannot read is read from a copy without that type."""
    with reading_errors(name):
        file = seekable(stream)
    try:
        odd = find_odd_types(file, _can_read_zone)
    except (OSError, LookupError, RecursionError, TypeError, ValueError):
        raise _damaged(name) from None
    try:
        parquet, metadata = _scan(file, odd)
        stored = parquet.collect_schema()
    except _POLARS_ERRORS:
        raise DataError(
            f"{name}: a column has a type or a time zone that cannot be read, or else the file is not whole. Export it "
            "again, with only numbers, texts, dates, and times in UTC."
        ) from None
    if not stored:
        raise DataError(f"{name}: it has no columns.")
    index_columns, frequencies = _pandas_columns(metadata, stored)
    causes = dict.fromkeys(odd.variants, "is a VARIANT, which cannot be read. Export it as numbers or as text.")
    with _parquet_errors(name):
        for column, frequency in frequencies.items():
            if (starts := _period_starts(_column(column, stored), frequency)) is None:
                causes[column] = f"holds periods of {quoted(frequency)}. Save them as dates, with .dt.to_timestamp()."
            else:
                parquet = parquet.with_columns(starts.alias(column))
        no_rows = pl.DataFrame(schema=parquet.collect_schema())

    rows = _ParquetRows(parquet, name, typed_block_rows(no_rows.width), dialect.levels_like_totals)
    outline = Outline(
        origin=Origin(name, log),
        header=no_rows.columns,
        types=plain_types_of(no_rows),
        index_columns=index_columns,
        unusable={no_rows.columns.index(column): cause for column, cause in causes.items()},
    )
    has_ranges = stream.seekable() and not odd.plain_footer  # Each range would make a copy of its own.
    return TableFile(outline, dialect, rows.all_blocks, ranges=rows if has_ranges else None)


def _can_read_zone(zone: str) -> bool:
    """Tell whether Polars opens a file with this zone. With our settings, which Python callers lack, it opens any."""
    return not zone or POLARS_VARIABLES.items() <= os.environ.items() or is_known_zone(zone)


class _ParquetRows:
    """The `RowRanges` of a Parquet file."""

    def __init__(self, parquet: pl.LazyFrame, name: str, block_rows: int, levels: Collection[str]) -> None:
        self._parquet, self._name, self.block_rows, self._levels = parquet, name, block_rows, levels

    @cached_property
    def count(self) -> int:
        with _parquet_errors(self._name):
            return int(self._parquet.select(pl.len()).collect().item())

    def all_blocks(self, names: list[str]) -> Iterator[Block]:
        return with_footer(frame_blocks(self._frames(self._parquet), names), self._levels)

    def blocks(self, names: list[str], rows: range) -> Iterator[Block]:
        if rows.stop < self.count:
            return with_subtotals(self._plain_blocks(names, rows), self._levels)
        top = next(self._plain_blocks(names, range(FIRST_ROWS)), None)
        return with_footer(self._plain_blocks(names, rows), self._levels, top)

    def _plain_blocks(self, names: list[str], rows: range) -> Iterator[FrameBlock]:
        return frame_blocks(self._frames(self._parquet.slice(rows.start, len(rows))), names, rows.start + 1)

    def _frames(self, parquet: pl.LazyFrame) -> Iterator[pl.DataFrame]:
        with _parquet_errors(self._name):
            yield from parquet.collect_batches(chunk_size=self.block_rows)


def _scan(file: Any, odd: OddTypes) -> tuple[pl.LazyFrame, dict[str, str]]:
    """Return a file's rows, with the columns of odd types converted, and its metadata."""
    footer, durations = odd.plain_footer, {}
    if footer and odd.decimal_scales and _ARROW_SCHEMA in footer:
        # Arrow's own schema would bring the type back. Of all that it adds, only durations change a value.
        by_arrow = pl.read_parquet_schema(io.BytesIO(MAGIC + closed(footer)))
        durations = {name: dtype for name, dtype in by_arrow.items() if dtype == pl.Duration}
        footer = footer.replace(_ARROW_SCHEMA, _ARROW_SCHEMA.lower())
    with copy_with_footer(file, odd.footer_start, footer) if footer else nullcontext(file) as plain:
        plain.seek(0)
        metadata = pl.read_parquet_metadata(plain)
        plain.seek(0)
        parquet = pl.scan_parquet(plain)
    if not footer:
        return parquet, metadata
    stored = parquet.collect_schema()
    converted = {name: _column(name, stored).cast(dtype) for name, dtype in durations.items()}
    converted |= {name: _as_duration(_column(name, stored)) for name in odd.intervals}
    for name, scale in odd.decimal_scales.items():
        converted[name] = _column(name, stored).map_batches(partial(_as_digits, scale), pl.String, is_elementwise=True)
    return parquet.with_columns(cells.alias(name) for name, cells in converted.items()), metadata


def _column(name: str, schema: pl.Schema) -> pl.Expr:
    """Select a column by its place, since Polars would take some names for patterns."""
    return pl.nth(schema.names().index(name))


def _as_duration(interval: pl.Expr) -> pl.Expr:
    """Convert the bytes of an INTERVAL, which are its months, days and milliseconds."""
    parts = interval.bin.reinterpret(dtype=pl.Array(pl.Int32, 3))
    months, days, milliseconds = (parts.arr.get(index).cast(pl.Int64) for index in range(3))
    # Older releases of Polars turn a null into zeros here.
    return pl.when(interval.is_not_null()).then(
        pl.duration(days=_DAYS_IN_A_MONTH * months + days, milliseconds=milliseconds % 2**32, time_unit="ms")
    )


def _as_digits(scale: int, decimals: pl.Series) -> pl.Series:
    """Convert the bytes of a decimal to text, which keeps all its digits."""
    texts = [
        None if cell is None else f"{Decimal(f'{int.from_bytes(cell, signed=True)}e{-scale}'):f}" for cell in decimals
    ]
    return pl.Series(texts, dtype=pl.String)


def _pandas_columns(metadata: dict[str, str], schema: pl.Schema) -> tuple[list[str], dict[str, str]]:
    """Return the columns that pandas stored as its index, and the frequency of each that counts its periods."""
    index_columns, frequencies = [], {}
    with suppress(AttributeError, LookupError, TypeError, ValueError):
        stored = json.loads(metadata["pandas"])
        index_columns = [name for name in stored["index_columns"] if isinstance(name, str)]
        for column in stored.get("columns", ()):
            period = re.fullmatch(r"period\[(.*)\]", column["numpy_type"])
            if period and schema[column["field_name"]].is_integer():
                frequencies[column["field_name"]] = period[1]
    dtype: Any
    for name, dtype in schema.items():  # Newer releases of Polars keep the type that pandas gave a column.
        if hasattr(dtype, "ext_name") and dtype.ext_name() == "pandas.period":
            frequencies[name] = json.loads(dtype.ext_metadata())["freq"]
    return index_columns, frequencies


@contextmanager
def _parquet_errors(name: str) -> Iterator[None]:
    try:
        yield
    except _POLARS_ERRORS:
        raise _damaged(name) from None


def _damaged(name: str) -> DataError:
    return DataError(f"{name}: the Parquet data is damaged or cut off. Export the file again.")


# The periods of pandas, which Parquet stores as their count since 1970.

_FREQUENCY = re.compile(r"\d*(?P<unit>[A-Za-z]+)(?:-(?P<end>[A-Z]{3}))?")
_MONTHS = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")
_WEEKDAYS = ("SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT")
# The second name of a unit is from before pandas 2.2.
_MONTHS_IN = {"Y": 12, "A": 12, "Q": 3, "M": 1}
_MICROSECONDS_IN = {
    name: count
    for names, count in (("h H", 3_600 * 10**6), ("min T", 60 * 10**6), ("s S", 10**6), ("ms L", 1_000), ("us U", 1))
    for name in names.split()
}
_NOT_A_TIME = -(2**63)


def _period_starts(column: pl.Expr, frequency: str) -> pl.Expr | None:
    """Return the date or time at which each period starts, or None for an unknown frequency."""
    if not (match := _FREQUENCY.fullmatch(frequency)):
        return None
    unit, end = match["unit"], match["end"]
    count = column.to_physical().cast(pl.Int64).replace(_NOT_A_TIME, None)
    if unit in _MONTHS_IN and end in (None, *_MONTHS):  # A fiscal year is named after the year in which it ends.
        months = count * _MONTHS_IN[unit] + _MONTHS.index(end or "DEC") - 11
        return pl.date(1970 + months // 12, months % 12 + 1, 1)
    if unit == "W" and end in (None, *_WEEKDAYS):  # Week 0 of those that end on Sunday starts on 22 December 1969.
        return (7 * count + _WEEKDAYS.index(end or "SUN") - 10).cast(pl.Date)
    if unit == "B":  # Business days. 1970 starts three days after a Monday.
        return ((count + 3) // 5 * 7 + (count + 3) % 5 - 3).cast(pl.Date)
    if unit == "D":
        return count.cast(pl.Date)
    if unit in _MICROSECONDS_IN:
        return (count * _MICROSECONDS_IN[unit]).cast(pl.Datetime("us"))
    return count.cast(pl.Datetime("ns")) if unit in ("ns", "N") else None
