"""What fastexcel does not tell of an .xlsx workbook, read from its XML."""

import io
import re
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from xml.etree import ElementTree

from xlsxwriter.utility import xl_cell_to_rowcol

# A cell's row and column, from 0.
Address = tuple[int, int]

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
_ODS_CONTENT = "content.xml"
_ODS_SHEET = re.compile(rb'<table:table [^>]*?table:name="([^"]*)"')
_ODS_REPEATS = re.compile(rb'number-(rows|columns)-repeated="(\d{1,12})"')

# Calamine takes memory for every cell from A1 to the last, however empty. Columns A to Z never reach this.
MOST_SPANNED_CELLS = 30_000_000
_LEAST_FILLED_SHARE = 0.1

# The formats of times that a workbook need not define, by their numbers. Only their units matter here.
_BUILT_IN_FORMATS = dict.fromkeys(["18", "19", "20", "21"], "h:mm") | dict.fromkeys(["45", "46", "47"], "[h]:mm")
_TEXT_IN_A_FORMAT = re.compile(r'"[^"]*"|[\\_*].|\[(?![hms]+\])[^\]]*\]')
_DURATION_FORMAT = re.compile(r".*\[[hms]+\].*|[^ydh]*s[^ydh]*")
_CLOCK_FORMAT = re.compile(r"[^yd\[]*h[^yd\[]*")


@dataclass(frozen=True)
class SheetXml:
    """The cells of a sheet that fastexcel misreads or refuses."""

    errors: list[tuple[Address, str]] = field(default_factory=list)  # Except #N/A, an ordinary missing value.
    has_refused_errors: bool = False
    uncalculated_formulas: list[Address] = field(default_factory=list)
    merged: list[tuple[Address, Address]] = field(default_factory=list)  # The first and last cell of each.
    duration_columns: frozenset[int] = frozenset()  # Those with a cell in a format such as [h]:mm or mm:ss.
    clock_columns: frozenset[int] = frozenset()  # Those with a cell in a format such as h:mm.
    far_corner: Address | None = None  # The last row and column, if the sheet is too large for the few cells in it.


