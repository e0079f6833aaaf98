"""Handing a table's pieces to the workers, and taking in their answers in the table's order.

A piece is started before those in front of it are done, on the premises known by then. If they turn out to have
settled something else, such as a currency, it is read again. So the result is that of one scan from start to end.
"""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Generic

from edcli.cluster.connection import Cluster, Remote
from edcli.cluster.messages import Ending, Order, Premises, Rejected, Remark, Summary, premises_among
from edcli.cluster.pieces import Piece, pieces_of
from edcli.cluster.wire import from_bytes, to_bytes
from edcli.tables.block_work import BlockWork, Done
from edcli.tables.data_files import DataFiles
from edcli.tables.scan import Scan
from edcli.tables.table import Table
from edcli.version import __version__

# Each one's answer waits in a worker's memory until its turn.
_PIECES_FOR_A_THREAD = 3


@dataclass(frozen=True)
class Dispatcher:
    cluster: Cluster
    data: DataFiles

    def done_blocks(self, work: BlockWork[Done], table: Table, scan: Scan) -> Iterator[Done]:
        return _ClusterScan(self.cluster, work, table, scan).blocks(pieces_of(self.data, table))


@dataclass(frozen=True, eq=False)
class _Task:
    place: int
    order: Order
    answer: Remote


class _ClusterScan(Generic[Done]):
    def __init__(self, cluster: Cluster, work: BlockWork[Done], table: Table, scan: Scan) -> None:
        self._cluster, self._work, self._table, self._rejects = cluster, work, table, scan.rejects
        self._function = cluster.function("edcli.cluster.worker:run")
        self._fresh_work = cluster.share(to_bytes(work))  # It has found nothing yet.
        self._carried, self._carried_file = scan.carried, 0  # After the pieces that have been taken in.
        self._passed_rows = 0
        table.row_counts = [0] * len(table.outlines)

    def blocks(self, pieces: Iterator[Piece]) -> Iterator[Done]:
        tasks = itertools.starmap(self._start, enumerate(pieces))
        running = deque(itertools.islice(tasks, _PIECES_FOR_A_THREAD * max(self._cluster.threads, 1)))
        while running:
            piece = running[0].order.piece
            ending, events = self._answer(running.popleft())
            if isinstance(ending, Summary):
                self._take_in(piece, ending)
                running.extend(itertools.islice(tasks, 1))
            yield from self._replay(events, ending)
            self._table.log.progress(f"Reading {piece.name}: {sum(self._table.row_counts):,} rows")
        if self._rejects:
            self._rejects.check_some_passed(self._passed_rows)

    def _premises_for(self, piece: Piece) -> Premises:
        goes_on = piece.continues_a_file and piece.seat.place == self._carried_file
        carried = self._carried if goes_on else self._carried._replace(in_file=None)
        return Premises(carried, [premise.value for premise in premises_among(self._work.findings)])

    def _start(self, place: int, piece: Piece) -> _Task:
        order = Order(piece, self._premises_for(piece), sets_bad_rows_aside=self._rejects is not None)
        arguments = __version__.encode(), self._fresh_work, to_bytes(order)
        return _Task(place, order, self._cluster.start(self._function, *arguments, place=place))

    def _answer(self, task: _Task) -> tuple[Ending, list[bytes]]:
        piece = task.order.piece
        first, *events = self._cluster.result(task.answer, piece.name)
        ending: Ending = from_bytes(first, self._table.log)
        assumed = task.order.premises
        reached = ending.premises if isinstance(ending, Summary) else assumed
        # A piece that found out the same by itself need not have been told.
        versions = zip(self._premises_for(piece).each(), assumed.each(), reached.each(), strict=True)
        if all(true in (before, after) for true, before, after in versions):
            return ending, events
        return self._answer(self._start(task.place, piece))

    def _take_in(self, piece: Piece, summary: Summary) -> None:
        for finding, later in zip(self._work.findings, summary.findings, strict=True):
            finding.merge(later)
        self._carried, self._carried_file = summary.premises.carried, piece.seat.place
        self._table.row_counts[piece.seat.place] += summary.rows
        self._passed_rows += summary.passed_rows

    def _replay(self, events: list[bytes], ending: Ending) -> Iterator[Done]:
        log = self._table.log
        for data in events:
            match event := from_bytes(data, log):
                case Remark(text, is_warning):
                    (log.warn if is_warning else log.note)(text)
                case Rejected(bad_rows, origin):
                    assert self._rejects
                    self._rejects.add(bad_rows, origin)
                case _ if isinstance(ending, Summary):
                    yield self._work.renumbered(event)
        if not isinstance(ending, Summary):
            raise ending
