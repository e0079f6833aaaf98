"""The process in which a command runs."""

import gc
import os
import shlex
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager, suppress
from typing import TYPE_CHECKING, Any, Literal, TypeVar

import typer

from edcli import parallel
from edcli.cli.options import LogOptions
from edcli.errors import DataError, Log, Stopped
from edcli.io.atomic import Output, is_stdout, scratch_folder
from edcli.report.document import json_text
from edcli.text import printable

_BLAS_THREAD_VARIABLES = ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")


class Host:
    """Another program's process, such as that of the tests. Its environment and its libraries are left alone."""

    def prepare_libraries(self, thread_count: int | None) -> None:
        """Called before NumPy and Polars load."""

    def prepare_lightgbm(self) -> None:
        """Called before a fit that may boost."""

    def prepare_numba(self, saved_seconds: float) -> None:
        """Called before a table is scored, with what compiled loops would save on it."""

    def prepare_dask(self) -> None:
        """Called before a cluster is used."""

    def prepare_matplotlib(self) -> None:
        """Called before a report is drawn."""


class OwnProcess(Host):
    """A process that runs one command and ends. It can take short cuts that a library must not."""

    def __init__(self) -> None:
        gc.set_threshold(200_000)  # Imports make many objects and little garbage.
        # Typer reads options with Pydantic, which would first search every installed package for plugins.
        os.environ["PYDANTIC_DISABLE_PLUGINS"] = "__all__"

    def prepare_libraries(self, thread_count: int | None) -> None:
        # Polars has no other way to be told, and reads this once.
        if thread_count or "POLARS_MAX_THREADS" not in os.environ:
            os.environ["POLARS_MAX_THREADS"] = str(thread_count or parallel.available())
        # Without these, Polars gives up on a Parquet file with a time zone such as +05:30, or with an INTERVAL.
        os.environ.update(POLARS_IGNORE_TIMEZONE_PARSE_ERROR="1", POLARS_IMPORT_INTERVAL_AS_STRUCT="1")
        # `parallel.using` holds BLAS to one thread, but by then it has started a thread for each core, which slows a
        # small job. Apple's library can be told in no other way.
        os.environ.update(dict.fromkeys(_BLAS_THREAD_VARIABLES, "1"))

    def prepare_lightgbm(self) -> None:
        """LightGBM spends a second on loading scikit-learn and pandas, for estimators and inputs that we do not use.

        Refused those imports, it does without them for the rest of the process.
        """
        with _hiding("sklearn"), _hiding("pandas"), suppress(OSError, ImportError):
            import lightgbm  # noqa: F401  # If that fails, the learner tries again, and says what is missing.

    def prepare_numba(self, saved_seconds: float) -> None:
        """Numba spends a third of its start on loading SciPy, for linear algebra that we do not compile."""
        from edcli import jit

        with _hiding("scipy"):
            if jit.foresee(saved_seconds):
                import edcli.io.csv.kernels  # noqa: F401

    def prepare_dask(self) -> None:
        """Dask logs tracebacks of the failures that we report in one line."""
        import logging

        logging.disable()

    def prepare_matplotlib(self) -> None:
        """On loading, Matplotlib reads the user's settings, also in the current folder, and makes folders."""
        import logging

        logging.getLogger("matplotlib").setLevel(logging.ERROR)
        for name in ("MPLBACKEND", "MATPLOTLIBRC"):
            os.environ.pop(name, None)
        with scratch_folder() as folder, chdir(folder):
            os.environ.update(MPLCONFIGDIR=folder, MPL_IGNORE_SYSTEM_FONTS="1")
            import matplotlib.figure  # noqa: F401


@contextmanager
def _hiding(library: str) -> Iterator[None]:
    """Within this block it cannot be imported, unless it has been already."""
    if library in sys.modules:
        yield
        return
    sys.modules[library] = None  # type: ignore[assignment]
    try:
        yield
    finally:
        del sys.modules[library]


def host_of(context: typer.Context) -> Host:
    return context.ensure_object(Host)


# Standard error: notes, warnings, errors and the progress bar.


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


# Printing a result, and writing its report.


if TYPE_CHECKING:
    from edcli.report.document import Section

Result = TypeVar("Result")


def show(
    result: Result, view: "Callable[[Result], dict[str, Any] | list[Section]]", log: ConsoleLog, descriptor: int = 1
) -> None:
    """`view` gives the result as a JSON document, or as sections of text."""
    log.clear_progress()
    shown = view(result)
    if isinstance(shown, dict):
        data = json_text(shown, log.warnings).encode() + b"\n"
    else:
        from edcli.report.terminal import render

        data = render(shown, os.isatty(descriptor), getattr(sys.stdout, "encoding", None) or "utf-8")
    Output(descriptor, "standard output" if descriptor == 1 else "standard error").write(data)


def write_report(file: Output, page_of: Callable[[Result, list[str], str], bytes], result: Result, log: Log) -> None:
    log.progress("Drawing the report")
    file.write(page_of(result, log.warnings, shlex.join(["edcli", *sys.argv[1:]])))
