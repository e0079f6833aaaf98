"""What fastexcel does not tell of an .xls workbook, read from its BIFF records."""

import io
import struct
from collections import defaultdict

import olefile

from edcli.io.sheet_faults import (
    BUILT_IN_FORMATS,
    CLOCK_FORMAT,
    DURATION_FORMAT,
    Address,
    SheetFaults,
    are_all_stand_ins,
    bare_format,
    never_calculated,
)

XLS_ERRORS = OSError, struct.error, IndexError

# The bodies of some records, by their kind.
_Records = defaultdict[int, list[bytes]]

_BOF, _EOF, _BOUNDSHEET, _RECALCID, _FORMAT, _XF = 0x809, 0x0A, 0x85, 0x1C1, 0x41E, 0xE0
_MERGEDCELLS, _FORMULA, _BOOLERR, _NUMBER, _RK, _MULRK = 0xE5, 0x06, 0x205, 0x203, 0x27E, 0xBD
_BIFF8 = b"\x00\x06"
_ERRORS = {0: "#NULL!", 7: "#DIV/0!", 15: "#VALUE!", 23: "#REF!", 29: "#NAME?", 36: "#NUM!", 42: "#N/A"}
# A formula's result is a float, or else it ends in this mark and starts with its kind.
_NO_NUMBER, _AN_ERROR, _AN_EMPTY_TEXT = b"\xff\xff", 2, 3
_STAND_INS = {bytes(8), b""}
_CALCULATE_ON_LOAD = 2


def faults_of_xls(data: bytes) -> list[SheetFaults]:
    """Describe each sheet, in the workbook's order."""
    with olefile.OleFileIO(io.BytesIO(data)) as file:
        stream = file.openstream("Workbook" if file.exists("Workbook") else "Book").read()
    book = _records(stream, 0)
    formats, is_from_spreadsheet = _number_formats(book), bool(book[_RECALCID])
    sheets = (_records(stream, struct.unpack_from("<I", body)[0]) for body in book[_BOUNDSHEET])
    return [_faults_of_sheet(sheet, formats, is_from_spreadsheet) for sheet in sheets]


def _records(stream: bytes, start: int) -> _Records:
    """Collect the records of the workbook or the sheet that starts at some byte, without those of its charts."""
    records, depth = _Records(list), 0
    while start + 4 <= len(stream):
        kind, size = struct.unpack_from("<HH", stream, start)
        start += 4 + size
        if (depth := depth + (kind == _BOF) - (kind == _EOF)) < 1:
            break
        if depth == 1:
            records[kind].append(stream[start - size : start])
    return records


def _faults_of_sheet(sheet: _Records, formats: list[str], is_from_spreadsheet: bool) -> SheetFaults:
    errors = [(_address(body), body[6]) for body in sheet[_BOOLERR] if body[7]]
    results: dict[Address, bytes] = {}
    for body in sheet[_FORMULA]:
        kind = body[6] if body[12:14] == _NO_NUMBER else None
        results[_address(body)] = b"" if kind == _AN_EMPTY_TEXT else body[6:14]
        if kind == _AN_ERROR:
            errors.append((_address(body), body[8]))
    is_doubtful = any(body[14] & _CALCULATE_ON_LOAD for body in sheet[_FORMULA])
    is_doubtful |= not is_from_spreadsheet and are_all_stand_ins(results, _STAND_INS)
    ranges = (each for body in sheet[_MERGEDCELLS] for each in struct.iter_unpack("<4H", body[2:]))
    styled = [(column, formats[style]) for column, style in _styles_of_numbers(sheet) if style < len(formats)]
    return SheetFaults(
        errors=[(address, _ERRORS.get(code, "error")) for address, code in sorted(errors)],
        uncalculated_formulas=never_calculated(results, _STAND_INS if is_doubtful else ()),
        merged=[((row, column), last_row) for row, last_row, column, _ in ranges],
        duration_columns={column for column, code in styled if DURATION_FORMAT.fullmatch(code)},
        clock_columns={column for column, code in styled if CLOCK_FORMAT.fullmatch(code)},
    )


def _number_formats(book: _Records) -> list[str]:
    """Return each style's bare number format."""
    codes = dict(BUILT_IN_FORMATS)
    for body in book[_FORMAT]:
        if book[_BOF][0].startswith(_BIFF8):
            code = body[5:].decode("utf-16-le" if body[4] & 1 else "latin-1", "replace")
        else:
            code = body[3:].decode("latin-1")
        codes[struct.unpack_from("<H", body)[0]] = bare_format(code)
    return [codes.get(struct.unpack_from("<H", body, 2)[0], "") for body in book[_XF]]


def _styles_of_numbers(sheet: _Records) -> set[tuple[int, int]]:
    """Return each pair of a column and a style that a cell with a number has."""
    pairs = {struct.unpack_from("<HH", body, 2) for kind in (_NUMBER, _RK, _FORMULA) for body in sheet[kind]}
    for body in sheet[_MULRK]:
        pairs.update(enumerate((style for (style,) in struct.iter_unpack("<H4x", body[4:-2])), _address(body)[1]))
    return pairs


def _address(body: bytes) -> Address:
    row, column = struct.unpack_from("<HH", body)
    return row, column
