"""Scanning a table on a cluster, with the result of one scan from start to end.

The table is cut into pieces, and each worker runs the usual scan over one piece at a time. How a row is read can depend
on any earlier row, which may have shown the currency, the labels or the order of day and month. To settle this parser
state first would take another pass over the table, so the reads are speculative. Each piece starts from the state that
is known by then. The client takes the results in order, and retries any piece whose state proves to have been wrong.
"""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

from edcli.batches import Accumulator, ParserState, PreparesMerge
from edcli.cluster.client import Cluster, Remote
from edcli.cluster.tasks import Recorder, TaskRunner
from edcli.errors import ClusterError, EdcliError
from edcli.io.blocks import BadRow, ColumnNeeds
from edcli.io.cells import EarlierConventions
from edcli.io.dialect import Dialect
from edcli.io.files import DataFiles, open_file
from edcli.io.paths import reading_errors
from edcli.io.scan import BlockWork, Scan, process_blocks
from edcli.io.sources import Origin
from edcli.io.table import ColumnMapping, FileRows, RangeOfRows, Table
from edcli.log import Log

T = TypeVar("T")

# The blocks in a piece of a large Parquet file: about ten million cells. Such a piece takes a second or two, and its
# output is small enough to be sent whole.
RANGE_BLOCKS = 20


class DistributedScan(Generic[T]):
    """The client's side of a scan. It starts the reads, checks them, and merges their results in the table's order."""

    def __init__(self, cluster: Cluster, data: DataFiles, work: BlockWork[T], table: Table, scan: Scan) -> None:
        """`scan` is never run. It gives the state at the table's start, and gets what a run would have left in it."""
        self._data, self._work, self._table, self._scan = data, work, table, scan
        self._runner = TaskRunner(cluster, partial(_scan_piece, work), table.log)
        self._pending: deque[_SpeculativeRead] = deque()
        # These three are as the pieces that have been merged left them.
        self._carried, self._file_index, self._passed_rows = scan.carried, 0, 0
        table.row_counts = [0] * len(table.outlines)

    def blocks(self) -> Iterator[tuple[ReadRequest, T]]:
        """Yield what the work made of each block, with the request under which its piece was read."""
        rejects = self._scan.rejects
        for read in self._runner.start_ahead(self._start, pieces_of(self._data, self._table)):
            self._pending.popleft()
            summary, events = self._valid_result(read)
            if not summary.error:
                self._merge(read.request.piece, summary)
            for event in events:
                if rejects and isinstance(event, _RejectedRows):
                    rejects.add(*event)
                elif not summary.error:
                    yield read.request, self._work.renumbered(event)
            if summary.error:
                raise summary.error
            self._table.log.progress(f"Reading {read.request.piece.name}: {sum(self._table.row_counts):,} rows")
        if rejects:
            rejects.check_some_passed(self._passed_rows)

    def _request_for(self, piece: TablePiece) -> ReadRequest:
        """Return the request to read a piece from the state that is known so far."""
        carried, file_index, settled = self._carried, piece.column_mapping.index, self._scan.settled
        if not (piece.continues_a_file and file_index == self._file_index):
            carried = carried._replace(in_file=settled[file_index] if settled else None)
        state = _ScanState.of(carried, self._work.accumulators)
        return ReadRequest(piece, state, sets_bad_rows_aside=self._scan.rejects is not None)

    def _start(self, index: int, piece: TablePiece) -> _SpeculativeRead:
        request = self._request_for(piece)
        self._pending.append(_SpeculativeRead(index, request, self._runner.start(request, index=index)))
        return self._pending[-1]

    def _retry(self, read: _SpeculativeRead) -> None:
        read.request = self._request_for(read.request.piece)
        read.task = self._runner.start(read.request, index=read.index)

    def _valid_result(self, read: _SpeculativeRead) -> tuple[_PieceSummary, Iterator[Any]]:
        """Wait for the next piece in the table's order, and retry it until it has been read from the right state."""
        piece = read.request.piece
        while True:
            summary, events = self._runner.result_and_events(read.task, piece.name)
            for accumulator, later in zip(self._work.accumulators, summary.accumulators, strict=True):
                if isinstance(accumulator, PreparesMerge):
                    accumulator.prepare_merge(later)
            if self._request_for(piece).state.confirms(read.request.state, summary.end_state):
                return summary, events
            self._retry(read)

    def _merge(self, piece: TablePiece, summary: _PieceSummary) -> None:
        for accumulator, later in zip(self._work.accumulators, summary.accumulators, strict=True):
            accumulator.merge(later)
        self._carried, self._file_index = summary.end_state.carried, piece.column_mapping.index
        if self._carried.in_file:
            self._scan.date_orders = {**self._carried.in_file.date_orders, **self._scan.date_orders}
        self._table.row_counts[self._file_index] += summary.rows
        self._passed_rows += summary.passed_rows
        for read in self._pending:
            if read.request.state.required != summary.end_state.required:  # Its retry need not wait for its turn.
                self._retry(read)


@dataclass(eq=False)
class _SpeculativeRead:
    index: int  # Of its piece in the table.
    request: ReadRequest
    task: Remote


@dataclass(frozen=True, eq=False)
class ReadRequest:
    """A piece, and all that a worker needs in order to read it as a scan of the whole table would."""

    piece: TablePiece
    state: _ScanState
    sets_bad_rows_aside: bool


