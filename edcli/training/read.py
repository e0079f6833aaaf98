"""The training rows that this process holds: all of them, or a sample of those on a cluster."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple, Protocol

import numpy as np

from edcli.arrays import Array, fixed_sample, take_rows
from edcli.batches import Accumulator, Batch, Total, concatenate
from edcli.costs.bind import NamedCosts, bind_costs, read_named_costs, typed_costs, warn_of_likely_slips
from edcli.costs.prices import FixedPriceFinder, PriceColumnReader, PriceReader
from edcli.costs.spec import ActionSet, FixedPrices, Prices, costs_in_words
from edcli.data.columns import (
    ColumnChoice,
    ColumnChooser,
    ColumnFlags,
    GroupHasher,
    GroupReader,
    ReadingPlan,
    RepeatedId,
    TimeReader,
)
from edcli.data.duplicates import FingerprintSample
from edcli.data.examples import (
    Event,
    Examples,
    check_something_to_decide,
    events_of,
    examples_of,
    examples_of_outcome,
)
from edcli.data.outcomes import LargestStake, Observations, Outcomes, Recorded
from edcli.data.read import OutcomeReader
from edcli.errors import DataError, Log
from edcli.features.infer import Survey
from edcli.features.kinds import Feature, IgnoredColumn, new_feature, whole_columns
from edcli.features.read import FeatureBuilder, FoundFeatures
from edcli.features.store import FeatureStore, StoreBuilder
from edcli.io.blocks import ColumnNeeds
from edcli.io.cells import Cells, Settled
from edcli.io.dialect import SavedDialect
from edcli.io.files import Data
from edcli.io.join import LateOutcomes, OutcomesSource, names_with_outcomes, open_outcomes
from edcli.io.scan import BlockCallback, Scan, gather_evidence, settle
from edcli.io.sources import Origin
from edcli.io.table import Table, saved_dialect_of
from edcli.models.base import DistributedTask, Task
from edcli.options import DateOrder, FitOptions
from edcli.text import level_key, mention, quoted


@dataclass(frozen=True, eq=False)
class TrainingRows(Batch):
    """What is known of some training rows beside their features."""

    recorded: Recorded
    prices: list[Prices]  # For each action.
    group: Array | None
    time: Array | None


@dataclass(frozen=True, eq=False)
class InMemoryRows:
    """The training rows that one process holds: all of them, or a part or a sample of those on a cluster."""

    store: FeatureStore
    rows: TrainingRows
    distributed: DistributedRows | None = None  # Where these are a sample, weighted to stand for those.


class DistributedRows(Protocol):
    """The functions run on the workers, on each part of the rows."""

    @property
    def count(self) -> int: ...

    @property
    def stands_for(self) -> Array:
        """For each row of the sample, how many of these."""

    @property
    def own_weight(self) -> Array:
        """For each row of the sample, its weight before it was multiplied by that."""

    def fingerprints(self, of_part: Callable[[InMemoryRows], Array]) -> FingerprintSample: ...

    def task(
        self, examples_of: Callable[[InMemoryRows], Examples], pose: Callable[[Examples], Task]
    ) -> DistributedTask: ...


class KeptRows:
    """Collects the training rows as they are read."""

    def __init__(self, features: int, share_of_memory: float = 1.0) -> None:
        self.matrices = StoreBuilder(features, share_of_memory)
        self._rows: list[TrainingRows] = []

    def add(self, matrix: Array, rows: TrainingRows) -> None:
        self.matrices.add(matrix)
        self._rows.append(rows)

    def drain(self, store: FeatureStore) -> InMemoryRows:
        """Join the rows, of which there must be some. `store` is what has been made of the matrices."""
        return InMemoryRows(store, concatenate(self._rows))


@dataclass(frozen=True, eq=False)
class _ReadRows(Batch):
    matrix: Array
    rows: TrainingRows
    price_columns: dict[str, Array]
    origin: Origin
    lines: Array


# Reading every row of a training table under one plan.


class TrainingReader:
    """It keeps no rows, and can be copied to a cluster's workers."""

    def __init__(
        self,
        table: Table,
        action_set: ActionSet,
        flags: ColumnFlags,
        plan: ReadingPlan,
        late: LateOutcomes | None,
        is_for_parts: bool,
    ) -> None:
        """Where parts of the table are read apart, the groups get hashes in place of numbers."""
        self.action_set, self.flags = action_set, flags
        self.outcomes = OutcomeReader(action_set, table, level_key, late, is_training=True)
        self._prices = [PriceReader(costs, table, level_key) for costs in action_set.costs]
        self._groups = (GroupHasher if is_for_parts else GroupReader)(flags.group) if flags.group else None
        self._times = TimeReader(flags.time, plan.time_is_a_number) if flags.time else None
        priced = [name for costs in action_set.costs for name in costs.columns_known_in_any_cell()]
        as_text = {name for costs in action_set.costs for name in costs.text_columns()}
        self._price_columns = PriceColumnReader(priced, as_text, table)
        self.features = FeatureBuilder(plan.columns)
        self.fixed_prices, self.largest_stake, self.rows = FixedPriceFinder(), LargestStake(), Total(0)
        readers = self.outcomes, *self._prices, self._groups, self._times, self.features
        self.needs = ColumnNeeds().union(*(reader.needs for reader in readers if reader))
        self.accumulators: list[Accumulator] = [
            *self.outcomes.accumulators,
            self.features,
            self.fixed_prices,
            self.largest_stake,
            self.rows,
        ]

    def read(self, cells: Cells) -> _ReadRows:
        recorded = self.outcomes.read(cells)
        prices = [
            each.read(cells, f". If it is only known afterwards, name it in {mention('--ignore')}")
            for each in self._prices
        ]
        group, time = (reader.read(cells) if reader else None for reader in (self._groups, self._times))
        matrix = self.features.read(cells)
        return _ReadRows(
            matrix,
            TrainingRows(recorded, prices, group, time),
            self._price_columns.read(cells),
            cells.origin,
            cells.lines,
        )

    def watch(self, batch: _ReadRows) -> int:
        """Take note of rows that have passed every check, and give their number."""
        if count := len(batch.lines):
            self.features.watch(batch.matrix)
            self.fixed_prices.add(batch.price_columns)
            self.largest_stake.add(batch.rows.recorded, batch.lines, batch.origin.at)
            self.rows.value += count
        return count

    def keep_all(self, scan: Scan, callback: BlockCallback | None = None, share_of_memory: float = 1.0) -> KeptRows:
        kept = KeptRows(self.features.width, share_of_memory)
        for batch in scan.blocks(self.read, callback):
            if self.watch(batch):
                kept.add(batch.matrix, batch.rows)
        return kept


