"""What the workbook library does not tell of an .xlsx sheet: its errors, its unworked formulas and its merged cells."""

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

from edcli.arrays import Array
from edcli.errors import DataError, Log, no_temporary_room
from edcli.io.atomic import scratch_folder
from edcli.io.dialect import Dialect
from edcli.io.numbers import ALLOWS_EITHER_MARK, CURRENCIES_WITH_A_POINT, mark_shown_by, read_number
from edcli.text import counted, folded, mention, quoted

# Some writers put a namespace before each tag.
_TAG = rb"(?:\w+:)?"
_FORMULA = rb"<%bf\b[^>]*?(?:/>|>[^<]*</%bf>)" % (_TAG, _TAG)
_ERROR_CELL = re.compile(rb'<%bc\b(?P<head>[^>]* t="e"[^>]*)>(?:%b)?<%bv>(?P<value>#[^<]*)<' % (_TAG, _FORMULA, _TAG))
_FORMULA_CELL = re.compile(
    rb"<%bc\b(?P<head>[^>]*)>%b(?:<%b(?:v>(?P<value>[^<]*)<|(?P<inline>is>)))?" % (_TAG, _FORMULA, _TAG)
)
_MERGED = re.compile(rb'mergeCell ref="([A-Z]+\d+):([A-Z]+\d+)"')
_PLACE = re.compile(rb' r="([A-Z]+\d+)"')
# The library refuses a whole sheet for any other.
_KNOWN_ERRORS = {"#DIV/0!", "#N/A", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!"}
_WORKBOOK, _RELATIONS = "xl/workbook.xml", "xl/_rels/workbook.xml.rels"


class CellAddress(NamedTuple):
    """From 0."""

    row: int
    column: int

    @staticmethod
    def of(reference: bytes) -> CellAddress:
        letters = reference.rstrip(b"0123456789")
        column = 0
        for letter in letters:
            column = 26 * column + letter - ord("A") + 1
        return CellAddress(int(reference[len(letters) :]) - 1, column - 1)

    def __str__(self) -> str:
        letters, rest = "", self.column + 1
        while rest:
            rest, letter = divmod(rest - 1, 26)
            letters = chr(ord("A") + letter) + letters
        return f"{letters}{self.row + 1}"


@dataclass(frozen=True)
class SheetXml:
    errors: list[tuple[CellAddress, str]] = field(default_factory=list)  # But for #N/A, which is an ordinary gap.
    has_refused_errors: bool = False
    unworked_formulas: list[CellAddress] = field(default_factory=list)
    merged: list[tuple[CellAddress, CellAddress]] = field(default_factory=list)  # The first and last cell of each.


class WorkbookXml:
    """For a workbook of another format, it finds nothing."""

    ERRORS = (zipfile.BadZipFile, zlib.error, ElementTree.ParseError, KeyError)

    def __init__(self, data: bytes) -> None:
        self._archive = zipfile.ZipFile(io.BytesIO(data)) if data.startswith(b"PK") else None
        self._paths: dict[str, str] = {}
        self._awaits_calculation = False
        if self._archive and _WORKBOOK in self._archive.namelist():
            workbook = self._archive.read(_WORKBOOK)
            self._awaits_calculation = b'fullCalcOnLoad="1"' in workbook
            targets = {
                each.get("Id"): each.get("Target", "")
                for each in ElementTree.fromstring(self._archive.read(_RELATIONS))
            }
            for sheet in ElementTree.fromstring(workbook).iterfind("{*}sheets/{*}sheet"):
                target = targets[next((value for key, value in sheet.items() if key.endswith("}id")), None)]
                self._paths[sheet.get("name", "")] = target[1:] if target.startswith("/") else f"xl/{target}"

    def has_cells(self, name: str) -> bool:
        return "chartsheets/" not in self._paths.get(name, "")

    def sheet(self, name: str) -> SheetXml:
        if not self._archive or name not in self._paths:
            return SheetXml()
        xml = self._archive.read(self._paths[name])
        cells = list(_ERROR_CELL.finditer(xml)) if b't="e"' in xml else []
        errors = [(_index_of(cell), cell["value"].decode(errors="replace")) for cell in cells]
        return SheetXml(
            errors=[(index, error) for index, error in errors if index and error != "#N/A"],
            has_refused_errors=any(error not in _KNOWN_ERRORS for _, error in errors),
            unworked_formulas=self._unworked_formulas(xml) if re.search(rb"[<:]f[ >]", xml) else [],
            merged=[(CellAddress.of(first), CellAddress.of(last)) for first, last in _MERGED.findall(xml)],
        )

    def with_known_errors(self, name: str) -> bytes:
        """The workbook, with #VALUE! for each of the sheet's errors."""
        assert self._archive
        mended = io.BytesIO()
        with zipfile.ZipFile(mended, "w") as archive:
            for path in self._archive.namelist():
                part = self._archive.read(path)
                if path == self._paths[name]:
                    part = _ERROR_CELL.sub(lambda cell: cell[0].removesuffix(cell["value"] + b"<") + b"#VALUE!<", part)
                archive.writestr(path, part)
        return mended.getvalue()

    def _unworked_formulas(self, xml: bytes) -> list[CellAddress]:
        """A program that cannot calculate stores no value, or 0 throughout and a request to calculate on opening."""
        unworked = []
        values_by_column: defaultdict[int, dict[CellAddress, bytes]] = defaultdict(dict)
        for cell in _FORMULA_CELL.finditer(xml):
            may_be_empty = b't="str"' in cell["head"] or cell["inline"]
            if may_be_empty or not (index := _index_of(cell)):
                continue
            if cell["value"]:
                values_by_column[index.column][index] = cell["value"]
            else:
                unworked.append(index)
        for values in values_by_column.values():
            if self._awaits_calculation and set(values.values()) == {b"0"}:
                unworked += values
        return sorted(unworked)


def _index_of(cell: re.Match[bytes]) -> CellAddress | None:
    reference = _PLACE.search(cell["head"])
    return CellAddress.of(reference[1]) if reference else None


# A workbook's sheet as CSV text, so that titles, gaps and odd cells are treated as in any other file.


_DATE_AT_MIDNIGHT = r"^([\d-]{10}) 00:00:00$"

# A sheet's columns that have cells, by their places from 0. Each starts at the sheet's first row.
_Columns = dict[int, pl.Series]


class SheetText(NamedTuple):
    text: bytes
    comma_columns: list[int]  # The columns of the text that have decimal commas.
    row_starts: Array  # The line on which each row starts, since a cell may hold line breaks.


def sheet_as_text(data: bytes, name: str, dialect: Dialect, log: Log) -> SheetText:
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
    comma_columns = [place_in_text for place_in_text, index in enumerate(columns) if index in with_commas]
    return SheetText(frame.write_csv(include_header=False).encode(), comma_columns, lines.cumsum() - lines + 1)


class _Sheet:
    def __init__(self, book: fastexcel.ExcelReader, name: str, xml: SheetXml) -> None:
        self._book, self.name, self.xml = book, name, xml
        self.is_visible, self.texts = self._load("string")

    def read_as(self, kind: fastexcel.DType) -> _Columns:
        return self._load(kind)[1]

    def typed_masks(self) -> _Columns:
        """Which cells have a type. Only those can be read as booleans."""
        return {index: cells.is_not_null() for index, cells in self.read_as("boolean").items()}

    def _load(self, kind: fastexcel.DType) -> tuple[bool, _Columns]:
        sheet = self._book.load_sheet(self.name, header_row=None, skip_rows=0, dtypes=kind)
        if not sheet.width:
            return sheet.visible == "visible", {}
        indices = [column.absolute_index for column in sheet.selected_columns]
        return sheet.visible == "visible", dict(zip(indices, sheet.to_polars(), strict=True))


def _choose_sheet(data: bytes, name: str, wanted: str | None, log: Log) -> _Sheet:
    book, xml = fastexcel.read_excel(data), WorkbookXml(data)
    names = book.sheet_names
    listed = ", ".join(map(quoted, names))
    if wanted is not None and not (names := [each for each in names if folded(each) == folded(wanted)]):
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
    numbers, columns = sheet.read_as("float"), {}
    for index, text in sheet.texts.items():
        # The library writes numbers with nine decimals, which loses small ones.
        is_rounded = (text.cast(pl.Float64, strict=False) != numbers[index]).fill_null(False)
        columns[index] = text.zip_with(~is_rounded, numbers[index].cast(pl.String))
    return columns


def _settle_marks(sheet: _Sheet, columns: _Columns, stated: str | None, name: str, log: Log) -> list[int]:
    """The columns whose text cells have decimal commas. Their number cells are given commas too."""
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
    """The mask of the texts with one of these marks, which could as well group thousands."""
    return (cells.str.contains(ALLOWS_EITHER_MARK) & cells.str.contains(marks)).fill_null(False)


def _warn_of_doubt(written: _Columns, doubted_marks: str, name: str, log: Log) -> None:
    for index, cells in written.items():
        for row in _in_doubt(cells, doubted_marks).arg_true().head(1):
            number = read_number(cells[row])
            if len(number.by_mark) > 1 and number.currency not in CURRENCIES_WITH_A_POINT:
                log.warn(
                    f"{name}: the text {quoted(cells[row])} in cell {CellAddress(row, index)} is read as "
                    f"{number.by_mark['.']:g}, but could be {number.by_mark[',']:g}. {mention('--decimal')} settles "
                    "it."
                )
                return


def _mend(columns: _Columns, xml: SheetXml, name: str, log: Log) -> None:
    """The library reads each of these as an empty cell or as 0, without a word."""
    if xml.errors:
        cell, error = xml.errors[0]
        log.warn(f"{name}: {counted(len(xml.errors), 'error cell')} read as missing, the first {error} in cell {cell}.")
    if xml.unworked_formulas:
        log.warn(
            f"{name}: {counted(len(xml.unworked_formulas), 'formula')} with no stored value read as missing, the first "
            f"in cell {xml.unworked_formulas[0]}. Open the workbook in a spreadsheet, and save it again."
        )
        for index, cells in columns.items():
            rows = [cell.row for cell in xml.unworked_formulas if cell.column == index and cell.row < len(cells)]
            columns[index] = cells.clone().scatter(rows, None) if rows else cells
    _fill_merged_cells(columns, xml, name, log)


def _fill_merged_cells(columns: _Columns, xml: SheetXml, name: str, log: Log) -> None:
    """A cell that is merged downwards belongs to each of its rows. One merged sideways is a title, or one value."""
    filled: list[tuple[CellAddress, str]] = []
    lists: dict[int, list[str | None]] = {}
    for first, last in xml.merged:
        if first.row < last.row and first.column in columns and first.row < len(columns[first.column]):
            cells = lists.get(first.column) or lists.setdefault(first.column, columns[first.column].to_list())
            if text := cells[first.row]:
                end = min(last.row + 1, len(cells))
                cells[first.row : end] = [text] * (end - first.row)
                filled.append((first, text))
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
    except (fastexcel.FastExcelError, pl.exceptions.PolarsError, *WorkbookXml.ERRORS):
        raise DataError(
            f"{name}: it is damaged, or no workbook, or it has a password. Save it again as .xlsx."
        ) from None


# Rows as a workbook. Text is never taken for a formula or a link, and a cell shows as it was written.


# A spreadsheet keeps 15 digits, and no leading zero.
_NUMBER = r"(?!-0$)-?(?:0|[1-9][0-9]{0,14})(?:[%s](?P<decimals>[0-9]+)(?P<exponent>e-[0-9]+)?)?"
_DATE = re.compile(r"(?:19[1-9]|[2-9][0-9][0-9])[0-9]-[0-9]{2}-[0-9]{2}")
_MOST_SHOWN_DECIMALS = 9
_COLUMN_WIDTH = 14


def write_sheet(
    file: Any, header: Sequence[str], frames: Iterable[pl.DataFrame], are_codes: Sequence[bool], decimal_mark: str
) -> None:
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
        """Whether it was a plain number or date."""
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
        if text.startswith("<r>"):  # The library would take this for its own markup, but escapes it in pieces.
            self._sheet.write_rich_string(self._row, column, text[0], text[1], text[2:])
        elif text:
            self._sheet.write_string(self._row, column, text)
