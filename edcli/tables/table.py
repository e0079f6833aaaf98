"""A table of one or more files, whose columns match by name."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Protocol

import polars as pl

from edcli.errors import DataError
from edcli.log import Log
from edcli.spelling import folded, loose_name, suggest_column
from edcli.tables.table_file import PANDAS_INDEX, FileRows, Outline, Seat, TableFile
from edcli.words import quoted


@dataclass(frozen=True)
class Member:
    outline: Outline
    partition: Mapping[str, str | None]
    open: Callable[[], AbstractContextManager[TableFile]]


class ColumnNames(Protocol):
    """The part of a table that expressions need."""

    def get(self, name: str, loosely: bool = True) -> str | None: ...

    def find(self, name: str, wanted_by: str, in_every_file: bool = True) -> str: ...


class Table:
    def __init__(self, name: str, members: Sequence[Member], log: Log) -> None:
        """The first member is open already."""
        self.name, self.log, self._members = name, log, members
        self.outline = members[0].outline
        _check_unnamed_columns(members)
        self.names: list[str] = []
        self.as_written: dict[str, str] = {}
        self._by_folded_name: dict[str, str] = {}
        self._by_loose_name: defaultdict[str, list[str]] = defaultdict(list)
        self._names_of_members = [self._adopt(each.outline.names, each.outline.header) for each in members]
        self._partitions = [
            dict(zip(self._adopt(list(each.partition), list(each.partition)), each.partition.values(), strict=True))
            for each in members
        ]
        self.row_counts: list[int] = []  # Of the files that have been read.
        self.lacking = self._find_lacking()
        self.types = self._common_types()
        with members[0].open() as file:
            self.first = FileRows(file, self.seat(0))

    @property
    def has_one_file(self) -> bool:
        return len(self._members) == 1

    @property
    def outlines(self) -> list[Outline]:
        return [member.outline for member in self._members]

    @property
    def last_column(self) -> str:
        """The last of the data itself, which is neither a stored index nor a folder's name."""
        columns = zip(self._names_of_members[0], self.outline.header, strict=True)
        of_data = [
            name for name, cell in columns if not (cell in self.outline.index_columns or PANDAS_INDEX.fullmatch(cell))
        ]
        return (of_data or self.names)[-1]

    def get(self, name: str, loosely: bool = True) -> str | None:
        """The table's own spelling of a column's name. Some files may lack it."""
        exact = self._by_folded_name.get(folded(name))
        if exact is not None or not loosely:
            return exact
        near = self._by_loose_name.get(loose_name(name), [])
        return near[0] if len(near) == 1 else None

    def find(self, name: str, wanted_by: str, in_every_file: bool = True) -> str:
        """Like `get`, but a missing column is an error."""
        column = self.get(name)
        if column is None:
            place, others = self.name, self.names
        elif in_every_file and column in self.lacking:
            place, others = self.lacking[column].origin.name, self.lacking[column].names
        else:
            return column
        hint = suggest_column(name, others)
        if len(others) == 1:
            hint += " If the file has several columns, use --separator."
        raise DataError(f"{place}: there is no column {quoted(name)}, which {wanted_by} needs. {hint}")

    def files(self) -> Iterator[FileRows]:
        """Each is open until the next is asked for."""
        yield self.first
        self.row_counts = [self.first.rows_given]
        for place, member in enumerate(self._members[1:], 1):
            with member.open() as file:
                yield (rows := FileRows(file, self.seat(place)))
                self.row_counts.append(rows.rows_given)

    def _adopt(self, names: list[str], as_written: list[str]) -> list[str]:
        """The table's name for each of one file's columns. Those that are new join the table."""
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
        """For each column that is not in every file, the first without it."""
        lacking: dict[str, Outline] = {}
        for member, names, partition in zip(self._members, self._names_of_members, self._partitions, strict=True):
            for name in set(self.names).difference(names, partition):
                lacking.setdefault(name, member.outline)
        return lacking

    def _common_types(self) -> dict[str, pl.DataType]:
        """Of the columns that have one type in every file that has them."""
        types: defaultdict[str, set[pl.DataType | None]] = defaultdict(set)
        for member, names, partition in zip(self._members, self._names_of_members, self._partitions, strict=True):
            of_file = dict(zip(names, map(member.outline.types.get, member.outline.header), strict=True))
            for name, dtype in (dict.fromkeys(partition) | of_file).items():
                types[name].add(dtype)
        only = {name: found.pop() for name, found in types.items() if len(found) == 1}
        return {name: dtype for name, dtype in only.items() if dtype is not None}

    def seat(self, place: int) -> Seat:
        names = self._names_of_members[place]
        in_file = set(names)
        constants = {name: self._partitions[place].get(name) for name in self.names if name not in in_file}
        return Seat(place, self._members[place].outline.header, names, constants)


def _check_unnamed_columns(members: Sequence[Member]) -> None:
    unnamed = [member.outline for member in members if not member.outline.has_header]
    for outline in unnamed:
        if len(outline.header) != len(unnamed[0].header):
            raise DataError(
                f"{outline.origin.name}: it has {len(outline.header):,} columns and {unnamed[0].origin.name} has "
                f"{len(unnamed[0].header):,}. With no header, columns can only be matched by their place."
            )


def find_all(names: ColumnNames, texts: Iterable[str], flag: str, in_every_file: bool = True) -> tuple[str, ...]:
    """The columns that a repeatable flag names. `a,b` is two, unless a column has that name."""
    wanted = [name for text in texts for name in ([text] if names.get(text) else text.split(","))]
    return tuple(dict.fromkeys(names.find(name, flag, in_every_file) for name in wanted))
