"""Blocks of rows, from text or from a frame. Each column comes out as Float64 or as text."""

import csv
import io
import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from edcli.data.layout import Layout
from edcli.data.records import Records
from edcli.errors import DataError
from edcli.log import counted, quoted
from edcli.numerics.arrays import Array

_TOTAL = re.compile(r"(grand ?|sub ?)?totals?|sum|summe|gesamt|totaal|totale")


@dataclass(frozen=True)
class Fault:
    line: int
    reason: str
    record: str


class Block(ABC):
    lines: Array
    broken: list[Fault]  # Records that never became rows.
    total_row = False  # The last row looks like a row of totals.

    @abstractmethod
    def frame(self, numbers: Collection[str], texts: Collection[str]) -> pl.DataFrame:
        """`numbers` come as Float64 where that is safe, and as text where not."""

    @abstractmethod
    def record(self, row: int) -> str: ...

    def overflowing(self, frame: pl.DataFrame) -> Array:
        """The rows with a cell past the last named column."""
        return np.zeros(len(self.lines), bool)


class TextBlock(Block):
    def __init__(self, records: Records, layout: Layout, names: list[str]) -> None:
        self._records, self._layout, self._names = records, layout, names
        # Spare cells after the last named column. No real name ends in a space.
        self._spare = [f"{place} " for place in range(len(names), layout.width)]
        self.broken = []
        wanted = ~records.blank(layout.separator)
        padded = {}
        for row in np.flatnonzero(wanted & (records.cells != layout.width)).tolist():
            raw, count = records.raw(row), int(records.cells[row])
            if count == len(names) and not raw.endswith(layout.separator.encode()):
                padded[row] = raw + layout.separator.encode() * len(self._spare) + b"\n"
            else:
                wanted[row] = False
                self.broken.append(Fault(int(records.lines[row]), self._miscount(count, raw.decode()), raw.decode()))
        self._rows = np.flatnonzero(wanted)
        self.lines = records.lines[self._rows]
        kept = self._rows
        if not padded and len(kept) and kept[-1] == len(kept) - 1:
            self._parts: list[bytes | memoryview] = [memoryview(records.data)[: records.ends[kept[-1]]]]
        else:
            self._parts = [
                padded.get(row) or records.data[records.starts[row] : records.ends[row]] for row in kept.tolist()
            ]

    def _miscount(self, count: int, record: str) -> str:
        hint = "The row may be cut off" if count < self._layout.width else "Look for a separator in unquoted text"
        hint = f"It reads {quoted(record)}" if count == 1 else hint
        trailing = " and the other rows end in a separator" if self._spare else ""
        return f"the row has {counted(count, 'cell')}, but the header has {len(self._names)}{trailing}. {hint}"

    def frame(self, numbers: Collection[str], texts: Collection[str]) -> pl.DataFrame:
        names = self._names + self._spare
        wanted = {*numbers, *texts, *self._spare}
        places = [place for place, name in enumerate(names) if name in wanted] or [0]
        # Our own header line also stops Polars from taking the first bytes for a BOM or for zlib.
        header = self._layout.separator.join(f"c{place}" for place in range(len(names)))
        data = b"".join([header.encode(), b"\n", *self._parts])

        def read(floats: Collection[str]) -> pl.DataFrame:
            schema = {f"c{place}": pl.Float64 if name in floats else pl.String for place, name in enumerate(names)}
            frame = pl.read_csv(data, separator=self._layout.separator, schema=schema, columns=places)
            frame.columns = [names[place] for place in places]
            return frame

        try:
            return read(set(numbers))
        except pl.exceptions.ComputeError:
            return read(())

    def record(self, row: int) -> str:
        return self._records.raw(self._rows[row]).decode()

    def first_cell(self, row: int) -> str:
        cells = next(csv.reader(io.StringIO(self.record(row), newline=""), delimiter=self._layout.separator))
        return next((cell.strip(" :").casefold() for cell in cells if cell.strip()), "")

    def overflowing(self, frame: pl.DataFrame) -> Array:
        mask = super().overflowing(frame)
        for name in self._spare:
            mask |= frame[name].str.strip_chars().fill_null("").ne("").to_numpy()
        return mask


def text_blocks(records: Iterable[Records], layout: Layout, names: list[str]) -> Iterator[Block]:
    """A last row that starts with "Total" is marked, unless the first rows show that to be an ordinary value."""
    held: list[TextBlock] = []
    usual: list[str] = []
    for some in records:
        block = TextBlock(some, layout, names)
        if len(block.lines):
            yield from held
            held = []
            usual += [block.first_cell(row) for row in range(min(len(block.lines), 50 - len(usual)))]
        if len(block.lines) or block.broken:
            held.append(block)
        if len(held) > 8:
            yield from held
            held = []
    if held and len(held[0].lines) and len(usual) > 2:
        last = held[0].first_cell(-1)
        held[0].total_row = bool(_TOTAL.fullmatch(last)) and last not in usual[:-1]
    yield from held


class FrameBlock(Block):
    def __init__(self, frame: pl.DataFrame, names: list[str], first_line: int) -> None:
        self._columns = dict(zip(names, frame.iter_columns(), strict=True))
        self.lines, self.broken = first_line + np.arange(frame.height), []

    def frame(self, numbers: Collection[str], texts: Collection[str]) -> pl.DataFrame:
        def column(name: str) -> pl.Series:
            series = self._columns[name].alias(name)
            if name not in texts and series.dtype.is_numeric():
                return series.cast(pl.Float64)
            if series.dtype == pl.Duration:
                return series.dt.to_string()
            try:
                return series.cast(pl.String)
            except pl.exceptions.PolarsError:
                raise DataError(
                    f"Column {quoted(name)} holds {series.dtype}, which is neither text nor numbers. "
                    "Leave it out, with --ignore for fit or --keep for predict."
                ) from None

        return pl.DataFrame([column(name) for name in self._columns if name in numbers or name in texts])

    def record(self, row: int) -> str:
        line = io.StringIO()
        csv.writer(line, lineterminator="").writerow(series[int(row)] for series in self._columns.values())
        return line.getvalue()
