"""The data of a run, in files or in a caller's frame, and opening it as a table. Each format has a function here."""

from __future__ import annotations

import io
import itertools
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property, partial
from typing import IO, Self

import polars as pl

from edcli import jit, parallel
from edcli.arrays import Array
from edcli.errors import DataError
from edcli.io.added import AddedColumns
from edcli.io.blocks import frame_blocks, plain_types_of, typed_block_rows
from edcli.io.csv.read import text_blocks
from edcli.io.csv.records import MAX_RECORD_BYTES, Records, cut_records
from edcli.io.csv.sniff import SNIFFED_LINES, find_layout, shows_a_table
from edcli.io.dialect import Dialect, SavedDialect
from edcli.io.footers import labels_of_totals
from edcli.io.parquet import parquet_file
from edcli.io.paths import DataPath, can_reopen, files_of, is_pipe, reading_errors, source_name
from edcli.io.scan import Rejects, open_rejects
from edcli.io.sources import (
    FileRecord,
    Origin,
    Pause,
    Trickle,
    copy_of,
    may_trickle,
    open_source,
    sha256_of,
    unpack,
    utf8_chunks,
)
from edcli.io.table import Member, Outline, Table, TableFile
from edcli.log import Log
from edcli.spelling import loose_name, yes_and_no_among
from edcli.text import counted

_SECONDS_SAVED_PER_BYTE = 3e-9
_LINE_END = re.compile(rb"\r\n|\r|\n")


@dataclass(frozen=True, eq=False)
class Data(ABC):
    """The data of a run, with the options for reading it."""

    _: KW_ONLY
    dialect: Dialect = field(default_factory=Dialect)
    rejects: str | None = None  # Where bad rows go. With None they stop the run.
    added: AddedColumns | None = None

    @property
    @abstractmethod
    def name(self) -> str:
        """The name that messages show."""

    @property
    @abstractmethod
    def arguments(self) -> tuple[str, ...]:
        """The arguments by which a command would name the data."""

    @property
    def has_several_files(self) -> bool:
        return False

    @property
    def is_made(self) -> bool:
        """Whether some of its columns were made from a log or from related tables, and so lie in this process."""
        return self.added is not None

    @abstractmethod
    def records(self, row_counts: list[int]) -> list[FileRecord]:
        """Return each file's name, row count and hash. `row_counts` are those of the table, once it has been read."""

    @abstractmethod
    def open_table(self, log: Log) -> AbstractContextManager[Table]: ...

    def _table(self, members: list[Member], log: Log) -> Table:
        return Table(self.name, self.added.extend(members) if self.added else members, log)

    def rereadable(self, hashes: bool = True) -> AbstractContextManager[Self]:
        """Return a context within which the table can be opened more than once. With `hashes`, it has `records`."""
        return nullcontext(self)

    def as_saved(self, saved_dialect: SavedDialect, levels_by_column: Mapping[str, Collection[str]]) -> Self:
        """Return the data for a model that has this dialect, and reads these columns."""
        pairs = ((loose_name(name), yes_and_no_among(levels)) for name, levels in levels_by_column.items())
        yes_no_columns = tuple((name, pair) for name, pair in pairs if pair)
        like_totals = labels_of_totals(itertools.chain(*levels_by_column.values()))
        dialect = replace(
            self.dialect, saved_dialect=saved_dialect, yes_no_columns=yes_no_columns, levels_like_totals=like_totals
        )
        return replace(self, dialect=dialect).with_missing(saved_dialect.missing).needing(levels_by_column)

    def with_missing(self, spellings: Iterable[str]) -> Self:
        """Return the data with more spellings of a missing value."""
        return replace(self, dialect=replace(self.dialect, missing=(*self.dialect.missing, *spellings)))

    def needing(self, columns: Iterable[str]) -> Self:
        """Return the data for a run that will look for columns of these names."""
        return replace(self, dialect=replace(self.dialect, needed_columns=tuple(columns)))

    def streaming(self, columns: Sequence[str]) -> Self:
        """Return the data for a run that needs these columns, and writes each row as soon as it can."""
        return replace(self, dialect=replace(self.dialect, awaited_columns=tuple(columns)))

    @contextmanager
    def open(self, log: Log, spreadsheet: bool = False) -> Iterator[tuple[Table, Rejects | None]]:
        """Open the table, and the rejects file if there is one."""
        with self.open_table(log) as table, self.open_rejects(log, spreadsheet) as rejects:
            yield table, rejects

    def open_rejects(self, log: Log, spreadsheet: bool = False) -> AbstractContextManager[Rejects | None]:
        return open_rejects(self.rejects, log, spreadsheet, names_files=self.has_several_files)


