"""What a run says besides its result."""

from edcli.errors import GateError
from edcli.words import counted


class Log:
    """Collects warnings and says nothing. The command line's subclass prints."""

    def __init__(self, strict: bool = False) -> None:
        self.strict = strict
        self.warnings: list[str] = []
        self._said: set[str] = set()

    def note(self, text: str) -> None:
        """Something worth knowing."""
        if self._is_new(text):
            self._show_note(text)

    def warn(self, text: str) -> None:
        """Something that may make the result wrong."""
        if self._is_new(text):
            self.warnings.append(text)
            self._show_warning(text)

    def progress(self, text: str, done: int = 0, total: int | None = None) -> None:
        """What the run is busy with."""

    def gate(self) -> None:
        """Fail under --strict. Call it before any `-o` file is put in place."""
        if self.strict and self.warnings:
            raise GateError(f"--strict: stopped by {counted(len(self.warnings), 'warning')}.")

    def _is_new(self, text: str) -> bool:
        """A file may be read twice, and each thing is said once."""
        is_new = text not in self._said
        self._said.add(text)
        return is_new

    def _show_note(self, text: str) -> None:
        pass

    def _show_warning(self, text: str) -> None:
        pass
