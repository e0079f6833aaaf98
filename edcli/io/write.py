"""Writing frames as CSV, gzip, Parquet or a workbook, whichever the file's name asks for.

A block of rows is written in two steps. `pack` turns it into bytes, which is slow and may run on any thread or on a
cluster's worker. `write` then takes those bytes, in order.
"""

import csv
import io
import re
import zlib
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import IO, Any, Literal, cast

import polars as pl

from edcli.batches import BatchStore, SpillFile
from edcli.errors import DataError, UsageError
from edcli.io.atomic import Output, OutputFile
from edcli.io.paths import DataPath
from edcli.io.sources import Origin
from edcli.log import Log
from edcli.text import quoted

OutputFormat = Literal["text", "gzip", "parquet", "workbook"]
Packer = Callable[[pl.DataFrame], bytes]

_FORMATS_BY_ENDING: dict[str, OutputFormat] = {".gz": "gzip", ".parquet": "parquet", ".xlsx": "workbook"}
_ENDINGS_OF_OTHER_FORMATS = (".zip", ".zst", ".xz", ".bz2", ".xls", ".json", ".jsonl", ".feather")
_INPUT_ENDINGS = re.compile(
    r"(?P<text>\.(?:csv|tsv|psv|tab|txt|dat))?(?:\.(?:parquet|parq|pq|xlsx))?(?P<packing>\.(?:gz|zip|zst|xz|bz2))?$",
    re.IGNORECASE,
)

# A spreadsheet tries to run a cell that starts like this. Such a cell can do something only if it matches the second:
# it starts with =, or has a call, a link, a cell's address or a sum. Phone numbers and handles do not.
_FORMULA_START = r"^(\s*[=+\-@]|[\t\r])"
_FORMULA = (
    r"^\s*(=\s*\S|[-+@](?s:.*)([A-Za-z]\w*\(|\||![A-Za-z$]|[\w)]\s*[+*^]\s*[\w(])|[-+]\$?[A-Z]{1,3}\$?\d+\s*($|[-/&]))"
)
_SIGNED_NUMBER = r"^\s*[-+][$€£]?[0-9.,][0-9., ]*([eE][-+]?[0-9]+)?\s*[%$€£]?\s*$"
# Exports write a code as ="0071", so that a spreadsheet keeps its zeros.
_HARMLESS = rf'{_SIGNED_NUMBER}|^="[^"]*"$'
# If a spreadsheet took such a cell as a number, it would lose the leading zero or the last digits.
_CODE = r"^(0[0-9]+|[0-9]{16,})$"
SHEET_ROWS, _SHEET_COLUMNS, _SHEET_CELL_LENGTH = 1_048_576, 16_384, 32_767

# Level 6 takes three times as long, for a file that is a twentieth smaller.
_GZIP_LEVEL = 3
_GZIP_WINDOW = 31
_ROW_GROUP_CELLS = 2_000_000

# The name of the column that tells `sorted_by_position` where each row is to go.
POSITION = "position"
_BATCH_BYTES = 16_000_000
_OUTPUT_ROWS = 20_000


@dataclass(frozen=True)
class OutputColumn:
    """A column that is to be written."""

    name: str  # Never blank, and no other column has it.
    as_written: str  # What the header of a text file or a sheet shows.
    dtype: pl.DataType | type[pl.DataType]
    holds_codes: bool = False  # Then a cell that looks like a number is still text.
    holds_numbers: bool = False  # Then every cell has been read as a number, though it may be passed on as text.


@dataclass(frozen=True)
class CsvFormat:
    """Turns a header or rows into CSV bytes. It escapes formulas, and for a `spreadsheet` adds a byte order mark."""

    separator: str = ","
    decimal: str = "."
    spreadsheet: bool = False
    number_columns: frozenset[int] = frozenset()  # By index. They have been read as numbers, and so hold no formula.

    def header(self, names: list[str]) -> bytes:
        line = io.StringIO()
        # The csv module quotes only the characters of its line end, and a name may hold either \r or \n.
        writer = csv.writer(line, delimiter=self.separator, lineterminator="\r\n")
        writer.writerow(escape_formula(name, self.spreadsheet) for name in names)
        byte_order_mark = "\ufeff" if self.spreadsheet else ""
        return (byte_order_mark + line.getvalue().removesuffix("\r\n") + "\n").encode()

    def rows(self, frame: pl.DataFrame) -> bytes:
        for index, cells in enumerate(frame.get_columns()):
            may_have_formulas = cells.dtype == pl.String and (self.spreadsheet or index not in self.number_columns)
            if may_have_formulas and (is_formula := formulas_among(cells, self.spreadsheet)).any():
                frame = frame.with_columns(("'" + cells).zip_with(is_formula, cells).alias(cells.name))
        data = io.BytesIO()
        frame.write_csv(data, include_header=False, separator=self.separator, decimal_comma=self.decimal == ",")
        return data.getvalue()


