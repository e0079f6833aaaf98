"""Running one job on many orders, on any workers, and taking the answers in order."""

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

from edcli.cluster.connection import Cluster, Remote
from edcli.cluster.pieces import TablePiece
from edcli.cluster.wire import from_bytes, to_bytes
from edcli.cluster.worker import Job, Remark
from edcli.errors import EdcliError
from edcli.log import Log
from edcli.version import __version__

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


class Errands:
    def __init__(self, cluster: Cluster, job: Job, log: Log) -> None:
        """The job is copied as it is now."""
        self._cluster, self._log = cluster, log
        self._run, self._job = cluster.function("edcli.cluster.worker:run"), cluster.share(to_bytes(job))

    def start(self, order: object, *waiting: Remote, place: int = 0, worker: str | None = None) -> Remote:
        arguments = __version__.encode(), self._job, to_bytes(order), *waiting
        return self._cluster.start(self._run, *arguments, place=place, worker=worker)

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
        for piece, task in self.started_ahead(lambda place, piece: (piece, self.start(piece, place=place)), pieces):
            yield piece, self.answer(task, piece.name).result()
            self._log.progress(f"Looking through {piece.name}")
