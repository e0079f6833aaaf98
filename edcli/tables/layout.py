"""Where the table starts in a text file, and what separates its cells."""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from edcli.errors import DataError
from edcli.tables.records import MAX_RECORD_BYTES

LOOKED_AT_LINES = 200
_SEPARATORS = ",;\t|"
_SEPARATOR_HINT = re.compile(r'"?sep=(?P<mark>.)"?[,;\t|]*\s*', re.IGNORECASE | re.ASCII)
_NUMBER_OR_DATE = re.compile(r"[^\w]{0,3}\d[\d\s.,:/'eET+\-]*[^\w]{0,3}")


@dataclass(frozen=True, kw_only=True)
class Layout:
    separator: str
    header: list[str]
    width: int  # Cells in a record. A trailing separator makes it more than the header's.
    header_line: int  # The line on which the header ends.
    titles: int  # Lines with text above the header.


@dataclass(frozen=True)
class _Row:
    cells: list[str]
    line: int

    @cached_property
    def filled(self) -> list[str]:
        return [cell.strip() for cell in self.cells if cell.strip()]

    @cached_property
    def numbers(self) -> int:
        """How many cells look like numbers or dates."""
        return sum(map(_is_number_or_date, self.filled))

    @cached_property
    def extent(self) -> int:
        """The cells up to the last filled one."""
        return next(place for place in range(len(self.cells), 0, -1) if self.cells[place - 1].strip())


def find_layout(text: str, name: str, separator: str | None, skip_rows: int | None) -> Layout:
    start = skip_rows or 0
    lines = list(itertools.islice(io.StringIO(text, newline=""), start + LOOKED_AT_LINES))
    if start < len(lines) and (hint := _SEPARATOR_HINT.fullmatch(lines[start])):
        start += 1
        if not separator and hint["mark"].isascii():
            separator = hint["mark"]
    rows_by_separator = {mark: _filled_rows(lines, start, mark) for mark in separator or _SEPARATORS}
    if not all(rows_by_separator.values()):
        raise DataError(f"{name}: there is no header and no rows{' after --skip-rows' if skip_rows else ''}.")
    separator = _likeliest_separator(rows_by_separator)
    rows = rows_by_separator[separator]
    titles = 0 if skip_rows is not None else _header_place(rows, name)
    header = rows[titles]
    if "\0" in "".join(header.cells):
        raise DataError(f"{name}: it is not a text table. If it is UTF-16 with no BOM, use --encoding utf-16-le.")
    columns, width = _columns_and_width(header, rows[titles + 1 :])
    return Layout(
        separator=separator, header=header.cells[:columns], width=width, header_line=header.line, titles=titles
    )


def _is_number_or_date(cell: str) -> bool:
    return bool(_NUMBER_OR_DATE.fullmatch(cell.strip()))


def _filled_rows(lines: list[str], start: int, separator: str) -> list[_Row]:
    csv.field_size_limit(4 * MAX_RECORD_BYTES)
    reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=separator != " ")
    return [_Row(cells, start + reader.line_num) for cells in reader if "".join(cells).strip()]


def _commonest(counts: Iterable[int]) -> int:
    """In a tie, the larger."""
    times = Counter(counts)
    return max(times, key=lambda count: (times[count], count))


def _columns_and_width(header: _Row, body: list[_Row]) -> tuple[int, int]:
    """A column with no name counts if the rows fill it. Cells that all rows leave empty only add to the width."""
    if not body:
        return header.extent, header.extent
    body_extent = _commonest(row.extent for row in body)
    columns = max(header.extent, min(body_extent, len(header.cells)))
    if body_extent > columns:
        return columns, columns
    return columns, max(columns, _commonest(len(row.cells) for row in body))


def _likeliest_separator(rows_by_separator: dict[str, list[_Row]]) -> str:
    """The one that cuts most rows alike. Decimal commas cut rows alike too, but not the header above them."""
    cut_rows = {mark: [row for row in rows if len(row.cells) > 1] for mark, rows in rows_by_separator.items()}
    most = max(map(len, cut_rows.values()))
    if not most:
        return next(iter(rows_by_separator))

    def merit(mark: str) -> tuple[int, float, int]:
        """Best is a table that starts early, with few other separators in its first row, and wide."""
        width = _commonest(len(row.cells) for row in cut_rows[mark])
        first = next(row for row in cut_rows[mark] if len(row.cells) > width - 2)
        other_marks = sum(other in cell for cell in first.cells for other in _SEPARATORS if other != mark)
        return -first.line, -other_marks / width, width

    return max((mark for mark, rows in cut_rows.items() if len(rows) >= 0.7 * most), key=merit)


def _header_place(rows: list[_Row], name: str) -> int:
    """The fullest row above the first row of data. Titles and group names fill fewer cells."""
    last_rows = rows[-max(1, min(20, len(rows) // 2)) :]
    usual_numbers = _commonest(row.numbers for row in last_rows)
    if not usual_numbers:  # Nothing tells data from names.
        return max(range(min(20, len(rows))), key=lambda place: len(rows[place].filled))
    usual_filled = _commonest(len(row.filled) for row in last_rows)
    first_data = next(
        place
        for place, row in enumerate(rows)
        if 2 * row.numbers >= usual_numbers and 2 * len(row.filled) > usual_filled
    )
    above = [row.filled for row in rows[:first_data]]
    if above and 2 * max(map(len, above)) >= _commonest(row.extent for row in last_rows):
        return max(range(first_data), key=lambda place: (len(set(above[place])), len(above[place])))
    # Names may look like data, such as years. The row is a header if it has a word where the data has a number.
    pairs = zip(rows[first_data].cells, rows[-1].cells, strict=False)
    if len(rows) == 1 or any(_is_number_or_date(below) and not _is_number_or_date(cell) for cell, below in pairs):
        return first_data
    line = rows[first_data].line
    raise DataError(
        f"{name}, line {line}: this looks like data, and no header row is above it. "
        f"Add column names, or use --skip-rows {line - 1} if this is the header."
    )
