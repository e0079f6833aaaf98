"""A regret table for each value of a column."""

import math
from collections import defaultdict
from collections.abc import Mapping
from functools import partial

import numpy as np

from edcli.assess.ledger import Ledger
from edcli.assess.policies import Lineup, RegretTable
from edcli.dataset.outcomes import Outcomes
from edcli.errors import DataError
from edcli.numerics.arrays import Array
from edcli.spelling import level_key
from edcli.tables.blocks import ColumnNeeds
from edcli.tables.cells import Cells
from edcli.words import quoted

_MOST_SEGMENTS = 200


class SegmentReader:
    def __init__(self, column: str) -> None:
        self.column = column
        self.needs = ColumnNeeds.of(texts=[column])
        self.labels: list[str] = []
        self._numbers_by_key: dict[str, int] = {}

    def read(self, cells: Cells) -> Array:
        """Each row's segment, as a place in `labels`."""
        distinct = cells.texts(self.column)
        return distinct.by_row(map(self._number, distinct.texts), int)

    def _number(self, text: str) -> int:
        key = level_key(text)
        if key not in self._numbers_by_key:
            if len(self.labels) == _MOST_SEGMENTS:
                raise DataError(
                    f"--by {quoted(self.column)}: it has more than the limit of {_MOST_SEGMENTS} values. "
                    "Choose a coarser column."
                )
            self._numbers_by_key[key] = len(self.labels)
            self.labels.append(text.strip() if key else "(missing)")
        return self._numbers_by_key[key]


class SegmentLedgers:
    def __init__(self, seed: int, lineup: Lineup) -> None:
        self._ledgers: defaultdict[int, Ledger] = defaultdict(partial(Ledger, seed, lineup))

    def add(self, segment: Array, outcomes: Outcomes, decisions: Mapping[str, Array], group: Array | None) -> None:
        for number in np.unique(segment).tolist():
            rows = segment == number
            in_segment = {name: acted.compress(rows, axis=1) for name, acted in decisions.items()}
            self._ledgers[number].add(outcomes.take(rows), in_segment, None if group is None else group[rows])

    def tables(self, labels: list[str], whole: RegretTable) -> dict[str, RegretTable]:
        numbers = sorted(self._ledgers, key=lambda number: (_natural_order(labels[number]), number))
        return {labels[number]: self._ledgers[number].part_of(whole) for number in numbers}


def _natural_order(label: str) -> tuple[float, str]:
    """Whole numbers by size, and then the rest by alphabet."""
    return len(label) if label.isdigit() else math.inf, label.casefold()
