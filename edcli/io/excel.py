"""Reading a sheet of a workbook.

It is read by fastexcel and turned into CSV text, so that titles, missing values and odd cells are treated as in any
other file.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import fastexcel
import numpy as np
import polars as pl
from xlsxwriter.utility import xl_rowcol_to_cell

from edcli.arrays import Array
from edcli.errors import DataError
from edcli.io.csv.sniff import SNIFFED_LINES, find_layout
from edcli.io.dialect import Dialect
from edcli.io.excel_xml import WorkbookXml
from edcli.io.numbers import ALLOWS_EITHER_MARK, CURRENCIES_WITH_A_POINT, mark_shown_by, read_number
from edcli.io.ods import faults_of_ods, without_shapes
from edcli.io.sheet_faults import MOST_SPANNED_CELLS, Address, SheetFaults
from edcli.io.sources import without_boms
from edcli.io.xls import XLS_ERRORS, faults_of_xls
from edcli.log import Log
from edcli.spelling import column_names, folded, loose_name
from edcli.text import counted, joined, mention, quoted

# A sheet's columns that have cells, by their indices. Each starts at the sheet's first row.
_Columns = dict[int, pl.Series]
# Why some of those columns cannot be used.
_Causes = dict[int, str]

_DATE_AT_MIDNIGHT = r"^([\d-]{10}) 00:00:00$"
# fastexcel gives a time as a date just after the workbook's day 0, which is in 1899 or 1904.
_LIKE_A_TIME = r"^(1899-|190[04]-.{5} [0:]*[1-9])"
_MILLISECONDS_IN_A_DAY = 86_400_000
_MOST_DAYS_OF_A_TIME = 1_000  # Beyond this, only its format tells a duration from a date.
_LEAST_TABLE_ROWS = 10


class SheetText(NamedTuple):
    """A sheet as CSV text in UTF-8."""

    text: bytes
    comma_columns: list[int]  # The columns of the text that have decimal commas.
    row_starts: Array  # The line on which each row starts, since a cell may hold line breaks.
    unusable: _Causes  # By the columns of the text.


def sheet_as_text(data: bytes, name: str, dialect: Dialect, log: Log) -> SheetText:
    """Read the sheet that the dialect names, or else the one that has the columns needed."""
    with _workbook_errors(name):
        sheet = _choose_sheet(data, name, dialect, log)
        columns = _exact_texts(sheet)
        _blank(columns, (address for address, _ in sheet.faults.errors))  # Those of an .ods come as texts, or as 0.
        with_commas, unusable = _settle_marks(sheet, columns, dialect.decimal)
        _mend_times(sheet, columns, with_commas)
    if errors := [each for each in sheet.faults.errors if each[1] != "#N/A"]:  # That is an ordinary missing value.
        address, error = errors[0]
        count, cell = counted(len(errors), "error cell"), xl_rowcol_to_cell(*address)
        log.warn(f"{name}: {count} read as missing, the first {error} in cell {cell}.")
    if formulas := _blank_uncalculated_formulas(sheet, columns):
        log.note(f"{name}: some formulas have no stored value, and are blank where they are only passed on.")
    unusable |= _fill_merged_cells(sheet, columns, name, log) | formulas
    in_text = {index: index_in_text for index_in_text, index in enumerate(columns)}
    return SheetText(
        _as_csv(columns).encode(),
        [in_text[index] for index in with_commas],
        _row_starts(columns),
        {in_text[index]: cause for index, cause in unusable.items()},
    )


def _as_csv(columns: _Columns) -> str:
    frame = pl.DataFrame(
        [cells.str.replace(_DATE_AT_MIDNIGHT, "$1").alias(str(index)) for index, cells in columns.items()]
    )
    return without_boms(frame.write_csv(include_header=False))  # A sheet that was made from a CSV file may keep it.


def _row_starts(columns: _Columns) -> Array:
    lines = np.ones(max(map(len, columns.values())), np.int64)
    for cells in columns.values():
        if cells.str.contains(r"[\r\n]").any():
            lines += cells.str.count_matches(r"\r\n|\r|\n").fill_null(0).to_numpy()
    return np.asarray(lines.cumsum() - lines + 1)


@contextmanager
def _workbook_errors(name: str) -> Iterator[None]:
    try:
        yield
    except (fastexcel.FastExcelError, pl.exceptions.PolarsError, *WorkbookXml.ERRORS, *XLS_ERRORS):
        raise DataError(
            f"{name}: it is damaged, or no workbook, or it has a password. Save it again as .xlsx."
        ) from None


class _Sheet:
    """One sheet, whose cells fastexcel reads as one type at a time."""

    def __init__(self, book: fastexcel.ExcelReader, name: str, faults: SheetFaults, dialect: Dialect) -> None:
        self._book, self.name, self.faults, self._dialect = book, name, faults, dialect
        self.is_visible, self.texts = self._load("string")

    @cached_property
    def _header(self) -> tuple[list[str], int]:
        rows = SNIFFED_LINES + (self._dialect.skip_rows or 0)
        top = {index: cells.head(rows) for index, cells in self.texts.items()}
        try:
            layout = find_layout(_as_csv(top), self.name, replace(self._dialect, separator=","))
        except DataError:  # It is raised again if this sheet is read.
            return [], 0
        return column_names(layout.header), int(_row_starts(top).searchsorted(layout.header_line, "right"))

    @cached_property
    def names(self) -> set[str]:
        """The loose names of its columns."""
        return set(map(loose_name, self._header[0]))

    @property
    def first_row(self) -> int:
        """The index of the first row under the header."""
        return self._header[1]

    def read_as(self, kind: fastexcel.DType) -> _Columns:
        return self._load(kind)[1]

    def typed_masks(self) -> _Columns:
        """Return each column's mask of the cells that are not text. Only those can be read as booleans."""
        return {index: cells.is_not_null() for index, cells in self.read_as("boolean").items()}

    def _load(self, kind: fastexcel.DType) -> tuple[bool, _Columns]:
        sheet = self._book.load_sheet(self.name, header_row=None, skip_rows=0, dtypes=kind)
        if not sheet.width:
            return sheet.visible == "visible", {}
        indices = [column.absolute_index for column in sheet.selected_columns]
        return sheet.visible == "visible", dict(zip(indices, sheet.to_polars(), strict=True))


