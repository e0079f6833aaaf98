"""Blocks of rows from records of text."""

import csv
import io
import re
from collections.abc import Collection, Iterable, Iterator, Sequence

import numpy as np
import polars as pl

from edcli.numerics.arrays import Array
from edcli.tables.blocks import BadRow, Block, ColumnNeeds
from edcli.tables.layout import Layout
from edcli.tables.records import Records
from edcli.words import counted, quoted

_TOTAL = re.compile(r"(grand ?|sub ?)?totals?|sum|summe|gesamt|totaal|totale")
# So many first rows show whether "Total" is an ordinary value.
_FIRST_ROWS = 50
_MOST_HELD_BLOCKS = 8


class TextBlock(Block):
    def __init__(self, records: Records, layout: Layout, names: list[str]) -> None:
        self._records, self._layout, self._names = records, layout, names
        # The cells after the last named column. No real name ends in a space.
        self._spare_names = [f"{place} " for place in range(len(names), layout.width)]
        self.broken = []
        separator = layout.separator.encode()
        is_row = ~records.blank(layout.separator)
        padded = {}
        for record in np.flatnonzero(is_row & (records.cell_counts != layout.width)).tolist():
            raw, cells = records.raw(record), int(records.cell_counts[record])
            lacks_only_spare_cells = cells == len(names) and not raw.endswith(separator)
            if lacks_only_spare_cells:
                padded[record] = raw + separator * len(self._spare_names) + b"\n"
            else:
                is_row[record] = False
                text = raw.decode()
                self.broken.append(BadRow(int(records.lines[record]), self._miscount_reason(cells, text), text))
        self._record_of_row = np.flatnonzero(is_row)
        self.lines = records.lines[self._record_of_row]
        self._row_bytes = self._bytes_of_rows(padded)

    def _bytes_of_rows(self, padded: dict[int, bytes]) -> Sequence[bytes | memoryview]:
        records, kept = self._records, self._record_of_row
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
        trailing = " and the other rows end in a separator" if self._spare_names else ""
        return f"the row has {counted(cells, 'cell')}, but the header has {len(self._names)}{trailing}. {hint}"

    def frame(self, needs: ColumnNeeds) -> pl.DataFrame:
        names = self._names + self._spare_names
        wanted = {*needs.numbers, *needs.texts, *self._spare_names}
        places = [place for place, name in enumerate(names) if name in wanted] or [0]
        # Our own header line also stops Polars from taking the first bytes for a BOM or for zlib.
        header = self._layout.separator.join(f"c{place}" for place in range(len(names)))
        data = b"".join([header.encode(), b"\n", *self._row_bytes])

        def read(numbers: Collection[str]) -> pl.DataFrame:
            schema = {f"c{place}": pl.Float64 if name in numbers else pl.String for place, name in enumerate(names)}
            frame = pl.read_csv(data, separator=self._layout.separator, schema=schema, columns=places)
            frame.columns = [names[place] for place in places]
            return frame

        try:
            return read(needs.numbers)
        except pl.exceptions.ComputeError:
            return read(numbers=())

    def record(self, row: int) -> str:
        return self._records.raw(self._record_of_row[row]).decode()

    def first_filled_cell(self, row: int) -> str:
        cells = next(csv.reader(io.StringIO(self.record(row), newline=""), delimiter=self._layout.separator))
        return next((cell.strip(" :").casefold() for cell in cells if cell.strip()), "")

    def overflowing(self, frame: pl.DataFrame) -> Array:
        mask = super().overflowing(frame)
        for name in self._spare_names:
            mask |= frame[name].str.strip_chars().fill_null("").ne("").to_numpy()
        return mask


def text_blocks(all_records: Iterable[Records], layout: Layout, names: list[str]) -> Iterator[Block]:
    """A last row that starts with "Total" is marked, unless the first rows show that to be an ordinary value.

    So a block is held back until the next one with rows shows that it was not the last.
    """
    held: list[TextBlock] = []
    first_cells: list[str] = []
    for records in all_records:
        block = TextBlock(records, layout, names)
        if rows := len(block.lines):
            yield from held
            held = []
            first_cells += map(block.first_filled_cell, range(min(rows, _FIRST_ROWS - len(first_cells))))
        if rows or block.broken:
            held.append(block)
        if len(held) > _MOST_HELD_BLOCKS:
            yield from held
            held = []
    if held and len(held[0].lines) and len(first_cells) > 2:
        last_cell = held[0].first_filled_cell(-1)
        held[0].ends_in_totals = bool(_TOTAL.fullmatch(last_cell)) and last_cell not in first_cells[:-1]
    yield from held
