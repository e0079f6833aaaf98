"""A table of one or more files of any format, whose columns match by name.

A `TableFile` is an open file under its own header. `FileRows` gives its rows under the names of the `Table`.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Protocol

import polars as pl

from edcli.errors import DataError
from edcli.io.blocks import Block, ColumnNeeds
from edcli.io.csv.sniff import USUAL_SEPARATORS
from edcli.io.dialect import Dialect, SavedDialect
from edcli.io.missing import is_no_quantity, without_missing
from edcli.io.numbers import DecimalMarks
from edcli.io.sources import Origin
from edcli.log import Log
from edcli.spelling import column_names, folded, loose_name, suggest_column
from edcli.text import mention, quoted

PANDAS_INDEX = re.compile(r"__index_level_\d+__")
_MAX_COLUMNS = 10_000
_FEW_ROWS, _SAMPLE_CELLS = 1_000, 10_000_000


class Table:
    """The rows of one or more files, under one set of column names. The first member has to be open already."""

    def __init__(self, name: str, members: Sequence[Member], log: Log) -> None:
        self.name, self.log, self._members = name, log, members
        self.outline = members[0].outline
        _check_unnamed_columns(members)
        self.names: list[str] = []
        self.as_written: dict[str, str] = {}
        self._by_folded_name: dict[str, str] = {}
        self._by_loose_name: defaultdict[str, list[str]] = defaultdict(list)
        self._names_of_members = [self._adopt(outline.names, outline.header) for outline in self.outlines]
        self._partitions = [
            dict(zip(self._adopt(list(partition), list(partition)), partition.values(), strict=True))
            for partition in (member.partition for member in members)
        ]
        self.row_counts: list[int] = []  # One for each file that has been read.
        self.lacking = self._find_lacking()
        self.types = self._common_types()
        with members[0].open() as file:
            self.first = FileRows(file, self.column_mapping(0))

    @property
    def has_one_file(self) -> bool:
        return len(self._members) == 1

    @property
    def outlines(self) -> list[Outline]:
        return [member.outline for member in self._members]

    @property
    def last_column(self) -> str:
        """The last column of the data itself, which is neither a stored index nor a folder's name."""
        columns = zip(self._names_of_members[0], self.outline.header, strict=True)
        of_data = [
            name for name, cell in columns if not (cell in self.outline.index_columns or PANDAS_INDEX.fullmatch(cell))
        ]
        return (of_data or self.names)[-1]

    def get(self, name: str, loosely: bool = True) -> str | None:
        """Return the table's spelling of a column's name, or None. Some of its files may lack the column."""
        exact = self._by_folded_name.get(folded(name))
        if exact is not None or not loosely:
            return exact
        near = self._by_loose_name.get(loose_name(name), [])
        return near[0] if len(near) == 1 else None

    def find(self, name: str, wanted_by: str, in_every_file: bool = True) -> str:
        """Look a column up as `get` does, but raise an error that names the flag `wanted_by` if it is missing."""
        column = self.get(name)
        if column is None:
            where, others = self.name, self.names
        elif in_every_file and column in self.lacking:
            where, others = self.lacking[column].origin.name, self.lacking[column].names
        else:
            self.check_usable([column] if in_every_file else [])
            return column
        hint = suggest_column(name, others)
        if len(others) == 1:
            hint += f" If the file has several columns, use {mention('--separator')}."
        raise DataError(f"{where}: there is no column {quoted(name)}, which {mention(wanted_by)} needs. {hint}")

    def check_usable(self, columns: Collection[str], advice: str = "") -> None:
        """Stop the run if the values of one of these columns cannot be told in some file."""
        for outline, names in zip(self.outlines, self._names_of_members, strict=True):
            for index, cause in outline.unusable.items():
                if index < len(names) and names[index] in columns:
                    raise DataError(f"{outline.origin.name}: column {quoted(names[index])} {cause}{advice}")

    def files(self) -> Iterator[FileRows]:
        """Yield the rows of each file in turn. A file stays open until the next is asked for."""
        yield self.first
        self.row_counts = [self.first.rows_given]
        for index, member in enumerate(self._members[1:], 1):
            with member.open() as file:
                yield (rows := FileRows(file, self.column_mapping(index)))
                self.row_counts.append(rows.rows_given)

    def has_values(self, index: int, names: Collection[str]) -> bool:
        """Tell whether a file has a value in any of some columns, as far as a sample reaches. It must be rereadable."""
        if not {*self._names_of_members[index], *self._partitions[index]}.intersection(names):
            return False
        with self._members[index].open() as file:
            rows = FileRows(file, self.column_mapping(index)) if index else self.first
            columns = (cells for size in (_FEW_ROWS, _SAMPLE_CELLS) for cells in rows.sample(size, names))
            return any(not is_no_quantity(text) for cells in columns for text in cells.drop_nulls().unique())

    def _adopt(self, names: list[str], as_written: list[str]) -> list[str]:
        """Return the table's name for each of one file's columns, and add those that are new to the table."""
        exact = [self.get(name, loosely=False) for name in names]
        taken, known = set(exact), set(self.names)
        adopted = []
        for name, cell, column in zip(names, as_written, exact, strict=True):
            if column is None and (near := self.get(name)) in known and near not in taken:
                column = near
            if column is None:
                column = self._by_folded_name[folded(name)] = name
                self._by_loose_name[loose_name(name)].append(name)
                self.names.append(name)
                self.as_written[name] = cell
            taken.add(column)
            adopted.append(column)
        return adopted

    def _find_lacking(self) -> dict[str, Outline]:
        """Map each column that is not in every file to the first file without it."""
        lacking: dict[str, Outline] = {}
        for member, names, partition in zip(self._members, self._names_of_members, self._partitions, strict=True):
            for name in set(self.names).difference(names, partition):
                lacking.setdefault(name, member.outline)
        return lacking

    def _common_types(self) -> dict[str, pl.DataType]:
        """Return the types of the columns that have the same type in every file that has them."""
        types: defaultdict[str, set[pl.DataType | None]] = defaultdict(set)
        for member, names, partition in zip(self._members, self._names_of_members, self._partitions, strict=True):
            of_file = dict(zip(names, map(member.outline.types.get, member.outline.header), strict=True))
            for name, dtype in (dict.fromkeys(partition) | of_file).items():
                types[name].add(dtype)
        only = {name: found.pop() for name, found in types.items() if len(found) == 1}
        return {name: dtype for name, dtype in only.items() if dtype is not None}

    def column_mapping(self, index: int) -> ColumnMapping:
        names = self._names_of_members[index]
        in_file = set(names)
        constants = {name: self._partitions[index].get(name) for name in self.names if name not in in_file}
        return ColumnMapping(index, self._members[index].outline.header, names, constants)


