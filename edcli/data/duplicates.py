"""A number for each row, the same for rows with the same features and gain.

From the highest bit down, it has 40 bits for the features, 12 for the gain, and one that is set if the row gains. So
it is exact as a JSON number, and rows with the same features sort together. Models store some, so it must not change.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from edcli.arrays import Array, scrambled
from edcli.stored import Count, Counts, Probability, Stored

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


# Telling rows that were copied, as in oversampling, from rows that are alike by chance.
#
# Twins are rows with the same features. That they agree on the gain proves little, since a strong signal does that too.


# With no more kinds of row than this, twins are in the nature of the data.
_FEW_KINDS = 30
_LEAST_ORIGINALS = 10
_LEAST_COPIED_ROWS = 3
_LEAST_AGREEING_SHARE = 0.8
# On a side that holds more of the rows, twins agree by chance too often to tell.
_LARGEST_SIDE = 0.6
_BY_CHANCE = 1e-3
_MOSTLY_SINGLE = 0.7
_VARIETY_ROWS = 2_000
ALL_TWINS = 2**62


class Copying(NamedTuple):
    """On each side, how many like rows make one original: 1 where none is a copy, and at most ALL_TWINS."""

    gaining: int = 1
    losing: int = 1

    def __bool__(self) -> bool:
        return max(self) > 1

    def originals_among(self, distinct: Array, repeats: Array) -> Array:
        """For each different fingerprint, how many of its rows are no copies."""
        return np.asarray(-(-repeats // self._times(distinct)))

    def original_of(self, fingerprint: Array) -> Array:
        """For each row, a number from 0 that it shares with its copies."""
        distinct, kind, repeats = np.unique(fingerprint, return_inverse=True, return_counts=True)
        turn = np.empty(len(kind), np.int64)  # How many of its twins come before it.
        turn[np.argsort(kind, kind="stable")] = np.arange(len(kind)) - np.repeat(repeats.cumsum() - repeats, repeats)
        originals = self.originals_among(distinct, repeats)
        return np.asarray((originals.cumsum() - originals)[kind] + turn % originals[kind])

    def _times(self, fingerprint: Array) -> Array:
        return np.where(is_gaining(fingerprint), self.gaining, self.losing)


def log_variety(matrix: Array) -> float:
    """The logarithm of how many kinds of row the features would make if they were independent."""
    total = 0.0
    for values in matrix[:, :_VARIETY_ROWS]:
        shares = np.unique(values, return_counts=True)[1] / len(values)
        total -= math.log(shares @ shares) if len(shares) else 0
    return total


def find_copying(sample: FingerprintSample, variety: float) -> Copying:
    """`variety` is from `log_variety`."""
    distinct, repeats = np.unique(sample.in_order(), return_counts=True)
    kinds = 1 + np.count_nonzero(np.diff(feature_part(distinct)))
    if kinds <= _FEW_KINDS or repeats.max() == 1:
        return Copying()
    chance_makes_few_twins = np.mean(repeats == 1) >= _MOSTLY_SINGLE or variety > math.log(10 * kinds**2)
    if chance_makes_few_twins and _twins_agree(distinct, repeats):
        return Copying(ALL_TWINS, ALL_TWINS)
    sides = is_gaining(distinct), ~is_gaining(distinct)
    if copying := Copying(*(_common_multiple(repeats[side]) for side in sides)):
        return copying
    gaining, losing = (_rows_of_each_kind(distinct[side], repeats[side]) for side in sides)
    return Copying(*(ALL_TWINS if _lacks_singles(*pair) else 1 for pair in ((gaining, losing), (losing, gaining))))


def _common_multiple(repeats: Array) -> int:
    """Where every row of a side comes k times, or a multiple of that, it was copied k times."""
    return int(np.gcd.reduce(repeats)) if len(repeats) >= _LEAST_ORIGINALS else 1


def _rows_of_each_kind(distinct: Array, repeats: Array) -> Array:
    return np.bincount(np.unique(feature_part(distinct), return_inverse=True)[1], repeats)


def _lacks_singles(rows: Array, other_rows: Array) -> bool:
    """By nature, the side with fewer kinds has more that come just once. Drawing it again and again undoes that."""
    if not _LEAST_ORIGINALS <= len(rows) <= _LARGEST_SIDE * len(other_rows):
        return False
    singles, expected = int((rows == 1).sum()), float(np.mean(other_rows == 1)) * len(rows)
    return singles < 0.6 * expected and expected - singles > 3 * math.sqrt(expected * (1 - expected / len(rows)) + 1)


def _twins_agree(distinct: Array, repeats: Array) -> bool:
    _, kind, gains_of_kind = np.unique(feature_part(distinct), return_inverse=True, return_counts=True)
    twins_disagree = gains_of_kind[kind] > 1
    twins_agree = (repeats > 1) & ~twins_disagree
    for on_side in (is_gaining(distinct), ~is_gaining(distinct)):
        agreeing, disagreeing = int((twins_agree & on_side).sum()), int((twins_disagree & on_side).sum())
        if _is_beyond_chance(agreeing, agreeing + disagreeing, float(on_side.mean())):
            return True
    return False


def _is_beyond_chance(agreeing: int, with_twins: int, side_share: float) -> bool:
    if agreeing < max(_LEAST_COPIED_ROWS, _LEAST_AGREEING_SHARE * with_twins) or side_share > _LARGEST_SIDE:
        return False
    log_choices = math.lgamma(with_twins + 1) - math.lgamma(agreeing + 1) - math.lgamma(with_twins - agreeing + 1)
    return log_choices + agreeing * math.log(side_share) < math.log(_BY_CHANCE)


# Knowing the training rows again, from a few of their fingerprints.


_KEPT = 512
_LEAST_MATCHES = 3
# The share of rows that match must pass the share by chance by this much, and by so many standard errors.
_LEAST_EXCESS = 0.1
_STANDARD_ERRORS = 3


class SeenRows(Stored, frozen=True, eq=False):
    fingerprints: Counts  # Every distinct one below `limit`, in order.
    limit: Count
    total: Count  # As in FingerprintSample.
    chance_share: Probability  # That of fresh rows which would match a training row.

    def share_of(self, sample: FingerprintSample) -> float:
        """Roughly the share of some rows that the model was trained on, or 0 if chance could explain the matches."""
        if sample.total == self.total:
            return 1.0
        distinct = np.unique(sample.in_order())
        tried = distinct[distinct < self.limit]
        matches = int(np.isin(tried, self.fingerprints).sum())
        by_chance = self.chance_share * len(tried)
        standard_error = math.sqrt(by_chance * (1 - self.chance_share))
        least_excess = max(_LEAST_MATCHES, _LEAST_EXCESS * len(tried), _STANDARD_ERRORS * standard_error)
        return matches / len(tried) if matches - by_chance >= least_excess else 0.0


def remember_rows(sample: FingerprintSample, copying: Copying) -> SeenRows:
    distinct, repeats = np.unique(sample.in_order(), return_counts=True)
    # A fresh row matches as often as a training row matches one of the others that are not its copies.
    originals = copying.originals_among(distinct, repeats)
    chance_share = float(originals[originals > 1].sum() / originals.sum()) if len(originals) else 1.0
    limit = int(distinct[_KEPT]) if len(distinct) > _KEPT else sample.limit
    return SeenRows(distinct[:_KEPT], limit, sample.total, chance_share)
