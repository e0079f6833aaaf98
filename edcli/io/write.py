"""Frames as CSV bytes."""

import csv
import io
import os
import re
import zlib
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import IO, Any, Literal, cast

import polars as pl

from edcli.batches import BatchStore, SpillFile
from edcli.errors import DataError, Log, UsageError
from edcli.io.atomic import Output, OutputFile, OutputFolder
from edcli.io.paths import DataPath
from edcli.io.sources import Origin
from edcli.text import quoted

# A spreadsheet runs a cell that starts like this, unless it is a plain number.
_FORMULA = r"^(\s*[=+\-@]|[\t\r])"
_SIGNED_NUMBER = r"^\s*[-+][$€£]?[0-9.,][0-9., ]*([eE][-+]?[0-9]+)?\s*[%$€£]?\s*$"


def never_formula(cell: str) -> str:
    """The cell, so that a spreadsheet takes it as text."""
    return "'" + cell if re.search(_FORMULA, cell) and not re.search(_SIGNED_NUMBER, cell) else cell


@dataclass(frozen=True)
class CsvWriter:
    separator: str = ","
    decimal: str = "."
    spreadsheet: bool = False

    def header(self, names: list[str]) -> bytes:
        line = io.StringIO()
        # The library quotes just the characters of its line end, and a name may hold either.
        writer = csv.writer(line, delimiter=self.separator, lineterminator="\r\n")
        writer.writerow(map(never_formula, names) if self.spreadsheet else names)
        byte_order_mark = "\ufeff" if self.spreadsheet else ""
        return (byte_order_mark + line.getvalue().removesuffix("\r\n") + "\n").encode()

    def rows(self, frame: pl.DataFrame) -> bytes:
        if self.spreadsheet:
            text = pl.col(pl.String)
            is_formula = text.str.contains(_FORMULA) & ~text.str.contains(_SIGNED_NUMBER)
            frame = frame.with_columns(pl.when(is_formula).then("'" + text).otherwise(text).name.keep())
        data = io.BytesIO()
        frame.write_csv(data, include_header=False, separator=self.separator, decimal_comma=self.decimal == ",")
        return data.getvalue()


# Writing rows in the format that a file's name asks for.


OutputFormat = Literal["text", "gzip", "parquet", "workbook"]
# The slow part of writing a block. It may run on any thread, or on another machine.
Packer = Callable[[pl.DataFrame], bytes]

_FORMATS_BY_ENDING: dict[str, OutputFormat] = {".gz": "gzip", ".parquet": "parquet", ".xlsx": "workbook"}
_ENDINGS_OF_OTHER_FORMATS = (".zip", ".zst", ".xz", ".bz2", ".xls", ".json", ".jsonl", ".feather")
# A spreadsheet would lose the zero or the last digits.
_CODE = r"^(0[0-9]+|[0-9]{16,})$"
# Level 6 takes three times as long, for a file that is a twentieth smaller.
_GZIP_LEVEL = 3
_GZIP_WINDOW = 31
_ROW_GROUP_CELLS = 2_000_000
SHEET_ROWS, SHEET_COLUMNS, SHEET_CELL_LENGTH = 1_048_576, 16_384, 32_767


@dataclass(frozen=True)
class OutputColumn:
    name: str  # Never blank, and no other column has it.
    as_written: str
    dtype: pl.DataType | type[pl.DataType]
    holds_codes: bool = False  # Then a cell that looks like a number is still text.


class RowWriter(ABC):
    """The frames that it takes have their columns named by place, since users' names may clash."""

    pack: Packer

    @abstractmethod
    def write(self, packed: bytes, rows: int) -> None: ...

    @abstractmethod
    def finish(self) -> None: ...


def output_format(path: str) -> OutputFormat:
    return next((found for ending, found in _FORMATS_BY_ENDING.items() if path.lower().endswith(ending)), "text")


def row_writer(path: str, output: Output, columns: Sequence[OutputColumn], style: CsvWriter, log: Log) -> RowWriter:
    if path.lower().endswith(_ENDINGS_OF_OTHER_FORMATS):
        log.note(f"{path} is written as plain CSV. The names that give other formats end in .gz, .parquet or .xlsx.")
    match output_format(path):
        case "parquet":
            return _ParquetWriter(output, columns)
        case "workbook":
            return _WorkbookWriter(path, output, columns, style.decimal)
        case text_format:
            return _TextWriter(output, columns, style, is_compressed=text_format == "gzip")


def numbered_frame(columns: Sequence[pl.Series]) -> pl.DataFrame:
    return pl.DataFrame([column.alias(str(index)) for index, column in enumerate(columns)])


