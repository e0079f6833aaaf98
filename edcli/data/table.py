"""The one reader behind every command: a table's names, and its rows in blocks."""

from __future__ import annotations

import io
import itertools
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import polars as pl

from edcli import threads
from edcli.choices import DateOrder
from edcli.data import source
from edcli.data.blocks import Block, FrameBlock, text_blocks
from edcli.data.cells import Cells, Reader
from edcli.data.layout import LOOK_LINES, find_layout
from edcli.data.numbers import DecimalMarks
from edcli.data.records import MAX_RECORD_BYTES, cut
from edcli.data.rejects import Rejects
from edcli.data.spelling import folded, loose, suggestion
from edcli.errors import DataError, UsageError
from edcli.log import Log, counted, quoted

MAX_COLUMNS = 10_000
_EVIDENCE_ROWS = 2_000
_SAMPLE_CELLS = 10_000_000
_LINE_END = re.compile(rb"\r\n|\r|\n")


@dataclass(frozen=True)
class Dialect:
    """What the user states. The reader works out the rest."""

    separator: str | None = None
    encoding: str | None = None
    decimal: str | None = None
    skip_rows: int | None = None
    date_order: DateOrder | None = None

    def __post_init__(self) -> None:
        mark = self.separator
        if mark is not None and (len(mark) != 1 or not mark.isascii() or mark.isalnum() or mark in '"\r\n'):
            raise UsageError(f"--separator: {quoted(mark)} is not one punctuation mark. Try ',' ';' '|' or tab.")
        if self.decimal not in (None, ".", ","):
            raise UsageError("--decimal must be '.' or ','.")
        if self.encoding is not None:
            source.check_encoding(self.encoding)


def block_bytes(columns: int) -> int:
    """Enough rows to keep Polars busy, and few enough that memory levels off early."""
    return min(max(80_000 * columns, 1 << 19), 1 << 22)


