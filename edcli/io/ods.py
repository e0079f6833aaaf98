"""What fastexcel does not tell of an .ods workbook, read from its XML."""

import html
import re
from collections.abc import Iterator
from itertools import product

from edcli.io.sheet_faults import Address, SheetFaults, are_all_stand_ins, is_too_large, never_calculated

_SHEET = re.compile(rb"""<table:table\s[^>]*?table:name=("[^"]*"|'[^']*')""")
_ROW = re.compile(rb"<table:table-row(?=[\s/>])")
_CELL = re.compile(rb"<table:(?:covered-)?table-cell")
_REPEATS = re.compile(rb'number-(rows|columns)-repeated="(\d{1,12})"')
_SPANNED_ROWS = re.compile(rb'number-rows-spanned="(\d{1,12})"')
_VALUE = re.compile(rb""" office:(?:\w+-)?value=("[^"]*"|'[^']*')""")
_TIME = re.compile(rb'office:time-value="(-?)P(?:(\d+)D)?T?(?:(\d+)H)?(?:(\d+)M)?(?:(\d+(?:\.\d+)?)S)?"')
_SECONDS_IN_UNITS = 86_400, 3_600, 60, 1
_COMMENT = re.compile(rb"<office:annotation.*?</office:annotation>", re.DOTALL)
# Groups and links may nest, and only hold other shapes.
_SHAPE = re.compile(rb"<draw:(?![ga][\s>])([\w-]+)(?:\s[^>]*)?(?<!/)>.*?</draw:\1>", re.DOTALL)
_SHOWN_TEXT = re.compile(rb"<text:p\b[^>]*>([^<]*)")
_LIKE_AN_ERROR = re.compile(rb"#[A-Z]|[A-Z]\w+:\d{3}$")
_TYPE, _FORMULA, _ERROR, _TEXT = b"office:value-type", b"table:formula=", b'value-type="error"', b'value-type="string"'
_SIGN_OF_A_FAULT = re.compile(b"|".join([_FORMULA, _ERROR, b"number-rows-spanned", b"office:time-value"]))
_SPREADSHEET = re.compile(rb"<meta:generator>[^<]*Office")
_STAND_INS = {b"0", b"0.0", b""}


def without_shapes(content: bytes) -> bytes:
    """Take the shapes out of a content.xml, since fastexcel adds a text box's words to the cell that it is tied to."""
    return _SHAPE.sub(b"", content)


def faults_of_ods(content: bytes, meta: bytes) -> dict[str, SheetFaults]:
    """Describe each sheet under its title, given the workbook's content.xml and meta.xml."""
    parts, is_from_spreadsheet = _SHEET.split(content), bool(_SPREADSHEET.search(meta))
    return {
        html.unescape(title[1:-1].decode(errors="replace")): _faults_of_sheet(xml, is_from_spreadsheet)
        for title, xml in zip(parts[1::2], parts[2::2], strict=True)
    }


def _faults_of_sheet(xml: bytes, is_from_spreadsheet: bool) -> SheetFaults:
    rows = list(_repeated(_ROW.split(xml.partition(b"</table:table>")[0])[1:]))
    if far_corner := _far_corner(rows, xml):
        return SheetFaults(far_corner=far_corner)
    faults, results = SheetFaults(), dict[Address, bytes | None]()
    for addresses, cell in _suspect_cells(rows):
        shown = match[1] if (match := _SHOWN_TEXT.search(cell)) else None
        if spanned := _SPANNED_ROWS.search(cell):
            faults.merged += [(address, address[0] + int(spanned[1]) - 1) for address in addresses]
        if time := _TIME.search(cell):
            seconds = sum(
                unit * float(count or 0) for unit, count in zip(_SECONDS_IN_UNITS, time.groups()[1:], strict=True)
            )
            for row, column in addresses:
                faults.unread_times.setdefault(column, {})[row] = -seconds if time[1] else seconds
        # OpenOffice stores an error as the number 0.
        if _ERROR in cell or (_FORMULA in cell and _TEXT not in cell and _LIKE_AN_ERROR.match(shown or b"")):
            faults.errors += [(address, (shown or b"error").decode(errors="replace")) for address in addresses]
            results |= dict.fromkeys(addresses, _ERROR)
        elif _FORMULA in cell:
            # LibreOffice gives an empty text no type.
            text = shown if _TEXT in cell or not shown else None
            results |= dict.fromkeys(addresses, value[1][1:-1] if (value := _VALUE.search(cell)) else text)
    is_doubtful = not is_from_spreadsheet and are_all_stand_ins(results, _STAND_INS)
    faults.uncalculated_formulas = never_calculated(results, _STAND_INS if is_doubtful else ())
    return faults


def _repeated(elements: list[bytes]) -> Iterator[tuple[range, bytes]]:
    """Yield each row or cell, after the indices that it stands for."""
    end = 0
    for xml in elements:
        repeats = _REPEATS.search(xml, 0, xml.find(b">"))
        start, end = end, end + (int(repeats[2]) if repeats else 1)
        yield range(start, end), xml


def _suspect_cells(rows: list[tuple[range, bytes]]) -> Iterator[tuple[list[Address], bytes]]:
    for indices, row in rows:
        if _SIGN_OF_A_FAULT.search(row):
            for columns, cell in _repeated(_CELL.split(_COMMENT.sub(b"", row))[1:]):
                # Empty cells may repeat to the end of the sheet.
                if _SIGN_OF_A_FAULT.search(cell) and (_TYPE in cell or _FORMULA in cell):
                    yield list(product(indices, columns)), cell


def _far_corner(rows: list[tuple[range, bytes]], xml: bytes) -> Address | None:
    """Return the last row and column that have values, if they span too many cells of which few are filled."""
    height = width = 0
    for indices, row in rows:
        if (last_value := max(row.rfind(_TYPE), row.rfind(_FORMULA))) >= 0:
            row = row[: row.find(b">", last_value)]
            cells = row.count(b"<table:table-cell") + row.count(b"<table:covered-table-cell")
            cells += sum(int(count) - 1 for kind, count in _REPEATS.findall(row) if kind == b"columns")
            height, width = indices.stop, max(width, cells)
    return (height - 1, width - 1) if is_too_large(height * width, xml, _TYPE) else None
