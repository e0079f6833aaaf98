"""The scan: the one pass over a table behind every command.

It parses the blocks, hands their cells to a reader, and lets no bad row past: such a row stops the run, or goes to the
rejects file. Each file's first rows show its conventions, such as its decimal mark and its order of day and month.
Where they do not, a pass of its own can gather the evidence from all the rows.
"""

from __future__ import annotations

import csv
import gzip
import io
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol, Self, TypeVar

import numpy as np
import polars as pl

from edcli import parallel
from edcli.arrays import Array
from edcli.batches import Accumulator, take
from edcli.errors import DataError
from edcli.io.atomic import Output, open_output
from edcli.io.blocks import BadRow, Block, ColumnNeeds
from edcli.io.cells import Cells, Conventions, EarlierConventions, Fault, FileConventions, any_of, spelling_of
from edcli.io.numbers import DecimalMarks, Spelling
from edcli.io.sources import Origin
from edcli.io.table import FileRows, Table
from edcli.io.write import CsvFormat, escape_formula, output_format
from edcli.log import Log
from edcli.options import DATE_ORDER_WORDS, DateOrder
from edcli.text import counted, mention, quoted, spell_mentions

T = TypeVar("T")
# Sees each block and its frame before any reader does, on any thread.
BlockCallback = Callable[[Block, pl.DataFrame], None]

# So many first rows of each file are the evidence for decimal marks, date orders and labels.
EVIDENCE_ROWS = 2_000
_DAY_AND_MONTH = r"^\D*(?P<first>[0-9]{1,2})[-/.] ?(?P<second>[0-9]{1,2})[-/.] ?[0-9]{2}"