class FrameWriter(RowWriter):
    """Gathers the rows in memory."""

    def __init__(self, columns: Sequence[OutputColumn]) -> None:
        self._no_rows = pl.DataFrame(schema={column.name: column.dtype for column in columns})
        self.pack = packed_frame
        self._frames = [numbered_frame(self._no_rows.get_columns())]

    def write(self, packed: bytes, rows: int) -> None:
        self._frames.append(pl.read_ipc_stream(packed))

    def finish(self) -> None:
        self._frames = [pl.concat(self._frames, rechunk=True)]

    def frame(self) -> pl.DataFrame:
        """Once it is finished."""
        return pl.DataFrame(list(map(pl.Series.alias, self._frames[0], self._no_rows.columns)))


class _TextWriter(RowWriter):
    def __init__(self, output: Output, columns: Sequence[OutputColumn], style: CsvWriter, is_compressed: bool) -> None:
        self._output, self.pack = output, style.rows
        self._header = style.header([column.as_written for column in columns])
        self._gzip = zlib.compressobj(_GZIP_LEVEL, wbits=_GZIP_WINDOW) if is_compressed else None

    def write(self, packed: bytes, rows: int) -> None:
        """The header waits for the first rows, so that a file that fails at once writes nothing."""
        for text in (self._header, packed):
            self._output.write(self._gzip.compress(text) if self._gzip else text)
        self._header = b""

    def finish(self) -> None:
        self.write(b"", 0)
        if self._gzip:
            self._output.write(self._gzip.flush())


class _ShelvingWriter(RowWriter):
    """For a library that asks for the rows itself. They wait on disk until then."""

    def __init__(self, output: Output, columns: Sequence[OutputColumn]) -> None:
        self._output, self._columns, self._waiting = output, columns, BatchStore[bytes]()
        self.pack = packed_frame

    def write(self, packed: bytes, rows: int) -> None:
        self._waiting.add(packed)


