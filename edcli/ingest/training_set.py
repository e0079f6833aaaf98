"""From a table to training examples. The whole table is the evidence for what its columns hold."""

from __future__ import annotations

from dataclasses import dataclass, replace

from edcli.costs.fixed import FixedPrices
from edcli.costs.flags import CostFlags
from edcli.costs.forms import Costs
from edcli.dataset.examples import Examples
from edcli.dataset.features import IgnoredColumn, whole_columns
from edcli.dataset.habits import FileHabits
from edcli.dataset.outcomes import Outcomes
from edcli.dataset.store import FeatureStore
from edcli.errors import DataError
from edcli.ingest.binding import bind_costs
from edcli.ingest.columns import ColumnChoice, ColumnChooser, ColumnFlags
from edcli.ingest.late_outcomes import LateOutcomes, OutcomesSource, open_outcomes
from edcli.ingest.repeated_ids import RepeatedId
from edcli.ingest.training_rows import TrainingReader
from edcli.ingest.unnamed_columns import habits_of
from edcli.log import Log
from edcli.numerics.arrays import Array, drain_rows
from edcli.tables.blocks import ColumnNeeds
from edcli.tables.data_files import Data
from edcli.tables.settling import settle
from edcli.tables.table import Table
from edcli.words import counted, quoted

_FIRST_ROWS = 20_000
_LISTED_COLUMNS = 6


@dataclass(frozen=True, eq=False, kw_only=True)
class TrainingSet:
    """The arrays have shape (rows,)."""

    costs: Costs
    examples: Examples
    with_date_parts: FeatureStore  # The examples' features, and then the parts of dates that might join them.
    event_words: str
    outcomes: Outcomes
    group: Array | None
    time: Array | None
    column_order: list[str]
    ignored: list[IgnoredColumn]  # In that order.
    habits: FileHabits
    fixed_prices: FixedPrices
    repeated_id: RepeatedId | None

    def using_date_parts(self, places: list[int]) -> TrainingSet:
        store = self.with_date_parts.select([*range(len(self.examples.features)), *places])
        return replace(self, examples=replace(self.examples, store=store))


def read_training_set(
    data: Data, cost_flags: CostFlags, column_flags: ColumnFlags, log: Log, outcomes: OutcomesSource | None = None
) -> TrainingSet:
    """Most tables are read once. Where the first rows mislead, or a row is bad, one more pass gathers the evidence."""
    with data.open_rejects(log) as rejects, open_outcomes(outcomes, log) as late:
        with data.open_table(log) as table:
            flags = column_flags.found_in(table, late)
            costs = bind_costs(cost_flags, table, flags.ignore, late, log)
            chooser = ColumnChooser(table, costs, flags)
            if read := _read_as_first_rows_suggest(table, chooser, costs, flags, late):
                return _training_set(table, *read, log)
        with data.open_table(log) as table:
            survey = chooser.new_survey()
            settled = settle(table, survey.columns, survey.add)
        with data.open_table(log) as table:
            choice = chooser.choose(survey)
            reader = TrainingReader(table, costs, flags, choice.plan, late)
            reader.read_all(rejects, settled)
            return _training_set(table, reader, choice, log)


def _read_as_first_rows_suggest(
    table: Table, chooser: ColumnChooser, costs: Costs, flags: ColumnFlags, late: LateOutcomes | None
) -> tuple[TrainingReader, ColumnChoice] | None:
    """None unless every row is sound under that plan, and the whole table leads to the same one."""
    first_rows = chooser.new_survey()
    for block in table.first.first_blocks(_FIRST_ROWS):
        first_rows.add(block, table.first.frame(block, ColumnNeeds.of(texts=first_rows.columns)))
    choice = chooser.choose(first_rows)
    reader = TrainingReader(table, costs, flags, choice.plan, late)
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


def _training_set(table: Table, reader: TrainingReader, choice: ColumnChoice, log: Log) -> TrainingSet:
    kept = reader.kept
    reader.outcomes.report(log)
    if not kept.gain:
        raise DataError(f"{table.name}: there are no rows to learn from.")
    for note in choice.notes:
        log.note(note)
    for warning in choice.warnings:
        log.warn(warning)
    costs = reader.outcomes.costs_with_labels
    log.note(costs.in_words())
    gain, weight = drain_rows(kept.gain), drain_rows(kept.weight)
    _check_both_sides(gain, weight, costs, table.name)
    if outweighs := kept.largest_stake.warning():
        log.warn(outweighs)

    store, useless = reader.features.finish(reader.date_orders, log)
    names = {feature.name for feature in store.features}
    ignored = choice.ignored + [IgnoredColumn(name, reason) for name, reason in useless.items() if name not in names]
    if len(useless) == len(choice.plan.columns):
        raise _no_usable_feature(table, useless, ignored)
    spend = drain_rows(kept.spend) if kept.spend else None
    outcomes = Outcomes(gain, weight, drain_rows(kept.idle_cost), drain_rows(kept.event), spend)
    event, event_words = _event(costs, outcomes.event, gain, weight)
    prices = kept.prices.map(drain_rows)
    columns = store.select(list(range(len(whole_columns(store.features)))))
    return TrainingSet(
        costs=costs,
        examples=Examples(columns, gain, weight, event, prices),
        with_date_parts=store,
        event_words=event_words,
        outcomes=outcomes,
        group=drain_rows(kept.group) if kept.group else None,
        time=drain_rows(kept.time) if kept.time else None,
        column_order=table.names,
        ignored=sorted(ignored, key=lambda column: table.names.index(column.name)),
        habits=habits_of(table),
        fixed_prices=kept.fixed_prices.result(prices),
        repeated_id=choice.repeated_id,
    )


def _check_both_sides(gain: Array, weight: Array, costs: Costs, table_name: str) -> None:
    if not weight.any():
        raise DataError(f"{table_name}: every weight is 0, so there is nothing to learn from.")
    counts = weight > 0
    some_gain, some_lose = (counts & (gain > 0)).any(), (counts & (gain < 0)).any()
    if not (some_gain and some_lose):
        flags = "--gamma and --value" if costs.form == "value" else "the label, --positive and the costs"
        raise DataError(
            f"{table_name}: the gains are all on one side: acting {'loses' if some_gain else 'gains'} on none of the "
            f"{counted(len(gain), 'row')}, so there is nothing to decide. Check {flags}."
        )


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


def _event(costs: Costs, event: Array, gain: Array, weight: Array) -> tuple[Array, str]:
    """What a two-stage model estimates the chance of, and its words. It has to happen on some rows but not all."""
    counted_events = event[weight > 0]
    if costs.form != "value" or (counted_events.any() and not counted_events.all()):
        return event, costs.event_words
    return gain > 0, f"{costs.outcome_words} is above {costs.gamma}"
