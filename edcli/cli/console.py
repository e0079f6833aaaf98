"""Standard error: notes, warnings, errors and the progress bar."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Literal

import typer

from edcli.cli.host import host_of
from edcli.cli.options import LogOptions
from edcli.errors import DataError, Stopped
from edcli.log import Log
from edcli.tables.output import Output, is_stdout
from edcli.words import printable

if TYPE_CHECKING:
    from rich.progress import Progress

# A run that ends sooner shows no bar.
PATIENCE_SECONDS = 0.7
_LABEL_COLOURS = {"Error": 31, "Warning": 33}


def say(text: str, label: Literal["Error", "Warning"] | None = None) -> None:
    if sys.stderr is None:
        return
    start = f"{label}: " if label else ""
    if label and sys.stderr.isatty() and not os.environ.get("NO_COLOR"):
        start = f"\x1b[1;{_LABEL_COLOURS[label]}m{start}\x1b[0m"
    line = f"{start}{printable(text)}\n".encode(sys.stderr.encoding or "utf-8", "backslashreplace")
    with suppress(OSError, DataError, Stopped):
        sys.stderr.flush()
        Output(2, "standard error").write(line)


class ConsoleLog(Log):
    def __init__(self, options: LogOptions, rows_output: str | None) -> None:
        super().__init__(options.strict)
        self._quiet, self._start = options.quiet, time.monotonic()
        rows_go_to_screen = is_stdout(rows_output) and os.isatty(1)  # A bar would run through them.
        has_screen = sys.stderr is not None and sys.stderr.isatty()
        self._shows_progress = has_screen and not options.quiet and not rows_go_to_screen
        self._bar: Progress | None = None

    def _show_note(self, text: str) -> None:
        if not self._quiet:
            self.clear_progress()
            say(text)

    def _show_warning(self, text: str) -> None:
        self.clear_progress()
        say(text, "Warning")

    def progress(self, text: str, done: int = 0, total: int | None = None) -> None:
        if not self._shows_progress or time.monotonic() - self._start < PATIENCE_SECONDS:
            return
        if self._bar is None:
            self._bar = _start_bar()
        task = self._bar.tasks[0]
        task.description, task.completed, task.total = printable(text), done, total

    def clear_progress(self) -> None:
        if self._bar:
            self._bar.stop()
            self._bar = None


def _start_bar() -> "Progress":
    from rich.console import Console
    from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn

    columns = SpinnerColumn("line"), TextColumn("{task.description}", markup=False), BarColumn(20)
    bar = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False, redirect_stderr=False)
    bar.add_task("", total=None)
    bar.start()
    return bar


@contextmanager
def running(
    context: typer.Context, options: LogOptions, thread_count: int | None = None, rows_output: str | None = None
) -> Iterator[ConsoleLog]:
    """Enter this before importing anything heavy. `rows_output` is where the command writes its rows, if it does."""
    host_of(context).prepare_libraries(thread_count)
    log = ConsoleLog(options, rows_output)
    try:
        yield log
    finally:
        log.clear_progress()
