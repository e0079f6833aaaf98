"""Confidence intervals for totals, and the caveats for a sample that is too small to support them.

The bootstrap costs the same for any file: rows fall at random into buckets, and the buckets are reweighted.
docs/methods.md says why it is wider than a plain one where groups or events are few.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from edcli.arrays import Array, effective_sample_size, splitmix64
from edcli.text import counted

BUCKETS = 1_024
_DRAWS = 2_000
_TAIL_DRAWS = 50  # This many draws lie beyond each end of an interval.

# A sample with fewer than these gets a caveat.
_FEW_ROWS = 10
_FEW_EFFECTIVE_ROWS = 50
_FEW_GROUPS = 19.5  # Twenty groups of nearly equal size count as a little under 20.

Interval = tuple[float, float]


def buckets_of(units: Array, seed: int) -> Array:
    """Assign row or group numbers to buckets. A seeded hash keeps their order from biasing a bucket."""
    salt = np.uint64(seed * 2**32 % 2**64 + 1)
    high_bits = splitmix64(units.astype(np.uint64) + salt) >> np.uint64(40)
    return np.asarray((high_bits % np.uint64(BUCKETS)).astype(np.intp))


class Resampling:
    """The bootstrap's draws. Every total gets the same ones, so that differences between totals are paired."""

    def __init__(self, rows_by_bucket: Array, seed: int) -> None:
        self._row_shares = rows_by_bucket / rows_by_bucket.sum()
        self._multipliers, self._unseen_rows = _exponential_draws(seed)
        buckets = max(effective_sample_size(rows_by_bucket), 2)
        # As in Student's t, a spread that is measured on few groups is itself in doubt.
        self._widening = np.sqrt((buckets + 1) / np.random.default_rng([seed, 1]).chisquare(buckets - 1, _DRAWS))

    def errors(self, by_bucket: Array) -> Array:
        """Work out how far each resample moves some totals, from shape (totals, BUCKETS) to (totals, draws)."""
        deviations = by_bucket - np.outer(by_bucket.sum(axis=1), self._row_shares)
        drawn_rows, *moves = np.dot(np.vstack([self._row_shares, deviations]), self._multipliers)
        return np.asarray(np.array(moves) * self._widening / drawn_rows)

    def interval(self, total: float, errors: Array, unseen_rise: float, unseen_fall: float) -> Interval:
        """Return the 95% interval of a total.

        A kind of row that the sample lacks by chance would raise the total by `unseen_rise`, or lower it by
        `unseen_fall`. Each end allows for such rows, as the exact interval for a Poisson count does.
        """
        low = np.partition(errors - unseen_fall * self._unseen_rows, _TAIL_DRAWS)[_TAIL_DRAWS]
        high = np.partition(errors + unseen_rise * self._unseen_rows, -1 - _TAIL_DRAWS)[-1 - _TAIL_DRAWS]
        return total + float(low) + 0.0, total + float(high) + 0.0  # Adding 0 turns -0.0 into 0.0.

    def ratio_interval(
        self, total: float, errors: Array, weight: float, weight_errors: Array, unseen_rise: float, unseen_fall: float
    ) -> Interval:
        """Return the 95% interval of a total divided by the weight, which the draws move too."""
        low, high = self.interval(total, errors - total / weight * weight_errors, unseen_rise, unseen_fall)
        return low / weight, high / weight


@lru_cache(maxsize=1)
def _exponential_draws(seed: int) -> tuple[Array, Array]:
    """Draw multipliers of shapes (BUCKETS, draws) and (draws,). Unlike counts of drawn rows, they are never 0."""
    random = np.random.default_rng(seed)
    return random.standard_exponential((BUCKETS, _DRAWS)), random.standard_exponential(_DRAWS)


@dataclass(frozen=True)
class Side:
    """The rows on which acting gains, or those on which it loses."""

    rows: int
    effective_rows: float  # The effective sample size, with the stakes as weights.
    # The mean stake, with each weighted by its size. Stakes that come together in a group count as one.
    size_biased_stake: float


@dataclass(frozen=True)
class Evidence:
    """How much a sample can show: its rows that gain, its rows that lose, and its groups."""

    gaining: Side
    losing: Side
    groups: float | None  # Their effective number, where rows come in groups.
    is_incremental: bool  # In an experiment, a row's side means nothing by itself.

    def caveat(self) -> str | None:
        """Say why the intervals may be too narrow in spite of their allowances, or return None."""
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
            if self.is_incremental and is_outweighed:
                return (
                    "The effects rest on a few large outcomes. Larger ones may not have been seen, so the intervals "
                    "may be too narrow. Use more rows."
                )
            if side.rows < _FEW_ROWS and not self.is_incremental:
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
    """Adds up the stakes on each side, for the `Evidence`."""

    def __init__(self) -> None:
        self._gaining, self._losing = _SideMeter(), _SideMeter()

    def add(self, weighted_gain: Array, bucket: Array) -> None:
        """Count each row with the most that it can gain, and can lose. `weighted_gain` has shape (actions, rows)."""
        self._gaining.add(weighted_gain.max(axis=0, initial=0), bucket)
        self._losing.add(-weighted_gain.min(axis=0, initial=0), bucket)

    def result(self, rows_by_bucket: Array, groups: float | None = None, is_incremental: bool = False) -> Evidence:
        row_shares = rows_by_bucket / rows_by_bucket.sum()
        return Evidence(self._gaining.result(row_shares), self._losing.result(row_shares), groups, is_incremental)


class _SideMeter:
    def __init__(self) -> None:
        self._rows, self._squares, self._by_bucket = 0, 0.0, np.zeros(BUCKETS)

    def add(self, stake: Array, bucket: Array) -> None:
        """Add each row's stake, which is 0 on the other side's rows."""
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