class WorkbookXml:
    """The XML of an .xlsx workbook. Of an .ods workbook it finds only the size, and of other formats nothing."""

    ERRORS = (zipfile.BadZipFile, zlib.error, ElementTree.ParseError, KeyError)

    def __init__(self, data: bytes) -> None:
        self._archive = zipfile.ZipFile(io.BytesIO(data)) if data.startswith(b"PK") else None
        self._paths: dict[str, str] = {}
        self.hidden_sheets: set[str] = set()
        if workbook := self._part(_WORKBOOK):
            relations = ElementTree.fromstring(self._part(_RELATIONS))
            targets = {relation.get("Id"): relation.get("Target", "") for relation in relations}
            for sheet in ElementTree.fromstring(workbook).iterfind("{*}sheets/{*}sheet"):
                target = targets[next((value for key, value in sheet.items() if key.endswith("}id")), None)]
                self._paths[sheet.get("name", "")] = target[1:] if target.startswith("/") else f"xl/{target}"
                if sheet.get("state", "visible") != "visible":
                    self.hidden_sheets.add(sheet.get("name", ""))

    def has_cells(self, name: str) -> bool:
        return "chartsheets/" not in self._paths.get(name, "")

    def sheet(self, name: str) -> SheetXml:
        if name not in self._paths:
            return SheetXml()
        xml, formats = self._part(self._paths[name]), self._number_formats()
        cells = list(_ERROR_CELL.finditer(xml)) if b't="e"' in xml else []
        errors = [(_address_of_cell(cell), cell["value"].decode(errors="replace")) for cell in cells]
        return SheetXml(
            errors=[(address, error) for address, error in errors if address and error != "#N/A"],
            has_refused_errors=any(error not in _KNOWN_ERRORS for _, error in errors),
            uncalculated_formulas=self._uncalculated_formulas(xml) if _has_formulas(xml) else [],
            merged=[(_address(first), _address(last)) for first, last in _MERGED.findall(xml)],
            duration_columns=_columns_formatted_as(_DURATION_FORMAT, formats, xml),
            clock_columns=_columns_formatted_as(_CLOCK_FORMAT, formats, xml),
            far_corner=_far_corner(xml),
        )

    def far_corners_of_ods(self) -> Iterator[tuple[str, Address]]:
        """Yield the title, and the last row and column with values, of each .ods sheet that is too large."""
        parts = _ODS_SHEET.split(self._part(_ODS_CONTENT))
        for title, xml in zip(parts[1::2], parts[2::2], strict=True):
            rows = height = width = 0
            for row_xml in xml.split(b"<table:table-row")[1:]:
                last_value = row_xml.rfind(b"office:value-type")
                row_xml = row_xml[: row_xml.find(b">", max(last_value, 0))]
                repeats = _ODS_REPEATS.findall(row_xml)
                rows += next((int(count) for kind, count in repeats if kind == b"rows"), 1)
                if last_value >= 0:
                    cells = row_xml.count(b"<table:table-cell") + row_xml.count(b"<table:covered-table-cell")
                    cells += sum(int(count) - 1 for kind, count in repeats if kind == b"columns")
                    height, width = rows, max(width, cells)
            if _is_too_large(height * width, xml, b"office:value-type"):
                yield title.decode(errors="replace"), (height - 1, width - 1)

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

    def _part(self, path: str) -> bytes:
        return self._archive.read(path) if self._archive and path in self._archive.namelist() else b""

    def _number_formats(self) -> list[str]:
        """Return each style's number format, in lower case and without its literal text."""
        styles = ElementTree.fromstring(self._part(_STYLES) or b"<none/>")
        own = {each.get("numFmtId", ""): each.get("formatCode", "") for each in styles.iterfind("{*}numFmts/*")}
        codes = {key: _TEXT_IN_A_FORMAT.sub("", code.lower()) for key, code in (_BUILT_IN_FORMATS | own).items()}
        return [codes.get(style.get("numFmtId", ""), "") for style in styles.iterfind("{*}cellXfs/*")]

    def _uncalculated_formulas(self, xml: bytes) -> list[Address]:
        """Find the formulas that were never calculated.

        A program that cannot calculate stores no value, or one stand-in throughout: 0, 0.0 or an empty text.
        """
        uncalculated = []
        values_by_column: defaultdict[int, dict[Address, bytes]] = defaultdict(dict)
        for cell in _FORMULA_CELL.finditer(xml):
            if address := _address_of_cell(cell):
                is_text = b't="str"' in cell["head"] or b't="inlineStr"' in cell["head"]
                if cell["value"] is None or not (cell["value"].strip() or is_text):
                    uncalculated.append(address)
                else:
                    values_by_column[address[1]][address] = cell["value"]
        stand_ins = self._stand_ins({value for values in values_by_column.values() for value in values.values()})
        for values in values_by_column.values():
            if stand_ins.issuperset(values.values()):
                uncalculated += values
        return sorted(uncalculated)

    def _stand_ins(self, results: set[bytes]) -> set[bytes]:
        """Return the values that are no true results, given all that a sheet's formulas have stored."""
        if re.search(rb'fullCalcOnLoad="(1|true)"', self._part(_WORKBOOK)):
            return {b"0", b"0.0", b""}
        # Apache POI and Excelize need not ask for a calculation. A spreadsheet leaves signs of having done one.
        stand_ins = {b"0.0", b""}
        has_signs = self._part(_CALCULATION_CHAIN) or b"LibreOffice" in self._part(_PROPERTIES)
        return set() if has_signs or results - stand_ins else stand_ins


def _has_formulas(xml: bytes) -> bool:
    return b"</f>" in xml or b":f>" in xml


def _columns_formatted_as(kind: re.Pattern[str], formats: list[str], xml: bytes) -> frozenset[int]:
    """Return the columns that have a cell whose number format is of some kind."""
    if not (styles := [b"%d" % style for style, code in enumerate(formats) if kind.fullmatch(code)]):
        return frozenset()
    style, column = rb' s="(?:%b)"' % b"|".join(styles), rb' r="([A-Z]{1,3})\d+"'
    letters = re.findall(column + rb"[^>]*?" + style, xml) or re.findall(style + rb"[^>]*?" + column, xml)
    return frozenset(map(_column_index, set(letters)))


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
    return (last_row, last_column) if _is_too_large((last_row + 1) * (last_column + 1), xml, b"c>") else None


def _is_too_large(spanned_cells: int, xml: bytes, sign_of_a_value: bytes) -> bool:
    return spanned_cells > MOST_SPANNED_CELLS and xml.count(sign_of_a_value) < _LEAST_FILLED_SHARE * spanned_cells


def _address_of_cell(cell: re.Match[bytes]) -> Address | None:
    reference = _REFERENCE.search(cell["head"])
    return _address(reference[1]) if reference else None


def _column_index(letters: bytes) -> int:
    return _address(letters + b"1")[1]


def _address(reference: bytes) -> Address:
    row, column = xl_cell_to_rowcol(reference.decode())
    return row, column
