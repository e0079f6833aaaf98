"""The backend that reads a command's data on a cluster. `commands/inputs.py` describes its methods."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import TypeVar

from edcli.cluster.client import Cluster, Remote
from edcli.cluster.fit import ClusterRowStore
from edcli.cluster.scan import DistributedScan
from edcli.cluster.tasks import TaskRunner
from edcli.features.infer import Survey
from edcli.history.events import Workers
from edcli.io.cells import FileConventions
from edcli.io.files import Data, DataFiles
from edcli.io.scan import BlockWork, Scan
from edcli.io.sources import sha256_of
from edcli.io.table import Table
from edcli.log import Log

T = TypeVar("T")
R = TypeVar("R")


@dataclass(frozen=True)
class ClusterBackend:
    """Has a cluster's workers scan, hash and keep the files of `data`."""

    cluster: Cluster
    data: DataFiles

    def process_blocks(self, work: BlockWork[T], table: Table, scan: Scan) -> Iterator[T]:
        return (block for _, block in DistributedScan(self.cluster, self.data, work, table, scan).blocks())

    def rereadable(self, data: Data) -> AbstractContextManager[Data]:
        """Have the workers hash all the files, as soon as the first hash is wanted."""
        assert isinstance(data, DataFiles)
        runner = TaskRunner(self.cluster, lambda path, _: sha256_of(path), Log())

        @cache
        def tasks() -> dict[str, Remote]:
            return {file.path: runner.start(os.path.join(os.getcwd(), file.path)) for file in data.files}

        def hash_of(path: str) -> str:
            return str(runner.result(tasks()[path], path))

        return nullcontext(replace(data, hashing={file.path: partial(hash_of, file.path) for file in data.files}))

    def row_store(self) -> ClusterRowStore:
        return ClusterRowStore(self.cluster, self.data)

    def log_workers(self) -> Workers:
        return _ClusterWorkers(self.cluster)


@dataclass(frozen=True)
class _ClusterWorkers(Workers):
    """The workers read a log's pieces, and make the columns of its parts. The client splits the rows by key."""

    cluster: Cluster

    def settle(self, data: Data, table: Table, survey: Survey) -> list[FileConventions]:
        if isinstance(data, DataFiles) and data.are_on_disk:
            return ClusterRowStore(self.cluster, data).settle(table, survey)
        return super().settle(data, table, survey)

    def process_blocks(self, data: Data, work: BlockWork[T], table: Table, scan: Scan) -> Iterator[T]:
        if isinstance(data, DataFiles) and data.are_on_disk:
            return ClusterBackend(self.cluster, data).process_blocks(work, table, scan)
        return super().process_blocks(data, work, table, scan)

    def map(self, work: Callable[[T], R], items: Iterable[T], name: str, log: Log) -> Iterator[R]:
        runner = TaskRunner(self.cluster, lambda item, _: work(item), log)
        return (
            runner.result(task, name)
            for task in runner.start_ahead(lambda index, item: runner.start(item, index=index), items)
        )
