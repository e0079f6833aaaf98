"""Where the rows of `predict` go: to a file with the input's cells, or back to a caller."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Protocol

import polars as pl

from edcli.errors import DataError
from edcli.tables.blocks import ColumnNeeds
from edcli.tables.cells import Cells
from edcli.tables.output import Output, descriptor_of, is_device_or_pipe, open_output
from edcli.tables.row_writers import FrameWriter, OutputColumn, RowWriter, output_format, row_writer
from edcli.tables.table import Table, find_all
from edcli.tables.writer import CsvWriter
from edcli.words import quoted
from edcli.workflows.passed_columns import PassedColumns
from edcli.workflows.table_scorer import TableScorer


class LeadingColumns(Protocol):
    """Those that stand before the new ones."""

    columns: list[OutputColumn]
    needs: ColumnNeeds

    def read(self, cells: Cells, decimal_mark: str) -> list[pl.Series]: ...


class Destination(ABC):
    is_for_spreadsheet = False
    is_stream = False  # Then someone may be waiting for each row.

    def open(self) -> AbstractContextManager[None]:
        """The rows count only if this block ends well."""
        return nullcontext()

    @abstractmethod
    def passed_columns(self, table: Table, scorer: TableScorer, added: list[OutputColumn]) -> LeadingColumns: ...

    @abstractmethod
    def writer(self, table: Table, columns: list[OutputColumn], decimal_mark: str) -> RowWriter: ...


class FileDestination(Destination):
    _output: Output

    def __init__(self, path: str, keep: Sequence[str] = (), is_for_spreadsheet: bool = False) -> None:
        self._path, self._keep, self.is_for_spreadsheet = path, keep, is_for_spreadsheet
        self.is_stream = descriptor_of(path) is not None or is_device_or_pipe(path)

    @contextmanager
    def open(self) -> Iterator[None]:
        with open_output(self._path) as self._output:
            yield

    def passed_columns(self, table: Table, scorer: TableScorer, added: list[OutputColumn]) -> LeadingColumns:
        names = find_all(table, self._keep, "--keep", in_every_file=False) or tuple(table.names)
        _check_no_clash(table, names, added)
        keeps_types = output_format(self._path) == "parquet"
        return PassedColumns(table, names, scorer.needs.numbers - scorer.categories, scorer.categories, keeps_types)

    def writer(self, table: Table, columns: list[OutputColumn], decimal_mark: str) -> RowWriter:
        style = CsvWriter(table.outline.separator, decimal_mark, self.is_for_spreadsheet)
        return row_writer(self._path, self._output, columns, style, table.log)


class FrameDestination(Destination):
    """The caller has the input's cells, in types of its own, and needs only to be told which ones to take."""

    _writer: FrameWriter

    def __init__(self, keep: Sequence[str] = ()) -> None:
        self._keep = keep
        self.kept_places: list[int] = []  # Among the input's columns.

    def passed_columns(self, table: Table, scorer: TableScorer, added: list[OutputColumn]) -> LeadingColumns:
        names = find_all(table, self._keep, "--keep")
        _check_no_clash(table, names, added)
        self.kept_places = list(map(table.names.index, names))
        return _Positions()

    def writer(self, table: Table, columns: list[OutputColumn], decimal_mark: str) -> RowWriter:
        self._writer = FrameWriter(columns)
        return self._writer

    def decided(self) -> tuple[pl.Series, pl.DataFrame]:
        """Each row's position in the input, and the new columns."""
        positions, *added = self._writer.frame()
        return positions, pl.DataFrame(added)


class _Positions:
    def __init__(self) -> None:
        self.columns, self.needs = [OutputColumn("position", "position", pl.Int64)], ColumnNeeds()

    def read(self, cells: Cells, decimal_mark: str) -> list[pl.Series]:
        return [pl.Series(cells.lines, dtype=pl.Int64)]


def _check_no_clash(table: Table, passed_on: tuple[str, ...], added: list[OutputColumn]) -> None:
    for column in added:
        clash = table.get(column.name, loosely=False)
        if clash is not None and clash in passed_on:
            raise DataError(
                f"{table.name}: it already has a column {quoted(clash)}. "
                "Rename the new columns with --prefix, or leave it out with --keep."
            )
