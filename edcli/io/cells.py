"""Reading a block's cells as numbers, dates or texts. A cell that cannot be read marks its row as faulty.

How a cell is read may depend on the rows before it, whose decimal marks, date orders and units are kept as
`Conventions`. Columns repeat themselves, so each distinct text is read only once.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from edcli.arrays import LARGEST_NUMBER, Array
from edcli.errors import DataError
from edcli.io.blocks import Block, as_numbers
from edcli.io.dates import USUAL_FIRST_YEAR, WrittenDate, read_date, read_serial_date
from edcli.io.dialect import Dialect
from edcli.io.languages import is_currency
from edcli.io.missing import is_no_date, is_no_quantity, number_codes, without_missing
from edcli.io.numbers import (
    CURRENCIES_WITH_A_POINT,
    DURATION,
    HAS_MARK,
    DecimalMarks,
    Spelling,
    WrittenNumber,
    read_duration,
    read_number,
    read_open_ended,
    read_with_unit,
    unit_key,
    usual_unit,
)
from edcli.io.sources import Origin
from edcli.log import Log
from edcli.options import DATE_ORDER_WORDS, DateOrder
from edcli.spelling import level_key
from edcli.text import mention, quoted

_TRUTH_VALUES = {"true": "1", "false": "0"}
# A date such as 24-03-15, in which any of the numbers could be the year.
_THREE_PAIRS = r"^\s*(?P<first>[0-9]{2})[-/.](?P<middle>[0-9]{2})[-/.](?P<last>[0-9]{2})\b"
_LEAST_DISTINCT_DAYS = 15


class Cells:
    """One block's cells. Readers take their columns from here, and report faults for the `Scan` to deal with."""

    def __init__(
        self, block: Block, frame: pl.DataFrame, conventions: Conventions, origin: Origin, dialect: Dialect
    ) -> None:
        self.rows = len(block.lines)
        self.conventions, self.origin = conventions, origin
        self.as_written, self.dialect = {column.name: column for column in frame}, dialect
        self.columns = {name: without_missing(column, dialect.missing) for name, column in self.as_written.items()}
        self.faults: list[Fault] = []
        self.is_left_out = np.zeros(self.rows, bool)
        self.block, self.lines = block, block.lines
        self._numbers: dict[str, Array] = {}
        self._open_ended: dict[str, Array] = {}
        self._first_joined_texts: dict[str, pl.Series] = {}
        self._joined_from: dict[str, str] = {}

    def trial_copy(self) -> Cells:
        """Return a copy for a reading whose faults and warnings are not to count."""
        trial = copy(self)
        trial.origin, trial.faults = replace(self.origin, log=Log()), []
        trial._numbers, trial._open_ended = dict(self._numbers), dict(self._open_ended)
        return trial

    def add_column(self, name: str, column: JoinedColumn, table_name: str) -> None:
        """Add a column of another table. It hides any column of that name in the block."""
        self._joined_from[name] = table_name
        if column.numbers is not None:
            self.columns[name], self._numbers[name] = column.numbers.alias(name), column.numbers.to_numpy()
        if column.texts is not None and column.first_texts is not None:
            self.columns[name], self._first_joined_texts[name] = column.texts.alias(name), column.first_texts

    def first_texts(self, name: str) -> pl.Series:
        """Return a column's cells in the first rows of its file."""
        return self._first_joined_texts[name] if name in self._first_joined_texts else self.conventions.first_rows[name]

    def fault(self, mask: Array, reason: Callable[[int], str], spares_left_out: bool = False) -> None:
        """Mark some rows as faulty. `reason` says what is wrong with one of them, given its index."""
        if mask.any():
            self.faults.append(Fault(mask, reason, spares_left_out))

    def faulty_so_far(self) -> Array:
        """Return the mask of the rows that have been marked as faulty."""
        return any_of((fault.mask for fault in self.faults), self.rows)

    def leave_out(self, mask: Array) -> None:
        """Drop some rows, although nothing is wrong with them."""
        self.is_left_out |= mask

    def keep_left_out(self) -> Array:
        """Keep the rows that were left out after all, and return their mask. The faults so far still spare them."""
        was_left_out, self.is_left_out = self.is_left_out, np.zeros(self.rows, bool)
        self.faults[:] = [fault.without(was_left_out) for fault in self.faults]
        return was_left_out

    def quoted_name(self, name: str) -> str:
        """Quote a column's name for a message, with its file if that is not the block's."""
        return quoted(name) + (f" of {self._joined_from[name]}" if name in self._joined_from else "")

    def quoted_cell(self, name: str, row: int) -> str:
        return quoted(str(self.columns[name][int(row)] or ""))

    @contextmanager
    def blanking(self, name: str, spellings: Collection[str]) -> Iterator[None]:
        """Take some more spellings for missing values in one column, for one reading. A cost may still need them."""
        cells = self.columns[name]
        self.columns[name] = without_missing(cells, spellings)
        try:
            yield
        finally:
            self.columns[name] = cells

    def texts(self, name: str) -> DistinctTexts:
        return DistinctTexts.of(self.columns[name])

    def numbers(self, name: str, advice: str = "", may_be_open_ended: bool = False, unit: str | None = None) -> Array:
        """Read a column as numbers, with NaN for a missing or faulty cell. The shape is (rows,).

        `advice` ends the message about a faulty cell. One such as `3+` is faulty unless `may_be_open_ended`.
        The numbers may have `unit` beside them or, if that is None, a currency.
        """
        if name not in self._numbers:
            values = self._read_numbers(name, advice)
            codes = number_codes(self.dialect.missing)  # Only its value shows that -9,999 or $-9999 is one of them.
            values = np.where(np.isin(values, codes), np.nan, values) if codes else values
            self._numbers[name] = self._without_huge(name, values)
        found = self.conventions.units.get(name)
        if found and not (unit_key(found) == unit_key(unit) if unit else is_currency(found)):
            cause = f"but was in {unit} in training" if unit else f"and must hold plain numbers{advice}"
            raise DataError(f"{self.origin.name}: column {self.quoted_name(name)} is in {found}, {cause}.")
        if name in self._open_ended and not may_be_open_ended:
            self._fault_cells(name, self._open_ended[name], lambda _: "which is not an exact number")
        return self._numbers[name]

    def look_for_decimal_marks(self) -> None:
        """Add the decimal marks that this block's text columns show to the conventions."""
        written = [cells for name, cells in self.columns.items() if self._typed_numbers(name) is None]
        marks = self.conventions.decimal_marks.after_seeing(pl.DataFrame(written))
        self.conventions = replace(self.conventions, decimal_marks=marks)

    def dates(
        self, name: str, training_order: DateOrder | None = None, advice: str = "", first_year: int = USUAL_FIRST_YEAR
    ) -> Array:
        """Read a column as `numbers` does, but as days since 1970. Years of two digits start at `first_year`."""
        reading = _read_date_column(
            self.columns[name], self.lines, self.conventions, self.origin, training_order, first_year
        )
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
        reading = _read_number_column(cells, self.lines, self.conventions, self.origin)
        if reading.is_open_ended is not None:
            self._open_ended[name] = reading.is_open_ended
        return self._accept(name, reading, advice)

    def _accept(self, name: str, reading: _ColumnReading, advice: str) -> Array:
        """Take over a reading's conventions and faults, and return its values."""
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


