"""The data of a run, and how to read it."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property, partial
from typing import IO, Self

import polars as pl

from edcli import threads
from edcli.dataset.habits import FileHabits
from edcli.dataset.provenance import FileRecord
from edcli.log import Log
from edcli.numerics import compiling
from edcli.tables.dialect import Dialect
from edcli.tables.formats import frame_file, open_file
from edcli.tables.paths import DataPath, files_of
from edcli.tables.rejects import Rejects, open_rejects
from edcli.tables.source import can_reopen, copy_of, sha256_of, source_name
from edcli.tables.table import Member, Table
from edcli.tables.table_file import TableFile
from edcli.words import counted

_SAVED_ON_A_BYTE = 3e-9


@dataclass(frozen=True, eq=False)
class Data(ABC):
    """Files, or a caller's frame."""

    _: KW_ONLY
    dialect: Dialect = field(default_factory=Dialect)
    rejects: str | None = None  # Where bad rows go. With None they stop the run.

    @property
    @abstractmethod
    def name(self) -> str:
        """As messages show it."""

    @property
    @abstractmethod
    def arguments(self) -> tuple[str, ...]:
        """As a command would name it."""

    @property
    def has_several_files(self) -> bool:
        return False

    @abstractmethod
    def records(self, row_counts: list[int]) -> list[FileRecord]:
        """`row_counts` are those of the table, once it has been read."""

    @abstractmethod
    def open_table(self, log: Log) -> AbstractContextManager[Table]: ...

    def rereadable(self) -> AbstractContextManager[Self]:
        """Within this block, the table can be opened more than once, and has its `records`."""
        return nullcontext(self)

    def likely_saved_with(self, habits: FileHabits) -> Self:
        return replace(self, dialect=replace(self.dialect, habits=habits))

    def awaited(self, columns: Sequence[str]) -> Self:
        """For a run that writes each row as soon as it can, and needs these columns."""
        return replace(self, dialect=replace(self.dialect, awaited_columns=tuple(columns)))

    @contextmanager
    def open(self, log: Log, spreadsheet: bool = False) -> Iterator[tuple[Table, Rejects | None]]:
        with self.open_table(log) as table, self.open_rejects(log, spreadsheet) as rejects:
            yield table, rejects

    def open_rejects(self, log: Log, spreadsheet: bool = False) -> AbstractContextManager[Rejects | None]:
        return open_rejects(self.rejects, log, spreadsheet, names_files=self.has_several_files)


@dataclass(frozen=True, eq=False)
class DataFiles(Data):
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
        """Roughly, as far as the files' sizes tell."""
        return _SAVED_ON_A_BYTE * sum(os.path.getsize(file.path) for file in self.files if can_reopen(file.path))

    @property
    def arguments(self) -> tuple[str, ...]:
        return self.paths

    @property
    def has_several_files(self) -> bool:
        return len(self.files) > 1

    def records(self, row_counts: list[int]) -> list[FileRecord]:
        def hash_of(path: str) -> str | None:
            return self.hashing[path]() if path in self.hashing else sha256_of(path, self.copies.get(path))

        paths = [file.path for file in self.files]
        hashes = list(map(hash_of, paths)) if self.hashing else threads.each(hash_of, paths)
        return list(map(FileRecord, (source_name(file.path) for file in self.files), row_counts, hashes))

    @contextmanager
    def rereadable(self) -> Iterator[Self]:
        with ExitStack() as kept:
            pipes = [file.path for file in self.files if not can_reopen(file.path)]
            copies = {path: kept.enter_context(copy_of(path)) for path in pipes}
            # Several files are hashed side by side. One alone would leave the other threads idle.
            is_lone_file = len(self.files) == 1 and not pipes
            lone_paths = [self.files[0].path] if is_lone_file else []
            hashing = {path: threads.meanwhile(partial(sha256_of, path)) for path in lone_paths}
            yield replace(self, copies=copies, hashing=hashing)

    @contextmanager
    def open_table(self, log: Log) -> Iterator[Table]:
        """Every file's header is read first. Few files can be open at once, so most are closed until their turn."""
        compiling.foresee(self.seconds_saved_by_compiling)
        with ExitStack() as kept:
            members: list[Member] = []
            for each in self.files:
                reopen = partial(open_file, each.path, self.copies.get(each.path), self.dialect, log)
                if members and can_reopen(each.path):
                    with reopen() as file:
                        members.append(Member(file.outline, each.partition, reopen))
                else:
                    file = kept.enter_context(reopen())
                    members.append(_kept_open(file, each.partition))
            yield Table(self.name, members, log)


@dataclass(frozen=True, eq=False)
class FrameData(Data):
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
        file = frame_file(self.columns, self.name, self.dialect, log)
        return nullcontext(Table(self.name, [_kept_open(file, {})], log))


def _kept_open(file: TableFile, partition: Mapping[str, str | None]) -> Member:
    return Member(file.outline, partition, lambda: nullcontext(file))
