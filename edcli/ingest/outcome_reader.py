"""Reading each row's gain and weight under the stated costs."""

from dataclasses import replace

import numpy as np

from edcli.costs.forms import Costs
from edcli.costs.matrix import CostMatrix
from edcli.dataset.outcomes import Outcomes
from edcli.ingest.formula import Formula
from edcli.ingest.label_reader import LabelReader
from edcli.log import Log
from edcli.numerics.arrays import Array
from edcli.spelling import LevelRule
from edcli.tables.blocks import ColumnNeeds
from edcli.tables.cells import Cells
from edcli.tables.table import Table
from edcli.words import quoted

_MISSING_ADVICE = "Use --missing-outcome zero if that means 0 or no, or --missing-outcome drop to leave such rows out"


class OutcomeReader:
    def __init__(self, costs: Costs, table: Table, level_rule: LevelRule) -> None:
        self._costs = costs
        is_value = costs.form == "value"
        self._column = table.find(costs.outcome, "--value" if is_value else "--label")
        self._labels = None if is_value else LabelReader(costs, self._column)
        self._cells = costs.as_matrix().map_with(
            costs.cell_flags(), lambda text, flag: Formula(text, flag, table, level_rule)
        )
        self._weight = Formula(costs.weight or "1", "--weight", table, level_rule)
        outcome_needs = ColumnNeeds.of(numbers=[self._column]) if is_value else ColumnNeeds.of(texts=[self._column])
        self.needs = outcome_needs.union(self._weight.needs, *(formula.needs for formula in self._cells))
        self._missing_rows = 0

    @property
    def costs_with_labels(self) -> Costs:
        """The costs, with the two labels as this table spells them."""
        if self._labels is None:
            return self._costs
        return replace(self._costs, positive=self._labels.positive, negative=self._labels.negative)

    def read(self, cells: Cells) -> Outcomes:
        form, outcome = self._costs.form, self._read_outcome(cells)
        event = outcome > 0
        # A cell of the matrix may be blank on the rows to which it does not apply.
        applies = CostMatrix(tp=event, fp=~event, fn=event, tn=~event)
        costs = self._cells.map_with(applies, lambda formula, needed: formula.finite_values(cells, needed))
        idle_cost = np.where(event, costs.fn, costs.tn) + (outcome if form == "value" else 0)
        gain = idle_cost - np.where(event, costs.tp, costs.fp)
        if form == "cost":
            _fault_negative(cells, costs.fn, "--cost")
        if form == "label":  # Its totals count only the errors.
            idle_cost = np.maximum(gain, 0)
        weight = self._weight.finite_values(cells)
        _fault_negative(cells, weight, "--weight")
        return Outcomes(gain, weight, idle_cost, event)

    def _read_outcome(self, cells: Cells) -> Array:
        """The value, or the label as 1 or 0. A missing one becomes 0."""
        outcome = self._labels.read(cells) if self._labels else cells.numbers(self._column)
        is_missing = np.isnan(outcome) & ~cells.faulty_so_far()
        self._missing_rows += int(is_missing.sum())
        if self._costs.missing_outcome == "error":
            cells.fault(is_missing, lambda _: f"column {quoted(self._column)} has no value. {_MISSING_ADVICE}")
        elif self._costs.missing_outcome == "drop":
            cells.leave_out(is_missing)
        return np.nan_to_num(outcome)

    def report(self, log: Log) -> None:
        if self._missing_rows and self._costs.missing_outcome != "error":
            fate = "are left out" if self._costs.missing_outcome == "drop" else "count as 0"
            log.note(f"Rows with no {quoted(self._column)} {fate}: {self._missing_rows:,}.")


def _fault_negative(cells: Cells, values: Array, flag: str) -> None:
    cells.fault(values < 0, lambda row: f"{flag} is {values[row]:g}, and it cannot be negative", spares_left_out=True)