def formulas_among(cells: pl.Series, spreadsheet: bool) -> pl.Series:
    """Return the mask of the texts that would run as formulas or, for a `spreadsheet`, that it would try to run."""
    # Polars compiles a pattern on each call, so first see whether all start with a digit, or an ASCII letter.
    could_be = ~(((cells >= "0") & (cells < ":")) | ((cells >= "A") & (cells < "{"))).fill_null(True)
    if not could_be.any():
        return could_be
    formula, harmless = (_FORMULA_START, _SIGNED_NUMBER) if spreadsheet else (_FORMULA, _HARMLESS)
    matches = cells.str.contains(formula).fill_null(False)
    return matches & ~cells.str.contains(harmless) if matches.any() else matches


def escape_formula(cell: str, spreadsheet: bool) -> str:
    """Put an apostrophe before a formula, so that it is taken as text."""
    # Polars cannot hold the stray bytes that a file's name may have.
    is_formula = (
        cell.lstrip(" ").startswith(tuple("=+-@\t\r\n"))
        and formulas_among(pl.Series([cell.encode(errors="replace").decode()]), spreadsheet)[0]
    )
    return "'" + cell if is_formula else cell


class RowWriter(ABC):
    """Writes one file in one format. It matches a frame's columns by their order, and ignores their names."""

    pack: Packer

    @abstractmethod
    def write(self, packed: bytes) -> None:
        """Write the next rows, as `pack` returned them."""

    @abstractmethod
    def finish(self) -> None:
        """Write whatever has been held back. The output stays open."""


def row_writer(path: str, output: Output, columns: Sequence[OutputColumn], style: CsvFormat, log: Log) -> RowWriter:
    """Return the writer for the format that `path` asks for. `output` is that path, already open."""
    if path.lower().endswith(_ENDINGS_OF_OTHER_FORMATS):
        log.note(f"{path} is written as plain CSV. The names that give other formats end in .gz, .parquet or .xlsx.")
    match output_format(path):
        case "parquet":
            return _ParquetWriter(output, columns)
        case "workbook":
            return _WorkbookWriter(path, output, columns, style.decimal)
        case text_format:
            return _TextWriter(output, columns, style, is_compressed=text_format == "gzip")


class _TextWriter(RowWriter):
    def __init__(self, output: Output, columns: Sequence[OutputColumn], style: CsvFormat, is_compressed: bool) -> None:
        self._output, self.pack = output, style.rows
        self._header = style.header([column.as_written for column in columns])
        self._gzip = zlib.compressobj(_GZIP_LEVEL, wbits=_GZIP_WINDOW) if is_compressed else None

    def write(self, packed: bytes) -> None:
        # The header waits for the first rows, so that a run that fails at once writes nothing.
        for text in (self._header, packed):
            self._output.write(self._gzip.compress(text) if self._gzip else text)
        self._header = b""

    def finish(self) -> None:
        self.write(b"")
        if self._gzip:
            self._output.write(self._gzip.flush())


class _SpillingWriter(RowWriter):
    """The base for formats whose library pulls the rows itself. They wait in a spill file until `finish`."""

    def __init__(self, output: Output, columns: Sequence[OutputColumn]) -> None:
        self._output, self._columns, self._waiting = output, columns, BatchStore[bytes]()
        self.pack = packed_frame

    def write(self, packed: bytes) -> None:
        self._waiting.add(packed)


