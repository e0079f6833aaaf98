"""From checked records to blocks of rows, and from those to columns.

Polars parses the cells. In a large job, a compiled loop takes the usual numbers first.
"""

from __future__ import annotations

import csv
import io
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from edcli import jit
from edcli.arrays import Array
from edcli.errors import DataError
from edcli.io.blocks import BadRow, Block, ColumnNeeds
from edcli.io.csv.records import Records
from edcli.io.csv.sniff import Layout
from edcli.io.footers import (
    FIRST_ROWS,
    LAST_ROWS,
    TOTAL_STEMS,
    TextRow,
    UnlabelledTotals,
    count_footer_rows,
    subtotals_among,
)
from edcli.io.missing import is_no_quantity
from edcli.io.numbers import Spelling, read_number
from edcli.io.sources import Origin, Pause
from edcli.spelling import loose_name
from edcli.text import counted, quoted

# So many separators in the right places are no chance, with and without numbers between them.
_LEAST_SEPARATORS, _LEAST_SEPARATORS_IN_TEXT = 3, 8
_MOST_HELD_BLOCKS = 12
_SECONDS_SAVED_PER_NUMBER = 25e-9
_TRIAL_ROWS = 64
_MOST_CURRENCY_BYTES = 6
# With fewer number columns the compiled loop does not pay, since it still has to pass over the other cells.
_LEAST_SHARE_OF_NUMBERS = 1 / 3


def text_blocks(
    all_records: Iterable[Records | Pause], layout: Layout, origin: Origin, levels: Collection[str], names: list[str]
) -> Iterator[Block]:
    """Yield the blocks of a text file, with its totals and its footer marked. `levels` are labels that are data.

    The last rows may be a footer, so a block is held back until enough rows have followed it. At a pause it is held
    only if its last rows look like one.
    """
    held: deque[_TextBlock] = deque()
    first_rows: list[TextRow] = []
    rows, unlabelled = 0, UnlabelledTotals()
    follows_blank = has_repeated = False
    passed_rows: list[TextRow] = []  # The last ones before a pause.
    for records in all_records:
        if isinstance(records, Pause):
            last_rows = _last_rows(passed_rows, held)
            if held and not count_footer_rows(last_rows, first_rows, rows, levels):
                held[-1].precedes_pause, passed_rows = True, last_rows
                while held:
                    yield held.popleft()
            continue
        block = _TextBlock(records, layout, origin, names, follows_blank)
        block.mark_subtotals(levels, unlabelled)
        follows_blank = block.ends_blank
        if len(block.repeated_top_lines) and not has_repeated:
            has_repeated = True
            origin.log.note(
                f"{origin.at(block.repeated_top_lines[0])}: the header comes again. Each repeat is skipped."
            )
        if not origin.is_sheet:
            _check_no_swallowed_rows(records, layout, origin)
        new_first_rows = min(len(block.lines), FIRST_ROWS - len(first_rows))
        first_rows += map(block.text_row, range(new_first_rows))
        rows += len(block.lines)
        if len(block.lines) or block.broken:
            held.append(block)
        while len(held) > _MOST_HELD_BLOCKS or sum(len(later.lines) for later in list(held)[1:]) >= LAST_ROWS:
            yield held.popleft()
    _mark_footer(held, count_footer_rows(_last_rows(passed_rows, held), first_rows, rows, levels))
    yield from held


def _last_rows(earlier: list[TextRow], last_blocks: Iterable[_TextBlock]) -> list[TextRow]:
    in_blocks = (block.text_row(row) for block in last_blocks for row in range(len(block.lines))[-LAST_ROWS:])
    return [*earlier, *in_blocks][-LAST_ROWS:]


def _mark_footer(last_blocks: Sequence[_TextBlock], count: int) -> None:
    """Mark the last `count` rows as the footer."""
    for block in reversed(last_blocks):
        block.footer_rows = min(count, len(block.lines))
        count -= block.footer_rows


