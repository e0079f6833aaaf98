"""Reading a column as numbers or as dates, where it may be neither."""

from typing import NamedTuple

import numpy as np

from edcli.dataset.features import Feature, FeatureKind
from edcli.errors import DataError
from edcli.findings import Finding, Premise, Total
from edcli.numerics.arrays import Array
from edcli.tables.cells import Cells

_LEAST_READABLE_SHARE = 0.9


class _Trial(NamedTuple):
    values: Array
    is_unreadable: Array


class QuantityReader:
    """The kind is that of the model's feature or, with none, that of the first cells that are not blank."""

    def __init__(self, column: str, feature: Feature | None) -> None:
        self._column, self._date_order = column, feature.date_order if feature else None
        self._kind = Premise[FeatureKind | None](feature.kind if feature else None)
        self.unreadable_rows = Total(0)
        self.findings: list[Finding] = [self._kind, self.unreadable_rows]

    @property
    def kind(self) -> FeatureKind | None:
        return self._kind.value

    def read(self, cells: Cells) -> Array:
        """Shape (rows,), with NaN for a cell that is blank or cannot be read."""
        self._kind.value = self.kind or self._kind_of(cells)
        if self.kind is None or self.kind == "category":
            return np.full(cells.rows, np.nan)
        trial = self._try(cells, self.kind)
        self.unreadable_rows.value += int((trial.is_unreadable & ~cells.faulty_so_far()).sum())
        return trial.values

    def read_strictly(self, cells: Cells) -> Array:
        """Once the kind is known to be a number or a date. A cell that cannot be read is a fault."""
        return self._read_as(cells, self.kind)

    def _kind_of(self, cells: Cells) -> FeatureKind | None:
        kinds: tuple[FeatureKind, ...] = ("date", "number")
        for kind in kinds:
            trial = self._try(cells, kind)
            readable, unreadable = np.count_nonzero(~np.isnan(trial.values)), trial.is_unreadable.sum()
            if not readable + unreadable:
                return None
            if readable >= _LEAST_READABLE_SHARE * (readable + unreadable):
                return kind
        return "category"

    def _try(self, cells: Cells, kind: FeatureKind) -> _Trial:
        trial = cells.on_trial()
        try:
            return _Trial(self._read_as(trial, kind), trial.faulty_so_far())
        except DataError:  # Its decimal mark, or its order of day and month, is in doubt.
            return _Trial(np.full(cells.rows, np.nan), np.ones(cells.rows, bool))

    def _read_as(self, cells: Cells, kind: FeatureKind | None) -> Array:
        if kind == "date":
            return cells.dates(self._column, self._date_order)
        return cells.numbers(self._column, may_be_open_ended=True)
