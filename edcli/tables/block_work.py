"""What a command does to each block of a table, in steps that can run here or on a cluster's worker."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from edcli import threads
from edcli.findings import Finding
from edcli.numerics.arrays import Array
from edcli.tables.blocks import ColumnNeeds
from edcli.tables.cells import Cells
from edcli.tables.scan import Onlooker, RowData, Scan

Done = TypeVar("Done")


class BlockWork(Protocol[Done]):
    """It holds no open file, so that it can be copied. All that it keeps from block to block is in `findings`."""

    @property
    def needs(self) -> ColumnNeeds: ...

    @property
    def findings(self) -> list[Finding]: ...

    @property
    def onlooker(self) -> Onlooker | None: ...

    def read(self, cells: Cells) -> RowData:
        """It sees the blocks in order."""

    def score(self, rows: Any) -> Done:
        """What was read, without the bad rows. It may run on any thread."""

    def watch(self, rows: Done) -> Done:
        """It sees the blocks in order, and drops what no one else needs."""

    def renumbered(self, rows: Done) -> Done:
        """Those of the copy whose findings were last merged, with its numbers for levels turned into ours."""


@dataclass(frozen=True, eq=False)
class _ReadBlock:
    rows: RowData
    precedes_pause: bool

    def take(self, mask: Array) -> _ReadBlock:
        return _ReadBlock(self.rows.take(mask), self.precedes_pause)


def done_blocks(work: BlockWork[Done], scan: Scan) -> Iterator[Done]:
    blocks = scan.blocks(lambda cells: _ReadBlock(work.read(cells), cells.block.precedes_pause), work.onlooker)
    return map(
        work.watch, threads.ahead(lambda block: work.score(block.rows), blocks, lambda block: block.precedes_pause)
    )
