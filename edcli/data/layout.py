"""Where the table starts in a text file, and what separates its cells."""

import csv
import io
import itertools
import re
from collections import Counter
from dataclasses import dataclass

from edcli.data.records import MAX_RECORD_BYTES
from edcli.errors import DataError

LOOK_LINES = 200
_SEPARATORS = ",;\t|"
_DATA = re.compile(r"[^\w]{0,3}\d[\d\s.,:/'eET+\-]*[^\w]{0,3}")


@dataclass(frozen=True)
class Layout:
    separator: str
    header: list[str]
    width: int  # Cells in a record. A trailing separator makes it more than the header's.
    lines: int  # Lines up to the end of the header.
    titles: int  # Lines with text above the header.


@dataclass(frozen=True)
class _Row:
    cells: list[str]
    line: int

    @property
    def filled(self) -> list[str]:
        return [cell.strip() for cell in self.cells if cell.strip()]

    @property
    def numbers(self) -> int:
        return sum(bool(_DATA.fullmatch(cell)) for cell in self.filled)

    @property
    def used(self) -> int:
        return max(place for place, cell in enumerate(self.cells, 1) if cell.strip())


def find_layout(text: str, name: str, separator: str | None, skip: int | None) -> Layout:
    lines = list(itertools.islice(io.StringIO(text, newline=""), (skip or 0) + LOOK_LINES))
    start = skip or 0
    if start < len(lines) and (hint := re.fullmatch(r'"?sep=(.)"?[,;\t|]*\s*', lines[start], re.IGNORECASE | re.ASCII)):
        separator, start = separator or (hint[1] if hint[1].isascii() else None), start + 1
    readings = {mark: _rows(lines, start, mark) for mark in separator or _SEPARATORS}
    if not all(readings.values()):
        raise DataError(f"{name}: there is no header and no rows{' after --skip-rows' if skip else ''}.")
    separator = _separator(readings)
    rows = readings[separator]
    place = 0 if skip is not None else _header_place(rows, name)
    header, body = rows[place], rows[place + 1 :]
    if "\0" in "".join(header.cells):
        raise DataError(f"{name}: it is not a text table. If it is UTF-16 with no BOM, use --encoding utf-16-le.")
    named = width = header.used
    if body:
        used = _usual([row.used for row in body])
        named = max(named, min(used, len(header.cells)))
        width = max(named, _usual([len(row.cells) for row in body])) if used <= named else named
    return Layout(separator, header.cells[:named], width, header.line, place)


def _rows(lines: list[str], start: int, separator: str) -> list[_Row]:
    csv.field_size_limit(4 * MAX_RECORD_BYTES)
    reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=separator != " ")
    return [_Row(cells, start + reader.line_num) for cells in reader if "".join(cells).strip()]


def _usual(counts: list[int]) -> int:
    tally = Counter(counts)
    return max(tally, key=lambda count: (tally[count], count))


def _separator(readings: dict[str, list[_Row]]) -> str:
    """The one that cuts most rows alike. Decimal commas cut rows alike too, but not the header above them."""
    found = {}
    for mark, rows in readings.items():
        if cut := [len(row.cells) for row in rows if len(row.cells) > 1]:
            width = _usual(cut)
            first = next(row for row in rows if len(row.cells) > max(1, width - 2))
            mixed = sum(other in cell for cell in first.cells for other in _SEPARATORS if other != mark)
            found[mark] = (len(cut), (-first.line, -mixed / width, width))
    if not found:
        return next(iter(readings))
    most = max(count for count, _ in found.values())
    return max((mark for mark in found if found[mark][0] >= 0.7 * most), key=lambda mark: found[mark][1])


def _header_place(rows: list[_Row], name: str) -> int:
    """The fullest row above the first row of data. Titles and group names fill fewer cells."""
    body = rows[-max(1, min(20, len(rows) // 2)) :]
    width, numbers = _usual([row.used for row in body]), _usual([row.numbers for row in body])
    if not numbers:
        top = rows[:20]
        return max(range(len(top)), key=lambda place: len(top[place].filled))
    filled = _usual([len(row.filled) for row in body])
    first = next(place for place, row in enumerate(rows) if 2 * row.numbers >= numbers and 2 * len(row.filled) > filled)
    if first and 2 * max(len(row.filled) for row in rows[:first]) >= width:
        return max(range(first), key=lambda place: (len(set(rows[place].filled)), len(rows[place].filled)))
    if len(rows) == 1 or not all(
        _DATA.fullmatch(a.strip())
        for a, b in zip(rows[first].cells, rows[-1].cells, strict=False)
        if _DATA.fullmatch(b.strip())
    ):
        return first
    raise DataError(
        f"{name}, line {rows[first].line}: this looks like data, and no header row is above it. "
        f"Add column names, or use --skip-rows {rows[first].line - 1} if this is the header."
    )
