"""The figures of each segment or period. The rows wait, since their bands are only known once all have been read."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from edcli import threads
from edcli.assess.ledger import Ledger
from edcli.assess.policies import RegretTable
from edcli.assess.ranking import Forecasts, Ranking, RankingMeter
from edcli.assess.segmentation import Segmentation
from edcli.dataset.outcomes import Outcomes
from edcli.numerics.arrays import Array, split_rows
from edcli.numerics.shelved_blocks import ShelvedBlocks, joined_blocks

# A small file needs no temporary one.
_ROWS_IN_MEMORY = 200_000
_ROWS_AT_ONCE = 250_000


@dataclass(frozen=True)
class Segment:
    name: str
    table: RegretTable
    ranking: Ranking | None


@dataclass(frozen=True)
class Validation:
    """What a validator looks at beside the money."""

    ranking: Ranking | None = None
    periods: list[Segment] = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class CountedRows:
    outcomes: Outcomes
    decisions: dict[str, Array]  # As `Ledger.add` takes them.
    forecasts: Forecasts | None
    key: Array  # What a segmentation parts the rows by.
    group: Array | None
    fingerprint: Array | None = None


class Breakdown:
    def __init__(self, seed: int) -> None:
        self._seed, self._rows = seed, 0
        self._first_blocks: list[CountedRows] = []
        self._later_blocks: ShelvedBlocks[CountedRows] | None = None

    def add(self, rows: CountedRows) -> None:
        self._rows += len(rows.outcomes)
        if self._rows <= _ROWS_IN_MEMORY:
            self._first_blocks.append(rows)
        else:
            self._later_blocks = self._later_blocks or ShelvedBlocks()
            self._later_blocks.add(rows)

    def _blocks(self) -> Iterator[CountedRows]:
        return itertools.chain(self._first_blocks, self._later_blocks or ())

    def _long_blocks(self) -> Iterator[CountedRows]:
        """Adding to a segment's ledger has a cost of its own, so each should get many rows at a time."""
        waiting: list[CountedRows] = []
        for block in self._blocks():
            waiting.append(block)
            if sum(len(each.outcomes) for each in waiting) >= _ROWS_AT_ONCE:
                yield joined_blocks(waiting)
                waiting = []
        if waiting:
            yield joined_blocks(waiting)

    def keys(self) -> Array:
        return np.concatenate([block.key for block in self._blocks()])

    def segments(self, segmentation: Segmentation, whole: RegretTable, has_copies: bool = False) -> list[Segment]:
        """Those that have rows."""
        new_ledger: Callable[[], Ledger] = partial(Ledger, self._seed, whole.lineup)
        ledgers, rankings = defaultdict[int, Ledger](new_ledger), defaultdict[int, RankingMeter](RankingMeter)
        for block in self._long_blocks():
            segment, group = segmentation.of(block.key), block.fingerprint if has_copies else block.group
            sizes = np.bincount(segment)
            # There are only some hundreds of segments, and NumPy sorts short integers by radix.
            by_segment = split_rows(np.argsort(segment.astype(np.uint16), kind="stable"), sizes.tolist())
            for number in np.flatnonzero(sizes).tolist():
                rows = by_segment[number]
                outcomes = block.outcomes.take(rows)
                decisions = {name: acted.take(rows, axis=1) for name, acted in block.decisions.items()}
                ledgers[number].add(outcomes, decisions, None if group is None else group[rows])
                if block.forecasts:
                    rankings[number].add(block.forecasts.take(rows), outcomes.weight)

        def figures(shown: tuple[int, str]) -> Segment:
            number, label = shown
            return Segment(label, ledgers[number].part_of(whole), rankings[number].result())

        return threads.each(figures, [(number, label) for number, label in segmentation.shown if number in ledgers])
