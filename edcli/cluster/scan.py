"""On a worker: the same scan as on one machine, over one piece."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, NamedTuple

from edcli.batches import Accumulator, Foreseeing, ParserState
from edcli.cluster.client import Cluster, Remote
from edcli.cluster.tasks import Answer, Recorder, TablePiece, TaskRunner
from edcli.errors import DataError
from edcli.io.blocks import BadRow, ColumnNeeds
from edcli.io.cells import Carried
from edcli.io.scan import BlockWork, Done, Scan, done_blocks
from edcli.io.sources import Origin
from edcli.io.table import FileRows, Table


class ParserStates(NamedTuple):
    """All that earlier rows have settled, and that changes how a piece is read."""

    carried: Carried
    of_work: list[ParserState[Any]]  # Copies of those among the work's findings.

    @staticmethod
    def of(carried: Carried, accumulators: list[Accumulator]) -> ParserStates:
        return ParserStates(carried, list(map(copy, _premises_among(accumulators))))

    @property
    def to_be_told(self) -> list[Any]:
        """A doubt about dates is among them, since a piece that is not told of it warns again."""
        return [self.carried.doubted, *(each.value for each in self.of_work if each.must_be_told)]

    @property
    def to_be_found(self) -> list[Any]:
        """A piece that finds out the same by itself need not have been told these."""
        of_work = (each.value for each in self.of_work if not each.must_be_told)
        return [self.carried.currencies, self.carried.in_file, *of_work]

    def allow(self, assumed: ParserStates, reached: ParserStates) -> bool:
        """Whether a piece that went from `assumed` to `reached` was read as it would have been under these."""
        found = zip(self.to_be_found, assumed.to_be_found, reached.to_be_found, strict=True)
        return self.to_be_told == assumed.to_be_told and all(own in (first, last) for own, first, last in found)


@dataclass(frozen=True, eq=False)
class Order:
    piece: TablePiece
    premises: ParserStates
    sets_bad_rows_aside: bool


class Rejected(NamedTuple):
    bad_rows: list[BadRow]
    origin: Origin


@dataclass(frozen=True)
class Summary:
    accumulators: list[Accumulator]
    premises: ParserStates  # After the piece.
    rows: int
    passed_rows: int
    fault: DataError | None  # It stopped the scan, and may be due to a wrong premise.


def scan_piece(work: BlockWork[Any], order: Order, recorder: Recorder) -> Summary:
    """Its events are some `Rejected`, and what the work made of each block."""
    rejects, fault = RecordedRejects(recorder), None
    with open_scan(order, work.needs, work.accumulators, recorder, rejects) as (rows, scan):
        try:
            for block in done_blocks(work, scan):
                recorder.record(block)
        except DataError as error:
            fault = error
    return Summary(
        work.accumulators, ParserStates.of(scan.carried, work.accumulators), rows.rows_given, rejects.passed_rows, fault
    )


class RecordedRejects:
    def __init__(self, recorder: Recorder | None) -> None:
        """With no recorder they are dropped."""
        self._recorder, self.passed_rows = recorder, 0

    def add(self, bad_rows: list[BadRow], origin: Origin) -> None:
        if bad_rows and self._recorder:
            self._recorder.record(Rejected(bad_rows, origin))

    def check_some_passed(self, passed_rows: int) -> None:
        self.passed_rows = passed_rows


@contextmanager
def open_scan(
    order: Order, needs: ColumnNeeds, accumulators: list[Accumulator], recorder: Recorder, rejects: RecordedRejects
) -> Iterator[tuple[FileRows, Scan]]:
    """The findings are given the order's premises."""
    for premise, told in zip(_premises_among(accumulators), order.premises.of_work, strict=True):
        premise.value = told.value
    with order.piece.open(recorder) as rows:
        yield (
            rows,
            Scan(_OneFile(rows), needs, rejects if order.sets_bad_rows_aside else None, carried=order.premises.carried),
        )


def _premises_among(accumulators: list[Accumulator]) -> list[ParserState[Any]]:
    return [accumulator for accumulator in accumulators if isinstance(accumulator, ParserState)]


