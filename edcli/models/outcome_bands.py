"""What validation showed of the outcomes, in bands of the expected gain.

By these, `predict` says how closely a holdout will measure, and `evaluate` notices that outcomes were never observed.
"""

from __future__ import annotations

import numpy as np

from edcli.arrays import Array, weighted_quantiles
from edcli.stored import Floats, Stored, is_sorted, require

# These quantiles cut each side of 0. The bands narrow toward the ends, where the stakes are large.
_SHARES = np.array([0.1, 0.3, 0.7, 0.9])
_LEAST_ROWS_TO_CUT = 200


class OutcomeBands(Stored, frozen=True, eq=False):
    """The figures of each band. A band holds the expected gains above one edge, and up to the next."""

    edges: Floats  # (bands - 1,)
    variance: Floats  # Of the money that a row brings.
    event_rate: Floats

    @staticmethod
    def learned(expected_gain: Array, money: Array, event: Array, weight: Array) -> OutcomeBands:
        """Cut some rows with a weight into bands. An empty band gets the figures of all the rows."""
        sides = (side for side in (expected_gain <= 0, expected_gain > 0) if side.sum() >= _LEAST_ROWS_TO_CUT)
        cuts = [weighted_quantiles(expected_gain[side], weight[side], _SHARES) for side in sides]
        edges = np.unique(np.concatenate([[0.0], *cuts]))
        band, bands = edges.searchsorted(expected_gain), len(edges) + 1
        mass = np.bincount(band, weight, bands)

        def means(values: Array) -> Array:
            overall = np.full(bands, np.average(values, weights=weight))
            return np.asarray(np.divide(np.bincount(band, weight * values, bands), mass, out=overall, where=mass > 0))

        return OutcomeBands(edges, means(np.square(money - means(money)[band])), means(event).clip(0, 1))

    def variance_at(self, expected_gain: Array) -> Array:
        return np.asarray(self.variance[self.edges.searchsorted(expected_gain)])

    def event_rate_at(self, expected_gain: Array) -> Array:
        return np.asarray(self.event_rate[self.edges.searchsorted(expected_gain)])

    def check(self) -> None:
        has_one_length = len(self.variance) == len(self.event_rate) == len(self.edges) + 1
        require(has_one_length and is_sorted(self.edges), "the bands of the outcomes do not match")
        require((self.variance >= 0).all(), "a variance is below 0")
