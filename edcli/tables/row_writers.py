"""Writing rows in the format that a file's name asks for."""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import IO, Any, Literal, cast

import polars as pl

from edcli.errors import DataError
from edcli.log import Log
from edcli.tables.frame_shelf import FrameShelf, frame_bytes
from edcli.tables.output import Output, OutputFile
from edcli.tables.writer import CsvWriter
from edcli.words import quoted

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


def by_place(columns: Sequence[pl.Series]) -> pl.DataFrame:
    return pl.DataFrame([column.alias(str(place)) for place, column in enumerate(columns)])


class FrameWriter(RowWriter):
    """Gathers the rows in memory."""

    def __init__(self, columns: Sequence[OutputColumn]) -> None:
        self._no_rows = pl.DataFrame(schema={column.name: column.dtype for column in columns})
        self.pack = frame_bytes
        self._frames = [by_place(self._no_rows.get_columns())]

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
        self._output, self._columns, self._shelf = output, columns, FrameShelf()
        self.pack = frame_bytes

    def write(self, packed: bytes, rows: int) -> None:
        self._shelf.put(packed)


class _ParquetWriter(_ShelvingWriter):
    def finish(self) -> None:
        from polars.io.plugins import register_io_source

        schema = pl.Schema({column.name: column.dtype for column in self._columns})

        def frames(*_: Any) -> Iterator[pl.DataFrame]:
            for frame in self._shelf.frames():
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
        from edcli.tables.sheet_writer import write_sheet

        header = [column.as_written for column in self._columns]
        are_codes = [column.name in self._with_codes for column in self._columns]
        with OutputFile(self._output) as file:
            write_sheet(file, header, self._shelf.frames(), are_codes, self._decimal_mark)

    def _too_large(self, cause: str, remedy: str) -> DataError:
        return DataError(f"{self._path}: {cause}. Write .csv or .parquet, or use {remedy}.")
