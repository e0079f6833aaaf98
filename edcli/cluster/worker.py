"""A worker's task: the same scan as on one machine, over one piece."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from edcli import threads
from edcli.cluster.connection import stop_if_cancelled, this_worker
from edcli.cluster.messages import Ending, Order, Premises, Rejected, Remark, Summary, premises_among
from edcli.cluster.pieces import Piece
from edcli.cluster.wire import from_bytes, to_bytes
from edcli.errors import DataError, EdcliError
from edcli.log import Log
from edcli.tables.block_work import BlockWork, done_blocks
from edcli.tables.blocks import BadRow
from edcli.tables.formats import open_file
from edcli.tables.origin import Origin
from edcli.tables.scan import Scan
from edcli.tables.table_file import FileRows, RangeOfRows
from edcli.version import __version__


def run(clients_version: bytes, work: bytes, order: bytes) -> list[bytes]:
    """The piece's ending, and then its events. Every release has to take these arguments, to refuse another's."""
    recorder = _Recorder()
    ending: Ending
    try:
        if clients_version.decode() != __version__:  # This worker joined after the others were checked.
            raise DataError(
                f"--cluster: the worker at {this_worker()} has edcli {__version__}. Install the same on each."
            )
        with threads.using(1):  # Dask gives each of its threads a piece.
            ending = _scan(from_bytes(work, recorder), from_bytes(order, recorder), recorder)
    except EdcliError as error:
        ending = error
    return [to_bytes(ending), *recorder.events]


class _Recorder(Log):
    """It stands for the client's log and for its rejects."""

    def __init__(self) -> None:
        super().__init__()
        self.events: list[bytes] = []
        self.passed_rows = 0

    def record(self, event: object) -> None:
        self.events.append(to_bytes(event))

    def _show_note(self, text: str) -> None:
        self.record(Remark(text, is_warning=False))

    def _show_warning(self, text: str) -> None:
        self.record(Remark(text, is_warning=True))

    def add(self, bad_rows: list[BadRow], origin: Origin) -> None:
        if bad_rows:
            self.record(Rejected(bad_rows, origin))

    def check_some_passed(self, passed_rows: int) -> None:
        self.passed_rows = passed_rows


@dataclass(frozen=True)
class _OneFile:
    first: FileRows

    def files(self) -> Iterator[FileRows]:
        yield self.first


def _scan(work: BlockWork[Any], order: Order, recorder: _Recorder) -> Summary:
    piece, premises = order.piece, premises_among(work.findings)
    for premise, value in zip(premises, order.premises.of_work, strict=True):
        premise.value = value
    _check_is_the_clients_file(piece)
    with open_file(piece.path, None, piece.dialect, recorder, piece.name) as file:
        rows = RangeOfRows(file, piece.seat, piece.rows) if piece.rows else FileRows(file, piece.seat)
        rejects = recorder if order.sets_bad_rows_aside else None
        scan = Scan(_OneFile(rows), work.needs, rejects, carried=order.premises.carried)
        for block in done_blocks(work, scan):
            stop_if_cancelled()
            recorder.record(block)
    after = Premises(scan.carried, [premise.value for premise in premises])
    return Summary(work.findings, after, rows.rows_given, recorder.passed_rows)


def _check_is_the_clients_file(piece: Piece) -> None:
    advice = "Each worker has to see the same files at the same paths."
    try:
        with open(piece.path, "rb") as file:
            size = os.fstat(file.fileno()).st_size
    except OSError as error:
        raise DataError(
            f"{piece.path}: the worker at {this_worker()} cannot read it: {error.strerror}. {advice}"
        ) from None
    if size != piece.size:
        raise DataError(
            f"{piece.path}: it has {piece.size:,} bytes, but the worker at {this_worker()} finds {size:,}. {advice}"
        )
