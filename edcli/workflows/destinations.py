"""Where the rows of `predict` go: to a file or a folder with the input's cells, or back to a caller."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Protocol

import polars as pl

from edcli.errors import DataError
from edcli.tables.blocks import ColumnNeeds
from edcli.tables.cells import Cells
from edcli.tables.output import Output, descriptor_of, is_device_or_pipe, open_output
from edcli.tables.output_folder import OutputFolder, open_output_folder
from edcli.tables.output_names import output_names
from edcli.tables.paths import DataPath
from edcli.tables.row_writers import FrameWriter, OutputColumn, OutputFormat, output_format, row_writer
from edcli.tables.table import Table, find_all
from edcli.tables.table_writers import FolderWriter, JoiningWriter, TableWriter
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

    @property
    def is_stream(self) -> bool:
        """Then someone may be waiting for each row."""
        return False

    def open(self) -> AbstractContextManager[None]:
        """The rows count only if this block ends well."""
        return nullcontext()

    @abstractmethod
    def passed_columns(self, table: Table, scorer: TableScorer, added: list[OutputColumn]) -> LeadingColumns: ...

    @abstractmethod
    def writer(self, table: Table, columns: list[OutputColumn], decimal_mark: str) -> TableWriter: ...


class _WrittenDestination(Destination):
    def __init__(self, path: str, keep: Sequence[str] = (), is_for_spreadsheet: bool = False) -> None:
        self._path, self._keep, self.is_for_spreadsheet = path, keep, is_for_spreadsheet

    def passed_columns(self, table: Table, scorer: TableScorer, added: list[OutputColumn]) -> LeadingColumns:
        names = find_all(table, self._keep, "--keep", in_every_file=False) or tuple(table.names)
        _check_no_clash(table, names, added)
        keeps_types = self._format_for(table) == "parquet"
        return PassedColumns(table, names, scorer.needs.numbers - scorer.categories, scorer.categories, keeps_types)

    @abstractmethod
    def _format_for(self, table: Table) -> OutputFormat: ...

    def _style(self, table: Table, decimal_mark: str) -> CsvWriter:
        return CsvWriter(table.outline.separator, decimal_mark, self.is_for_spreadsheet)


class FileDestination(_WrittenDestination):
    _output: Output

    @property
    def is_stream(self) -> bool:
        return descriptor_of(self._path) is not None or is_device_or_pipe(self._path)

    @contextmanager
    def open(self) -> Iterator[None]:
        with open_output(self._path) as self._output:
            yield

    def _format_for(self, table: Table) -> OutputFormat:
        return output_format(self._path)

    def writer(self, table: Table, columns: list[OutputColumn], decimal_mark: str) -> TableWriter:
        return JoiningWriter(row_writer(self._path, self._output, columns, self._style(table, decimal_mark), table.log))


class FolderDestination(_WrittenDestination):
    """One output for each of the input's `files`."""

    _folder: OutputFolder

    def __init__(self, path: str, files: Sequence[DataPath], keep: Sequence[str], is_for_spreadsheet: bool) -> None:
        super().__init__(path, keep, is_for_spreadsheet)
        self._files = files

    @contextmanager
    def open(self) -> Iterator[None]:
        with open_output_folder(self._path) as self._folder:
            yield

    def _format_for(self, table: Table) -> OutputFormat:
        return output_format(output_names(self._files[:1], table.outline.origin)[0])

    def writer(self, table: Table, columns: list[OutputColumn], decimal_mark: str) -> TableWriter:
        names, style = output_names(self._files, table.outline.origin), self._style(table, decimal_mark)
        return FolderWriter(self._folder, names, columns, style, table.log)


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

    def writer(self, table: Table, columns: list[OutputColumn], decimal_mark: str) -> TableWriter:
        self._writer = FrameWriter(columns)
        return JoiningWriter(self._writer)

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
