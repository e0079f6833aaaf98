"""Two workers of one thread beside one process with two, on a simulated folder of Parquet files."""

import os
import re
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest.mock import patch

import edcli
from benchmarks.commands import SINGLE
from benchmarks.data import FOLDER, GAMMA, parts
from benchmarks.measure import EDCLI, fit_command, run

ROWS = int(os.environ.get("CLUSTER_ROWS", 100_000_000))
ADDRESS = "tcp://127.0.0.1:18786"


@contextmanager
def two_workers():
    on_loopback = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    scheduler = ["distributed.cli.dask_scheduler", "--port", ADDRESS.rpartition(":")[2]]
    worker = ["distributed.cli.dask_worker", ADDRESS, "--nthreads", "1", "--no-nanny", "--memory-limit", "0"]
    processes = []

    def workers_peak():
        """In megabytes, as Linux counts it."""
        statuses = (Path(f"/proc/{process.pid}/status").read_text() for process in processes[1:])
        return max(int(re.search(r"VmHWM:\s*(\d+)", status)[1]) for status in statuses) / 1e3

    with ExitStack() as running:
        for arguments in (scheduler, worker, worker):
            command, environment = (
                [sys.executable, "-m", *arguments, *on_loopback],
                os.environ | {"POLARS_MAX_THREADS": "1"},
            )
            process = running.enter_context(subprocess.Popen(command, env=environment, stderr=subprocess.DEVNULL))
            running.callback(process.kill)
            processes.append(process)
        time.sleep(5)
        yield ["--cluster", ADDRESS], workers_peak


def cluster(_):
    data, model = parts(ROWS), FOLDER / "scratch.json"
    predict, evaluate = [*EDCLI, "predict", model, data, "--keep", "id", "-q"], [*EDCLI, "evaluate", model, data, "-q"]
    return _beside_one_process({"single fit": fit_command(data, *SINGLE), "predict": predict, "evaluate": evaluate})


def default_fit(_):
    return _beside_one_process({"default fit": fit_command(parts(ROWS))})


def _beside_one_process(commands):
    for name, command in commands.items():
        alone, peak = run([*command, "--threads", "2"])
        with two_workers() as (flags, _):
            spread, clients_peak = run([*command, *flags])
        yield (
            f"{name} on {ROWS:,} rows: {spread / alone:.2f} times one process: {spread:.0f} s with "
            f"{clients_peak:.0f} MB on the client, and {alone:.0f} s with {peak:.0f} MB"
        )


def solver_traffic(_):
    """Of edcli's own messages, without Dask's envelopes."""
    from edcli.cluster.client import Cluster
    from edcli.cluster.fit import _ShardedPieces
    from edcli.solver.newton import HingeNewton

    start, result, step = Cluster.start, Cluster.result, HingeNewton._step
    sizes, steps = [], []

    def start_and_count(cluster, function, *arguments, **how):
        sizes.append(sum(len(each) for each in arguments if isinstance(each, bytes)))
        return start(cluster, function, *arguments, **how)

    def result_and_count(*arguments):
        sizes.append(sum(map(len, answer := result(*arguments))))
        return answer

    def step_and_count(newton, *arguments):
        first, started = len(sizes), time.perf_counter()
        measure = step(newton, *arguments)
        if isinstance(newton.problem.pieces, _ShardedPieces):
            steps.append((sum(sizes[first:]), time.perf_counter() - started, (len(sizes) - first) // 4))
        return measure

    with (
        two_workers(),
        patch.multiple(Cluster, start=start_and_count, result=result_and_count),
        patch.object(HingeNewton, "_step", step_and_count),
    ):
        edcli.fit(parts(ROWS), gamma=GAMMA, loss="hinge", lambda_=1e-4, transform="standard", cv=0, cluster=ADDRESS)
    size, seconds, rounds = sorted(steps)[(len(steps) - 1) // 2]
    yield (
        f"{len(steps)} steps. The median one sends {size / 1e3:.0f} kB in {rounds} round trips, and takes "
        f"{seconds:.1f} s; the largest sends {max(steps)[0] / 1e6:.0f} MB, and the whole fit {sum(sizes) / 1e6:.0f} MB"
    )
