"""Runs Dask's scheduler or worker, without the self-inspection that takes much of a small cluster's time."""

import runpy
import sys

import dask
import threadpoolctl

from tests.libraries import threadpool_limits

SETTINGS = {
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.system-monitor.interval": "5s",
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
}

if __name__ == "__main__":
    sys.modules["pandas"] = None  # Dask would load it only to report its version.
    threadpoolctl.threadpool_limits = threadpool_limits
    dask.config.set(SETTINGS)
    runpy.run_module(f"distributed.cli.dask_{sys.argv.pop(1)}", run_name="__main__", alter_sys=True)
