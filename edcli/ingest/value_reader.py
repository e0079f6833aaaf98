"""Reading what acting on each row brought in."""

import numpy as np

from edcli.ingest.formula import LARGEST_COST, Formula
from edcli.numerics.arrays import Array
from edcli.spelling import LevelRule
from edcli.tables.cells import Cells, any_of
from edcli.tables.table import ColumnNames
from edcli.words import quoted


class ValueReader:
    def __init__(self, text: str, names: ColumnNames, level_rule: LevelRule) -> None:
        self._text, self._formula = text, Formula(text, "--value", names, level_rule)
        self.needs = self._formula.needs

    def read(self, cells: Cells) -> Array:
        """Shape (rows,), with NaN where it is missing or faulty."""
        value = self._formula.values(cells)
        if (is_bad := ~(np.abs(value) < LARGEST_COST)).any():
            has_blank = any_of((np.isnan(cells.numbers(name)) for name in self.needs.numbers), cells.rows)
            self._fault(cells, is_bad & ~has_blank)
            return np.where(is_bad, np.nan, value)
        return value

    def with_blanks_as_zero(self, cells: Cells, rows: Array) -> Array:
        """For the rows of a mask. So `gift + pledge` keeps the gift of a row with no pledge."""
        value = self._formula.values(cells, blank=0.0)
        is_bad = ~(np.abs(value) < LARGEST_COST)
        self._fault(cells, is_bad & rows)
        return np.where(is_bad, 0.0, value)

    def blank_column(self, cells: Cells, row: int) -> str:
        return min(name for name in self.needs.numbers if np.isnan(cells.numbers(name)[row]))

    def _fault(self, cells: Cells, mask: Array) -> None:
        cells.fault(mask, lambda _: f"--value {quoted(self._text)} is not a finite number", spares_left_out=True)
