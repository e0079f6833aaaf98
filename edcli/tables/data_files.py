"""The data of a run, and how to read it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import IO, Protocol

import polars as pl

from edcli import threads
from edcli.dataset.habits import FileHabits
from edcli.dataset.provenance import FileRecord
from edcli.log import Log
from edcli.tables.dialect import Dialect
from edcli.tables.formats import frame_file, open_file
from edcli.tables.paths import DataPath, files_of
from edcli.tables.rejects import Rejects, open_rejects
from edcli.tables.source import can_reopen, copy_of, sha256_of, source_name
from edcli.tables.table import Member, Table
from edcli.tables.table_file import TableFile
from edcli.words import counted


class Data(Protocol):
    def open_table(self, log: Log) -> AbstractContextManager[Table]: ...

    def open_rejects(self, log: Log) -> AbstractContextManager[Rejects | None]: ...


@dataclass(frozen=True)
class DataFiles:
    paths: tuple[str, ...]  # Of files or folders.
    dialect: Dialect = field(default_factory=Dialect)
    rejects: str | None = None  # Where bad rows go. With None they stop the run.
    copies: Mapping[str, IO[bytes]] = field(default_factory=dict)  # Of the paths that can be read only once.

    @property
    def name(self) -> str:
        others = f" and {counted(len(self.paths) - 1, 'other')}" if len(self.paths) > 1 else ""
        return source_name(self.paths[0]) + others

    @cached_property
    def _files(self) -> list[DataPath]:
        return files_of(self.paths)

    def likely_saved_with(self, habits: FileHabits) -> DataFiles:
        return replace(self, dialect=replace(self.dialect, habits=habits))

    def companion(self, path: str, has_same_columns: bool = False) -> DataFiles:
        """Another file of the run. The flags on how values are written hold for it too, but not those on layout."""
        no_header = self.dialect.no_header and has_same_columns
        return DataFiles(
            (path,), replace(self.dialect, separator=None, skip_rows=None, sheet=None, no_header=no_header)
        )

    def records(self, row_counts: list[int]) -> list[FileRecord]:
        """`row_counts` are those of the table, once it has been read."""
        hashes = threads.each(lambda file: sha256_of(file.path, self.copies.get(file.path)), self._files)
        return list(map(FileRecord, (source_name(file.path) for file in self._files), row_counts, hashes))

    @contextmanager
    def rereadable(self) -> Iterator[DataFiles]:
        """Within this block, the table can be opened more than once."""
        with ExitStack() as kept:
            pipes = [file.path for file in self._files if not can_reopen(file.path)]
            yield replace(self, copies={path: kept.enter_context(copy_of(path)) for path in pipes})

    @contextmanager
    def open(self, log: Log, spreadsheet: bool = False) -> Iterator[tuple[Table, Rejects | None]]:
        with self.open_table(log) as table, self.open_rejects(log, spreadsheet) as rejects:
            yield table, rejects

    def open_rejects(self, log: Log, spreadsheet: bool = False) -> AbstractContextManager[Rejects | None]:
        return open_rejects(self.rejects, log, spreadsheet, names_files=len(self._files) > 1)

    @contextmanager
    def open_table(self, log: Log) -> Iterator[Table]:
        """Every file's header is read first. Few files can be open at once, so most are closed until their turn."""
        with ExitStack() as kept:
            members: list[Member] = []
            for each in self._files:
                reopen = partial(open_file, each.path, self.copies.get(each.path), self.dialect, log)
                if members and can_reopen(each.path):
                    with reopen() as file:
                        members.append(Member(file.outline, each.partition, reopen))
                else:
                    file = kept.enter_context(reopen())
                    members.append(_kept_open(file, each.partition))
            yield Table(self.name, members, log)


@dataclass(frozen=True, eq=False)
class FrameData:
    """A caller's frame."""

    frame: pl.DataFrame

    def open_table(self, log: Log) -> AbstractContextManager[Table]:
        file = frame_file(self.frame, log)
        return nullcontext(Table(file.outline.origin.name, [_kept_open(file, {})], log))

    def open_rejects(self, log: Log) -> AbstractContextManager[None]:
        return nullcontext()


def _kept_open(file: TableFile, partition: Mapping[str, str | None]) -> Member:
    return Member(file.outline, partition, lambda: nullcontext(file))
