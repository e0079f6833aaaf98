"""How a training file was saved, where that could not be seen from the file."""

from dataclasses import dataclass


@dataclass(frozen=True)
class FileHabits:
    """A scoring file is likely to be saved in the same way."""

    separator: str | None = None  # Only an unusual one.
    unnamed_columns: int | None = None  # How many there were, if it had no header.
