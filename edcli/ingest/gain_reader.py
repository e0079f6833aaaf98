"""Reading what each action would have earned on a row whose outcome does not depend on it."""

from collections.abc import Mapping

import numpy as np

from edcli.costs.forms import Costs
from edcli.costs.matrix import CostMatrix
from edcli.costs.menu import Menu
from edcli.dataset.outcomes import Outcomes
from edcli.ingest.formula import Formula, cell_formulas
from edcli.numerics.arrays import Array, by_action
from edcli.spelling import LevelRule
from edcli.tables.blocks import ColumnNeeds
from edcli.tables.cells import Cells
from edcli.tables.table import ColumnNames


class GainReader:
    def __init__(self, menu: Menu, names: ColumnNames, level_rule: LevelRule) -> None:
        self._menu = menu
        self._cells = [cell_formulas(costs.as_matrix(), costs, names, level_rule) for costs in menu.costs]
        self.needs = ColumnNeeds().union(*(formula.needs for cells in self._cells for formula in cells))

    def read(self, cells: Cells, outcomes: Mapping[str, Array], weight: Array) -> Outcomes:
        """`outcomes` has the value, or the label as 1 or 0, for each expression."""
        by_each = [
            _read_action(cells, costs, formulas, outcomes[costs.outcome])
            for costs, formulas in zip(self._menu.costs, self._cells, strict=True)
        ]
        event, idle_costs, acting_cost = (by_action(arrays) for arrays in zip(*by_each, strict=True))
        gain = idle_costs - acting_cost
        # Not acting forgoes the highest value. The form "label" counts only the errors.
        idle_cost = np.maximum(gain[0], 0) if self._menu.first.form == "label" else idle_costs.max(axis=0)
        return Outcomes(gain, weight, idle_cost, event, acting_cost if self._menu.prices_acting else None)


def _read_action(cells: Cells, costs: Costs, formulas: CostMatrix[Formula], outcome: Array) -> tuple[Array, ...]:
    """The event, the cost of not acting, and the cost of acting."""
    event = outcome > 0
    # A cell of the matrix may be blank on the rows to which it does not apply.
    applies = CostMatrix(tp=event, fp=~event, fn=event, tn=~event)
    paid = formulas.map_with(applies, lambda formula, needed: formula.finite_values(cells, needed))
    if costs.form == "cost":
        fault_negative(cells, paid.fn, "--cost")
    idle_cost = np.where(event, paid.fn, paid.tn) + (outcome if costs.form == "value" else 0)
    return event, idle_cost, np.where(event, paid.tp, paid.fp) if costs.spend_depends_on_event else paid.tp


def fault_negative(cells: Cells, values: Array, flag: str) -> None:
    cells.fault(values < 0, lambda row: f"{flag} is {values[row]:g}, and it cannot be negative", spares_left_out=True)