class Scan:
    """One pass over the rows of a table, or over those of one piece of it on a cluster's worker."""

    def __init__(
        self,
        source: Table | FileRows,
        needs: ColumnNeeds,
        rejects: RejectSink | None = None,
        settled: Sequence[FileConventions] = (),
        offers_rejects: bool = True,
        carried: EarlierConventions | None = None,
    ) -> None:
        """Look at the first file's first rows.

        `settled` is what an earlier pass found in each file, and `carried` what the rows before a piece have shown.
        `offers_rejects` lets the error for a bad row suggest --rejects, which only a run's main data has.
        """
        self._source, self._offers_rejects = source, offers_rejects
        self.needs, self.rejects, self.settled = needs, rejects, settled
        first = source.first if isinstance(source, Table) else source
        if carried:
            self._first = _start_file(first, needs, carried.in_file, carried.units)
            self._conventions = replace(self._first.conventions, warned_of_order=carried.warned_of_order)
        else:
            self._first = _start_file(first, needs, settled[0] if settled else None, units=None)
            self._conventions = self._first.conventions
        marks = self._conventions.decimal_marks
        # For output that is to look like the input.
        self.decimal_mark = (marks.prevailing(needs.numbers) if first.origin.is_text else marks.stated) or "."
        self.date_orders: dict[str, DateOrder] = {}  # For each column that needed one, from the first file that did.
        self.passed_rows = 0  # Those that have had no fault.

    @property
    def carried(self) -> EarlierConventions:
        """The conventions that the rows read so far hand on to the next piece."""
        known = self._conventions
        return EarlierConventions(
            known.units, known.warned_of_order, FileConventions(known.decimal_marks, known.date_orders)
        )

    def _unread_blocks(self) -> Iterator[tuple[_StartedFile, Block]]:
        file, units = self._first, self._first.conventions.units
        for index, rows in enumerate(self._source.files() if isinstance(self._source, Table) else [self._source]):
            if index:
                file = _start_file(rows, self.needs, self.settled[index] if self.settled else None, units)
            for block in rows.blocks():
                yield file, block

    def blocks(self, read: Callable[[Cells], T], callback: BlockCallback | None = None) -> Iterator[T]:
        """Yield the batch that `read` makes of each block, without the rows that it marked as faulty or left out.

        A faulty row stops the run, or goes to the rejects file.
        """

        def parse(unread: tuple[_StartedFile, Block]) -> tuple[_StartedFile, Block, pl.DataFrame]:
            file, block = unread
            # A callback sees amounts as text, whether or not the compiled loop is there to read them.
            frame = file.rows.frame(block, replace(file.parsed, spellings=()) if callback else file.parsed)
            if callback:
                callback(block, frame)
            return file, block, frame

        rows, current, conventions = 0, self._first, self._conventions
        for file, block, frame in parallel.ahead(parse, self._unread_blocks(), lambda unread: unread[1].precedes_pause):
            if file is not current:  # Each file has its own marks and date order, but the table has one currency.
                current = file
                conventions = replace(
                    file.conventions, units=conventions.units, warned_of_order=conventions.warned_of_order
                )
            cells = Cells(block, frame, conventions, file.rows.origin, file.rows.dialect)
            batch = read(cells)
            conventions = self._conventions = cells.conventions
            self.date_orders = {**conventions.date_orders, **self.date_orders}
            try:
                is_faulty = self._set_aside_bad_rows(block, _faults_of(cells, block, frame), cells.origin)
            finally:
                cells.faults.clear()  # Their reasons refer back to the cells, and the cycle would keep those alive.
            is_dropped = is_faulty | cells.is_left_out
            yield take(batch, ~is_dropped) if is_dropped.any() else batch
            rows += cells.rows
            self.passed_rows += cells.rows - int(is_faulty.sum())
            cells.origin.log.progress(f"Reading {cells.origin.name}: {rows:,} rows")
        if self.rejects:
            self.rejects.check_some_passed(self.passed_rows)

    def _set_aside_bad_rows(self, block: Block, faults: list[Fault], origin: Origin) -> Array:
        """Send the bad rows to the rejects, or raise an error for the first. Return the mask of the faulty rows."""
        is_faulty = any_of((fault.mask for fault in faults), len(block.lines))
        reported = np.flatnonzero(is_faulty)[: None if self.rejects else 1]
        bad_rows = [_bad_row(block, faults, row) for row in reported.tolist()] + block.broken
        bad_rows.sort(key=lambda bad_row: bad_row.line)
        for bad_row in bad_rows[: None if self.rejects else 1]:
            block.refuse_second_header(bad_row)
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
    """List all of a block's faults. A row is reported with the first one that it has."""
    faults = [fault.without(cells.is_left_out) for fault in cells.faults]
    if block.footer_rows or block.subtotals:  # That explains the rows' odd cells, so it comes first.
        faults.insert(0, Fault(block.is_no_data, partial(_why_no_data, block)))
    shifted = Fault(block.overflowing(frame), lambda _: "a cell lies past the last named column, as in a shifted row")
    is_known_bad = np.zeros(cells.rows, bool)
    is_known_bad[list(block.earlier_faults)] = True
    return [*faults, shifted, Fault(is_known_bad, block.earlier_faults.__getitem__)]


def _why_no_data(block: Block, row: int) -> str:
    texts = block.texts_of(row)
    filled = (f"{quoted(text)} in column {quoted(name)}" for name, text in texts.items() if text.strip())
    reason = f"this looks like a row of totals or notes, not data. It starts with {next(filled, 'blank cells')}"
    if row in block.subtotals and not any(map(str.isalpha, "".join(texts.values()))):
        return f"{reason}. If it is data that only happens to equal a sum of the rows beside it, fill in its first cell"
    return reason


def _bad_row(block: Block, faults: list[Fault], row: int) -> BadRow:
    first_fault = next(fault for fault in faults if fault.mask[row])
    return BadRow(int(block.lines[row]), first_fault.reason(row), block.record(row))


