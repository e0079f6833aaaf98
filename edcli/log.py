"""What a run says besides its result."""

from edcli.errors import GateError
from edcli.words import counted


class Log:
    """Collects warnings and says nothing. The command line's subclass prints."""

    def __init__(self, strict: bool = False) -> None:
        self.strict = strict
        self.warnings: list[str] = []

    def note(self, text: str) -> None:
        """Something worth knowing."""

    def warn(self, text: str) -> None:
        """Something that may make the result wrong."""
        self.warnings.append(text)

    def progress(self, text: str, done: int = 0, total: int | None = None) -> None:
        """What the run is busy with."""

    def gate(self) -> None:
        """Fail under --strict. Call it before any `-o` file is put in place."""
        if self.strict and self.warnings:
            raise GateError(f"--strict: stopped by {counted(len(self.warnings), 'warning')}.")
