"""Telling rows that were copied, as in oversampling, from rows that are alike by chance.

Twins are rows with the same features. That they agree on the gain proves little, since a strong signal does that too.
"""

import math
from typing import NamedTuple

import numpy as np

from edcli.dataset.fingerprints import FingerprintSample, feature_part, is_gaining
from edcli.numerics.arrays import Array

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
