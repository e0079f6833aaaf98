"""Blocks of a table's rows, before their cells are read.

The blocks of a text file are in `csv/read.py`. Those here hold columns that have types, as in Parquet or a caller's
frame, and their numbers never pass through text.
"""

from __future__ import annotations

import csv
import io
import json
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np
import polars as pl

from edcli.arrays import Array
from edcli.errors import DataError
from edcli.io.footers import (
    FIRST_ROWS,
    LAST_ROWS,
    TOTAL_STEMS,
    TextRow,
    UnlabelledTotals,
    count_footer_rows,
    subtotals_among,
)
from edcli.io.numbers import Spelling
from edcli.text import mention, quoted

_TYPED_BLOCK_CELLS = 500_000
_UNITS_IN_A_DAY = {"ms": 86_400 * 10**3, "us": 86_400 * 10**6, "ns": 86_400 * 10**9}
# In days since 1970: the years 1 and 9999. Databases store an infinite date far beyond them.
_FIRST_DAY, _LAST_DAY = -719_162, 2_932_897
_LARGEST_TIMESTAMP = 2**63 - 2
_UUID_BYTES = 16
_UUID_GROUPS = "(.{8})(.{4})(.{4})(.{4})(.{12})"


@dataclass(frozen=True)
class ColumnNeeds:
    """The columns that a reader takes from each block, by the table's names."""

    numbers: frozenset[str] = frozenset()
    texts: frozenset[str] = frozenset()
    # Texts that are needed only for their numbers. A block whose cells are all spelled so may give those.
    spellings: tuple[tuple[str, Spelling], ...] = ()

    @staticmethod
    def of(*, numbers: Iterable[str] = (), texts: Iterable[str] = ()) -> ColumnNeeds:
        return ColumnNeeds(frozenset(numbers), frozenset(texts))

    def union(self, *others: ColumnNeeds) -> ColumnNeeds:
        return ColumnNeeds(
            self.numbers.union(*(other.numbers for other in others)),
            self.texts.union(*(other.texts for other in others)),
        )


@dataclass(frozen=True)
class BadRow:
    """A record that cannot be read, and the reason."""

    line: int
    reason: str
    record: str


class Block(ABC):
    """Some consecutive rows of one file."""

    lines: Array  # (rows,): where each row starts in its file.
    broken: list[BadRow]  # Records that never became rows.
    start = 0  # How many rows of its file come before it.
    footer_rows = 0  # How many of its last rows are totals or notes.
    subtotals: tuple[int, ...] = ()  # The indices of the rows of totals that stand among the data.
    earlier_faults: Mapping[int, str] = {}  # By row: what an earlier pass found wrong with it.
    precedes_pause = False  # If so, the next block may be long in coming.

    @property
    def is_no_data(self) -> Array:
        """The mask of the rows of totals or notes."""
        mask = np.arange(len(self.lines)) >= len(self.lines) - self.footer_rows
        mask[list(self.subtotals)] = True
        return mask

    @abstractmethod
    def frame(self, needs: ColumnNeeds) -> pl.DataFrame:
        """Parse the needed columns. Numbers come as Float64 where that is safe, and as text where it is not."""

    @abstractmethod
    def record(self, row: int) -> str:
        """Return a row as text, for the rejects file."""

    @abstractmethod
    def texts_of(self, row: int) -> dict[str, str]:
        """Return the cells by which a row is judged to be a total or not, by their columns' names."""

    def typed(self, name: str) -> pl.Series | None:
        """Return a column in its stored type, or None if the file has no types."""
        return None

    def may_have_commas(self) -> bool:
        """Return False only if it is sure that no cell holds a comma."""
        return True

    def refuse_second_header(self, bad_row: BadRow) -> None:  # noqa: B027
        """Stop the run if a bad row is a different header, even with --rejects: the rows under it would be misread."""

    def overflowing(self, frame: pl.DataFrame) -> Array:
        """Return the mask of the rows with a cell past the last named column."""
        return np.zeros(len(self.lines), bool)


