"""Reading the costs that are known when deciding."""

from collections.abc import Mapping

import numpy as np

from edcli.costs.fixed import CellValue
from edcli.costs.forms import Costs
from edcli.costs.matrix import CostMatrix, Prices
from edcli.findings import Finding, Total
from edcli.ingest.formula import cell_formulas, is_usable_money
from edcli.log import Log
from edcli.numerics.arrays import Array
from edcli.spelling import LevelRule
from edcli.tables.blocks import ColumnNeeds
from edcli.tables.cells import Cells, any_of
from edcli.tables.table import Table
from edcli.words import counted


class PriceReader:
    """A row whose prices cannot be worked out is faulty."""

    def __init__(
        self, costs: Costs, table: Table, level_rule: LevelRule, stand_ins: Mapping[str, CellValue] | None = None
    ) -> None:
        self._form = costs.form
        self._formulas = cell_formulas(costs.known_cells(), costs, table, level_rule, stand_ins)
        self.needs = ColumnNeeds().union(*(formula.needs for formula in self._formulas))
        self.findings: list[Finding] = []

    def read(self, cells: Cells, advice: str = "") -> Prices:
        """`advice` ends the message about a blank cell."""
        prices = self._formulas.map(lambda formula: formula.finite_values(cells, advice=advice))
        if self._form == "label":
            gamma = prices.tp
            cells.fault(
                (gamma <= 0) | (gamma >= 1),
                lambda row: f"--gamma is {gamma[row]:g}, but with --label it must lie between 0 and 1",
                spares_left_out=True,
            )
        return prices

    def report(self, log: Log) -> None:
        """Every row had its prices, or was faulted."""


class LenientPriceReader(PriceReader):
    """For a model that can decide without them. Where a price is missing, that of training takes its place."""

    def __init__(
        self,
        costs: Costs,
        table: Table,
        level_rule: LevelRule,
        stand_ins: Mapping[str, CellValue],
        usual_prices: CostMatrix[float],
    ) -> None:
        super().__init__(costs, table, level_rule, stand_ins)
        self._usual_prices = usual_prices
        self._rows_without = Total(0)
        self.findings = [self._rows_without]

    def read(self, cells: Cells, advice: str = "") -> Prices:
        prices = self._formulas.map(lambda formula: formula.values(cells))
        gaps = [
            ~is_usable_money(price)
            for price, formula in zip(prices, self._formulas, strict=True)
            if formula.needs != ColumnNeeds()
        ]
        if not (rows_without := int(any_of(gaps, cells.rows).sum())):
            return prices
        self._rows_without.value += rows_without
        return prices.map_with(self._usual_prices, _filled)

    def report(self, log: Log) -> None:
        if self._rows_without.value:
            log.note(
                f"On {counted(self._rows_without.value, 'row')} a cost is blank or not finite. "
                "Its mean in training takes its place."
            )


def _filled(price: Array, usual: float) -> Array:
    return np.where(is_usable_money(price), price, usual)
