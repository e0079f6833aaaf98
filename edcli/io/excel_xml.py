"""What fastexcel does not tell of an .xlsx workbook, read from its XML."""

import io
import re
import zipfile
import zlib
from xml.etree import ElementTree

from xlsxwriter.utility import xl_cell_to_rowcol

from edcli.io.sheet_faults import (
    BUILT_IN_FORMATS,
    CLOCK_FORMAT,
    DURATION_FORMAT,
    Address,
    SheetFaults,
    are_all_stand_ins,
    bare_format,
    is_too_large,
    never_calculated,
)

# Some writers put a namespace before each tag.
_TAG = rb"(?:\w+:)?"
_A1 = rb"([A-Z]{1,3}[1-9]\d*)"
_FORMULA = rb"<%bf\b[^>]*?(?:/>|>[^<]*</%bf>)" % (_TAG, _TAG)
_ERROR_CELL = re.compile(
    rb'<%bc\b(?P<head>[^>]* t="e"[^>]*)>\s*(?:%b)?\s*<%bv>(?P<value>#[^<]*)<' % (_TAG, _FORMULA, _TAG)
)
_FORMULA_CELL = re.compile(
    rb"<%bc\b(?P<head>[^>]*)>\s*%b\s*(?:<%b(?:v\b[^>]*>|is>\s*<[^>]*>)(?P<value>[^<]*))?" % (_TAG, _FORMULA, _TAG)
)
_MERGED = re.compile(rb'mergeCell ref="%b:%b"' % (_A1, _A1))
_REFERENCE = re.compile(rb' r="%b"' % _A1)
_COLUMN_AND_ROW = re.compile(rb' r="([A-Z]{1,3})(\d+)"')
_PAST_COLUMN_Z = re.compile(rb' r="[A-Z]{2}')
# fastexcel refuses a whole sheet for any other error.
_KNOWN_ERRORS = {"#DIV/0!", "#N/A", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!"}
_WORKBOOK, _RELATIONS, _STYLES = "xl/workbook.xml", "xl/_rels/workbook.xml.rels", "xl/styles.xml"
_CALCULATION_CHAIN, _PROPERTIES = "xl/calcChain.xml", "docProps/app.xml"


class WorkbookXml:
    """The XML of an .xlsx workbook. In other formats it finds no sheets."""

    ERRORS = (zipfile.BadZipFile, zlib.error, ElementTree.ParseError, KeyError)

    def __init__(self, data: bytes) -> None:
        self._archive = zipfile.ZipFile(io.BytesIO(data)) if data.startswith(b"PK") else None
        self._paths: dict[str, str] = {}
        self.hidden_sheets: set[str] = set()
        if workbook := self.part(_WORKBOOK):
            relations = ElementTree.fromstring(self.part(_RELATIONS))
            targets = {relation.get("Id"): relation.get("Target", "") for relation in relations}
            for sheet in ElementTree.fromstring(workbook).iterfind("{*}sheets/{*}sheet"):
                target = targets[next((value for key, value in sheet.items() if key.endswith("}id")), None)]
                self._paths[sheet.get("name", "")] = target[1:] if target.startswith("/") else f"xl/{target}"
                if sheet.get("state", "visible") != "visible":
                    self.hidden_sheets.add(sheet.get("name", ""))

    def has_cells(self, name: str) -> bool:
        return "chartsheets/" not in self._paths.get(name, "")

    def sheet(self, name: str) -> SheetFaults:
        if name not in self._paths:
            return SheetFaults()
        xml, formats = self.part(self._paths[name]), self._number_formats()
        cells = list(_ERROR_CELL.finditer(xml)) if b't="e"' in xml else []
        errors = [(_address_of_cell(cell), cell["value"].decode(errors="replace")) for cell in cells]
        return SheetFaults(
            errors=[(address, error) for address, error in errors if address],
            has_refused_errors=any(error not in _KNOWN_ERRORS for _, error in errors),
            uncalculated_formulas=self._uncalculated_formulas(xml) if _has_formulas(xml) else [],
            merged=[(_address(first), _address(last)[0]) for first, last in _MERGED.findall(xml)],
            duration_columns=_columns_formatted_as(DURATION_FORMAT, formats, xml),
            clock_columns=_columns_formatted_as(CLOCK_FORMAT, formats, xml),
            far_corner=_far_corner(xml),
        )

    def with_known_errors(self, name: str) -> bytes:
        """Return a copy of the workbook, with #VALUE! for each of a sheet's errors."""
        path = self._paths[name]
        xml = _ERROR_CELL.sub(lambda cell: cell[0].removesuffix(cell["value"] + b"<") + b"#VALUE!<", self.part(path))
        return self.with_part(path, xml)

    def with_part(self, path: str, part: bytes) -> bytes:
        """Return a copy of the workbook, with one file of its archive replaced."""
        assert self._archive
        mended = io.BytesIO()
        with zipfile.ZipFile(mended, "w") as archive:
            for each in self._archive.namelist():
                archive.writestr(each, part if each == path else self._archive.read(each))
        return mended.getvalue()

    def part(self, path: str) -> bytes:
        """Return a file of the workbook's archive, or nothing if there is no such file."""
        return self._archive.read(path) if self._archive and path in self._archive.namelist() else b""

    def _number_formats(self) -> list[str]:
        """Return each style's bare number format."""
        styles = ElementTree.fromstring(self.part(_STYLES) or b"<none/>")
        own = {each.get("numFmtId", ""): each.get("formatCode", "") for each in styles.iterfind("{*}numFmts/*")}
        codes = {str(key): bare_format(code) for key, code in (*BUILT_IN_FORMATS.items(), *own.items())}
        return [codes.get(style.get("numFmtId", ""), "") for style in styles.iterfind("{*}cellXfs/*")]

    def _uncalculated_formulas(self, xml: bytes) -> list[Address]:
        results: dict[Address, bytes | None] = {}
        for cell in _FORMULA_CELL.finditer(xml):
            if address := _address_of_cell(cell):
                is_text = b't="str"' in cell["head"] or b't="inlineStr"' in cell["head"]
                results[address] = cell["value"] if is_text or (cell["value"] or b"").strip() else None
        return never_calculated(results, self._stand_ins(results))

    def _stand_ins(self, results: dict[Address, bytes | None]) -> set[bytes]:
        """Return the values that are no true results, given all that a sheet's formulas have stored."""
        if re.search(rb'fullCalcOnLoad="(1|true)"', self.part(_WORKBOOK)):
            return {b"0", b"0.0", b""}
        # Apache POI and Excelize need not ask for a calculation. A spreadsheet leaves signs of having done one.
        stand_ins = {b"0.0", b""}
        has_signs = self.part(_CALCULATION_CHAIN) or b"LibreOffice" in self.part(_PROPERTIES)
        return stand_ins if not has_signs and are_all_stand_ins(results, stand_ins) else set()


def _has_formulas(xml: bytes) -> bool:
    return b"</f>" in xml or b":f>" in xml


def _columns_formatted_as(kind: re.Pattern[str], formats: list[str], xml: bytes) -> set[int]:
    """Return the columns that have a cell whose number format is of some kind."""
    if not (styles := [b"%d" % style for style, code in enumerate(formats) if kind.fullmatch(code)]):
        return set()
    style, column = rb' s="(?:%b)"' % b"|".join(styles), rb' r="([A-Z]{1,3})\d+"'
    letters = re.findall(column + rb"[^>]*?" + style, xml) or re.findall(style + rb"[^>]*?" + column, xml)
    return set(map(_column_index, set(letters)))


def _far_corner(xml: bytes) -> Address | None:
    """Return the last row and column that have values, if they span too many cells of which few are filled."""
    if not _PAST_COLUMN_Z.search(xml):
        return None
    last_row, letters = 0, set()
    for row_xml in xml.split(b"row>"):
        # A cell that has only a format has no closing tag, and takes no memory.
        end = max(row_xml.rfind(b"c>"), 0)
        if last_cell := _COLUMN_AND_ROW.match(row_xml, row_xml.rfind(b' r="', 0, end)):
            letters.add(last_cell[1])
            last_row = max(last_row, int(last_cell[2]) - 1)
    last_column = max(map(_column_index, letters), default=0)
    return (last_row, last_column) if is_too_large((last_row + 1) * (last_column + 1), xml, b"c>") else None


def _address_of_cell(cell: re.Match[bytes]) -> Address | None:
    reference = _REFERENCE.search(cell["head"])
    return _address(reference[1]) if reference else None


def _column_index(letters: bytes) -> int:
    return _address(letters + b"1")[1]


def _address(reference: bytes) -> Address:
    row, column = xl_cell_to_rowcol(reference.decode())
    return row, column
