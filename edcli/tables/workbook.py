"""A workbook's sheet as CSV text, so that titles, gaps and odd cells are treated as in any other file."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import fastexcel
import numpy as np
import polars as pl

from edcli.errors import DataError
from edcli.log import Log
from edcli.numerics.arrays import Array
from edcli.spelling import folded
from edcli.tables.decimal_marks import ALLOWS_EITHER_MARK, mark_shown_by
from edcli.tables.dialect import Dialect
from edcli.tables.number_text import CURRENCIES_WITH_A_POINT, read_number
from edcli.tables.sheet_xml import CellPlace, SheetXml, WorkbookXml
from edcli.words import counted, quoted

_DATE_AT_MIDNIGHT = r"^([\d-]{10}) 00:00:00$"

# A sheet's columns that have cells, by their places from 0. Each starts at the sheet's first row.
_Columns = dict[int, pl.Series]


class SheetText(NamedTuple):
    text: bytes
    comma_places: list[int]  # The columns of the text that have decimal commas.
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
        [cells.str.replace(_DATE_AT_MIDNIGHT, "$1").alias(str(place)) for place, cells in columns.items()]
    )
    comma_places = [place_in_text for place_in_text, place in enumerate(columns) if place in with_commas]
    return SheetText(frame.write_csv(include_header=False).encode(), comma_places, lines.cumsum() - lines + 1)


class _Sheet:
    def __init__(self, book: fastexcel.ExcelReader, name: str, xml: SheetXml) -> None:
        self._book, self.name, self.xml = book, name, xml
        self.is_visible, self.texts = self._load("string")

    def read_as(self, kind: fastexcel.DType) -> _Columns:
        return self._load(kind)[1]

    def typed_masks(self) -> _Columns:
        """Which cells have a type. Only those can be read as booleans."""
        return {place: cells.is_not_null() for place, cells in self.read_as("boolean").items()}

    def _load(self, kind: fastexcel.DType) -> tuple[bool, _Columns]:
        sheet = self._book.load_sheet(self.name, header_row=None, skip_rows=0, dtypes=kind)
        if not sheet.width:
            return sheet.visible == "visible", {}
        places = [column.absolute_index for column in sheet.selected_columns]
        return sheet.visible == "visible", dict(zip(places, sheet.to_polars(), strict=True))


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
                log.note(f"{name}: read {quoted(sheet_name)}, of its {len(names)} sheets. --sheet chooses another.")
            return sheet
    which = "no visible sheet has any cells" if wanted is None else f"sheet {quoted(wanted)} has no cells"
    raise DataError(f"{name}: {which}. The sheets are {listed}.")


def _exact_texts(sheet: _Sheet) -> _Columns:
    numbers, columns = sheet.read_as("float"), {}
    for place, text in sheet.texts.items():
        # The library writes numbers with nine decimals, which loses small ones.
        is_rounded = (text.cast(pl.Float64, strict=False) != numbers[place]).fill_null(False)
        columns[place] = text.zip_with(~is_rounded, numbers[place].cast(pl.String))
    return columns


def _settle_marks(sheet: _Sheet, columns: _Columns, stated: str | None, name: str, log: Log) -> list[int]:
    """The columns whose text cells have decimal commas. Their number cells are given commas too."""
    if stated == "." or not (stated or any(cells.str.contains(r"\d,\d").any() for cells in columns.values())):
        return []
    is_typed = sheet.typed_masks()
    written = {place: cells.set(is_typed[place], None) for place, cells in columns.items()}
    marks = {place: stated or mark_shown_by(cells) for place, cells in written.items()}
    if set(marks.values()) - {None} == {","}:  # Then 2,375 follows the other columns, unless 2.375 stands beside it.
        for place, cells in written.items():
            if _in_doubt(cells, ",").any() and not _in_doubt(cells, "[.]").any():
                marks[place] = ","
    with_commas = [place for place, mark in marks.items() if mark == ","]
    if with_commas or "." not in marks.values():
        doubted_marks = "[.,]" if with_commas else ","
        _warn_of_doubt({place: written[place] for place in marks if not marks[place]}, doubted_marks, name, log)
    for place in with_commas:
        cells = columns[place]
        columns[place] = cells.zip_with(~is_typed[place], cells.str.replace(".", ",", literal=True))
    return with_commas


def _in_doubt(cells: pl.Series, marks: str) -> pl.Series:
    """The mask of the texts with one of these marks, which could as well group thousands."""
    return (cells.str.contains(ALLOWS_EITHER_MARK) & cells.str.contains(marks)).fill_null(False)


def _warn_of_doubt(written: _Columns, doubted_marks: str, name: str, log: Log) -> None:
    for place, cells in written.items():
        for row in _in_doubt(cells, doubted_marks).arg_true().head(1):
            number = read_number(cells[row])
            if len(number.by_mark) > 1 and number.currency not in CURRENCIES_WITH_A_POINT:
                log.warn(
                    f"{name}: the text {quoted(cells[row])} in cell {CellPlace(row, place)} is read as "
                    f"{number.by_mark['.']:g}, but could be {number.by_mark[',']:g}. --decimal settles it."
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
        for place, cells in columns.items():
            rows = [cell.row for cell in xml.unworked_formulas if cell.column == place and cell.row < len(cells)]
            columns[place] = cells.clone().scatter(rows, None) if rows else cells
    _fill_merged_cells(columns, xml, name, log)


def _fill_merged_cells(columns: _Columns, xml: SheetXml, name: str, log: Log) -> None:
    """A cell that is merged downwards belongs to each of its rows. One merged sideways is a title, or one value."""
    filled: list[tuple[CellPlace, str]] = []
    lists: dict[int, list[str | None]] = {}
    for first, last in xml.merged:
        if first.row < last.row and first.column in columns and first.row < len(columns[first.column]):
            cells = lists.get(first.column) or lists.setdefault(first.column, columns[first.column].to_list())
            if text := cells[first.row]:
                end = min(last.row + 1, len(cells))
                cells[first.row : end] = [text] * (end - first.row)
                filled.append((first, text))
    columns |= {place: pl.Series(cells, dtype=pl.String) for place, cells in lists.items()}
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
