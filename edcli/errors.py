"""The failures that a user can mend, each with its exit code."""

from edcli.text import counted, mention, spell_mentions


class EdcliError(Exception):
    """Anything that edcli refuses. The message names the cause."""

    exit_code = 3

    def __init__(self, message: str) -> None:
        super().__init__(message)
        self.message = message  # Its mentions of options are not spelled yet.

    def __str__(self) -> str:
        return spell_mentions(self.message)


class EdcliWarning(UserWarning):
    """Something that may make a result wrong, as the Python interface reports it."""


class UsageError(EdcliError):
    """The options are wrong."""

    exit_code = 2


class DataError(EdcliError):
    """A data or model file cannot be used, or output cannot be written."""


class ClusterError(EdcliError):
    """A cluster cannot be used."""


def no_temporary_room(error: OSError) -> DataError:
    return DataError(f"Cannot write a temporary file: {error.strerror}. Set TMPDIR to a folder with more room.")


class GateError(EdcliError):
    """A gate that the user set has failed."""

    exit_code = 4


class Stopped(BaseException):
    """A signal or a closed pipe ended the run. It is silent, and exits as the shell would report the signal."""

    def __init__(self, signal: int) -> None:
        self.exit_code = 128 + signal


# What a run says besides its result.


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