def _check_no_swallowed_rows(records: Records, layout: Layout, origin: Origin) -> None:
    """Refuse a quoted cell whose lines look like whole rows. Two stray quotes make one cell of all between them."""
    separator, width = layout.separator.encode(), layout.width
    for record in records.with_line_breaks.tolist():
        lines = [line.split(separator) for line in records.raw(record).splitlines() if line.strip()]
        whole = [cells for cells in lines if len(cells) == width]
        if width == 1 or len(lines) < 2 or min(map(len, lines)) < width or 2 * len(whole) <= len(lines):
            continue
        # An address has commas too, so the lines must also have numbers where the rows around them do.
        around = (records.raw(other).split(separator) for other in _around(record, len(records.starts)))
        columns = zip(*(cells for cells in around if len(cells) == width), strict=True)
        numbers = [index for index, cells in enumerate(columns) if _are_numbers(cells)]
        are_alike = not numbers or all(_are_numbers([cells[index] for index in numbers]) for cells in whole)
        if are_alike and len(lines) * (width - 1) >= (_LEAST_SEPARATORS if numbers else _LEAST_SEPARATORS_IN_TEXT):
            raise DataError(
                f"{origin.at(records.lines[record])}: a quoted cell runs over {len(lines):,} lines that look like "
                "whole rows. Take out the stray quote there or, if it is one cell, save the table as Parquet or .xlsx."
            )


def _around(index: int, count: int) -> Iterator[int]:
    return (other for other in range(max(index - LAST_ROWS, 0), min(index + LAST_ROWS, count)) if other != index)


def _are_numbers(cells: Iterable[bytes]) -> bool:
    """Tell whether some cells are numbers, and all the others are missing."""
    texts = [cell.decode(errors="replace").strip('" ') for cell in cells]
    filled = [text for text in texts if not is_no_quantity(text)]
    return bool(filled) and all(read_number(text).by_mark for text in filled)


