"""Working out a text file's layout from its first lines: what separates its cells, and which row is its header."""

from __future__ import annotations

import csv
import io
import itertools
import re
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from edcli.errors import DataError
from edcli.io.csv.records import MAX_RECORD_BYTES, without_backslash_quotes
from edcli.io.dialect import Dialect
from edcli.io.footers import commonest
from edcli.spelling import column_names, level_key, loose_name
from edcli.text import mention

USUAL_SEPARATORS = ",;\t|"
SNIFFED_LINES = 200
_SNIFFED_ROWS = 20
_LEAST_CUT_SHARE = 0.7
# Two words in a cell are too common to show that spaces separate.
_LEAST_SPACED_COLUMNS = 3
_ROWS_IN_A_RUN = 4
_NUMBER_OR_DATE = re.compile(r"[^\w]{0,3}\d[\d\s.,:/'eET+\-]*[^\w]{0,3}")
_ROW_NUMBER_NAME = re.compile(r"(.*id|no?|nr|num|number|row|index|#)\.?", re.IGNORECASE)
_SEPARATOR_HINT = re.compile(r'"?sep=(?P<mark>.)"?[,;\t|]*\s*', re.IGNORECASE | re.ASCII)


@dataclass(frozen=True, kw_only=True)
class Layout:
    """Where the table starts in a text file, and what its columns are."""

    separator: str
    is_aligned: bool  # If so, any run of spaces is one separator.
    header: list[str]
    has_header: bool
    width: int  # Cells in a record. A trailing separator makes it more than the header's.
    header_line: int  # The last line before the rows.
    titles: int  # The number of lines with text above the header.
    top_lines: frozenset[str]  # The header and those lines, as they come again where files were joined.


def find_layout(text: str, name: str, dialect: Dialect) -> Layout:
    """Find the layout from the start of a file's text, as far as the dialect does not state it."""
    start, separator = dialect.skip_rows or 0, dialect.separator
    lines = list(itertools.islice(io.StringIO(text, newline=""), start + SNIFFED_LINES))
    if start < len(lines) and (hint := _SEPARATOR_HINT.fullmatch(lines[start])):
        start += 1
        if not separator and hint["mark"].isascii():
            separator = hint["mark"]
    separator, is_aligned, rows = _likeliest_cutting(lines, start, separator, dialect)
    if not rows:
        where = f" after {mention('--skip-rows')}" if dialect.skip_rows else ""
        raise DataError(f"{name}: there is no header and no rows{where}.")
    has_header = not dialect.no_header and (not dialect.saved_dialect.unnamed_columns or _has_numbered_names(rows))
    titles = _header_index(rows, name) if has_header and dialect.skip_rows is None else 0
    if "\0" in "".join(rows[titles].cells):
        raise DataError(
            f"{name}: it is not a text table. If it is UTF-16 with no BOM, use {mention('--encoding', 'utf-16-le')}."
        )
    if has_header:
        if _lacks_cell_for_row_names(rows[titles], rows[titles + 1 :], lines):
            rows[titles] = replace(rows[titles], cells=["", *rows[titles].cells])
        columns, width = _columns_and_width(rows[titles], rows[titles + 1 :])
        header, header_line = rows[titles].cells[:columns], rows[titles].line
    else:
        width = commonest(len(row.cells) for row in rows)
        columns = width - all(row.extent < width for row in rows)
        header, header_line = [f"column_{index}" for index in range(1, columns + 1)], start
    top_lines = (" ".join(line.split()) if is_aligned else line.rstrip("\r\n") for line in lines[:header_line])
    return Layout(
        separator=separator,
        is_aligned=is_aligned,
        header=header,
        has_header=has_header,
        width=width,
        header_line=header_line,
        titles=titles,
        # With one column, a name could as well be a value.
        top_lines=frozenset(filter(None, top_lines) if has_header and width > 1 else ()),
    )


