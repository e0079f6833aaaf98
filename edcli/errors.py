"""The failures that a user can mend, each with its exit code."""

from edcli.text import spell_mentions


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
