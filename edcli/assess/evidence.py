"""How much a sample can tell: the rows that gain and those that lose, their stakes, and the groups."""

from dataclasses import dataclass

import numpy as np

from edcli.assess.bootstrap import BUCKETS
from edcli.numerics.arrays import Array
from edcli.words import counted

_FEW_ROWS = 10
_FEW_EFFECTIVE_ROWS = 50
_FEW_GROUPS = 19.5  # Twenty groups of nearly equal size count as a little under 20.


@dataclass(frozen=True)
class Side:
    """The rows that gain, or those that lose."""

    rows: int
    effective_rows: float  # So many equal stakes would tell as much.
    telling_stake: float  # The mean stake, with each counting by its size. In groups, the stakes that come together.


@dataclass(frozen=True)
class Evidence:
    gaining: Side
    losing: Side
    groups: float | None  # Their effective number, where rows come in groups.
    is_caused: bool = False  # Then a row's side means nothing by itself.

    def caveat(self) -> str | None:
        """Why the intervals may be too narrow, for all their allowances."""
        if self.groups == 1:
            return (
                "The rows are all of one group, so the intervals hold for that group only, and say nothing of others."
            )
        if self.groups is not None and self.groups < _FEW_GROUPS:
            return (
                f"The rows come in about {counted(round(self.groups), 'group')}, counted by their size. "
                "Intervals from under 20 groups are rough."
            )
        for verb, side in (("gains", self.gaining), ("loses", self.losing)):
            is_outweighed = side.effective_rows < min(_FEW_EFFECTIVE_ROWS, side.rows / 1.5)
            if self.is_caused and is_outweighed:
                return (
                    "The effects rest on a few large outcomes. Larger ones may not have been seen, so the intervals "
                    "may be too narrow. Use more rows."
                )
            if side.rows < _FEW_ROWS and not self.is_caused:
                return (
                    f"Acting {verb} on {'only ' if side.rows else ''}{counted(side.rows, 'row')}, too few to show how "
                    "large such stakes can be, so the intervals may be too narrow. Use more rows."
                )
            if is_outweighed:
                return (
                    f"A few large stakes outweigh the rest of the {side.rows:,} rows on which acting {verb}. Larger "
                    "ones may not have been seen, so the intervals may be too narrow. Use more rows."
                )
        return None


class StakeMeter:
    def __init__(self) -> None:
        self._gaining, self._losing = _SideMeter(), _SideMeter()

    def add(self, weighted_gain: Array, bucket: Array) -> None:
        """`weighted_gain` has shape (actions, rows). A row counts with the most that it can gain, and can lose."""
        self._gaining.add(weighted_gain.max(axis=0, initial=0), bucket)
        self._losing.add(-weighted_gain.min(axis=0, initial=0), bucket)

    def result(self, rows_by_bucket: Array, groups: float | None) -> Evidence:
        row_shares = rows_by_bucket / rows_by_bucket.sum()
        return Evidence(self._gaining.result(row_shares), self._losing.result(row_shares), groups)


class _SideMeter:
    def __init__(self) -> None:
        self._rows, self._squares, self._by_bucket = 0, 0.0, np.zeros(BUCKETS)

    def add(self, stake: Array, bucket: Array) -> None:
        """`stake` is 0 on the other side's rows."""
        self._rows += int(np.count_nonzero(stake))
        self._squares += float(stake @ stake)
        self._by_bucket += np.bincount(bucket, stake, BUCKETS)

    def result(self, row_shares: Array) -> Side:
        total = float(self._by_bucket.sum())
        if not self._squares:
            return Side(self._rows, self._rows, 0.0)
        # Where most groups have no such row, those that do come as one. For single rows, the two sums are about equal.
        deviations = self._by_bucket - total * row_shares
        added_by_groups = max(float(deviations @ deviations) - self._squares, 0)
        share_without_any = float(row_shares[self._by_bucket == 0].sum())
        squared_stakes = self._squares + added_by_groups * share_without_any
        return Side(self._rows, total**2 / squared_stakes, squared_stakes / total)
