"""Cutting a table into the pieces that workers take: whole files, and ranges of a large Parquet file."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from edcli.cluster.worker import Recorder
from edcli.errors import ClusterError
from edcli.tables.data_files import DataFiles
from edcli.tables.dialect import Dialect
from edcli.tables.formats import open_file
from edcli.tables.source import reading_errors
from edcli.tables.table import Table
from edcli.tables.table_file import FileRows, RangeOfRows, Seat

# About ten million cells. A piece takes a second or two, and its output is small enough to be sent whole.
RANGE_BLOCKS = 20


@dataclass(frozen=True, kw_only=True)
class TablePiece:
    name: str  # The path as it was typed.
    path: str  # A worker has another current folder.
    size: int
    dialect: Dialect
    seat: Seat
    rows: range | None = None  # None for the whole file.

    @property
    def continues_a_file(self) -> bool:
        return bool(self.rows and self.rows.start)

    @contextmanager
    def open(self, recorder: Recorder) -> Iterator[FileRows]:
        """On a worker."""
        self._check_is_seen_by(recorder.worker)
        with open_file(self.path, None, self.dialect, recorder, self.name) as file:
            yield RangeOfRows(file, self.seat, self.rows) if self.rows else FileRows(file, self.seat)

    def _check_is_seen_by(self, worker: str) -> None:
        advice = "Each worker has to see the same files at the same paths."
        try:
            with open(self.path, "rb") as file:
                size = os.fstat(file.fileno()).st_size
        except OSError as error:
            raise ClusterError(
                f"{self.path}: the worker at {worker} cannot read it: {error.strerror}. {advice}"
            ) from None
        if size != self.size:
            raise ClusterError(
                f"{self.path}: it has {self.size:,} bytes, but the worker at {worker} finds {size:,}. {advice}"
            )


def pieces_of(data: DataFiles, table: Table) -> Iterator[TablePiece]:
    for place, (file, outline) in enumerate(zip(data.files, table.outlines, strict=True)):
        with reading_errors(file.path):
            size = os.path.getsize(file.path)
        path = os.path.join(os.getcwd(), file.path)
        whole = TablePiece(name=file.path, path=path, size=size, dialect=data.dialect, seat=table.seat(place))
        ranges = [] if outline.origin.is_text else _ranges_of(whole, table)
        yield from [replace(whole, rows=rows) for rows in ranges] or [whole]


def _ranges_of(whole: TablePiece, table: Table) -> list[range]:
    """Empty for a small file. They end where its blocks would."""
    with open_file(whole.name, None, whole.dialect, table.log) as file:
        if not file.ranges:
            return []
        count, size = file.ranges.count, RANGE_BLOCKS * file.ranges.block_rows
    return [range(start, min(start + size, count)) for start in range(0, count, size)] if count > size else []
