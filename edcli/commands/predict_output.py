"""Where the rows of `predict` go: to a file, to a folder of files, or back to Python as a frame.

A destination also chooses the columns that stand before the new ones. A file gets the input's own cells.
"""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Protocol

import polars as pl

from edcli.errors import DataError
from edcli.io.atomic import Output, OutputFolder, descriptor_of, is_device_or_pipe, open_output, open_output_folder
from edcli.io.blocks import ColumnNeeds
from edcli.io.cells import Cells
from edcli.io.paths import DataPath
from edcli.io.table import Table, find_all
from edcli.io.write import (
    CsvFormat,
    OutputColumn,
    OutputFormat,
    Packer,
    RowWriter,
    formulas_among,
    output_format,
    output_names,
    packed_frame,
    row_writer,
    unpacked_frame,
)
from edcli.policy.scoring import TableScorer
from edcli.text import mention, quoted

# A number with a fraction or with thousands, by its decimal mark. Dates and addresses with dots do not match.
_WITH_MARKS = {
    mark: (
        rf"^[^\w.,]{{0,3}}((\d*|\d{{1,3}}([{group} ]\d{{3}})+)[{mark}]\d+([eE][-+]?\d+)?"
        rf"|[1-9]\d{{0,2}}([{group}]\d{{3}}){{1,2}})[^\w.,]{{0,3}}$"
    )
    for mark, group in ((".", ","), (",", "."))
}


class LeadingColumns(Protocol):
    """The columns that stand before the new ones. It is copied to a cluster's workers."""

    columns: list[OutputColumn]
    needs: ColumnNeeds

    def read(self, cells: Cells, decimal_mark: str) -> list[pl.Series]: ...


class Destination(ABC):
    """Takes the rows of one run. Within `open`, its other methods are called in the order in which they stand here."""

    is_stream = False  # Then someone may be waiting for each row.
    is_for_spreadsheet = False
    keeps_files_apart = False  # Then each input file has its own output, and they must be written in their order.

    def open(self) -> AbstractContextManager[None]:
        """Open the output. The rows count only if the block ends without an error."""
        return nullcontext()

    @abstractmethod
    def leading_columns(self, table: Table, scorer: TableScorer, added: list[OutputColumn]) -> LeadingColumns:
        """Choose the columns that stand before the `added` ones, and refuse any that has the name of one of those."""

    @abstractmethod
    def start(self, table: Table, columns: list[OutputColumn], decimal_mark: str) -> Packer:
        """Get ready to write these columns, and return the function that packs a frame for `write`."""

    @abstractmethod
    def write(self, packed: bytes, file: int) -> None:
        """Write some packed rows, which came from the input file with that index."""

    @abstractmethod
    def finish(self) -> None:
        """Write whatever has been held back."""


class FileDestination(Destination):
    """One file or stream for all the rows."""

    _output: Output
    _writer: RowWriter

    def __init__(self, path: str, keep: Sequence[str], is_for_spreadsheet: bool) -> None:
        self._path, self._keep, self.is_for_spreadsheet = path, keep, is_for_spreadsheet
        self.is_stream = descriptor_of(path) is not None or is_device_or_pipe(path)

    @contextmanager
    def open(self) -> Iterator[None]:
        with open_output(self._path) as self._output:
            yield

    def leading_columns(self, table: Table, scorer: TableScorer, added: list[OutputColumn]) -> LeadingColumns:
        return _PassedColumns(table, _passed_names(table, self._keep, added), scorer, output_format(self._path))

    def start(self, table: Table, columns: list[OutputColumn], decimal_mark: str) -> Packer:
        style = _csv_format(table, columns, decimal_mark, self.is_for_spreadsheet)
        self._writer = row_writer(self._path, self._output, columns, style, table.log)
        return self._writer.pack

    def write(self, packed: bytes, file: int) -> None:
        self._writer.write(packed)

    def finish(self) -> None:
        self._writer.finish()


