"""A column of text as numbers."""

import re

import numpy as np
import polars as pl

from edcli.errors import DataError
from edcli.numerics.arrays import Array
from edcli.spelling import level_key
from edcli.tables.blocks import Spelling
from edcli.tables.column_text import ColumnReading, DistinctTexts
from edcli.tables.conventions import Conventions
from edcli.tables.number_text import CURRENCIES_WITH_A_POINT, WrittenNumber, read_number, read_open_ended
from edcli.tables.origin import Origin
from edcli.words import quoted

_TRUTH_VALUES = {"true": "1", "false": "0"}


def read_number_column(cells: pl.Series, lines: Array, conventions: Conventions, origin: Origin) -> ColumnReading:
    """Polars reads the plain cells and the usual amounts, and only the others are looked at one by one."""
    name = cells.name
    mark, currency = conventions.decimal_marks.of(name), conventions.currencies.get(name)
    plain = _plain_numbers(cells, mark)
    if plain.null_count() > cells.null_count() and mark:
        first_odd = read_number(cells.filter(plain.is_null()).drop_nulls()[0])
        if first_odd.by_mark and first_odd.currency and not currency:
            currency, conventions = first_odd.currency, conventions.with_currency(name, first_odd.currency)
        plain = plain.fill_null(_usual_amounts(cells, mark, currency))
    values = plain.to_numpy(writable=True)
    is_faulty = np.zeros(len(cells), bool)
    odd_rows = (plain.is_null() & cells.is_not_null()).arg_true().to_numpy()
    if not len(odd_rows):
        return ColumnReading(values, is_faulty, lambda _: "", conventions)

    odd = DistinctTexts.of(cells.gather(odd_rows))
    numbers, complaints, open_ends = [], [], []
    has_truth_words = any(level_key(text) in _TRUTH_VALUES for text in odd.texts)
    # Among other numbers, such a word is a mistake.
    is_true_or_false = has_truth_words and all(map(_holds_truth_values, (cells, conventions.first_rows[name])))
    for place, text in enumerate(odd.texts):
        written = read_number(text)
        open_ended = None if written.by_mark else read_open_ended(text)
        open_ends.append(open_ended is not None)
        written = open_ended or written
        if is_true_or_false and level_key(text) in _TRUTH_VALUES:
            written = read_number(_TRUTH_VALUES[level_key(text)])
        if written.by_mark and written.currency and not currency:
            currency, conventions = written.currency, conventions.with_currency(name, written.currency)
        try:
            number, complaint = _number(text, written, mark, currency)
        except _AmbiguousMark:
            raise DataError(
                f"{origin.at(lines[odd_rows[odd.first_row(place)]])}: {quoted(text)} in column {quoted(name)} could "
                f"be {written.by_mark['.']:g} or {written.by_mark[',']:g}. "
                "Name the decimal mark with --decimal . or --decimal ,"
            ) from None
        numbers.append(number)
        complaints.append(complaint)
    values[odd_rows] = odd.by_row(numbers)
    is_faulty[odd_rows] = odd.by_row(map(bool, complaints), bool)

    def complaint_about(row: int) -> str:
        return complaints[int(odd.place_of_row[odd_rows.searchsorted(row)])]

    is_open_ended = np.zeros(len(cells), bool)
    is_open_ended[odd_rows] = odd.by_row(open_ends, bool)
    return ColumnReading(values, is_faulty, complaint_about, conventions, is_open_ended if any(open_ends) else None)


class _AmbiguousMark(Exception):
    pass


def _holds_truth_values(cells: pl.Series) -> bool:
    return set(map(level_key, DistinctTexts.of(cells).texts)) <= {"", *_TRUTH_VALUES, *_TRUTH_VALUES.values()}


def _plain_numbers(cells: pl.Series, mark: str | None) -> pl.Series:
    """The cells that need no care. The others are null."""
    if mark != ".":
        needs_care = cells.str.contains("[.,]" if mark is None else r"\.").fill_null(False)
        cells = cells.set(needs_care, None)
    if mark == ",":
        cells = cells.str.replace(",", ".", literal=True)
    return cells.cast(pl.Float64, strict=False)


def _usual_amounts(cells: pl.Series, mark: str, currency: str | None) -> pl.Series:
    """Such as -$1,234.50 or 1.234,50 €, in the currency that the column has shown. The other cells are null."""
    group_mark, sign = "," if mark == "." else ".", f"(?:{re.escape(currency)})?" if currency else ""
    digits = rf"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{group_mark}][0-9]{{3}})+)(?:[{mark}][0-9]+)?"
    is_usual = cells.str.contains(rf"^(?:-?{sign} ?{digits}|{sign}-{digits}|-?{digits} ?{sign})$")
    plain = cells.str.replace(currency, "", literal=True) if currency else cells
    plain = plain.str.replace_all(f"[{group_mark} ]", "")
    if mark == ",":
        plain = plain.str.replace(",", ".", literal=True)
    return plain.cast(pl.Float64, strict=False).set(~is_usual, None)


def spelling_of(first_cells: pl.Series, mark: str) -> Spelling | None:
    """How a column's numbers are written, if its first one shows its currency, or none has any."""
    cells = first_cells.drop_nulls()
    first = read_number(cells[0]) if len(cells) else WrittenNumber({})
    if mark not in first.by_mark or _usual_amounts(cells, mark, first.currency).has_nulls():
        return None
    return Spelling(mark, first.currency)


def _number(text: str, written: WrittenNumber, mark: str | None, currency: str | None) -> tuple[float, str]:
    """The value of a cell, and what is wrong with it."""
    if not written.by_mark:
        key = level_key(text)
        if key in ("", "none"):
            return np.nan, ""
        if key.lstrip("+-") in ("inf", "infinity"):
            return np.inf, ""
        return np.nan, "which is not a number"
    if written.currency and written.currency != currency:
        return np.nan, f"but its other cells are in {currency}"
    if mark is None:
        if len(set(written.by_mark.values())) == 1:
            return next(iter(written.by_mark.values())), ""
        if written.currency not in CURRENCIES_WITH_A_POINT or "," not in text:
            raise _AmbiguousMark
        mark = "."  # $1,234 is never a little over one dollar.
    if mark not in written.by_mark:
        return np.nan, f"but the column's decimal mark is '{mark}' (see --decimal)"
    return written.by_mark[mark], ""
