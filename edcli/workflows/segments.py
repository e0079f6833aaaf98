"""Reading which segment of --by each row is in, and which period of the model's --time."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from edcli.assess.segmentation import MANY_VALUES, MISSING_LABEL, Segmentation, by_level, by_quantity, by_truth
from edcli.costs.parser import parse
from edcli.dataset.features import Feature
from edcli.errors import DataError
from edcli.findings import Finding, Premise
from edcli.ingest.formula import Formula, column_or_expression
from edcli.ingest.quantities import QuantityReader
from edcli.model.model import FittedModel
from edcli.numerics.arrays import Array, constant_rows
from edcli.spelling import level_key
from edcli.tables.blocks import ColumnNeeds
from edcli.tables.cells import Cells
from edcli.tables.table import Table
from edcli.words import quoted

_MOST_SEGMENTS = 200


@dataclass(frozen=True, eq=False)
class SegmentKeys:
    """The arrays have shape (rows,). Which of the two parts the rows is only known once all have been read."""

    level: Array
    quantity: Array

    def take(self, mask: Array) -> "SegmentKeys":
        return SegmentKeys(self.level[mask], self.quantity[mask])


class _Levels:
    """A column's values, numbered as they come, until there are too many."""

    def __init__(self, column: str, quantities: QuantityReader) -> None:
        self._column, self._quantities = column, quantities
        self.labels: list[str] = []
        self._numbers_by_key: dict[str, int] = {}
        self.are_too_many = Premise(False)
        self.of_merged: list[int] = []  # As in `Numbering`.

    def number(self, text: str) -> int:
        key = level_key(text)
        return self._number(key, text.strip() if key else MISSING_LABEL)

    def _number(self, key: str, label: str) -> int:
        if key not in self._numbers_by_key and len(self.labels) < _MOST_SEGMENTS:
            self._numbers_by_key[key] = len(self.labels)
            self.labels.append(label)
        self.are_too_many.value |= key not in self._numbers_by_key
        return self._numbers_by_key.get(key, 0)

    def merge(self, later: Self) -> None:
        self.of_merged = list(map(self._number, later._numbers_by_key, later.labels))
        self.check_can_be_cut()

    def check_can_be_cut(self) -> None:
        if self.are_too_many.value and self._quantities.kind == "category":
            raise DataError(
                f"--by {quoted(self._column)}: it has more than the limit of {_MOST_SEGMENTS} values, and holds "
                "neither plain numbers nor dates to cut into bands. Choose a coarser column."
            )


class ColumnSegments:
    """Each value is a segment while there are few enough. A number or a date with many also gets bands."""

    def __init__(self, column: str, feature: Feature | None) -> None:
        self.text, self.needs = column, ColumnNeeds.of(texts=[column])
        self._quantities = QuantityReader(column, feature)
        self._levels = _Levels(column, self._quantities)
        # The levels come last, since merging them goes by the others.
        self.findings: list[Finding] = [*self._quantities.findings, self._levels.are_too_many, self._levels]

    @property
    def _has_too_many(self) -> bool:
        return self._levels.are_too_many.value

    def read(self, cells: Cells) -> SegmentKeys:
        level = constant_rows(0, cells.rows)
        if not self._has_too_many:
            distinct = cells.texts(self.text)
            level = distinct.by_row(map(self._levels.number, distinct.texts), int)
            quantity = self._quantities.read(cells)
            if not self._has_too_many:
                return SegmentKeys(level, quantity)
        self._levels.check_can_be_cut()
        return SegmentKeys(level, self._quantities.read_strictly(cells))

    def renumbered(self, keys: SegmentKeys) -> SegmentKeys:
        """Of the copy whose findings were last merged."""
        if self._has_too_many:  # The levels are of no more use.
            return keys
        return SegmentKeys(np.array(self._levels.of_merged, int)[keys.level], keys.quantity)

    def levels(self) -> Segmentation | None:
        return None if self._has_too_many else by_level(self._levels.labels)

    def bands(self, quantities: Array) -> Segmentation | None:
        kind, are_all_read = self._quantities.kind, not self._quantities.unreadable_rows.value
        has_many = len(self._levels.labels) > MANY_VALUES and kind != "category"
        return by_quantity(quantities, kind == "date") if self._has_too_many or (has_many and are_all_read) else None


class ExpressionSegments:
    def __init__(self, text: str, table: Table) -> None:
        self.text, self._formula = text, Formula(text, "--by", table)
        self.needs = self._formula.needs
        self.findings: list[Finding] = []

    def read(self, cells: Cells) -> SegmentKeys:
        values = self._formula.values(cells)
        return SegmentKeys(constant_rows(0, cells.rows), np.where(np.isfinite(values), values, np.nan))

    def renumbered(self, keys: SegmentKeys) -> SegmentKeys:
        return keys

    def levels(self) -> None:
        return None

    def bands(self, quantities: Array) -> Segmentation:
        return by_truth() if parse(self.text).is_condition else by_quantity(quantities, are_dates=False)


SegmentReader = ColumnSegments | ExpressionSegments


def segment_reader(typed: str, model: FittedModel, table: Table) -> SegmentReader:
    expression = parse(column_or_expression(typed, "--by", table), "--by")
    if expression.root.kind != "column":
        return ExpressionSegments(expression.text, table)
    return ColumnSegments(expression.root.value, _feature_in(expression.root.value, model, table))


class PeriodReader:
    """The column is not needed to decide, so a row whose time cannot be read only has no period."""

    def __init__(self, column: str, model: FittedModel, table: Table) -> None:
        self.column, self.needs = column, ColumnNeeds.of(texts=[column])
        trained = model.provenance.period if model.provenance else None
        self.quantities = QuantityReader(column, trained.column if trained else _feature_in(column, model, table))
        self.findings = self.quantities.findings


def _feature_in(column: str, model: FittedModel, table: Table) -> Feature | None:
    return next((feature for feature in model.columns if table.get(feature.name) == column), None)