def shows_a_table(text: str, dialect: Dialect) -> bool:
    """Return whether the start of a pipe is enough to go on: a header and a whole row under it, and not just titles."""
    if not text.endswith("\n"):
        text = text[: text.rfind("\n") + 1]
    try:
        layout = find_layout(text, "", dialect)
    except DataError:
        return False
    below = [line for line in list(io.StringIO(text, newline=""))[layout.header_line :] if line.strip()]
    names = set(map(loose_name, column_names(layout.header)))
    is_header = names.issuperset(map(loose_name, dialect.awaited_columns))
    # It takes many rows to tell a column without a name, or a separator at each line's end, from one shifted row.
    names_every_cell = layout.width == len(layout.header) and all(map(str.strip, layout.header[1:]))
    return (
        bool(below) and is_header and names_every_cell and below[-1].count(layout.separator) >= len(layout.header) - 1
    )


@dataclass(frozen=True)
class _Row:
    """One of the first rows, cut into cells. At least one of them is filled."""

    cells: list[str]
    line: int  # The line on which it ends.
    is_spaced: bool  # Most of its separators have a space after them, as the commas of a sentence do.

    @cached_property
    def filled(self) -> list[str]:
        return [cell.strip() for cell in self.cells if cell.strip()]

    @cached_property
    def numbers(self) -> int:
        """The number of cells that look like numbers or dates."""
        return sum(map(_is_number_or_date, self.filled))

    @cached_property
    def extent(self) -> int:
        """The number of cells up to the last filled one."""
        return next(index for index in range(len(self.cells), 0, -1) if self.cells[index - 1].strip())


def _is_number_or_date(cell: str) -> bool:
    return bool(_NUMBER_OR_DATE.fullmatch(cell.strip()))


# Finding the separator.


class _Cutting(NamedTuple):
    """The first lines, cut into cells by one possible separator."""

    separator: str
    is_aligned: bool
    rows: list[_Row]

    @property
    def cut_rows(self) -> list[_Row]:
        """The rows that have more than one cell."""
        return [row for row in self.rows if len(row.cells) > 1]

    @property
    def width(self) -> int:
        return commonest([len(row.cells) for row in self.cut_rows] or [1])

    @property
    def even_rows(self) -> int:
        """The number of rows that are cut into the usual number of cells."""
        width = self.width
        return sum(len(row.cells) == width for row in self.cut_rows)

    @property
    def is_plainly_a_table(self) -> bool:
        """Whether most rows are cut alike, and the first row or a row of names is cut too.

        Decimal commas cut most rows alike as well, but neither of those.
        """
        if 2 * self.even_rows <= len(self.rows):
            return False
        width = self.width
        return len(self.rows[0].cells) > 1 or any(len(row.cells) == width and not row.numbers for row in self.rows)


def _likeliest_cutting(lines: list[str], start: int, stated: str | None, dialect: Dialect) -> _Cutting:
    """Return the cutting that cuts most rows alike, unless the separator is `stated`."""
    saved = dialect.saved_dialect.separator
    cuttings = [_cut(lines, start, mark) for mark in stated or USUAL_SEPARATORS + (saved or "")]
    best, first = _best_of(cuttings), cuttings[0]
    needed = set(map(loose_name, dialect.needed_columns))

    def has_needed_name(rows: list[_Row]) -> bool:
        return any(loose_name(cell) in needed for row in rows[:_SNIFFED_ROWS] for cell in row.cells)

    # Any mark may turn up in a lone column of free text.
    if not first.cut_rows and has_needed_name(first.rows[:1]) and not has_needed_name(best.cut_rows):
        return first
    if stated or saved == " " or best.is_plainly_a_table:
        return best
    spaced = _cut(lines, start, " ")
    is_a_table = spaced.width >= _LEAST_SPACED_COLUMNS and spaced.even_rows >= _LEAST_CUT_SHARE * len(spaced.rows)
    return _best_of([best, spaced]) if is_a_table and len(spaced.rows) > 1 else best


