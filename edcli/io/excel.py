"""Reading and writing workbooks.

A sheet is read by fastexcel and turned into CSV text, so that titles, missing values and odd cells are treated as in
any other file. What fastexcel does not tell of an .xlsx sheet is read from its XML: its errors, its uncalculated
formulas and its merged cells.
"""

from __future__ import annotations

import datetime
import io
import re
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple
from xml.etree import ElementTree

import fastexcel
import numpy as np
import polars as pl
import xlsxwriter
from xlsxwriter.exceptions import FileCreateError
from xlsxwriter.utility import xl_cell_to_rowcol, xl_rowcol_to_cell

from edcli.arrays import Array
from edcli.errors import DataError, no_temporary_room
from edcli.io.atomic import scratch_folder
from edcli.io.dialect import Dialect
from edcli.io.numbers import ALLOWS_EITHER_MARK, CURRENCIES_WITH_A_POINT, mark_shown_by, read_number
from edcli.io.sources import without_boms
from edcli.log import Log
from edcli.spelling import folded
from edcli.text import counted, mention, quoted

# A cell's row and column, from 0.
_Address = tuple[int, int]
# A sheet's columns that have cells, by their indices. Each starts at the sheet's first row.
_Columns = dict[int, pl.Series]

_DATE_AT_MIDNIGHT = r"^([\d-]{10}) 00:00:00$"