class BlockWork(Protocol[T]):
    """What a command does to each block of a table, in steps that can run here or on a cluster's worker.

    It holds no open file, so that it can be copied. All that it keeps from block to block is in `accumulators`.
    """

    @property
    def needs(self) -> ColumnNeeds: ...

    @property
    def accumulators(self) -> list[Accumulator]: ...

    @property
    def callback(self) -> BlockCallback | None:
        """What is shown each block's raw frame before it is read, if anything is."""

    def read(self, cells: Cells) -> Any:
        """Read a block's cells into a batch. The blocks come in order."""

    def score(self, rows: Any) -> T:
        """Score a batch, from which the bad rows have been dropped. This may run on any thread."""

    def watch(self, rows: T) -> T:
        """Add a scored batch to the accumulators, and drop what nothing else needs. The batches come in order."""

    def renumbered(self, rows: T) -> T:
        """Turn the level numbers in a batch into ours, from those of the copy whose accumulators were last merged."""


def process_blocks(work: BlockWork[T], scan: Scan) -> Iterator[T]:
    """Read, score and watch each block in this process, and yield the results in order."""
    blocks = scan.blocks(lambda cells: (work.read(cells), cells.block.precedes_pause), work.callback)
    return map(work.watch, parallel.ahead(lambda block: work.score(block[0]), blocks, lambda block: block[1]))


# The rejects file.


class RejectSink(Protocol):
    """Where a scan sends its bad rows: `Rejects`, or what stands in for that on a cluster's worker."""

    def add(self, bad_rows: list[BadRow], origin: Origin) -> None: ...

    def check_some_passed(self, passed_rows: int) -> None: ...


class _AllRejected(DataError):
    pass


class Rejects:
    """The CSV file that takes unreadable rows, each with its line and reason, so that a run can go on."""

    def __init__(self, output: Output, spreadsheet: bool, names_files: bool, is_compressed: bool) -> None:
        self._output, self._spreadsheet, self._names_files = output, spreadsheet, names_files
        self._is_compressed = is_compressed
        self.count, self._first_fault = 0, ""
        self._write(CsvFormat(spreadsheet=spreadsheet).header(["line", "reason", "record"] + ["file"] * names_files))

    def add(self, bad_rows: list[BadRow], origin: Origin) -> None:
        text = io.StringIO()
        writer = csv.writer(text, lineterminator="\n")
        for row in bad_rows:
            user_texts = [row.record] + [origin.name] * self._names_files
            user_texts = [escape_formula(text, self._spreadsheet) for text in user_texts]
            writer.writerow([row.line, spell_mentions(row.reason), *user_texts])
            self._first_fault = self._first_fault or f"{origin.at(row.line)}: {row.reason}"
        self._write(text.getvalue().encode())
        self.count += len(bad_rows)

    def _write(self, text: bytes) -> None:
        # Gzip files that are joined are one gzip file.
        self._output.write(gzip.compress(text, mtime=0) if self._is_compressed and text else text)

    def check_some_passed(self, passed_rows: int) -> None:
        if self.count and not passed_rows:
            raise _AllRejected(f"No row could be read: all {self.count:,} are rejected. {self._first_fault}.")


@contextmanager
def open_rejects(path: str | None, log: Log, spreadsheet: bool, names_files: bool) -> Iterator[Rejects | None]:
    """Open the rejects file, if there is a path for one, and warn at the end if any row went there."""
    if path is None:
        yield None
        return
    failure = None
    with open_output(path) as output:
        rejects = Rejects(output, spreadsheet, names_files, is_compressed=output_format(path) == "gzip")
        try:
            yield rejects
        except _AllRejected as error:  # The file explains this failure, so it is kept.
            failure = error
    if failure:
        raise failure
    if rejects.count:
        log.warn(f"{counted(rejects.count, 'row')} could not be read, and went to {path}.")


# Conventions from a file's first rows.


@dataclass(frozen=True, eq=False)
class _StartedFile:
    rows: FileRows
    conventions: Conventions
    parsed: ColumnNeeds  # Its `numbers` are those that Polars may parse itself.


