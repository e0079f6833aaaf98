"""Where every task of edcli's enters a worker."""

from collections.abc import Callable
from typing import Any, NamedTuple

from edcli import threads
from edcli.cluster.connection import cancellation, this_worker
from edcli.cluster.wire import from_bytes, to_bytes
from edcli.errors import ClusterError, EdcliError
from edcli.log import Log
from edcli.version import __version__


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
                f"--cluster: the worker at {recorder.worker} has edcli {__version__}. Install the same on each."
            )
        with threads.using(1):  # Dask gives each of its threads a task.
            ending = from_bytes(job, recorder)(from_bytes(order, recorder), recorder, *waiting)
    except EdcliError as error:
        ending = error
    return [to_bytes(ending), *recorder.events]
