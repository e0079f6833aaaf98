"""Writing a table's rows: all to one writer, or those of each input file to a file of their own."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

from edcli.log import Log
from edcli.tables.output_folder import OutputFolder
from edcli.tables.row_writers import OutputColumn, Packer, RowWriter, row_writer
from edcli.tables.writer import CsvWriter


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
