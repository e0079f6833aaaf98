"""Reading a training table into a `TrainingSet`.

The whole table is the evidence for what its columns hold, yet most tables are read only once: under the plan that their
first rows suggest, which is checked at the end. A `RowStore` makes the passes and keeps the rows, here or on a cluster.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple, Protocol

import numpy as np

from edcli.arrays import Array, fixed_sample, own_generator, take_rows
from edcli.batches import Accumulator, Batch, Total, accumulators_of, concatenate
from edcli.costs.bind import NamedCosts, bind_costs, check_nothing_is_unpriced, read_named_costs, typed_costs
from edcli.costs.expression import words_of
from edcli.costs.prices import FixedPriceFinder, PriceColumnReader, PriceReader
from edcli.costs.rules import Rule
from edcli.costs.spec import ActionSet, FixedPrices, Prices, costs_in_words
from edcli.data.censoring import CensoringFlags, find_censoring, log_columns
from edcli.data.columns import (
    ColumnChoice,
    ColumnChooser,
    ColumnFlags,
    GroupHasher,
    GroupReader,
    ReadingPlan,
    TimeReader,
    groups_of_id,
)
from edcli.data.decisions import written_by_predict
from edcli.data.duplicates import FingerprintSample
from edcli.data.examples import (
    Event,
    Examples,
    check_something_to_decide,
    events_of,
    examples_of,
    examples_of_outcome,
)
from edcli.data.outcomes import LargestStake, LoggedRows, Observations, Outcomes, Recorded
from edcli.data.read import Censoring, OutcomeReader
from edcli.errors import DataError, UsageError
from edcli.features.infer import Survey
from edcli.features.kinds import Feature, IgnoredColumn, new_feature, whole_columns
from edcli.features.read import FeatureBuilder, FoundFeatures
from edcli.features.store import FeatureStore, StoreBuilder
from edcli.history.plan import History
from edcli.io.blocks import ColumnNeeds, is_quantity
from edcli.io.cells import Cells, FileConventions
from edcli.io.dialect import SavedDialect
from edcli.io.files import Data
from edcli.io.join import LateOutcomes, OutcomesSource, names_with_outcomes, open_outcomes
from edcli.io.scan import BlockCallback, Scan
from edcli.io.sources import Origin
from edcli.io.table import Table, saved_dialect_of
from edcli.log import Log
from edcli.models.base import DistributedTask, Task
from edcli.options import DateOrder, FitOptions
from edcli.spelling import level_key
from edcli.text import mention, quoted
from edcli.training.folds import FoldRules

# Takes the function with which a stage makes its task from examples, and returns that task on all of a cluster's rows.
DistributedExamples = Callable[[Callable[[Examples], Task]], DistributedTask]
# Returns the rows of a pass, once the features that it found are final. It can be called only once.
RowLoader = Callable[[FoundFeatures], "InMemoryRows"]

# So many rows suggest the plan for the first pass.
_FIRST_ROWS = 20_000
_LISTED_COLUMNS = 6
# An even sample may come out so many times smaller than was asked for, to keep its weights even.
_MOST_THINNING = 10


@dataclass(frozen=True, eq=False, kw_only=True)
class TrainingSet:
    """The rows to train on, and what reading them showed. The arrays have shape (rows,)."""

    action_set: ActionSet
    flags: ColumnFlags  # In the table's own spelling.
    store: FeatureStore
    all_features: FeatureStore  # Every column that was read, and then the parts of dates that might join them.
    recorded: Recorded
    prices: list[Prices]  # For each action.
    fixed_prices: list[FixedPrices]  # For each action.
    group: Array | None  # Numbered from 0.
    group_column: str | None  # That of --group, or else an ID that repeats.
    time: Array | None
    time_column: Feature | None  # How the column of the times was read.
    delay: float  # The days that an outcome takes to be known.
    rules: list[tuple[Rule, Array]]  # Each --baseline, with its values.
    has_cutoffs: bool = False  # The rows were made from a log, and their times are its cut-offs.
    recency_weight: Array | None = None  # It multiplies each row's weight in learning, but not in the figures.
    row_counts: list[int]  # For each file.
    late_row_counts: list[int]  # For each file of late outcomes.
    column_indices: dict[str, int]  # Each column's index in the table.
    ignored: list[IgnoredColumn]  # In the table's order.
    durations: tuple[str, ...]  # The features and the columns of known costs that have the type of a duration.
    saved_dialect: SavedDialect
    distributed: DistributedRows | None  # All the rows, if they lie on a cluster and these are only a sample.
    renumber_arms: Callable[[Recorded], Recorded]  # Gives the arms of a cluster's rows their final numbers.

    @property
    def row_count(self) -> int:
        """The number of rows in the whole table, even if only a sample is here."""
        return self.distributed.count if self.distributed else len(self.store)

    def uniform_sample(self, size: int) -> tuple[Array, Array]:
        """Draw at most about `size` rows, evenly from the table. Return their indices and their original weights."""
        if self.distributed is None:
            rows = fixed_sample(len(self.store), size)
            return rows, take_rows(self.recorded.weight, rows)
        stands_for = self.distributed.stands_for  # Keeping rows in proportion to this undoes the sample's bias.
        wanted_share = size / stands_for.sum()
        # A very light row stands for a great many. It gets more weight, where thinning the rest would leave too few.
        share = np.clip(1 / stands_for.max(), wanted_share / _MOST_THINNING, wanted_share)
        copies = stands_for * share
        rows = np.flatnonzero(own_generator(0).random(len(copies)) < copies)
        return rows, self.distributed.original_weight[rows] * np.maximum(copies[rows], 1)

    @property
    def known_columns(self) -> set[str]:
        """The columns that the user says are known when deciding, by --known or by using them in a cost."""
        return {
            *self.flags.known,
            *(name for costs in self.action_set.costs for name in costs.columns_known_in_any_cell()),
        }

    @property
    def fold_rules(self) -> FoldRules:
        """What the folds have to respect. Going forward in time, an ID's earlier rows may teach its later ones."""
        return FoldRules(self.group if self.flags.group or self.time is None else None, self.time, gap=self.delay)

    @property
    def feature_indices(self) -> list[int]:
        """The features' indices in `all_features`."""
        indices = {feature: index for index, feature in enumerate(self.all_features.features)}
        return [indices[feature] for feature in self.store.features]

    def with_features(self, indices: list[int]) -> TrainingSet:
        """Use the features at some increasing indices of `all_features`."""
        return replace(self, store=self.all_features.select(indices))

    def without(self, names: Collection[str], reason: str) -> TrainingSet:
        """Leave some columns out."""
        kept = [index for index in self.feature_indices if self.all_features.features[index].name not in names]
        ignored = [*self.ignored, *(IgnoredColumn(name, reason) for name in names)]
        ignored.sort(key=lambda column: self.column_indices[column.name])
        return replace(self.with_features(kept), ignored=ignored)

    @cached_property
    def examples_as_recorded(self) -> list[Examples]:
        """Each action's examples. An experiment records no gains, so it has just the examples of its outcome."""
        if isinstance(self.recorded, Observations):
            return [examples_of_outcome(self.store, self.recorded)]
        examples = [
            examples_of(self.store, self.recorded, action, event, self.prices)
            for action, event in enumerate(self._events)
        ]
        if self.recency_weight is None:
            return examples
        return [replace(each, weight=each.weight * self.recency_weight) for each in examples]

    def distributed_examples(self) -> list[DistributedExamples]:
        """Return each action's examples on a cluster. An experiment has none: its gains are estimated on the sample.

        So are the scores of free text.
        """
        has_text = any(feature.vocabulary for feature in self.store.features)
        if self.distributed is None or isinstance(self.recorded, Observations) or has_text:
            return []
        return [
            partial(self.distributed.task, partial(_shard_examples, self.feature_indices, action, event))
            for action, event in enumerate(self._events)
        ]

    def event_words(self) -> list[str]:
        """Describe each action's event in words."""
        if isinstance(self.recorded, Observations):
            return [costs.event_words for costs in self.action_set.costs]
        return [event.words for event in self._events]

    @cached_property
    def _events(self) -> list[Event]:
        assert isinstance(self.recorded, Outcomes)
        return events_of(self.recorded, self.action_set)


