"""Priority sampling (Duffield, Lund and Thorup), toward large stakes and small strata.

The rows with the highest priorities are drawn. A row's priority depends only on itself and on some totals, so the
parts of a table can be sampled apart.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from edcli.numerics.arrays import Array, take_rows

# The rest of a sample is split evenly among the strata.
_SHARE_BY_STAKE = 0.5


class DrawTotals(NamedTuple):
    stake: float  # Weighted.
    weight: Array  # (strata,)


@dataclass(frozen=True, eq=False)
class Drawable:
    """The arrays have shape (rows,)."""

    weight: Array
    stake: Array
    stratum: Array

    def take(self, rows: Array) -> Drawable:
        return Drawable(take_rows(self.weight, rows), self.stake[rows], self.stratum[rows])

    def totals(self, strata: int) -> DrawTotals:
        return DrawTotals(float((self.weight * self.stake).sum()), np.bincount(self.stratum, self.weight, strata))

    def wanted_shares(self, totals: DrawTotals) -> Array:
        """Of the sample, for each row, if a row could be drawn more than once."""
        of_stratum = (1 - _SHARE_BY_STAKE) / np.count_nonzero(totals.weight) / np.where(totals.weight, totals.weight, 1)
        shares = of_stratum[self.stratum]
        shares += self.stake * (_SHARE_BY_STAKE / (totals.stake or 1))
        shares *= self.weight
        return np.asarray(shares)

    def stands_for(self, chance: Array, totals: DrawTotals) -> Array:
        """For rows that were drawn with these chances. Times this, each stratum has its whole weight again."""
        strata, others = len(totals.weight), 1 / chance - 1
        undrawn_weight = np.maximum(totals.weight - np.bincount(self.stratum, self.weight, strata), 0)
        estimate = np.bincount(self.stratum, self.weight * others, strata)
        return np.asarray(1 + others * (undrawn_weight / np.where(estimate, estimate, 1))[self.stratum])


def priorities(shares: Array, seed: int | Sequence[int]) -> Array:
    return np.asarray(shares / (1 - np.random.default_rng(seed).random(len(shares))))


def chances(shares: Array, threshold: float) -> Array:
    """That a row's priority lies above the threshold. The shares are above 0."""
    return np.asarray(1 / np.maximum(threshold / shares, 1))
