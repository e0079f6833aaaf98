"""Reading a training table on a cluster. One pass agrees on the features, and the next leaves the rows there."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from functools import partial
from typing import Any

from edcli.cluster.connection import Cluster
from edcli.cluster.errands import Errands
from edcli.cluster.far_rows import ClusterRows
from edcli.cluster.piece_scan import Order, RecordedRejects, open_scan
from edcli.cluster.pieces import TablePiece, pieces_of
from edcli.cluster.sampling import ROWS, all_rows, sample_of
from edcli.cluster.shards import Shard, Shards
from edcli.cluster.table_scan import TableScan
from edcli.cluster.wire import from_bytes, to_bytes
from edcli.cluster.worker import Recorder
from edcli.errors import DataError
from edcli.findings import Finding
from edcli.ingest.feature_builder import FoundFeatures
from edcli.ingest.held_rows import HeldRows
from edcli.ingest.survey import Survey
from edcli.ingest.training_rows import TrainingReader
from edcli.log import Log
from edcli.tables.blocks import ColumnNeeds
from edcli.tables.conventions import Settled
from edcli.tables.data_files import DataFiles
from edcli.tables.scan import Scan
from edcli.tables.settling import Evidence, gather_evidence, settle
from edcli.tables.table import Table
from edcli.training.samples import held_size


class ClusterKeeper:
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
        errands, by_file = Errands(self._cluster, partial(_look_through, survey), table.log), list[Evidence]()
        for piece, (evidence, surveyed) in errands.each(pieces_of(self._data, table)):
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

    def held_rows(self, reader: TrainingReader, found: FoundFeatures) -> HeldRows:
        self._log.progress("Reading the rows into the workers")
        shards, count = Shards(self._cluster, self._sizes), sum(self._sizes)
        rows_on_a_worker = -(-count // shards.workers)
        keep = partial(_keep_rows, self._fresh_reader, self._needs, found, rows_on_a_worker)
        shards.tell(keep, list(zip(self._orders, self._sizes, strict=True)))
        features = tuple(found.features[place] for place in found.kept)
        if count <= (size := held_size(max(len(features), 1))):
            return all_rows(shards, features)
        held, stands_for = sample_of(shards, features, size)
        self._log.note(
            f"The {count:,} rows stay on the workers. Models are compared and judged on a sample of "
            f"{len(held.store):,}, which favours large stakes."
        )
        own_weight = held.recorded.weight
        far = ClusterRows(shards, count, stands_for, own_weight, rows_on_a_worker)
        return replace(held, recorded=replace(held.recorded, weight=own_weight * stands_for), far=far)


def _look_through(survey: Survey, piece: TablePiece, recorder: Recorder) -> tuple[Evidence, Survey]:
    with piece.open(recorder) as rows:
        return gather_evidence(rows, survey.columns, survey.add), survey


class _Watching:
    """The first pass, as a `BlockWork`. Of each block it gives only the number of rows."""

    def __init__(self, reader: TrainingReader, needs: ColumnNeeds, survey: Survey | None) -> None:
        self._reader, self.read, self.needs = reader, reader.read, needs
        self.onlooker = survey.add if survey else None
        self.findings: list[Finding] = [*reader.findings, *filter(None, [survey])]

    def score(self, rows: Any) -> Any:
        return rows

    def watch(self, rows: Any) -> Any:
        self._reader.watch(rows)
        return len(rows.recorded)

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
    with open_scan(order, needs, reader.findings, shard.recorder, RecordedRejects(None)) as (_, scan):
        kept = reader.keep_all(scan, share_of_memory=size / rows_on_a_worker)
    if reader.rows.value != size:
        raise DataError(f"{order.piece.name}: it changed while the table was being read.")
    shard.state[ROWS] = kept.drain(reader.features.store_of(kept.matrices, found))
