"""The data file of a run, and how to read it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from edcli.data.rejects import Rejects, open_rejects
from edcli.data.table import Dialect, Table, open_table
from edcli.log import Log


@dataclass(frozen=True)
class Input:
    path: str
    dialect: Dialect = field(default_factory=Dialect)
    rejects: str | None = None

    @contextmanager
    def open(self, log: Log, spreadsheet: bool = False) -> Iterator[tuple[Table, Rejects | None]]:
        with open_table(self.path, self.dialect, log) as table, open_rejects(self.rejects, log, spreadsheet) as rejects:
            yield table, rejects
