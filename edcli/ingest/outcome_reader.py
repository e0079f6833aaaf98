"""Reading each row's outcome and weight, and what the stated costs make of them."""

import numpy as np

from edcli.costs.menu import Menu
from edcli.dataset.outcomes import Recorded
from edcli.findings import Finding, Total, findings_of
from edcli.ingest.absent_levels import LevelWatch
from edcli.ingest.arms import ArmFinder
from edcli.ingest.formula import Formula
from edcli.ingest.gain_reader import GainReader, fault_negative
from edcli.ingest.label_reader import LabelReader
from edcli.ingest.late_outcomes import LateOutcomes, OutcomeJoin, names_with_outcomes
from edcli.ingest.observation_reader import ObservationReader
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
        menu: Menu,
        table: Table,
        level_rule: LevelRule,
        late: LateOutcomes | None = None,
        is_training: bool = False,
    ) -> None:
        costs, names = menu.first, names_with_outcomes(table, late)
        self._missing_outcome = costs.missing_outcome
        outcome_flag = "--value" if costs.form == "value" else "--label"
        self._outcome_columns = [names.find(name, outcome_flag) for name in menu.outcome_columns]
        self._readers: dict[str, ValueReader | LabelReader]
        if costs.form == "value":
            self._readers = {text: ValueReader(text, names, level_rule) for text in menu.outcomes}
        else:
            self._readers = {costs.outcome: LabelReader(costs, self._outcome_columns[0])}
        self._money: GainReader | ObservationReader
        if menu.treatment:
            self._money = ObservationReader(menu, menu.treatment, names, level_rule, is_training)
        else:
            self._money = GainReader(menu, names, level_rule)
        self._weight = Formula(costs.weight or "1", "--weight", names, level_rule)
        needs = self._weight.needs.union(self._money.needs, *(reader.needs for reader in self._readers.values()))
        self._levels = LevelWatch(menu.expressions() if is_training else (), names)
        self._join = OutcomeJoin(late, table, needs, self._outcome_columns) if late else None
        self.needs = self._join.needs if self._join else needs
        self._missing_rows = Total(0)
        arms = self._money.arms if isinstance(self._money, ObservationReader) else None
        with_findings = [
            arms,
            *(reader for reader in self._readers.values() if isinstance(reader, LabelReader)),
            self._join,
        ]
        self.findings: list[Finding] = [self._missing_rows, self._levels, *findings_of(with_findings)]

    def with_labels(self, menu: Menu) -> Menu:
        """With the two labels as this table spells them."""
        reader = next(iter(self._readers.values()))
        return menu.with_labels(reader.positive, reader.negative) if isinstance(reader, LabelReader) else menu

    @property
    def arm_finder(self) -> ArmFinder:
        """Only in training, on an experiment."""
        assert isinstance(self._money, ObservationReader) and isinstance(self._money.arms, ArmFinder)
        return self._money.arms

    @property
    def dropped_rows(self) -> int:
        return self._missing_rows.value if self._missing_outcome == "drop" else 0

    def read(self, cells: Cells) -> Recorded:
        is_unmatched = self._join.add_columns(cells) if self._join else np.zeros(cells.rows, bool)
        if isinstance(self._money, GainReader):
            outcomes = self._read_outcomes(cells, is_unmatched, {})
            return self._money.read(cells, outcomes, self._read_weight(cells))
        given = self._money.arms.read(cells)
        outcomes = self._read_outcomes(cells, is_unmatched, self._money.rows_by_outcome(given))
        return self._money.read(cells, given, outcomes, self._read_weight(cells))

    def _read_weight(self, cells: Cells) -> Array:
        weight = self._weight.finite_values(cells)
        fault_negative(cells, weight, "--weight")
        return weight

    def _read_outcomes(self, cells: Cells, is_unmatched: Array, needed_rows: dict[str, Array]) -> dict[str, Array]:
        """For each expression, the value, or the label as 1 or 0. A row with no match is one whose cells are blank."""
        outcomes, lacks_any = {}, np.zeros(cells.rows, bool)
        for text, reader in self._readers.items():
            outcome = reader.read(cells)
            is_unknown = np.isnan(outcome) | is_unmatched
            if is_unknown.any():
                is_missing = is_unknown & needed_rows.get(text, True) & ~cells.faulty_so_far()
                outcome = np.where(is_unknown, self._stand_in(cells, reader, is_missing, is_unmatched), outcome)
                lacks_any |= is_missing
            outcomes[text] = outcome
        self._missing_rows.value += int(lacks_any.sum())
        self._levels.look(cells)
        return outcomes

    def _stand_in(
        self, cells: Cells, reader: ValueReader | LabelReader, is_missing: Array, is_unmatched: Array
    ) -> Array | float:
        """Deals with the missing outcomes as --missing-outcome says."""

        def why_missing(row: int) -> str:
            if self._join and is_unmatched[row]:
                return self._join.why_unmatched(cells, row)
            column = reader.blank_column(cells, row) if isinstance(reader, ValueReader) else self._outcome_columns[0]
            return f"column {cells.quoted_name(column)} has no value"

        if self._missing_outcome == "error":
            cells.fault(is_missing, lambda row: f"{why_missing(row)}. {_MISSING_ADVICE}")
        elif self._missing_outcome == "drop":
            cells.leave_out(is_missing)
        elif isinstance(reader, ValueReader):
            return np.where(is_missing, reader.with_blanks_as_zero(cells, is_missing), 0.0)
        return 0.0

    def report(self, log: Log) -> None:
        if self._join:
            self._join.report(log, unmatched_are_zero=self._missing_outcome == "zero")
        self._levels.report(log)
        if self._missing_rows.value and self._missing_outcome != "error":
            fate = "are left out" if self._missing_outcome == "drop" else "count as 0"
            columns = " or ".join(map(quoted, self._outcome_columns))
            log.note(f"Rows with no {columns} {fate}: {self._missing_rows.value:,}.")