class FolderDestination(Destination):
    """One output for each of the input's `files`. One is open at a time, and one with no rows still has the header."""

    keeps_files_apart = True
    _folder: OutputFolder

    def __init__(self, path: str, files: Sequence[DataPath], keep: Sequence[str], is_for_spreadsheet: bool) -> None:
        self._path, self._files, self._keep, self.is_for_spreadsheet = path, files, keep, is_for_spreadsheet

    @contextmanager
    def open(self) -> Iterator[None]:
        with open_output_folder(self._path) as self._folder:
            yield

    def leading_columns(self, table: Table, scorer: TableScorer, added: list[OutputColumn]) -> LeadingColumns:
        [first_output] = output_names(self._files[:1], table.outline.origin)
        return _PassedColumns(table, _passed_names(table, self._keep, added), scorer, output_format(first_output))

    def start(self, table: Table, columns: list[OutputColumn], decimal_mark: str) -> Packer:
        names = output_names(self._files, table.outline.origin)
        style = _csv_format(table, columns, decimal_mark, self.is_for_spreadsheet)
        self._folder.plan(names)

        def writers() -> Iterator[RowWriter]:
            """Yield a writer for each output. Asking for the next one finishes and closes the last."""
            for name in names:
                with self._folder.open(name) as output:
                    writer = row_writer(os.path.join(self._path, name), output, columns, style, table.log)
                    yield writer
                    writer.finish()

        self._later_writers = enumerate(writers())
        self._file, self._writer = next(self._later_writers)
        return self._writer.pack

    def write(self, packed: bytes, file: int) -> None:
        while self._file < file:
            self._file, self._writer = next(self._later_writers)
        self._writer.write(packed)

    def finish(self) -> None:
        for _ in self._later_writers:
            pass


class FrameDestination(Destination):
    """Gathers the new columns in memory. The caller has the input's cells, and is told only which ones to take."""

    def __init__(self, keep: Sequence[str] = ()) -> None:
        self._keep = keep
        self.kept_indices: list[int] = []  # Where the columns of `keep` are among the input's.

    def leading_columns(self, table: Table, scorer: TableScorer, added: list[OutputColumn]) -> LeadingColumns:
        names = find_all(table, self._keep, "--keep")
        _check_no_clash(table, names, added)
        self.kept_indices = list(map(table.names.index, names))
        return _Positions()

    def start(self, table: Table, columns: list[OutputColumn], decimal_mark: str) -> Packer:
        self._frames = [pl.DataFrame(schema={column.name: column.dtype for column in columns})]
        return packed_frame

    def write(self, packed: bytes, file: int) -> None:
        self._frames.append(unpacked_frame(packed, self._frames[0].columns))

    def finish(self) -> None:
        self._frames = [pl.concat(self._frames, rechunk=True)]

    def decided(self) -> tuple[pl.Series, pl.DataFrame]:
        """Return each row's position in the input, and the new columns, once the run is over."""
        positions, *added = self._frames[0]
        return positions, pl.DataFrame(added)


def _csv_format(table: Table, columns: list[OutputColumn], decimal_mark: str, is_for_spreadsheet: bool) -> CsvFormat:
    numbers = frozenset(index for index, column in enumerate(columns) if column.holds_numbers)
    return CsvFormat(table.outline.separator, decimal_mark, is_for_spreadsheet, numbers)


def _passed_names(table: Table, keep: Sequence[str], added: list[OutputColumn]) -> tuple[str, ...]:
    """Return the columns that a file gets from the input: those of --keep, or else all."""
    names = find_all(table, keep, "--keep", in_every_file=False) or tuple(table.names)
    _check_no_clash(table, names, added)
    return names


def _check_no_clash(table: Table, passed_on: tuple[str, ...], added: list[OutputColumn]) -> None:
    for column in added:
        clash = table.get(column.name, loosely=False)
        if clash is not None and clash in passed_on:
            raise DataError(
                f"{table.name}: it already has a column {quoted(clash)}. Rename the new columns with "
                f"{mention('--prefix')}, or {mention('leave it out with --keep', in_python='do not keep it')}."
            )


