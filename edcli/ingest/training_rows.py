"""Reading every row of a training table under one plan."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from edcli.assess.largest_stake import LargestStake
from edcli.choices import DateOrder
from edcli.costs.matrix import Prices, take_prices
from edcli.costs.menu import Menu
from edcli.dataset.outcomes import Recorded
from edcli.ingest.columns import ColumnFlags, ReadingPlan
from edcli.ingest.feature_builder import FeatureBuilder
from edcli.ingest.fixed_prices import FixedPriceFinder, PriceColumnReader
from edcli.ingest.fold_columns import GroupReader, TimeReader
from edcli.ingest.late_outcomes import LateOutcomes
from edcli.ingest.outcome_reader import OutcomeReader
from edcli.ingest.price_reader import PriceReader
from edcli.numerics.arrays import Array, take_rows
from edcli.numerics.kept_blocks import KeptBlocks
from edcli.spelling import level_key
from edcli.tables.blocks import ColumnNeeds
from edcli.tables.cells import Cells
from edcli.tables.conventions import Settled
from edcli.tables.origin import Origin
from edcli.tables.rejects import Rejects
from edcli.tables.scan import Onlooker, Scan
from edcli.tables.table import Table


@dataclass(frozen=True, eq=False)
class _Rows:
    recorded: Recorded
    prices: list[Prices]  # For each action.
    group: Array | None
    time: Array | None
    matrix: Array
    price_columns: dict[str, Array]
    origin: Origin
    lines: Array

    def take(self, mask: Array) -> _Rows:
        return _Rows(
            replace(self.recorded.take(mask), weight=take_rows(self.recorded.weight, mask)),  # It may be a constant.
            [take_prices(prices, mask) for prices in self.prices],
            None if self.group is None else self.group[mask],
            None if self.time is None else self.time[mask],
            self.matrix[:, mask],
            {name: values[mask] for name, values in self.price_columns.items()},
            self.origin,
            self.lines[mask],
        )


class KeptRows:
    def __init__(self, actions: int) -> None:
        self.recorded = KeptBlocks[Recorded]()
        self.prices = [KeptBlocks[Prices]() for _ in range(actions)]
        self.group: list[Array] = []
        self.time: list[Array] = []
        self.fixed_prices, self.largest_stake = FixedPriceFinder(), LargestStake()

    def add(self, rows: _Rows) -> None:
        self.recorded.add(rows.recorded)
        for kept, prices in zip(self.prices, rows.prices, strict=True):
            kept.add(prices)
        if rows.group is not None:
            self.group.append(rows.group)
        if rows.time is not None:
            self.time.append(rows.time)
        self.fixed_prices.add(rows.price_columns)
        self.largest_stake.add(rows.recorded, rows.lines, rows.origin.at)


class TrainingReader:
    def __init__(
        self, table: Table, menu: Menu, flags: ColumnFlags, plan: ReadingPlan, late: LateOutcomes | None
    ) -> None:
        self._table, self.menu, self.flags, self.late = table, menu, flags, late
        self.outcomes = OutcomeReader(menu, table, level_key, late, is_training=True)
        self._prices = [PriceReader(costs, table, level_key) for costs in menu.costs]
        self._groups = GroupReader(flags.group) if flags.group else None
        self._times = TimeReader(flags.time, plan.time_is_a_number) if flags.time else None
        priced = [name for costs in menu.costs for name in costs.columns_known_in_any_cell()]
        as_text = {name for costs in menu.costs for name in costs.text_columns()}
        self._price_columns = PriceColumnReader(priced, as_text, table)
        self.features = FeatureBuilder(plan.columns)
        self.kept = KeptRows(len(menu))
        self.date_orders: dict[str, DateOrder] = {}

    def read_all(
        self,
        rejects: Rejects | None = None,
        settled: Sequence[Settled] = (),
        onlooker: Onlooker | None = None,
        onlooker_needs: ColumnNeeds | None = None,
    ) -> None:
        readers = self.outcomes, *self._prices, self._groups, self._times, self.features
        needs = (onlooker_needs or ColumnNeeds()).union(*(reader.needs for reader in readers if reader))
        scan = Scan(self._table, needs, rejects, settled)
        for rows in scan.blocks(self._read, onlooker):
            if len(rows.recorded):
                self.features.keep(rows.matrix)
                self.kept.add(rows)
        self.date_orders = scan.date_orders

    def _read(self, cells: Cells) -> _Rows:
        return _Rows(
            self.outcomes.read(cells),
            [each.read(cells, ". If it is only known afterwards, name it in --ignore") for each in self._prices],
            self._groups.read(cells) if self._groups else None,
            self._times.read(cells) if self._times else None,
            self.features.read(cells),
            self._price_columns.read(cells),
            cells.origin,
            cells.lines,
        )
