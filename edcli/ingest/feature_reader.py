"""Reading a fitted model's features from another table."""

from collections import Counter

import numpy as np

from edcli.dataset.date_parts import part_codes
from edcli.dataset.features import UNSEEN, Feature
from edcli.findings import Finding, First, Total
from edcli.log import Log
from edcli.numerics.arrays import Array
from edcli.spelling import LevelRule
from edcli.tables.blocks import ColumnNeeds
from edcli.tables.cells import Cells
from edcli.tables.table import Table
from edcli.words import counted, quoted

_LISTED_COLUMNS = 5


class FeatureReader:
    def __init__(self, features: tuple[Feature, ...], table: Table, level_rule: LevelRule) -> None:
        self._features, self._level_rule = features, level_rule
        self._columns = [table.find(feature.name, "the model") for feature in features]
        self._codes = [feature.codes_by_key(level_rule) for feature in features]
        numbers = {column for column, feature in zip(self._columns, features, strict=True) if feature.kind == "number"}
        self.needs = ColumnNeeds.of(numbers=numbers, texts=set(self._columns) - numbers)
        named = zip(self._columns, features, strict=True)
        self.categories = {column for column, feature in named if feature.kind == "category" and not feature.date_part}
        self._unseen_cells, self._unseen_example = Total(Counter[str]()), First[str]()
        self.findings: list[Finding] = [self._unseen_cells, self._unseen_example]

    def read(self, cells: Cells) -> Array:
        """The matrix, of shape (features, rows)."""
        matrix, dates = np.empty((len(self._features), cells.rows), np.float32), {}
        for values, feature, column, codes in zip(matrix, self._features, self._columns, self._codes, strict=True):
            if feature.kind == "number":
                numbers = cells.numbers(column, may_be_open_ended=True)
                values[:] = numbers - feature.offset if feature.offset else numbers
            elif feature.kind == "date":
                values[:] = dates[column] = cells.dates(column, feature.date_order)
            elif feature.date_part:
                values[:] = part_codes(dates[column], feature.date_part)
            else:
                values[:] = self._read_category(cells, column, codes)
        return matrix

    def _read_category(self, cells: Cells, column: str, codes: dict[str, float]) -> Array:
        distinct = cells.texts(column)
        code_of_text = [codes.get(self._level_rule(text), UNSEEN) for text in distinct.texts]
        values = distinct.by_row(code_of_text)
        if UNSEEN in code_of_text:
            self._unseen_cells.value[column] += int(np.count_nonzero(values == UNSEEN))
            first_unseen = distinct.texts[code_of_text.index(UNSEEN)]
            self._unseen_example.offer(f"{quoted(first_unseen)} in {quoted(column)}")
        return values

    def report(self, log: Log) -> None:
        if unseen := self._unseen_cells.value:
            commonest = unseen.most_common(_LISTED_COLUMNS)
            where = ", ".join(f"{count:,} in {quoted(column)}" for column, count in commonest)
            log.note(
                f"{counted(unseen.total(), 'cell')} held categories unseen in training ({where}), "
                f"such as {self._unseen_example.value}. They count as rare ones."
            )
