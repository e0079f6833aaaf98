"""Fitting on a cluster.

The workers read the training table, and keep its rows as shards. The client fetches a bounded sample, on which models
are compared. The linear solver and the check for copied rows then work on all the rows, where they lie.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from edcli.arrays import Array, fixed_sample, is_constant, row_spans
from edcli.batches import Accumulator, concatenate
from edcli.cluster.client import Cluster
from edcli.cluster.scan import DistributedScan, ReadRequest, TablePiece, open_scan, pieces_of
from edcli.cluster.shards import Shard, Shards
from edcli.cluster.tasks import Recorder, TaskRunner, from_bytes, to_bytes
from edcli.costs.spec import MOST_ACTIONS
from edcli.data.duplicates import FingerprintSample
from edcli.data.examples import Examples
from edcli.data.outcomes import Observations, Recorded
from edcli.errors import DataError
from edcli.features.infer import Survey
from edcli.features.kinds import Feature
from edcli.features.read import FoundFeatures
from edcli.features.store import FeatureStore, StoreBuilder
from edcli.io.blocks import ColumnNeeds
from edcli.io.cells import FileConventions
from edcli.io.files import DataFiles
from edcli.io.scan import Evidence, Scan, gather_evidence, settle_conventions
from edcli.io.table import Table
from edcli.log import Log
from edcli.models.base import Task
from edcli.solver.design import Design, DesignBlock, LocalPieces, Piece, Pieces
from edcli.training.read import InMemoryRows, RowLoader, TrainingReader, TrainingRows
from edcli.training.samples import SamplingFrame, SamplingTotals, in_memory_size, priorities, probabilities

T = TypeVar("T")
R = TypeVar("R")

_STRATA = 2 * (MOST_ACTIONS + 1)
# The threshold on the priorities is one of these. From one to the next, a sample grows by about 2%.
_THRESHOLDS = np.exp2(np.arange(-64, 32, 1 / 32))


@dataclass(frozen=True)
class ClusterRowStore:
    """The `RowStore` of a cluster. One pass agrees on the features, and the next leaves the rows on the workers."""

    cluster: Cluster
    data: DataFiles
    is_distributed = True

    def settle(self, table: Table, survey: Survey) -> list[FileConventions]:
        runner = TaskRunner(self.cluster, partial(_survey_piece, survey), table.log)
        pieces, by_file = pieces_of(self.data, table), list[Evidence]()
        table.row_counts = [0] * len(table.outlines)
        for piece, task in runner.start_ahead(lambda index, piece: (piece, runner.start(piece, index=index)), pieces):
            evidence, piece_survey, rows = runner.result(task, piece.name)
            survey.merge(piece_survey)
            table.row_counts[piece.column_mapping.index] += rows
            if piece.continues_a_file:
                by_file[-1].merge(evidence)
            else:
                by_file.append(evidence)
            table.log.progress(f"Looking through {piece.name}")
        return settle_conventions(by_file, table.log)

    def read_all(self, reader: TrainingReader, table: Table, scan: Scan, survey: Survey | None) -> RowLoader:
        fresh_reader, work = to_bytes(reader), _FirstPass(reader, scan.needs, survey)
        sizes: Counter[ReadRequest] = Counter()
        for request, rows in DistributedScan(self.cluster, self.data, work, table, scan).blocks():
            if rows:
                sizes[request] += rows
        return partial(self._load_rows, fresh_reader, scan.needs, sizes, table.log)

    def _load_rows(
        self, fresh_reader: bytes, needs: ColumnNeeds, sizes: dict[ReadRequest, int], log: Log, found: FoundFeatures
    ) -> InMemoryRows:
        """Read each piece that has rows into a shard, and fetch all the rows if they fit, or else a sample."""
        log.progress("Reading the rows into the workers")
        shards, count = Shards(self.cluster, list(sizes.values())), sum(sizes.values())
        rows_per_worker = -(-count // shards.worker_count)

        def fill(shard: Shard, request_and_size: tuple[ReadRequest, int]) -> None:
            request, size = request_and_size
            reader: TrainingReader = from_bytes(fresh_reader, shard.recorder)
            with open_scan(request, needs, reader.accumulators, shard.recorder, records_rejects=False) as (_, scan):
                load_rows = reader.read_all(scan, share_of_memory=size / rows_per_worker)
            if reader.row_count.value != size:
                raise DataError(f"{request.piece.name}: it changed while the table was being read.")
            shard.data = load_rows(found)

        shards.defer(fill, list(sizes.items()))
        features = tuple(found.features[index] for index in found.kept)
        sample_size = in_memory_size(max(len(features), 1))
        if count <= sample_size:
            return _join_rows(shards.map(lambda shard: (shard.data.store.matrix(), shard.data.rows)), features)
        sample, stands_for = _fetch_sample(shards, features, sample_size)
        log.note(
            f"The {count:,} rows stay on the workers. Models are compared and judged on a sample of "
            f"{len(sample.store):,}, which favours large stakes."
        )
        recorded = sample.rows.recorded
        distributed = _ShardedRows(shards, count, stands_for, recorded.weight, rows_per_worker)
        reweighted = replace(recorded, weight=recorded.weight * stands_for)
        return InMemoryRows(sample.store, replace(sample.rows, recorded=reweighted), distributed)


def _survey_piece(survey: Survey, piece: TablePiece, recorder: Recorder) -> tuple[Evidence, Survey, int]:
    with piece.open(recorder) as rows:
        return gather_evidence(rows, survey.columns, survey.add), survey, rows.rows_given


class _FirstPass:
    """The `BlockWork` that fills the reader's accumulators and any survey. A block's result is its number of rows."""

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


# Fetching a sample of the rows, by the priority sampling of `training/samples.py`.


def _fetch_sample(shards: Shards, features: tuple[Feature, ...], size: int) -> tuple[InMemoryRows, Array]:
    """Draw at most `size` rows. Return them, and how many rows of the table each one stands for."""
    with shards.temporary_steps():
        by_shard = shards.map(lambda shard: _drawable(shard.data.rows.recorded).totals(_STRATA))
        totals = SamplingTotals(
            sum(part.stake for part in by_shard), np.sum([part.weight for part in by_shard], axis=0)
        )
        rows_above = shards.total(partial(_count_rows_above_thresholds, totals))
        threshold = float(_THRESHOLDS[min(np.count_nonzero(rows_above > size), len(_THRESHOLDS) - 1)])
        parts, probabilities_by_part = zip(*shards.map(partial(_draw_rows, totals, threshold)), strict=True)
    sample = _join_rows(parts, features)
    return sample, _drawable(sample.rows.recorded).stands_for(np.concatenate(probabilities_by_part), totals)


def _drawable(recorded: Recorded) -> SamplingFrame:
    """Stratify the rows by the best action in hindsight or, in an experiment, by the arm and the event."""
    if isinstance(recorded, Observations):
        return SamplingFrame(recorded.weight, recorded.stake, 2 * recorded.arm + recorded.event)
    best = np.where(recorded.gain.max(axis=0) > 0, recorded.gain.argmax(axis=0) + 1, 0)
    return SamplingFrame(recorded.weight, recorded.stake, best)


def _shares_and_priorities(totals: SamplingTotals, shard: Shard) -> tuple[Array, Array]:
    """Return each row's wanted share of the sample, and its priority.

    The rows with an extreme time, price or signature are always drawn, so that the sample has the table's ranges.
    """
    rows = shard.data.rows
    shares, signature = _drawable(rows.recorded).wanted_shares(totals), rows.recorded.signature
    extremes = []
    for values in (rows.time, *itertools.chain(*rows.prices)):
        if values is not None and not is_constant(values):
            extremes += [values.argmin(), values.argmax()]
    has_event = np.atleast_2d(rows.recorded.event)[0]
    for side in (np.flatnonzero(has_event), np.flatnonzero(~has_event)):
        if len(side):
            extremes += [side[signature[side].argmin()], side[signature[side].argmax()]]
    shares[[row for row in extremes if shares[row]]] = np.inf
    return shares, priorities(shares, seed=[0, shard.index])


def _count_rows_above_thresholds(totals: SamplingTotals, shard: Shard) -> Array:
    priority = np.sort(_shares_and_priorities(totals, shard)[1])
    return np.asarray(len(priority) - priority.searchsorted(_THRESHOLDS, "right"))


def _draw_rows(totals: SamplingTotals, threshold: float, shard: Shard) -> tuple[tuple[Array, TrainingRows], Array]:
    """Return the rows whose priority is above the threshold, and the probability with which each was drawn."""
    shares, priority = _shares_and_priorities(totals, shard)
    rows = np.flatnonzero(priority > threshold)
    return (shard.data.store.take(rows).matrix(), shard.data.rows.take(rows)), probabilities(shares[rows], threshold)


def _join_rows(parts: Sequence[tuple[Array, TrainingRows]], features: tuple[Feature, ...]) -> InMemoryRows:
    """Join each shard's matrix and rows."""
    store = _join_matrices((matrix for matrix, _ in parts), features)
    rows = concatenate([part_rows for _, part_rows in parts])
    return InMemoryRows(store, rows)


