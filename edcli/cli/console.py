"""The terminal and the process in which a command runs."""

import os
import shlex
import sys
import time
from collections.abc import Iterator
from contextlib import chdir, contextmanager, suppress
from typing import TYPE_CHECKING, Literal

from edcli import parallel
from edcli.errors import DataError, Stopped
from edcli.io.atomic import Output, is_stdout, scratch_folder
from edcli.log import Caller, View
from edcli.options import JsonOptions, LogOptions, PredictOptions, ReaderOptions, SimulateOptions
from edcli.polars_settings import POLARS_VARIABLES
from edcli.text import printable

if TYPE_CHECKING:
    from rich.progress import Progress

# A run that ends sooner shows no bar.
PATIENCE_SECONDS = 0.7
_LABEL_COLOURS = {"Error": 31, "Warning": 33}
_BLAS_THREAD_VARIABLES = ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")


def say(text: str, label: Literal["Error", "Warning"] | None = None) -> None:
    """Print one line to standard error. If that fails, the run goes on."""
    if sys.stderr is None:
        return
    start = f"{label}: " if label else ""
    if label and sys.stderr.isatty() and not os.environ.get("NO_COLOR"):
        start = f"\x1b[1;{_LABEL_COLOURS[label]}m{start}\x1b[0m"
    line = f"{start}{printable(text)}\n".encode(sys.stderr.encoding or "utf-8", "backslashreplace")
    with suppress(OSError, DataError, Stopped):
        sys.stderr.flush()
        Output(2, "standard error").write(line)


class Console(Caller):
    """Prints a command's result, and its notes, warnings and progress."""

    is_console = True

    def __init__(self, options: LogOptions) -> None:
        super().__init__(options.strict)
        self._quiet, self._start = options.quiet, time.monotonic()
        self._as_json = isinstance(options, JsonOptions) and options.json
        self.invocation = shlex.join(["edcli", *sys.argv[1:]])
        writes_rows = isinstance(options, PredictOptions | SimulateOptions) and is_stdout(options.output)
        rows_go_to_screen = writes_rows and os.isatty(1)  # A bar would run through them.
        has_screen = sys.stderr is not None and sys.stderr.isatty()
        self._shows_progress = has_screen and not options.quiet and not rows_go_to_screen
        self._bar: Progress | None = None

    def show(self, view: View, to_stderr: bool = False, unsaved: str | None = None) -> None:
        if to_stderr and self._quiet:
            return
        self.clear_progress()
        descriptor = 2 if to_stderr else 1
        if self._as_json:
            from edcli.report.document import json_text

            data = json_text(view.document(), self.warnings).encode() + b"\n"
        else:
            from edcli.report.terminal import render

            data = render(view.sections(), os.isatty(descriptor), getattr(sys.stdout, "encoding", None) or "utf-8")
        try:
            Output(descriptor, "standard error" if to_stderr else "standard output").write(data)
        except Stopped:
            if unsaved and not to_stderr:  # A closed pipe is silent as a rule, but here a long fit is lost.
                say(f"The tables could not be printed, so {unsaved} is not saved.", "Error")
            raise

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


class OwnProcess(Console):
    """The console of a process that runs one command and ends. It can take short cuts that a library must not."""

    def __init__(self, options: LogOptions) -> None:
        """Set what NumPy and Polars read on loading, which they must not have done yet."""
        super().__init__(options)
        thread_count = options.threads if isinstance(options, ReaderOptions) else None
        # Polars has no other way to be told, and reads this once.
        if thread_count or "POLARS_MAX_THREADS" not in os.environ:
            os.environ["POLARS_MAX_THREADS"] = str(thread_count or parallel.available())
        os.environ.update(POLARS_VARIABLES)
        # `parallel.using` holds BLAS to one thread, but by then it has started a thread for each core, which slows a
        # small job. Apple's library can be told in no other way.
        os.environ.update(dict.fromkeys(_BLAS_THREAD_VARIABLES, "1"))

    def prepare_lightgbm(self) -> None:
        """Load LightGBM without scikit-learn and pandas, which take a second and serve nothing that we use.

        Refused those imports, it does without them for the rest of the process.
        """
        with _hiding("sklearn"), _hiding("pandas"), suppress(OSError, ImportError):
            import lightgbm  # noqa: F401  # If that fails, the learner tries again, and says what is missing.

    def prepare_numba(self, saved_seconds: float) -> None:
        """Load Numba without SciPy, which takes a third of its start, for linear algebra that we do not compile."""
        from edcli import jit

        with _hiding("scipy"):
            if jit.will_pay(saved_seconds):
                import edcli.io.csv.kernels  # noqa: F401

    def prepare_dask(self) -> None:
        """Silence Dask, which logs tracebacks of the failures that we report in one line."""
        import logging

        logging.disable()

    def prepare_matplotlib(self) -> None:
        """Load Matplotlib without the user's settings or those in the current folder, and let it leave no folder."""
        import logging

        logging.getLogger("matplotlib").setLevel(logging.ERROR)
        for name in ("MPLBACKEND", "MATPLOTLIBRC"):
            os.environ.pop(name, None)
        with scratch_folder() as folder, chdir(folder):
            os.environ.update(MPLCONFIGDIR=folder, MPL_IGNORE_SYSTEM_FONTS="1")
            import matplotlib.figure  # noqa: F401


@contextmanager
def _hiding(library: str) -> Iterator[None]:
    """Keep a library from being imported within this block, unless it has been already."""
    if library in sys.modules:
        yield
        return
    sys.modules[library] = None  # type: ignore[assignment]
    try:
        yield
    finally:
        del sys.modules[library]