class FrameBlock(Block):
    """A block whose cells have types already."""

    def __init__(self, frame: pl.DataFrame, names: list[str], first_line: int) -> None:
        self._columns = dict(zip(names, map(_with_plain_types, frame), strict=True))
        self.lines = first_line + np.arange(frame.height)
        self.broken = []

    def frame(self, needs: ColumnNeeds) -> pl.DataFrame:
        wanted = [name for name in self._columns if name in needs.numbers or name in needs.texts]
        return pl.DataFrame([self._column(name, wants_text=name in needs.texts) for name in wanted])

    def typed(self, name: str) -> pl.Series | None:
        return self._columns.get(name)

    def _column(self, name: str, wants_text: bool) -> pl.Series:
        column = self._columns[name].alias(name)
        numbers = None if wants_text else as_numbers(column)
        return as_text(column) if numbers is None else numbers

    @cached_property
    def _plain(self) -> pl.DataFrame:
        """The columns of texts and numbers, in which totals are looked for."""
        columns = (cells.alias(name) for name, cells in self._columns.items())
        return pl.DataFrame([cells for cells in columns if cells.dtype == pl.String or cells.dtype.is_numeric()])

    def text_row(self, row: int) -> TextRow:
        return TextRow(["" if cell is None else str(cell) for cell in self._plain.row(row)], follows_blank_line=False)

    def text_rows(self, rows: slice) -> list[TextRow]:
        return list(map(self.text_row, range(self._plain.height)[rows]))

    def texts_of(self, row: int) -> dict[str, str]:
        return dict(zip(self._plain.columns, self.text_row(row).cells, strict=True))

    def mark_subtotals(self, levels: Collection[str], unlabelled: UnlabelledTotals) -> None:
        """Mark the rows of totals, which have their label in the first column of texts, or lack their first cell."""
        for labels in [cells for cells in self._columns.values() if cells.dtype == pl.String][:1]:
            suspects = labels.str.contains_any([stem.decode() for stem in TOTAL_STEMS], ascii_case_insensitive=True)
            self.subtotals = subtotals_among(suspects.arg_true(), self.text_row, len(labels), levels)
        first = next(iter(self._columns.values()))
        is_bare = first.fill_null("") == "" if first.dtype == pl.String else first.is_null()
        if self._plain.width:
            self.subtotals += unlabelled.among(is_bare.arg_true().to_numpy(), self.text_row, len(first))

    def record(self, row: int) -> str:
        line = io.StringIO()
        csv.writer(line, lineterminator="").writerow(
            as_text(column.slice(int(row), 1))[0] for column in self._columns.values()
        )
        return line.getvalue()