class Fault(NamedTuple):
    """Some rows of a block that cannot be read, and the reason."""

    mask: Array  # (rows,)
    reason: Callable[[int], str]  # It gets the index of one of those rows.
    spares_left_out: bool = False  # If so, it does not count on a row that is left out.

    def without(self, is_left_out: Array) -> Fault:
        """Take the rows that are left out off the mask, if it spares them."""
        return self._replace(mask=self.mask & ~is_left_out) if self.spares_left_out else self


def any_of(masks: Iterable[Array], rows: int) -> Array:
    """Return the mask of the rows that are set in any of some masks, of which there may be none."""
    return reduce(np.logical_or, masks, np.zeros(rows, bool))


class JoinedColumn(NamedTuple):
    """A column of another table, in the forms that are needed, as read under that table's conventions."""

    numbers: pl.Series | None
    texts: pl.Series | None
    first_texts: pl.Series | None


class DistinctTexts(NamedTuple):
    """A column of text, as its distinct texts and each row's index among them."""

    texts: list[str]  # In order of appearance. A null is "".
    index_of_row: Array  # (rows,): each row's index in `texts`.

    @staticmethod
    def of(cells: pl.Series) -> DistinctTexts:
        cells = cells.fill_null("")
        texts = cells.unique(maintain_order=True)
        return DistinctTexts(texts.to_list(), cells.cast(pl.Enum(texts)).to_physical().to_numpy())

    def by_row(self, by_text: Iterable[Any], dtype: type = float) -> Array:
        """Turn a value for each text into an array with a value for each row."""
        return np.asarray(np.array(list(by_text), dtype)[self.index_of_row])

    def first_row(self, index: int) -> int:
        """Return the first row that has the text with this index."""
        return int(np.argmax(self.index_of_row == index))


