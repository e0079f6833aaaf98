"""Reading the costs that are known when deciding."""

from edcli.costs.forms import Costs
from edcli.costs.matrix import Prices
from edcli.ingest.formula import Formula
from edcli.spelling import LevelRule
from edcli.tables.blocks import ColumnNeeds
from edcli.tables.cells import Cells
from edcli.tables.table import Table


class PriceReader:
    def __init__(self, costs: Costs, table: Table, level_rule: LevelRule) -> None:
        self._form = costs.form
        known = costs.as_matrix().map(lambda text: text if costs.is_known(text) else "0")
        self._formulas = known.map_with(costs.cell_flags(), lambda text, flag: Formula(text, flag, table, level_rule))
        self.needs = ColumnNeeds().union(*(formula.needs for formula in self._formulas))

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
