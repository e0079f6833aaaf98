"""On the client: a scan of a whole table, from those of its pieces.

A piece is started before those in front of it are done, on the premises known by then. If they turn out to have
settled something else, such as a currency, it is read again. So the result is that of one scan from start to end.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Generic

from edcli.cluster.connection import Cluster, Remote
from edcli.cluster.errands import Answer, Errands
from edcli.cluster.piece_scan import Order, Premises, Rejected, Summary, scan_piece
from edcli.cluster.pieces import TablePiece
from edcli.findings import Foreseeing
from edcli.tables.block_work import BlockWork, Done
from edcli.tables.scan import Scan
from edcli.tables.table import Table


@dataclass(eq=False)
class _Task:
    place: int
    order: Order
    remote: Remote


class TableScan(Generic[Done]):
    def __init__(self, cluster: Cluster, work: BlockWork[Done], table: Table, scan: Scan) -> None:
        """`scan` is never run. It tells how the table starts, and gets what a run would have left in it."""
        self._work, self._table, self._scan = work, table, scan
        self._errands = Errands(cluster, partial(scan_piece, work), table.log)
        self._carried, self._carried_file = scan.carried, 0  # After the pieces that have been taken in.
        self._passed_rows = 0
        self._unanswered: deque[_Task] = deque()
        table.row_counts = [0] * len(table.outlines)

    def blocks(self, pieces: Iterable[TablePiece]) -> Iterator[tuple[Order, Done]]:
        """Each comes with the order under which its piece was read."""
        rejects = self._scan.rejects
        for task in self._errands.started_ahead(self._start, pieces):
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

    def _premises_for(self, piece: TablePiece) -> Premises:
        carried, file, settled = self._carried, piece.seat.place, self._scan.settled
        if not (piece.continues_a_file and file == self._carried_file):
            carried = carried._replace(in_file=settled[file] if settled else None)
        return Premises.of(carried, self._work.findings)

    def _order_for(self, piece: TablePiece) -> Order:
        return Order(piece, self._premises_for(piece), sets_bad_rows_aside=self._scan.rejects is not None)

    def _start(self, place: int, piece: TablePiece) -> _Task:
        order = self._order_for(piece)
        self._unanswered.append(_Task(place, order, self._errands.start(order, place=place)))
        return self._unanswered[-1]

    def _start_again(self, task: _Task) -> None:
        task.order = self._order_for(task.order.piece)
        task.remote = self._errands.start(task.order, place=task.place)

    def _sound_answer(self, task: _Task) -> Answer:
        self._unanswered.popleft()
        while True:
            piece, assumed = task.order.piece, task.order.premises
            answer, reached = self._errands.answer(task.remote, piece.name), assumed
            if isinstance(summary := answer.ending, Summary):
                reached = assumed if summary.fault else summary.premises
                for finding, later in zip(self._work.findings, summary.findings, strict=True):
                    if isinstance(finding, Foreseeing):
                        finding.foresee(later)
            if self._premises_for(piece).allow(assumed, reached):
                return answer
            self._start_again(task)

    def _take_in(self, piece: TablePiece, summary: Summary) -> None:
        for finding, later in zip(self._work.findings, summary.findings, strict=True):
            finding.merge(later)
        self._carried, self._carried_file = summary.premises.carried, piece.seat.place
        if self._carried.in_file:
            self._scan.date_orders = {**self._carried.in_file.date_orders, **self._scan.date_orders}
        self._table.row_counts[piece.seat.place] += summary.rows
        self._passed_rows += summary.passed_rows
        # These are sure to be read again, so they need not wait for their turns.
        for task in self._unanswered:
            if task.order.premises.to_be_told != summary.premises.to_be_told:
                self._start_again(task)
