"""An expression tied to a table's columns."""

import math
import re
from collections.abc import Mapping
from functools import cache

import numpy as np

from edcli.costs.expression import column_text
from edcli.costs.fixed import CellValue
from edcli.costs.forms import Costs
from edcli.costs.matrix import LARGEST_COST, CostMatrix
from edcli.costs.parser import parse
from edcli.errors import DataError, UsageError
from edcli.numerics.arrays import Array
from edcli.spelling import LevelRule, level_key
from edcli.tables.blocks import ColumnNeeds
from edcli.tables.cells import Cells
from edcli.tables.table import ColumnNames
from edcli.words import quoted

_PLAIN_NUMBER = re.compile(r"\s*[-+]?[\d.]+\s*")
# Text with none of these that does not parse is taken for a mistyped name.
_ARITHMETIC = re.compile(r"[*+^<>=`]")


def is_usable_money(values: Array) -> Array:
    """The mask of those that are neither missing nor too large to work with."""
    return np.asarray(np.abs(values) < LARGEST_COST)


def spelled_out(text: str, flag: str, table: ColumnNames) -> str:
    """What the user typed, with the table's own column names. A column's whole name is that column."""
    is_number = _PLAIN_NUMBER.fullmatch(text)
    # Loosely, `a-b` would name the column `ab`. So text that could be arithmetic is first tried as such.
    could_be_arithmetic = "-" in text or "." in text
    if not is_number and (column := table.get(text, loosely=not could_be_arithmetic)) is not None:
        return column_text(column)
    try:
        expression = parse(text, flag)
    except UsageError:
        if (column := table.get(text)) is None:
            raise
        return column_text(column)
    if not is_number and not all(map(table.get, expression.columns)) and (column := table.get(text)):
        return column_text(column)
    if expression.constant is not None and not math.isfinite(expression.constant):
        raise UsageError(f"{flag} {text}: that is not a finite number.")
    try:
        return expression.renamed(lambda name: table.find(name, flag))
    except DataError as error:
        if not expression.has_equality:
            raise
        raise DataError(f"{error} In a comparison, text needs quotes, as in region == 'north'.") from None


def column_or_expression(text: str, flag: str, names: ColumnNames) -> str:
    """A column's whole name comes first, even if it reads as a number or as arithmetic, as `2025` does."""
    try:
        is_expression = bool(parse(text, flag).columns)
    except UsageError:
        is_expression = bool(_ARITHMETIC.search(text))
    return spelled_out(text, flag, names) if is_expression else column_text(names.find(text, flag))


class Formula:
    def __init__(
        self,
        text: str,
        flag: str,
        table: ColumnNames,
        level_rule: LevelRule = level_key,
        stand_ins: Mapping[str, CellValue] | None = None,
    ) -> None:
        """`stand_ins` are the values of columns that the table need not have."""
        self._expression, self._flag, self._level_rule = parse(text, flag), flag, level_rule
        self._stand_ins = {name: value for name, value in (stand_ins or {}).items() if table.get(name) is None}
        names = [name for name in self._expression.columns if name not in self._stand_ins]
        self._columns = {name: table.find(name, flag) for name in names}
        texts = {column for name, column in self._columns.items() if name in self._expression.text_columns}
        self.needs = ColumnNeeds.of(numbers=set(self._columns.values()) - texts, texts=texts)

    def values(self, cells: Cells, blank: float | None = None) -> Array:
        """Shape (rows,), with NaN where a number is missing, unless `blank` takes its place."""

        def numbers(name: str) -> Array:
            if name in self._stand_ins:
                return np.array(self._stand_ins[name], np.float64)
            values = cells.numbers(self._columns[name])
            return values if blank is None else np.where(np.isnan(values), blank, values)

        @cache  # A list after `in` asks for its column once for each item.
        def texts(name: str, level_rule: LevelRule) -> Array:
            if name in self._stand_ins:
                return np.array(level_rule(str(self._stand_ins[name])))
            distinct = cells.texts(self._columns[name])
            return distinct.by_row(map(level_rule, distinct.texts), object)

        return np.broadcast_to(self._expression.evaluate(numbers, texts, self._level_rule), cells.rows)

    def finite_values(self, cells: Cells, needed: Array | bool = True, advice: str = "") -> Array:
        """Any other value becomes 0, and is a fault on the rows where it is `needed`."""
        values = self.values(cells)
        if not self._columns:
            return values
        is_bad = ~is_usable_money(values)

        def reason(row: int) -> str:
            blank = [name for name in sorted(self.needs.numbers) if np.isnan(cells.numbers(name)[row])]
            cause = f": column {quoted(blank[0])} has no value{advice}" if blank else ""
            return f"{self._flag} {quoted(self._expression.text)} is not a finite number{cause}"

        cells.fault(is_bad & needed, reason, spares_left_out=True)
        return np.where(is_bad, 0.0, values)


def cell_formulas(
    cells: CostMatrix[str],
    costs: Costs,
    table: ColumnNames,
    level_rule: LevelRule,
    stand_ins: Mapping[str, CellValue] | None = None,
) -> CostMatrix[Formula]:
    """For some cells of these costs."""
    return cells.map_with(costs.cell_flags(), lambda text, flag: Formula(text, flag, table, level_rule, stand_ins))
