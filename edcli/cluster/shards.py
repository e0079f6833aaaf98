"""State that stays on the workers from one step of work to the next, and outlives the death of any of them.

The client keeps a journal of the steps. The shards of a worker that has gone are made again on the others, by taking
them through the journal from its start. Steps are deterministic, so no result changes.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, NoReturn, TypeVar

import numpy as np

from edcli import parallel
from edcli.arrays import Array
from edcli.cluster.client import Cluster, Remote, WorkerLost
from edcli.cluster.tasks import Recorder, TaskRunner, from_bytes, to_bytes
from edcli.errors import ClusterError, Log
from edcli.text import mention

R = TypeVar("R")
_LEAST_LOSSES_BORNE = 3
# With several, those of a worker that dies can be spread over the others.
_BUNDLES_FOR_A_THREAD = 4


class Shard:
    """The steps keep what they like in it."""

    def __init__(self, index: int) -> None:
        self.index = index
        self.state: dict[str, Any] = {}
        self.recorder: Recorder  # That of the task at hand.


class _Bundle:
    """Neighbouring shards, which stay together. So their sum has the same bits on any worker."""

    def __init__(self, indices: range) -> None:
        self.shards, self.last_step = list(map(Shard, indices)), 0


class Holder(dict[range, _Bundle]):
    """One worker's bundles. It is a value of Dask's, and so is freed when the client goes."""

    def __reduce__(self) -> NoReturn:
        raise TypeError("Shards change in place, so they may be neither moved nor spilled.")


class _Step(NamedTuple):
    number: int
    work: bytes
    values: dict[int, Any] | None  # By shard, where each gets a second argument.
    is_summed: bool


class _Round(NamedTuple):
    steps: list[_Step]
    last_steps: dict[range, int]  # For each bundle that is to take them, the last that it took. It is 0 for a new one.
    threads: int


def _take_steps(asked: _Round, recorder: Recorder, holder: Holder) -> dict[range, Any] | None:
    """Each bundle's result of the last step. None if the worker has lost them, as when it was restarted."""
    for indices, last_step in asked.last_steps.items():
        if not last_step:
            holder[indices] = _Bundle(indices)
        elif indices not in holder or holder[indices].last_step != last_step:
            return None
    works = [from_bytes(step.work, recorder) for step in asked.steps]

    def take(step: _Step, work: Callable[..., Any], shard: Shard) -> Any:
        recorder.stop_if_cancelled()
        shard.recorder = recorder
        return work(shard) if step.values is None else work(shard, step.values[shard.index])

    def result_of(bundle: _Bundle) -> Any:
        result = None
        for step, work in zip(asked.steps, works, strict=True):
            if step.number > bundle.last_step:
                bundle.last_step = -1  # Until the step is whole.
                results = (take(step, work, shard) for shard in bundle.shards)
                result = sum(results) if step.is_summed else list(results)
                bundle.last_step = step.number
        return result

    with parallel.using(asked.threads):
        results = parallel.each(result_of, [holder[indices] for indices in asked.last_steps])
    return dict(zip(asked.last_steps, results, strict=True))


