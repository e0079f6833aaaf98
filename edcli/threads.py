"""One pool of threads. Results always come back in order, so no figure depends on the thread count."""

import math
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

_WORKER = "edcli-worker"
_count = 1


def available(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """The cores that this process may use, within its container's CPU limit."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        try:
            quota, period = map(int, " ".join((cgroup / name).read_text() for name in names).split())
        except (OSError, ValueError):
            continue
        if quota > 0:
            return min(cores, math.ceil(quota / period))
    return cores


def use(count: int | None) -> None:
    """Set the thread count. Polars and BLAS read theirs once, so call this before they load."""
    global _count
    _count = count or available()
    if count or "POLARS_MAX_THREADS" not in os.environ:
        os.environ["POLARS_MAX_THREADS"] = str(_count)
    # A threaded BLAS adds up in an order that varies with the cores; we split the work by blocks instead.
    for name in ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS", "OMP_NUM_THREADS"):
        os.environ[name] = "1"


@cache
def _pool(count: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(count, _WORKER)


def _alone() -> bool:
    # A worker that waited on the pool could deadlock it.
    return _count == 1 or threading.current_thread().name.startswith(_WORKER)


def each(work: Callable[[T], R], items: Sequence[T]) -> list[R]:
    if len(items) < 2 or _alone():
        return [work(item) for item in items]
    return list(_pool(_count).map(work, items))


def ahead(work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Like `each`, but lazy: only a few items are in memory at a time."""
    if _alone():
        yield from map(work, items)
        return
    running: deque[Future[R]] = deque()
    for item in items:
        running.append(_pool(_count).submit(work, item))
        if len(running) > min(_count, 4) - 1:
            yield running.popleft().result()
    while running:
        yield running.popleft().result()
