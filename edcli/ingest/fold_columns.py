"""Reading the --group and --time columns, which steer validation."""

import zlib

import numpy as np

from edcli.findings import Numbering
from edcli.numerics.arrays import Array
from edcli.spelling import LevelRule, level_key
from edcli.tables.blocks import ColumnNeeds
from edcli.tables.cells import Cells
from edcli.words import quoted


class GroupReader:
    def __init__(self, column: str, level_rule: LevelRule = level_key) -> None:
        self._column, self._level_rule = column, level_rule
        self.needs = ColumnNeeds.of(texts=[column])
        self.numbering = Numbering()

    @property
    def number_of_blank(self) -> int | None:
        return self.numbering.by_key.get("")

    def read(self, cells: Cells) -> Array:
        """Each row's group, numbered from 0."""
        distinct = cells.texts(self._column)
        return distinct.by_row((self.numbering.number(self._level_rule(text)) for text in distinct.texts), int)


class GroupHasher:
    """For a stream, or parts that are read apart, where no one table of the groups can be kept."""

    def __init__(self, column: str) -> None:
        self._column = column
        self.needs = ColumnNeeds.of(texts=[column])

    def read(self, cells: Cells) -> Array:
        """A number for each row's group."""
        distinct = cells.texts(self._column)
        return distinct.by_row((zlib.crc32(level_key(text).encode()) for text in distinct.texts), int)


class TimeReader:
    def __init__(self, column: str, holds_numbers: bool) -> None:
        self._column = column
        self.needs = ColumnNeeds.of(texts=[column])
        self._holds_numbers = holds_numbers

    def read(self, cells: Cells) -> Array:
        times = cells.numbers(self._column) if self._holds_numbers else cells.dates(self._column)
        cells.fault(np.isnan(times), lambda _: f"the --time column {quoted(self._column)} has no value")
        return times
