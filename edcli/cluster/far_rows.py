"""The training rows that lie on the workers, as the solver and the checks use them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np

from edcli.cluster.sampling import ROWS
from edcli.cluster.shards import Shard, Shards
from edcli.dataset.examples import Examples
from edcli.dataset.features import Feature
from edcli.dataset.fingerprints import FingerprintSample
from edcli.dataset.store import FeatureStore, StoreBuilder
from edcli.ingest.held_rows import HeldRows
from edcli.numerics.arrays import Array, fixed_sample, row_spans
from edcli.numerics.design import Design, DesignBlock
from edcli.numerics.piece import Piece
from edcli.numerics.piece_sets import LocalPieces, Pieces
from edcli.training.learners.learner import Task

T = TypeVar("T")
R = TypeVar("R")
# The keys of what a shard holds while a task is solved.
_TASK, _DESIGN, _PIECES = "task", "design", "pieces"


@dataclass(frozen=True, eq=False)
class ClusterRows:
    shards: Shards
    count: int
    stands_for: Array
    own_weight: Array
    rows_on_a_worker: int

    def fingerprints(self, of_part: Callable[[HeldRows], Array]) -> FingerprintSample:
        limit = FingerprintSample.limit_for(self.count)

        def sample_of(shard: Shard) -> FingerprintSample:
            sample = FingerprintSample(limit)
            sample.add(of_part(shard.state[ROWS]))
            sample.in_order()
            return sample

        whole = FingerprintSample(limit)
        with self.shards.forgetting():
            for sample in self.shards.ask(sample_of):
                whole.merge(sample)
        return whole

    def task(self, examples_of: Callable[[HeldRows], Examples], pose: Callable[[Examples], Task]) -> _ClusterTask:
        return _ClusterTask(self, lambda rows: pose(examples_of(rows)))


@dataclass(frozen=True)
class _ClusterTask:
    rows: ClusterRows
    task_on: Callable[[HeldRows], Task]

    @contextmanager
    def _posed(self) -> Iterator[Shards]:
        shards, task_on = self.rows.shards, self.task_on

        def leave_only_the_rows(shard: Shard) -> None:
            shard.state = {ROWS: shard.state[ROWS]}

        with shards.forgetting():
            shards.tell(lambda shard: shard.state.update({_TASK: task_on(shard.state[ROWS])}))
            yield shards
            shards.ask(leave_only_the_rows)

    def sample(self, size: int, features: tuple[Feature, ...]) -> tuple[FeatureStore, Array]:
        def rows_at(shard: Shard, places: Array) -> tuple[Array, Array]:
            task: Task = shard.state[_TASK]
            rows = np.flatnonzero(task.sampling_weight)[places]
            return task.store.take(rows).matrix(), task.sampling_weight[rows]

        with self._posed() as shards:
            counts = shards.ask(lambda shard: int(np.count_nonzero(shard.state[_TASK].sampling_weight)))
            places = fixed_sample(sum(counts), size)
            by_shard = [
                places[slice(*places.searchsorted([span.start, span.stop]))] - span.start for span in row_spans(counts)
            ]
            matrices, weights = zip(*shards.ask(rows_at, by_shard), strict=True)
        store = StoreBuilder(len(features))
        for matrix in matrices:
            store.add(matrix)
        return store.finish(features), np.concatenate(weights)

    @contextmanager
    def expanded(self, expand: Callable[[Array], DesignBlock]) -> Iterator[Callable[[], Pieces]]:
        rows_on_a_worker = self.rows.rows_on_a_worker

        def build(shard: Shard) -> _Shape:
            task: Task = shard.state[_TASK]
            design = shard.state[_DESIGN] = Design.build(
                task.store.parts, lambda part: expand(part()), rows_on_a_worker
            )
            is_sparse = any(block.sparse is not None for block in design.blocks)
            return _Shape(
                [block.rows for block in design.blocks], design.width, is_sparse, float(task.target.weight.sum())
            )

        with self._posed() as shards:
            shapes = shards.ask(build)
            yield lambda: _FarPieces(shards, shapes)


class _Shape(NamedTuple):
    """Of one shard's design. One with no rows has no width."""

    sizes: list[int]
    width: int
    is_sparse: bool
    weight: float


class _FarPieces:
    are_local = False

    def __init__(self, shards: Shards, shapes: list[_Shape]) -> None:
        self._shards, self._spans = shards, row_spans([len(shape.sizes) for shape in shapes])
        self.sizes = [size for shape in shapes for size in shape.sizes]
        self.width, self.is_sparse = max(shape.width for shape in shapes), any(shape.is_sparse for shape in shapes)
        total_weight = sum(shape.weight for shape in shapes)

        def start(shard: Shard) -> None:
            shard.state[_PIECES] = LocalPieces.of(shard.state[_DESIGN], shard.state[_TASK].target, total_weight)

        shards.tell(start)

    def each(self, work: Callable[[Piece], R]) -> list[R]:
        return _flat(self._shards.ask(lambda shard: shard.state[_PIECES].each(work)))

    def each_with(self, work: Callable[[Piece, T], R], values: Sequence[T]) -> list[R]:
        return _flat(
            self._shards.ask(lambda shard, own: shard.state[_PIECES].each_with(work, own), self._split(values))
        )

    def change(self, work: Callable[[Piece], None]) -> None:
        self._shards.tell(lambda shard: shard.state[_PIECES].change(work))

    def total(self, work: Callable[[Piece], Array | float]) -> Array:
        return self._shards.total(lambda shard: shard.state[_PIECES].total(work))

    def subset(self, rows: Sequence[Array], weight_scale: float) -> LocalPieces:
        by_shard = self._shards.ask(
            lambda shard, own: shard.state[_PIECES].subset(own, weight_scale).pieces, self._split(rows)
        )
        return LocalPieces(_flat(by_shard), self.width)

    def _split(self, values: Sequence[T]) -> list[Sequence[T]]:
        return [values[span] for span in self._spans]


def _flat(lists: list[list[Any]]) -> list[Any]:
    return [each for some in lists for each in some]
