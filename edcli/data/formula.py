"""An expression tied to a table's columns."""

import re

import numpy as np

from edcli.data.cells import Cells, distinct
from edcli.data.expression import column_text, parse
from edcli.data.spelling import level
from edcli.data.table import Table
from edcli.errors import UsageError
from edcli.numerics.arrays import Array


def spelled_out(text: str, flag: str, table: Table) -> str:
    """What the user typed, with the table's own column names. A column's whole name is that column."""
    is_number = re.fullmatch(r"\s*[-+]?[\d.]+\s*", text)
    if not is_number and (column := table.get(text, loosely=not re.search(r"[-.]", text))) is not None:
        return column_text(column)
    try:
        expression = parse(text, flag)
    except UsageError:
        if (column := table.get(text)) is None:
            raise
        return column_text(column)
    if not is_number and not all(map(table.get, expression.columns)) and (column := table.get(text)):
        return column_text(column)
    if expression.constant is not None and not np.isfinite(expression.constant):
        raise UsageError(f"{flag} {text}: that is not a finite number.")
    return expression.renamed(lambda name: table.find(name, flag))


class Formula:
    def __init__(self, text: str, flag: str, table: Table) -> None:
        self.expression, self.flag = parse(text, flag), flag
        self._names = {name: table.find(name, flag) for name in self.expression.columns}
        self.texts = {self._names[name] for name in self.expression.text_columns}
        self.numbers = set(self._names.values()) - self.texts

    def values(self, cells: Cells) -> Array:
        def levels(name: str) -> Array:
            texts, position = distinct(cells.columns[self._names[name]])
            return np.array([level(text) for text in texts], object)[position]

        values = self.expression.evaluate(lambda name: cells.numbers(self._names[name]), levels)
        return np.broadcast_to(values, cells.rows)
