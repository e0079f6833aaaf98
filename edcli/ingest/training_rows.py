"""Reading every row of a training table under one plan."""

from __future__ import annotations

from dataclasses import dataclass

from edcli.assess.largest_stake import LargestStake
from edcli.costs.matrix import take_prices
from edcli.costs.menu import Menu
from edcli.findings import Finding, Total
from edcli.ingest.columns import ColumnFlags, ReadingPlan
from edcli.ingest.feature_builder import FeatureBuilder
from edcli.ingest.fixed_prices import FixedPriceFinder, PriceColumnReader
from edcli.ingest.fold_columns import GroupHasher, GroupReader, TimeReader
from edcli.ingest.held_rows import KeptRows, RowBlock
from edcli.ingest.late_outcomes import LateOutcomes
from edcli.ingest.outcome_reader import OutcomeReader
from edcli.ingest.price_reader import PriceReader
from edcli.numerics.arrays import Array
from edcli.spelling import level_key
from edcli.tables.blocks import ColumnNeeds
from edcli.tables.cells import Cells
from edcli.tables.origin import Origin
from edcli.tables.scan import Onlooker, Scan
from edcli.tables.table import Table


@dataclass(frozen=True, eq=False)
class _Rows(RowBlock):
    price_columns: dict[str, Array]
    origin: Origin
    lines: Array

    def take(self, mask: Array) -> _Rows:
        return _Rows(
            self.matrix[:, mask],
            self.recorded.take(mask),
            [take_prices(prices, mask) for prices in self.prices],
            None if self.group is None else self.group[mask],
            None if self.time is None else self.time[mask],
            {name: values[mask] for name, values in self.price_columns.items()},
            self.origin,
            self.lines[mask],
        )


class TrainingReader:
    """It keeps no rows, and can be copied to a cluster's workers."""

    def __init__(
        self,
        table: Table,
        menu: Menu,
        flags: ColumnFlags,
        plan: ReadingPlan,
        late: LateOutcomes | None,
        is_for_parts: bool,
    ) -> None:
        """Where parts of the table are read apart, the groups get hashes in place of numbers."""
        self.menu, self.flags = menu, flags
        self.outcomes = OutcomeReader(menu, table, level_key, late, is_training=True)
        self._prices = [PriceReader(costs, table, level_key) for costs in menu.costs]
        self._groups = (GroupHasher if is_for_parts else GroupReader)(flags.group) if flags.group else None
        self._times = TimeReader(flags.time, plan.time_is_a_number) if flags.time else None
        priced = [name for costs in menu.costs for name in costs.columns_known_in_any_cell()]
        as_text = {name for costs in menu.costs for name in costs.text_columns()}
        self._price_columns = PriceColumnReader(priced, as_text, table)
        self.features = FeatureBuilder(plan.columns)
        self.fixed_prices, self.largest_stake, self.rows = FixedPriceFinder(), LargestStake(), Total(0)
        readers = self.outcomes, *self._prices, self._groups, self._times, self.features
        self.needs = ColumnNeeds().union(*(reader.needs for reader in readers if reader))
        self.findings: list[Finding] = [
            *self.outcomes.findings,
            self.features,
            self.fixed_prices,
            self.largest_stake,
            self.rows,
        ]

    def read(self, cells: Cells) -> _Rows:
        recorded = self.outcomes.read(cells)
        prices = [each.read(cells, ". If it is only known afterwards, name it in --ignore") for each in self._prices]
        group, time = (reader.read(cells) if reader else None for reader in (self._groups, self._times))
        matrix = self.features.read(cells)
        return _Rows(matrix, recorded, prices, group, time, self._price_columns.read(cells), cells.origin, cells.lines)

    def watch(self, rows: _Rows) -> None:
        """Take note of rows that have passed every check."""
        if len(rows.recorded):
            self.features.watch(rows.matrix)
            self.fixed_prices.add(rows.price_columns)
            self.largest_stake.add(rows.recorded, rows.lines, rows.origin.at)
            self.rows.value += len(rows.recorded)

    def keep_all(self, scan: Scan, onlooker: Onlooker | None = None, share_of_memory: float = 1.0) -> KeptRows:
        kept = KeptRows(self.features.width, len(self.menu), share_of_memory)
        for rows in scan.blocks(self.read, onlooker):
            self.watch(rows)
            if len(rows.recorded):
                kept.add(rows)
        return kept