def _shard_examples(indices: list[int], action: int, event: Event, data: InMemoryRows) -> Examples:
    """Make one action's examples from the rows of a shard, with the features at `indices`."""
    assert isinstance(data.rows.recorded, Outcomes)
    return examples_of(data.store.select(indices), data.rows.recorded, action, event, data.rows.prices)


def read_training_set(
    data: Data,
    options: FitOptions,
    log: Log,
    outcomes: OutcomesSource | None,
    row_store: RowStore,
    history: History | None = None,
) -> TrainingSet:
    """Read a training table. If its first rows mislead, or a row is bad, survey all of it and then read it again."""
    names = [name for text in (*options.value, options.label) if text for name in (text, *words_of(text))]
    with data.open_rejects(log) as rejects, open_outcomes(outcomes, names, log) as late:
        with data.open_table(log) as table:
            named = read_named_costs(typed_costs(options), names_with_outcomes(table, late))
            flags, action_set, censoring = _bound_to(data, table, late, options, named)
            flags = _with_history(flags, history, table) if history else flags
            chooser = ColumnChooser(
                table, action_set, flags, is_value_assumed=not (options.value or options.label or late)
            )
            new_reader = partial(
                TrainingReader,
                action_set=action_set,
                flags=flags,
                censoring=censoring,
                baselines=options.baseline,
                late=late,
                is_distributed=row_store.is_distributed,
            )
            if first_pass := _read_as_first_rows_suggest(table, chooser, new_reader, row_store):
                return _training_set(table, first_pass, named, late)
        with data.open_table(log) as table:
            survey = chooser.new_survey()
            settled = row_store.settle(table, survey)
        with data.open_table(log) as table:
            choice = chooser.choose(survey)
            reader = new_reader(table, plan=choice.plan)
            scan = Scan(table, reader.needs, rejects, settled)
            load_rows = row_store.read_all(reader, table, scan, survey=None)
            return _training_set(table, _Pass(reader, choice, scan.date_orders, load_rows), named, late)


