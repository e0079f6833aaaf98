"""Opening a file, with a function for each format."""

import codecs
import io
import itertools
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import IO, Any

import polars as pl

from edcli.errors import DataError
from edcli.log import Log
from edcli.numerics.arrays import Array
from edcli.tables.blocks import frame_blocks, frame_blocks_with_footer
from edcli.tables.decoding import utf8_chunks
from edcli.tables.dialect import Dialect
from edcli.tables.layout import LOOKED_AT_LINES, find_layout, shows_a_table
from edcli.tables.origin import Origin
from edcli.tables.packing import seekable, unpack
from edcli.tables.pauses import Pause, Trickle
from edcli.tables.records import MAX_RECORD_BYTES, Records, cut_records
from edcli.tables.source import may_trickle, open_source, reading_errors, source_name
from edcli.tables.table_file import Outline, TableFile
from edcli.tables.text_blocks import text_blocks
from edcli.tables.typed_cells import with_plain_types
from edcli.words import counted, quoted

_TYPED_BLOCK_CELLS = 500_000
_LINE_END = re.compile(rb"\r\n|\r|\n")
_INTERVAL_FIELDS = ["months", "days", "nanoseconds"]


@contextmanager
def open_file(path: str, copy: IO[bytes] | None, dialect: Dialect, log: Log) -> Iterator[TableFile]:
    name = source_name(path)
    with open_source(path, copy) as raw:
        stream, file_format = unpack(raw, name, log)
        yield _FORMATS[file_format](stream, name, dialect, log)


def frame_file(columns: Sequence[pl.Series], name: str, dialect: Dialect, log: Log) -> TableFile:
    if not columns:
        raise DataError(f"{name}: it has no columns.")
    header = [column.name for column in columns]
    outline = Outline(origin=Origin(name, log, is_file=False), header=header, types=_types_of(columns))
    frames = pl.DataFrame(list(map(pl.Series.alias, columns, outline.names))).iter_slices(
        _typed_block_rows(len(header))
    )
    return TableFile(outline, dialect, partial(frame_blocks, frames, first_line=0))


def _typed_block_rows(columns: int) -> int:
    return max(1_000, _TYPED_BLOCK_CELLS // columns)


def block_bytes(columns: int) -> int:
    """Enough rows to keep Polars busy, and few enough that memory levels off early."""
    return min(max(80_000 * columns, 1 << 19), 1 << 22)


def _text_file(stream: io.BufferedReader, name: str, dialect: Dialect, log: Log) -> TableFile:
    source = Trickle(stream) if dialect.awaited_columns and may_trickle(stream) else stream
    return _file_of_text(utf8_chunks(source, name, dialect.encoding, log), Origin(name, log, is_text=True), dialect)


def _file_of_text(
    chunks: Iterator[bytes | Pause], origin: Origin, dialect: Dialect, row_starts: Array | None = None
) -> TableFile:
    """With `row_starts`, the line on which each row of a sheet starts, messages count those rows."""
    name = origin.name
    start, pauses = _first_lines(chunks, name, dialect)
    layout = find_layout(start.decode(), name, dialect)
    if layout.titles:
        origin.log.note(
            f"{name}: skipped {counted(layout.titles, 'line')} above the header, on line {layout.header_line}."
        )
    line_starts = itertools.chain([0], (line_end.end() for line_end in _LINE_END.finditer(start)))
    body_start = next(itertools.islice(line_starts, layout.header_line, None), len(start))
    body = itertools.chain([start[body_start:]], pauses, chunks)
    records = cut_records(
        body, layout.separator, block_bytes(layout.width), layout.header_line + 1, name, layout.is_aligned
    )
    if row_starts is not None:
        records = (
            replace(each, lines=row_starts.searchsorted(each.lines, "right"))
            for each in records
            if isinstance(each, Records)
        )
    outline = Outline(origin=origin, header=layout.header, has_header=layout.has_header, separator=layout.separator)
    return TableFile(outline, dialect, partial(text_blocks, records, layout, origin))


def _first_lines(chunks: Iterator[bytes | Pause], name: str, dialect: Dialect) -> tuple[bytes, list[Pause]]:
    """As many chunks as the layout needs to be found, and the pause after them, if there is one."""
    skipped_lines = dialect.skip_rows or 0
    most_bytes = 2 * MAX_RECORD_BYTES if skipped_lines else MAX_RECORD_BYTES
    start = b""
    for chunk in chunks:
        if isinstance(chunk, Pause):
            start = start.removeprefix(codecs.BOM_UTF8)
            if shows_a_table(start.decode(), dialect):
                return start, [chunk]
            continue
        start += chunk
        lines = max(start.count(b"\n"), start.count(b"\r"))
        if lines > LOOKED_AT_LINES + skipped_lines or len(start) > most_bytes:
            break
    start = start.removeprefix(codecs.BOM_UTF8)
    if len(start) > MAX_RECORD_BYTES and not _LINE_END.search(start, 0, MAX_RECORD_BYTES):
        raise DataError(f"{name}, line 1: the record is longer than the limit of {MAX_RECORD_BYTES // 10**6} MB.")
    return start, []


def _workbook_file(stream: io.BufferedReader, name: str, dialect: Dialect, log: Log) -> TableFile:
    from edcli.tables.workbook import sheet_as_text

    with reading_errors(name):
        sheet = sheet_as_text(stream.read(), name, dialect, log)
    dialect = replace(dialect, separator=",", decimal=dialect.decimal or ".")
    origin = Origin(name, log, is_text=True, is_sheet=True)
    file = _file_of_text(iter([sheet.text]), origin, dialect, sheet.row_starts)
    return replace(file, comma_places=sheet.comma_places)


def _parquet_file(stream: io.BufferedReader, name: str, dialect: Dialect, log: Log) -> TableFile:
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

    def frames() -> Iterator[pl.DataFrame]:
        with _parquet_errors(name):
            yield from parquet.collect_batches(chunk_size=_typed_block_rows(no_rows.width))

    outline = Outline(
        origin=Origin(name, log), header=no_rows.columns, types=_types_of(no_rows), index_columns=index_columns
    )
    return TableFile(outline, dialect, partial(frame_blocks_with_footer, frames()))


def _types_of(columns: Iterable[pl.Series]) -> dict[str, pl.DataType]:
    return {column.name: with_plain_types(column.clear()).dtype for column in columns}


def _pandas_columns(file: Any) -> tuple[list[str], list[str]]:
    """Those that pandas stored as its index, and those that hold its periods."""
    try:
        stored = json.loads(pl.read_parquet_metadata(file)["pandas"])
        periods = [each["field_name"] for each in stored.get("columns", ()) if "period[" in each["numpy_type"]]
        return [name for name in stored["index_columns"] if isinstance(name, str)], periods
    except (AttributeError, LookupError, TypeError, ValueError):
        return [], []


def _without_intervals(parquet: pl.LazyFrame, name: str, log: Log) -> pl.LazyFrame:
    """Polars can name such a column, but not read it."""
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


_FORMATS = {"text": _text_file, "parquet": _parquet_file, "workbook": _workbook_file}
