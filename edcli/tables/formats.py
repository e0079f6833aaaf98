"""Opening a table, with a function for each format."""

import io
import itertools
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import polars as pl

from edcli.errors import DataError
from edcli.log import Log
from edcli.tables.blocks import frame_blocks
from edcli.tables.decoding import utf8_chunks
from edcli.tables.dialect import Dialect
from edcli.tables.layout import LOOKED_AT_LINES, find_layout
from edcli.tables.origin import Origin
from edcli.tables.records import MAX_RECORD_BYTES, cut_records
from edcli.tables.source import open_source, reading_errors, source_name, unpack
from edcli.tables.table import Table
from edcli.tables.text_blocks import text_blocks
from edcli.words import counted

_FRAME_BLOCK_ROWS = 50_000
_LINE_END = re.compile(rb"\r\n|\r|\n")


@contextmanager
def open_table(path: str, dialect: Dialect, log: Log) -> Iterator[Table]:
    name = source_name(path)
    with open_source(path) as raw:
        stream, table_format = unpack(raw, name)
        if table_format == "text":
            yield _text_table(utf8_chunks(stream, name, dialect.encoding, log), name, dialect, log)
            return
        # The other formats keep their index at the end, so a pipe has to be read whole.
        can_seek = stream is raw and raw.seekable() and path != "-"
        with reading_errors(name):
            file = raw if can_seek else io.BytesIO(stream.read())
        yield _SEEKING_FORMATS[table_format](file, name, dialect, log)


def frame_table(frame: pl.DataFrame) -> Table:
    origin = Origin("the frame", Log(), is_file=False)
    return Table(origin, frame.columns, partial(frame_blocks, frame.iter_slices(_FRAME_BLOCK_ROWS)), Dialect())


def block_bytes(columns: int) -> int:
    """Enough rows to keep Polars busy, and few enough that memory levels off early."""
    return min(max(80_000 * columns, 1 << 19), 1 << 22)


def _text_table(chunks: Iterator[bytes], name: str, dialect: Dialect, log: Log) -> Table:
    start = _first_lines(chunks, name, dialect.skip_rows or 0)
    layout = find_layout(start.decode(), name, dialect.separator, dialect.skip_rows)
    if layout.titles:
        log.note(f"{name}: skipped {counted(layout.titles, 'line')} above the header, on line {layout.header_line}.")
    header_end = next(itertools.islice(_LINE_END.finditer(start), layout.header_line - 1, None), None)
    body = itertools.chain([start[header_end.end() :] if header_end else b""], chunks)
    records = cut_records(body, layout.separator, block_bytes(layout.width), layout.header_line + 1, name)
    origin = Origin(name, log, is_text=True)
    return Table(origin, layout.header, partial(text_blocks, records, layout), dialect, layout.separator)


def _first_lines(chunks: Iterator[bytes], name: str, skipped_lines: int) -> bytes:
    """As many chunks as the layout needs to be found."""
    most_bytes = 2 * MAX_RECORD_BYTES if skipped_lines else MAX_RECORD_BYTES
    start = b""
    for chunk in chunks:
        start += chunk
        lines = max(start.count(b"\n"), start.count(b"\r"))
        if lines > LOOKED_AT_LINES + skipped_lines or len(start) > most_bytes:
            break
    start = start.removeprefix("\ufeff".encode())
    if len(start) > MAX_RECORD_BYTES and not _LINE_END.search(start, 0, MAX_RECORD_BYTES):
        raise DataError(f"{name}, line 1: the record is longer than the limit of {MAX_RECORD_BYTES // 10**6} MB.")
    return start


def _workbook_table(file: io.BufferedIOBase, name: str, dialect: Dialect, log: Log) -> Table:
    from edcli.tables.workbook import sheet_as_text

    dialect = replace(dialect, separator=",", decimal=dialect.decimal or ".")
    return _text_table(iter([sheet_as_text(file.read(), name, log)]), name, dialect, log)


def _parquet_table(file: io.BufferedIOBase, name: str, dialect: Dialect, log: Log) -> Table:
    with _parquet_errors(name):
        parquet = pl.scan_parquet(file)  # type: ignore[arg-type]
        header = parquet.collect_schema().names()

    def frames() -> Iterator[pl.DataFrame]:
        with _parquet_errors(name):
            yield from parquet.collect_batches(chunk_size=max(1_000, 500_000 // len(header)))

    return Table(Origin(name, log), header, partial(frame_blocks, frames()), dialect)


@contextmanager
def _parquet_errors(name: str) -> Iterator[None]:
    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError):
        raise DataError(f"{name}: the Parquet data is damaged or cut off. Export the file again.") from None


_SEEKING_FORMATS = {"parquet": _parquet_table, "workbook": _workbook_table}
