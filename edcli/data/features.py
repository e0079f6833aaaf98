"""Features, and reading them from cells into a matrix.

The matrix is float32, with a row for each feature and a column for each data row. A date is days since 1970,
a category is a code, and NaN is a missing value.
"""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from edcli.choices import DateOrder
from edcli.data.cells import Cells, distinct
from edcli.data.kinds import Kind
from edcli.data.spelling import YES_NO, level
from edcli.data.table import Table
from edcli.log import Log, counted, quoted
from edcli.numerics.arrays import Array

MISSING, UNSEEN, FIRST_LEVEL = 0, 1, 2


@dataclass(frozen=True)
class Feature:
    name: str
    kind: Kind
    levels: tuple[str, ...] = ()
    date_order: DateOrder | None = None  # Only where the training file's dates needed one.

    @property
    def code_count(self) -> int:
        return FIRST_LEVEL + len(self.levels)


def codes(values: Array) -> Array:
    """A category's row of the matrix as whole numbers, with MISSING for NaN."""
    return np.asarray(np.fmax(values, MISSING).astype(np.intp))


class FeatureReader:
    """Reads a stored model's features from another table."""

    def __init__(self, features: tuple[Feature, ...], table: Table) -> None:
        self._features = features
        self._columns = [table.find(feature.name, "the model") for feature in features]
        self._codes = [_code_book(feature) for feature in features]
        self._unseen: Counter[str] = Counter()
        self._example = ""
        self.numbers = {name for name, f in zip(self._columns, features, strict=True) if f.kind == "number"}
        self.texts = set(self._columns) - self.numbers

    def read(self, cells: Cells) -> Array:
        matrix = np.empty((len(self._features), cells.rows), np.float32)
        for row, feature, name, book in zip(matrix, self._features, self._columns, self._codes, strict=True):
            if feature.kind == "number":
                row[:] = cells.numbers(name)
            elif feature.kind == "date":
                row[:] = cells.dates(name, feature.date_order)
            else:
                texts, position = distinct(cells.columns[name])
                known = np.array([book.get(level(text), UNSEEN) for text in texts])
                row[:] = known[position]
                if unseen := int(np.count_nonzero(row == UNSEEN)):
                    self._unseen[name] += unseen
                    self._example = self._example or f"{quoted(texts[np.argmax(known == UNSEEN)])} in {quoted(name)}"
        return matrix

    def report(self, log: Log) -> None:
        if self._unseen:
            where = ", ".join(f"{count:,} in {quoted(name)}" for name, count in self._unseen.most_common(5))
            log.note(
                f"{counted(self._unseen.total(), 'cell')} held categories unseen in training ({where}), "
                f"such as {self._example}. They count as rare ones."
            )


def _code_book(feature: Feature) -> dict[str, float]:
    book: dict[str, float] = {level(text): code for code, text in enumerate(feature.levels, FIRST_LEVEL)}
    # Spreadsheets and databases respell a yes-or-no column.
    for yes, no in YES_NO:
        if set(book) == {yes, no}:
            return {"": np.nan} | {pair[0]: book[yes] for pair in YES_NO} | {pair[1]: book[no] for pair in YES_NO}
    return book | {"": np.nan}