def typed_block_rows(columns: int) -> int:
    """Return how many rows make a block of a typed table with so many columns."""
    return max(1_000, _TYPED_BLOCK_CELLS // columns)


def frame_blocks(frames: Iterable[pl.DataFrame], names: list[str], first_line: int = 1) -> Iterator[FrameBlock]:
    """Yield a block for each frame, with the rows numbered on from `first_line`."""
    for frame in frames:
        yield FrameBlock(frame, names, first_line)
        first_line += frame.height


def with_subtotals(blocks: Iterator[FrameBlock], levels: Collection[str]) -> Iterator[FrameBlock]:
    """Mark the rows of totals among the data. `levels` are labels that are known to be data."""
    unlabelled = UnlabelledTotals()
    for block in blocks:
        block.mark_subtotals(levels, unlabelled)
        yield block


def with_footer(
    blocks: Iterator[FrameBlock], levels: Collection[str], top: FrameBlock | None = None
) -> Iterator[Block]:
    """Mark the subtotals, and the footer of the last block, since a saved pivot table may have totals.

    Each block waits for the next, so that the last is known. `top` has the file's first rows, if the blocks do not.
    """
    blocks = with_subtotals(blocks, levels)
    if (last := next(blocks, None)) is None:
        return
    first_rows = (top or last).text_rows(slice(FIRST_ROWS))
    for block in blocks:
        yield last
        last = block
    if last_rows := last.text_rows(slice(-LAST_ROWS, None)):
        last.footer_rows = count_footer_rows(last_rows, first_rows, int(last.lines[-1]), levels)
    yield last


# Converting typed columns.


def plain_types_of(columns: Iterable[pl.Series]) -> dict[str, pl.DataType]:
    """Return the type in which each column is read, by its name."""
    return {column.name: _with_plain_types(column.clear()).dtype for column in columns}


def _with_plain_types(column: pl.Series) -> pl.Series:
    """Return the same values, in a type that Polars can work with."""
    if type(column.dtype).__name__.endswith("Extension"):  # Older releases have no such class.
        return column.to_physical()
    dtype = _with_known_zones(column.dtype)
    return column if dtype == column.dtype else column.cast(dtype)


def _with_known_zones(dtype: Any) -> Any:
    """Return a type with UTC in place of each zone that Polars does not know. Times are stored in UTC anyway."""
    if isinstance(dtype, pl.Datetime) and dtype.time_zone and not is_known_zone(dtype.time_zone):
        return pl.Datetime(dtype.time_unit, "UTC")
    if isinstance(dtype, pl.List):
        return pl.List(_with_known_zones(dtype.inner))
    if isinstance(dtype, pl.Array):
        return pl.Array(_with_known_zones(dtype.inner), dtype.size)
    if type(dtype).__name__ == "Map":  # Older releases have no such class.
        return type(dtype)(_with_known_zones(dtype.key), _with_known_zones(dtype.value))
    if isinstance(dtype, pl.Struct):
        return pl.Struct({field.name: _with_known_zones(field.dtype) for field in dtype.fields})
    return dtype


@cache
def is_known_zone(zone: str) -> bool:
    """Return whether Polars can work with times in a zone."""
    try:
        pl.Series(dtype=pl.Datetime("us", zone)).dt.replace_time_zone(None)
    except pl.exceptions.PolarsError:
        return False
    return not zone.startswith(("+", "-"))


def is_quantity(dtype: pl.DataType) -> bool:
    """Return whether a type is one of numbers or durations."""
    return dtype.is_numeric() or dtype == pl.Duration


def as_numbers(column: pl.Series) -> pl.Series | None:
    """Convert a column to Float64, or return None if it has no numbers. A duration is in days, a boolean 1 or 0."""
    if isinstance(column.dtype, pl.Duration):
        return column.to_physical() / _UNITS_IN_A_DAY[column.dtype.time_unit]
    if column.dtype.is_numeric() or column.dtype in (pl.Boolean, pl.Null):
        return column.cast(pl.Float64)
    return None


def as_text(column: pl.Series) -> pl.Series:
    """Convert a column of any type to text. Binary data becomes hexadecimal, and nested values become JSON."""
    if column.dtype == pl.Duration:
        return column.dt.to_string()
    if column.dtype in (pl.Date, pl.Datetime):
        return _dates_as_text(column)
    with suppress(pl.exceptions.PolarsError):
        return column.cast(pl.String)
    if column.dtype == pl.Binary:
        digits = column.bin.encode("hex")
        are_uuids = (column.bin.size() == _UUID_BYTES).all()
        return digits.str.replace(_UUID_GROUPS, "${1}-${2}-${3}-${4}-${5}") if are_uuids else digits
    try:
        texts = [
            None if cell is None else json.dumps(cell, ensure_ascii=False, default=str) for cell in column.to_list()
        ]
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, TypeError, ValueError, OverflowError):
        raise DataError(
            f"Column {quoted(column.name)} holds {column.dtype}, which cannot be written as text. Leave it out, with "
            f"{mention('--ignore for fit or --keep for predict', in_python='`ignore`')}."
        ) from None
    return pl.Series(column.name, texts, pl.String)


def _dates_as_text(column: pl.Series) -> pl.Series:
    """Convert dates to text, with `infinity` or `-infinity` for those beyond the calendar."""
    units = _UNITS_IN_A_DAY[column.dtype.time_unit] if isinstance(column.dtype, pl.Datetime) else 1
    count = column.to_physical().cast(pl.Int64)
    is_before = (count < max(_FIRST_DAY * units, -_LARGEST_TIMESTAMP)).fill_null(False)
    is_after = (count > min(_LAST_DAY * units, _LARGEST_TIMESTAMP)).fill_null(False)
    if not (is_before.any() or is_after.any()):
        return column.cast(pl.String)
    finite = count.set(is_before | is_after, None).cast(column.dtype).cast(pl.String)
    return finite.set(is_before, "-infinity").set(is_after, "infinity")
