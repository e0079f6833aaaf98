"""The file that takes unreadable rows, so that a run can go on."""

from __future__ import annotations

import csv
import io
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Protocol, Self, TypeVar

import numpy as np
import polars as pl

from edcli import parallel
from edcli.arrays import Array
from edcli.batches import Accumulator, take
from edcli.errors import DataError, Log
from edcli.io.atomic import Output, open_output
from edcli.io.blocks import BadRow, Block, ColumnNeeds
from edcli.io.cells import Carried, Cells, Conventions, Fault, Settled, any_of, spelling_of
from edcli.io.numbers import DecimalMarks, Spelling
from edcli.io.sources import Origin
from edcli.io.table import FileRows
from edcli.io.write import CsvWriter, never_formula
from edcli.options import DATE_ORDER_WORDS, DateOrder
from edcli.text import counted, mention, quoted, spell_mentions


class _AllRejected(DataError):
    pass


class Rejects:
    def __init__(self, output: Output, spreadsheet: bool, names_files: bool) -> None:
        self._output, self._spreadsheet, self._names_files = output, spreadsheet, names_files
        self.count, self._first_fault = 0, ""
        output.write(CsvWriter(spreadsheet=spreadsheet).header(["line", "reason", "record"] + ["file"] * names_files))

    def add(self, bad_rows: list[BadRow], origin: Origin) -> None:
        text = io.StringIO()
        writer = csv.writer(text, lineterminator="\n")
        for row in bad_rows:
            users_texts = [row.record] + [origin.name] * self._names_files
            writer.writerow(
                [
                    row.line,
                    spell_mentions(row.reason),
                    *(map(never_formula, users_texts) if self._spreadsheet else users_texts),
                ]
            )
            self._first_fault = self._first_fault or f"{origin.at(row.line)}: {row.reason}"
        self._output.write(text.getvalue().encode())
        self.count += len(bad_rows)

    def check_some_passed(self, passed_rows: int) -> None:
        if self.count and not passed_rows:
            raise _AllRejected(f"No row could be read: all {self.count:,} are rejected. {self._first_fault}.")


@contextmanager
def open_rejects(path: str | None, log: Log, spreadsheet: bool, names_files: bool) -> Iterator[Rejects | None]:
    if path is None:
        yield None
        return
    failure = None
    with open_output(path) as output:
        rejects = Rejects(output, spreadsheet, names_files)
        try:
            yield rejects
        except _AllRejected as error:  # The file explains this failure, so it is kept.
            failure = error
    if failure:
        raise failure
    if rejects.count:
        log.warn(f"{counted(rejects.count, 'row')} could not be read, and went to {path}.")


# What a file's first rows show of how it is written, and so how its blocks are parsed.


# So many first rows of each file are the evidence for decimal marks, date orders and labels.
EVIDENCE_ROWS = 2_000


@dataclass(frozen=True, eq=False)
class StartedFile:
    rows: FileRows
    conventions: Conventions
    parsed: ColumnNeeds  # Its `numbers` are those that Polars may parse itself.


def start_file(
    file: FileRows, needs: ColumnNeeds, settled: Settled | None, currencies: Mapping[str, str] | None
) -> StartedFile:
    """`currencies` are those that the table's first file showed, or None for that file."""
    conventions = _first_conventions(file, needs, settled)
    plain, spellings = needs.numbers - needs.texts, {}
    if file.origin.is_text:
        plain = _plain_numbers(plain, conventions)
        spellings = _spellings(needs.numbers - needs.texts - plain, conventions)
    if currencies is None:
        currencies = {name: spelling.currency for name, spelling in spellings.items() if spelling.currency}
    # The table has one currency. A file with another is read as text, where that is reported.
    in_currency = tuple((name, each) for name, each in spellings.items() if each.currency in ("", currencies.get(name)))
    parsed = ColumnNeeds(plain, needs.texts | (needs.numbers - plain), in_currency)
    return StartedFile(file, replace(conventions, currencies=currencies), parsed)


def _first_conventions(file: FileRows, needs: ColumnNeeds, settled: Settled | None) -> Conventions:
    # In text, any column may show the decimal mark.
    first_rows = file.sample(EVIDENCE_ROWS, None if file.origin.is_text else needs.numbers | needs.texts)
    if settled is None:
        # In so few rows, a column of versions such as 2.1 might speak before any number has.
        marks = replace(file.known_marks, speakers=needs.numbers) if file.has_paused else file.known_marks
        settled = Settled(marks.after_seeing(file.written_part(first_rows)), {})
    marks, date_orders = settled
    return Conventions(
        first_rows=first_rows, decimal_marks=marks, stated_date_order=file.dialect.date_order, date_orders=date_orders
    )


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


# A pass over a whole table for its decimal marks and date orders, where its first rows did not tell.


_DAY_AND_MONTH = r"^\D*(?P<first>[0-9]{1,2})[-/.] ?(?P<second>[0-9]{1,2})[-/.] ?[0-9]{2}"


