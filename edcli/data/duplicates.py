"""Finding repeated rows by their fingerprints: copies within a file, and training rows that come again in a test.

A row's pattern is the values of all its features, and duplicates are rows with the same pattern. The two sides are the
rows that gain and those that do not.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from edcli.arrays import Array, splitmix64
from edcli.stored import Count, Counts, Probability, Stored

_FINGERPRINT_LIMIT = 2**53
_OUTCOME_BITS = 13
_SAMPLE_ROWS = 200_000

# With no more patterns than this, duplicates are in the nature of the data.
_FEW_PATTERNS = 30
_LEAST_ORIGINALS = 10
_LEAST_COPIED_ROWS = 3
_LEAST_AGREEING_SHARE = 0.8
# On a side that holds more of the rows, duplicates agree by chance too often to tell.
_LARGEST_SIDE = 0.6
_SIGNIFICANCE_LEVEL = 1e-3
_MOSTLY_SINGLE = 0.7
_VARIETY_ROWS = 2_000
_ALL_DUPLICATES = 2**62  # As a count in `Copying`: all the rows with one fingerprint are copies of one.

_STORED_FINGERPRINTS = 512
_LEAST_MATCHES = 3
# The share of rows that match must pass the share by chance by this much, and by this many standard errors.
_LEAST_EXCESS = 0.1
_STANDARD_ERRORS = 3


def fingerprints(matrix: Array, gain: Array) -> Array:
    """Hash each row's features and gain, as int64 of shape (rows,). Models store some, so this must not change.

    From the highest bit down, a fingerprint has 40 bits for the features, 12 for the gain, and one that is set if the
    row gains. So it is exact as a JSON number, and rows with the same features sort together.
    """
    factors = splitmix64(np.arange(1, len(matrix) + 1, dtype=np.uint64)) | np.uint64(1)
    of_features = np.zeros(len(gain), np.uint64)
    for values, factor in zip(matrix, factors, strict=True):
        of_features += _bits(values) * factor
    feature_bits = (splitmix64(of_features) >> np.uint64(24)).astype(np.int64)
    gain_bits = (splitmix64(_bits(gain.clip(-1e38, 1e38)).astype(np.uint64)) >> np.uint64(52)).astype(np.int64)
    return np.asarray(feature_bits << _OUTCOME_BITS | gain_bits << 1 | (gain > 0))


def _bits(values: Array) -> Array:
    """Return the bits of the values as float32, which are the same for both zeros, and for every NaN."""
    return np.asarray(np.fmax(values.astype(np.float32) + np.float32(0), np.float32(-np.inf)).view(np.uint32))


def _feature_part(fingerprint: Array) -> Array:
    return np.asarray(fingerprint >> _OUTCOME_BITS)


def is_gaining(fingerprint: Array) -> Array:
    """Return the mask of the fingerprints whose rows gain."""
    return np.asarray(fingerprint & 1 == 1)


class FingerprintSample:
    """The lowest fingerprints of a stream: a random sample that has either all of a row's duplicates or none."""

    def __init__(self, limit: int = _FINGERPRINT_LIMIT) -> None:
        self.limit = limit  # The sample has every fingerprint below this.
        self.total = 0  # A sum over all rows, by which the same rows are known in any order.
        self._parts = [np.empty(0, np.int64)]
        self._count = 0

    def add(self, fingerprint: Array) -> None:
        self.total = (self.total + int(fingerprint.sum())) % _FINGERPRINT_LIMIT
        self._keep(fingerprint)

    @staticmethod
    def limit_for(rows: int) -> int:
        """Choose a starting limit under which this many rows still give all of the sample that would be kept."""
        return min(_FINGERPRINT_LIMIT * 2 * _SAMPLE_ROWS // rows >> _OUTCOME_BITS << _OUTCOME_BITS, _FINGERPRINT_LIMIT)

    def merge(self, other: Self) -> None:
        self.total, self.limit = (self.total + other.total) % _FINGERPRINT_LIMIT, min(self.limit, other.limit)
        both = np.concatenate([*self._parts, *other._parts])
        self._parts, self._count = [], 0
        self._keep(both)

    def _keep(self, fingerprint: Array) -> None:
        self._parts.append(fingerprint[fingerprint < self.limit])
        self._count += len(self._parts[-1])
        if self._count > 2 * _SAMPLE_ROWS:
            self.sorted()

    def sorted(self) -> Array:
        """Thin the sample to its final size, and return it sorted."""
        lowest = np.sort(np.concatenate(self._parts))
        if len(lowest) > _SAMPLE_ROWS:
            self.limit = int(_feature_part(lowest[_SAMPLE_ROWS])) << _OUTCOME_BITS
            lowest = lowest[lowest < self.limit]
        self._parts, self._count = [lowest], len(lowest)
        return lowest


class Copying(NamedTuple):
    """How many equal rows make one original, on each side: 1 where none is a copy. It is false if both are 1."""

    gaining: int = 1
    losing: int = 1

    def __bool__(self) -> bool:
        return max(self) > 1

    def originals_among(self, distinct: Array, repeats: Array) -> Array:
        """Count the rows that are no copies, for each distinct fingerprint, which occurs `repeats` times."""
        return np.asarray(-(-repeats // self._times(distinct)))

    def original_of(self, fingerprint: Array) -> Array:
        """Give each row a number from 0 that it shares with its copies."""
        distinct, inverse, repeats = np.unique(fingerprint, return_inverse=True, return_counts=True)
        earlier = np.empty(len(inverse), np.int64)  # How many rows before it have its fingerprint.
        starts = repeats.cumsum() - repeats
        earlier[np.argsort(inverse, kind="stable")] = np.arange(len(inverse)) - np.repeat(starts, repeats)
        originals = self.originals_among(distinct, repeats)
        return np.asarray((originals.cumsum() - originals)[inverse] + earlier % originals[inverse])

    def _times(self, fingerprint: Array) -> Array:
        return np.where(is_gaining(fingerprint), self.gaining, self.losing)


def find_copying(sample: FingerprintSample, variety: float) -> Copying:
    """Tell rows that were copied, as in oversampling, from duplicates by chance. `variety` is from `log_variety`.

    That duplicates agree on the gain proves little by itself, since a strong signal does that too.
    """
    distinct, repeats = np.unique(sample.sorted(), return_counts=True)
    patterns = 1 + np.count_nonzero(np.diff(_feature_part(distinct)))
    if patterns <= _FEW_PATTERNS or repeats.max() == 1:
        return Copying()
    few_arise_by_chance = np.mean(repeats == 1) >= _MOSTLY_SINGLE or variety > math.log(10 * patterns**2)
    if few_arise_by_chance and _duplicates_agree(distinct, repeats):
        return Copying(_ALL_DUPLICATES, _ALL_DUPLICATES)
    sides = is_gaining(distinct), ~is_gaining(distinct)
    if copying := Copying(*(_common_multiple(repeats[side]) for side in sides)):
        return copying
    gaining, losing = (_rows_by_pattern(distinct[side], repeats[side]) for side in sides)
    return Copying(
        *(_ALL_DUPLICATES if _lacks_singles(*pair) else 1 for pair in ((gaining, losing), (losing, gaining)))
    )


def log_variety(matrix: Array) -> float:
    """Return the logarithm of how many patterns the features would in effect make, if they were independent."""
    total = 0.0
    for values in matrix[:, :_VARIETY_ROWS]:
        shares = np.unique(values, return_counts=True)[1] / len(values)
        total -= math.log(shares @ shares) if len(shares) else 0
    return total


def _common_multiple(repeats: Array) -> int:
    """Find how often a side was copied: k times, if each of its rows comes k times or a multiple of that."""
    return int(np.gcd.reduce(repeats)) if len(repeats) >= _LEAST_ORIGINALS else 1


def _rows_by_pattern(distinct: Array, repeats: Array) -> Array:
    return np.bincount(np.unique(_feature_part(distinct), return_inverse=True)[1], repeats)


def _lacks_singles(rows: Array, other_rows: Array) -> bool:
    """Tell whether a side has too few patterns that come just once, given each side's rows by pattern.

    By nature, the side with fewer patterns has more such. Drawing from it again and again undoes that.
    """
    if not _LEAST_ORIGINALS <= len(rows) <= _LARGEST_SIDE * len(other_rows):
        return False
    singles, expected = int((rows == 1).sum()), float(np.mean(other_rows == 1)) * len(rows)
    return singles < 0.6 * expected and expected - singles > 3 * math.sqrt(expected * (1 - expected / len(rows)) + 1)


def _duplicates_agree(distinct: Array, repeats: Array) -> bool:
    """Tell whether, on either side, duplicates agree on the gain more often than they would by chance."""
    _, pattern, gains_of_pattern = np.unique(_feature_part(distinct), return_inverse=True, return_counts=True)
    disagree = gains_of_pattern[pattern] > 1
    agree = (repeats > 1) & ~disagree
    for on_side in (is_gaining(distinct), ~is_gaining(distinct)):
        agreeing, disagreeing = int((agree & on_side).sum()), int((disagree & on_side).sum())
        if _is_significant(agreeing, agreeing + disagreeing, float(on_side.mean())):
            return True
    return False


def _is_significant(agreeing: int, duplicated: int, side_share: float) -> bool:
    if agreeing < max(_LEAST_COPIED_ROWS, _LEAST_AGREEING_SHARE * duplicated) or side_share > _LARGEST_SIDE:
        return False
    log_choices = math.lgamma(duplicated + 1) - math.lgamma(agreeing + 1) - math.lgamma(duplicated - agreeing + 1)
    return log_choices + agreeing * math.log(side_share) < math.log(_SIGNIFICANCE_LEVEL)


class SeenRows(Stored, frozen=True, eq=False):
    """A few of the training rows' fingerprints, by which a model knows those rows again."""

    fingerprints: Counts  # Every distinct one below `limit`, in order.
    limit: Count
    total: Count  # As in FingerprintSample.
    chance_share: Probability  # The share of fresh rows that would match a training row by chance.

    def share_of(self, sample: FingerprintSample) -> float:
        """Estimate the share of some rows that the model was trained on, or 0 if they could match by chance."""
        if sample.total == self.total:
            return 1.0
        distinct = np.unique(sample.sorted())
        tried = distinct[distinct < self.limit]
        matches = int(np.isin(tried, self.fingerprints).sum())
        by_chance = self.chance_share * len(tried)
        standard_error = math.sqrt(by_chance * (1 - self.chance_share))
        least_excess = max(_LEAST_MATCHES, _LEAST_EXCESS * len(tried), _STANDARD_ERRORS * standard_error)
        return matches / len(tried) if matches - by_chance >= least_excess else 0.0


def remember_rows(sample: FingerprintSample, copying: Copying) -> SeenRows:
    """Keep the lowest of the training rows' fingerprints, and estimate how often fresh rows would match by chance."""
    distinct, repeats = np.unique(sample.sorted(), return_counts=True)
    # A fresh row matches as often as a training row matches one of the others that are not its copies.
    originals = copying.originals_among(distinct, repeats)
    chance_share = float(originals[originals > 1].sum() / originals.sum()) if len(originals) else 1.0
    limit = int(distinct[_STORED_FINGERPRINTS]) if len(distinct) > _STORED_FINGERPRINTS else sample.limit
    return SeenRows(distinct[:_STORED_FINGERPRINTS], limit, sample.total, chance_share)