class _ColumnReading(NamedTuple):
    """A column of text, read as numbers or as dates."""

    values: Array  # (rows,), with NaN for a missing or faulty cell.
    is_faulty: Array  # (rows,)
    complaint: Callable[[int], str]  # What is wrong with a faulty row's cell, as the end of a sentence.
    conventions: Conventions  # With what this column has shown.
    is_open_ended: Array | None = None  # (rows,): the mask of cells such as 3+, if there are any.


# What earlier rows have shown.


@dataclass(frozen=True, eq=False, kw_only=True)
class Conventions:
    """What the rows so far have shown of how a table is written. Each block hands them on to the next."""

    first_rows: pl.DataFrame  # As text.
    decimal_marks: DecimalMarks
    stated_date_order: DateOrder | None
    date_orders: Mapping[str, DateOrder] = field(default_factory=dict)  # For the columns that needed one.
    units: Mapping[str, str] = field(default_factory=dict)  # Currencies among them.
    warned_of_order: frozenset[str] = frozenset()  # The date columns whose order has been warned about.
    with_year_last: frozenset[str] = frozenset()  # Those whose first rows have passed `_check_year_is_last`.

    def with_unit(self, name: str, unit: str) -> Conventions:
        return replace(self, units={**self.units, name: unit})


class FileConventions(NamedTuple):
    """The decimal marks and date orders that all the rows of a file show."""

    decimal_marks: DecimalMarks
    date_orders: Mapping[str, DateOrder]


class EarlierConventions(NamedTuple):
    """What a part of a table has to be told of the rows before it, if it is read by itself."""

    units: Mapping[str, str]
    warned_of_order: frozenset[str]
    in_file: FileConventions | None  # None at the start of a file.


# A column of text as numbers.


def _read_number_column(cells: pl.Series, lines: Array, conventions: Conventions, origin: Origin) -> _ColumnReading:
    """Read a column as numbers. Polars takes the plain cells and usual amounts, and the rest are read one by one."""
    name = cells.name
    mark, currency = conventions.decimal_marks.of(name), conventions.units.get(name)
    plain = _plain_numbers(cells, mark)
    has_odd_cells = plain.null_count() > cells.null_count()
    if has_odd_cells and not currency:
        first_odd = cells.filter(plain.is_null()).drop_nulls()[0]
        if currency := usual_unit(conventions.first_rows[name].drop_nulls()) or read_number(first_odd).unit:
            conventions = conventions.with_unit(name, currency)
    if has_odd_cells and mark:
        plain = plain.fill_null(_usual_amounts(cells, mark, currency))
    values = plain.to_numpy(writable=True)
    is_faulty = np.zeros(len(cells), bool)
    odd_rows = (plain.is_null() & cells.is_not_null()).arg_true().to_numpy()
    if not len(odd_rows):
        return _ColumnReading(values, is_faulty, lambda _: "", conventions)

    odd = DistinctTexts.of(cells.gather(odd_rows))
    numbers, complaints, open_ends = [], [], []
    has_truth_words = any(level_key(text) in _TRUTH_VALUES for text in odd.texts)
    # Among other numbers, such a word is a mistake.
    is_true_or_false = has_truth_words and all(map(_holds_truth_values, (cells, conventions.first_rows[name])))
    are_durations = any(":" in text for text in odd.texts) and all(
        map(_holds_durations, (cells, conventions.first_rows[name]))
    )
    for index, text in enumerate(odd.texts):
        duration = read_duration(text) if are_durations else None
        written = duration or (read_with_unit(text) if currency else read_number(text))
        open_ended = None if written.by_mark else read_open_ended(text)
        open_ends.append(open_ended is not None)
        written = open_ended or written
        if is_true_or_false and level_key(text) in _TRUTH_VALUES:
            written = read_number(_TRUTH_VALUES[level_key(text)])
        if written.by_mark and written.unit and not currency:
            currency, conventions = written.unit, conventions.with_unit(name, written.unit)
        try:
            number, complaint = _value_and_complaint(text, written, mark, currency)
        except _AmbiguousMark:
            raise DataError(
                f"{origin.at(lines[odd_rows[odd.first_row(index)]])}: {quoted(text)} in column {quoted(name)} could "
                f"be {written.by_mark['.']:g} or {written.by_mark[',']:g}. Name the decimal mark with "
                f"{mention('--decimal', '.')} or {mention('--decimal', ',')}"
            ) from None
        numbers.append(number)
        complaints.append(complaint)
    values[odd_rows] = odd.by_row(numbers)
    is_faulty[odd_rows] = odd.by_row(map(bool, complaints), bool)

    def complaint_about(row: int) -> str:
        return complaints[int(odd.index_of_row[odd_rows.searchsorted(row)])]

    is_open_ended = np.zeros(len(cells), bool)
    is_open_ended[odd_rows] = odd.by_row(open_ends, bool)
    return _ColumnReading(values, is_faulty, complaint_about, conventions, is_open_ended if any(open_ends) else None)