# Who goes through a training table, and keeps its rows: this process, or a cluster's workers.


class RowStore(Protocol):
    reads_in_parts: bool

    def settle(self, table: Table, survey: Survey) -> list[Settled]:
        """A pass that fills the survey, and tells how each file is written."""

    def read_all(self, reader: TrainingReader, table: Table, scan: Scan, survey: Survey | None) -> None:
        """The reader's findings, and any survey, are then those of the whole table."""

    def in_memory_rows(self, reader: TrainingReader, found: FoundFeatures) -> InMemoryRows:
        """Of the last pass."""


class LocalRowStore:
    reads_in_parts = False
    _kept: KeptRows | None = None

    def settle(self, table: Table, survey: Survey) -> list[Settled]:
        self._kept = None  # Those of a pass that proved wrong.
        return settle([gather_evidence(file, survey.columns, survey.add) for file in table.files()], table.log)

    def read_all(self, reader: TrainingReader, table: Table, scan: Scan, survey: Survey | None) -> None:
        self._kept = reader.keep_all(scan, survey.add if survey else None)

    def in_memory_rows(self, reader: TrainingReader, found: FoundFeatures) -> InMemoryRows:
        kept, self._kept = self._kept, None
        assert kept
        return kept.drain(reader.features.store_of(kept.matrices, found))


# From a table to training examples. The whole table is the evidence for what its columns hold.


_FIRST_ROWS = 20_000
_LISTED_COLUMNS = 6
_MOST_THINNING = 10