class _ParquetWriter(_ShelvingWriter):
    def finish(self) -> None:
        from polars.io.plugins import register_io_source

        schema = pl.Schema({column.name: column.dtype for column in self._columns})

        def frames(*_: Any) -> Iterator[pl.DataFrame]:
            for frame in map(unpacked_frame, self._waiting):
                yield frame.rename(dict(zip(frame.columns, schema, strict=True)))

        with OutputFile(self._output) as file:
            rows_in_group = max(_ROW_GROUP_CELLS // len(schema), 1_000)
            register_io_source(frames, schema=schema).sink_parquet(cast(IO[bytes], file), row_group_size=rows_in_group)


class _WorkbookWriter(_ShelvingWriter):
    def __init__(self, path: str, output: Output, columns: Sequence[OutputColumn], decimal_mark: str) -> None:
        super().__init__(output, columns)
        self._path, self._decimal_mark, self._rows = path, decimal_mark, 1
        self._with_codes = {column.name for column in columns if column.holds_codes}
        if len(columns) > SHEET_COLUMNS:
            raise self._too_large(f"a sheet holds at most {SHEET_COLUMNS:,} columns", "--keep")

    def _look_at(self, frame: pl.DataFrame) -> None:
        for column, cells in zip(self._columns, frame, strict=True):
            if cells.dtype == pl.String and (cells.str.len_chars() > SHEET_CELL_LENGTH).any():
                cause = (
                    f"a cell holds at most {SHEET_CELL_LENGTH:,} characters, and one in {quoted(column.name)} has more"
                )
                raise self._too_large(cause, "--keep")
            if cells.dtype == pl.String and cells.str.contains(_CODE).any():
                self._with_codes.add(column.name)  # Then its other cells stay text too, so that they sort together.

    def write(self, packed: bytes, rows: int) -> None:
        self._rows += rows
        if self._rows > SHEET_ROWS:
            raise self._too_large(f"a sheet holds at most {SHEET_ROWS - 1:,} rows under its header", "fewer rows")
        self._look_at(pl.read_ipc_stream(packed))
        super().write(packed, rows)

    def finish(self) -> None:
        from edcli.io.excel import write_sheet

        header = [column.as_written for column in self._columns]
        are_codes = [column.name in self._with_codes for column in self._columns]
        with OutputFile(self._output) as file:
            write_sheet(file, header, map(unpacked_frame, self._waiting), are_codes, self._decimal_mark)

    def _too_large(self, cause: str, remedy: str) -> DataError:
        return DataError(f"{self._path}: {cause}. Write .csv or .parquet, or use {remedy}.")


# Writing a table's rows: all to one writer, or those of each input file to a file of their own.


class TableWriter(ABC):
    """As a `RowWriter`, but it is told the place of the rows' `file` among the input's."""

    pack: Packer
    keeps_files_apart = False  # Then the files must be written in their order.

    @abstractmethod
    def write(self, packed: bytes, rows: int, file: int) -> None: ...

    @abstractmethod
    def finish(self) -> None: ...


class JoiningWriter(TableWriter):
    def __init__(self, writer: RowWriter) -> None:
        self._writer, self.pack = writer, writer.pack

    def write(self, packed: bytes, rows: int, file: int) -> None:
        self._writer.write(packed, rows)

    def finish(self) -> None:
        self._writer.finish()


class FolderWriter(TableWriter):
    """One file is open at a time. One that gets no rows still has the header."""

    keeps_files_apart = True

    def __init__(
        self, folder: OutputFolder, names: Sequence[str], columns: Sequence[OutputColumn], style: CsvWriter, log: Log
    ) -> None:
        folder.plan(names)

        def writers() -> Iterator[tuple[int, RowWriter]]:
            for file, name in enumerate(names):
                with folder.open(name) as output:
                    writer = row_writer(os.path.join(folder.path, name), output, columns, style, log)
                    yield file, writer
                    writer.finish()

        self._later_files = writers()
        self._file, self._writer = next(self._later_files)
        self.pack = self._writer.pack

    def write(self, packed: bytes, rows: int, file: int) -> None:
        while self._file < file:
            self._file, self._writer = next(self._later_files)
        self._writer.write(packed, rows)

    def finish(self) -> None:
        for _ in self._later_files:
            pass


# What the output of each input file is called, in a folder of outputs.


_ENDINGS = re.compile(
    r"(?P<text>\.(?:csv|tsv|psv|tab|txt|dat))?(?:\.(?:parquet|parq|pq|xlsx))?(?P<packing>\.(?:gz|zip|zst|xz|bz2))?$",
    re.IGNORECASE,
)


def output_names(files: Sequence[DataPath], first_origin: Origin) -> list[str]:
    """The outputs are one table, so all take the format of the first file, and an ending that says so."""
    ending = _ending_like(files[0].name, first_origin)
    names = [_ENDINGS.sub("", file.name) + ending for file in files]
    first_files: dict[str, DataPath] = {}
    for name, file in zip(names, files, strict=True):
        # On many disks, letter case does not tell names apart.
        if (first := first_files.setdefault(name.casefold(), file)) is not file:
            raise UsageError(
                f"{first.path} and {file.path} would both be written to {name}. "
                "Rename one, name their folders in their place, or write one file with -o."
            )
    return names


def _ending_like(name: str, origin: Origin) -> str:
    if origin.is_sheet:
        return ".xlsx"
    if not origin.is_text:
        return ".parquet"
    endings = _ENDINGS.search(name)
    assert endings, "Every part of it may be empty."
    is_gzip = (endings["packing"] or "").lower() == ".gz"
    return (endings["text"] or ".csv") + (".gz" if is_gzip else "")


# Frames that wait in a temporary file.


def packed_frame(frame: pl.DataFrame) -> bytes:
    """Compress a frame into bytes, which a `BatchStore` can keep."""
    arrow = io.BytesIO()
    frame.write_ipc_stream(arrow, compression="lz4")
    return arrow.getvalue()


def unpacked_frame(packed: bytes) -> pl.DataFrame:
    return pl.read_ipc_stream(packed)


# Putting more rows in a new order than memory would hold.


# The name of the column that says where each row is to go.
POSITION = "place"
_BATCH_BYTES = 16_000_000
_OUTPUT_ROWS = 20_000


def in_order(frames: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """By POSITION, which is dropped. The rows are dealt into piles on disk, and each pile is small enough to sort."""
    spill_file, pile_rows = SpillFile(), 0
    piles: defaultdict[int, BatchStore[bytes]] = defaultdict(lambda: BatchStore(spill_file=spill_file))
    for batch in _batches(frames):
        pile_rows = pile_rows or max(int(batch.height * _BATCH_BYTES / batch.estimated_size()), 1)
        for (pile,), rows in batch.group_by(pl.col(POSITION).alias("pile") // pile_rows):
            piles[int(pile)].add(packed_frame(rows))
    for pile in sorted(piles):
        yield from pl.concat(map(unpacked_frame, piles[pile])).sort(POSITION).drop(POSITION).iter_slices(_OUTPUT_ROWS)


def _batches(frames: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    waiting, size = [], 0.0
    for frame in frames:
        if frame.height:
            waiting.append(frame)
            size += frame.estimated_size()
        if size >= _BATCH_BYTES:
            yield pl.concat(waiting)
            waiting, size = [], 0
    if waiting:
        yield pl.concat(waiting)
