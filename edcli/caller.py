"""The interface between a command and whoever runs it, which is the command line or Python."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from edcli.errors import Log


class View(NamedTuple):
    """A command's result, ready to be laid out in either way."""

    document: Callable[[], dict[str, Any]]
    sections: Callable[[], list[Any]]  # Of `edcli.report.document.Section`.


class Caller(Log):
    """Whoever runs a command: it hears the notes and warnings, and gets the result. This one shows nothing."""

    is_console = False  # If so, results take up standard output, and a model is saved even if no path is given.
    invocation = ""  # How the command was asked for, as a report records it.

    def show(self, view: View, to_stderr: bool = False, unsaved: str | None = None) -> None:
        """Take a command's result. `unsaved` is a file that is lost if this fails."""

    # Only a process that runs one command and ends may take short cuts in loading a library, so these do nothing here.

    def prepare_lightgbm(self) -> None:
        """Get ready for a fit that may boost."""

    def prepare_numba(self, saved_seconds: float) -> None:
        """Get ready to score a table, on which compiled loops would save so much time."""

    def prepare_dask(self) -> None:
        """Get ready to use a cluster."""

    def prepare_matplotlib(self) -> None:
        """Get ready to draw a report."""
