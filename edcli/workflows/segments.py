"""Reading which segment of --by each row is in, and which period of the model's --time."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from edcli.assess.segmentation import MANY_VALUES, MISSING_LABEL, Segmentation, by_level, by_quantity, by_truth
from edcli.costs.parser import parse
from edcli.dataset.features import Feature
from edcli.errors import DataError
from edcli.findings import Finding, Numbering, Premise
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
        self._numbering = Numbering()
        self.labels: list[str] = []
        self.are_too_many = Premise(False, must_be_told=True)
        # The part in which they become too many has to know where. It gets each earlier level's key and label.
        self.earlier = Premise[tuple[tuple[str, str], ...]]((), must_be_told=True)

    @property
    def of_merged(self) -> list[int]:
        return self._numbering.of_merged

    def number(self, text: str) -> int:
        if not self.labels:
            for key, label in self.earlier.value:
                self._number(key, label)
        key = level_key(text)
        return self._number(key, text.strip() if key else MISSING_LABEL)

    def _number(self, key: str, label: str) -> int:
        if key not in self._numbering.by_key:
            if len(self.labels) == _MOST_SEGMENTS:
                self.are_too_many.value = True
                return 0
            self.labels.append(label)
        return self._numbering.number(key)

    def foresee(self, later: Self) -> None:
        keys = self._numbering.by_key
        will_be_too_many = later.are_too_many.value or len(keys | later._numbering.by_key) > _MOST_SEGMENTS
        if will_be_too_many and not self.are_too_many.value:
            self.earlier.value = tuple(zip(keys, self.labels, strict=True))

    def merge(self, later: Self) -> None:
        self._numbering.of_merged = list(map(self._number, later._numbering.by_key, later.labels))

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
        self.findings: list[Finding] = [
            *self._quantities.findings,
            self._levels.are_too_many,
            self._levels.earlier,
            self._levels,
        ]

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
