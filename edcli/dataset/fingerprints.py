"""A number for each row, the same for rows with the same features and gain.

From the highest bit down, it has 40 bits for the features, 12 for the gain, and one that is set if the row gains. So
it is exact as a JSON number, and rows with the same features sort together. Models store some, so it must not change.
"""

from typing import Self

import numpy as np

from edcli.numerics.arrays import Array
from edcli.numerics.hashing import scrambled

FINGERPRINT_LIMIT = 2**53
_OUTCOME_BITS = 13
_SAMPLE_ROWS = 200_000


def fingerprints(matrix: Array, gain: Array) -> Array:
    """Shape (rows,), as int64."""
    factors = scrambled(np.arange(1, len(matrix) + 1, dtype=np.uint64)) | np.uint64(1)
    of_features = np.zeros(len(gain), np.uint64)
    for values, factor in zip(matrix, factors, strict=True):
        of_features += _bits(values) * factor
    feature_bits = (scrambled(of_features) >> np.uint64(24)).astype(np.int64)
    gain_bits = (scrambled(_bits(gain.clip(-1e38, 1e38)).astype(np.uint64)) >> np.uint64(52)).astype(np.int64)
    return np.asarray(feature_bits << _OUTCOME_BITS | gain_bits << 1 | (gain > 0))


def _bits(values: Array) -> Array:
    """Those of a float32, with one pattern for both zeros and one for every NaN."""
    return np.asarray(np.fmax(values.astype(np.float32) + np.float32(0), np.float32(-np.inf)).view(np.uint32))


def feature_part(fingerprint: Array) -> Array:
    return np.asarray(fingerprint >> _OUTCOME_BITS)


def is_gaining(fingerprint: Array) -> Array:
    return np.asarray(fingerprint & 1 == 1)


class FingerprintSample:
    """The lowest fingerprints of a stream: a random sample that has either all of a row's twins or none."""

    def __init__(self, limit: int = FINGERPRINT_LIMIT) -> None:
        self.limit = limit  # It has every one below this.
        self.total = 0  # Of all rows, so that it tells the same rows in any order.
        self._parts = [np.empty(0, np.int64)]
        self._count = 0

    def add(self, fingerprint: Array) -> None:
        self.total = (self.total + int(fingerprint.sum())) % FINGERPRINT_LIMIT
        self._parts.append(fingerprint[fingerprint < self.limit])
        self._count += len(self._parts[-1])
        if self._count > 2 * _SAMPLE_ROWS:
            self.in_order()

    @staticmethod
    def limit_for(rows: int) -> int:
        """One under which so many rows still give all the sample that would be kept of them."""
        return min(FINGERPRINT_LIMIT * 2 * _SAMPLE_ROWS // rows >> _OUTCOME_BITS << _OUTCOME_BITS, FINGERPRINT_LIMIT)

    def merge(self, other: Self) -> None:
        self.total, self.limit = (self.total + other.total) % FINGERPRINT_LIMIT, min(self.limit, other.limit)
        self._parts = [part[part < self.limit] for part in (*self._parts, *other._parts)]
        self._count = sum(map(len, self._parts))
        if self._count > 2 * _SAMPLE_ROWS:
            self.in_order()

    def in_order(self) -> Array:
        lowest = np.sort(np.concatenate(self._parts))
        if len(lowest) > _SAMPLE_ROWS:
            self.limit = int(feature_part(lowest[_SAMPLE_ROWS])) << _OUTCOME_BITS
            lowest = lowest[lowest < self.limit]
        self._parts, self._count = [lowest], len(lowest)
        return lowest
