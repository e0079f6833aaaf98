"""From a table to training examples. The whole table is the evidence for what its columns hold."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

from edcli.costs.fixed import FixedPrices
from edcli.costs.flags import CostFlags
from edcli.costs.matrix import Prices
from edcli.costs.menu import Menu
from edcli.costs.sentences import costs_in_words
from edcli.dataset.examples import Examples
from edcli.dataset.features import Feature, IgnoredColumn, whole_columns
from edcli.dataset.habits import FileHabits
from edcli.dataset.observations import Observations
from edcli.dataset.outcomes import Outcomes, Recorded
from edcli.dataset.store import FeatureStore
from edcli.errors import DataError
from edcli.ingest.binding import bind_costs
from edcli.ingest.columns import ColumnChoice, ColumnChooser, ColumnFlags
from edcli.ingest.cost_slips import warn_of_likely_slips
from edcli.ingest.late_outcomes import LateOutcomes, OutcomesSource, names_with_outcomes, open_outcomes
from edcli.ingest.named_costs import NamedCosts, read_named_costs
from edcli.ingest.repeated_ids import RepeatedId
from edcli.ingest.training_examples import Event, check_something_to_decide, events_of, examples_of, examples_of_outcome
from edcli.ingest.training_rows import TrainingReader
from edcli.ingest.unnamed_columns import habits_of
from edcli.log import Log
from edcli.numerics.arrays import Array, drain_rows
from edcli.tables.blocks import ColumnNeeds
from edcli.tables.data_files import Data
from edcli.tables.settling import settle
from edcli.tables.table import Table
from edcli.words import quoted

_FIRST_ROWS = 20_000
_LISTED_COLUMNS = 6


@dataclass(frozen=True, eq=False, kw_only=True)
class TrainingSet:
    """The arrays have shape (rows,)."""

    menu: Menu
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
    column_places: dict[str, int]  # In the table.
    ignored: list[IgnoredColumn]  # In that order.
    habits: FileHabits
    repeated_id: RepeatedId | None

    def using_date_parts(self, places: list[int]) -> TrainingSet:
        return replace(self, store=self.with_date_parts.select([*range(len(self.store.features)), *places]))

    @cached_property
    def examples_as_recorded(self) -> list[Examples]:
        """For each action. An experiment records no gains, so it has just those of its outcome."""
        if isinstance(self.recorded, Observations):
            return [examples_of_outcome(self.store, self.recorded)]
        return examples_of(self.store, self.recorded, self._events, self.prices)

    def event_words(self) -> list[str]:
        """For each action."""
        if isinstance(self.recorded, Observations):
            return [costs.event_words for costs in self.menu.costs]
        return [event.words for event in self._events]

    @cached_property
    def _events(self) -> list[Event]:
        assert isinstance(self.recorded, Outcomes)
        return events_of(self.recorded, self.menu)


def read_training_set(
    data: Data, cost_flags: CostFlags, column_flags: ColumnFlags, log: Log, outcomes: OutcomesSource | None = None
) -> TrainingSet:
    """Most tables are read once. Where the first rows mislead, or a row is bad, one more pass gathers the evidence."""
    with data.open_rejects(log) as rejects, open_outcomes(outcomes, log) as late:
        with data.open_table(log) as table:
            flags = column_flags.found_in(table, late)
            named = read_named_costs(cost_flags.typed, names_with_outcomes(table, late))
            menu = bind_costs(cost_flags, named, table, flags.ignore, late, log)
            chooser = ColumnChooser(table, menu, flags)
            if read := _read_as_first_rows_suggest(table, chooser, menu, flags, late):
                return _training_set(table, *read, named, log)
        with data.open_table(log) as table:
            survey = chooser.new_survey()
            settled = settle(table, survey.columns, survey.add)
        with data.open_table(log) as table:
            choice = chooser.choose(survey)
            reader = TrainingReader(table, menu, flags, choice.plan, late)
            reader.read_all(rejects, settled)
            return _training_set(table, reader, choice, named, log)


def _read_as_first_rows_suggest(
    table: Table, chooser: ColumnChooser, menu: Menu, flags: ColumnFlags, late: LateOutcomes | None
) -> tuple[TrainingReader, ColumnChoice] | None:
    """None unless every row is sound under that plan, and the whole table leads to the same one."""
    first_rows = chooser.new_survey()
    for block in table.first.first_blocks(_FIRST_ROWS):
        first_rows.add(block, table.first.frame(block, ColumnNeeds.of(texts=first_rows.columns)))
    choice = chooser.choose(first_rows)
    reader = TrainingReader(table, menu, flags, choice.plan, late)
    try:
        if table.has_one_file and table.first.first_blocks_are_all:
            reader.read_all()
            return reader, choice
        all_rows = chooser.new_survey()
        reader.read_all(onlooker=all_rows.add, onlooker_needs=first_rows.needs_of_later_rows())
    except DataError:
        return None
    final_choice = chooser.choose(all_rows)
    return (reader, final_choice) if final_choice.plan == choice.plan else None


def _training_set(
    table: Table, reader: TrainingReader, choice: ColumnChoice, named: NamedCosts, log: Log
) -> TrainingSet:
    kept = reader.kept
    reader.outcomes.report(log)
    if not kept.recorded:
        raise DataError(f"{table.name}: there are no rows to learn from.")
    for note in choice.notes:
        log.note(note)
    for warning in choice.warnings:
        log.warn(warning)
    menu, recorded, prices = _settled(reader, choice, table.name)
    log.note(costs_in_words(menu))
    warn_of_likely_slips(menu, named, log)
    check_something_to_decide(recorded, menu, table.name)
    if outweighs := kept.largest_stake.warning():
        log.warn(outweighs)

    store, useless = reader.features.finish(reader.date_orders, log)
    names = {feature.name for feature in store.features}
    ignored = choice.ignored + [IgnoredColumn(name, reason) for name, reason in useless.items() if name not in names]
    if len(useless) == len(choice.plan.columns):
        raise _no_usable_feature(table, useless, ignored)
    column_places = {name: place for place, name in enumerate(table.names)}
    return TrainingSet(
        menu=menu,
        flags=reader.flags,
        store=store.select(list(range(len(whole_columns(store.features))))),
        with_date_parts=store,
        prices=prices,
        fixed_prices=list(map(kept.fixed_prices.result, menu.costs, prices)),
        recorded=recorded,
        group=drain_rows(kept.group) if kept.group else None,
        time=drain_rows(kept.time) if kept.time else None,
        time_column=_time_column(reader, choice),
        row_counts=table.row_counts,
        late_row_counts=reader.late.table.row_counts if reader.late else [],
        column_places=column_places,
        ignored=sorted(ignored, key=lambda column: column_places[column.name]),
        habits=habits_of(table),
        repeated_id=choice.repeated_id,
    )


def _time_column(reader: TrainingReader, choice: ColumnChoice) -> Feature | None:
    if not (name := reader.flags.time):
        return None
    return Feature(name, "number" if choice.plan.time_is_a_number else "date", date_order=reader.date_orders.get(name))


def _settled(reader: TrainingReader, choice: ColumnChoice, table_name: str) -> tuple[Menu, Recorded, list[Prices]]:
    """With what only the rows could tell: the labels, and an experiment's actions."""
    menu, recorded, prices = reader.menu, reader.kept.recorded.drain(), [each.drain() for each in reader.kept.prices]
    if isinstance(recorded, Observations):
        found = reader.outcomes.arm_finder.settle(recorded.given, table_name)
        menu, recorded = found.menu, replace(recorded, given=found.given)
        prices = [prices[place] for place in found.priced_as]
        if menu.treatment and choice.plan.time_is_a_number:
            menu = replace(menu, treatment=replace(menu.treatment, time_is_a_number=True))
    return reader.outcomes.with_labels(menu), recorded, prices


def _no_usable_feature(table: Table, useless: dict[str, str], ignored: list[IgnoredColumn]) -> DataError:
    left_out = {column.name: column.reason for column in ignored}
    listed = list((useless | left_out).items())[:_LISTED_COLUMNS]
    reasons = ", ".join(f"{quoted(name)} is {reason}" for name, reason in listed)
    if len(table.names) == 1:
        hint = "Check --separator."
    elif useless.keys() - left_out.keys():
        hint = "Name a column that varies in --features."
    else:
        hint = "--features brings a column back."
    return DataError(f"{table.name}: there is no usable feature: {reasons}. {hint}")
