"""A bootstrap whose cost is the same for any file: rows fall at random into buckets, and buckets are reweighted.

docs/algorithms.md says why it is wider than a plain one where groups or events are few.
"""

from functools import lru_cache

import numpy as np

from edcli.numerics.arrays import Array
from edcli.numerics.hashing import scrambled

BUCKETS = 1_024
_DRAWS = 2_000
_TAIL_DRAWS = 50  # So many lie beyond each end of an interval.

Interval = tuple[float, float]


def buckets_of(units: Array, seed: int) -> Array:
    """From the numbers of rows or groups. A seeded hash keeps their order from biasing a bucket."""
    salt = np.uint64(seed * 2**32 % 2**64 + 1)
    high_bits = scrambled(units.astype(np.uint64) + salt) >> np.uint64(40)
    return np.asarray((high_bits % np.uint64(BUCKETS)).astype(np.intp))


def effective_count(sizes: Array) -> float:
    """Kish's: how many equal parts would hold as much evidence as parts of these sizes."""
    shares = sizes / (sizes.sum() or 1)
    return float(1 / (shares @ shares)) if shares.any() else 0.0


class Resampling:
    """The same draws for every total, so that differences between totals are paired."""

    def __init__(self, rows_by_bucket: Array, seed: int) -> None:
        self._row_shares = rows_by_bucket / rows_by_bucket.sum()
        self._multipliers, self._unseen_rows = _exponential_draws(seed)
        buckets = max(effective_count(rows_by_bucket), 2)
        # As in Student's t, a spread that is measured on few groups is itself in doubt.
        self._widening = np.sqrt((buckets + 1) / np.random.default_rng([seed, 1]).chisquare(buckets - 1, _DRAWS))

    def errors(self, by_bucket: Array) -> Array:
        """How far each draw of as many rows moves some totals: from (totals, BUCKETS) to (totals, draws)."""
        deviations = by_bucket - np.outer(by_bucket.sum(axis=1), self._row_shares)
        drawn_rows, *moves = np.dot(np.vstack([self._row_shares, deviations]), self._multipliers)
        return np.asarray(np.array(moves) * self._widening / drawn_rows)

    def interval(self, total: float, errors: Array, unseen_rise: float, unseen_fall: float) -> Interval:
        """The middle 95%.

        A row of a kind that the sample lacks by luck would raise the total by `unseen_rise`, or lower it by
        `unseen_fall`. Each end allows for such rows, as the exact interval for a Poisson count does.
        """
        low = np.partition(errors - unseen_fall * self._unseen_rows, _TAIL_DRAWS)[_TAIL_DRAWS]
        high = np.partition(errors + unseen_rise * self._unseen_rows, -1 - _TAIL_DRAWS)[-1 - _TAIL_DRAWS]
        return total + float(low) + 0.0, total + float(high) + 0.0  # Adding 0 turns -0.0 into 0.0.

    def ratio_interval(
        self, total: float, errors: Array, weight: float, weight_errors: Array, unseen_rise: float, unseen_fall: float
    ) -> Interval:
        """The same for a total over the weight, which the draws move too."""
        low, high = self.interval(total, errors - total / weight * weight_errors, unseen_rise, unseen_fall)
        return low / weight, high / weight


@lru_cache(maxsize=1)
def _exponential_draws(seed: int) -> tuple[Array, Array]:
    """Of shapes (BUCKETS, draws) and (draws,). Unlike counts of drawn rows, they are never 0."""
    random = np.random.default_rng(seed)
    return random.standard_exponential((BUCKETS, _DRAWS)), random.standard_exponential(_DRAWS)