def _bound_to(
    data: Data, table: Table, late: LateOutcomes | None, options: FitOptions, named: NamedCosts
) -> tuple[ColumnFlags, ActionSet, Censoring]:
    """Tie the options to a table, which may turn out to be a decision log."""
    flags = ColumnFlags.found_in(table, late, options)
    of_costs = (word for text in (options.label, *named.values()) if text for word in (text, *words_of(text)))
    censoring_flags = CensoringFlags(
        observed=options.observed,
        treatment=options.treatment,
        control=options.otherwise,
        propensity=options.propensity,
        time=options.time,
        delay=options.delay,
        as_of=options.as_of,
        date_order=None,
        vouched_for=(*flags.features, *flags.known, *flags.ignore, *of_costs),
    )
    if columns := log_columns(table, censoring_flags):
        options = options.replace(treatment=None, propensity=None)
    written = written_by_predict(table, [*censoring_flags.vouched_for, censoring_flags.treatment or ""]).values()
    of_log = (*(name for each in written for name in each.values()), *(columns.drawn if columns else ()))
    action_set = bind_costs(options, named, table, flags.ignore, late, table.log)
    censoring, action_set = find_censoring(data, table, late, action_set, censoring_flags)
    if action_set.treatment:  # A saved experiment has names.
        action_set = replace(action_set, otherwise=action_set.names.otherwise)
    return replace(flags, of_log=of_log), action_set, censoring


def _with_history(flags: ColumnFlags, history: History, table: Table) -> ColumnFlags:
    """Add the keys, and the summaries of earlier events, which are made so as to be known when deciding."""
    made = (each for source in history.sources if source.time for each in source.columns if not each.is_outcome)
    summaries = tuple(column.name for column in made)
    keys = tuple(filter(None, map(table.get, history.keys[: 1 if history.horizon else None])))
    return replace(
        flags, keys=keys, is_one_row_a_key=bool(history.horizon), summaries=summaries, known=(*flags.known, *summaries)
    )


