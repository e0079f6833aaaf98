"""One block's cells as numbers, dates or texts. A cell that cannot be read marks its row as faulty."""

from collections.abc import Callable, Iterable
from copy import copy
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import numpy as np
import polars as pl

from edcli.choices import DateOrder
from edcli.dataset.features import LARGEST_NUMBER
from edcli.log import Log
from edcli.numerics.arrays import Array
from edcli.tables.blocks import Block
from edcli.tables.column_text import ColumnReading, DistinctTexts
from edcli.tables.conventions import Conventions
from edcli.tables.date_column import read_date_column
from edcli.tables.decimal_marks import HAS_MARK
from edcli.tables.number_column import read_number_column
from edcli.tables.origin import Origin
from edcli.tables.typed_cells import as_numbers
from edcli.words import quoted


class Fault(NamedTuple):
    mask: Array  # (rows,)
    reason: Callable[[int], str]  # For one of those rows.
    spares_left_out: bool = False  # Then it does not count on a row that is left out.


class JoinedColumn(NamedTuple):
    """One of another table, in the forms that are needed, and read under that table's own conventions."""

    numbers: pl.Series | None
    texts: pl.Series | None
    first_texts: pl.Series | None


class Cells:
    """Readers take their columns from here and report what is wrong. The `Scan` that made it deals with those rows."""

    def __init__(self, block: Block, frame: pl.DataFrame, conventions: Conventions, origin: Origin) -> None:
        self.rows = len(block.lines)
        self.conventions, self.origin = conventions, origin
        self.columns = {column.name: column for column in frame}
        self.faults: list[Fault] = []
        self.is_left_out = np.zeros(self.rows, bool)
        self.block, self.lines = block, block.lines
        self._numbers: dict[str, Array] = {}
        self._open_ended: dict[str, Array] = {}
        self._first_joined_texts: dict[str, pl.Series] = {}
        self._joined_from: dict[str, str] = {}

    def on_trial(self) -> "Cells":
        """The same cells, for a reading whose faults and warnings are not to count."""
        trial = copy(self)
        trial.origin, trial.faults = replace(self.origin, log=Log()), []
        trial._numbers, trial._open_ended = dict(self._numbers), dict(self._open_ended)
        return trial

    def add_column(self, name: str, column: JoinedColumn, table_name: str) -> None:
        """It hides the block's own column of that name."""
        self._joined_from[name] = table_name
        if column.numbers is not None:
            self.columns[name], self._numbers[name] = column.numbers.alias(name), column.numbers.to_numpy()
        if column.texts is not None and column.first_texts is not None:
            self.columns[name], self._first_joined_texts[name] = column.texts.alias(name), column.first_texts

    def first_texts(self, name: str) -> pl.Series:
        """The column's cells in the first rows of its file."""
        return self._first_joined_texts[name] if name in self._first_joined_texts else self.conventions.first_rows[name]

    def fault(self, mask: Array, reason: Callable[[int], str], spares_left_out: bool = False) -> None:
        if mask.any():
            self.faults.append(Fault(mask, reason, spares_left_out))

    def faulty_so_far(self) -> Array:
        return any_of((fault.mask for fault in self.faults), self.rows)

    def leave_out(self, mask: Array) -> None:
        """Drop some rows, although nothing is wrong with them."""
        self.is_left_out |= mask

    def quoted_name(self, name: str) -> str:
        """With its file, if that is not the block's."""
        return quoted(name) + (f" of {self._joined_from[name]}" if name in self._joined_from else "")

    def quoted_cell(self, name: str, row: int) -> str:
        return quoted(str(self.columns[name][int(row)] or ""))

    def texts(self, name: str) -> DistinctTexts:
        return DistinctTexts.of(self.columns[name])

    def numbers(self, name: str, advice: str = "", may_be_open_ended: bool = False) -> Array:
        """Shape (rows,), with NaN for a missing or faulty cell. `advice` ends the message about a faulty one."""
        if name not in self._numbers:
            self._numbers[name] = self._without_huge(name, self._read_numbers(name, advice))
        if name in self._open_ended and not may_be_open_ended:
            self._fault_cells(name, self._open_ended[name], lambda _: "which is not an exact number")
        return self._numbers[name]

    def look_for_decimal_marks(self) -> None:
        written = [cells for name, cells in self.columns.items() if self._typed_numbers(name) is None]
        marks = self.conventions.decimal_marks.after_seeing(pl.DataFrame(written))
        self.conventions = replace(self.conventions, decimal_marks=marks)

    def dates(self, name: str, training_order: DateOrder | None = None, advice: str = "") -> Array:
        """Like `numbers`, in days since 1970."""
        reading = read_date_column(self.columns[name], self.lines, self.conventions, self.origin, training_order)
        return self._accept(name, reading, advice)

    def _typed_numbers(self, name: str) -> pl.Series | None:
        if self.columns[name].dtype == pl.Float64:
            return self.columns[name]
        typed = self.block.typed(name)
        return None if typed is None else as_numbers(typed)

    def _read_numbers(self, name: str, advice: str) -> Array:
        if (typed := self._typed_numbers(name)) is not None:
            return typed.to_numpy()
        cells = self.columns[name]
        if self.conventions.decimal_marks.of(name) is None and cells.str.contains(HAS_MARK).any():
            self.look_for_decimal_marks()
        reading = read_number_column(cells, self.lines, self.conventions, self.origin)
        if reading.is_open_ended is not None:
            self._open_ended[name] = reading.is_open_ended
        return self._accept(name, reading, advice)

    def _accept(self, name: str, reading: ColumnReading, advice: str) -> Array:
        self.conventions = reading.conventions
        self._fault_cells(name, reading.is_faulty, lambda row: reading.complaint(row) + advice)
        return reading.values

    def _without_huge(self, name: str, values: Array) -> Array:
        largest_size = max(np.fmax.reduce(values, initial=0), -np.fmin.reduce(values, initial=0))
        if largest_size <= LARGEST_NUMBER:
            return values
        is_huge = np.abs(values) > LARGEST_NUMBER
        self._fault_cells(name, is_huge, lambda _: "which is infinite or beyond 1e30")
        return np.where(is_huge, np.nan, values)

    def _fault_cells(self, name: str, mask: Array, complaint: Callable[[int], str]) -> None:
        self.fault(mask, lambda row: f"column {quoted(name)} holds {self.quoted_cell(name, row)}, {complaint(row)}")


def any_of(masks: Iterable[Array], rows: int) -> Array:
    return reduce(np.logical_or, masks, np.zeros(rows, bool))
