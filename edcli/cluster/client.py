"""The connection to a Dask cluster. Only this module imports Dask, and it turns each failure into a one-line error."""

from __future__ import annotations

import operator
import pkgutil
import pydoc
import re
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from typing import Any

from edcli.errors import ClusterError, UsageError
from edcli.text import mention, quoted

# Dask's future for a task. The result stays on a worker, and if that dies, another computes it again.
Remote = Any

_ADDRESS = re.compile(r"((tcp|tls)://)?([\w.-]+|\[[0-9a-fA-F:.]+\]):\d{1,5}")
# With another release of one of these, a worker might give other results, or fail to unpickle a task.
_SHARED_RELEASES = {
    "Python": "sys.implementation.cache_tag",
    "edcli": "edcli.__version__",
    "Polars": "polars.__version__",
    "NumPy": "numpy.__version__",
}
CONNECTING_SECONDS = 5
# Enough for Dask to restart a worker that died.
SECONDS_WITHOUT_WORKERS = 10
_FETCHING_SECONDS = 300
_LEAVING = ("closing_gracefully", "closing", "closed")


@contextmanager
def connect(address: str) -> Iterator[Cluster]:
    """Connect to the scheduler at an address, for the length of this block."""
    if not _ADDRESS.fullmatch(address):
        raise UsageError(
            f"{mention('--cluster')}: {quoted(address)} is not a scheduler's address, such as tcp://10.0.0.5:8786."
        )
    try:
        import distributed
    except ImportError:
        raise ClusterError(
            f"{mention('--cluster')} needs Dask. Install edcli with its extra, as in `pip install '.[cluster]'`."
        ) from None
    try:
        with warnings.catch_warnings(action="ignore"):  # `Cluster` checks the releases that matter.
            client = distributed.Client(address, timeout=CONNECTING_SECONDS, set_as_default=False)
    except OSError:
        raise ClusterError(
            f"{mention('--cluster')}: no scheduler answers at {address}. Start one with `dask scheduler`."
        ) from None
    except Exception as error:  # Such as a certificate that Dask's settings lack.
        cause = " ".join(str(error).split()).rstrip(".")
        raise ClusterError(f"{mention('--cluster')}: cannot connect to {address}: {cause}.") from None
    try:
        yield Cluster(client, address)
    finally:
        with suppress(OSError):
            client.close(timeout=CONNECTING_SECONDS)


class WorkerLost(Exception):
    """The one worker that could run a task has gone."""


