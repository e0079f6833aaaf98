"""On the client: a scan of a whole table, from those of its pieces.

A piece is started before those in front of it are done, on the premises known by then. If they turn out to have
settled something else, such as a currency, it is read again. So the result is that of one scan from start to end.
"""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Generic, NamedTuple

from edcli.cluster.connection import Cluster, Remote
from edcli.cluster.errands import Answer, Errands
from edcli.cluster.piece_scan import Order, Premises, Rejected, Summary, scan_piece
from edcli.cluster.pieces import Piece
from edcli.tables.block_work import BlockWork, Done
from edcli.tables.scan import Scan
from edcli.tables.table import Table


class _Task(NamedTuple):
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
        table.row_counts = [0] * len(table.outlines)

    def blocks(self, pieces: Iterable[Piece]) -> Iterator[tuple[Order, Done]]:
        """Each comes with the order under which its piece was read."""
        rejects = self._scan.rejects
        for task in self._errands.started_ahead(self._start, pieces):
            order, answer = self._sound_answer(task)
            if is_whole := isinstance(answer.ending, Summary):
                self._take_in(order.piece, answer.ending)
            for event in answer.replay():
                if rejects and isinstance(event, Rejected):
                    rejects.add(*event)
                elif is_whole:
                    yield order, self._work.renumbered(event)
            self._table.log.progress(f"Reading {order.piece.name}: {sum(self._table.row_counts):,} rows")
        if rejects:
            rejects.check_some_passed(self._passed_rows)

    def _premises_for(self, piece: Piece) -> Premises:
        carried, file, settled = self._carried, piece.seat.place, self._scan.settled
        if not (piece.continues_a_file and file == self._carried_file):
            carried = carried._replace(in_file=settled[file] if settled else None)
        return Premises.of(carried, self._work.findings)

    def _start(self, place: int, piece: Piece) -> _Task:
        order = Order(piece, self._premises_for(piece), sets_bad_rows_aside=self._scan.rejects is not None)
        return _Task(place, order, self._errands.start(order, place=place))

    def _sound_answer(self, task: _Task) -> tuple[Order, Answer]:
        piece, assumed = task.order.piece, task.order.premises
        answer = self._errands.answer(task.remote, piece.name)
        reached = answer.ending.premises if isinstance(answer.ending, Summary) else assumed
        # A piece that found out the same by itself need not have been told.
        versions = zip(self._premises_for(piece).each(), assumed.each(), reached.each(), strict=True)
        if all(true in (before, after) for true, before, after in versions):
            return task.order, answer
        return self._sound_answer(self._start(task.place, piece))

    def _take_in(self, piece: Piece, summary: Summary) -> None:
        for finding, later in zip(self._work.findings, summary.findings, strict=True):
            finding.merge(later)
        self._carried, self._carried_file = summary.premises.carried, piece.seat.place
        if self._carried.in_file:
            self._scan.date_orders = {**self._carried.in_file.date_orders, **self._scan.date_orders}
        self._table.row_counts[piece.seat.place] += summary.rows
        self._passed_rows += summary.passed_rows
