"""The file that takes unreadable rows, so that a run can go on."""

import csv
import io
from collections.abc import Iterator
from contextlib import contextmanager

from edcli.errors import DataError
from edcli.log import Log
from edcli.tables.blocks import BadRow
from edcli.tables.origin import Origin
from edcli.tables.output import Output, open_output
from edcli.tables.writer import CsvWriter, never_formula
from edcli.words import counted


class _AllRejected(DataError):
    pass


class Rejects:
    def __init__(self, output: Output, spreadsheet: bool, names_files: bool) -> None:
        self._output, self._spreadsheet, self._names_files = output, spreadsheet, names_files
        self.count, self._first_fault = 0, ""
        output.write(CsvWriter(spreadsheet=spreadsheet).header(["line", "reason", "record"] + ["file"] * names_files))

    def add(self, bad_rows: list[BadRow], origin: Origin) -> None:
        text = io.StringIO()
        writer = csv.writer(text, lineterminator="\n")
        for row in bad_rows:
            users_texts = [row.record] + [origin.name] * self._names_files
            writer.writerow(
                [row.line, row.reason, *(map(never_formula, users_texts) if self._spreadsheet else users_texts)]
            )
            self._first_fault = self._first_fault or f"{origin.at(row.line)}: {row.reason}"
        self._output.write(text.getvalue().encode())
        self.count += len(bad_rows)

    def check_some_passed(self, passed_rows: int) -> None:
        if self.count and not passed_rows:
            raise _AllRejected(f"No row could be read: all {self.count:,} are rejected. {self._first_fault}.")


@contextmanager
def open_rejects(path: str | None, log: Log, spreadsheet: bool, names_files: bool) -> Iterator[Rejects | None]:
    if path is None:
        yield None
        return
    failure = None
    with open_output(path) as output:
        rejects = Rejects(output, spreadsheet, names_files)
        try:
            yield rejects
        except _AllRejected as error:  # The file explains this failure, so it is kept.
            failure = error
    if failure:
        raise failure
    if rejects.count:
        log.warn(f"{counted(rejects.count, 'row')} could not be read, and went to {path}.")
