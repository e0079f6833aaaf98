"""The data of a run, and how to read it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from edcli.log import Log
from edcli.tables.dialect import Dialect
from edcli.tables.formats import open_table
from edcli.tables.rejects import Rejects, open_rejects
from edcli.tables.table import Table


@dataclass(frozen=True)
class DataFile:
    path: str
    dialect: Dialect = field(default_factory=Dialect)
    rejects: str | None = None  # Where bad rows go. With None they stop the run.

    @contextmanager
    def open(self, log: Log, spreadsheet: bool = False) -> Iterator[tuple[Table, Rejects | None]]:
        with open_table(self.path, self.dialect, log) as table, open_rejects(self.rejects, log, spreadsheet) as rejects:
            yield table, rejects
