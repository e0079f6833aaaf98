"""The one pass over a table behind every command. No bad row gets past it."""

from collections.abc import Callable, Iterator
from typing import Protocol, Self, TypeVar

import numpy as np
import polars as pl

from edcli import threads
from edcli.errors import DataError
from edcli.numerics.arrays import Array
from edcli.tables.blocks import BadRow, Block, ColumnNeeds
from edcli.tables.cells import Cells, Fault, any_of
from edcli.tables.conventions import Conventions
from edcli.tables.decimal_marks import DecimalMarks
from edcli.tables.rejects import Rejects
from edcli.tables.table import Table

# So many first rows are the evidence for decimal marks, date orders and labels.
_EVIDENCE_ROWS = 2_000


class RowData(Protocol):
    """What a reader makes of a block: something for each of its rows."""

    def take(self, mask: Array, /) -> Self: ...


T = TypeVar("T", bound=RowData)


class Scan:
    def __init__(self, table: Table, needs: ColumnNeeds, rejects: Rejects | None = None) -> None:
        self._table, self._origin, self._rejects = table, table.origin, rejects
        # In text, any column may show the decimal mark.
        first_rows = table.sample(_EVIDENCE_ROWS, None if self._origin.is_text else needs.numbers | needs.texts)
        marks = DecimalMarks(table.dialect.decimal, table.separator).after_seeing(first_rows)
        self.decimal_mark = marks.usual or "."  # For output that is to look like the input.
        self.conventions = Conventions(
            first_rows=first_rows, decimal_marks=marks, stated_date_order=table.dialect.date_order
        )
        plain = self._plain_numbers(needs.numbers - needs.texts)
        self._parsed = ColumnNeeds(plain, needs.texts | (needs.numbers - plain))

    def _plain_numbers(self, names: frozenset[str]) -> frozenset[str]:
        """The columns whose numbers Polars may parse itself. If it then fails, the block is read again as text."""
        if not self._origin.is_text:
            return names
        texts = self.conventions.first_rows
        numbers = texts.select(pl.all().cast(pl.Float64, strict=False))
        return frozenset(
            name
            for name in names
            if numbers[name].null_count() == texts[name].null_count() and self.conventions.decimal_marks.of(name) == "."
        )

    def blocks(self, read: Callable[[Cells], T]) -> Iterator[T]:
        """What `read` makes of each block, without the rows that it faulted or left out.

        A faulty row stops the run, or goes to the rejects file.
        """
        rows = 0
        for block, frame in threads.ahead(lambda block: (block, block.frame(self._parsed)), self._table.blocks()):
            cells = Cells(block, frame, self.conventions, self._origin)
            data = read(cells)
            self.conventions = cells.conventions
            is_dropped = self._set_aside_bad_rows(block, _faults_of(cells, block, frame)) | cells.is_left_out
            cells.faults.clear()  # Their reasons refer back to the cells, which would then outlive their turn.
            yield data.take(~is_dropped) if is_dropped.any() else data
            rows += cells.rows
            self._origin.log.progress(f"Reading {self._origin.name}: {rows:,} rows")

    def _set_aside_bad_rows(self, block: Block, faults: list[Fault]) -> Array:
        """The mask of the faulty rows."""
        is_faulty = any_of((fault.mask for fault in faults), len(block.lines))
        reported = np.flatnonzero(is_faulty)[: None if self._rejects else 1]
        bad_rows = [_bad_row(block, faults, row) for row in reported.tolist()] + block.broken
        bad_rows.sort(key=lambda bad_row: bad_row.line)
        if self._rejects:
            self._rejects.add(bad_rows)
        elif bad_rows:
            advice = " To set such rows aside, use --rejects FILE." if self._origin.is_file else ""
            raise DataError(f"{self._origin.at(bad_rows[0].line)}: {bad_rows[0].reason}.{advice}")
        return is_faulty


def _faults_of(cells: Cells, block: Block, frame: pl.DataFrame) -> list[Fault]:
    """A row's first fault is the one reported."""
    faults = [
        fault._replace(mask=fault.mask & ~cells.is_left_out) if fault.spares_left_out else fault
        for fault in cells.faults
    ]
    if block.ends_in_totals:  # That explains the row's odd cells, so it speaks first.
        is_last = np.arange(cells.rows) == cells.rows - 1
        faults.insert(0, Fault(is_last, lambda _: "this looks like a row of totals, not data"))
    shifted = Fault(block.overflowing(frame), lambda _: "a cell lies past the last named column, as in a shifted row")
    return [*faults, shifted]


def _bad_row(block: Block, faults: list[Fault], row: int) -> BadRow:
    first_fault = next(fault for fault in faults if fault.mask[row])
    return BadRow(int(block.lines[row]), first_fault.reason(row), block.record(row))
