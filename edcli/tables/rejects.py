"""The file that takes unreadable rows, so that a run can go on."""

import csv
import io
from collections.abc import Iterator
from contextlib import contextmanager

from edcli.log import Log
from edcli.tables.blocks import BadRow
from edcli.tables.output import Output, open_output
from edcli.tables.writer import CsvWriter, never_formula
from edcli.words import counted


class Rejects:
    def __init__(self, output: Output, spreadsheet: bool) -> None:
        self._output, self._spreadsheet = output, spreadsheet
        self.count = 0
        output.write(CsvWriter(spreadsheet=spreadsheet).header(["line", "reason", "record"]))

    def add(self, bad_rows: list[BadRow]) -> None:
        text = io.StringIO()
        writer = csv.writer(text, lineterminator="\n")
        for row in bad_rows:
            writer.writerow([row.line, row.reason, never_formula(row.record) if self._spreadsheet else row.record])
        self._output.write(text.getvalue().encode())
        self.count += len(bad_rows)


@contextmanager
def open_rejects(path: str | None, log: Log, spreadsheet: bool) -> Iterator[Rejects | None]:
    if path is None:
        yield None
        return
    with open_output(path) as output:
        rejects = Rejects(output, spreadsheet)
        yield rejects
    if rejects.count:
        log.warn(f"{counted(rejects.count, 'row')} could not be read, and went to {path}.")
