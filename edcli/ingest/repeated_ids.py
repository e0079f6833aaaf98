"""Noticing that a training file has several rows for one customer."""

import re
from typing import NamedTuple

import numpy as np

from edcli.errors import DataError
from edcli.ingest.columns import ColumnFlags
from edcli.numerics.arrays import Array
from edcli.tables.blocks import ColumnNeeds
from edcli.tables.cells import Cells
from edcli.tables.table import Table
from edcli.words import quoted

_PERSON_NAME = re.compile(
    r"(customer|cust|client|account|acct|donor|member|user|patient|household|borrower|applicant|subscriber|person)"
    r"[\W_]*(id|uuid|guid|key|no|nr|num|number|ref)?",
    re.IGNORECASE,
)
_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid|guid)($|[\W_]))|[a-z]I[dD]$")
# With fewer values, an ID names a kind of row, such as a branch.
_LEAST_PEOPLE, _LEAST_OTHER_IDS = 20, 50
_LEAST_REPEATED_SHARE = 0.1
_MOST_COLUMNS = 3
_SAMPLE_ROWS = 100_000


class RepeatedId(NamedTuple):
    column: str
    repeated_share: float  # That of the rows whose ID has come before.

    @property
    def warning(self) -> str:
        return (
            f"Column {quoted(self.column)} looks like an ID, and its values repeat. Rows with one ID then fall in "
            f"several folds, which can flatter the figures. Use --group {quoted(self.column)} to keep them together, "
            "or --time to validate forward. If new rows will have the same IDs, name it in --categorical."
        )


class RepeatedIdWatch:
    """It goes by a column's name, and leaves alone one that the flags say is a feature."""

    def __init__(self, table: Table, flags: ColumnFlags, cost_columns: tuple[str, ...]) -> None:
        spoken_for = {*flags.features, *flags.categorical, *cost_columns}
        names = [name for name in table.names if _least_values(name) and name not in spoken_for]
        names = [] if flags.group or flags.time else sorted(names, key=_least_values)[:_MOST_COLUMNS]
        self._samples = {name: _ValueSample() for name in names if _can_be_text(table, name)}
        self.needs = ColumnNeeds.of(texts=self._samples)

    def look(self, cells: Cells) -> None:
        for name, sample in self._samples.items():
            sample.add(cells.columns[name].drop_nulls().hash().to_numpy())

    def result(self) -> RepeatedId | None:
        for name, sample in self._samples.items():
            repeats = sample.repeats()
            if len(repeats) < _least_values(name):
                continue
            # The commonest value may only stand for a missing one.
            repeats = np.sort(repeats)[:-1]
            if repeats[repeats > 1].sum() >= _LEAST_REPEATED_SHARE * repeats.sum():
                return RepeatedId(name, 1 - len(repeats) / repeats.sum())
        return None


def _least_values(name: str) -> int:
    """How many different values make a column of this name an ID. 0 if it is named as none."""
    if _PERSON_NAME.fullmatch(name):
        return _LEAST_PEOPLE
    return _LEAST_OTHER_IDS if _ID_NAME.search(name) else 0


def _can_be_text(table: Table, name: str) -> bool:
    try:
        table.sample(1, [name])
    except DataError:
        return False
    return True


class _ValueSample:
    """The rows with the lowest hashes, so that a value is there as often as it occurs, or not at all."""

    def __init__(self) -> None:
        self._limit = np.iinfo(np.uint64).max
        self._hashes = np.empty(0, np.uint64)

    def add(self, hashes: Array) -> None:
        self._hashes = np.concatenate([self._hashes, hashes[hashes <= self._limit]])
        while len(self._hashes) > _SAMPLE_ROWS:
            self._limit //= 2
            self._hashes = self._hashes[self._hashes <= self._limit]

    def repeats(self) -> Array:
        return np.asarray(np.unique(self._hashes, return_counts=True)[1])
