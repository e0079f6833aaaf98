"""Running edcli's functions as tasks on a cluster's workers.

Functions, arguments and results travel as pickles. The client and the workers trust each other, as all parts of a Dask
cluster do. A task records its notes, warnings and other events, and the client replays them in order.
"""

import io
import itertools
import os
import pickle
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import Any, NamedTuple, TypeVar

import cloudpickle
import numpy as np
import polars as pl

from edcli import parallel
from edcli.arrays import is_constant
from edcli.cluster.client import Cluster, Remote, cancellation_check, this_worker
from edcli.errors import ClusterError, EdcliError
from edcli.log import Log
from edcli.polars_settings import POLARS_VARIABLES
from edcli.text import mention
from edcli.version import __version__

T = TypeVar("T")
R = TypeVar("R")

# So many are started ahead. Each one's result waits in a worker's memory until its turn.
_TASKS_PER_THREAD = 3


class TaskRunner:
    """Runs one function on the workers, once for each argument that it is started with."""

    def __init__(self, cluster: Cluster, function: Callable[..., Any], log: Log) -> None:
        """Copy `function` as it is now. It gets an argument, a `Recorder`, and the values of any other tasks."""
        self._cluster, self._log = cluster, log
        self._run, self._function = cluster.function("edcli.cluster.tasks:run"), cluster.share(to_bytes(function))

    def start(self, argument: object, *other_tasks: Remote, index: int = 0, worker: str | None = None) -> Remote:
        """Start a task, on the given `worker` or else on any. Those with a lower `index` run first."""
        arguments = __version__.encode(), self._function, to_bytes(argument), *other_tasks
        return self._cluster.start(self._run, *arguments, index=index, worker=worker)

    def start_ahead(self, start: Callable[[int, T], R], items: Iterable[T]) -> Iterator[R]:
        """Yield `start(index, item)` for each item, calling it far enough ahead to keep the workers busy."""
        unstarted = itertools.starmap(start, enumerate(items))
        started = deque(itertools.islice(unstarted, _TASKS_PER_THREAD * self._cluster.threads))
        while started:
            started.extend(itertools.islice(unstarted, 1))
            yield started.popleft()

    def result(self, task: Remote, subject: str, worker: str | None = None) -> Any:
        """Wait for a task, log its messages, and return its result or raise its error. See `Cluster.result`."""
        result, events = self.result_and_events(task, subject, worker)
        list(events)  # This logs the messages.
        return result

    def result_and_events(self, task: Remote, subject: str, worker: str | None = None) -> tuple[Any, Iterator[Any]]:
        """Like `result`, but also return the task's events. Its messages are logged only as those are consumed."""
        pickled_result, *pickled_events = self._cluster.result(task, subject, worker)
        result, events = from_bytes(pickled_result, self._log), self._replay(pickled_events)
        if isinstance(result, EdcliError):
            list(events)  # This logs the messages.
            raise result
        return result, events

    def _replay(self, pickled_events: list[bytes]) -> Iterator[Any]:
        for data in pickled_events:
            if isinstance(event := from_bytes(data, self._log), _Message):
                (self._log.warn if event.is_warning else self._log.note)(event.text)
            else:
                yield event


def run(client_version: bytes, function: bytes, argument: bytes, *other_values: object) -> list[bytes]:
    """Run a task on a worker. Return its result or its error, and then its events.

    Every release has to take these arguments, so that a worker with another one can say so.
    """
    recorder = Recorder()
    try:
        if client_version.decode() != __version__:  # This worker joined after the others were checked.
            raise ClusterError(
                f"{mention('--cluster')}: the worker at {recorder.worker} has edcli {__version__}. Install the same "
                "on each."
            )
        _prepare_polars()
        with parallel.using(1):  # Dask gives each of its threads a task.
            result = from_bytes(function, recorder)(from_bytes(argument, recorder), recorder, *other_values)
    except EdcliError as error:
        result = error
    return [to_bytes(result), *recorder.events]


@cache
def _prepare_polars() -> None:
    """Have a worker read what the command line reads. It does not inherit the client's environment."""
    os.environ.update(POLARS_VARIABLES)
    if hasattr(pl.Config, "reload_env_vars"):  # Older releases look each variable up as they need it.
        pl.Config.reload_env_vars()


class _Message(NamedTuple):
    text: str
    is_warning: bool


class Recorder(Log):
    """A task's log. It keeps messages and other events in order, and stops the task once that is cancelled."""

    def __init__(self) -> None:
        super().__init__()
        self.events: list[bytes] = []
        # Dask tells these only to the task's own thread.
        self.worker, self.stop_if_cancelled = this_worker(), cancellation_check()

    def record(self, event: object) -> None:
        self.stop_if_cancelled()
        self.events.append(to_bytes(event))

    def progress(self, text: str, done: int = 0, total: int | None = None) -> None:
        self.stop_if_cancelled()

    def _show_note(self, text: str) -> None:
        self.record(_Message(text, is_warning=False))

    def _show_warning(self, text: str) -> None:
        self.record(_Message(text, is_warning=True))


def to_bytes(value: object) -> bytes:
    """Pickle a value, without any `Log` that it refers to."""
    data = io.BytesIO()
    _Pickler(data, pickle.HIGHEST_PROTOCOL).dump(value)
    return data.getvalue()


def from_bytes(data: bytes, log: Log) -> Any:
    """Unpickle a value. Whatever wrote to the sender's log then writes to `log`."""
    return _Unpickler(data, log).load()


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def persistent_id(self, value: object) -> str | None:
        return "log" if isinstance(value, Log) else None

    def reducer_override(self, value: object) -> Any:
        # NumPy would write a broadcast view out in full.
        if isinstance(value, np.ndarray) and is_constant(value) and value.shape[-1] > 1:
            return np.broadcast_to, (value[..., :1].copy(), value.shape)
        return super().reducer_override(value)


class _Unpickler(pickle.Unpickler):
    def __init__(self, data: bytes, log: Log) -> None:
        super().__init__(io.BytesIO(data))
        self._log = log

    def persistent_load(self, _: object) -> Log:
        return self._log
