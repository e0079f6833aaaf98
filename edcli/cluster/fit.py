"""The training rows that lie on the workers, as the solver and the checks use them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from edcli.arrays import Array, fixed_sample, is_constant, row_spans
from edcli.batches import Accumulator
from edcli.cluster.client import Cluster
from edcli.cluster.scan import Order, RecordedRejects, TableScan, open_scan
from edcli.cluster.shards import Shard, Shards
from edcli.cluster.tasks import Recorder, TablePiece, TaskRunner, from_bytes, pieces_of, to_bytes
from edcli.costs.spec import MOST_ACTIONS
from edcli.data.duplicates import FingerprintSample
from edcli.data.examples import Examples
from edcli.data.outcomes import Observations, Recorded
from edcli.errors import DataError, Log
from edcli.features.infer import Survey
from edcli.features.kinds import Feature
from edcli.features.read import FoundFeatures
from edcli.features.store import FeatureStore, StoreBuilder
from edcli.io.blocks import ColumnNeeds
from edcli.io.cells import Settled
from edcli.io.files import DataFiles
from edcli.io.scan import Evidence, Scan, gather_evidence, settle
from edcli.io.table import Table
from edcli.models.base import Task
from edcli.solver.design import Design, DesignBlock, LocalPieces, Piece, Pieces
from edcli.training.read import InMemoryRows, KeptRows, TrainingReader, TrainingRows
from edcli.training.samples import Drawable, DrawTotals, in_memory_size, priorities, probabilities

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

    def fingerprints(self, of_part: Callable[[InMemoryRows], Array]) -> FingerprintSample:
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

    def task(self, examples_of: Callable[[InMemoryRows], Examples], pose: Callable[[Examples], Task]) -> _ClusterTask:
        return _ClusterTask(self, lambda rows: pose(examples_of(rows)))


@dataclass(frozen=True)
class _ClusterTask:
    rows: ClusterRows
    task_on: Callable[[InMemoryRows], Task]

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
        def rows_at(shard: Shard, indices: Array) -> tuple[Array, Array]:
            task: Task = shard.state[_TASK]
            rows = np.flatnonzero(task.sampling_weight)[indices]
            return task.store.take(rows).matrix(), task.sampling_weight[rows]

        with self._posed() as shards:
            counts = shards.ask(lambda shard: int(np.count_nonzero(shard.state[_TASK].sampling_weight)))
            indices = fixed_sample(sum(counts), size)
            by_shard = [
                indices[slice(*indices.searchsorted([span.start, span.stop]))] - span.start
                for span in row_spans(counts)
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


# Fetching a bounded sample of the training rows that lie on the workers.


# The key of a shard's `InMemoryRows`.
ROWS = "rows"
_STRATA = 2 * (MOST_ACTIONS + 1)
# The threshold on the priorities is one of these. From one to the next, a sample grows by about 2%.
_THRESHOLDS = np.exp2(np.arange(-64, 32, 1 / 32))


def all_rows(shards: Shards, features: tuple[Feature, ...]) -> InMemoryRows:
    def every_row(shard: Shard) -> tuple[Array, TrainingRows]:
        held: InMemoryRows = shard.state[ROWS]
        return held.store.matrix(), held.rows

    return _joined(shards.ask(every_row), features)


def sample_of(shards: Shards, features: tuple[Feature, ...], size: int) -> tuple[InMemoryRows, Array]:
    """At most `size` rows, and how many each stands for."""
    with shards.forgetting():
        by_shard = shards.ask(lambda shard: _drawable(shard.state[ROWS].rows.recorded).totals(_STRATA))
        totals = DrawTotals(sum(each.stake for each in by_shard), np.sum([each.weight for each in by_shard], axis=0))
        rows_above = shards.total(partial(_rows_above_thresholds, totals))
        threshold = float(_THRESHOLDS[min(np.count_nonzero(rows_above > size), len(_THRESHOLDS) - 1)])
        blocks, probabilities_by_block = zip(*shards.ask(partial(_drawn, totals, threshold)), strict=True)
    held = _joined(list(blocks), features)
    return held, _drawable(held.rows.recorded).stands_for(np.concatenate(probabilities_by_block), totals)


def _drawable(recorded: Recorded) -> Drawable:
    """The strata are the best actions in hindsight or, in an experiment, each arm with and without the event."""
    if isinstance(recorded, Observations):
        return Drawable(recorded.weight, recorded.stake, 2 * recorded.arm + recorded.event)
    best = np.where(recorded.gain.max(axis=0) > 0, recorded.gain.argmax(axis=0) + 1, 0)
    return Drawable(recorded.weight, recorded.stake, best)


def _shares_and_priorities(totals: DrawTotals, shard: Shard) -> tuple[Array, Array]:
    """The rows at the ends of each range are always drawn, so that the sample has the table's ranges."""
    rows: TrainingRows = shard.state[ROWS].rows
    drawable, signature = _drawable(rows.recorded), rows.recorded.signature
    shares = drawable.wanted_shares(totals)
    known = [rows.time, *(price for prices in rows.prices for price in prices)]
    ends = [
        end for each in known if each is not None and not is_constant(each) for end in (each.argmin(), each.argmax())
    ]
    has_event = np.atleast_2d(rows.recorded.event)[0]
    for side in filter(len, map(np.flatnonzero, (has_event, ~has_event))):
        ends += [side[signature[side].argmin()], side[signature[side].argmax()]]
    shares[[end for end in ends if shares[end]]] = np.inf
    return shares, priorities(shares, seed=[0, shard.index])