@dataclass(frozen=True)
class _OneFile:
    first: FileRows

    def files(self) -> Iterator[FileRows]:
        yield self.first


# On the client: a scan of a whole table, from those of its pieces.
#
# A piece is started before those in front of it are done, on the premises known by then. If they turn out to have
# settled something else, such as a currency, it is read again. So the result is that of one scan from start to end.


@dataclass(eq=False)
class _Task:
    index: int
    order: Order
    remote: Remote


class TableScan(Generic[Done]):
    def __init__(self, cluster: Cluster, work: BlockWork[Done], table: Table, scan: Scan) -> None:
        """`scan` is never run. It tells how the table starts, and gets what a run would have left in it."""
        self._work, self._table, self._scan = work, table, scan
        self._runner = TaskRunner(cluster, partial(scan_piece, work), table.log)
        self._carried, self._carried_file = scan.carried, 0  # After the pieces that have been taken in.
        self._passed_rows = 0
        self._unanswered: deque[_Task] = deque()
        table.row_counts = [0] * len(table.outlines)

    def blocks(self, pieces: Iterable[TablePiece]) -> Iterator[tuple[Order, Done]]:
        """Each comes with the order under which its piece was read."""
        rejects = self._scan.rejects
        for task in self._runner.started_ahead(self._start, pieces):
            answer = self._sound_answer(task)
            summary = answer.ending if isinstance(answer.ending, Summary) else None
            if is_whole := bool(summary and not summary.fault):
                self._take_in(task.order.piece, answer.ending)
            for event in answer.replay():
                if rejects and isinstance(event, Rejected):
                    rejects.add(*event)
                elif is_whole:
                    yield task.order, self._work.renumbered(event)
            if summary and summary.fault:
                raise summary.fault
            self._table.log.progress(f"Reading {task.order.piece.name}: {sum(self._table.row_counts):,} rows")
        if rejects:
            rejects.check_some_passed(self._passed_rows)

    def _premises_for(self, piece: TablePiece) -> ParserStates:
        carried, file, settled = self._carried, piece.column_mapping.index, self._scan.settled
        if not (piece.continues_a_file and file == self._carried_file):
            carried = carried._replace(in_file=settled[file] if settled else None)
        return ParserStates.of(carried, self._work.accumulators)

    def _order_for(self, piece: TablePiece) -> Order:
        return Order(piece, self._premises_for(piece), sets_bad_rows_aside=self._scan.rejects is not None)

    def _start(self, index: int, piece: TablePiece) -> _Task:
        order = self._order_for(piece)
        self._unanswered.append(_Task(index, order, self._runner.start(order, index=index)))
        return self._unanswered[-1]

    def _start_again(self, task: _Task) -> None:
        task.order = self._order_for(task.order.piece)
        task.remote = self._runner.start(task.order, index=task.index)

    def _sound_answer(self, task: _Task) -> Answer:
        self._unanswered.popleft()
        while True:
            piece, assumed = task.order.piece, task.order.premises
            answer, reached = self._runner.answer(task.remote, piece.name), assumed
            if isinstance(summary := answer.ending, Summary):
                reached = assumed if summary.fault else summary.premises
                for accumulator, later in zip(self._work.accumulators, summary.accumulators, strict=True):
                    if isinstance(accumulator, Foreseeing):
                        accumulator.foresee(later)
            if self._premises_for(piece).allow(assumed, reached):
                return answer
            self._start_again(task)

    def _take_in(self, piece: TablePiece, summary: Summary) -> None:
        for accumulator, later in zip(self._work.accumulators, summary.accumulators, strict=True):
            accumulator.merge(later)
        self._carried, self._carried_file = summary.premises.carried, piece.column_mapping.index
        if self._carried.in_file:
            self._scan.date_orders = {**self._carried.in_file.date_orders, **self._scan.date_orders}
        self._table.row_counts[piece.column_mapping.index] += summary.rows
        self._passed_rows += summary.passed_rows
        # These are sure to be read again, so they need not wait for their turns.
        for task in self._unanswered:
            if task.order.premises.to_be_told != summary.premises.to_be_told:
                self._start_again(task)