def _cut(lines: list[str], start: int, separator: str) -> _Cutting:
    single = _Cutting(separator, False, _filled_rows(lines, start, separator))
    if separator != " ":
        return single
    # Two spaces may hold an empty cell, or line the cells up.
    aligned = _Cutting(separator, True, _filled_rows(lines, start, separator, is_aligned=True))
    return aligned if aligned.even_rows > single.even_rows else single


def _filled_rows(lines: list[str], start: int, separator: str, is_aligned: bool = False) -> list[_Row]:
    """Cut the lines from `start` on into rows, without the blank ones. If aligned, a run of spaces is one separator."""
    csv.field_size_limit(max(csv.field_size_limit(), 4 * MAX_RECORD_BYTES))  # The whole process shares it.
    texts = [line.strip(" \r\n") + "\n" for line in lines[start:]] if is_aligned else lines[start:]
    texts = [without_backslash_quotes(text.encode(), separator).decode() for text in texts]
    reader = csv.reader(texts, delimiter=separator, skipinitialspace=is_aligned or separator != " ")
    rows = []
    for cells in reader:
        if "".join(cells).strip():
            text = texts[reader.line_num - 1]
            is_spaced = separator != " " and 2 * text.count(f"{separator} ") >= len(cells)
            rows.append(_Row(cells, start + reader.line_num, is_spaced))
    return rows


def _best_of(cuttings: list[_Cutting]) -> _Cutting:
    most = max(len(cutting.cut_rows) for cutting in cuttings)
    if not most:
        return cuttings[0]
    return max((cutting for cutting in cuttings if len(cutting.cut_rows) >= _LEAST_CUT_SHARE * most), key=_merit)


def _merit(cutting: _Cutting) -> tuple[int, float, int]:
    """Rank a cutting. The best is a table that starts early, has few other separators in its first row, and is wide.

    Decimal commas cut rows alike too, and a sentence above them, but not the header in between.
    """
    rows, width = cutting.rows, cutting.width
    full = [index for index, row in enumerate(rows) if len(row.cells) >= max(width - 1, 2)]
    starts_a_run = (index for index in full if all(len(row.cells) > 1 for row in rows[index : index + _ROWS_IN_A_RUN]))
    first = rows[next(starts_a_run, full[0])]
    others = USUAL_SEPARATORS.replace(cutting.separator, "")
    other_marks = sum(other in cell for cell in first.cells for other in others)
    return -first.line, -other_marks / width, width


# Finding the header.


def _header_index(rows: list[_Row], name: str) -> int:
    """Return the index of the likeliest header above the first row of data."""
    body = _Body(rows)
    if not body.numbers:  # Nothing tells data from names.
        first_rows = rows[:_SNIFFED_ROWS]
        above_data = list(itertools.takewhile(lambda row: not body.repeats(row), first_rows))
        return rows.index(_likeliest_header(above_data if any(map(body.fits, above_data)) else first_rows, body))
    like_data = (index for index, row in enumerate(rows) if body.has_as_many_numbers(row))
    first_like_data = next(like_data, len(rows) - 1)
    plainly_data = (
        index
        for index in itertools.chain([first_like_data], like_data)
        if body.fits(rows[index]) and not body.reads_as_prose(rows[index])
    )
    for first_data in (first_like_data, next(plainly_data, first_like_data)):  # A sentence may hold numbers too.
        above = [row for row in rows[:first_data] if not body.has_as_many_numbers(row)]
        if above and 2 * max(len(row.filled) for row in above) >= body.extent:
            return rows.index(_likeliest_header(above, body))
    # Names may look like data, such as years. The row is a header if it has a word where the data has a number.
    words = [index for index, cell in enumerate(rows[first_like_data].cells) if _could_be_a_name(cell, index)]
    if len(rows) == 1 or any(map(body.has_number_in, words)):
        return first_like_data
    line = rows[first_like_data].line
    raise DataError(
        f"{name}, line {line}: this looks like data, and no header row is above it. Use {mention('--no-header')} if "
        f"there is none, or {mention('--skip-rows', line - 1)} if this is the header."
    )