class _Positions:
    """One leading column, with each row's position in the input frame."""

    def __init__(self) -> None:
        self.columns, self.needs = [OutputColumn("position", "position", pl.Int64)], ColumnNeeds()

    def read(self, cells: Cells, decimal_mark: str) -> list[pl.Series]:
        return [pl.Series(cells.lines, dtype=pl.Int64)]


class _PassedColumns:
    """The input's columns that are passed on to a file.

    Their cells stay as they are, except that one output has one decimal mark, and that Parquet has types.
    """

    def __init__(self, table: Table, names: Sequence[str], scorer: TableScorer, file_format: OutputFormat) -> None:
        self._numbers, self._categories = scorer.needs.numbers - scorer.categories, scorer.categories
        keeps_types, self._is_text = file_format == "parquet", file_format in ("text", "gzip")
        self._kept_types = {name: dtype for name, dtype in table.types.items() if keeps_types and dtype != pl.String}
        self._parsed_numbers = set(self._numbers).difference(self._kept_types) if keeps_types else set()
        stated_texts = {name for name, dtype in table.types.items() if dtype == pl.String}.difference(self._numbers)
        codes = stated_texts.union(self._categories)
        self.columns = [
            OutputColumn(name, table.as_written[name], self._type_of(name), name in codes, name in self._numbers)
            for name in names
        ]
        self.needs = ColumnNeeds.of(texts=(column.name for column in self.columns if column.dtype == pl.String))

    def _type_of(self, name: str) -> pl.DataType | type[pl.DataType]:
        return self._kept_types.get(name, pl.Float64 if name in self._parsed_numbers else pl.String)

    def read(self, cells: Cells, decimal_mark: str) -> list[pl.Series]:
        marks = cells.conventions.decimal_marks
        if marks.usual is None and marks.separator != "," and cells.block.may_have_commas():
            cells.look_for_decimal_marks()
        columns = [self._read_column(cells, column, decimal_mark) for column in self.columns]
        for column, texts in zip(self.columns, columns, strict=True):
            if self._is_text and not column.holds_numbers and formulas_among(texts, spreadsheet=False).any():
                cells.origin.log.note(
                    f"Column {quoted(column.name)} has cells that a spreadsheet would run as formulas. They get an "
                    "apostrophe in front, which keeps them as text."
                )
        return columns

    def _read_column(self, cells: Cells, column: OutputColumn, decimal_mark: str) -> pl.Series:
        name, typed = column.name, cells.block.typed(column.name)
        if name in self._kept_types:
            return pl.repeat(None, cells.rows, dtype=column.dtype, eager=True) if typed is None else typed
        if name in self._parsed_numbers:
            return pl.Series(cells.numbers(name, may_be_open_ended=True), nan_to_null=True)
        texts = cells.as_written[name]
        if typed is not None and typed.dtype.is_numeric():
            return texts if decimal_mark == "." else _with_other_mark(texts)
        respelled = self._respelled(cells, name, decimal_mark)
        if respelled is not texts and not respelled.equals(texts):
            cells.origin.log.note(
                f"Some numbers are written with '{decimal_mark}', so that the output has one decimal mark."
            )
        return respelled

    def _respelled(self, cells: Cells, name: str, decimal_mark: str) -> pl.Series:
        """Return a column's cells, with the output's decimal mark in those that are surely numbers."""
        marks, texts = cells.conventions.decimal_marks, cells.as_written[name]
        mark = marks.of(name)
        if mark is None or mark == decimal_mark or name in self._categories:
            return texts
        if name in self._numbers:
            return _with_other_mark(texts)
        # Where a column differs from its own file, or has commas between commas, it may hold versions or lists.
        if mark != marks.usual or (mark == marks.separator and not cells.origin.is_sheet):
            return texts
        return _with_other_mark(texts).zip_with(texts.str.contains(_WITH_MARKS[mark]).fill_null(False), texts)


def _with_other_mark(texts: pl.Series) -> pl.Series:
    """Swap dots and commas, but only before a digit, so that `Fr. 5` stays as it is."""
    marks, other_marks = ([mark + digit for mark in pair for digit in "0123456789"] for pair in (".,", ",."))
    return texts.str.replace_many(marks, other_marks)