class _TextBlock(Block):
    """A block of a text file. Blank records and repeats of the header are skipped, and miscounted ones are broken."""

    def __init__(self, records: Records, layout: Layout, origin: Origin, names: list[str], follows_blank: bool) -> None:
        self._records, self._layout, self._origin, self._names = records, layout, origin, names
        # The cells after the last named column. No real name ends in a space.
        self._spare_names = [f"{index} " for index in range(len(names), layout.width)]
        self.broken = []
        separator = layout.separator.encode()
        is_blank = records.blank(layout.separator)
        self._follows_blank, self.ends_blank = np.append(follows_blank, is_blank[:-1]), bool(is_blank[-1])
        is_top_line = records.among(layout.top_lines)
        self.repeated_top_lines = records.lines[is_top_line]
        is_row = ~(is_blank | is_top_line)
        self._padded: dict[int, bytes] = {}
        for record in np.flatnonzero(is_row & (records.cell_counts != layout.width)).tolist():
            raw, cells = records.raw(record), int(records.cell_counts[record])
            lacks_only_spare_cells = cells == len(names) and not raw.endswith(separator)
            if lacks_only_spare_cells:
                self._padded[record] = raw + separator * len(self._spare_names) + b"\n"
            else:
                is_row[record] = False
                text = raw.decode()
                self.broken.append(BadRow(int(records.lines[record]), self._miscount_reason(cells, text), text))
        self._record_of_row = np.flatnonzero(is_row)
        self.lines = records.lines[self._record_of_row]

    def mark_subtotals(self, levels: Collection[str], unlabelled: UnlabelledTotals) -> None:
        labelled = np.flatnonzero(self._records.starting_with_one_of(TOTAL_STEMS)[self._record_of_row])
        bare = np.flatnonzero(self._records.lacking_first_cell(self._layout.separator)[self._record_of_row])
        self.subtotals = subtotals_among(labelled.tolist(), self.text_row, len(self.lines), levels)
        self.subtotals += unlabelled.among(bare, self.text_row, len(self.lines))

    def _bytes_of_rows(self) -> Sequence[bytes | memoryview]:
        records, kept, padded = self._records, self._record_of_row, self._padded
        is_one_run = len(kept) and kept[-1] == len(kept) - 1
        if is_one_run and not padded:
            return [memoryview(records.data)[: records.ends[kept[-1]]]]
        return [
            padded.get(record) or records.data[records.starts[record] : records.ends[record]]
            for record in kept.tolist()
        ]

    def _miscount_reason(self, cells: int, record: str) -> str:
        if cells == 1:
            hint = f"It reads {quoted(record)}"
        else:
            hint = "The row may be cut off" if cells < self._layout.width else "Look for a separator in unquoted text"
        usual = "the header has" if self._layout.has_header else "most have"
        trailing = " and the other rows end in a separator" if self._spare_names else ""
        return f"the row has {counted(cells, 'cell')}, but {usual} {len(self._names)}{trailing}. {hint}"

    def frame(self, needs: ColumnNeeds) -> pl.DataFrame:
        names = self._names + self._spare_names
        wanted = {*needs.numbers, *needs.texts, *self._spare_names}
        indices = [index for index, name in enumerate(names) if name in wanted] or [0]
        numbers = {index for index in indices if names[index] in needs.numbers}
        spelling_of = dict(needs.spellings)
        spellings = {index: spelling_of[name] for index, name in enumerate(names) if name in spelling_of}
        layout = CellLayout(self._layout.separator, len(names), indices, numbers, spellings)
        columns = None
        if not self._padded:
            columns = parse_rows_compiled(self._records.data, self._records.starts[self._record_of_row], layout)
        columns = columns or parse_rows(self._bytes_of_rows(), layout)
        return pl.DataFrame({names[index]: column for index, column in zip(indices, columns, strict=True)})

    def record(self, row: int) -> str:
        return self._records.raw(self._record_of_row[row]).decode()

    def texts_of(self, row: int) -> dict[str, str]:
        return dict(zip(self._names, self.text_row(row).cells, strict=False))

    def may_have_commas(self) -> bool:
        return b"," in self._records.data

    def text_row(self, row: int) -> TextRow:
        return TextRow(self._cells_of(self.record(row)), bool(self._follows_blank[self._record_of_row[row]]))

    def refuse_second_header(self, bad_row: BadRow) -> None:
        names = [loose_name(cell.strip('"')) for cell in self._cells_of(bad_row.record)]
        known = [loose_name(cell) for cell in self._layout.header]
        is_header = self._layout.has_header and 2 * len(set(known).intersection(names) - {""}) > max(len(known), 2)
        if is_header and names[: len(known)] != known:
            raise DataError(
                f"{self._origin.at(bad_row.line)}: this is a second header, with other columns or another order. "
                "Name the files one by one, and their columns will be matched by name."
            )

    def overflowing(self, frame: pl.DataFrame) -> Array:
        mask = super().overflowing(frame)
        for name in self._spare_names:
            mask |= frame[name].str.strip_chars().fill_null("").ne("").to_numpy()
        return mask

    def _cells_of(self, record: str) -> list[str]:
        return next(csv.reader(io.StringIO(record, newline=""), delimiter=self._layout.separator), [])


# Parsing the cells.


class CellLayout(NamedTuple):
    """Which cells of each record to parse, and how."""

    separator: str
    width: int
    wanted: Sequence[int]  # The indices of the columns to read, in order.
    numbers: Collection[int]  # Those to read as Float64. If one of their cells is no number, they may come as text.
    spellings: Mapping[int, Spelling]  # For the columns of amounts, which may come as Float64 or as text.


