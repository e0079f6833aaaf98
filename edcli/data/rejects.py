"""The file that takes unreadable rows, so that a run can go on."""

import csv
import io
from collections.abc import Iterator
from contextlib import contextmanager

from edcli.data.blocks import Fault
from edcli.data.output import Output, as_text, open_output
from edcli.log import Log, counted


class Rejects:
    def __init__(self, output: Output, spreadsheet: bool) -> None:
        self._output, self._spreadsheet, self.count = output, spreadsheet, 0
        output.write(("\ufeff" * spreadsheet + "line,reason,record\n").encode())

    def add(self, faults: list[Fault]) -> None:
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows(
            (fault.line, fault.reason, as_text(fault.record) if self._spreadsheet else fault.record) for fault in faults
        )
        self._output.write(text.getvalue().encode())
        self.count += len(faults)


@contextmanager
def open_rejects(path: str | None, log: Log, spreadsheet: bool = False) -> Iterator[Rejects | None]:
    if path is None:
        yield None
        return
    with open_output(path) as output:
        rejects = Rejects(output, spreadsheet)
        yield rejects
    if rejects.count:
        log.warn(f"{counted(rejects.count, 'row')} could not be read, and went to {path}.")
