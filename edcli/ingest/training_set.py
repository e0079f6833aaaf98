"""From a table to training examples, in one pass."""

from __future__ import annotations

from dataclasses import dataclass, replace

from edcli.assess.largest_stake import LargestStake
from edcli.costs.fixed import FixedPrices
from edcli.costs.flags import CostFlags
from edcli.costs.forms import Costs
from edcli.costs.matrix import CostMatrix, Prices, take_prices
from edcli.dataset.examples import Examples
from edcli.dataset.features import IgnoredColumn
from edcli.dataset.outcomes import Outcomes
from edcli.errors import DataError
from edcli.ingest.binding import bind_costs
from edcli.ingest.columns import ChosenColumn, ColumnFlags, choose_columns
from edcli.ingest.feature_builder import FeatureBuilder
from edcli.ingest.fixed_prices import FixedPriceFinder, PriceColumnReader
from edcli.ingest.fold_columns import GroupReader, TimeReader
from edcli.ingest.outcome_reader import OutcomeReader
from edcli.ingest.price_reader import PriceReader
from edcli.ingest.repeated_ids import RepeatedId, RepeatedIdWatch
from edcli.log import Log
from edcli.numerics.arrays import Array, drain_rows, take_rows
from edcli.spelling import level_key
from edcli.tables.cells import Cells
from edcli.tables.rejects import Rejects
from edcli.tables.scan import Scan
from edcli.tables.table import Table
from edcli.words import counted, quoted

_LISTED_COLUMNS = 6


@dataclass(frozen=True, eq=False, kw_only=True)
class TrainingSet:
    """The arrays have shape (rows,)."""

    costs: Costs
    examples: Examples
    event_words: str
    idle_cost: Array
    group: Array | None
    time: Array | None
    ignored: list[IgnoredColumn]  # In the table's order.
    fixed_prices: FixedPrices
    repeated_id: RepeatedId | None

    @property
    def outcomes(self) -> Outcomes:
        return Outcomes(self.examples.gain, self.examples.weight, self.idle_cost, self.examples.event)


def read_training_set(
    table: Table, cost_flags: CostFlags, column_flags: ColumnFlags, rejects: Rejects | None, log: Log
) -> TrainingSet:
    column_flags = column_flags.found_in(table)
    costs = bind_costs(cost_flags, table, column_flags.ignore, log)
    columns, ignored = choose_columns(table, costs, column_flags, log)
    reader = _TrainingReader(table, costs, column_flags, columns)
    scan, kept = Scan(table, reader.needs, rejects), _KeptRows()
    for rows in scan.blocks(reader.read):
        if len(rows.outcomes):
            reader.features.keep(rows.matrix)
            kept.add(rows)
    if not kept.gain:
        raise DataError(f"{table.name}: there are no rows to learn from.")
    reader.outcomes.report(log)
    costs = reader.outcomes.costs_with_labels
    log.note(costs.in_words())
    gain, weight = drain_rows(kept.gain), drain_rows(kept.weight)
    _check_both_sides(gain, weight, costs, table.name)
    if warning := kept.largest_stake.warning(table.origin.at(kept.largest_stake.line)):
        log.warn(warning)

    useless = reader.features.useless_columns()
    dropped = [column.name for column in columns if column.name in useless and not column.is_asked_for]
    ignored += [IgnoredColumn(name, useless[name]) for name in dropped]
    if len(useless) == len(columns):
        raise _no_usable_feature(table, useless, ignored)
    store = reader.features.finish(set(dropped), scan.conventions.date_orders)
    event, event_words = _event(costs, drain_rows(kept.event), gain, weight)
    prices = kept.prices.map(drain_rows)
    return TrainingSet(
        costs=costs,
        examples=Examples(store, gain, weight, event, prices),
        event_words=event_words,
        idle_cost=drain_rows(kept.idle_cost),
        group=drain_rows(kept.group) if kept.group else None,
        time=drain_rows(kept.time) if kept.time else None,
        ignored=sorted(ignored, key=lambda column: table.names.index(column.name)),
        fixed_prices=kept.fixed_prices.result(prices),
        repeated_id=reader.ids.result(),
    )


@dataclass(frozen=True, eq=False)
class _TrainingRows:
    outcomes: Outcomes
    prices: Prices
    group: Array | None
    time: Array | None
    matrix: Array
    price_columns: dict[str, Array]
    lines: Array

    def take(self, mask: Array) -> _TrainingRows:
        return _TrainingRows(
            replace(self.outcomes.take(mask), weight=take_rows(self.outcomes.weight, mask)),  # It may be a constant.
            take_prices(self.prices, mask),
            None if self.group is None else self.group[mask],
            None if self.time is None else self.time[mask],
            self.matrix[:, mask],
            {name: values[mask] for name, values in self.price_columns.items()},
            self.lines[mask],
        )


class _TrainingReader:
    def __init__(self, table: Table, costs: Costs, flags: ColumnFlags, columns: list[ChosenColumn]) -> None:
        self.outcomes = OutcomeReader(costs, table, level_key)
        self._prices = PriceReader(costs, table, level_key)
        self._groups = GroupReader(flags.group) if flags.group else None
        self._times = TimeReader(flags.time, table) if flags.time else None
        self._price_columns = PriceColumnReader(costs.known_columns() + costs.columns_beside_unknown(), costs, table)
        self.features = FeatureBuilder(columns)
        self.ids = RepeatedIdWatch(table, flags, (costs.outcome, *costs.known_columns()))
        fold_needs = [reader.needs for reader in (self._groups, self._times, self.ids) if reader]
        self.needs = self.outcomes.needs.union(self._prices.needs, self.features.needs, *fold_needs)

    def read(self, cells: Cells) -> _TrainingRows:
        self.ids.look(cells)
        return _TrainingRows(
            self.outcomes.read(cells),
            self._prices.read(cells, advice=". If it is only known afterwards, name it in --ignore"),
            self._groups.read(cells) if self._groups else None,
            self._times.read(cells) if self._times else None,
            self.features.read(cells),
            self._price_columns.read(cells),
            cells.lines,
        )


class _KeptRows:
    """The parts of each array apart, so that each can be freed as soon as it is joined."""

    def __init__(self) -> None:
        self.gain: list[Array] = []
        self.weight: list[Array] = []
        self.idle_cost: list[Array] = []
        self.event: list[Array] = []
        self.prices: CostMatrix[list[Array]] = CostMatrix([], [], [], [])
        self.group: list[Array] = []
        self.time: list[Array] = []
        self.fixed_prices, self.largest_stake = FixedPriceFinder(), LargestStake()

    def add(self, rows: _TrainingRows) -> None:
        self.gain.append(rows.outcomes.gain)
        self.weight.append(rows.outcomes.weight)
        self.idle_cost.append(rows.outcomes.idle_cost)
        self.event.append(rows.outcomes.event)
        for parts, price in zip(self.prices, rows.prices, strict=True):
            parts.append(price)
        if rows.group is not None:
            self.group.append(rows.group)
        if rows.time is not None:
            self.time.append(rows.time)
        self.fixed_prices.add(rows.price_columns)
        self.largest_stake.add(rows.outcomes, rows.lines)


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
    if costs.form != "value":
        return event, f"{costs.outcome} is {quoted(costs.positive or 'positive')}"
    counted_events = event[weight > 0]
    if counted_events.any() and not counted_events.all():
        return event, f"{costs.outcome} is above 0"
    return gain > 0, f"{costs.outcome} is above {costs.gamma}"
