"""A bootstrap whose cost is the same for any file: rows fall at random into buckets, and buckets are drawn."""

import numpy as np

from edcli.numerics.arrays import Array

BUCKETS = 1_024
_DRAWS = 2_000

Interval = tuple[float, float]


def buckets_of(units: Array, seed: int) -> Array:
    """From the numbers of rows or groups. A seeded hash (SplitMix64) keeps their order from biasing a bucket."""
    salt = np.uint64(seed * 2**32 % 2**64 + 1)
    mixed = (units.astype(np.uint64) + salt) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed = (mixed ^ (mixed >> np.uint64(shift))) * np.uint64(factor)
    high_bits = mixed >> np.uint64(40)
    return np.asarray((high_bits % np.uint64(BUCKETS)).astype(np.intp))


class Resampling:
    """The same draws of buckets for every total, so that differences between totals are paired."""

    def __init__(self, rows_by_bucket: Array, seed: int) -> None:
        self._is_filled = rows_by_bucket > 0
        filled = int(self._is_filled.sum())
        draws = np.random.default_rng(seed).integers(filled, size=(_DRAWS, filled), dtype=np.int32)
        self._times_drawn = np.array([np.bincount(draw, minlength=filled) for draw in draws], np.float64)
        self._to_all_rows = rows_by_bucket.sum() / (self._times_drawn @ rows_by_bucket[self._is_filled])

    def totals(self, by_bucket: Array) -> Array:
        """From shape (BUCKETS,) to (draws,). Each draw is scaled to the true number of rows."""
        return np.asarray(self._times_drawn @ by_bucket[self._is_filled] * self._to_all_rows)


def percentile_interval(draws: Array) -> Interval:
    """The middle 95%."""
    low, high = np.quantile(draws, [0.025, 0.975]).tolist()
    return low + 0.0, high + 0.0  # Adding 0 turns -0.0 into 0.0.
