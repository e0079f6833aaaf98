"""The process in which a command runs."""

import gc
import os
import sys
from collections.abc import Iterator
from contextlib import chdir, contextmanager, suppress

import typer

from edcli import threads
from edcli.tables.unfinished import scratch_folder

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
            os.environ["POLARS_MAX_THREADS"] = str(thread_count or threads.available())
        # Without these, Polars gives up on a Parquet file with a time zone such as +05:30, or with an INTERVAL.
        os.environ.update(POLARS_IGNORE_TIMEZONE_PARSE_ERROR="1", POLARS_IMPORT_INTERVAL_AS_STRUCT="1")
        # `threads.using` holds BLAS to one thread, but by then it has started a thread for each core, which slows a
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
        from edcli.numerics import compiling

        with _hiding("scipy"):
            if compiling.foresee(saved_seconds):
                import edcli.tables.cell_kernels  # noqa: F401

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
