"""Opening a file, with a function for each format."""

import codecs
import io
import itertools
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import IO

import polars as pl

from edcli.errors import DataError
from edcli.log import Log
from edcli.numerics.arrays import Array
from edcli.tables.blocks import frame_blocks, typed_block_rows
from edcli.tables.decoding import utf8_chunks
from edcli.tables.dialect import Dialect
from edcli.tables.layout import LOOKED_AT_LINES, find_layout, shows_a_table
from edcli.tables.origin import Origin
from edcli.tables.packing import unpack
from edcli.tables.parquet import parquet_file
from edcli.tables.pauses import Pause, Trickle
from edcli.tables.records import MAX_RECORD_BYTES, Records, cut_records
from edcli.tables.source import may_trickle, open_source, reading_errors, source_name
from edcli.tables.table_file import Outline, TableFile
from edcli.tables.text_blocks import text_blocks
from edcli.tables.typed_cells import plain_types_of
from edcli.words import counted

_LINE_END = re.compile(rb"\r\n|\r|\n")


@contextmanager
def open_file(
    path: str, copy: IO[bytes] | None, dialect: Dialect, log: Log, name: str | None = None
) -> Iterator[TableFile]:
    """Messages call it by `name`, if that is not its path."""
    name = name or source_name(path)
    with open_source(path, copy) as raw:
        stream, file_format = unpack(raw, name, log)
        yield _FORMATS[file_format](stream, name, dialect, log)


def frame_file(columns: Sequence[pl.Series], name: str, dialect: Dialect, log: Log) -> TableFile:
    if not columns:
        raise DataError(f"{name}: it has no columns.")
    header = [column.name for column in columns]
    outline = Outline(origin=Origin(name, log, is_file=False), header=header, types=plain_types_of(columns))
    frames = pl.DataFrame(list(map(pl.Series.alias, columns, outline.names))).iter_slices(typed_block_rows(len(header)))
    return TableFile(outline, dialect, partial(frame_blocks, frames, first_line=0))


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


_FORMATS = {"text": _text_file, "parquet": parquet_file, "workbook": _workbook_file}
