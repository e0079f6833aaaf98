"""Reading each row's gain and weight under the stated costs."""

from dataclasses import replace

import numpy as np

from edcli.costs.forms import Costs
from edcli.costs.matrix import CostMatrix
from edcli.dataset.outcomes import Outcomes
from edcli.ingest.absent_levels import LevelWatch
from edcli.ingest.formula import Formula
from edcli.ingest.label_reader import LabelReader
from edcli.ingest.late_outcomes import LateOutcomes, OutcomeJoin, names_with_outcomes
from edcli.ingest.value_reader import ValueReader
from edcli.log import Log
from edcli.numerics.arrays import Array
from edcli.spelling import LevelRule
from edcli.tables.cells import Cells
from edcli.tables.table import Table
from edcli.words import quoted

_MISSING_ADVICE = "Use --missing-outcome zero if that means 0 or no, or --missing-outcome drop to leave such rows out"


class OutcomeReader:
    """Let it read a block first, since it may join columns to it."""

    def __init__(
        self,
        costs: Costs,
        table: Table,
        level_rule: LevelRule,
        late: LateOutcomes | None = None,
        checks_levels: bool = False,
    ) -> None:
        self._costs, names = costs, names_with_outcomes(table, late)
        outcome_flag = "--value" if costs.form == "value" else "--label"
        self._outcome_columns = [names.find(name, outcome_flag) for name in costs.outcome_columns]
        self._outcome: ValueReader | LabelReader
        if costs.form == "value":
            self._outcome = ValueReader(costs.outcome, names, level_rule)
        else:
            self._outcome = LabelReader(costs, self._outcome_columns[0])
        self._cells = costs.as_matrix().map_with(
            costs.cell_flags(), lambda text, flag: Formula(text, flag, names, level_rule)
        )
        self._weight = Formula(costs.weight or "1", "--weight", names, level_rule)
        needs = self._outcome.needs.union(self._weight.needs, *(formula.needs for formula in self._cells))
        self._levels = LevelWatch(costs.expressions() if checks_levels else (), names)
        self._join = OutcomeJoin(late, table, needs, self._outcome_columns) if late else None
        self.needs = self._join.needs if self._join else needs
        self._missing_rows = 0

    @property
    def costs_with_labels(self) -> Costs:
        """The costs, with the two labels as this table spells them."""
        if isinstance(self._outcome, ValueReader):
            return self._costs
        return replace(self._costs, positive=self._outcome.positive, negative=self._outcome.negative)

    @property
    def dropped_rows(self) -> int:
        return self._missing_rows if self._costs.missing_outcome == "drop" else 0

    def read(self, cells: Cells) -> Outcomes:
        form, outcome = self._costs.form, self._read_outcome(cells)
        event = outcome > 0
        self._levels.look(cells)
        # A cell of the matrix may be blank on the rows to which it does not apply.
        applies = CostMatrix(tp=event, fp=~event, fn=event, tn=~event)
        costs = self._cells.map_with(applies, lambda formula, needed: formula.finite_values(cells, needed))
        idle_cost = np.where(event, costs.fn, costs.tn) + (outcome if form == "value" else 0)
        acting_cost = np.where(event, costs.tp, costs.fp) if self._costs.spend_depends_on_event else costs.tp
        gain = idle_cost - acting_cost
        if form == "cost":
            _fault_negative(cells, costs.fn, "--cost")
        if form == "label":  # Its totals count only the errors.
            idle_cost = np.maximum(gain, 0)
        weight = self._weight.finite_values(cells)
        _fault_negative(cells, weight, "--weight")
        return Outcomes(gain, weight, idle_cost, event, acting_cost if self._costs.prices_acting else None)

    def _read_outcome(self, cells: Cells) -> Array:
        """The value, or the label as 1 or 0. A row with no match is one whose late cells are blank."""
        join, reader, policy = self._join, self._outcome, self._costs.missing_outcome
        is_unmatched = join.add_columns(cells) if join else np.zeros(cells.rows, bool)
        outcome = reader.read(cells)
        is_unknown = np.isnan(outcome) | is_unmatched
        if not is_unknown.any():
            return outcome
        is_missing = is_unknown & ~cells.faulty_so_far()
        self._missing_rows += int(is_missing.sum())

        def why_missing(row: int) -> str:
            if join and is_unmatched[row]:
                return join.why_unmatched(cells, row)
            column = reader.blank_column(cells, row) if isinstance(reader, ValueReader) else self._outcome_columns[0]
            return f"column {cells.quoted_name(column)} has no value"

        if policy == "error":
            cells.fault(is_missing, lambda row: f"{why_missing(row)}. {_MISSING_ADVICE}")
        elif policy == "drop":
            cells.leave_out(is_missing)
        elif isinstance(reader, ValueReader):
            outcome = np.where(is_missing, reader.with_blanks_as_zero(cells, is_missing), outcome)
            is_unknown &= ~is_missing
        return np.where(is_unknown, 0.0, outcome)

    def report(self, log: Log) -> None:
        if self._join:
            self._join.report(log, unmatched_are_zero=self._costs.missing_outcome == "zero")
        self._levels.report(log)
        if self._missing_rows and self._costs.missing_outcome != "error":
            fate = "are left out" if self._costs.missing_outcome == "drop" else "count as 0"
            columns = " or ".join(map(quoted, self._outcome_columns))
            log.note(f"Rows with no {columns} {fate}: {self._missing_rows:,}.")


def _fault_negative(cells: Cells, values: Array, flag: str) -> None:
    cells.fault(values < 0, lambda row: f"{flag} is {values[row]:g}, and it cannot be negative", spares_left_out=True)