# Choosing the sheet.


def _choose_sheet(data: bytes, name: str, dialect: Dialect, log: Log) -> _Sheet:
    xml, wanted = WorkbookXml(data), dialect.sheet
    if xml.part("xl/workbook.bin"):  # Its formulas, merged cells and size are not checked.
        raise DataError(f"{name}: a binary workbook (.xlsb) cannot be read. Save it as .xlsx.")
    if b"</draw:" in (content := xml.part("content.xml")):
        data = xml.with_part("content.xml", content := without_shapes(content))
    known = faults_of_ods(content, xml.part("meta.xml"))
    del content  # It may be many times the size of the file.
    for title, faults in known.items():  # Opening an .ods workbook reads all of its sheets.
        _check_size(name, title, faults)
    book = fastexcel.read_excel(data)
    if not data.startswith(b"PK"):
        known = dict(zip(book.sheet_names, faults_of_xls(data), strict=False))
    titles = book.sheet_names
    listed = ", ".join(map(quoted, titles))
    if wanted is None:
        titles = [title for title in titles if title not in xml.hidden_sheets]
    elif not (titles := [title for title in titles if folded(title) == folded(wanted)][:1]):
        raise DataError(f"{name}: there is no sheet {quoted(wanted)}. The sheets are {listed}.")
    sheets = []
    for title in filter(xml.has_cells, titles):
        faults = known.get(title) or xml.sheet(title)
        _check_size(name, title, faults)
        readable = fastexcel.read_excel(xml.with_known_errors(title)) if faults.has_refused_errors else book
        sheets.append(_Sheet(readable, title, faults, dialect))
    if not (sheets := [sheet for sheet in sheets if sheet.texts and (sheet.is_visible or wanted is not None)]):
        which = "no visible sheet has any cells" if wanted is None else f"sheet {quoted(wanted)} has no cells"
        raise DataError(f"{name}: {which}. The sheets are {listed}.")
    if len(sheets) > 1 and len(sheets := _likeliest(sheets, dialect.needed_columns)) > 1:
        advice = f"Choose one with {mention('--sheet')}, or save each" if dialect.can_name_sheet else "Save the one"
        raise DataError(
            f"{name}: the sheets {joined([quoted(sheet.name) for sheet in sheets])} could each be the data. {advice} "
            "as a file of its own."
        )
    if wanted is None and (count := len(book.sheet_names)) > 1:
        advice = f" {mention('--sheet')} chooses another." if dialect.can_name_sheet else ""
        log.note(f"{name}: read {quoted(sheets[0].name)}, of its {count} sheets.{advice}")
    return sheets[0]


def _check_size(name: str, title: str, faults: SheetFaults) -> None:
    if faults.far_corner:
        raise DataError(
            f"{name}: sheet {quoted(title)} reaches to {xl_rowcol_to_cell(*faults.far_corner)}, and the limit for a "
            f"sheet that is mostly empty is {MOST_SPANNED_CELLS:,} cells. Delete the stray cells below and beside the "
            "table."
        )


