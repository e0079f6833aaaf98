"""Noticing that an expression names a level that no row has, as after a typing slip."""

from collections.abc import Iterable
from typing import Self

from edcli.costs.parser import parse
from edcli.dataset.features import Feature
from edcli.log import Log
from edcli.spelling import WORTH_SUGGESTING, literal_key, nearest_spelling
from edcli.tables.cells import Cells
from edcli.tables.table import ColumnNames
from edcli.words import quoted

_REMEMBERED_LEVELS = 1_000


class LevelWatch:
    def __init__(
        self,
        expressions: Iterable[tuple[str, str]],
        names: ColumnNames,
        known: Iterable[Feature] = (),
        watches_numbers: bool = False,
    ) -> None:
        """`expressions` are flags with their texts. A level of a `known` feature is no slip, though a batch lack it."""
        self._unseen: dict[tuple[str, str], tuple[str, str]] = {}  # From a column and a key to a flag and a level.
        self._unseen_numbers: dict[tuple[str, float], str] = {}  # From a column and a number to a flag.
        for flag, text in expressions:
            for name, number in parse(text).compared_numbers if watches_numbers else ():
                self._unseen_numbers.setdefault((names.find(name, flag), float(number)), flag)
            for name, level in parse(text).compared_levels:
                if level.strip():
                    self._unseen.setdefault((names.find(name, flag), literal_key(level)), (flag, level))
        self._levels: dict[str, dict[str, str]] = {column: {} for column, _ in self._unseen}
        for feature in known:
            if (column := names.get(feature.name)) in self._levels and column:
                self._see(column, feature.levels)

    def look(self, cells: Cells) -> None:
        self._unseen_numbers = {
            (column, number): flag
            for (column, number), flag in self._unseen_numbers.items()
            if number not in cells.numbers(column)
        }
        for column in {column for column, _ in self._unseen}:
            self._see(column, cells.texts(column).texts)

    def _see(self, column: str, texts: Iterable[str]) -> None:
        spellings = {literal_key(text): text.strip() for text in texts}
        for key in spellings:
            self._unseen.pop((column, key), None)
        if len(self._levels[column]) < _REMEMBERED_LEVELS:
            self._levels[column] |= spellings

    def merge(self, later: Self) -> None:
        self._unseen = {key: each for key, each in self._unseen.items() if key in later._unseen}
        self._unseen_numbers = {key: flag for key, flag in self._unseen_numbers.items() if key in later._unseen_numbers}
        for column, spellings in later._levels.items():
            self._see(column, spellings.values())

    def report(self, log: Log) -> None:
        for (column, number), flag in self._unseen_numbers.items():
            log.warn(f"{flag} names {number:.15g}, but no row has that in column {quoted(column)}.")
        for (column, _), (flag, level) in self._unseen.items():
            if not (levels := self._levels[column]):  # There were no rows.
                continue
            nearest = nearest_spelling(level, levels.values(), WORTH_SUGGESTING)
            hint = f" Did you mean {quoted(nearest)}?" if nearest else ""
            log.warn(f"{flag} names {quoted(level)}, but no row has that in column {quoted(column)}.{hint}")
