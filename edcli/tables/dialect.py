"""What the user states of how a file is written. The reader works out the rest."""

from dataclasses import dataclass, field

from edcli.choices import DateOrder
from edcli.dataset.habits import FileHabits
from edcli.errors import UsageError
from edcli.words import quoted


@dataclass(frozen=True)
class Dialect:
    separator: str | None = None
    encoding: str | None = None
    decimal: str | None = None
    skip_rows: int | None = None
    date_order: DateOrder | None = None
    no_header: bool = False
    sheet: str | None = None
    habits: FileHabits = field(default_factory=FileHabits)  # Those of the model's training file.

    def __post_init__(self) -> None:
        if self.separator is not None and not can_separate(self.separator):
            raise UsageError(
                f"--separator: {quoted(self.separator)} is not one punctuation mark. Try ',' ';' '|' or tab."
            )
        if self.decimal not in (None, ".", ","):
            raise UsageError("--decimal must be '.' or ','.")
        if self.encoding is not None and not _is_text_encoding(self.encoding):
            raise UsageError(f"--encoding: {quoted(self.encoding)} is not a text encoding. Try utf-8 or cp1252.")


def can_separate(mark: str) -> bool:
    return len(mark) == 1 and mark.isascii() and not mark.isalnum() and mark not in '"\r\n'


def _is_text_encoding(name: str) -> bool:
    try:
        "a".encode(name)
    except (LookupError, UnicodeError):
        return False
    return True
