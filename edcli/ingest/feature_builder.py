"""Reading the chosen columns of a training table into a store of features."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np

from edcli.choices import DateOrder
from edcli.dataset.date_parts import LEAST_DAYS, PART_LEVELS, part_codes
from edcli.dataset.features import Feature
from edcli.dataset.store import FeatureStore, StoreBuilder
from edcli.ingest.columns import ChosenColumn
from edcli.ingest.levels import MOST_SPELLINGS, LevelCounter
from edcli.log import Log
from edcli.numerics.arrays import Array
from edcli.tables.blocks import ColumnNeeds
from edcli.tables.cells import Cells
from edcli.words import quoted


class FoundFeatures(NamedTuple):
    features: tuple[Feature, ...]  # One for each row of the matrix that was read.
    kept: list[int]  # The places of the columns, and then of the parts of their dates that might be of use.
    codes_by_key: dict[int, dict[str, int]]  # By the place of each category.
    useless: dict[str, str]  # The columns that tell no two rows apart, each with the reason.


class FeatureBuilder:
    def __init__(self, columns: Sequence[ChosenColumn]) -> None:
        self._columns = columns
        self.needs = ColumnNeeds.of(
            numbers=(column.name for column in columns if column.kind == "number"),
            texts=(column.name for column in columns if column.kind in ("category", "date")),
        )
        self._levels = {place: LevelCounter() for place, column in enumerate(columns) if column.kind == "category"}
        self._parts = [
            (place, part) for place, column in enumerate(columns) if column.kind == "date" for part in PART_LEVELS
        ]
        self.width = len(columns) + len(self._parts)
        self._lowest, self._highest = np.full(self.width, np.inf), np.full(self.width, -np.inf)
        self._has_gaps = np.zeros(self.width, bool)

    def read(self, cells: Cells) -> Array:
        """The matrix, of shape (columns and parts of dates, rows)."""
        matrix, dates = np.empty((self.width, cells.rows), np.float32), {}
        for place, column in enumerate(self._columns):
            advice = f". If it is no {column.kind} column, use --categorical or --ignore"
            if column.kind == "number":
                numbers = cells.numbers(column.name, advice, may_be_open_ended=True)
                matrix[place] = numbers - column.offset if column.offset else numbers
            elif column.kind == "date":
                matrix[place] = dates[place] = cells.dates(column.name, advice=advice)
            elif column.kind == "category":
                matrix[place] = self._levels[place].passing_codes(cells.texts(column.name))
            else:
                matrix[place] = np.nan
        for values, (place, part) in zip(matrix[len(self._columns) :], self._parts, strict=True):
            values[:] = part_codes(dates[place], part)
        return matrix

    def watch(self, matrix: Array) -> None:
        """Take note of rows that have passed every check."""
        for place, levels in self._levels.items():
            levels.count(matrix[place])
        self._lowest = np.fmin(self._lowest, np.fmin.reduce(matrix, axis=1))
        self._highest = np.fmax(self._highest, np.fmax.reduce(matrix, axis=1))
        self._has_gaps |= np.isnan(matrix).any(axis=1)

    def merge(self, later: Self) -> None:
        for place, levels in self._levels.items():
            levels.merge(later._levels[place])
        self._lowest, self._highest = np.fmin(self._lowest, later._lowest), np.fmax(self._highest, later._highest)
        self._has_gaps |= later._has_gaps

    def store_of(self, matrices: StoreBuilder, found: FoundFeatures) -> FeatureStore:
        """From the matrices that this builder read."""
        final_codes = {place: self._levels[place].final_codes(codes) for place, codes in found.codes_by_key.items()}
        return matrices.finish(found.features).recoded(final_codes).select(found.kept)

    def finish(self, date_orders: Mapping[str, DateOrder], log: Log) -> FoundFeatures:
        """A useless column is kept only if it was asked for."""
        features, codes_by_key, useless = [], {}, {}
        for place, column in enumerate(self._columns):
            levels: tuple[str, ...] = ()
            if counter := self._levels.get(place):
                levels, codes_by_key[place] = counter.finish()
                if counter.has_overflowed:
                    log.warn(
                        f"Column {quoted(column.name)} has over {MOST_SPELLINGS:,} different values, and those that "
                        "come later count as rare. If it is an ID, use --ignore."
                    )
            date_order = date_orders.get(column.name) if column.kind == "date" else None
            features.append(Feature(column.name, column.kind or "number", levels, date_order, column.offset))
            has_one_value = len(levels) == 1 if counter else self._lowest[place] == self._highest[place]
            if self._lowest[place] > self._highest[place]:
                useless[column.name] = "empty"
            elif has_one_value and not self._has_gaps[place]:
                useless[column.name] = "constant"
        kept = [
            place for place, column in enumerate(self._columns) if column.is_asked_for or column.name not in useless
        ]
        spread = self._highest - self._lowest
        for place, part in self._parts:
            if spread[place] >= LEAST_DAYS[part] and spread[len(features)] > 0:
                kept.append(len(features))
            features.append(Feature(self._columns[place].name, "category", PART_LEVELS[part], date_part=part))
        return FoundFeatures(tuple(features), kept, codes_by_key, useless)