class _ParquetWriter(_SpillingWriter):
    def finish(self) -> None:
        from polars.io.plugins import register_io_source

        schema = pl.Schema({column.name: column.dtype for column in self._columns})

        def frames(*_: Any) -> Iterator[pl.DataFrame]:
            return (unpacked_frame(packed, schema.names()) for packed in self._waiting)

        with OutputFile(self._output) as file:
            rows_in_group = max(_ROW_GROUP_CELLS // len(schema), 1_000)
            register_io_source(frames, schema=schema).sink_parquet(cast(IO[bytes], file), row_group_size=rows_in_group)


class _WorkbookWriter(_SpillingWriter):
    def __init__(self, path: str, output: Output, columns: Sequence[OutputColumn], decimal_mark: str) -> None:
        super().__init__(output, columns)
        self._path, self._decimal_mark, self._rows = path, decimal_mark, 1
        self._code_columns = {column.name for column in columns if column.holds_codes}
        if len(columns) > _SHEET_COLUMNS:
            raise self._too_large(f"a sheet holds at most {_SHEET_COLUMNS:,} columns", "--keep")

    def write(self, packed: bytes) -> None:
        frame = unpacked_frame(packed)
        self._rows += frame.height
        if self._rows > SHEET_ROWS:
            raise self._too_large(f"a sheet holds at most {SHEET_ROWS - 1:,} rows under its header", "fewer rows")
        self._check_cells(frame)
        super().write(packed)

    def _check_cells(self, frame: pl.DataFrame) -> None:
        """Refuse a cell that is too long, and find the columns that hold codes."""
        for column, cells in zip(self._columns, frame, strict=True):
            if cells.dtype == pl.String and (cells.str.len_chars() > _SHEET_CELL_LENGTH).any():
                cause = (
                    f"a cell holds at most {_SHEET_CELL_LENGTH:,} characters, and one in {quoted(column.name)} has more"
                )
                raise self._too_large(cause, "--keep")
            if cells.dtype == pl.String and cells.str.contains(_CODE).any():
                self._code_columns.add(column.name)  # Then its other cells stay text too, so that they sort together.

    def finish(self) -> None:
        from edcli.io.excel_write import write_sheet

        header = [column.as_written for column in self._columns]
        are_codes = [column.name in self._code_columns for column in self._columns]
        with OutputFile(self._output) as file:
            write_sheet(file, header, map(unpacked_frame, self._waiting), are_codes, self._decimal_mark)

    def _too_large(self, cause: str, remedy: str) -> DataError:
        return DataError(f"{self._path}: {cause}. Write .csv or .parquet, or use {remedy}.")


# File names and their formats


def output_format(path: str) -> OutputFormat:
    """Return the format that the ending of a file's name asks for."""
    return next((found for ending, found in _FORMATS_BY_ENDING.items() if path.lower().endswith(ending)), "text")


def output_names(files: Sequence[DataPath], first_origin: Origin) -> list[str]:
    """Name the output of each input file, for a folder of outputs.

    The outputs are one table, so all take the format of the first file, and an ending that says so.
    """
    ending = _ending_like(files[0].name, first_origin)
    names = [_INPUT_ENDINGS.sub("", file.name) + ending for file in files]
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
    """Return the ending of an output that is in the format of this input file."""
    if origin.is_sheet:
        return ".xlsx"
    if not origin.is_text:
        return ".parquet"
    endings = _INPUT_ENDINGS.search(name)
    assert endings, "Every part of it may be empty."
    is_gzip = (endings["packing"] or "").lower() == ".gz"
    return (endings["text"] or ".csv") + (".gz" if is_gzip else "")


# Frames on their way to a writer


def numbered_frame(columns: Sequence[pl.Series]) -> pl.DataFrame:
    """Make a frame whose columns are named by their indices, since users' names may clash."""
    return pl.DataFrame([column.alias(str(index)) for index, column in enumerate(columns)])


def packed_frame(frame: pl.DataFrame) -> bytes:
    """Compress a frame into bytes, which a `BatchStore` can keep."""
    arrow = io.BytesIO()
    frame.write_ipc_stream(arrow, compression="lz4")
    return arrow.getvalue()


def unpacked_frame(packed: bytes, names: list[str] | None = None) -> pl.DataFrame:
    """Read a packed frame back. With `names`, its columns are renamed to those."""
    frame = pl.read_ipc_stream(packed)
    return frame.rename(dict(zip(frame.columns, names, strict=True))) if names else frame


def sorted_by_position(frames: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Sort more rows than memory would hold by their POSITION column, which is then dropped.

    It is a bucket sort: the rows are spread over buckets in a spill file, each of which is small enough to sort.
    """
    spill_file, bucket_rows = SpillFile(), 0
    buckets: defaultdict[int, BatchStore[bytes]] = defaultdict(lambda: BatchStore(spill_file=spill_file))
    for batch in _batches(frames):
        bucket_rows = bucket_rows or max(int(batch.height * _BATCH_BYTES / batch.estimated_size()), 1)
        for (bucket,), rows in batch.group_by(pl.col(POSITION).alias("bucket") // bucket_rows):
            buckets[int(bucket)].add(packed_frame(rows))
    for bucket in sorted(buckets):
        yield from (
            pl.concat(map(unpacked_frame, buckets[bucket])).sort(POSITION).drop(POSITION).iter_slices(_OUTPUT_ROWS)
        )


def _batches(frames: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Join small frames into ones of about `_BATCH_BYTES`."""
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
