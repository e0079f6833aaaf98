"""Reading what acting on each row brought in."""

import numpy as np

from edcli.costs.parser import parse
from edcli.ingest.formula import Formula, is_usable_money
from edcli.numerics.arrays import Array
from edcli.spelling import LevelRule, level_key
from edcli.tables.cells import Cells, any_of
from edcli.tables.table import ColumnNames
from edcli.words import quoted


class ValueReader:
    def __init__(self, text: str, names: ColumnNames, level_rule: LevelRule) -> None:
        self._text, self._formula = text, Formula(text, "--value", names, level_rule)
        self.needs = self._formula.needs
        # A text that is compared with a missing one is meant to have gaps.
        may_be_blank = {names.get(name) for name, level in parse(text).compared_levels if not level_key(level)}
        self._filled_texts = self.needs.texts - may_be_blank

    def read(self, cells: Cells) -> Array:
        """Shape (rows,), with NaN where it is missing or faulty."""
        value = self._formula.values(cells)
        is_bad = ~is_usable_money(value)
        if not (is_bad.any() or self._filled_texts):
            return value
        self._fault(cells, is_bad & ~any_of((self._blanks(cells, name) for name in self.needs.numbers), cells.rows))
        lacks_text = any_of((self._blanks(cells, name) for name in self._filled_texts), cells.rows)
        return np.where(is_bad | lacks_text, np.nan, value)

    def with_blanks_as_zero(self, cells: Cells, rows: Array) -> Array:
        """For the rows of a mask. So `gift + pledge` keeps the gift of a row with no pledge."""
        value = self._formula.values(cells, blank=0.0)
        is_bad = ~is_usable_money(value)
        self._fault(cells, is_bad & rows)
        return np.where(is_bad, 0.0, value)

    def blank_column(self, cells: Cells, row: int) -> str:
        return min(name for name in self.needs.numbers | self._filled_texts if self._blanks(cells, name)[row])

    def _blanks(self, cells: Cells, name: str) -> Array:
        if name in self.needs.numbers:
            return np.asarray(np.isnan(cells.numbers(name)))
        distinct = cells.texts(name)
        return distinct.by_row((not level_key(text) for text in distinct.texts), bool)

    def _fault(self, cells: Cells, mask: Array) -> None:
        cells.fault(mask, lambda _: f"--value {quoted(self._text)} is not a finite number", spares_left_out=True)