@dataclass(frozen=True, eq=False)
class DataFiles(Data):
    """Data in files, folders or pipes."""

    paths: tuple[str, ...]  # Of files or folders.
    copies: Mapping[str, IO[bytes]] = field(default_factory=dict)  # Of the paths that can be read only once.
    hashing: Mapping[str, Callable[[], str | None]] = field(default_factory=dict)  # Hashes that are under way.

    @property
    def name(self) -> str:
        others = f" and {counted(len(self.paths) - 1, 'other')}" if len(self.paths) > 1 else ""
        return source_name(self.paths[0]) + others

    @cached_property
    def files(self) -> list[DataPath]:
        return files_of(self.paths)

    @property
    def seconds_saved_by_compiling(self) -> float:
        """A rough estimate, from the files' sizes, of the time that the compiled loops would save."""
        return _SECONDS_SAVED_PER_BYTE * sum(os.path.getsize(file.path) for file in self.files if can_reopen(file.path))

    @property
    def arguments(self) -> tuple[str, ...]:
        return self.paths

    @property
    def are_on_disk(self) -> bool:
        """Whether none of the files is a pipe, so that a cluster's workers could open them."""
        return not any(is_pipe(file.path) for file in self.files)

    @property
    def has_several_files(self) -> bool:
        return len(self.files) > 1

    def records(self, row_counts: list[int]) -> list[FileRecord]:
        def hash_of(path: str) -> str | None:
            return self.hashing[path]() if path in self.hashing else sha256_of(path, self.copies.get(path))

        paths = [file.path for file in self.files]
        hashes = list(map(hash_of, paths)) if self.hashing else parallel.each(hash_of, paths)
        return list(map(FileRecord, (source_name(file.path) for file in self.files), row_counts, hashes))

    @contextmanager
    def rereadable(self, hashes: bool = True) -> Iterator[Self]:
        with ExitStack() as kept:
            pipes = [file.path for file in self.files if not can_reopen(file.path)]
            copies = {path: self.copies.get(path) or kept.enter_context(copy_of(path)) for path in pipes}
            # Several files are hashed side by side. One alone would leave the other threads idle.
            is_lone_file = len(self.files) == 1 and not pipes
            lone_paths = [self.files[0].path] if is_lone_file and hashes else []
            hashing = {path: parallel.meanwhile(partial(sha256_of, path)) for path in lone_paths}
            yield replace(self, copies=copies, hashing=hashing)

    @contextmanager
    def open_table(self, log: Log) -> Iterator[Table]:
        """Read every file's header. Few files can be open at once, so most are then closed until their turn."""
        jit.will_pay(self.seconds_saved_by_compiling)
        with ExitStack() as kept:
            members: list[Member] = []
            for source in self.files:
                reopen = partial(open_file, source.path, self.copies.get(source.path), self.dialect, log)
                if members and can_reopen(source.path):
                    with reopen() as file:
                        members.append(Member(file.outline, source.partition, reopen))
                else:
                    members.append(_kept_open(kept.enter_context(reopen()), source.partition))
            yield self._table(members, log)