def _start_file(
    file: FileRows, needs: ColumnNeeds, settled: FileConventions | None, units: Mapping[str, str] | None
) -> _StartedFile:
    """Find a file's conventions, and how its blocks are to be parsed.

    `units` are those that the table's first file showed, or None for that file.
    """
    conventions = _first_conventions(file, needs, settled)
    plain, spellings = needs.numbers - needs.texts, {}
    if file.origin.is_text:
        plain = _plain_numbers(plain, conventions)
        spellings = _spellings(needs.numbers - needs.texts - plain, conventions)
    if units is None:
        units = {name: spelling.currency for name, spelling in spellings.items() if spelling.currency}
    # The table has one currency. A file with another is read as text, where that is reported.
    in_currency = tuple(
        (name, spelling) for name, spelling in spellings.items() if spelling.currency in ("", units.get(name))
    )
    parsed = ColumnNeeds(plain, needs.texts | (needs.numbers - plain), in_currency)
    return _StartedFile(file, replace(conventions, units=units), parsed)


def _first_conventions(file: FileRows, needs: ColumnNeeds, settled: FileConventions | None) -> Conventions:
    # In text, any column may show the decimal mark.
    first_rows = file.sample(EVIDENCE_ROWS, None if file.origin.is_text else needs.numbers | needs.texts)
    if settled is None:
        # In so few rows, a column of versions such as 2.1 might set the mark before any number has shown it.
        marks = replace(file.known_marks, deciding_columns=needs.numbers) if file.has_paused else file.known_marks
        settled = FileConventions(marks.after_seeing(file.text_part(first_rows)), {})
    marks, date_orders = settled
    return Conventions(
        first_rows=first_rows, decimal_marks=marks, stated_date_order=file.dialect.date_order, date_orders=date_orders
    )


def _plain_numbers(names: frozenset[str], conventions: Conventions) -> frozenset[str]:
    """Return the columns whose numbers Polars may parse itself. If it then fails, the block is read again as text."""
    texts = conventions.first_rows
    numbers = texts.select(pl.all().cast(pl.Float64, strict=False))
    return frozenset(
        name
        for name in names
        if numbers[name].null_count() == texts[name].null_count() and conventions.decimal_marks.of(name) == "."
    )


def _spellings(names: frozenset[str], conventions: Conventions) -> dict[str, Spelling]:
    """Return how numbers are spelled in each column whose decimal mark is settled, by the user or by its cells."""
    marks = conventions.decimal_marks
    settled = {name: mark for name in sorted(names) if (mark := marks.by_column.get(name) or marks.stated)}
    found = {name: spelling_of(conventions.first_rows[name], mark) for name, mark in settled.items()}
    return {name: spelling for name, spelling in found.items() if spelling}


# Conventions from all the rows.


@dataclass
class Evidence:
    """What one file, or some of its rows, shows of its decimal marks and date orders."""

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


def settle_conventions(by_file: list[Evidence], log: Log) -> list[FileConventions]:
    """Settle each file's conventions. One whose dates allow both orders takes that of the others, if they agree."""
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
    return [FileConventions(evidence.marks, {**agreed, **evidence.date_orders}) for evidence in by_file]


def gather_evidence(file: FileRows, names: Collection[str], callback: BlockCallback) -> Evidence:
    """Go through a file for its decimal marks, and for the date orders of the named columns."""
    needs = ColumnNeeds.of(texts=[*names, *(file.stored_as_text if file.origin.is_text else ())])
    marks, rows = file.known_marks, 0
    votes: defaultdict[str, Counter[DateOrder]] = defaultdict(Counter)
    for block in file.blocks():
        frame = file.frame(block, needs)
        callback(block, frame)
        marks = marks.after_seeing(file.text_part(frame))
        for name in () if file.dialect.date_order else names:
            if len(dates := frame[name].filter(frame[name].str.contains(_DAY_AND_MONTH))):
                votes[name] += _order_votes(dates)
        rows += len(block.lines)
        file.origin.log.progress(f"Looking through {file.origin.name}: {rows:,} rows")
    return Evidence(file.origin.name, marks, dict(votes))


def _order_votes(dates: pl.Series) -> Counter[DateOrder]:
    """Count the dates that allow only one order. A number past 12 can only be the day."""
    first, second = dates.str.extract_groups(_DAY_AND_MONTH).struct.unnest().cast(pl.Int32)
    return Counter(
        {"dmy": int(((first > 12) & (second <= 12)).sum()), "mdy": int(((second > 12) & (first <= 12)).sum())}
    )