def _check_blanks_show_a_side(logged: LoggedRows, table_name: str) -> None:
    if logged.is_seen.all():
        raise UsageError(
            f"{mention('--observed', logged.observed)}: nothing in {table_name} says which rows those are. Name the "
            f"column that does in {mention('--treatment')}, or leave the other rows' outcomes blank, with no "
            f"{mention('--missing-outcome', 'zero')}."
        )


class _Pass(NamedTuple):
    """A finished pass over all the rows."""

    reader: TrainingReader
    choice: ColumnChoice
    date_orders: dict[str, DateOrder]
    load_rows: RowLoader


def _read_as_first_rows_suggest(
    table: Table, chooser: ColumnChooser, new_reader: Callable[..., TrainingReader], row_store: RowStore
) -> _Pass | None:
    """Read the table under its first rows' plan. Return None if a row is bad, or all the rows lead to another plan."""
    first_rows = chooser.new_survey()
    for block in table.first.first_blocks(_FIRST_ROWS):
        first_rows.add(block, table.first.frame(block, ColumnNeeds.of(texts=first_rows.columns)))
    choice = chooser.choose(first_rows)
    reader = new_reader(table, plan=choice.plan)
    all_rows = None if table.has_one_file and table.first.first_blocks_are_all else chooser.new_survey()
    try:
        scan = Scan(table, reader.needs.union(first_rows.needs_of_later_rows()) if all_rows else reader.needs)
        load_rows = row_store.read_all(reader, table, scan, all_rows)
    except DataError:
        return None
    final_choice = chooser.choose(all_rows) if all_rows else choice
    return _Pass(reader, final_choice, scan.date_orders, load_rows) if final_choice.plan == choice.plan else None


def _training_set(table: Table, last_pass: _Pass, named: NamedCosts, late: LateOutcomes | None) -> TrainingSet:
    """Report what a pass found, check that there is something to learn, and put its rows together."""
    reader, choice, date_orders, load_rows = last_pass
    log = table.log
    reader.outcomes.report(log)
    if not reader.row_count.value:
        raise DataError(f"{table.name}: there are no rows to learn from.")
    for error in choice.errors:
        raise UsageError(f"{table.name}: {error}")
    for note in choice.notes:
        log.note(note)
    for warning in choice.warnings:
        log.warn(warning)
    found = reader.features.finish(date_orders)
    data = load_rows(found)
    action_set, arm_numbers, prices = _complete_actions(reader, data.rows, choice, table.name)
    recorded = _renumber_arms(arm_numbers, data.rows.recorded)
    log.note(costs_in_words(action_set))
    check_nothing_is_unpriced(action_set, named)
    for rule in reader.rules:
        rule.check_is_no_score()
    if recorded.logged and recorded.logged.observed != "both" and not recorded.logged.has_decision.any():
        _check_blanks_show_a_side(recorded.logged, table.name)
    check_something_to_decide(recorded, reader.row_count.value, action_set, table.name)
    if stake_warning := reader.largest_stake.warning():
        log.warn(stake_warning)

    store, useless = data.store, found.useless
    names = {feature.name for feature in store.features}
    ignored = choice.ignored + [IgnoredColumn(name, reason) for name, reason in useless.items() if name not in names]
    if len(useless) == len(choice.plan.columns):
        raise _no_usable_feature(table, useless, ignored)
    column_indices, group = {name: index for index, name in enumerate(table.names)}, data.rows.group
    if group is not None:  # It may hold hashes.
        group = groups_of_id(group) if choice.plan.repeated_id else np.unique(group, return_inverse=True)[1]
    return TrainingSet(
        action_set=action_set,
        flags=reader.flags,
        store=store.select(list(range(len(whole_columns(store.features))))),
        all_features=store,
        prices=prices,
        fixed_prices=list(map(reader.fixed_prices.result, action_set.costs, prices)),
        recorded=recorded,
        group=group,
        group_column=reader.flags.group or choice.plan.repeated_id,
        time=data.rows.time,
        time_column=_time_column(reader.flags.time, choice.plan, date_orders),
        delay=reader.censoring.maturity.delay if reader.censoring.maturity else 0.0,
        rules=list(zip(reader.rules, data.rows.rule_values, strict=True)),
        row_counts=table.row_counts,
        late_row_counts=late.table.row_counts if late else [],
        column_indices=column_indices,
        ignored=sorted(ignored, key=lambda column: column_indices[column.name]),
        durations=tuple(sorted(_duration_columns(table) & {*names, *action_set.known_columns()})),
        saved_dialect=saved_dialect_of(table),
        distributed=data.distributed,
        renumber_arms=partial(_renumber_arms, arm_numbers),
    )