@dataclass(frozen=True, eq=False)
class FrameData(Data):
    """Data in a caller's frame."""

    columns: Sequence[pl.Series]  # Their names may repeat, which is then refused as in a file.
    called: str = "the frame"

    @property
    def name(self) -> str:
        return self.called

    @property
    def arguments(self) -> tuple[str, ...]:
        return ("FRAME",)

    def records(self, row_counts: list[int]) -> list[FileRecord]:
        return [FileRecord(self.name, sum(row_counts), None)]

    def open_table(self, log: Log) -> AbstractContextManager[Table]:
        if not self.columns:
            raise DataError(f"{self.name}: it has no columns.")
        origin, header = Origin(self.name, log, is_file=False), [column.name for column in self.columns]
        outline = Outline(origin=origin, header=header, types=plain_types_of(self.columns))
        frame = pl.DataFrame(list(map(pl.Series.alias, self.columns, outline.names)))
        slices = frame.iter_slices(typed_block_rows(len(header)))
        file = TableFile(outline, self.dialect, partial(frame_blocks, slices, first_line=0))
        return nullcontext(self._table([_kept_open(file, {})], log))


def _kept_open(file: TableFile, partition: Mapping[str, str | None]) -> Member:
    return Member(file.outline, partition, lambda: nullcontext(file))


# Opening one file.


@contextmanager
def open_file(
    path: str, copy: IO[bytes] | None, dialect: Dialect, log: Log, name: str | None = None
) -> Iterator[TableFile]:
    """Open a file of any format. Messages call it by `name`, or by its path if none is given."""
    name = name or source_name(path)
    with open_source(path, copy) as raw:
        stream, file_format = unpack(raw, name, log)
        openers = {"text": _text_file, "parquet": parquet_file, "workbook": _workbook_file}
        yield openers[file_format](stream, name, dialect, log)


def _text_file(stream: io.BufferedReader, name: str, dialect: Dialect, log: Log) -> TableFile:
    source = Trickle(stream) if dialect.awaited_columns and may_trickle(stream) else stream
    return _file_of_text(utf8_chunks(source, name, dialect.encoding, log), Origin(name, log, is_text=True), dialect)


def _workbook_file(stream: io.BufferedReader, name: str, dialect: Dialect, log: Log) -> TableFile:
    from edcli.io.excel import sheet_as_text

    with reading_errors(name):
        sheet = sheet_as_text(stream.read(), name, dialect, log)
    dialect = replace(dialect, separator=",", decimal=dialect.decimal or ".")
    origin = Origin(name, log, is_text=True, is_sheet=True)
    file = _file_of_text(iter([sheet.text]), origin, dialect, sheet.row_starts)
    return replace(file, outline=replace(file.outline, unusable=sheet.unusable), comma_columns=sheet.comma_columns)


def _file_of_text(
    chunks: Iterator[bytes | Pause], origin: Origin, dialect: Dialect, row_starts: Array | None = None
) -> TableFile:
    """Find the layout of some UTF-8 text, and prepare to read its rows.

    `row_starts` has the line on which each row of a sheet starts. With it, messages count those rows and not lines.
    """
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
            replace(block, lines=row_starts.searchsorted(block.lines, "right"))
            for block in records
            if isinstance(block, Records)
        )
    outline = Outline(origin=origin, header=layout.header, has_header=layout.has_header, separator=layout.separator)
    return TableFile(outline, dialect, partial(text_blocks, records, layout, origin, dialect.levels_like_totals))


def _first_lines(chunks: Iterator[bytes | Pause], name: str, dialect: Dialect) -> tuple[bytes, list[Pause]]:
    """Read enough chunks to find the layout. Return their text, and the pause after them if there is one."""
    skipped_lines = dialect.skip_rows or 0
    most_bytes = 2 * MAX_RECORD_BYTES if skipped_lines else MAX_RECORD_BYTES
    start = b""
    for chunk in chunks:
        if isinstance(chunk, Pause):
            if shows_a_table(start.decode(), dialect):
                return start, [chunk]
            continue
        start += chunk
        lines = max(start.count(b"\n"), start.count(b"\r"))
        if lines > SNIFFED_LINES + skipped_lines or len(start) > most_bytes:
            break
    if len(start) > MAX_RECORD_BYTES and not _LINE_END.search(start, 0, MAX_RECORD_BYTES):
        raise DataError(f"{name}, line 1: the record is longer than the limit of {MAX_RECORD_BYTES // 10**6} MB.")
    return start, []


def block_bytes(columns: int) -> int:
    """Return the size of a block of text: enough to keep Polars busy, yet so little that memory levels off early."""
    return min(max(80_000 * columns, 1 << 19), 1 << 22)