class _ScanState(NamedTuple):
    """The whole parser state at one point of a table: the scan's conventions, and the readers' `ParserState`s."""

    carried: EarlierConventions
    reader_states: list[ParserState[Any]]

    @staticmethod
    def of(carried: EarlierConventions, accumulators: list[Accumulator]) -> _ScanState:
        return _ScanState(carried, list(map(copy, _parser_states(accumulators))))

    @property
    def required(self) -> list[Any]:
        """The values that a piece has to start from. They include the warnings given, so that none is repeated."""
        return [
            self.carried.warned_of_order,
            *(state.value for state in self.reader_states if state.must_match_at_start),
        ]

    @property
    def inferable(self) -> list[Any]:
        """The values that a piece may either start from, or find out by itself."""
        of_readers = (state.value for state in self.reader_states if not state.must_match_at_start)
        return [self.carried.units, self.carried.in_file, *of_readers]

    def confirms(self, start: _ScanState, end: _ScanState) -> bool:
        """Tell whether a piece that went from `start` to `end` was read as it would have been from this state."""
        values = zip(self.inferable, start.inferable, end.inferable, strict=True)
        return self.required == start.required and all(actual in (first, last) for actual, first, last in values)


def _parser_states(accumulators: list[Accumulator]) -> list[ParserState[Any]]:
    return [accumulator for accumulator in accumulators if isinstance(accumulator, ParserState)]


# The worker's side.


class _PieceSummary(NamedTuple):
    accumulators: list[Accumulator]
    end_state: _ScanState
    rows: int = 0
    passed_rows: int = 0
    error: EdcliError | None = None  # It is returned and not raised, since a wrong state may have caused it.


class _RejectedRows(NamedTuple):
    bad_rows: list[BadRow]
    origin: Origin


def _scan_piece(work: BlockWork[Any], request: ReadRequest, recorder: Recorder) -> _PieceSummary:
    """Scan one piece, and record its `_RejectedRows` and what the work makes of each block."""
    try:
        with open_scan(request, work.needs, work.accumulators, recorder, records_rejects=True) as (rows, scan):
            for block in process_blocks(work, scan):
                recorder.record(block)
    except EdcliError as error:
        return _PieceSummary(work.accumulators, request.state, error=error)
    end_state = _ScanState.of(scan.carried, work.accumulators)
    return _PieceSummary(work.accumulators, end_state, rows.rows_given, scan.passed_rows)


@contextmanager
def open_scan(
    request: ReadRequest, needs: ColumnNeeds, accumulators: list[Accumulator], recorder: Recorder, records_rejects: bool
) -> Iterator[tuple[FileRows, Scan]]:
    """Open a piece and its scan, and put both the scan and the accumulators into the request's state."""
    for state, requested in zip(_parser_states(accumulators), request.state.reader_states, strict=True):
        state.value = requested.value
    rejects = _WorkerRejects(recorder if records_rejects else None) if request.sets_bad_rows_aside else None
    with request.piece.open(recorder) as rows:
        yield rows, Scan(rows, needs, rejects, carried=request.state.carried)


@dataclass(frozen=True)
class _WorkerRejects:
    recorder: Recorder | None  # With none, the bad rows are dropped.

    def add(self, bad_rows: list[BadRow], origin: Origin) -> None:
        if bad_rows and self.recorder:
            self.recorder.record(_RejectedRows(bad_rows, origin))

    def check_some_passed(self, passed_rows: int) -> None:
        """Leave that to the client, which counts the rows of all the pieces."""


# Cutting a table into pieces.


@dataclass(frozen=True, kw_only=True)
class TablePiece:
    """The rows that one task reads: a whole file, or a range of a large Parquet file."""

    name: str  # The path as it was typed.
    path: str  # Absolute, since a worker has another current folder.
    size: int  # Of the whole file, in bytes.
    dialect: Dialect
    column_mapping: ColumnMapping
    rows: range | None = None  # None for the whole file.

    @property
    def continues_a_file(self) -> bool:
        return bool(self.rows and self.rows.start)

    @contextmanager
    def open(self, recorder: Recorder) -> Iterator[FileRows]:
        """Open the piece on a worker."""
        self._check_is_seen_by(recorder.worker)
        mapping = self.column_mapping
        with open_file(self.path, None, self.dialect, recorder, self.name) as file:
            yield RangeOfRows(file, mapping, self.rows) if self.rows else FileRows(file, mapping)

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
    """Cut a table into pieces, in the order of its rows."""
    for index, (file, outline) in enumerate(zip(data.files, table.outlines, strict=True)):
        with reading_errors(file.path):
            size = os.path.getsize(file.path)
        path = os.path.join(os.getcwd(), file.path)
        whole = TablePiece(
            name=file.path, path=path, size=size, dialect=data.dialect, column_mapping=table.column_mapping(index)
        )
        ranges = [] if outline.origin.is_text else _row_ranges(whole, table.log)
        yield from [replace(whole, rows=rows) for rows in ranges] or [whole]


def _row_ranges(whole: TablePiece, log: Log) -> list[range]:
    """Cut a file into ranges that end where its blocks would. Return none if it is small, or cannot be cut."""
    with open_file(whole.name, None, whole.dialect, log) as file:
        if not file.ranges:
            return []
        count, size = file.ranges.count, RANGE_BLOCKS * file.ranges.block_rows
    return [range(start, min(start + size, count)) for start in range(0, count, size)] if count > size else []
