"""A real Dask scheduler and its workers, as processes on the loopback address."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

from tests.support import ROOT, saved

_ON_LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
# No limit on speed: it only ends a test whose wait would never end.
PATIENCE = 120


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result


class LocalCluster:
    def __init__(self, folder):
        import distributed

        self._folder, self.workers = folder, []
        file = folder / "scheduler.json"
        self.scheduler = self._start("scheduler", "--port", "0", "--scheduler-file", file)
        self.address = json.loads(
            wait_until(lambda: file.exists() and file.read_text().endswith("}") and file.read_text())
        )["address"]
        self.client = distributed.Client(self.address, set_as_default=False)

    def _start(self, program, *arguments, first_on_path=None):
        """In a folder of its own, as on another machine."""
        path = os.pathsep.join(map(str, filter(None, [first_on_path, ROOT])))
        command = [sys.executable, "-m", "tests.dask_program", program, *_ON_LOOPBACK, *map(str, arguments)]
        environment = os.environ | {"PYTHONPATH": path, "TMPDIR": str(self._folder)}
        return subprocess.Popen(command, cwd=self._folder, env=environment, stderr=subprocess.DEVNULL)

    def add_workers(self, count, first_on_path=None, threads=1):
        for _ in range(count):
            flags = ["--nthreads", threads, "--no-nanny", "--memory-limit", "0"]
            self.workers.append(self._start("worker", self.address, *flags, first_on_path=first_on_path))
        self._wait_for_workers()

    def kill_worker(self, pid=None):
        worker = next(each for each in self.workers if pid in (None, each.pid))
        worker.kill()
        worker.wait()
        self.workers.remove(worker)
        self._wait_for_workers()

    def _wait_for_workers(self):
        wait_until(lambda: len(self.client.nthreads()) == len(self.workers))

    def busy_workers(self):
        """The processes that are reading a piece."""

        def pid_if_busy(dask_worker):
            return any(str(task.key).startswith("call") for task in dask_worker.state.executing) and os.getpid()

        return [pid for pid in self.client.run(pid_if_busy).values() if pid]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.client.close()
        for process in (*self.workers, self.scheduler):
            process.kill()
            process.wait()


def in_files(frame, count=4, folder="in"):
    """Of several formats and dialects."""
    Path(folder).mkdir()
    for number, rows in enumerate(frame.iter_slices(-(-len(frame) // count))):
        if number % 3 == 1:
            rows.write_parquet(f"{folder}/{number:02}.parquet")
        else:
            german = {"separator": ";", "decimal_comma": True} if number % 3 else {}
            saved("An export\n" * bool(german) + rows.write_csv(**german), f"{folder}/{number:02}.csv")
    return folder