def _join_matrices(matrices: Iterable[Array], features: tuple[Feature, ...]) -> FeatureStore:
    builder = StoreBuilder(len(features))
    for matrix in matrices:
        builder.add(matrix)
    return builder.finish(features)


# Working on all the rows. A step's function is pickled with all that it refers to, so none refers to `self`.


@dataclass(frozen=True, eq=False)
class _ShardedRows:
    """The `DistributedRows` of a table whose rows lie in shards."""

    shards: Shards
    count: int
    stands_for: Array
    original_weight: Array
    rows_per_worker: int

    def fingerprints(self, fingerprints_of: Callable[[InMemoryRows], Array]) -> FingerprintSample:
        limit = FingerprintSample.limit_for(self.count)

        def sample_of(shard: Shard) -> FingerprintSample:
            sample = FingerprintSample(limit)
            sample.add(fingerprints_of(shard.data))
            sample.sorted()
            return sample

        whole = FingerprintSample(limit)
        with self.shards.temporary_steps():
            for sample in self.shards.map(sample_of):
                whole.merge(sample)
        return whole

    def task(
        self, make_examples: Callable[[InMemoryRows], Examples], make_task: Callable[[Examples], Task]
    ) -> _ShardedTask:
        return _ShardedTask(self.shards, self.rows_per_worker, lambda data: make_task(make_examples(data)))


