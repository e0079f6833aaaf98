"""Objects as bytes, between a client and its workers. They trust each other, as all parts of a Dask cluster do."""

import io
import itertools
import os
import pickle
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar

import cloudpickle
import numpy as np

from edcli import parallel
from edcli.arrays import is_constant
from edcli.cluster.client import Cluster, Remote, cancellation, this_worker
from edcli.errors import ClusterError, EdcliError, Log
from edcli.io.dialect import Dialect
from edcli.io.files import DataFiles, open_file
from edcli.io.paths import reading_errors
from edcli.io.table import ColumnMapping, FileRows, RangeOfRows, Table
from edcli.text import mention
from edcli.version import __version__


def to_bytes(value: object) -> bytes:
    data = io.BytesIO()
    _Sender(data, pickle.HIGHEST_PROTOCOL).dump(value)
    return data.getvalue()


def from_bytes(data: bytes, log: Log) -> Any:
    """Whatever spoke to the sender's log now speaks to this one."""
    return _Receiver(data, log).load()


class _Sender(cloudpickle.Pickler):  # type: ignore[misc]
    def persistent_id(self, value: object) -> str | None:
        return "log" if isinstance(value, Log) else None

    def reducer_override(self, value: object) -> Any:
        # NumPy would write such a view out in full.
        if isinstance(value, np.ndarray) and is_constant(value) and value.shape[-1] > 1:
            return np.broadcast_to, (value[..., :1].copy(), value.shape)
        return super().reducer_override(value)


class _Receiver(pickle.Unpickler):
    def __init__(self, data: bytes, log: Log) -> None:
        super().__init__(io.BytesIO(data))
        self._log = log

    def persistent_load(self, _: object) -> Log:
        return self._log


# Where every task of edcli's enters a worker.


class Remark(NamedTuple):
    text: str
    is_warning: bool


class Recorder(Log):
    """What happens in a task, in order, for the client to replay."""

    def __init__(self) -> None:
        super().__init__()
        self.events: list[bytes] = []
        self.worker, self.stop_if_cancelled = this_worker(), cancellation()  # Only the task's own thread can ask.

    def record(self, event: object) -> None:
        self.stop_if_cancelled()
        self.events.append(to_bytes(event))

    def progress(self, text: str, done: int = 0, total: int | None = None) -> None:
        self.stop_if_cancelled()

    def _show_note(self, text: str) -> None:
        self.record(Remark(text, is_warning=False))

    def _show_warning(self, text: str) -> None:
        self.record(Remark(text, is_warning=True))


# It takes an order, a recorder, and any values that wait on the worker.
Job = Callable[..., Any]


def run(clients_version: bytes, job: bytes, order: bytes, *waiting: object) -> list[bytes]:
    """The job's result or its error, and then the events. Every release has to take these arguments."""
    recorder = Recorder()
    try:
        if clients_version.decode() != __version__:  # This worker joined after the others were checked.
            raise ClusterError(
                f"{mention('--cluster')}: the worker at {recorder.worker} has edcli {__version__}. Install the same "
                "on each."
            )
        with parallel.using(1):  # Dask gives each of its threads a task.
            ending = from_bytes(job, recorder)(from_bytes(order, recorder), recorder, *waiting)
    except EdcliError as error:
        ending = error
    return [to_bytes(ending), *recorder.events]


# Cutting a table into the pieces that workers take: whole files, and ranges of a large Parquet file.


# About ten million cells. A piece takes a second or two, and its output is small enough to be sent whole.
RANGE_BLOCKS = 20


