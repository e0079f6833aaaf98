"""Standard output and standard error. Nothing heavy loads until it is needed."""

import json
import math
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

from edcli import threads
from edcli.data.output import Output
from edcli.log import Log, printable

if TYPE_CHECKING:
    from rich.progress import Progress

    from edcli.report.document import Section

_PATIENCE_SECONDS = 0.7


def say(text: str, label: str = "") -> None:
    if sys.stderr is None:
        return
    if label and sys.stderr.isatty() and not os.environ.get("NO_COLOR"):
        label = f"\x1b[1;{31 if label == 'Error: ' else 33}m{label}\x1b[0m"
    with suppress(OSError):
        print(label + printable(text), file=sys.stderr, flush=True)


class ConsoleLog(Log):
    def __init__(self, quiet: bool, strict: bool) -> None:
        super().__init__(strict)
        self.quiet, self._since = quiet, time.monotonic()
        self.shows_progress = not quiet and sys.stderr is not None and sys.stderr.isatty()
        self._bar: Progress | None = None

    def note(self, text: str) -> None:
        if not self.quiet:
            self.clear()
            say(text)

    def warn(self, text: str) -> None:
        super().warn(text)
        self.clear()
        say(text, "Warning: ")

    def progress(self, text: str, done: int = 0, total: int | None = None) -> None:
        if not self.shows_progress or time.monotonic() - self._since < _PATIENCE_SECONDS:
            return
        if self._bar is None:
            from rich.console import Console
            from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn

            columns = SpinnerColumn("line"), TextColumn("{task.description}", markup=False), BarColumn(20)
            self._bar = Progress(
                *columns, console=Console(stderr=True), transient=True, redirect_stdout=False, redirect_stderr=False
            )
            self._bar.add_task("", total=None)
            self._bar.start()
        task = self._bar.tasks[0]
        task.description, task.completed, task.total = printable(text), done, total

    def clear(self) -> None:
        if self._bar:
            self._bar.stop()
            self._bar = None

    def show(
        self,
        as_json: bool,
        document: Callable[[], dict[str, Any]],
        sections: Callable[[], "list[Section]"],
        descriptor: int = 1,
    ) -> None:
        """The result, as JSON or as text."""
        self.clear()
        if as_json:
            data = json.dumps(_finite(document() | {"warnings": self.warnings}), indent=2).encode() + b"\n"
        else:
            from edcli.report.terminal import render

            data = render(sections(), os.isatty(descriptor), getattr(sys.stdout, "encoding", None) or "utf-8")
        Output(descriptor, "standard output").write(data)


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_finite, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value


@contextmanager
def running(quiet: bool, strict: bool, thread_count: int | None = None) -> Iterator[ConsoleLog]:
    """Enter this before importing Polars or NumPy, which fix their threads as they load."""
    threads.use(thread_count)
    log = ConsoleLog(quiet, strict)
    try:
        yield log
    finally:
        log.clear()
