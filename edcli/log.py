"""What a run says besides its result."""

import math
import re

from edcli.errors import GateError

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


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


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def quoted(text: str) -> str:
    """A user's text, short enough for a message."""
    return f"'{text if len(text) <= 80 else text[:77] + '...'}'"


def figure(number: float, scale: float | None = None) -> str:
    """Money or a rate, with as many decimals as a number the size of `scale` needs."""
    size = abs(number if scale is None else scale) or abs(number)
    if 0 < size < 1e-7 or abs(number) >= 1e15:
        return f"{number:.3g}"
    decimals = 0 if size >= 10_000 or size == 0 else 2 if size >= 1 else 2 - math.floor(math.log10(size))
    return f"{round(number, decimals) + 0.0:,.{decimals}f}"


def printable(text: str) -> str:
    """Users' text must not move the cursor, change colours or break a line."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)