def _likeliest(sheets: list[_Sheet], needed_columns: tuple[str, ...]) -> list[_Sheet]:
    """Keep the sheets that have most of the needed columns or, if none has any, those that hold tables of data."""
    needed = set(map(loose_name, needed_columns))
    most = max(len(needed & sheet.names) for sheet in sheets)
    best = [sheet for sheet in sheets if len(needed & sheet.names) == most]
    data = [sheet for sheet in best if not any(_describes(sheet, other) for other in best if other is not sheet)]
    tables = [] if most else list(filter(_is_a_table, data))
    # A short sheet under much the same header may be the rest of a table.
    alike = [sheet for sheet in data if any(_are_mostly_in(table.names, sheet.names) for table in tables)]
    return alike or data or best


def _is_a_table(sheet: _Sheet) -> bool:
    """Return whether a sheet has several columns, and one of them many rows of numbers or of repeated levels."""
    for cells in sheet.texts.values() if len(sheet.texts) > 1 else ():
        first = cells.slice(sheet.first_row).drop_nulls().head(SNIFFED_LINES)
        numbers = sum(bool(read_number(text).by_mark) for text in first)
        if len(first) >= _LEAST_TABLE_ROWS and 2 * max(numbers, len(first) - first.n_unique()) > len(first):
            return True
    return False


def _describes(sheet: _Sheet, other: _Sheet) -> bool:
    """Return whether a sheet is a list of another's columns: it names most of them, and has few rows besides."""
    filled = (cells.drop_nulls() for cells in sheet.texts.values())
    lists = (set(map(loose_name, cells)) for cells in filled if len(cells) <= 2 * len(other.names) + _LEAST_TABLE_ROWS)
    return len(other.names) > 1 and any(_are_mostly_in(other.names, listed) for listed in lists)


def _are_mostly_in(names: set[str], others: set[str]) -> bool:
    return 2 * len(names & others) > len(names) or names == others


# Turning its cells into text.


def _exact_texts(sheet: _Sheet) -> _Columns:
    """Return a sheet's cells as text, with every digit of its numbers."""
    numbers, columns = sheet.read_as("float"), {}
    for index, text in sheet.texts.items():
        # fastexcel writes numbers with nine decimals, which loses small ones.
        is_rounded = (text.cast(pl.Float64, strict=False) != numbers[index]).fill_null(False)
        columns[index] = text.zip_with(~is_rounded, numbers[index].cast(pl.String))
    return columns


def _settle_marks(sheet: _Sheet, columns: _Columns, stated: str | None) -> tuple[list[int], _Causes]:
    """Find the columns whose text cells have decimal commas, and give their number cells commas too.

    Return those columns, and the ones whose mark nothing shows.
    """
    if stated == "." or not (stated or any(map(_may_need_a_mark, columns.values()))):
        return [], {}
    is_typed = sheet.typed_masks()
    written = {index: cells.set(is_typed[index], None) for index, cells in columns.items()}
    marks = {index: stated or mark_shown_by(cells) for index, cells in written.items()}
    if set(marks.values()) - {None} == {","}:  # Then 2,375 follows the other columns, unless 2.375 stands beside it.
        for index, cells in written.items():
            if _in_doubt(cells, ",").any() and not _in_doubt(cells, "[.]").any():
                marks[index] = ","
    with_commas = [index for index, mark in marks.items() if mark == ","]
    in_doubt = [index for index, mark in marks.items() if not mark] if with_commas or "." not in marks.values() else []
    causes = {index: cause for index in in_doubt if (cause := _doubt_about(written[index], index, sheet.first_row))}
    for index in with_commas:
        cells = columns[index]
        columns[index] = cells.zip_with(~is_typed[index], cells.str.replace(".", ",", literal=True))
    return with_commas, causes


def _may_need_a_mark(cells: pl.Series) -> bool:
    """Return whether a column is worth the time that it takes to tell its texts from its numbers."""
    first = cells.head(SNIFFED_LINES)
    return cells.str.contains(r"\d,\d").any() or (_in_doubt(first, "[.]").any() and not mark_shown_by(first))


def _in_doubt(cells: pl.Series, marks: str) -> pl.Series:
    """Return the mask of the texts with one of these marks, where it could as well group thousands."""
    return (cells.str.contains(ALLOWS_EITHER_MARK) & cells.str.contains(marks)).fill_null(False)


