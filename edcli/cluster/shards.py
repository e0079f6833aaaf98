"""Training rows that stay on the workers from one step of work to the next, and outlive the death of any of them.

The client keeps a journal of the steps. The shards of a worker that has gone are made again on the others, by replaying
the journal from its start. Steps are deterministic, so no result changes.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import numpy as np

from edcli import parallel
from edcli.arrays import Array
from edcli.cluster.client import Cluster, Remote, WorkerLost, retirement_check
from edcli.cluster.tasks import Recorder, TaskRunner, from_bytes, to_bytes
from edcli.errors import ClusterError
from edcli.log import Log
from edcli.models.base import Task
from edcli.solver.design import Design, LocalPieces
from edcli.text import mention
from edcli.training.read import InMemoryRows

R = TypeVar("R")

# A fit survives so many deaths, or as many as it had workers if that is more.
_LEAST_DEATHS_SURVIVED = 3
# With several, the bundles of a worker that dies can be spread over the others.
_BUNDLES_PER_THREAD = 4


class Shard:
    """The training rows of one piece of the table, on a worker. The steps fill in its attributes."""

    recorder: Recorder  # The log of the step that is running.
    data: InMemoryRows
    # These exist only while a learner's task is being solved.
    task: Task
    design: Design
    pieces: LocalPieces

    def __init__(self, index: int) -> None:
        self.index = index

    def drop_task(self) -> None:
        """Free all that was built from the rows."""
        for name in ("task", "design", "pieces"):
            vars(self).pop(name, None)


class Shards:
    """The client's handle on all the shards.

    A step calls `work(shard)` on each shard, or `work(shard, argument)` if it has `arguments`, one for each shard.
    """

    def __init__(self, cluster: Cluster, sizes: Sequence[int]) -> None:
        """Make an empty shard for each of the `sizes`, and balance them over the workers by those."""
        self._cluster, self._bundle_sizes = cluster, _cut_bundles(sizes, _BUNDLES_PER_THREAD * cluster.threads)
        self._runner = TaskRunner(cluster, _run_round, Log())  # The first pass has given the steps' messages already.
        self._journal: list[_Step] = []
        self._step_numbers = itertools.count(1)
        self._workers: dict[str, _Worker] = {}  # By address.
        self._assign(list(self._bundle_sizes))
        self._deaths_left = max(_LEAST_DEATHS_SURVIVED, len(self._workers))

    @property
    def worker_count(self) -> int:
        return len(self._workers)

    def defer(self, work: Callable[..., Any], arguments: Sequence[Any] | None = None, is_summed: bool = False) -> None:
        """Add a step to the journal. It is sent with the next step whose result is wanted."""
        by_shard = None if arguments is None else dict(enumerate(arguments))
        self._journal.append(_Step(next(self._step_numbers), to_bytes(work), by_shard, is_summed))

    def map(self, work: Callable[..., R], arguments: Sequence[Any] | None = None) -> list[R]:
        """Run a step, and return its result for each shard."""
        self.defer(work, arguments)
        return [result for bundle_results in self._catch_up() for result in bundle_results]

    def total(self, work: Callable[[Shard], Array]) -> Array:
        """Run a step, and return the sum of its results. The traffic grows with the workers, not with the shards."""
        self.defer(work, is_summed=True)
        return np.asarray(sum(self._catch_up()))

    @contextmanager
    def temporary_steps(self) -> Iterator[None]:
        """Drop this block's steps from the journal at its end. No later step may depend on them."""
        length = len(self._journal)
        yield
        del self._journal[length:]

    def _catch_up(self) -> list[Any]:
        """Take every bundle to the end of the journal, and return each one's result of the last step."""
        results: dict[range, Any] = {}
        while len(results) < len(self._bundle_sizes):
            tasks = {
                address: self._runner.start(next_round, worker.bundles, worker=address)
                for address, worker in self._workers.items()
                if (next_round := self._round_for(worker)).last_steps
            }
            lost_bundles: list[range] = []
            for address, task in tasks.items():
                by_bundle = None
                with suppress(WorkerLost):
                    by_bundle = self._runner.result(task, mention("--cluster"), address)
                if by_bundle is None:
                    lost_bundles += self._drop_worker(address)
                else:
                    results |= by_bundle
                    self._workers[address].last_steps |= dict.fromkeys(by_bundle, self._journal[-1].number)
            if lost_bundles:
                self._assign(lost_bundles)
        return [results[indices] for indices in self._bundle_sizes]

    def _round_for(self, worker: _Worker) -> _Round:
        """Return the steps that a worker's bundles have yet to run, with the arguments of their shards only."""
        behind = {indices: last for indices, last in worker.last_steps.items() if last < self._journal[-1].number}
        earliest, indices = min(behind.values(), default=0), list(itertools.chain(*behind))
        steps = [
            step._replace(arguments=step.arguments and {index: step.arguments[index] for index in indices})
            for step in self._journal
            if step.number > earliest
        ]
        return _Round(steps, behind, worker.threads)

    def _drop_worker(self, address: str) -> list[range]:
        """Forget a worker that has died, retired or lost its state, and return the bundles that it had."""
        if not self._cluster.has_retired(address):
            self._deaths_left -= 1
        if self._deaths_left < 0:
            raise ClusterError(
                f"{mention('--cluster')}: the workers that hold the rows keep dying. Give them more memory, or add "
                "some."
            )
        return list(self._workers.pop(address).last_steps)

    def _assign(self, bundles: list[range]) -> None:
        """Give each bundle, the largest first, to the worker that then has the fewest rows for each of its threads."""
        threads, sizes = self._cluster.workers(), self._bundle_sizes
        new_bundles = self._cluster.function("edcli.cluster.shards:WorkerBundles")
        for address in threads:
            if address not in self._workers:
                self._workers[address] = _Worker(self._cluster.start(new_bundles, worker=address), threads[address])
        loads = {address: sum(sizes[bundle] for bundle in self._workers[address].last_steps) for address in threads}
        for bundle in sorted(bundles, key=lambda bundle: -sizes[bundle]):
            lightest = min(loads, key=lambda address: (loads[address] + sizes[bundle]) / threads[address])
            self._workers[lightest].last_steps[bundle] = 0
            loads[lightest] += sizes[bundle]


