"""On a worker: the same scan as on one machine, over one piece."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass
from typing import Any, NamedTuple

from edcli.cluster.pieces import TablePiece
from edcli.cluster.worker import Recorder
from edcli.errors import DataError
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
    of_work: list[Premise[Any]]  # Copies of those among the work's findings.

    @staticmethod
    def of(carried: Carried, findings: list[Finding]) -> Premises:
        return Premises(carried, list(map(copy, _premises_among(findings))))

    @property
    def to_be_told(self) -> list[Any]:
        """A doubt about dates is among them, since a piece that is not told of it warns again."""
        return [self.carried.doubted, *(each.value for each in self.of_work if each.must_be_told)]

    @property
    def to_be_found(self) -> list[Any]:
        """A piece that finds out the same by itself need not have been told these."""
        of_work = (each.value for each in self.of_work if not each.must_be_told)
        return [self.carried.currencies, self.carried.in_file, *of_work]

    def allow(self, assumed: Premises, reached: Premises) -> bool:
        """Whether a piece that went from `assumed` to `reached` was read as it would have been under these."""
        found = zip(self.to_be_found, assumed.to_be_found, reached.to_be_found, strict=True)
        return self.to_be_told == assumed.to_be_told and all(own in (first, last) for own, first, last in found)


@dataclass(frozen=True, eq=False)
class Order:
    piece: TablePiece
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
    fault: DataError | None  # It stopped the scan, and may be due to a wrong premise.


def scan_piece(work: BlockWork[Any], order: Order, recorder: Recorder) -> Summary:
    """Its events are some `Rejected`, and what the work made of each block."""
    rejects, fault = RecordedRejects(recorder), None
    with open_scan(order, work.needs, work.findings, recorder, rejects) as (rows, scan):
        try:
            for block in done_blocks(work, scan):
                recorder.record(block)
        except DataError as error:
            fault = error
    return Summary(work.findings, Premises.of(scan.carried, work.findings), rows.rows_given, rejects.passed_rows, fault)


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
    for premise, told in zip(_premises_among(findings), order.premises.of_work, strict=True):
        premise.value = told.value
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
