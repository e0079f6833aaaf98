"""State that stays on the workers from one step of work to the next, and outlives the death of any of them.

The client keeps a journal of the steps. The shards of a worker that has gone are made again on the others, by taking
them through the journal from its start. Steps are deterministic, so no result changes.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, NoReturn, TypeVar

from edcli import threads
from edcli.cluster.connection import Cluster, Remote, WorkerLost
from edcli.cluster.errands import Errands
from edcli.cluster.wire import from_bytes, to_bytes
from edcli.cluster.worker import Recorder
from edcli.errors import ClusterError
from edcli.log import Log

R = TypeVar("R")
_LEAST_LOSSES_BORNE = 3


class Shard:
    """The steps keep what they like in it."""

    def __init__(self, place: int) -> None:
        self.place, self.last_step = place, 0
        self.state: dict[str, Any] = {}
        self.recorder: Recorder  # That of the task at hand.


class Holder(dict[int, Shard]):
    """One worker's shards. It is a value of Dask's, and so is freed when the client goes."""

    def __reduce__(self) -> NoReturn:
        raise TypeError("Shards change in place, so they may be neither moved nor spilled.")


class _Step(NamedTuple):
    number: int
    work: bytes
    values: dict[int, Any] | None  # By shard, where each gets a second argument.


class _Order(NamedTuple):
    steps: list[_Step]
    last_steps: dict[int, int]  # For each shard that is to take them, the last that it took. It is 0 for a new one.
    threads: int


def _take_steps(order: _Order, recorder: Recorder, holder: Holder) -> dict[int, Any] | None:
    """Each shard's result of the last step. None if the worker has lost them, as when it was restarted."""
    for place, last_step in order.last_steps.items():
        if not last_step:
            holder[place] = Shard(place)
        elif place not in holder or holder[place].last_step != last_step:
            return None

    works = [from_bytes(step.work, recorder) for step in order.steps]

    def result_of(shard: Shard) -> Any:
        result, shard.recorder = None, recorder
        for step, work in zip(order.steps, works, strict=True):
            if step.number > shard.last_step:
                recorder.stop_if_cancelled()
                shard.last_step = -1  # Until the step is whole.
                result = work(shard) if step.values is None else work(shard, step.values[shard.place])
                shard.last_step = step.number
        return result

    with threads.using(order.threads):
        return dict(
            zip(order.last_steps, threads.each(result_of, [holder[place] for place in order.last_steps]), strict=True)
        )


class _Post:
    """A worker, and the shards that it has been given."""

    def __init__(self, holder: Remote, thread_count: int) -> None:
        self.holder, self.threads = holder, thread_count
        self.last_steps: dict[int, int] = {}


class Shards:
    def __init__(self, cluster: Cluster, sizes: Sequence[int]) -> None:
        """The shards are shared out by their `sizes`."""
        self._cluster, self._sizes = cluster, sizes
        self._errands = Errands(cluster, _take_steps, Log())  # Whatever the steps say has been said before.
        self._journal: list[_Step] = []
        self._numbers = itertools.count(1)
        self._posts: dict[str, _Post] = {}
        self._share_out(range(len(sizes)))
        self._losses_left = max(_LEAST_LOSSES_BORNE, len(self._posts))

    @property
    def workers(self) -> int:
        return len(self._posts)

    def tell(self, work: Callable[..., Any], values: Sequence[Any] | None = None) -> None:
        """A step whose result is not wanted. It goes out with the next that is."""
        self._journal.append(
            _Step(next(self._numbers), to_bytes(work), None if values is None else dict(enumerate(values)))
        )

    def ask(self, work: Callable[..., R], values: Sequence[Any] | None = None) -> list[R]:
        """What `work` gives for each shard, and for its own one of any `values`."""
        self.tell(work, values)
        results: dict[int, R] = {}
        while len(results) < len(self._sizes):
            orders = {worker: self._order(post) for worker, post in self._posts.items()}
            tasks = {
                worker: self._errands.start(order, self._posts[worker].holder, worker=worker)
                for worker, order in orders.items()
                if order.last_steps
            }
            lost: list[int] = []
            for worker, task in tasks.items():
                if (answered := self._results(task, worker)) is None:
                    lost += self._give_up(worker)
                else:
                    results |= answered
                    self._posts[worker].last_steps |= dict.fromkeys(answered, self._journal[-1].number)
            if lost:
                self._share_out(lost)
        return [results[place] for place in range(len(self._sizes))]

    @contextmanager
    def forgetting(self) -> Iterator[None]:
        """For steps that no later one depends on, so that they need not be taken again."""
        length = len(self._journal)
        yield
        del self._journal[length:]

    def _order(self, post: _Post) -> _Order:
        behind = {place: last for place, last in post.last_steps.items() if last < self._journal[-1].number}
        earliest = min(behind.values(), default=0)
        steps = [
            step._replace(values=step.values and {place: step.values[place] for place in behind})
            for step in self._journal
            if step.number > earliest
        ]
        return _Order(steps, behind, post.threads)

    def _results(self, task: Remote, worker: str) -> dict[int, Any] | None:
        try:
            results: dict[int, Any] | None = self._errands.answer(task, "--cluster", worker).result()
        except WorkerLost:
            return None
        return results

    def _give_up(self, worker: str) -> list[int]:
        """Its shards."""
        self._losses_left -= 1
        if self._losses_left < 0:
            raise ClusterError(
                "--cluster: the workers that hold the rows keep dying. Give them more memory, or add some."
            )
        return list(self._posts.pop(worker).last_steps)

    def _share_out(self, places: Sequence[int]) -> None:
        """The largest first, each to the worker that has the least for each of its threads."""
        workers, new_holder = self._cluster.workers(), self._cluster.function("edcli.cluster.shards:Holder")
        for worker, thread_count in workers.items():
            if worker not in self._posts:
                self._posts[worker] = _Post(self._cluster.start(new_holder, worker=worker), thread_count)
        loads = {worker: sum(self._sizes[place] for place in self._posts[worker].last_steps) for worker in workers}
        for place in sorted(places, key=lambda place: -self._sizes[place]):
            lightest = min(loads, key=lambda worker: (loads[worker] + self._sizes[place]) / workers[worker])
            self._posts[lightest].last_steps[place] = 0
            loads[lightest] += self._sizes[place]