class Table:
    def __init__(self, name: str, header: list[str], dialect: Dialect, log: Log, separator: str = ",") -> None:
        if len(header) > MAX_COLUMNS:
            raise DataError(f"{name}: it has {len(header):,} columns, and the limit is {MAX_COLUMNS:,}.")
        self.name, self.header, self.separator = name, header, separator
        self.names = [cell.strip() or f"column_{place}" for place, cell in enumerate(header, 1)]
        self._folded: dict[str, str] = {}
        for place, column in enumerate(self.names, 1):
            if (first := self._folded.get(folded(column))) is not None:
                raise DataError(
                    f"{name}: the header has a duplicate name: {quoted(column)} is both column "
                    f"{self.names.index(first) + 1} and column {place}. Rename one of them."
                )
            self._folded[folded(column)] = column
        self.blocks: Iterator[Block] = iter(())
        self._head: list[Block] = []
        self.reader = Reader(name, DecimalMarks(dialect.decimal, separator), dialect.date_order, log)

    @staticmethod
    def of(frame: pl.DataFrame) -> Table:
        table = Table("the frame", frame.columns, Dialect(), Log())
        table.blocks = _frame_blocks(frame.iter_slices(50_000), table)
        return table

    def get(self, name: str, loosely: bool = True) -> str | None:
        """The table's own spelling of a column's name."""
        if (exact := self._folded.get(folded(name))) is not None:
            return exact
        near = [column for column in self.names if loosely and loose(column) == loose(name)]
        return near[0] if len(near) == 1 else None

    def find(self, name: str, wanted_by: str) -> str:
        if (column := self.get(name)) is None:
            hint = suggestion(name, self.names)
            if len(self.names) == 1:
                hint += " If the file has several columns, use --separator."
            raise DataError(f"{self.name}: there is no column {quoted(name)}, which {wanted_by} needs. {hint}")
        return column

    def sample(self, rows: int, names: Collection[str] | None = None) -> pl.DataFrame:
        """The first rows, as text. They are still there to be read."""
        rows = min(rows, _SAMPLE_CELLS // len(self.names))
        while sum(len(block.lines) + len(block.broken) for block in self._head) < rows:
            if (block := next(self.blocks, None)) is None:
                break
            self._head.append(block)
        wanted = self.names if names is None else [name for name in self.names if name in names]
        frames, count = [pl.DataFrame(schema=dict.fromkeys(wanted, pl.String))], 0
        for block in self._head:
            if count < rows and len(block.lines) and wanted:
                frame = block.frame((), wanted)
                frames.append(pl.DataFrame([frame[name] for name in wanted]))
                count += frame.height
        return pl.concat(frames).head(rows).rechunk()

    def read(self, numbers: Collection[str], texts: Collection[str], rejects: Rejects | None = None) -> Iterator[Cells]:
        """Every row, once. Call `sound` on each block after taking its columns."""
        reader = self.reader
        reader.rejects = rejects
        reader.sample = self.sample(_EVIDENCE_ROWS, None if reader.is_text else {*numbers, *texts})
        reader.marks.settle(reader.sample)
        reader.output_mark = reader.marks.usual or "."
        texts = set(texts)
        plain = {name for name in numbers if name not in texts and reader.is_plain(name)}
        texts |= set(numbers) - plain

        def blocks() -> Iterator[Block]:
            while self._head:
                yield self._head.pop(0)
            yield from self.blocks

        rows = 0
        for cells in threads.ahead(lambda block: Cells(block, block.frame(plain, texts), reader), blocks()):
            yield cells
            rows += cells.rows
            reader.log.progress(f"Reading {self.name}: {rows:,} rows")


@contextmanager
def open_table(path: str, dialect: Dialect, log: Log) -> Iterator[Table]:
    name = source.shown(path)
    with source.opened(path) as raw:
        stream, kind = source.unpacked(raw, name)
        if kind == "text":
            yield _text_table(source.utf8_chunks(stream, name, dialect.encoding, log), name, dialect, log)
            return
        with source.reading(name):
            # Both formats keep their index at the end, so a pipe has to be read whole.
            file = raw if stream is raw and raw.seekable() and path != "-" else io.BytesIO(stream.read())
        if kind == "parquet":
            yield _parquet_table(file, name, dialect, log)
        else:
            from edcli.data.workbook import sheet_as_text

            dialect = replace(dialect, separator=",", decimal=dialect.decimal or ".")
            yield _text_table(iter([sheet_as_text(file.read(), name, log)]), name, dialect, log)


def _text_table(chunks: Iterator[bytes], name: str, dialect: Dialect, log: Log) -> Table:
    start = b""
    for chunk in chunks:
        start += chunk
        enough = max(start.count(b"\n"), start.count(b"\r")) > LOOK_LINES + (dialect.skip_rows or 0)
        if enough or len(start) > MAX_RECORD_BYTES * (1 + bool(dialect.skip_rows)):
            break
    start = start.removeprefix("\ufeff".encode())
    if len(start) > MAX_RECORD_BYTES and not _LINE_END.search(start, 0, MAX_RECORD_BYTES):
        raise DataError(f"{name}, line 1: the record is longer than the limit of {MAX_RECORD_BYTES // 10**6} MB.")
    layout = find_layout(start.decode(), name, dialect.separator, dialect.skip_rows)
    if layout.titles:
        log.note(f"{name}: skipped {counted(layout.titles, 'line')} above the header, on line {layout.lines}.")
    end = next(itertools.islice(_LINE_END.finditer(start), layout.lines - 1, None), None)
    body = itertools.chain([start[end.end() :] if end else b""], chunks)
    table = Table(name, layout.header, dialect, log, layout.separator)
    table.reader.is_text = True
    records = cut(body, layout.separator, block_bytes(layout.width), layout.lines + 1, name)
    table.blocks = text_blocks(records, layout, table.names)
    return table


def _parquet_table(file: io.BufferedIOBase, name: str, dialect: Dialect, log: Log) -> Table:
    @contextmanager
    def checked() -> Iterator[None]:
        try:
            yield
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError):
            raise DataError(f"{name}: the Parquet data is damaged or cut off. Export the file again.") from None

    def frames() -> Iterator[pl.DataFrame]:
        with checked():
            yield from scan.collect_batches(chunk_size=max(1_000, 500_000 // len(table.names)))

    with checked():
        scan = pl.scan_parquet(file)  # type: ignore[arg-type]
        table = Table(name, scan.collect_schema().names(), dialect, log)
    table.blocks = _frame_blocks(frames(), table)
    return table


def _frame_blocks(frames: Iterator[pl.DataFrame], table: Table) -> Iterator[Block]:
    first = 1
    for frame in frames:
        yield FrameBlock(frame, table.names, first)
        first += frame.height
