"""On a worker: the same scan as on one machine, over one piece."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

from edcli.cluster.pieces import Piece
from edcli.cluster.worker import Recorder
from edcli.findings import Finding, Premise
from edcli.tables.block_work import BlockWork, done_blocks
from edcli.tables.blocks import BadRow, ColumnNeeds
from edcli.tables.conventions import Carried
from edcli.tables.origin import Origin
from edcli.tables.scan import Scan
from edcli.tables.table_file import FileRows


class Premises(NamedTuple):
    """All that earlier rows have settled, and that changes how a piece is read."""

    carried: Carried
    of_work: list[Any]  # The value of each `Premise` among the work's findings.

    @staticmethod
    def of(carried: Carried, findings: list[Finding]) -> Premises:
        return Premises(carried, [premise.value for premise in _premises_among(findings)])

    def each(self) -> list[Any]:
        return [*self.carried, *self.of_work]


@dataclass(frozen=True, eq=False)
class Order:
    piece: Piece
    premises: Premises
    sets_bad_rows_aside: bool


class Rejected(NamedTuple):
    bad_rows: list[BadRow]
    origin: Origin


@dataclass(frozen=True)
class Summary:
    findings: list[Finding]
    premises: Premises  # After the piece.
    rows: int
    passed_rows: int


def scan_piece(work: BlockWork[Any], order: Order, recorder: Recorder) -> Summary:
    """Its events are some `Rejected`, and what the work made of each block."""
    rejects = RecordedRejects(recorder)
    with open_scan(order, work.needs, work.findings, recorder, rejects) as (rows, scan):
        for block in done_blocks(work, scan):
            recorder.record(block)
    return Summary(work.findings, Premises.of(scan.carried, work.findings), rows.rows_given, rejects.passed_rows)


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
    order: Order, needs: ColumnNeeds, findings: list[Finding], recorder: Recorder, rejects: RecordedRejects
) -> Iterator[tuple[FileRows, Scan]]:
    """The findings are given the order's premises."""
    for premise, value in zip(_premises_among(findings), order.premises.of_work, strict=True):
        premise.value = value
    with order.piece.open(recorder) as rows:
        yield (
            rows,
            Scan(_OneFile(rows), needs, rejects if order.sets_bad_rows_aside else None, carried=order.premises.carried),
        )


def _premises_among(findings: list[Finding]) -> list[Premise[Any]]:
    return [finding for finding in findings if isinstance(finding, Premise)]


@dataclass(frozen=True)
class _OneFile:
    first: FileRows

    def files(self) -> Iterator[FileRows]:
        yield self.first
