"""Where a model's rows came from, so that a fit can be checked and repeated."""

from dataclasses import dataclass

from edcli.dataset.features import Feature
from edcli.numerics.arrays import Array


@dataclass(frozen=True)
class FileRecord:
    name: str
    rows: int | None  # With any that were rejected or dropped. A model's file has none.
    sha256: str | None  # Of the bytes as stored. None for a frame, or a pipe that could be read only once.


@dataclass(frozen=True)
class Period:
    """The span of the --time column."""

    column: Feature  # As it was read, though it need be none of the model's.
    first: str
    last: str

    @staticmethod
    def of(column: Feature, times: Array) -> "Period":
        return Period(column, column.text_of(float(times.min())), column.text_of(float(times.max())))


@dataclass(frozen=True)
class Provenance:
    files: tuple[FileRecord, ...]
    period: Period | None
    command: tuple[str, ...]  # Without the flags that change no model, such as -o.
    version: str