def spelling_of(first_cells: pl.Series, mark: str) -> Spelling | None:
    """Return how a column's numbers are written, or None unless all are usual amounts in the first one's currency."""
    cells = first_cells.drop_nulls()
    first = read_with_unit(cells[0]) if len(cells) else WrittenNumber({})
    if first.unit and first.unit != usual_unit(cells) and not is_currency(first.unit):
        return None
    if mark not in first.by_mark or _usual_amounts(cells, mark, first.unit).has_nulls():
        return None
    return Spelling(mark, first.unit)


def _plain_numbers(cells: pl.Series, mark: str | None) -> pl.Series:
    """Read the cells that are plain numbers under this decimal mark, or under either if it is None. Others are null."""
    if mark != ".":
        needs_care = cells.str.contains("[.,]" if mark is None else r"\.").fill_null(False)
        cells = cells.set(needs_care, None)
    if mark == ",":
        cells = cells.str.replace(",", ".", literal=True)
    return cells.cast(pl.Float64, strict=False)


def _usual_amounts(cells: pl.Series, mark: str, currency: str | None) -> pl.Series:
    """Read amounts such as -$1,234.50 or 1.234,50 €, in the currency that the column has shown. Others are null."""
    group_mark, sign = "," if mark == "." else ".", f"(?:{re.escape(currency)})?" if currency else ""
    digits = rf"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{group_mark}][0-9]{{3}})+)(?:[{mark}][0-9]+)?"
    is_usual = cells.str.contains(rf"^(?:-?{sign} ?{digits}|{sign}-{digits}|-?{digits} ?{sign})$")
    plain = cells.str.replace(currency, "", literal=True) if currency else cells
    plain = plain.str.replace_all(f"[{group_mark} ]", "")
    if mark == ",":
        plain = plain.str.replace(",", ".", literal=True)
    return plain.cast(pl.Float64, strict=False).set(~is_usual, None)


def _holds_truth_values(cells: pl.Series) -> bool:
    return set(map(level_key, DistinctTexts.of(cells).texts)) <= {"", *_TRUTH_VALUES, *_TRUTH_VALUES.values()}


def _holds_durations(cells: pl.Series) -> bool:
    with_digits = cells.filter(cells.str.contains("[1-9]"))
    return 2 * with_digits.str.contains(DURATION).sum() >= len(with_digits)


class _AmbiguousMark(Exception):
    """A number such as 1,234 has two values, and nothing has shown the decimal mark."""


def _value_and_complaint(
    text: str, written: WrittenNumber, mark: str | None, currency: str | None
) -> tuple[float, str]:
    """Return the value of a cell, and what is wrong with it, if anything."""
    if not written.by_mark:
        if is_no_quantity(text):
            return np.nan, ""
        if level_key(text).lstrip("+-") in ("inf", "infinity"):
            return np.inf, ""
        return np.nan, "which is not a number"
    if written.unit and unit_key(written.unit) != unit_key(currency or ""):
        return np.nan, f"but its other cells are in {currency}"
    if mark is None:
        if len(set(written.by_mark.values())) == 1:
            return next(iter(written.by_mark.values())), ""
        if written.unit not in CURRENCIES_WITH_A_POINT or "," not in text:
            raise _AmbiguousMark
        mark = "."  # $1,234 is never a little over one dollar.
    if mark not in written.by_mark:
        return np.nan, f"but the column's decimal mark is '{mark}' (see {mention('--decimal')})"
    return written.by_mark[mark], ""


# A column of text as dates.