def parse_rows(rows: Sequence[bytes | memoryview], layout: CellLayout) -> list[pl.Series]:
    """Parse the wanted columns of some records with Polars."""
    # Our own header line also stops Polars from taking the first bytes for a byte-order mark or for zlib.
    names = [f"c{index}" for index in range(layout.width)]
    data = b"".join([layout.separator.join(names).encode(), b"\n", *rows])

    def read(numbers: Collection[int]) -> list[pl.Series]:
        schema = {name: pl.Float64 if index in numbers else pl.String for index, name in enumerate(names)}
        return pl.read_csv(data, separator=layout.separator, schema=schema, columns=list(layout.wanted)).get_columns()

    try:
        return read(layout.numbers)
    except pl.exceptions.ComputeError:
        return read(numbers=())


def parse_rows_compiled(data: bytes, row_starts: Array, layout: CellLayout) -> list[pl.Series] | None:
    """Parse the same cells as `parse_rows` with the compiled loop, or return None where that would not pay."""

    def are_enough(numbers: Collection[int]) -> bool:
        return len(numbers) > _LEAST_SHARE_OF_NUMBERS * layout.width

    if layout.separator in "+-.":  # It could be taken for part of a number.
        return None
    # Taken for a currency, the separator would lead the loop past the end of the cell.
    spelled = [
        index
        for index, spelling in layout.spellings.items()
        if layout.separator not in spelling.currency and len(spelling.currency.encode()) <= _MOST_CURRENCY_BYTES
    ]
    hoped_for = sorted([*layout.numbers, *spelled])
    if not (are_enough(hoped_for) and jit.pays(_SECONDS_SAVED_PER_NUMBER * len(hoped_for) * len(row_starts))):
        return None
    tried = list(_split(data, row_starts[:_TRIAL_ROWS], layout, hoped_for).numbers)
    if not are_enough(tried):
        return None
    split = _split(data, row_starts, layout, tried)
    if len(split.numbers) < len(tried):
        split = _split(data, row_starts, layout, list(split.numbers))
    columns = {
        index: pl.Series(values, nan_to_null=has_blanks) for index, (values, has_blanks) in split.numbers.items()
    }
    if others := [index for index in layout.wanted if index not in columns]:
        numbers = {copy_index for copy_index, index in enumerate(others) if index in layout.numbers}
        of_copies = CellLayout(layout.separator, len(others) + 1, range(len(others)), numbers, {})
        columns |= zip(others, parse_rows([split.copies], of_copies), strict=True)
    return [columns[index] for index in layout.wanted]


class _Split(NamedTuple):
    numbers: dict[int, tuple[Array, bool]]  # The columns that proved plain: their values, and whether some are blank.
    copies: memoryview  # The cells of the wanted columns that were not tried as numbers.


def _split(data: bytes, row_starts: Array, layout: CellLayout, tried: list[int]) -> _Split:
    """Run the compiled loop, with the columns in `tried` read as numbers."""
    from edcli.io.csv import kernels

    slots = np.full(layout.width, kernels.SKIPPED, np.int64)
    slots[list(layout.wanted)], slots[tried] = kernels.COPIED, np.arange(len(tried))
    numbers, flags = np.empty((len(tried), len(row_starts))), np.zeros(len(tried), np.uint8)
    copies, text = np.empty(len(data) + len(row_starts), np.uint8), np.frombuffer(data, np.uint8)
    spellings = np.zeros((len(tried), 2 + _MOST_CURRENCY_BYTES), np.uint8)
    for slot, index in enumerate(tried):
        if spelling := layout.spellings.get(index):
            written = ((".," if spelling.decimal_mark == "." else ",.") + spelling.currency).encode()
            spellings[slot, : len(written)] = list(written)
    separator = np.uint8(ord(layout.separator))
    length = kernels.split_rows(text, row_starts, separator, slots, spellings, numbers, flags, copies)
    plain = {
        index: (values, bool(found))
        for index, values, found in zip(tried, numbers, flags.tolist(), strict=True)
        if not found & kernels.HAS_OTHERS
    }
    return _Split(plain, copies.data[:length])
