"""Spreading work over threads. Results always come back in order, so no figure depends on the thread count."""

import importlib
import math
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

# Each item that `ahead` has started holds a block of rows in memory.
_MOST_AHEAD = 4


@dataclass(frozen=True)
class _Pool:
    executor: ThreadPoolExecutor
    size: int


# The pool's threads start with an empty context. So each works alone, and cannot deadlock the pool by waiting on it.
_pool: ContextVar[_Pool | None] = ContextVar("pool", default=None)


def available(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """Count the cores that this process may use, within its container's CPU limit."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        try:
            limit = " ".join((cgroup / name).read_text() for name in names)
            quota, period = map(int, limit.split())
        except (OSError, ValueError):
            continue
        if quota > 0:
            return min(cores, math.ceil(quota / period))
    return cores


@contextmanager
def using(count: int | None) -> Iterator[None]:
    """Run `each` and `ahead` on `count` threads, or all cores for None, within this block. Outside it they use none."""
    size = count or available()
    executor = ThreadPoolExecutor(size, "edcli-worker")
    token = _pool.set(_Pool(executor, size) if size > 1 else None)
    try:
        with _serial_blas.limited():
            yield
    finally:
        _pool.reset(token)
        executor.shutdown(wait=False, cancel_futures=True)


def each(work: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """Apply `work` to every item, on the threads that `using` has provided."""
    pool = _pool.get()
    if pool is None or len(items) < 2:
        return [work(item) for item in items]
    return list(pool.executor.map(work, items))


def meanwhile(work: Callable[[], R]) -> Callable[[], R]:
    """Start `work` on a spare thread, if there is one. Return a function that waits for its result."""
    pool = _pool.get()
    return pool.executor.submit(work).result if pool else work


def ahead(
    work: Callable[[T], R], items: Iterable[T], precedes_pause: Callable[[T], bool] = lambda _: False
) -> Iterator[R]:
    """Apply `work` to every item as `each` does, but lazily, so that only a few items are in memory at a time.

    After an item that `precedes_pause` in the input, every result is yielded before the next item is waited for.
    """
    pool = _pool.get()
    if pool is None:
        yield from map(work, items)
        return
    running: deque[Future[R]] = deque()
    for item in items:
        running.append(pool.executor.submit(work, item))
        most_running = 0 if precedes_pause(item) else min(pool.size, _MOST_AHEAD) - 1
        while len(running) > most_running:
            yield running.popleft().result()
    while running:
        yield running.popleft().result()


@cache
def load_scipy() -> None:
    """Load SciPy's linear algebra, which only training needs, and hold its own BLAS to one thread too."""
    importlib.import_module("scipy.linalg")
    _serial_blas.limit_loaded_libraries()


class _SerialBlas:
    """Holds the BLAS libraries that are loaded to one thread, since more would add up in a varying order.

    The limit belongs to the whole process, so it is lifted only when the last of several runs has ended.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._runs = 0
        self._limits = ExitStack()

    @contextmanager
    def limited(self) -> Iterator[None]:
        with self._lock:
            self._runs += 1
        try:
            self.limit_loaded_libraries()
            yield
        finally:
            with self._lock:
                self._runs -= 1
                if not self._runs:
                    self._limits.close()

    def limit_loaded_libraries(self) -> None:
        from threadpoolctl import threadpool_limits

        with self._lock:
            if self._runs:
                self._limits.enter_context(threadpool_limits(1, "blas"))


_serial_blas = _SerialBlas()
