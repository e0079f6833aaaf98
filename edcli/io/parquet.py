"""Reading a Parquet file in blocks, as a whole or by ranges of rows."""

import io
import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import polars as pl

from edcli.errors import DataError
from edcli.io.blocks import Block, FrameBlock, frame_blocks, plain_types_of, typed_block_rows, with_footer
from edcli.io.dialect import Dialect
from edcli.io.footers import FIRST_ROWS
from edcli.io.paths import reading_errors
from edcli.io.sources import Origin, seekable
from edcli.io.table import Outline, TableFile
from edcli.log import Log
from edcli.text import quoted

_INTERVAL_FIELDS = ["months", "days", "nanoseconds"]


def parquet_file(stream: io.BufferedReader, name: str, dialect: Dialect, log: Log) -> TableFile:
    """Open a Parquet file, and warn of the columns that cannot be read as they were meant."""
    with reading_errors(name):
        file = seekable(stream)
    with _parquet_errors(name):
        index_columns, period_columns = _pandas_columns(file)
        file.seek(0)
        parquet = _without_intervals(pl.scan_parquet(file), name, log)
        no_rows = pl.DataFrame(schema=parquet.collect_schema())
    if not no_rows.width:
        raise DataError(f"{name}: it has no columns.")
    for column in period_columns:
        log.warn(
            f"{name}: column {quoted(column)} holds pandas periods, which are read as their count since 1970. "
            "Save them as dates, with .dt.to_timestamp()."
        )

    rows = _ParquetRows(parquet, name, typed_block_rows(no_rows.width))
    outline = Outline(
        origin=Origin(name, log), header=no_rows.columns, types=plain_types_of(no_rows), index_columns=index_columns
    )
    return TableFile(outline, dialect, rows.all_blocks, ranges=rows if stream.seekable() else None)


class _ParquetRows:
    """The `RowRanges` of a Parquet file."""

    def __init__(self, parquet: pl.LazyFrame, name: str, block_rows: int) -> None:
        self._parquet, self._name, self.block_rows = parquet, name, block_rows

    @cached_property
    def count(self) -> int:
        with _parquet_errors(self._name):
            return int(self._parquet.select(pl.len()).collect().item())

    def all_blocks(self, names: list[str]) -> Iterator[Block]:
        return with_footer(frame_blocks(self._frames(self._parquet), names))

    def blocks(self, names: list[str], rows: range) -> Iterator[Block]:
        if rows.stop < self.count:
            return self._plain_blocks(names, rows)
        return with_footer(self._plain_blocks(names, rows), next(self._plain_blocks(names, range(FIRST_ROWS)), None))

    def _plain_blocks(self, names: list[str], rows: range) -> Iterator[FrameBlock]:
        return frame_blocks(self._frames(self._parquet.slice(rows.start, len(rows))), names, rows.start + 1)

    def _frames(self, parquet: pl.LazyFrame) -> Iterator[pl.DataFrame]:
        with _parquet_errors(self._name):
            yield from parquet.collect_batches(chunk_size=self.block_rows)


def _pandas_columns(file: Any) -> tuple[list[str], list[str]]:
    """Return the columns that pandas stored as its index, and those that hold its periods."""
    try:
        stored = json.loads(pl.read_parquet_metadata(file)["pandas"])
        periods = [column["field_name"] for column in stored.get("columns", ()) if "period[" in column["numpy_type"]]
        return [name for name in stored["index_columns"] if isinstance(name, str)], periods
    except (AttributeError, LookupError, TypeError, ValueError):
        return [], []


def _without_intervals(parquet: pl.LazyFrame, name: str, log: Log) -> pl.LazyFrame:
    """Drop each INTERVAL column, with a warning. Polars can name such a column, but not read it."""
    for column, dtype in parquet.collect_schema().items():
        if isinstance(dtype, pl.Struct) and [field.name for field in dtype.fields] == _INTERVAL_FIELDS:
            log.warn(f"{name}: column {quoted(column)} is an INTERVAL, and is left out. Save it as a number of days.")
            parquet = parquet.drop(pl.selectors.by_name(column))
    return parquet


@contextmanager
def _parquet_errors(name: str) -> Iterator[None]:
    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError):
        raise DataError(f"{name}: the Parquet data is damaged or cut off. Export the file again.") from None
