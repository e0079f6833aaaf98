"""How a file is written, as far as the user states it or a model remembers it. The reader works out the rest."""

from dataclasses import dataclass, field, replace
from typing import Annotated

from msgspec import Meta

from edcli.errors import UsageError
from edcli.options import DateOrder
from edcli.stored import Stored
from edcli.text import mention, quoted

_MARK_NAMES = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "pipe": "|", "space": " ", "point": "."}


class SavedDialect(Stored, frozen=True):
    """What could not be seen from a training file itself. A scoring file is likely to be saved in the same way."""

    separator: str | None = None  # Only an unusual one.
    unnamed_columns: Annotated[int, Meta(ge=1)] | None = None  # How many there were, if it had no header.
    missing: tuple[str, ...] = ()  # Those of --missing.


@dataclass(frozen=True)
class Dialect:
    """The options for reading a file. The reader works out those that are None."""

    separator: str | None = None
    encoding: str | None = None
    decimal: str | None = None
    skip_rows: int | None = None
    date_order: DateOrder | None = None
    no_header: bool = False
    sheet: str | None = None
    can_name_sheet: bool = True  # --sheet is only for a run's main data.
    missing: tuple[str, ...] = ()  # More spellings of a missing value.
    # If any are given, a pipe's rows are passed on whenever it pauses, once a header with these names has come.
    awaited_columns: tuple[str, ...] = ()
    # The names that the run will look for, by which a workbook's sheet is chosen. Some may turn out to be no columns.
    needed_columns: tuple[str, ...] = ()
    # The loose name and the two keys of each column that held a yes and a no in training.
    yes_no_columns: tuple[tuple[str, tuple[str, ...]], ...] = ()
    # The levels of training, such as `Total`, that would otherwise mark a row as no data.
    levels_like_totals: frozenset[str] = frozenset()
    saved_dialect: SavedDialect = field(default_factory=SavedDialect)  # That of the model's training file.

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
        """Return the dialect for another file of the run, which shares how values are written but not the layout."""
        return replace(
            self,
            separator=None,
            skip_rows=None,
            sheet=None,
            can_name_sheet=False,
            needed_columns=(),
            no_header=self.no_header and has_same_columns,
        )


def mark_named(text: str | None) -> str | None:
    """Return the separator or decimal mark that a word such as `tab` stands for. Other text stays as it is."""
    return text and _MARK_NAMES.get(text.lower(), text)


def can_separate(mark: str) -> bool:
    """Return whether a text is one character that can separate cells."""
    return len(mark) == 1 and mark.isascii() and not mark.isalnum() and mark not in '"\r\n'


def _is_text_encoding(name: str) -> bool:
    try:
        "a".encode(name)
    except (LookupError, UnicodeError):
        return False
    return True
