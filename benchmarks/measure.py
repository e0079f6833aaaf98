"""Timing calls and processes."""

import json
import multiprocessing
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor

from benchmarks.data import FOLDER, GAMMA
from edcli import parallel

EDCLI = [sys.executable, "-m", "edcli"]
# A child's peak memory starts at its parent's, so a small process stands between.
_MEASURED = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
print(time.perf_counter() - start, peak / (1e6 if sys.platform == "darwin" else 1e3))
"""


def timed(work):
    """The least time of up to five calls, or of as many as start within three seconds, and the result."""
    times = []
    while len(times) < 5 and sum(times) < 3:
        start = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - start)
    return min(times), result


def run(command, stdin=None):
    """Seconds, and the peak resident megabytes."""
    measured = [sys.executable, "-c", _MEASURED, *map(str, command)]
    seconds, peak = subprocess.run(measured, check=True, stdin=stdin, stdout=subprocess.PIPE).stdout.split()
    return float(seconds), float(peak)


def in_turns(commands, rounds):
    """Each command's least time. Taking turns shares out the machine's slow moments."""
    return [
        min(times) for times in zip(*([run(command)[0] for command in commands] for _ in range(rounds)), strict=True)
    ]


def on_every_core(work, items):
    """For work that is counted, and not timed."""
    with ProcessPoolExecutor(parallel.available(), multiprocessing.get_context("spawn")) as pool:
        yield from pool.map(work, items)


def python(code):
    """A peer's process."""
    return [sys.executable, "-W", "ignore", "-c", code]


def read_command(path):
    return python(f"import polars; polars.read_csv({str(path)!r})")


def fit_command(path, *flags, model="scratch.json", gamma=GAMMA):
    return [*EDCLI, "fit", path, "--gamma", gamma, *flags, "-q", "-o", FOLDER / model]


def edcli_json(*arguments):
    return json.loads(
        subprocess.run([*EDCLI, *map(str, arguments), "--json", "-q"], check=True, capture_output=True).stdout
    )