@dataclass(frozen=True, eq=False, kw_only=True)
class TrainingSet:
    """The arrays have shape (rows,)."""

    action_set: ActionSet
    flags: ColumnFlags  # In the table's own spelling.
    store: FeatureStore
    with_date_parts: FeatureStore  # The same features, and then the parts of dates that might join them.
    recorded: Recorded
    prices: list[Prices]  # For each action, as are the fixed ones.
    fixed_prices: list[FixedPrices]
    group: Array | None
    time: Array | None
    time_column: Feature | None  # How it was read.
    row_counts: list[int]  # Of each file, and of each one of late outcomes.
    late_row_counts: list[int]
    column_indices: dict[str, int]  # In the table.
    ignored: list[IgnoredColumn]  # In that order.
    saved_dialect: SavedDialect
    repeated_id: RepeatedId | None
    distributed: DistributedRows | None  # Where the rows here are a sample of those on a cluster.
    as_settled: Callable[[Recorded], Recorded]  # For those, whose arms are still numbered as they were read.

    @property
    def row_count(self) -> int:
        return self.distributed.count if self.distributed else len(self.store)

    def plain_sample(self, size: int) -> tuple[Array, Array]:
        """The positions and the own weights of at most about so many rows, which are like any of the table's."""
        if self.distributed is None:
            rows = fixed_sample(len(self.store), size)
            return rows, take_rows(self.recorded.weight, rows)
        stands_for = self.distributed.stands_for  # Keeping a row as often as that undoes the sample's tilt.
        wanted_share = size / stands_for.sum()
        # A very light row stands for a great many. It gets more weight, where thinning the rest would leave too few.
        share = np.clip(1 / stands_for.max(), wanted_share / _MOST_THINNING, wanted_share)
        copies = stands_for * share
        rows = np.flatnonzero(np.random.default_rng(0).random(len(copies)) < copies)
        return rows, self.distributed.own_weight[rows] * np.maximum(copies[rows], 1)

    def using_date_parts(self, indices: list[int]) -> TrainingSet:
        return replace(self, store=self.with_date_parts.select([*range(len(self.store.features)), *indices]))

    @cached_property
    def examples_as_recorded(self) -> list[Examples]:
        """For each action. An experiment records no gains, so it has just those of its outcome."""
        if isinstance(self.recorded, Observations):
            return [examples_of_outcome(self.store, self.recorded)]
        return [
            examples_of(self.store, self.recorded, action, event, self.prices)
            for action, event in enumerate(self._events)
        ]

    def distributed_examples(self) -> list[DistributedExamples]:
        """For each action. Empty for an experiment, whose gains are estimated on the sample alone."""
        if self.distributed is None or isinstance(self.recorded, Observations):
            return []
        indices = list(map(self.with_date_parts.features.index, self.store.features))
        return [
            partial(self.distributed.task, partial(_examples_among, indices, action, event))
            for action, event in enumerate(self._events)
        ]

    def event_words(self) -> list[str]:
        """For each action."""
        if isinstance(self.recorded, Observations):
            return [costs.event_words for costs in self.action_set.costs]
        return [event.words for event in self._events]

    @cached_property
    def _events(self) -> list[Event]:
        assert isinstance(self.recorded, Outcomes)
        return events_of(self.recorded, self.action_set)


def _examples_among(indices: list[int], action: int, event: Event, held: InMemoryRows) -> Examples:
    assert isinstance(held.rows.recorded, Outcomes)
    return examples_of(held.store.select(indices), held.rows.recorded, action, event, held.rows.prices)


def read_training_set(
    data: Data,
    options: FitOptions,
    log: Log,
    outcomes: OutcomesSource | None,
    row_store: RowStore,
) -> TrainingSet:
    """Most tables are read once. Where the first rows mislead, or a row is bad, one more pass gathers the evidence."""
    with data.open_rejects(log) as rejects, open_outcomes(outcomes, log) as late:
        with data.open_table(log) as table:
            flags = ColumnFlags.found_in(table, late, options)
            named = read_named_costs(typed_costs(options), names_with_outcomes(table, late))
            action_set = bind_costs(options, named, table, flags.ignore, late, log)
            chooser = ColumnChooser(table, action_set, flags)
            new_reader = partial(
                TrainingReader, action_set=action_set, flags=flags, late=late, is_for_parts=row_store.reads_in_parts
            )
            if done := _read_as_first_rows_suggest(table, chooser, new_reader, row_store):
                return _training_set(table, done, row_store, named, late)
        with data.open_table(log) as table:
            survey = chooser.new_survey()
            settled = row_store.settle(table, survey)
        with data.open_table(log) as table:
            choice = chooser.choose(survey)
            reader = new_reader(table, plan=choice.plan)
            scan = Scan(table, reader.needs, rejects, settled)
            row_store.read_all(reader, table, scan, survey=None)
            return _training_set(table, _Pass(reader, choice, scan.date_orders), row_store, named, late)


class _Pass(NamedTuple):
    reader: TrainingReader
    choice: ColumnChoice
    date_orders: dict[str, DateOrder]


def _read_as_first_rows_suggest(
    table: Table, chooser: ColumnChooser, new_reader: Callable[..., TrainingReader], row_store: RowStore
) -> _Pass | None:
    """None unless every row is sound under that plan, and the whole table leads to the same one."""
    first_rows = chooser.new_survey()
    for block in table.first.first_blocks(_FIRST_ROWS):
        first_rows.add(block, table.first.frame(block, ColumnNeeds.of(texts=first_rows.columns)))
    choice = chooser.choose(first_rows)
    reader = new_reader(table, plan=choice.plan)
    all_rows = None if table.has_one_file and table.first.first_blocks_are_all else chooser.new_survey()
    try:
        scan = Scan(table, reader.needs.union(first_rows.needs_of_later_rows()) if all_rows else reader.needs)
        row_store.read_all(reader, table, scan, all_rows)
    except DataError:
        return None
    final_choice = chooser.choose(all_rows) if all_rows else choice
    return _Pass(reader, final_choice, scan.date_orders) if final_choice.plan == choice.plan else None


