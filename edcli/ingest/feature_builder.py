"""Reading the chosen columns of a training file, and learning their levels as the rows go by."""

from collections.abc import Collection, Mapping

import numpy as np

from edcli.choices import DateOrder
from edcli.dataset.features import FIRST_LEVEL, UNSEEN, Feature
from edcli.dataset.store import FeatureStore, StoreBuilder
from edcli.ingest.columns import ChosenColumn
from edcli.ingest.kinds import guess_kind
from edcli.numerics.arrays import Array
from edcli.spelling import level_key
from edcli.tables.blocks import ColumnNeeds
from edcli.tables.cells import Cells

_MOST_LEVELS = 100_000


class FeatureBuilder:
    def __init__(self, columns: list[ChosenColumn]) -> None:
        self._columns = [_ColumnReader(column) for column in columns]
        self.needs = ColumnNeeds.of(
            numbers=(column.name for column in columns if column.kind == "number"),
            texts=(column.name for column in columns if column.kind != "number"),
        )
        self._store = StoreBuilder(len(columns))
        self._lowest, self._highest = np.full(len(columns), np.inf), np.full(len(columns), -np.inf)
        self._has_gaps = np.zeros(len(columns), bool)

    def read(self, cells: Cells) -> Array:
        """The matrix, of shape (columns, rows)."""
        matrix = np.empty((len(self._columns), cells.rows), np.float32)
        for values, column in zip(matrix, self._columns, strict=True):
            values[:] = column.read(cells)
        return matrix

    def keep(self, matrix: Array) -> None:
        """Add rows that have passed every check."""
        self._store.add(matrix)
        self._lowest = np.fmin(self._lowest, np.fmin.reduce(matrix, axis=1))
        self._highest = np.fmax(self._highest, np.fmax.reduce(matrix, axis=1))
        self._has_gaps |= np.isnan(matrix).any(axis=1)

    def useless_columns(self) -> dict[str, str]:
        """Those that tell no two rows apart, each with the reason."""
        useless = {}
        for column, low, high, has_gaps in zip(self._columns, self._lowest, self._highest, self._has_gaps, strict=True):
            if low > high:
                useless[column.name] = "empty"
            elif low == high and not has_gaps:
                useless[column.name] = "constant"
        return useless

    def finish(self, without: Collection[str], date_orders: Mapping[str, DateOrder]) -> FeatureStore:
        features = tuple(
            Feature(column.name, column.kind or "number", tuple(column.levels), date_orders.get(column.name))
            for column in self._columns
        )
        places = [place for place, feature in enumerate(features) if feature.name not in without]
        return self._store.finish(features).select(places)


class _ColumnReader:
    def __init__(self, column: ChosenColumn) -> None:
        self.name, self.kind = column.name, column.kind
        self.levels: list[str] = []
        self._codes_by_key: dict[str, float] = {"": np.nan}

    def read(self, cells: Cells) -> Array:
        self.kind = self.kind or guess_kind(cells.columns[self.name]).kind
        advice = f". If it is no {self.kind} column, use --categorical or --ignore"
        if self.kind is None:
            return np.full(cells.rows, np.nan)
        if self.kind == "number":
            return cells.numbers(self.name, advice)
        if self.kind == "date":
            return cells.dates(self.name, advice=advice)
        distinct = cells.texts(self.name)
        return distinct.by_row(map(self._code, distinct.texts))

    def _code(self, text: str) -> float:
        key = level_key(text)
        if key not in self._codes_by_key and len(self.levels) < _MOST_LEVELS:
            self._codes_by_key[key] = FIRST_LEVEL + len(self.levels)
            self.levels.append(text.strip())
        return self._codes_by_key.get(key, UNSEEN)