# Some writers put a namespace before each tag.
_TAG = rb"(?:\w+:)?"
_A1 = rb"([A-Z]{1,3}[1-9]\d*)"
_FORMULA = rb"<%bf\b[^>]*?(?:/>|>[^<]*</%bf>)" % (_TAG, _TAG)
_ERROR_CELL = re.compile(rb'<%bc\b(?P<head>[^>]* t="e"[^>]*)>(?:%b)?<%bv>(?P<value>#[^<]*)<' % (_TAG, _FORMULA, _TAG))
_FORMULA_CELL = re.compile(
    rb"<%bc\b(?P<head>[^>]*)>%b(?:<%b(?:v>(?P<value>[^<]*)<|(?P<inline>is>)))?" % (_TAG, _FORMULA, _TAG)
)
_MERGED = re.compile(rb'mergeCell ref="%b:%b"' % (_A1, _A1))
_REFERENCE = re.compile(rb' r="%b"' % _A1)
# fastexcel refuses a whole sheet for any other error.
_KNOWN_ERRORS = {"#DIV/0!", "#N/A", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!"}
_WORKBOOK, _RELATIONS = "xl/workbook.xml", "xl/_rels/workbook.xml.rels"

# A spreadsheet keeps 15 digits, and no leading zero.
_NUMBER = r"(?!-0$)-?(?:0|[1-9][0-9]{0,14})(?:[%s](?P<decimals>[0-9]+)(?P<exponent>e-[0-9]+)?)?"
_DATE = re.compile(r"(?:19[1-9]|[2-9][0-9][0-9])[0-9]-[0-9]{2}-[0-9]{2}")
_MOST_SHOWN_DECIMALS = 9
_COLUMN_WIDTH = 14


# Reading a sheet.


class SheetText(NamedTuple):
    """A sheet as CSV text in UTF-8."""

    text: bytes
    comma_columns: list[int]  # The columns of the text that have decimal commas.
    row_starts: Array  # The line on which each row starts, since a cell may hold line breaks.


def sheet_as_text(data: bytes, name: str, dialect: Dialect, log: Log) -> SheetText:
    """Read the sheet that the dialect names, or else the first visible one that has cells."""
    with _workbook_errors(name):
        sheet = _choose_sheet(data, name, dialect.sheet, log)
        columns = _exact_texts(sheet)
        with_commas = _settle_marks(sheet, columns, dialect.decimal, name, log)
    _mend(columns, sheet.xml, name, log)
    line_breaks = np.sum(
        [cells.str.count_matches(r"\r\n|\r|\n").fill_null(0).to_numpy() for cells in columns.values()], axis=0
    )
    lines = line_breaks.astype(np.int64) + 1
    frame = pl.DataFrame(
        [cells.str.replace(_DATE_AT_MIDNIGHT, "$1").alias(str(index)) for index, cells in columns.items()]
    )
    comma_columns = [index_in_text for index_in_text, index in enumerate(columns) if index in with_commas]
    text = without_boms(frame.write_csv(include_header=False))  # A sheet that was made from a CSV file may keep it.
    return SheetText(text.encode(), comma_columns, lines.cumsum() - lines + 1)


class _Sheet:
    """One sheet, whose cells fastexcel reads as one type at a time."""

    def __init__(self, book: fastexcel.ExcelReader, name: str, xml: _SheetXml) -> None:
        self._book, self.name, self.xml = book, name, xml
        self.is_visible, self.texts = self._load("string")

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


def _choose_sheet(data: bytes, name: str, wanted: str | None, log: Log) -> _Sheet:
    book, xml = fastexcel.read_excel(data), _WorkbookXml(data)
    names = book.sheet_names
    listed = ", ".join(map(quoted, names))
    if wanted is not None and not (names := [title for title in names if folded(title) == folded(wanted)]):
        raise DataError(f"{name}: there is no sheet {quoted(wanted)}. The sheets are {listed}.")
    for sheet_name in filter(xml.has_cells, names):
        sheet_xml = xml.sheet(sheet_name)
        readable = xml.with_known_errors(sheet_name) if sheet_xml.has_refused_errors else None
        sheet = _Sheet(fastexcel.read_excel(readable) if readable else book, sheet_name, sheet_xml)
        if sheet.texts and (sheet.is_visible or wanted is not None):
            if len(names) > 1:
                log.note(
                    f"{name}: read {quoted(sheet_name)}, of its {len(names)} sheets. {mention('--sheet')} chooses "
                    "another."
                )
            return sheet
    which = "no visible sheet has any cells" if wanted is None else f"sheet {quoted(wanted)} has no cells"
    raise DataError(f"{name}: {which}. The sheets are {listed}.")


def _exact_texts(sheet: _Sheet) -> _Columns:
    """Return a sheet's cells as text, with every digit of its numbers."""
    numbers, columns = sheet.read_as("float"), {}
    for index, text in sheet.texts.items():
        # fastexcel writes numbers with nine decimals, which loses small ones.
        is_rounded = (text.cast(pl.Float64, strict=False) != numbers[index]).fill_null(False)
        columns[index] = text.zip_with(~is_rounded, numbers[index].cast(pl.String))
    return columns


def _settle_marks(sheet: _Sheet, columns: _Columns, stated: str | None, name: str, log: Log) -> list[int]:
    """Return the columns whose text cells have decimal commas, and give their number cells commas too."""
    if stated == "." or not (stated or any(cells.str.contains(r"\d,\d").any() for cells in columns.values())):
        return []
    is_typed = sheet.typed_masks()
    written = {index: cells.set(is_typed[index], None) for index, cells in columns.items()}
    marks = {index: stated or mark_shown_by(cells) for index, cells in written.items()}
    if set(marks.values()) - {None} == {","}:  # Then 2,375 follows the other columns, unless 2.375 stands beside it.
        for index, cells in written.items():
            if _in_doubt(cells, ",").any() and not _in_doubt(cells, "[.]").any():
                marks[index] = ","
    with_commas = [index for index, mark in marks.items() if mark == ","]
    if with_commas or "." not in marks.values():
        doubted_marks = "[.,]" if with_commas else ","
        _warn_of_doubt({index: written[index] for index in marks if not marks[index]}, doubted_marks, name, log)
    for index in with_commas:
        cells = columns[index]
        columns[index] = cells.zip_with(~is_typed[index], cells.str.replace(".", ",", literal=True))
    return with_commas


def _in_doubt(cells: pl.Series, marks: str) -> pl.Series:
    """Return the mask of the texts with one of these marks, where it could as well group thousands."""
    return (cells.str.contains(ALLOWS_EITHER_MARK) & cells.str.contains(marks)).fill_null(False)


def _warn_of_doubt(written: _Columns, doubted_marks: str, name: str, log: Log) -> None:
    """Warn of the first text whose value depends on a decimal mark that nothing has shown."""
    for index, cells in written.items():
        for row in _in_doubt(cells, doubted_marks).arg_true().head(1):
            number = read_number(cells[row])
            if len(number.by_mark) > 1 and number.unit not in CURRENCIES_WITH_A_POINT:
                log.warn(
                    f"{name}: the text {quoted(cells[row])} in cell {xl_rowcol_to_cell(row, index)} is read as "
                    f"{number.by_mark['.']:g}, but could be {number.by_mark[',']:g}. {mention('--decimal')} settles "
                    "it."
                )
                return


def _mend(columns: _Columns, xml: _SheetXml, name: str, log: Log) -> None:
    """Warn of errors, blank the uncalculated formulas, and fill merged cells. fastexcel silently gives blanks or 0."""
    if xml.errors:
        address, error = xml.errors[0]
        cell = xl_rowcol_to_cell(*address)
        log.warn(f"{name}: {counted(len(xml.errors), 'error cell')} read as missing, the first {error} in cell {cell}.")
    if formulas := xml.uncalculated_formulas:
        log.warn(
            f"{name}: {counted(len(formulas), 'formula')} with no stored value read as missing, the first "
            f"in cell {xl_rowcol_to_cell(*formulas[0])}. Open the workbook in a spreadsheet, and save it again."
        )
        for index, cells in columns.items():
            rows = [row for row, column in formulas if column == index and row < len(cells)]
            columns[index] = cells.clone().scatter(rows, None) if rows else cells
    _fill_merged_cells(columns, xml, name, log)


def _fill_merged_cells(columns: _Columns, xml: _SheetXml, name: str, log: Log) -> None:
    """Copy a cell that is merged downwards to each of its rows. One merged sideways is a title, or one value."""
    filled: list[tuple[str, str]] = []  # Each cell's address, such as B2, and its text.
    lists: dict[int, list[str | None]] = {}
    for (row, column), (last_row, _) in xml.merged:
        if row < last_row and column in columns and row < len(columns[column]):
            cells = lists.get(column) or lists.setdefault(column, columns[column].to_list())
            if text := cells[row]:
                end = min(last_row + 1, len(cells))
                cells[row:end] = [text] * (end - row)
                filled.append((xl_rowcol_to_cell(row, column), text))
    columns |= {index: pl.Series(cells, dtype=pl.String) for index, cells in lists.items()}
    if number := next((cell for cell, text in filled if read_number(text).by_mark), None):
        log.warn(
            f"{name}: the number in the merged cell {number} counts on each of its rows. Unmerge it if it is a total."
        )
    elif filled:
        log.note(f"{name}: a merged cell, such as {filled[0][0]}, counts on each of its rows.")


@contextmanager
def _workbook_errors(name: str) -> Iterator[None]:
    try:
        yield
    except (fastexcel.FastExcelError, pl.exceptions.PolarsError, *_WorkbookXml.ERRORS):
        raise DataError(
            f"{name}: it is damaged, or no workbook, or it has a password. Save it again as .xlsx."
        ) from None


# What only the XML tells.


@dataclass(frozen=True)
class _SheetXml:
    """The cells of a sheet that fastexcel misreads or refuses."""

    errors: list[tuple[_Address, str]] = field(default_factory=list)  # Except #N/A, an ordinary missing value.
    has_refused_errors: bool = False
    uncalculated_formulas: list[_Address] = field(default_factory=list)
    merged: list[tuple[_Address, _Address]] = field(default_factory=list)  # The first and last cell of each.


class _WorkbookXml:
    """The XML of an .xlsx workbook. In a workbook of another format, it finds nothing."""

    ERRORS = (zipfile.BadZipFile, zlib.error, ElementTree.ParseError, KeyError)

    def __init__(self, data: bytes) -> None:
        self._archive = zipfile.ZipFile(io.BytesIO(data)) if data.startswith(b"PK") else None
        self._paths: dict[str, str] = {}
        self._awaits_calculation = False
        if self._archive and _WORKBOOK in self._archive.namelist():
            workbook = self._archive.read(_WORKBOOK)
            self._awaits_calculation = b'fullCalcOnLoad="1"' in workbook
            relations = ElementTree.fromstring(self._archive.read(_RELATIONS))
            targets = {relation.get("Id"): relation.get("Target", "") for relation in relations}
            for sheet in ElementTree.fromstring(workbook).iterfind("{*}sheets/{*}sheet"):
                target = targets[next((value for key, value in sheet.items() if key.endswith("}id")), None)]
                self._paths[sheet.get("name", "")] = target[1:] if target.startswith("/") else f"xl/{target}"

    def has_cells(self, name: str) -> bool:
        return "chartsheets/" not in self._paths.get(name, "")

    def sheet(self, name: str) -> _SheetXml:
        if not self._archive or name not in self._paths:
            return _SheetXml()
        xml = self._archive.read(self._paths[name])
        cells = list(_ERROR_CELL.finditer(xml)) if b't="e"' in xml else []
        errors = [(_address_of_cell(cell), cell["value"].decode(errors="replace")) for cell in cells]
        return _SheetXml(
            errors=[(address, error) for address, error in errors if address and error != "#N/A"],
            has_refused_errors=any(error not in _KNOWN_ERRORS for _, error in errors),
            uncalculated_formulas=self._uncalculated_formulas(xml) if re.search(rb"[<:]f[ >]", xml) else [],
            merged=[(_address(first), _address(last)) for first, last in _MERGED.findall(xml)],
        )

    def with_known_errors(self, name: str) -> bytes:
        """Return a copy of the workbook, with #VALUE! for each of a sheet's errors."""
        assert self._archive
        mended = io.BytesIO()
        with zipfile.ZipFile(mended, "w") as archive:
            for path in self._archive.namelist():
                part = self._archive.read(path)
                if path == self._paths[name]:
                    part = _ERROR_CELL.sub(lambda cell: cell[0].removesuffix(cell["value"] + b"<") + b"#VALUE!<", part)
                archive.writestr(path, part)
        return mended.getvalue()

    def _uncalculated_formulas(self, xml: bytes) -> list[_Address]:
        """Find the formulas that were never calculated.

        A program that cannot calculate stores no value, or 0 throughout and a request to calculate on opening.
        """
        uncalculated = []
        values_by_column: defaultdict[int, dict[_Address, bytes]] = defaultdict(dict)
        for cell in _FORMULA_CELL.finditer(xml):
            may_be_empty = b't="str"' in cell["head"] or cell["inline"]
            if may_be_empty or not (address := _address_of_cell(cell)):
                continue
            if cell["value"]:
                _, column = address
                values_by_column[column][address] = cell["value"]
            else:
                uncalculated.append(address)
        for values in values_by_column.values():
            if self._awaits_calculation and set(values.values()) == {b"0"}:
                uncalculated += values
        return sorted(uncalculated)


def _address_of_cell(cell: re.Match[bytes]) -> _Address | None:
    reference = _REFERENCE.search(cell["head"])
    return _address(reference[1]) if reference else None


def _address(reference: bytes) -> _Address:
    row, column = xl_cell_to_rowcol(reference.decode())
    return row, column


# Writing a sheet.


def write_sheet(
    file: Any, header: Sequence[str], frames: Iterable[pl.DataFrame], are_codes: Sequence[bool], decimal_mark: str
) -> None:
    """Write rows as a workbook. Text is never taken for a formula or a link, and a cell shows as it was written.

    Plain numbers and dates get their types, except in the columns that `are_codes` marks.
    """
    with scratch_folder() as folder:
        try:
            book = xlsxwriter.Workbook(file, {"constant_memory": True, "tmpdir": folder, "use_zip64": True})
            sheet = _SheetWriter(book, header, decimal_mark)
            for frame in frames:
                for cells in frame.iter_rows():
                    sheet.add_row(cells, are_codes)
            book.close()
        except FileCreateError as error:
            raise no_temporary_room(error.args[0]) from None
        except OSError as error:
            raise no_temporary_room(error) from None


class _SheetWriter:
    def __init__(self, book: Any, header: Sequence[str], decimal_mark: str) -> None:
        self._sheet, self._row = book.add_worksheet(), 0
        self._number = re.compile(_NUMBER % decimal_mark)
        self._shown_as = cache(lambda pattern: book.add_format({"num_format": pattern}))
        self._sheet.set_column(0, len(header) - 1, _COLUMN_WIDTH)
        self._sheet.freeze_panes(1, 0)
        self.add_row(header, [True] * len(header))

    def add_row(self, cells: Sequence[Any], are_codes: Sequence[bool]) -> None:
        for column, (cell, is_code) in enumerate(zip(cells, are_codes, strict=True)):
            if isinstance(cell, str):
                if is_code or not self._write_with_type(column, cell):
                    self._write_text(column, cell)
            elif cell is not None:
                self._sheet.write_number(self._row, column, cell)
        self._row += 1

    def _write_with_type(self, column: int, text: str) -> bool:
        """Write a text as a number or a date if it is plainly one, and return whether it was."""
        if number := self._number.fullmatch(text):
            decimals = len(number["decimals"] or "")
            is_shown_in_full = decimals <= _MOST_SHOWN_DECIMALS and not number["exponent"]
            style = self._shown_as(f"0.{'0' * decimals}".rstrip(".")) if is_shown_in_full else None
            self._sheet.write_number(self._row, column, float(text.replace(",", ".")), style)
            return True
        if _DATE.fullmatch(text):
            with suppress(ValueError):
                date = datetime.date.fromisoformat(text)
                self._sheet.write_datetime(self._row, column, date, self._shown_as("yyyy-mm-dd"))
                return True
        return False

    def _write_text(self, column: int, text: str) -> None:
        if text.startswith("<r>"):  # XlsxWriter would take this for its own markup, but escapes it in pieces.
            self._sheet.write_rich_string(self._row, column, text[0], text[1], text[2:])
        elif text:
            self._sheet.write_string(self._row, column, text)