def _rows_above_thresholds(totals: DrawTotals, shard: Shard) -> Array:
    priority = np.sort(_shares_and_priorities(totals, shard)[1])
    return np.asarray(len(priority) - priority.searchsorted(_THRESHOLDS, "right"))


def _drawn(totals: DrawTotals, threshold: float, shard: Shard) -> tuple[tuple[Array, TrainingRows], Array]:
    """With each row's chance."""
    shares, priority = _shares_and_priorities(totals, shard)
    rows = np.flatnonzero(priority > threshold)
    held: InMemoryRows = shard.state[ROWS]
    return (held.store.take(rows).matrix(), held.rows.take(rows)), probabilities(shares[rows], threshold)


def _joined(blocks: list[tuple[Array, TrainingRows]], features: tuple[Feature, ...]) -> InMemoryRows:
    kept = KeptRows(len(features))
    for block in blocks:
        kept.add(*block)
    held = kept.drain(kept.matrices.finish(features))
    if held.rows.group is None:
        return held
    return replace(held, rows=replace(held.rows, group=np.unique(held.rows.group, return_inverse=True)[1]))


# Reading a training table on a cluster. One pass agrees on the features, and the next leaves the rows there.


class ClusterRowStore:
    reads_in_parts = True
    # These are of the last pass.
    _log: Log
    _fresh_reader: bytes
    _needs: ColumnNeeds
    _orders: list[Order]  # Of the pieces that have rows.
    _sizes: list[int]

    def __init__(self, cluster: Cluster, data: DataFiles) -> None:
        self._cluster, self._data = cluster, data

    def settle(self, table: Table, survey: Survey) -> list[Settled]:
        runner, by_file = TaskRunner(self._cluster, partial(_look_through, survey), table.log), list[Evidence]()
        for piece, (evidence, surveyed) in runner.each(pieces_of(self._data, table)):
            survey.merge(surveyed)
            if piece.continues_a_file:
                by_file[-1].merge(evidence)
            else:
                by_file.append(evidence)
        return settle(by_file, table.log)

    def read_all(self, reader: TrainingReader, table: Table, scan: Scan, survey: Survey | None) -> None:
        self._log, self._fresh_reader, self._needs = table.log, to_bytes(reader), scan.needs
        table_scan = TableScan(self._cluster, _Watching(reader, scan.needs, survey), table, scan)
        sizes: Counter[Order] = Counter()
        for order, rows in table_scan.blocks(pieces_of(self._data, table)):
            sizes[order] += rows
        self._orders = [order for order, size in sizes.items() if size]
        self._sizes = [sizes[order] for order in self._orders]

    def in_memory_rows(self, reader: TrainingReader, found: FoundFeatures) -> InMemoryRows:
        self._log.progress("Reading the rows into the workers")
        shards, count = Shards(self._cluster, self._sizes), sum(self._sizes)
        rows_on_a_worker = -(-count // shards.workers)
        keep = partial(_keep_rows, self._fresh_reader, self._needs, found, rows_on_a_worker)
        shards.tell(keep, list(zip(self._orders, self._sizes, strict=True)))
        features = tuple(found.features[index] for index in found.kept)
        if count <= (size := in_memory_size(max(len(features), 1))):
            return all_rows(shards, features)
        held, stands_for = sample_of(shards, features, size)
        self._log.note(
            f"The {count:,} rows stay on the workers. Models are compared and judged on a sample of "
            f"{len(held.store):,}, which favours large stakes."
        )
        own_weight = held.rows.recorded.weight
        distributed = ClusterRows(shards, count, stands_for, own_weight, rows_on_a_worker)
        reweighted = replace(held.rows.recorded, weight=own_weight * stands_for)
        return InMemoryRows(held.store, replace(held.rows, recorded=reweighted), distributed)


def _look_through(survey: Survey, piece: TablePiece, recorder: Recorder) -> tuple[Evidence, Survey]:
    with piece.open(recorder) as rows:
        return gather_evidence(rows, survey.columns, survey.add), survey


class _Watching:
    """The first pass, as a `BlockWork`. Of each block it gives only the number of rows."""

    def __init__(self, reader: TrainingReader, needs: ColumnNeeds, survey: Survey | None) -> None:
        self._reader, self.read, self.needs = reader, reader.read, needs
        self.callback = survey.add if survey else None
        self.accumulators: list[Accumulator] = [*reader.accumulators, *filter(None, [survey])]

    def score(self, rows: Any) -> Any:
        return rows

    def watch(self, rows: Any) -> Any:
        return self._reader.watch(rows)

    def renumbered(self, rows: Any) -> Any:
        return rows


def _keep_rows(
    fresh_reader: bytes,
    needs: ColumnNeeds,
    found: FoundFeatures,
    rows_on_a_worker: int,
    shard: Shard,
    task: tuple[Order, int],
) -> None:
    order, size = task
    reader: TrainingReader = from_bytes(fresh_reader, shard.recorder)
    with open_scan(order, needs, reader.accumulators, shard.recorder, RecordedRejects(None)) as (_, scan):
        kept = reader.keep_all(scan, share_of_memory=size / rows_on_a_worker)
    if reader.rows.value != size:
        raise DataError(f"{order.piece.name}: it changed while the table was being read.")
    shard.state[ROWS] = kept.drain(reader.features.store_of(kept.matrices, found))
