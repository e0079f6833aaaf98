"""The one pass over a table behind every command. No bad row gets past it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Protocol, Self, TypeVar

import numpy as np
import polars as pl

from edcli import threads
from edcli.choices import DateOrder
from edcli.errors import DataError
from edcli.numerics.arrays import Array
from edcli.tables.blocks import BadRow, Block, ColumnNeeds
from edcli.tables.cells import Cells, Fault, any_of
from edcli.tables.conventions import Carried, Settled
from edcli.tables.file_start import StartedFile, start_file
from edcli.tables.origin import Origin
from edcli.tables.table_file import FileRows


class RowData(Protocol):
    """What a reader makes of a block: something for each of its rows."""

    def take(self, mask: Array, /) -> Self: ...


T = TypeVar("T", bound=RowData)
# Sees each block and its frame before any reader does, on any thread.
Onlooker = Callable[[Block, pl.DataFrame], None]


class Files(Protocol):
    """The part of a table that a scan needs."""

    @property
    def first(self) -> FileRows: ...

    def files(self) -> Iterator[FileRows]: ...


class BadRows(Protocol):
    """As `Rejects`."""

    def add(self, bad_rows: list[BadRow], origin: Origin) -> None: ...

    def check_some_passed(self, passed_rows: int) -> None: ...


class Scan:
    def __init__(
        self,
        table: Files,
        needs: ColumnNeeds,
        rejects: BadRows | None = None,
        settled: Sequence[Settled] = (),
        offers_rejects: bool = True,
        carried: Carried | None = None,
    ) -> None:
        """`settled` is what an earlier pass found in each file. --rejects is offered only for a run's main data."""
        self._offers_rejects = offers_rejects
        self._table, self.needs, self.rejects, self.settled = table, needs, rejects, settled
        if carried:
            self._first = start_file(table.first, needs, carried.in_file, carried.currencies)
            self._conventions = replace(self._first.conventions, doubted=carried.doubted)
        else:
            self._first = start_file(table.first, needs, settled[0] if settled else None, currencies=None)
            self._conventions = self._first.conventions
        marks = self._first.conventions.decimal_marks
        # For output that is to look like the input.
        is_text = table.first.origin.is_text
        self.decimal_mark = (marks.prevailing(needs.numbers) if is_text else marks.stated) or "."
        self.date_orders: dict[str, DateOrder] = {}  # Of the columns that needed one, as the first such file had it.

    @property
    def carried(self) -> Carried:
        """After the rows that have been read."""
        known = self._conventions
        return Carried(known.currencies, known.doubted, Settled(known.decimal_marks, known.date_orders))

    def _unread_blocks(self) -> Iterator[tuple[StartedFile, Block]]:
        file, currencies = self._first, self._first.conventions.currencies
        for place, rows in enumerate(self._table.files()):
            if place:
                file = start_file(rows, self.needs, self.settled[place] if self.settled else None, currencies)
            for block in rows.blocks():
                yield file, block

    def blocks(self, read: Callable[[Cells], T], onlooker: Onlooker | None = None) -> Iterator[T]:
        """What `read` makes of each block, without the rows that it faulted or left out.

        A faulty row stops the run, or goes to the rejects file.
        """

        def parse(unread: tuple[StartedFile, Block]) -> tuple[StartedFile, Block, pl.DataFrame]:
            file, block = unread
            # An onlooker sees amounts as text, whether or not the compiled loop is there to read them.
            frame = file.rows.frame(block, replace(file.parsed, spellings=()) if onlooker else file.parsed)
            if onlooker:
                onlooker(block, frame)
            return file, block, frame

        rows = passed_rows = 0
        current, conventions = self._first, self._conventions
        for file, block, frame in threads.ahead(parse, self._unread_blocks(), lambda unread: unread[1].precedes_pause):
            if file is not current:  # Each file has its own marks and date order, but the table has one currency.
                current = file
                conventions = replace(file.conventions, currencies=conventions.currencies, doubted=conventions.doubted)
            cells = Cells(block, frame, conventions, file.rows.origin)
            data = read(cells)
            conventions = self._conventions = cells.conventions
            self.date_orders = {**conventions.date_orders, **self.date_orders}
            try:
                is_faulty = self._set_aside_bad_rows(block, _faults_of(cells, block, frame), cells.origin)
            finally:
                cells.faults.clear()  # Their reasons refer back to the cells, which would then outlive their turn.
            is_dropped = is_faulty | cells.is_left_out
            yield data.take(~is_dropped) if is_dropped.any() else data
            rows += cells.rows
            passed_rows += cells.rows - int(is_faulty.sum())
            cells.origin.log.progress(f"Reading {cells.origin.name}: {rows:,} rows")
        if self.rejects:
            self.rejects.check_some_passed(passed_rows)

    def _set_aside_bad_rows(self, block: Block, faults: list[Fault], origin: Origin) -> Array:
        """The mask of the faulty rows."""
        is_faulty = any_of((fault.mask for fault in faults), len(block.lines))
        reported = np.flatnonzero(is_faulty)[: None if self.rejects else 1]
        bad_rows = [_bad_row(block, faults, row) for row in reported.tolist()] + block.broken
        bad_rows.sort(key=lambda bad_row: bad_row.line)
        for bad_row in bad_rows[: None if self.rejects else 1]:
            block.check_is_no_other_header(bad_row)
        if self.rejects:
            self.rejects.add(bad_rows, origin)
        elif bad_rows:
            advice = " To set such rows aside, use --rejects FILE." if origin.is_file and self._offers_rejects else ""
            line, reason = bad_rows[0].line, bad_rows[0].reason
            raise DataError(f"{origin.at(line)}: {reason}{'' if reason.endswith('?') else '.'}{advice}")
        return is_faulty


def _faults_of(cells: Cells, block: Block, frame: pl.DataFrame) -> list[Fault]:
    """A row's first fault is the one reported."""
    faults = [
        fault._replace(mask=fault.mask & ~cells.is_left_out) if fault.spares_left_out else fault
        for fault in cells.faults
    ]
    if block.footer_rows:  # That explains the rows' odd cells, so it speaks first.
        is_footer = np.arange(cells.rows) >= cells.rows - block.footer_rows
        faults.insert(0, Fault(is_footer, lambda _: "this looks like a row of totals or notes, not data"))
    shifted = Fault(block.overflowing(frame), lambda _: "a cell lies past the last named column, as in a shifted row")
    return [*faults, shifted]


def _bad_row(block: Block, faults: list[Fault], row: int) -> BadRow:
    first_fault = next(fault for fault in faults if fault.mask[row])
    return BadRow(int(block.lines[row]), first_fault.reason(row), block.record(row))
