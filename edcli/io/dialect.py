"""How a training file was saved, where that could not be seen from the file."""

from dataclasses import dataclass, field, replace
from typing import Annotated

from msgspec import Meta

from edcli.errors import UsageError
from edcli.options import DateOrder
from edcli.stored import Stored
from edcli.text import mention, quoted


class SavedDialect(Stored, frozen=True):
    """A scoring file is likely to be saved in the same way."""

    separator: str | None = None  # Only an unusual one.
    unnamed_columns: Annotated[int, Meta(ge=1)] | None = None  # How many there were, if it had no header.


# What the user states of how a file is written. The reader works out the rest.


_MARK_NAMES = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "pipe": "|", "space": " ", "point": "."}


@dataclass(frozen=True)
class Dialect:
    separator: str | None = None
    encoding: str | None = None
    decimal: str | None = None
    skip_rows: int | None = None
    date_order: DateOrder | None = None
    no_header: bool = False
    sheet: str | None = None
    # With some, the rows of a pipe are passed on whenever it pauses, once a header with these names has come.
    awaited_columns: tuple[str, ...] = ()
    saved_dialect: SavedDialect = field(default_factory=SavedDialect)  # Those of the model's training file.

    def __post_init__(self) -> None:
        if self.separator is not None and not can_separate(self.separator):
            raise UsageError(
                f"{mention('--separator')}: {quoted(self.separator)} is not one punctuation mark. Try ',' ';' '|' or "
                "tab."
            )
        if self.decimal not in (None, ".", ","):
            raise UsageError(f"{mention('--decimal')} must be '.' or ','.")
        if self.encoding is not None and not _is_text_encoding(self.encoding):
            raise UsageError(
                f"{mention('--encoding')}: {quoted(self.encoding)} is not a text encoding. Try utf-8 or cp1252."
            )

    def for_other_file(self, has_same_columns: bool = False) -> "Dialect":
        """For another file of the run. The flags on how values are written hold for it too, but not those on layout."""
        return replace(self, separator=None, skip_rows=None, sheet=None, no_header=self.no_header and has_same_columns)


def mark_named(text: str | None) -> str | None:
    """A separator or a decimal mark, which may be given as a word."""
    return text and _MARK_NAMES.get(text.lower(), text)


def can_separate(mark: str) -> bool:
    return len(mark) == 1 and mark.isascii() and not mark.isalnum() and mark not in '"\r\n'


def _is_text_encoding(name: str) -> bool:
    try:
        "a".encode(name)
    except (LookupError, UnicodeError):
        return False
    return True