def _bundled(sizes: Sequence[int], count: int) -> dict[range, int]:
    """At most so many runs of shards, each with its size. They are as even as the shards allow."""
    middles = np.cumsum(sizes) - np.divide(sizes, 2)
    starts = np.unique(middles * count // sum(sizes), return_index=True)[1].tolist()
    return {range(start, end): sum(sizes[start:end]) for start, end in itertools.pairwise([*starts, len(sizes)])}


class _Post:
    """A worker, and the bundles that it has been given."""

    def __init__(self, holder: Remote, thread_count: int) -> None:
        self.holder, self.threads = holder, thread_count
        self.last_steps: dict[range, int] = {}


class Shards:
    def __init__(self, cluster: Cluster, sizes: Sequence[int]) -> None:
        """The shards are shared out by their `sizes`."""
        self._cluster, self._sizes = cluster, _bundled(sizes, _BUNDLES_FOR_A_THREAD * cluster.threads)
        self._runner = TaskRunner(cluster, _take_steps, Log())  # Whatever the steps say has been said before.
        self._journal: list[_Step] = []
        self._numbers = itertools.count(1)
        self._posts: dict[str, _Post] = {}
        self._share_out(list(self._sizes))
        self._losses_left = max(_LEAST_LOSSES_BORNE, len(self._posts))

    @property
    def workers(self) -> int:
        return len(self._posts)

    def tell(self, work: Callable[..., Any], values: Sequence[Any] | None = None, is_summed: bool = False) -> None:
        """A step whose result is not wanted yet. It goes out with the next that is."""
        by_shard = None if values is None else dict(enumerate(values))
        self._journal.append(_Step(next(self._numbers), to_bytes(work), by_shard, is_summed))

    def ask(self, work: Callable[..., R], values: Sequence[Any] | None = None) -> list[R]:
        """What `work` gives for each shard, and for its own one of any `values`."""
        self.tell(work, values)
        return [result for of_bundle in self._last_results() for result in of_bundle]

    def total(self, work: Callable[[Shard], Array]) -> Array:
        """What is sent back grows with the workers, and not with the shards."""
        self.tell(work, is_summed=True)
        return np.asarray(sum(self._last_results()))

    def _last_results(self) -> list[Any]:
        """For each bundle, once all have caught up with the journal."""
        results: dict[range, Any] = {}
        while len(results) < len(self._sizes):
            rounds = {worker: self._round_for(post) for worker, post in self._posts.items()}
            tasks = {
                worker: self._runner.start(asked, self._posts[worker].holder, worker=worker)
                for worker, asked in rounds.items()
                if asked.last_steps
            }
            lost: list[range] = []
            for worker, task in tasks.items():
                if (answered := self._results(task, worker)) is None:
                    lost += self._give_up(worker)
                else:
                    results |= answered
                    self._posts[worker].last_steps |= dict.fromkeys(answered, self._journal[-1].number)
            if lost:
                self._share_out(lost)
        return [results[indices] for indices in self._sizes]

    @contextmanager
    def forgetting(self) -> Iterator[None]:
        """For steps that no later one depends on, so that they need not be taken again."""
        length = len(self._journal)
        yield
        del self._journal[length:]

    def _round_for(self, post: _Post) -> _Round:
        behind = {indices: last for indices, last in post.last_steps.items() if last < self._journal[-1].number}
        earliest, indices = min(behind.values(), default=0), list(itertools.chain(*behind))
        steps = [
            step._replace(values=step.values and {index: step.values[index] for index in indices})
            for step in self._journal
            if step.number > earliest
        ]
        return _Round(steps, behind, post.threads)

    def _results(self, task: Remote, worker: str) -> dict[range, Any] | None:
        try:
            results: dict[range, Any] | None = self._runner.answer(task, "--cluster", worker).result()
        except WorkerLost:
            return None
        return results

    def _give_up(self, worker: str) -> list[range]:
        """Its bundles."""
        self._losses_left -= 1
        if self._losses_left < 0:
            raise ClusterError(
                f"{mention('--cluster')}: the workers that hold the rows keep dying. Give them more memory, or add "
                "some."
            )
        return list(self._posts.pop(worker).last_steps)

    def _share_out(self, bundles: list[range]) -> None:
        """The largest first, each to the worker that has the least for each of its threads."""
        workers, new_holder = self._cluster.workers(), self._cluster.function("edcli.cluster.shards:Holder")
        for worker, thread_count in workers.items():
            if worker not in self._posts:
                self._posts[worker] = _Post(self._cluster.start(new_holder, worker=worker), thread_count)
        loads = {worker: sum(self._sizes[bundle] for bundle in self._posts[worker].last_steps) for worker in workers}
        for bundle in sorted(bundles, key=lambda bundle: -self._sizes[bundle]):
            lightest = min(loads, key=lambda worker: (loads[worker] + self._sizes[bundle]) / workers[worker])
            self._posts[lightest].last_steps[bundle] = 0
            loads[lightest] += self._sizes[bundle]
