"""A cluster, as the place where a command's data is read."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import cache, partial

from edcli.cluster.client import Cluster, Remote
from edcli.cluster.fit import ClusterRowStore
from edcli.cluster.scan import TableScan
from edcli.cluster.tasks import TaskRunner, pieces_of
from edcli.errors import Log
from edcli.io.files import Data, DataFiles
from edcli.io.scan import BlockWork, Done, Scan
from edcli.io.sources import sha256_of
from edcli.io.table import Table


@dataclass(frozen=True)
class ClusterBackend:
    cluster: Cluster
    data: DataFiles

    def done_blocks(self, work: BlockWork[Done], table: Table, scan: Scan) -> Iterator[Done]:
        return (block for _, block in TableScan(self.cluster, work, table, scan).blocks(pieces_of(self.data, table)))

    def rereadable(self, data: Data) -> AbstractContextManager[Data]:
        """The workers hash the files, once a hash is wanted."""
        assert isinstance(data, DataFiles)
        runner = TaskRunner(self.cluster, lambda path, _: sha256_of(path), Log())

        @cache
        def tasks() -> dict[str, Remote]:
            return {file.path: runner.start(os.path.join(os.getcwd(), file.path)) for file in data.files}

        def hash_of(path: str) -> str:
            return str(runner.answer(tasks()[path], path).result())

        return nullcontext(replace(data, hashing={file.path: partial(hash_of, file.path) for file in data.files}))

    def row_store(self) -> ClusterRowStore:
        return ClusterRowStore(self.cluster, self.data)
