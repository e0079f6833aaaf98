"""The one pass over a table behind every command. No bad row gets past it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Protocol, Self, TypeVar

import numpy as np
import polars as pl

from edcli import threads
from edcli.choices import DateOrder
from edcli.errors import DataError
from edcli.numerics.arrays import Array
from edcli.tables.blocks import BadRow, Block, ColumnNeeds, Spelling
from edcli.tables.cells import Cells, Fault, any_of
from edcli.tables.conventions import Conventions, Settled
from edcli.tables.number_column import spelling_of
from edcli.tables.origin import Origin
from edcli.tables.rejects import Rejects
from edcli.tables.table import Table
from edcli.tables.table_file import FileRows

# So many first rows of each file are the evidence for decimal marks, date orders and labels.
EVIDENCE_ROWS = 2_000


class RowData(Protocol):
    """What a reader makes of a block: something for each of its rows."""

    def take(self, mask: Array, /) -> Self: ...


T = TypeVar("T", bound=RowData)
# Sees each block and its frame before any reader does, on any thread.
Onlooker = Callable[[Block, pl.DataFrame], None]


@dataclass(frozen=True, eq=False)
class _StartedFile:
    place: int
    rows: FileRows
    conventions: Conventions
    parsed: ColumnNeeds  # Its `numbers` are those that Polars may parse itself.


class Scan:
    def __init__(
        self,
        table: Table,
        needs: ColumnNeeds,
        rejects: Rejects | None = None,
        settled: Sequence[Settled] = (),
        offers_rejects: bool = True,
    ) -> None:
        """`settled` is what an earlier pass found in each file. --rejects is offered only for a run's main data."""
        self._offers_rejects = offers_rejects
        self._table, self._needs, self._rejects, self._settled = table, needs, rejects, settled
        self._first = self._start(0, table.first)
        marks = self._first.conventions.decimal_marks
        # For output that is to look like the input.
        is_text = table.outline.origin.is_text
        self.decimal_mark = (marks.prevailing(needs.numbers) if is_text else marks.stated) or "."
        self.date_orders: dict[str, DateOrder] = {}  # Of the columns that needed one, as the first such file had it.
        self.file_place = 0  # Of the block that is being read.
        self.is_paused = False  # After the block that was last given.

    def _start(self, place: int, file: FileRows) -> _StartedFile:
        needs = self._needs
        # In text, any column may show the decimal mark.
        first_rows = file.sample(EVIDENCE_ROWS, None if file.origin.is_text else needs.numbers | needs.texts)
        if self._settled:
            marks, date_orders = self._settled[place]
        else:
            marks, date_orders = file.known_marks.after_seeing(file.written_part(first_rows)), {}
        conventions = Conventions(
            first_rows=first_rows,
            decimal_marks=marks,
            stated_date_order=file.dialect.date_order,
            date_orders=date_orders,
        )
        plain = needs.numbers - needs.texts
        spellings = {}
        if file.origin.is_text:
            plain = _plain_numbers(plain, conventions)
            spellings = _spellings(needs.numbers - needs.texts - plain, conventions)
        if not place:
            self._currencies = {name: spelling.currency for name, spelling in spellings.items() if spelling.currency}
            conventions = replace(conventions, currencies=self._currencies)
        # The table has one currency. A file with another is read as text, where that is reported.
        spellings = {
            name: each for name, each in spellings.items() if each.currency in ("", self._currencies.get(name))
        }
        parsed = ColumnNeeds(plain, needs.texts | (needs.numbers - plain), tuple(spellings.items()))
        return _StartedFile(place, file, conventions, parsed)

    def _unread_blocks(self) -> Iterator[tuple[_StartedFile, Block]]:
        for place, rows in enumerate(self._table.files()):
            file = self._start(place, rows) if place else self._first
            for block in rows.blocks():
                yield file, block

    def blocks(self, read: Callable[[Cells], T], onlooker: Onlooker | None = None) -> Iterator[T]:
        """What `read` makes of each block, without the rows that it faulted or left out.

        A faulty row stops the run, or goes to the rejects file.
        """

        def parse(unread: tuple[_StartedFile, Block]) -> tuple[_StartedFile, Block, pl.DataFrame]:
            file, block = unread
            frame = file.rows.frame(block, file.parsed)
            if onlooker:
                onlooker(block, frame)
            return file, block, frame

        rows = passed_rows = 0
        current, conventions = self._first, self._first.conventions
        for file, block, frame in threads.ahead(parse, self._unread_blocks(), lambda unread: unread[1].precedes_pause):
            if file is not current:  # Each file has its own marks and date order, but the table has one currency.
                current, self.file_place = file, file.place
                conventions = replace(file.conventions, currencies=conventions.currencies, doubted=conventions.doubted)
            cells = Cells(block, frame, conventions, file.rows.origin)
            data = read(cells)
            conventions = cells.conventions
            self.date_orders = {**conventions.date_orders, **self.date_orders}
            try:
                is_faulty = self._set_aside_bad_rows(block, _faults_of(cells, block, frame), cells.origin)
            finally:
                cells.faults.clear()  # Their reasons refer back to the cells, which would then outlive their turn.
            is_dropped = is_faulty | cells.is_left_out
            self.is_paused = block.precedes_pause
            yield data.take(~is_dropped) if is_dropped.any() else data
            rows += cells.rows
            passed_rows += cells.rows - int(is_faulty.sum())
            self._table.log.progress(f"Reading {cells.origin.name}: {rows:,} rows")
        if self._rejects:
            self._rejects.check_some_passed(passed_rows)

    def _set_aside_bad_rows(self, block: Block, faults: list[Fault], origin: Origin) -> Array:
        """The mask of the faulty rows."""
        is_faulty = any_of((fault.mask for fault in faults), len(block.lines))
        reported = np.flatnonzero(is_faulty)[: None if self._rejects else 1]
        bad_rows = [_bad_row(block, faults, row) for row in reported.tolist()] + block.broken
        bad_rows.sort(key=lambda bad_row: bad_row.line)
        for bad_row in bad_rows[: None if self._rejects else 1]:
            block.check_is_no_other_header(bad_row)
        if self._rejects:
            self._rejects.add(bad_rows, origin)
        elif bad_rows:
            advice = " To set such rows aside, use --rejects FILE." if origin.is_file and self._offers_rejects else ""
            line, reason = bad_rows[0].line, bad_rows[0].reason
            raise DataError(f"{origin.at(line)}: {reason}{'' if reason.endswith('?') else '.'}{advice}")
        return is_faulty


def _plain_numbers(names: frozenset[str], conventions: Conventions) -> frozenset[str]:
    """The columns whose numbers Polars may parse itself. If it then fails, the block is read again as text."""
    texts = conventions.first_rows
    numbers = texts.select(pl.all().cast(pl.Float64, strict=False))
    return frozenset(
        name
        for name in names
        if numbers[name].null_count() == texts[name].null_count() and conventions.decimal_marks.of(name) == "."
    )


def _spellings(names: frozenset[str], conventions: Conventions) -> dict[str, Spelling]:
    """Of the columns whose decimal mark is settled, by the user or by their own cells."""
    marks = conventions.decimal_marks
    settled = {name: mark for name in sorted(names) if (mark := marks.by_column.get(name) or marks.stated)}
    found = {name: spelling_of(conventions.first_rows[name], mark) for name, mark in settled.items()}
    return {name: spelling for name, spelling in found.items() if spelling}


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