def _training_set(
    table: Table, done: _Pass, row_store: RowStore, named: NamedCosts, late: LateOutcomes | None
) -> TrainingSet:
    reader, choice, log = done.reader, done.choice, table.log
    reader.outcomes.report(log)
    if not reader.rows.value:
        raise DataError(f"{table.name}: there are no rows to learn from.")
    for note in choice.notes:
        log.note(note)
    for warning in choice.warnings:
        log.warn(warning)
    found = reader.features.finish(done.date_orders, log)
    held = row_store.in_memory_rows(reader, found)
    action_set, arm_numbers, prices = _settled(reader, held, choice, table.name)
    recorded = _with_arms(arm_numbers, held.rows.recorded)
    log.note(costs_in_words(action_set))
    warn_of_likely_slips(action_set, named, log)
    check_something_to_decide(recorded, reader.rows.value, action_set, table.name)
    if outweighs := reader.largest_stake.warning():
        log.warn(outweighs)

    store, useless = held.store, found.useless
    names = {feature.name for feature in store.features}
    ignored = choice.ignored + [IgnoredColumn(name, reason) for name, reason in useless.items() if name not in names]
    if len(useless) == len(choice.plan.columns):
        raise _no_usable_feature(table, useless, ignored)
    column_indices = {name: index for index, name in enumerate(table.names)}
    return TrainingSet(
        action_set=action_set,
        flags=reader.flags,
        store=store.select(list(range(len(whole_columns(store.features))))),
        with_date_parts=store,
        prices=prices,
        fixed_prices=list(map(reader.fixed_prices.result, action_set.costs, prices)),
        recorded=recorded,
        group=held.rows.group,
        time=held.rows.time,
        time_column=_time_column(done),
        row_counts=table.row_counts,
        late_row_counts=late.table.row_counts if late else [],
        column_indices=column_indices,
        ignored=sorted(ignored, key=lambda column: column_indices[column.name]),
        saved_dialect=saved_dialect_of(table),
        repeated_id=choice.repeated_id,
        distributed=held.distributed,
        as_settled=partial(_with_arms, arm_numbers),
    )


def _time_column(done: _Pass) -> Feature | None:
    if not (name := done.reader.flags.time):
        return None
    return new_feature(
        name, "number" if done.choice.plan.time_is_a_number else "date", date_order=done.date_orders.get(name)
    )


def _settled(
    reader: TrainingReader, held: InMemoryRows, choice: ColumnChoice, table_name: str
) -> tuple[ActionSet, Array | None, list[Prices]]:
    """With what only the rows could tell: the labels, and an experiment's actions."""
    action_set, recorded, prices = reader.action_set, held.rows.recorded, held.rows.prices
    arm_numbers = None
    if isinstance(recorded, Observations):
        found = reader.outcomes.arm_finder.settle(recorded.given, table_name)
        action_set, arm_numbers = found.action_set, found.numbers
        prices = [prices[index] for index in found.priced_as]
        if action_set.treatment and choice.plan.time_is_a_number:
            action_set = replace(action_set, treatment=action_set.treatment.replace(time_is_a_number=True))
    return reader.outcomes.with_labels(action_set), arm_numbers, prices


def _with_arms(numbers: Array | None, recorded: Recorded) -> Recorded:
    if numbers is None:
        return recorded
    assert isinstance(recorded, Observations)
    return replace(recorded, given=numbers[recorded.arm])


def _no_usable_feature(table: Table, useless: dict[str, str], ignored: list[IgnoredColumn]) -> DataError:
    left_out = {column.name: column.reason for column in ignored}
    listed = list((useless | left_out).items())[:_LISTED_COLUMNS]
    reasons = ", ".join(f"{quoted(name)} is {reason}" for name, reason in listed)
    if len(table.names) == 1:
        hint = f"Check {mention('--separator')}."
    elif useless.keys() - left_out.keys():
        hint = f"Name a column that varies in {mention('--features')}."
    else:
        hint = f"{mention('--features')} brings a column back."
    return DataError(f"{table.name}: there is no usable feature: {reasons}. {hint}")


# From how a stage poses its task to that task on all the rows.
DistributedExamples = Callable[[Callable[[Examples], Task]], DistributedTask]