@dataclass
class Evidence:
    """Of one file, or of some of its rows."""

    file_name: str
    marks: DecimalMarks
    votes: dict[str, Counter[DateOrder]]  # For each column with dates that have a day and a month.

    def merge(self, later: Self) -> None:
        by_column = {**later.marks.by_column, **self.marks.by_column}
        self.marks = replace(self.marks, by_column=by_column, seen=self.marks.seen.union(later.marks.seen))
        for name, votes in later.votes.items():
            self.votes[name] = self.votes.get(name, Counter()) + votes

    @property
    def date_orders(self) -> dict[str, DateOrder]:
        return {name: counts.most_common(1)[0][0] for name, counts in self.votes.items() if counts}

    @property
    def in_doubt(self) -> set[str]:
        """The columns whose dates all allow both orders."""
        return self.votes.keys() - self.date_orders.keys()


def settle(by_file: list[Evidence], log: Log) -> list[Settled]:
    """For each file. One whose dates allow both orders takes that of the others, if they agree."""
    shown: defaultdict[str, set[DateOrder]] = defaultdict(set)
    for evidence in by_file:
        for name, order in evidence.date_orders.items():
            shown[name].add(order)
    agreed = {name: orders.pop() for name, orders in shown.items() if len(orders) == 1}
    for name, order in agreed.items():
        if borrower := next((evidence.file_name for evidence in by_file if name in evidence.in_doubt), None):
            log.note(
                f"{borrower}: the dates in column {quoted(name)} could have the day or the month first. "
                f"They are read {DATE_ORDER_WORDS[order]}, as in the other files."
            )
    return [Settled(evidence.marks, {**agreed, **evidence.date_orders}) for evidence in by_file]


def gather_evidence(file: FileRows, names: Collection[str], callback: BlockCallback) -> Evidence:
    needs = ColumnNeeds.of(texts=[*names, *(file.written_columns if file.origin.is_text else ())])
    marks, rows = file.known_marks, 0
    votes: defaultdict[str, Counter[DateOrder]] = defaultdict(Counter)
    for block in file.blocks():
        frame = file.frame(block, needs)
        callback(block, frame)
        marks = marks.after_seeing(file.written_part(frame))
        for name in () if file.dialect.date_order else names:
            if len(dates := frame[name].filter(frame[name].str.contains(_DAY_AND_MONTH))):
                votes[name] += _order_votes(dates)
        rows += len(block.lines)
        file.origin.log.progress(f"Looking through {file.origin.name}: {rows:,} rows")
    return Evidence(file.origin.name, marks, dict(votes))


def _order_votes(dates: pl.Series) -> Counter[DateOrder]:
    """A number past 12 can only be the day."""
    first, second = dates.str.extract_groups(_DAY_AND_MONTH).struct.unnest().cast(pl.Int32)
    return Counter(
        {"dmy": int(((first > 12) & (second <= 12)).sum()), "mdy": int(((second > 12) & (first <= 12)).sum())}
    )


# The one pass over a table behind every command. No bad row gets past it.


T = TypeVar("T")
# Sees each block and its frame before any reader does, on any thread.
BlockCallback = Callable[[Block, pl.DataFrame], None]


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
        for index, rows in enumerate(self._table.files()):
            if index:
                file = start_file(rows, self.needs, self.settled[index] if self.settled else None, currencies)
            for block in rows.blocks():
                yield file, block

    def blocks(self, read: Callable[[Cells], T], callback: BlockCallback | None = None) -> Iterator[T]:
        """What `read` makes of each block, without the rows that it faulted or left out.

        A faulty row stops the run, or goes to the rejects file.
        """

        def parse(unread: tuple[StartedFile, Block]) -> tuple[StartedFile, Block, pl.DataFrame]:
            file, block = unread
            # An onlooker sees amounts as text, whether or not the compiled loop is there to read them.
            frame = file.rows.frame(block, replace(file.parsed, spellings=()) if callback else file.parsed)
            if callback:
                callback(block, frame)
            return file, block, frame

        rows = passed_rows = 0
        current, conventions = self._first, self._conventions
        for file, block, frame in parallel.ahead(parse, self._unread_blocks(), lambda unread: unread[1].precedes_pause):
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
            yield take(data, ~is_dropped) if is_dropped.any() else data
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
            advice = (
                f" To set such rows aside, use {mention('--rejects', 'FILE', '`rejects`')}."
                if origin.is_file and self._offers_rejects
                else ""
            )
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


# What a command does to each block of a table, in steps that can run here or on a cluster's worker.


Done = TypeVar("Done")


class BlockWork(Protocol[Done]):
    """It holds no open file, so that it can be copied. All that it keeps from block to block is in `accumulators`."""

    @property
    def needs(self) -> ColumnNeeds: ...

    @property
    def accumulators(self) -> list[Accumulator]: ...

    @property
    def callback(self) -> BlockCallback | None: ...

    def read(self, cells: Cells) -> Any:
        """It sees the blocks in order."""

    def score(self, rows: Any) -> Done:
        """What was read, without the bad rows. It may run on any thread."""

    def watch(self, rows: Done) -> Done:
        """It sees the blocks in order, and drops what no one else needs."""

    def renumbered(self, rows: Done) -> Done:
        """Those of the copy whose findings were last merged, with its numbers for levels turned into ours."""


def done_blocks(work: BlockWork[Done], scan: Scan) -> Iterator[Done]:
    blocks = scan.blocks(lambda cells: (work.read(cells), cells.block.precedes_pause), work.callback)
    return map(work.watch, parallel.ahead(lambda block: work.score(block[0]), blocks, lambda block: block[1]))