def _cut_bundles(sizes: Sequence[int], count: int) -> dict[range, int]:
    """Cut the shards into at most `count` bundles, as even as can be. Return each one's shard indices and size."""
    middles = np.cumsum(sizes) - np.divide(sizes, 2)
    starts = np.unique(middles * count // sum(sizes), return_index=True)[1].tolist()
    return {range(start, end): sum(sizes[start:end]) for start, end in itertools.pairwise([*starts, len(sizes)])}


@dataclass
class _Worker:
    """What the client knows of a worker."""

    bundles: Remote  # Its `WorkerBundles`.
    threads: int
    last_steps: dict[range, int] = field(default_factory=dict)  # The last that each bundle ran, or 0 for a new bundle.


class _Step(NamedTuple):
    number: int
    work: bytes
    arguments: dict[int, Any] | None  # By the index of the shard.
    is_summed: bool


class _Round(NamedTuple):
    """The steps that go to one worker in one task."""

    steps: list[_Step]
    last_steps: dict[range, int]  # As in `_Worker`, for the bundles that are to run them.
    threads: int


# The worker's side.


class _Bundle:
    """Neighbouring shards, which stay together, so that their sum has the same bits on any worker."""

    def __init__(self, indices: range) -> None:
        self.shards, self.last_step = list(map(Shard, indices)), 0


class WorkerBundles(dict[range, _Bundle]):
    """One worker's bundles, by their shards' indices. As a task's result, it is freed by Dask when the client goes."""

    def __init__(self) -> None:
        self._is_retiring = retirement_check()

    def __reduce__(self) -> tuple[Any, ...]:
        if self._is_retiring():  # Dask moves all that a worker holds before it lets it go. The journal has the rest.
            return dict, ()
        raise TypeError("Shards change in place, so they may be neither moved nor spilled.")


def _run_round(this_round: _Round, recorder: Recorder, bundles: WorkerBundles) -> dict[range, Any] | None:
    """Return each bundle's result of the last step, or None if the worker has lost a bundle, as after a restart."""
    for indices, last_step in this_round.last_steps.items():
        if not last_step:
            bundles[indices] = _Bundle(indices)
        elif indices not in bundles or bundles[indices].last_step != last_step:
            return None
    works = [from_bytes(step.work, recorder) for step in this_round.steps]

    def run_step(step: _Step, work: Callable[..., Any], shard: Shard) -> Any:
        recorder.stop_if_cancelled()
        shard.recorder = recorder
        return work(shard) if step.arguments is None else work(shard, step.arguments[shard.index])

    def run_steps(bundle: _Bundle) -> Any:
        result = None
        for step, work in zip(this_round.steps, works, strict=True):
            if step.number > bundle.last_step:
                bundle.last_step = -1  # A bundle whose step is cut short counts as lost.
                results = (run_step(step, work, shard) for shard in bundle.shards)
                result = sum(results) if step.is_summed else list(results)
                bundle.last_step = step.number
        return result

    with parallel.using(this_round.threads):
        results = parallel.each(run_steps, [bundles[indices] for indices in this_round.last_steps])
    return dict(zip(this_round.last_steps, results, strict=True))
