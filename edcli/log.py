"""How a run speaks to whoever started it, on the command line or in Python: notes, warnings, and its result."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from edcli.errors import GateError
from edcli.text import counted, mention


class Log:
    """Collects what a run says besides its result, and shows nothing. Its subclasses print or warn."""

    def __init__(self, strict: bool = False) -> None:
        self.strict = strict
        self.warnings: list[str] = []
        self._said: set[str] = set()

    def note(self, text: str) -> None:
        """Say something that is worth knowing."""
        if self._is_new(text):
            self._show_note(text)

    def warn(self, text: str) -> None:
        """Say something that may make the result wrong."""
        if self._is_new(text):
            self.warnings.append(text)
            self._show_warning(text)

    def progress(self, text: str, done: int = 0, total: int | None = None) -> None:
        """Say what the run is busy with."""

    def gate(self) -> None:
        """Fail under --strict. Call it before any `-o` file is put in place."""
        if self.strict and self.warnings:
            raise GateError(f"{mention('--strict')}: stopped by {counted(len(self.warnings), 'warning')}.")

    def _is_new(self, text: str) -> bool:
        """Tell whether a text has not been said yet. A file may be read twice, and each thing is said once."""
        is_new = text not in self._said
        self._said.add(text)
        return is_new

    def _show_note(self, text: str) -> None:
        pass

    def _show_warning(self, text: str) -> None:
        pass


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
