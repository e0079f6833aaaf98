"""What the workbook library does not tell of an .xlsx sheet: its errors, its unworked formulas and its merged cells."""

from __future__ import annotations

import io
import re
import zipfile
import zlib
from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple
from xml.etree import ElementTree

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


class CellPlace(NamedTuple):
    """From 0."""

    row: int
    column: int

    @staticmethod
    def of(reference: bytes) -> CellPlace:
        letters = reference.rstrip(b"0123456789")
        column = 0
        for letter in letters:
            column = 26 * column + letter - ord("A") + 1
        return CellPlace(int(reference[len(letters) :]) - 1, column - 1)

    def __str__(self) -> str:
        letters, rest = "", self.column + 1
        while rest:
            rest, letter = divmod(rest - 1, 26)
            letters = chr(ord("A") + letter) + letters
        return f"{letters}{self.row + 1}"


@dataclass(frozen=True)
class SheetXml:
    errors: list[tuple[CellPlace, str]] = field(default_factory=list)  # But for #N/A, which is an ordinary gap.
    has_refused_errors: bool = False
    unworked_formulas: list[CellPlace] = field(default_factory=list)
    merged: list[tuple[CellPlace, CellPlace]] = field(default_factory=list)  # The first and last cell of each.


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
        errors = [(_place_of(cell), cell["value"].decode(errors="replace")) for cell in cells]
        return SheetXml(
            errors=[(place, error) for place, error in errors if place and error != "#N/A"],
            has_refused_errors=any(error not in _KNOWN_ERRORS for _, error in errors),
            unworked_formulas=self._unworked_formulas(xml) if re.search(rb"[<:]f[ >]", xml) else [],
            merged=[(CellPlace.of(first), CellPlace.of(last)) for first, last in _MERGED.findall(xml)],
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

    def _unworked_formulas(self, xml: bytes) -> list[CellPlace]:
        """A program that cannot calculate stores no value, or 0 throughout and a request to calculate on opening."""
        unworked = []
        values_by_column: defaultdict[int, dict[CellPlace, bytes]] = defaultdict(dict)
        for cell in _FORMULA_CELL.finditer(xml):
            may_be_empty = b't="str"' in cell["head"] or cell["inline"]
            if may_be_empty or not (place := _place_of(cell)):
                continue
            if cell["value"]:
                values_by_column[place.column][place] = cell["value"]
            else:
                unworked.append(place)
        for values in values_by_column.values():
            if self._awaits_calculation and set(values.values()) == {b"0"}:
                unworked += values
        return sorted(unworked)


def _place_of(cell: re.Match[bytes]) -> CellPlace | None:
    reference = _PLACE.search(cell["head"])
    return CellPlace.of(reference[1]) if reference else None