def _read_date_column(
    cells: pl.Series,
    lines: Array,
    conventions: Conventions,
    origin: Origin,
    training_order: DateOrder | None,
    first_year: int,
) -> _ColumnReading:
    """Read a column as days since 1970. If that depends on the order of day and month, settle the order first."""
    name, distinct = cells.name, DistinctTexts.of(cells)
    dates = [read_date(text, first_year) for text in distinct.texts]
    # Among written dates, a number is a mistake.
    if not all(dates) and not any(map(read_date, conventions.first_rows[name].drop_nulls().head(_LEAST_DISTINCT_DAYS))):
        dates = [date or read_serial_date(text) for date, text in zip(dates, distinct.texts, strict=True)]
    order = conventions.date_orders.get(name)
    needs_order = any(map(_depends_on_order, dates))
    if needs_order and not conventions.stated_date_order and name not in conventions.with_year_last:
        _check_year_is_last(conventions.first_rows[name], origin, was_so_in_training=training_order is not None)
        conventions = replace(conventions, with_year_last=conventions.with_year_last | {name})
    if order is None and needs_order:
        order = conventions.stated_date_order or _order_shown_by(conventions.first_rows[name], dates)
        if order is None:  # So each date that depends on the order allows both.
            index = next(index for index, date in enumerate(dates) if _depends_on_order(date))
            where = origin.at(lines[distinct.first_row(index)])
            log = Log() if name in conventions.warned_of_order else origin.log  # Once is enough for a folder of files.
            order = _order_in_doubt(distinct.texts[index], name, where, training_order, log)
            conventions = replace(conventions, warned_of_order=conventions.warned_of_order | {name})
        conventions = replace(conventions, date_orders={**conventions.date_orders, name: order})
    settled_order = order or "dmy"  # With none, either gives the same.

    def complaint(row: int) -> str:
        index = int(distinct.index_of_row[row])
        if dates[index]:
            return f"but the column's dates have the {DATE_ORDER_WORDS[settled_order]} (see {mention('--date-order')})"
        return "which is not a date"

    values = distinct.by_row(date.get(settled_order, np.nan) for date in dates)
    are_faulty = (
        settled_order not in date and not is_no_date(text) for text, date in zip(distinct.texts, dates, strict=True)
    )
    return _ColumnReading(values, distinct.by_row(are_faulty, bool), complaint, conventions)


def _depends_on_order(date: WrittenDate) -> bool:
    return date.get("dmy") != date.get("mdy")


def _order_shown_by(first_cells: pl.Series, dates: list[WrittenDate]) -> DateOrder | None:
    """Return the order that most dates show, if any do. A date past the 12th allows only one order."""
    first_dates = [read_date(text) for text in DistinctTexts.of(first_cells).texts]
    votes = Counter(order for date in first_dates + dates if len(date) == 1 for order in date)
    return votes.most_common(1)[0][0] if votes else None


def _check_year_is_last(first_cells: pl.Series, origin: Origin, was_so_in_training: bool) -> None:
    """Refuse dates such as 24-03-15 whose last number, which is read as the year, may well be the day."""
    dates = first_cells.filter(first_cells.str.contains(_THREE_PAIRS))
    if dates.is_empty():
        return
    first, middle, last = (set(part) for part in dates.str.extract_groups(_THREE_PAIRS).struct.unnest().cast(pl.Int8))
    if max(middle) > 12 or not 1 <= min(last) <= max(last) <= 31:
        return
    runs_through_days = len(last) >= max(_LEAST_DISTINCT_DAYS, 2 * len(first))
    # With dashes, the year comes first as often as last.
    if runs_through_days or ("-" in dates[0] and len(last) >= len(first) and not was_so_in_training):
        raise DataError(
            f"{origin.name}: dates such as {quoted(dates[0])} in column {quoted(dates.name)} may have the year first. "
            f"Save them with four digits for the year or, if it comes last, say so with {mention('--date-order')}."
        )


def _order_in_doubt(text: str, name: str, where: str, training_order: DateOrder | None, log: Log) -> DateOrder:
    """Choose an order for a column whose dates all allow both, or raise an error if there is nothing to go by."""
    if text.count(".") >= 2:
        return "dmy"  # Where dates are written with dots, the day comes first.
    doubt = f"{where}: {quoted(text)} in column {quoted(name)} could have the day or the month first."
    if training_order is None:
        raise DataError(f"{doubt} Settle it with {mention('--date-order', 'dmy')} or {mention('--date-order', 'mdy')}.")
    log.warn(
        f"{doubt} It is read {DATE_ORDER_WORDS[training_order]}, as in training; {mention('--date-order')} settles it."
    )
    return training_order
