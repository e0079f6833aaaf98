"""Writing a table's rows: all to one writer, or those of each input file to a file of their own."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import ExitStack

import polars as pl

from edcli.tables.output import Output
from edcli.tables.output_folder import OutputFolder
from edcli.tables.row_writers import RowWriter


class TableWriter(ABC):
    """As a `RowWriter`, but it is told the place of the rows' `file` among the input's."""

    keeps_files_apart = False  # Then the files must be written in their order.

    @abstractmethod
    def pack(self, frame: pl.DataFrame, file: int) -> bytes: ...

    @abstractmethod
    def write(self, packed: bytes, rows: int, file: int) -> None: ...

    @abstractmethod
    def finish(self) -> None: ...


class JoiningWriter(TableWriter):
    def __init__(self, writer: RowWriter) -> None:
        self._writer = writer

    def pack(self, frame: pl.DataFrame, file: int) -> bytes:
        return self._writer.pack(frame)

    def write(self, packed: bytes, rows: int, file: int) -> None:
        self._writer.write(packed, rows)

    def finish(self) -> None:
        self._writer.finish()


class FolderWriter(TableWriter):
    """A file is open only from its first rows until those of the next are written. With no rows, it has the header."""

    keeps_files_apart = True

    def __init__(
        self, folder: OutputFolder, names: Sequence[str], writer_for: Callable[[str, Output], RowWriter]
    ) -> None:
        """`writer_for` takes a file's name."""
        self._folder, self._names, self._writer_for = folder, names, writer_for
        self._open_files: dict[int, tuple[RowWriter, ExitStack]] = {}
        self._finished_files = 0
        self._lock = threading.Lock()

    def pack(self, frame: pl.DataFrame, file: int) -> bytes:
        return self._writer_of(file).pack(frame)

    def write(self, packed: bytes, rows: int, file: int) -> None:
        self._finish_before(file)
        self._writer_of(file).write(packed, rows)

    def finish(self) -> None:
        self._finish_before(len(self._names))

    def _writer_of(self, file: int) -> RowWriter:
        with self._lock:
            if file not in self._open_files:
                with ExitStack() as closing:
                    output = closing.enter_context(self._folder.open(self._names[file]))
                    self._open_files[file] = self._writer_for(self._names[file], output), closing.pop_all()
            return self._open_files[file][0]

    def _finish_before(self, file: int) -> None:
        while self._finished_files < file:
            self._writer_of(self._finished_files)
            writer, closing = self._open_files.pop(self._finished_files)
            with closing:
                writer.finish()
            self._finished_files += 1
