"""One file of a table, of any format: its header, and its rows in blocks."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Protocol

import polars as pl

from edcli.errors import DataError
from edcli.spelling import column_names, folded
from edcli.tables.blocks import Block, ColumnNeeds
from edcli.tables.decimal_marks import DecimalMarks
from edcli.tables.dialect import Dialect
from edcli.tables.origin import Origin
from edcli.words import quoted

PANDAS_INDEX = re.compile(r"__index_level_\d+__")
MAX_COLUMNS = 10_000
_SAMPLE_CELLS = 10_000_000


@dataclass(frozen=True, kw_only=True)
class Outline:
    """What a file says of itself before its rows."""

    origin: Origin
    header: list[str]  # As written.
    has_header: bool = True
    separator: str = ","
    types: Mapping[str, pl.DataType] = field(default_factory=dict)  # By the header's text. Text has none.
    index_columns: Collection[str] = ()  # Those that pandas stored as its index, under names of their own.

    def __post_init__(self) -> None:
        if len(self.header) > MAX_COLUMNS:
            raise DataError(
                f"{self.origin.name}: it has {len(self.header):,} columns, and the limit is {MAX_COLUMNS:,}."
            )
        places: dict[str, int] = {}
        for place, column in enumerate(self.names, 1):
            if (first := places.setdefault(folded(column), place)) != place:
                raise DataError(
                    f"{self.origin.name}: the header has a duplicate name: {quoted(column)} is both column "
                    f"{first} and column {place}. Rename one of them."
                )

    @cached_property
    def names(self) -> list[str]:
        return column_names(self.header)


class RowRanges(Protocol):
    """Of a file in which any rows can be read without those before them."""

    block_rows: int

    @property
    def count(self) -> int: ...

    def blocks(self, names: list[str], rows: range) -> Iterator[Block]: ...


@dataclass(frozen=True)
class TableFile:
    outline: Outline
    dialect: Dialect
    make_blocks: Callable[[list[str]], Iterator[Block]]  # It gets the names that the table has for the columns.
    comma_places: Collection[int] = ()  # The columns of a sheet that have decimal commas, whatever the dialect says.
    ranges: RowRanges | None = None


@dataclass(frozen=True)
class Seat:
    """How a file fits into its table."""

    place: int
    header: list[str]  # As it was when the table was opened.
    names: list[str]  # The table's, for the file's columns.
    constants: Mapping[str, str | None]  # The table's other columns: those of the folders above it, and those it lacks.


class FileRows:
    """A file's rows, under the table's names."""

    def __init__(self, file: TableFile, seat: Seat) -> None:
        if file.outline.header != seat.header:
            raise DataError(f"{file.outline.origin.name}: it changed while the table was being read.")
        names, constants = seat.names, seat.constants
        self.origin = replace(file.outline.origin, place=seat.place)
        self.dialect = file.dialect
        self._names, self._constants = [*names, *constants], constants
        types = (file.outline.types.get(cell, pl.String) for cell in file.outline.header)
        self.written_columns = [name for name, dtype in zip(names, types, strict=True) if dtype == pl.String]
        with_commas = {name: "," for place, name in enumerate(names) if place in file.comma_places}
        self.known_marks = DecimalMarks(file.dialect.decimal, file.outline.separator, with_commas)
        self._unread = file.make_blocks(names)
        self._sampled: list[Block] = []
        self.first_blocks_are_all = False
        self.rows_given = 0

    def frame(self, block: Block, needs: ColumnNeeds) -> pl.DataFrame:
        frame = block.frame(needs)
        constants = [
            pl.repeat(value, len(block.lines), dtype=pl.String, eager=True).alias(name)
            for name, value in self._constants.items()
            if name in needs.numbers or name in needs.texts
        ]
        return pl.DataFrame([*frame, *constants]) if constants else frame

    def written_part(self, frame: pl.DataFrame) -> pl.DataFrame:
        """The columns that can show a decimal mark."""
        return frame.select(pl.selectors.by_name(self.written_columns, require_all=False))

    def first_blocks(self, rows: int) -> list[Block]:
        """Those that hold so many rows, or fewer in a wide file or before a pause. They are still there to be read."""
        rows, blocks = min(rows, _SAMPLE_CELLS // len(self._names)), 0
        while rows > 0:
            if blocks == len(self._sampled):
                if (block := next(self._unread, None)) is None:
                    self.first_blocks_are_all = True
                    break
                self._sampled.append(block)
            rows -= len(self._sampled[blocks].lines) + len(self._sampled[blocks].broken)
            blocks += 1
            if self._sampled[blocks - 1].precedes_pause:
                break
        return self._sampled[:blocks]

    @property
    def has_paused(self) -> bool:
        """Whether the first blocks were cut short by a pause."""
        return any(block.precedes_pause for block in self._sampled)

    def sample(self, rows: int, names: Collection[str] | None = None) -> pl.DataFrame:
        """The first rows, as text."""
        chosen = set(self._names if names is None else names)
        wanted = [name for name in self._names if name in chosen]
        frames = [pl.DataFrame(schema=dict.fromkeys(wanted, pl.String))]
        for block in self.first_blocks(rows):
            if wanted and len(block.lines):
                frame = self.frame(block, ColumnNeeds.of(texts=wanted))
                frames.append(pl.DataFrame([frame[name] for name in wanted]))
        return pl.concat(frames).head(rows).rechunk()

    def blocks(self) -> Iterator[Block]:
        """Every row, once."""
        while block := self._sampled.pop(0) if self._sampled else next(self._unread, None):
            self.rows_given += len(block.lines) + len(block.broken)
            yield block


class RangeOfRows(FileRows):
    """Some of a file's rows. The first ones of the whole file still show how it is written."""

    def __init__(self, file: TableFile, seat: Seat, rows: range) -> None:
        assert file.ranges
        self._blocks_in = partial(file.ranges.blocks, seat.names)
        super().__init__(replace(file, make_blocks=lambda _: self._blocks_in(rows)), seat)

    def first_blocks(self, rows: int) -> list[Block]:
        return list(self._blocks_in(range(rows)))