@dataclass(frozen=True)
class _ShardedTask:
    """The `DistributedTask` of a learner, of which each shard builds the part for its rows."""

    shards: Shards
    rows_per_worker: int
    make_task: Callable[[InMemoryRows], Task]

    def sample(self, size: int, features: tuple[Feature, ...]) -> tuple[FeatureStore, Array]:
        def rows_at(shard: Shard, indices: Array) -> tuple[Array, Array]:
            rows = np.flatnonzero(shard.task.sampling_weight)[indices]
            return shard.task.store.take(rows).matrix(), shard.task.sampling_weight[rows]

        with self._on_shards():
            counts = self.shards.map(lambda shard: int(np.count_nonzero(shard.task.sampling_weight)))
            indices = fixed_sample(sum(counts), size)
            by_shard = [
                indices[slice(*indices.searchsorted([span.start, span.stop]))] - span.start
                for span in row_spans(counts)
            ]
            matrices, weights = zip(*self.shards.map(rows_at, by_shard), strict=True)
        return _join_matrices(matrices, features), np.concatenate(weights)

    @contextmanager
    def expanded(self, expand: Callable[[Array], DesignBlock]) -> Iterator[Callable[[], Pieces]]:
        rows_per_worker = self.rows_per_worker

        def build_design(shard: Shard) -> _DesignShape:
            shard.design = Design.build(shard.task.store.parts, lambda part: expand(part()), rows_per_worker)
            blocks, weight = shard.design.blocks, float(shard.task.target.weight.sum())
            is_sparse = any(block.sparse is not None for block in blocks)
            return _DesignShape([block.rows for block in blocks], shard.design.width, is_sparse, weight)

        with self._on_shards():
            yield partial(_ShardedPieces, self.shards, self.shards.map(build_design))

    @contextmanager
    def _on_shards(self) -> Iterator[None]:
        """Give each shard its part of the task, for the length of this block."""
        make_task = self.make_task

        def build_task(shard: Shard) -> None:
            shard.task = make_task(shard.data)

        with self.shards.temporary_steps():
            self.shards.defer(build_task)
            yield
            self.shards.map(Shard.drop_task)


class _DesignShape(NamedTuple):
    """What the client has to know of one shard's design matrix."""

    sizes: list[int]  # The rows in each block.
    width: int  # It is 0 if there are no rows.
    is_sparse: bool
    weight: float


class _ShardedPieces:
    """The solver's `Pieces`, where each shard holds some of them."""

    are_local = False

    def __init__(self, shards: Shards, shapes: list[_DesignShape]) -> None:
        self._shards, self._spans = shards, row_spans([len(shape.sizes) for shape in shapes])
        self.sizes = [size for shape in shapes for size in shape.sizes]
        self.width, self.is_sparse = max(shape.width for shape in shapes), any(shape.is_sparse for shape in shapes)
        total_weight = sum(shape.weight for shape in shapes)

        def build_pieces(shard: Shard) -> None:
            shard.pieces = LocalPieces.of(shard.design, shard.task.target, total_weight)

        shards.defer(build_pieces)

    def each(self, work: Callable[[Piece], R]) -> list[R]:
        return list(itertools.chain(*self._shards.map(lambda shard: shard.pieces.each(work))))

    def each_with(self, work: Callable[[Piece, T], R], values: Sequence[T]) -> list[R]:
        return self._map_with(lambda shard, its_values: shard.pieces.each_with(work, its_values), values)

    def change(self, work: Callable[[Piece], None]) -> None:
        self._shards.defer(lambda shard: shard.pieces.change(work))

    def total(self, work: Callable[[Piece], Array | float]) -> Array:
        return self._shards.total(lambda shard: shard.pieces.total(work))

    def subset(self, rows: Sequence[Array], weight_scale: float) -> LocalPieces:
        pieces = self._map_with(lambda shard, its_rows: shard.pieces.subset(its_rows, weight_scale).pieces, rows)
        return LocalPieces(pieces, self.width)

    def _map_with(self, work: Callable[[Shard, Sequence[T]], list[R]], values: Sequence[T]) -> list[R]:
        """Run `work` on each shard with the values of its pieces, and join the lists that it returns."""
        return list(itertools.chain(*self._shards.map(work, [values[span] for span in self._spans])))