def _doubt_about(written: pl.Series, index: int, first_row: int) -> str | None:
    """Describe a column's first text whose value depends on the decimal mark, if it has one."""
    for row in _in_doubt(written[first_row:], "[.,]").arg_true().head(SNIFFED_LINES) + first_row:
        number = read_number(written[row])
        if len(number.by_mark) > 1 and number.unit not in CURRENCIES_WITH_A_POINT:
            return (
                f"has the text {quoted(written[row])} in cell {xl_rowcol_to_cell(row, index)}, which could be "
                f"{number.by_mark['.']:g} or {number.by_mark[',']:g}. Name the decimal mark with "
                f"{mention('--decimal', '.')} or {mention('--decimal', ',')} for the file."
            )
    return None


def _mend_times(sheet: _Sheet, columns: _Columns, with_commas: list[int]) -> None:
    """Write durations as numbers of days, and times of day as a clock does. fastexcel gives dates, or blanks."""
    unread = sheet.faults.unread_times
    durations, clocks = sheet.faults.duration_columns, sheet.faults.clock_columns | set(unread)
    formatted = durations | clocks
    timed = [index for index, cells in columns.items() if index in formatted or cells.str.contains(_LIKE_A_TIME).any()]
    lengths = sheet.read_as("duration") if timed else {}
    for index in timed:
        milliseconds = lengths[index].dt.total_milliseconds()
        if times := unread.get(index):
            milliseconds.scatter(list(times), [round(1_000 * seconds) for seconds in times.values()])
        milliseconds.scatter(range(sheet.first_row), None)
        days = milliseconds / _MILLISECONDS_IN_A_DAY
        is_within_a_day = days.is_between(0, 1, closed="left")
        holds_dates = index not in durations and not times and (days.abs() > _MOST_DAYS_OF_A_TIME).any()
        if holds_dates:  # Among them, 0 stands for none.
            is_time, texts = is_within_a_day, _as_clock(milliseconds).set((days == 0).fill_null(False), None)
        elif index in clocks - durations and is_within_a_day.all():
            is_time, texts = days.is_not_null(), _as_clock(milliseconds)
        else:
            mark = "," if index in with_commas else "."
            is_time, texts = days.is_not_null(), days.cast(pl.String).str.replace(".", mark, literal=True)
        columns[index] = texts.zip_with(is_time.fill_null(False), columns[index])


def _as_clock(milliseconds: pl.Series) -> pl.Series:
    return milliseconds.cast(pl.Datetime("ms")).dt.to_string("%H:%M:%S%.f")


def _blank(columns: _Columns, addresses: Iterable[Address]) -> dict[int, list[int]]:
    """Blank some cells, and return their rows by column."""
    rows_by_column: dict[int, list[int]] = {}
    for row, index in addresses:
        if index in columns:
            rows_by_column.setdefault(index, []).append(row)
    for index, rows in rows_by_column.items():
        columns[index] = columns[index].clone().scatter([row for row in rows if row < len(columns[index])], None)
    return rows_by_column


def _blank_uncalculated_formulas(sheet: _Sheet, columns: _Columns) -> _Causes:
    """Blank the formulas that have no stored value, which fastexcel may give as 0, and return their columns."""
    rows_by_column = _blank(
        columns, (each for each in sheet.faults.uncalculated_formulas if each[0] >= sheet.first_row)
    )
    return {
        index: f"has {counted(len(rows), 'formula')} with no stored value, the first in cell "
        f"{xl_rowcol_to_cell(rows[0], index)}. Open the workbook in a spreadsheet, recalculate it, and save it again."
        for index, rows in rows_by_column.items()
    }


def _fill_merged_cells(sheet: _Sheet, columns: _Columns, name: str, log: Log) -> _Causes:
    """Copy a text that is merged downwards to each of its rows, and return the columns that have such a number.

    A cell that is merged sideways is a title, or one value.
    """
    causes: _Causes = {}
    lists: dict[int, list[str | None]] = {}
    for (row, index), last_row in sorted(sheet.faults.merged):
        if row < last_row and index in columns and row < len(columns[index]) and (text := columns[index][row]):
            cell = xl_rowcol_to_cell(row, index)
            if row >= sheet.first_row and read_number(text).by_mark:
                causes.setdefault(
                    index,
                    f"has a number in the merged cell {cell}, which may hold for each of its rows or be their total. "
                    "Unmerge it, and give each row its own number.",
                )
                continue
            if not lists:
                log.note(f"{name}: a merged text, such as {cell}, counts on each of its rows.")
            cells = lists.get(index) or lists.setdefault(index, columns[index].to_list())
            end = min(last_row + 1, len(cells))
            cells[row:end] = [text] * (end - row)
    columns |= {index: pl.Series(cells, dtype=pl.String) for index, cells in lists.items()}
    return causes
