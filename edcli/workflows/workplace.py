"""Where a table's blocks are read and scored: in this process, or on a cluster."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

from edcli.tables.block_work import BlockWork, Done, done_blocks
from edcli.tables.data_files import Data
from edcli.tables.scan import Scan
from edcli.tables.table import Table


class Workplace(Protocol):
    def done_blocks(self, work: BlockWork[Done], table: Table, scan: Scan) -> Iterator[Done]:
        """In order. After the last, the work's findings and the rejects are those of the whole table."""


class _ThisProcess:
    def done_blocks(self, work: BlockWork[Done], table: Table, scan: Scan) -> Iterator[Done]:
        return done_blocks(work, scan)


@contextmanager
def open_workplace(address: str | None, data: Data) -> Iterator[Workplace]:
    if address is None:
        yield _ThisProcess()
        return
    from edcli.cluster.connection import connect
    from edcli.cluster.dispatch import Dispatcher
    from edcli.cluster.pieces import shared_files

    files = shared_files(data)
    with connect(address) as cluster:
        yield Dispatcher(cluster, files)
