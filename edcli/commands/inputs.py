"""From a command's options to its input: the data, and the backend that reads it here or on a cluster."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from edcli.errors import UsageError
from edcli.io.dialect import Dialect, mark_named
from edcli.io.files import Data, DataFiles
from edcli.io.join import OutcomesSource
from edcli.io.scan import BlockWork, Scan, process_blocks
from edcli.io.table import Table
from edcli.log import Caller
from edcli.models.file import ModelFile
from edcli.options import DialectOptions, ReaderOptions, Source
from edcli.text import mention

if TYPE_CHECKING:
    from edcli.history.events import Workers
    from edcli.training.read import RowStore

T = TypeVar("T")


def main_data(source: Source, options: ReaderOptions) -> Data:
    """Join the paths or the frame that a command works on with the options on how to read them."""
    stated = options.values_of(DialectOptions)
    marks: dict[str, Any] = {name: mark_named(stated[name]) for name in ("separator", "decimal")}
    return replace(_as_data(source), dialect=Dialect(**stated | marks), rejects=options.rejects)


def other_data(source: Source, main: Data, has_same_columns: bool = False) -> Data | None:
    """Return another table of the run, if one was given, with those reading options of the main one that apply."""
    if source is None:
        return None
    return replace(_as_data(source), dialect=main.dialect.for_other_file(has_same_columns))


def _as_data(source: Source) -> Data:
    return source if isinstance(source, Data) else DataFiles((source,) if isinstance(source, str) else tuple(source))


def paths_of(*sources: Data | OutcomesSource | ModelFile | str | None) -> list[str]:
    """List the paths that a run reads, which none of its outputs may overwrite."""
    paths: list[str | None] = []
    for source in sources:
        if isinstance(source, OutcomesSource):
            paths += paths_of(source.data)
        elif isinstance(source, Data):
            paths += source.paths if isinstance(source, DataFiles) else ()
        else:
            paths.append(source.path if isinstance(source, ModelFile) else source)
    return [path for path in paths if path is not None]


def prepare_to_score(data: Data, cluster: str | None, caller: Caller) -> None:
    """Let the caller get Dask ready for a run on a cluster, or Numba for a run on files here."""
    if cluster is not None:
        caller.prepare_dask()
    elif isinstance(data, DataFiles):
        caller.prepare_numba(data.seconds_saved_by_compiling)


class Backend(Protocol):
    """Where a command's data is read: in this process, or on a cluster."""

    def process_blocks(self, work: BlockWork[T], table: Table, scan: Scan) -> Iterator[T]:
        """Yield the work's result for each block, in order. Its accumulators and the rejects then cover the table."""

    def rereadable(self, data: Data) -> AbstractContextManager[Data]:
        """Let the table be opened more than once, and its files be hashed, as `Data.rereadable` does."""

    def row_store(self) -> "RowStore":
        """Return what reads and keeps the rows of a training table."""

    def log_workers(self) -> "Workers":
        """Return what reads logs and related tables, and makes their columns."""


class _LocalBackend:
    def process_blocks(self, work: BlockWork[T], table: Table, scan: Scan) -> Iterator[T]:
        return process_blocks(work, scan)

    def rereadable(self, data: Data) -> AbstractContextManager[Data]:
        return data.rereadable()

    def row_store(self) -> "RowStore":
        from edcli.training.read import LocalRowStore  # Scoring should not wait for what it loads.

        return LocalRowStore()

    def log_workers(self) -> "Workers":
        from edcli.history.events import Workers

        return Workers()


@contextmanager
def open_backend(address: str | None, data: Data) -> Iterator[Backend]:
    """Connect to the cluster at an address. With no address, or with made columns, read the data in this process."""
    if address is None or data.is_made:
        yield _LocalBackend()
        return
    from edcli.cluster.client import connect

    if not (isinstance(data, DataFiles) and data.are_on_disk):
        raise UsageError(f"{mention('--cluster')} needs files that the workers can open, and not a pipe or a frame.")
    with connect(address) as cluster:
        from edcli.cluster.backend import ClusterBackend  # It imports cloudpickle, which comes with Dask.

        yield ClusterBackend(cluster, data)