class ColumnNames(Protocol):
    """The part of a table that expressions need: looking up a column by its name."""

    def get(self, name: str, loosely: bool = True) -> str | None: ...

    def find(self, name: str, wanted_by: str, in_every_file: bool = True) -> str: ...


def find_all(names: ColumnNames, texts: Iterable[str], flag: str, in_every_file: bool = True) -> tuple[str, ...]:
    """Find the columns that a repeatable flag names. `a,b` is two columns, unless one has that name."""
    wanted = [name for text in texts for name in ([text] if names.get(text) else text.split(","))]
    return tuple(dict.fromkeys(names.find(name, flag, in_every_file) for name in wanted))


# One file of a table.


@dataclass(frozen=True, kw_only=True)
class Outline:
    """What is known of a file before its rows are read."""

    origin: Origin
    header: list[str]  # As written.
    has_header: bool = True
    separator: str = ","
    types: Mapping[str, pl.DataType] = field(default_factory=dict)  # By header cell. Empty for a text file.
    index_columns: Collection[str] = ()  # The named columns that pandas stored as its index.
    # Why a column can only be passed on, by its index. The text goes on from the column's name in a message.
    unusable: Mapping[int, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        check_width(self.origin.name, len(self.header))
        indices: dict[str, int] = {}
        for index, column in enumerate(self.names, 1):
            if (first := indices.setdefault(folded(column), index)) != index:
                raise DataError(
                    f"{self.origin.name}: the header has a duplicate name: {quoted(column)} is both column "
                    f"{first} and column {index}. Rename one of them."
                )

    @cached_property
    def names(self) -> list[str]:
        return column_names(self.header)


class RowRanges(Protocol):
    """A file in which any range of rows can be read without the rows before it."""

    block_rows: int

    @property
    def count(self) -> int: ...

    def blocks(self, names: list[str], rows: range) -> Iterator[Block]: ...


@dataclass(frozen=True)
class TableFile:
    """An open file of any format: its outline, and a way to read its rows in blocks."""

    outline: Outline
    dialect: Dialect
    make_blocks: Callable[[list[str]], Iterator[Block]]  # It gets the names that the table has for the columns.
    comma_columns: Collection[int] = ()  # The columns of a sheet that have decimal commas, whatever the dialect says.
    ranges: RowRanges | None = None


@dataclass(frozen=True)
class Member:
    """One file of a table, which may stay closed until its turn comes."""

    outline: Outline
    partition: Mapping[str, str | None]
    open: Callable[[], AbstractContextManager[TableFile]]


@dataclass(frozen=True)
class ColumnMapping:
    """How a file's columns fit into its table."""

    index: int  # The file's index in the table.
    header: list[str]  # As it was when the table was opened.
    names: list[str]  # The table's names for the file's columns.
    constants: Mapping[str, str | None]  # The table's other columns: from the file's folders, or None if it lacks one.


class FileRows:
    """A file's rows, under the table's names for its columns."""

    def __init__(self, file: TableFile, column_mapping: ColumnMapping) -> None:
        if file.outline.header != column_mapping.header:
            raise DataError(f"{file.outline.origin.name}: it changed while the table was being read.")
        names, constants = column_mapping.names, column_mapping.constants
        self.origin = replace(file.outline.origin, index=column_mapping.index)
        self.dialect = file.dialect
        self._names, self._constants = [*names, *constants], constants
        types = (file.outline.types.get(cell, pl.String) for cell in file.outline.header)
        self.stored_as_text = [name for name, dtype in zip(names, types, strict=True) if dtype == pl.String]
        with_commas = {name: "," for index, name in enumerate(names) if index in file.comma_columns}
        self.known_marks = DecimalMarks(file.dialect.decimal, file.outline.separator, with_commas)
        self._unread = file.make_blocks(names)
        self._sampled: list[Block] = []
        self.first_blocks_are_all = False  # Whether `first_blocks` has reached the end of the file.
        self._start = 0
        self.rows_given = 0  # How many `blocks` has yielded, with the broken ones.

    def frame(self, block: Block, needs: ColumnNeeds) -> pl.DataFrame:
        """Parse the needed columns of a block, and add those that are constant in this file."""
        frame = block.frame(needs)
        constants = [
            pl.repeat(value, len(block.lines), dtype=pl.String, eager=True).alias(name)
            for name, value in self._constants.items()
            if name in needs.numbers or name in needs.texts
        ]
        return pl.DataFrame([*frame, *constants]) if constants else frame

    def text_part(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Select the columns that the file stores as text, since only those can show a decimal mark."""
        return frame.select(pl.selectors.by_name(self.stored_as_text, require_all=False))

    def first_blocks(self, rows: int) -> list[Block]:
        """Peek at the blocks that hold the first `rows` rows, or fewer in a wide file or before a pause."""
        rows, blocks = min(rows, _SAMPLE_CELLS // len(self._names)), 0
        while rows > 0:
            if blocks == len(self._sampled):
                if (block := next(self._unread, None)) is None:
                    self.first_blocks_are_all = True
                    break
                self._sampled.append(block)
            block = self._sampled[blocks]
            rows -= len(block.lines) + len(block.broken)
            blocks += 1
            if block.precedes_pause:
                break
        return self._sampled[:blocks]

    @property
    def has_paused(self) -> bool:
        """Whether the first blocks were cut short by a pause."""
        return any(block.precedes_pause for block in self._sampled)

    def sample(self, rows: int, names: Collection[str] | None = None) -> pl.DataFrame:
        """Peek at the first rows, as text."""
        chosen = set(self._names if names is None else names)
        wanted = [name for name in self._names if name in chosen]
        frames = [pl.DataFrame(schema=dict.fromkeys(wanted, pl.String))]
        for block in self.first_blocks(rows):
            if wanted and len(block.lines):
                frame = self.frame(block, ColumnNeeds.of(texts=wanted))
                frames.append(pl.DataFrame([without_missing(frame[name], self.dialect.missing) for name in wanted]))
        return pl.concat(frames).head(rows).rechunk()

    def blocks(self) -> Iterator[Block]:
        """Yield every block, including those that were peeked at. The rows can be read only once."""
        while block := self._sampled.pop(0) if self._sampled else next(self._unread, None):
            block.start = self._start + self.rows_given
            self.rows_given += len(block.lines) + len(block.broken)
            yield block


class RangeOfRows(FileRows):
    """A range of a file's rows. The first rows of the whole file still show how it is written."""

    def __init__(self, file: TableFile, column_mapping: ColumnMapping, rows: range) -> None:
        assert file.ranges
        self._blocks_in = partial(file.ranges.blocks, column_mapping.names)
        super().__init__(replace(file, make_blocks=lambda _: self._blocks_in(rows)), column_mapping)
        self._start = rows.start

    def first_blocks(self, rows: int) -> list[Block]:
        return list(self._blocks_in(range(rows)))


# Columns with no names, which only their positions tell apart.


def saved_dialect_of(table: Table) -> SavedDialect:
    """Return what a model should remember of how its training table was written."""
    outline = table.outline
    return SavedDialect(
        separator=None if outline.separator in USUAL_SEPARATORS else outline.separator,
        unnamed_columns=None if outline.has_header else len(outline.header),
        missing=table.first.dialect.missing,
    )


def check_width(name: str, columns: int) -> None:
    if columns > _MAX_COLUMNS:
        raise DataError(f"{name}: it has {columns:,} columns, and the limit is {_MAX_COLUMNS:,}.")


def check_column_count(table: Table, saved_dialect: SavedDialect, outcome: str) -> None:
    """Check that a file with no header has as many columns as the training file had.

    It may lack the outcome only if that came last, since every later column would shift.
    """
    trained, found = saved_dialect.unnamed_columns, len(table.outline.header)
    if table.outline.has_header or trained in (None, found) or outcome == f"column_{found + 1}" == f"column_{trained}":
        return
    counts = (
        f"{table.outline.origin.name}: it has {found:,} columns with no header, and the training file had {trained:,}."
    )
    advice = "keep each one, if only as empty cells" if found < (trained or 0) else "take the new ones out"
    raise DataError(f"{counts} Columns are matched by place, so {advice}.")


def _check_unnamed_columns(members: Sequence[Member]) -> None:
    unnamed = [member.outline for member in members if not member.outline.has_header]
    for outline in unnamed:
        if len(outline.header) != len(unnamed[0].header):
            raise DataError(
                f"{outline.origin.name}: it has {len(outline.header):,} columns and {unnamed[0].origin.name} has "
                f"{len(unnamed[0].header):,}. With no header, columns can only be matched by their place."
            )