def _duration_columns(table: Table) -> set[str]:
    """Find the columns that are durations in any of the table's files."""
    return {
        table.get(name) or name
        for outline in table.outlines
        for name, dtype in zip(outline.names, map(outline.types.get, outline.header), strict=True)
        if dtype is not None and is_quantity(dtype) and not dtype.is_numeric()
    }


def _time_column(name: str | None, plan: ReadingPlan, date_orders: dict[str, DateOrder]) -> Feature | None:
    if not name:
        return None
    return new_feature(name, "number" if plan.time_is_a_number else "date", date_order=date_orders.get(name))


def _complete_actions(
    reader: TrainingReader, rows: TrainingRows, choice: ColumnChoice, table_name: str
) -> tuple[ActionSet, Array | None, list[Prices]]:
    """Fill in what only the rows could tell: the labels, and an experiment's actions.

    Return the action set, the final number of each of an experiment's arms, and each action's prices.
    """
    action_set, recorded, prices = reader.action_set, rows.recorded, rows.prices
    arm_numbers = None
    if isinstance(recorded, Observations) and not recorded.logged:
        found = reader.outcomes.arm_finder.settle(recorded.given, table_name)
        action_set, arm_numbers = found.action_set, found.numbers
        prices = [prices[index] for index in found.priced_as]
    if action_set.treatment and choice.plan.time_is_a_number:
        action_set = replace(action_set, treatment=action_set.treatment.replace(time_is_a_number=True))
    return reader.outcomes.with_labels(action_set), arm_numbers, prices


def _renumber_arms(numbers: Array | None, recorded: Recorded) -> Recorded:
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


# Reading every row under one plan.


@dataclass(frozen=True, eq=False)
class TrainingRows(Batch):
    """What is known of some training rows beside their features."""

    recorded: Recorded
    prices: list[Prices]  # For each action.
    group: Array | None
    time: Array | None
    rule_values: list[Array]  # For each --baseline.


@dataclass(frozen=True, eq=False)
class _ReadBlock(Batch):
    matrix: Array  # (features, rows)
    rows: TrainingRows
    price_columns: dict[str, Array]
    origin: Origin
    lines: Array


