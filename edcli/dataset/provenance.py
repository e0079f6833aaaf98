"""Where a model's rows came from, so that a fit can be checked and repeated."""

from dataclasses import dataclass

from edcli.dataset.bands import date_text, number_text
from edcli.numerics.arrays import Array


@dataclass(frozen=True)
class FileRecord:
    name: str
    rows: int | None  # With any that were rejected or dropped. A model's file has none.
    sha256: str | None  # Of the bytes as stored. None for a pipe that could be read only once.


@dataclass(frozen=True)
class Period:
    """The span of the --time column."""

    column: str
    first: str
    last: str

    @staticmethod
    def of(column: str, times: Array, holds_numbers: bool) -> "Period":
        text_of = number_text if holds_numbers else date_text
        return Period(column, text_of(float(times.min())), text_of(float(times.max())))


@dataclass(frozen=True)
class Provenance:
    files: tuple[FileRecord, ...]
    period: Period | None
    command: tuple[str, ...]  # Without the flags that change no model, such as -o.
    version: str
