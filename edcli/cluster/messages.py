"""What a worker is told of a piece, and what it answers."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

from edcli.cluster.pieces import Piece
from edcli.errors import EdcliError
from edcli.findings import Finding, Premise
from edcli.tables.blocks import BadRow
from edcli.tables.conventions import Carried
from edcli.tables.origin import Origin


class Premises(NamedTuple):
    """All that earlier rows have settled, and that changes how a piece is read."""

    carried: Carried
    of_work: list[Any]  # The value of each `Premise` among the work's findings.

    def each(self) -> list[Any]:
        return [*self.carried, *self.of_work]


def premises_among(findings: list[Finding]) -> list[Premise[Any]]:
    return [finding for finding in findings if isinstance(finding, Premise)]


@dataclass(frozen=True)
class Order:
    piece: Piece
    premises: Premises
    sets_bad_rows_aside: bool


class Remark(NamedTuple):
    text: str
    is_warning: bool


class Rejected(NamedTuple):
    bad_rows: list[BadRow]
    origin: Origin


@dataclass(frozen=True)
class Summary:
    findings: list[Finding]
    premises: Premises  # After the piece.
    rows: int
    passed_rows: int


# Beside it come the events, in their order: each a `Remark`, some `Rejected`, or what the work made of a block.
Ending = Summary | EdcliError