class _Body:
    """What a row of data is like, judged on the last of the first rows."""

    def __init__(self, rows: list[_Row]) -> None:
        self.rows = rows[-max(1, min(_SNIFFED_ROWS, len(rows) // 2)) :]
        self.numbers = commonest(row.numbers for row in self.rows)
        self.filled = commonest(len(row.filled) for row in self.rows)
        self.extent = commonest(row.extent for row in self.rows)
        self.width = commonest(len(row.cells) for row in self.rows)
        self.is_spaced = any(row.is_spaced for row in self.rows)

    def fits(self, row: _Row) -> bool:
        return row.extent <= self.width and len(row.cells) >= self.extent

    def repeats(self, row: _Row) -> bool:
        """Return whether most of a row's cells come again in the same columns."""
        others = [other.cells for other in self.rows if other.line > row.line]
        columns = itertools.zip_longest(*others)
        again = [bool(cell.strip()) and cell in column for cell, column in zip(row.cells, columns, strict=False)]
        return 2 * sum(again) > len(row.cells)

    def reads_as_prose(self, row: _Row) -> bool:
        return row.is_spaced and not self.is_spaced

    def has_as_many_numbers(self, row: _Row) -> bool:
        return 2 * row.numbers >= self.numbers and 2 * len(row.filled) > self.filled

    def has_number_in(self, index: int) -> bool:
        cells = [row.cells[index] for row in self.rows if index < len(row.cells) and level_key(row.cells[index])]
        return bool(cells) and all(map(_is_number_or_date, cells))


def _could_be_a_name(cell: str, index: int) -> bool:
    """Return whether a cell could name a column. pandas leaves its index, the first column, unnamed."""
    return not _is_number_or_date(cell) and (bool(level_key(cell)) or (index == 0 and not cell.strip()))


def _likeliest_header(rows: list[_Row], body: _Body) -> _Row:
    """Choose the header. Titles and group names fill fewer cells, and a sentence seldom fits the rows below it."""
    most_filled = min(max(len(row.filled) for row in rows), body.extent)

    def merit(row: _Row) -> tuple[bool, bool, bool, int, int]:
        ends_a_sentence = row.is_spaced and row.filled[-1].endswith((".", ":"))
        return body.fits(row), not body.reads_as_prose(row), not ends_a_sentence, len(set(row.filled)), len(row.filled)

    return max((row for row in rows if len(row.filled) >= 0.6 * most_filled), key=merit)


def _has_numbered_names(rows: list[_Row]) -> bool:
    """Return whether a first row has names such as `column_1`, as the output for a file with no header does."""
    return any(re.fullmatch(r"column[ _.]?\d+", cell, re.I) for row in rows[:_SNIFFED_ROWS] for cell in row.filled)


def _lacks_cell_for_row_names(header: _Row, body: list[_Row], lines: list[str]) -> bool:
    """Tell whether each row starts with a name that has no cell in the header, as R's write.table leaves it."""
    names = [row.cells[0] for row in body]
    has_one_more = body and all(row.extent == len(row.cells) == len(header.cells) + 1 for row in body)
    if not has_one_more or len(set(names)) < len(names):
        return False
    if _ROW_NUMBER_NAME.fullmatch(header.cells[0]):  # R quotes a row's name, but not the number after it.
        return all(re.match(r'"\d+".\d', lines[row.line - 1]) for row in body)
    are_quoted = all(lines[row.line - 1].startswith('"') for row in (header, body[0]))
    return are_quoted or (len(names) > 2 and names == [str(number) for number in range(1, len(names) + 1)])


def _columns_and_width(header: _Row, body: list[_Row]) -> tuple[int, int]:
    """Return the number of columns, and the number of cells in a record.

    A column with no name counts if the rows fill it. Cells that all rows leave empty only add to the width.
    """
    if not body:
        return header.extent, header.extent
    body_extent = commonest(row.extent for row in body)
    columns = max(header.extent, min(body_extent, len(header.cells)))
    if body_extent > columns:
        return columns, columns
    return columns, max(columns, commonest(len(row.cells) for row in body))