class Cluster:
    """A scheduler and its workers. Tasks name only standard-library functions, so the scheduler needs no edcli."""

    def __init__(self, client: Any, address: str) -> None:
        self._client, self._address = client, address
        with self._connection_errors():
            self.threads = sum(self.workers().values())
            for name, attribute in _SHARED_RELEASES.items():
                self._check_release(name, attribute)

    def share(self, data: bytes) -> Remote:
        """Put bytes on the cluster, to be an argument of many tasks. Each worker fetches them once."""
        with self._connection_errors(), warnings.catch_warnings(action="ignore"):  # Dask warns of so large a task.
            return self._client.submit(bytes, data, pure=False)

    def function(self, name: str) -> Remote:
        """Import a function on the workers, by a name of the form "module:function"."""
        with self._connection_errors():
            return self._client.submit(pkgutil.resolve_name, name)

    def start(self, function: Remote, *arguments: bytes | Remote, index: int = 0, worker: str | None = None) -> Remote:
        """Start a task. Those with a lower `index` run first, and one whose future is dropped is cancelled."""
        with self._connection_errors(), warnings.catch_warnings(action="ignore"):  # A log's part is a large task too.
            return self._client.submit(operator.call, function, *arguments, pure=False, priority=-index, workers=worker)

    def result(self, task: Remote, subject: str, worker: str | None = None) -> Any:
        """Wait for a task, and return its result. Messages name it by `subject`, which is what it works on.

        If the task was started on one `worker`, pass that too: `WorkerLost` is raised once it has gone.
        """
        import distributed

        while True:
            with self._connection_errors():
                try:
                    failure = task.exception(timeout=1)  # It waits for the task without fetching its result.
                    if failure is None:
                        return task.result(timeout=_FETCHING_SECONDS)
                    break
                except TimeoutError:
                    if worker not in (None, *self.workers(needed=worker)):
                        raise WorkerLost from None
        if isinstance(failure, distributed.KilledWorker):
            raise ClusterError(
                f"{subject}: each worker that took it died. Give the workers more memory, or split the file."
            )
        if isinstance(failure, ImportError):
            raise ClusterError(f"{mention('--cluster')}: a worker cannot load edcli: {failure}. Install it on each.")
        raise failure

    def workers(self, needed: str | None = None) -> dict[str, int]:
        """Return each running worker's number of threads, by its address.

        Wait a while for some worker to be running, and for the `needed` one unless it is retiring or has gone.
        """
        deadline = time.monotonic() + SECONDS_WITHOUT_WORKERS
        while True:
            with self._connection_errors():
                known = self._known_workers()
            running = {address: info["nthreads"] for address, info in known.items() if info["status"] == "running"}
            staying = {address for address, info in known.items() if info["status"] not in _LEAVING}
            if running and (needed in running or needed not in staying):
                return running
            if time.monotonic() > deadline:
                break
            time.sleep(0.2)
        if staying:
            raise ClusterError(
                f"{mention('--cluster')}: Dask has paused the workers for want of memory. Give them more, or add some."
            )
        raise ClusterError(
            f"{mention('--cluster')}: the scheduler at {self._address} has no workers. Start some with `dask worker`."
        )

    def has_retired(self, worker: str) -> bool:
        """Tell whether a worker was told to leave, as opposed to having died."""
        with self._connection_errors():
            if info := self._known_workers().get(worker):
                return info["status"] in _LEAVING
            return any(event.get("expected") for _, event in self._client.get_events(worker))

    def _known_workers(self) -> dict[str, Any]:
        return dict(self._client.sync(self._client.scheduler.identity, n_workers=-1)["workers"])

    def _check_release(self, name: str, attribute: str) -> None:
        ours = pydoc.locate(attribute)
        for worker, theirs in self._client.run(pydoc.locate, attribute, on_error="return").items():
            has_died = isinstance(theirs, OSError)
            if theirs != ours and not has_died:
                has = f"has {name} {theirs}" if isinstance(theirs, str) else f"cannot load {name}"
                raise ClusterError(
                    f"{mention('--cluster')}: the worker at {worker} {has}, and this is {name} {ours}. Install the "
                    "same on each."
                )

    @contextmanager
    def _connection_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if isinstance(error, OSError | CancelledError) or self._client.status != "running":
                raise ClusterError(
                    f"{mention('--cluster')}: the connection to the scheduler at {self._address} was lost."
                ) from None
            raise


def this_worker() -> str:
    """Return the address of the worker that is running the current task."""
    import distributed

    return str(distributed.get_worker().address)


def retirement_check() -> Callable[[], bool]:
    """Return a function that tells, on any thread, whether the worker of the current task is retiring."""
    import distributed

    worker = distributed.get_worker()
    return lambda: worker.status.name in _LEAVING


def cancellation_check() -> Callable[[], None]:
    """Return a function that stops the current task if it has been cancelled.

    Dask cannot stop a task that has begun, so the task has to call that function now and then, from any thread.
    """
    import distributed

    worker = distributed.get_worker()
    key = worker.get_current_task()

    def stop_if_cancelled() -> None:
        task = worker.state.tasks.get(key)
        if task is None or task.state == "cancelled":
            raise distributed.Reschedule  # Should it be wanted after all, it starts again.

    return stop_if_cancelled