@dataclass(frozen=True, kw_only=True)
class TablePiece:
    name: str  # The path as it was typed.
    path: str  # A worker has another current folder.
    size: int
    dialect: Dialect
    column_mapping: ColumnMapping
    rows: range | None = None  # None for the whole file.

    @property
    def continues_a_file(self) -> bool:
        return bool(self.rows and self.rows.start)

    @contextmanager
    def open(self, recorder: Recorder) -> Iterator[FileRows]:
        """On a worker."""
        self._check_is_seen_by(recorder.worker)
        with open_file(self.path, None, self.dialect, recorder, self.name) as file:
            yield (
                RangeOfRows(file, self.column_mapping, self.rows) if self.rows else FileRows(file, self.column_mapping)
            )

    def _check_is_seen_by(self, worker: str) -> None:
        advice = "Each worker has to see the same files at the same paths."
        try:
            with open(self.path, "rb") as file:
                size = os.fstat(file.fileno()).st_size
        except OSError as error:
            raise ClusterError(
                f"{self.path}: the worker at {worker} cannot read it: {error.strerror}. {advice}"
            ) from None
        if size != self.size:
            raise ClusterError(
                f"{self.path}: it has {self.size:,} bytes, but the worker at {worker} finds {size:,}. {advice}"
            )


def pieces_of(data: DataFiles, table: Table) -> Iterator[TablePiece]:
    for index, (file, outline) in enumerate(zip(data.files, table.outlines, strict=True)):
        with reading_errors(file.path):
            size = os.path.getsize(file.path)
        path = os.path.join(os.getcwd(), file.path)
        whole = TablePiece(
            name=file.path, path=path, size=size, dialect=data.dialect, column_mapping=table.column_mapping(index)
        )
        ranges = [] if outline.origin.is_text else _ranges_of(whole, table)
        yield from [replace(whole, rows=rows) for rows in ranges] or [whole]


def _ranges_of(whole: TablePiece, table: Table) -> list[range]:
    """Empty for a small file. They end where its blocks would."""
    with open_file(whole.name, None, whole.dialect, table.log) as file:
        if not file.ranges:
            return []
        count, size = file.ranges.count, RANGE_BLOCKS * file.ranges.block_rows
    return [range(start, min(start + size, count)) for start in range(0, count, size)] if count > size else []


# Running one job on many orders, on any workers, and taking the answers in order.


T = TypeVar("T")
# Each one's answer waits in a worker's memory until its turn.
_TASKS_FOR_A_THREAD = 3


@dataclass(frozen=True, eq=False)
class Answer:
    ending: Any  # The job's result, or its error.
    events: list[bytes]
    log: Log

    def replay(self) -> Iterator[Any]:
        """The remarks go to the log, and the other events are given. Then any error is raised."""
        for data in self.events:
            if isinstance(event := from_bytes(data, self.log), Remark):
                (self.log.warn if event.is_warning else self.log.note)(event.text)
            else:
                yield event
        if isinstance(self.ending, EdcliError):
            raise self.ending

    def result(self) -> Any:
        """Of a job that has no events but remarks."""
        deque(self.replay(), maxlen=0)
        return self.ending


class TaskRunner:
    def __init__(self, cluster: Cluster, job: Job, log: Log) -> None:
        """The job is copied as it is now."""
        self._cluster, self._log = cluster, log
        self._run, self._job = cluster.function("edcli.cluster.tasks:run"), cluster.share(to_bytes(job))

    def start(self, order: object, *waiting: Remote, index: int = 0, worker: str | None = None) -> Remote:
        arguments = __version__.encode(), self._job, to_bytes(order), *waiting
        return self._cluster.start(self._run, *arguments, index=index, worker=worker)

    def answer(self, task: Remote, subject: str, worker: str | None = None) -> Answer:
        ending, *events = self._cluster.result(task, subject, worker)
        return Answer(from_bytes(ending, self._log), events, self._log)

    def started_ahead(self, start: Callable[[int, TablePiece], T], pieces: Iterable[TablePiece]) -> Iterator[T]:
        """What `start` gives for each piece and its place. Enough are started early to keep the workers busy."""
        unstarted = itertools.starmap(start, enumerate(pieces))
        started = deque(itertools.islice(unstarted, _TASKS_FOR_A_THREAD * self._cluster.threads))
        while started:
            started.extend(itertools.islice(unstarted, 1))
            yield started.popleft()

    def each(self, pieces: Iterable[TablePiece]) -> Iterator[tuple[TablePiece, Any]]:
        """Where the orders are just pieces."""
        for piece, task in self.started_ahead(lambda index, piece: (piece, self.start(piece, index=index)), pieces):
            yield piece, self.answer(task, piece.name).result()
            self._log.progress(f"Looking through {piece.name}")