class TrainingReader:
    """Reads all that training needs from each block. It keeps no rows, and can be copied to a cluster's workers."""

    def __init__(
        self,
        table: Table,
        action_set: ActionSet,
        flags: ColumnFlags,
        censoring: Censoring,
        baselines: Sequence[str],
        plan: ReadingPlan,
        late: LateOutcomes | None,
        is_distributed: bool,
    ) -> None:
        self.action_set, self.flags, self.censoring = action_set, flags, censoring
        self.outcomes = OutcomeReader(action_set, table, level_key, late, is_training=True, censoring=censoring)
        self._prices = [PriceReader(costs, table, level_key) for costs in action_set.costs]
        self._groups: GroupHasher | GroupReader | None = GroupHasher(plan.repeated_id) if plan.repeated_id else None
        if flags.group:  # Workers could not agree on numbers for the groups, so they use hashes.
            self._groups = (GroupHasher if is_distributed else GroupReader)(flags.group)
        self._times = TimeReader(flags.time, plan.time_is_a_number) if flags.time else None
        priced = [name for costs in action_set.costs for name in costs.columns_known_in_any_cell()]
        as_text = {name for costs in action_set.costs for name in costs.text_columns()}
        self._price_columns = PriceColumnReader(priced, as_text, table)
        self.features = FeatureBuilder(plan.columns)
        self.fixed_prices, self.largest_stake, self.row_count = FixedPriceFinder(), LargestStake(), Total(0)
        self.rules = [
            Rule.as_typed(text, action_set, table, [each.feature for each in plan.columns]) for text in baselines
        ]
        formulas = (rule.formula for rule in self.rules)
        readers = self.outcomes, *self._prices, self._groups, self._times, self.features, *formulas
        self.needs = ColumnNeeds().union(*(reader.needs for reader in readers if reader))
        self.accumulators: list[Accumulator] = [
            *accumulators_of([self.outcomes, *self.rules]),
            self.features,
            self.fixed_prices,
            self.largest_stake,
            self.row_count,
        ]

    def read(self, cells: Cells) -> _ReadBlock:
        recorded = self.outcomes.read(cells)
        advice = f". If it is only known afterwards, name it in {mention('--ignore')}"
        prices = [reader.read(cells, advice) for reader in self._prices]
        group, time = (reader.read(cells) if reader else None for reader in (self._groups, self._times))
        rows = TrainingRows(recorded, prices, group, time, [rule.read(cells) for rule in self.rules])
        return _ReadBlock(self.features.read(cells), rows, self._price_columns.read(cells), cells.origin, cells.lines)

    def watch(self, batch: _ReadBlock) -> int:
        """Add rows that have passed every check to the accumulators, and return their number."""
        if count := len(batch.lines):
            self.features.watch(batch.matrix, batch.rows.recorded.weight)
            self.fixed_prices.add(batch.price_columns)
            self.largest_stake.add(batch.rows.recorded, batch.lines, batch.origin.at)
            self.row_count.value += count
        return count

    def read_all(self, scan: Scan, callback: BlockCallback | None = None, share_of_memory: float = 1.0) -> RowLoader:
        """Read every row of a scan into this process. The loader may be called only if there was a row."""
        matrices, batches = StoreBuilder(self.features.width, share_of_memory), []
        for block in scan.blocks(self.read, callback):
            if self.watch(block):
                matrices.add(block.matrix)
                batches.append(block.rows)
        return lambda found: InMemoryRows(self.features.store_of(matrices, found), concatenate(batches))


# Where the rows are kept.


@dataclass(frozen=True, eq=False)
class InMemoryRows:
    """The training rows that one process holds: all of them, or a part or a sample of those on a cluster."""

    store: FeatureStore
    rows: TrainingRows
    distributed: DistributedRows | None = None  # All the rows, if these are a weighted sample of them.


class DistributedRows(Protocol):
    """All the rows of a table, on a cluster. The functions that its methods take run there, on each shard."""

    @property
    def count(self) -> int: ...

    @property
    def stands_for(self) -> Array:
        """How many of the table's rows each row of the sample stands for."""

    @property
    def original_weight(self) -> Array:
        """The weight of each row of the sample, before it was multiplied by `stands_for`."""

    def fingerprints(self, fingerprints_of: Callable[[InMemoryRows], Array]) -> FingerprintSample:
        """Return a sample of all the rows' fingerprints."""

    def task(
        self, make_examples: Callable[[InMemoryRows], Examples], make_task: Callable[[Examples], Task]
    ) -> DistributedTask:
        """Return a learner's task on all the rows."""


class RowStore(Protocol):
    """Makes the passes over a training table, and keeps its rows: in this process, or on a cluster's workers."""

    @property
    def is_distributed(self) -> bool: ...

    def settle(self, table: Table, survey: Survey) -> list[FileConventions]:
        """Make a pass that fills the survey, and return each file's conventions."""

    def read_all(self, reader: TrainingReader, table: Table, scan: Scan, survey: Survey | None) -> RowLoader:
        """Read every row. The reader's accumulators, and any survey, then cover the whole table."""


class LocalRowStore:
    """The `RowStore` that does everything in this process."""

    is_distributed = False

    def settle(self, table: Table, survey: Survey) -> list[FileConventions]:
        return survey.fill(table)

    def read_all(self, reader: TrainingReader, table: Table, scan: Scan, survey: Survey | None) -> RowLoader:
        return reader.read_all(scan, survey.add if survey else None)
