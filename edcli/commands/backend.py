"""Where a table's blocks are read and scored: in this process, or on a cluster."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING, Protocol

from edcli.errors import UsageError
from edcli.io.files import Data, DataFiles
from edcli.io.scan import BlockWork, Done, Scan, done_blocks
from edcli.io.sources import is_pipe
from edcli.io.table import Table

if TYPE_CHECKING:
    from edcli.training.read import RowKeeper


class Workplace(Protocol):
    def done_blocks(self, work: BlockWork[Done], table: Table, scan: Scan) -> Iterator[Done]:
        """In order. After the last, the work's findings and the rejects are those of the whole table."""

    def rereadable(self, data: Data) -> AbstractContextManager[Data]:
        """As `Data.rereadable`."""

    def row_keeper(self) -> "RowKeeper": ...


class _ThisProcess:
    def done_blocks(self, work: BlockWork[Done], table: Table, scan: Scan) -> Iterator[Done]:
        return done_blocks(work, scan)

    def rereadable(self, data: Data) -> AbstractContextManager[Data]:
        return data.rereadable()

    def row_keeper(self) -> "RowKeeper":
        from edcli.training.read import LocalKeeper  # Scoring should not wait for what it loads.

        return LocalKeeper()


@contextmanager
def open_workplace(address: str | None, data: Data) -> Iterator[Workplace]:
    if address is None:
        yield _ThisProcess()
        return
    from edcli.cluster.client import connect

    if not isinstance(data, DataFiles) or any(is_pipe(file.path) for file in data.files):
        raise UsageError("--cluster needs files that the workers can open, and not a pipe or a frame.")
    with connect(address) as cluster:
        from edcli.cluster.backend import ClusterWorkplace  # It needs what comes with Dask.

        yield ClusterWorkplace(cluster, data)
