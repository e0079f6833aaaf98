"""A scorecard: whole points for each bin of each column. Its score follows from their sum alone."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from edcli.dataset.features import MISSING, category_codes
from edcli.numerics.arrays import Array
from edcli.scoring.contributions import Contributions

# So many points stand for these odds against the event, and so many more double them.
ANCHOR_POINTS, ANCHOR_ODDS, POINTS_TO_DOUBLE = 600, 50, 20


@dataclass(frozen=True)
class PointScale:
    at_zero: float
    per_point: float

    def points_for(self, score: float) -> float:
        return (score - self.at_zero) / self.per_point


# To the log-odds of the event. The digits are written out, since a logarithm's last one can vary with the machine.
# Saved models are checked against it, so it must not change.
ODDS_SCALE = PointScale(at_zero=16.882392411370212, per_point=-0.03465735902799726)


@dataclass(frozen=True, eq=False)
class NumberBins:
    """Each bin but the first starts at a cut. Gaps get the number after the last."""

    feature: int
    cuts: Array  # In the column's own units.
    offset: float

    @property
    def count(self) -> int:
        return len(self.cuts) + 1

    @cached_property
    def matrix_cuts(self) -> Array:
        """Rounded as the values are, so that a value on a cut stays on it."""
        return np.asarray((self.cuts - self.offset).astype(np.float32))

    def of(self, matrix: Array) -> Array:
        values = matrix[self.feature]
        return np.where(np.isnan(values), self.count, self.matrix_cuts.searchsorted(values, "right"))


@dataclass(frozen=True, eq=False)
class LevelBins:
    feature: int
    codes: tuple[Array, ...]  # Those that each bin lists.
    bin_of_others: int  # It takes the rare and the unseen levels too.

    @property
    def count(self) -> int:
        return len(self.codes)

    @cached_property
    def _bin_by_code(self) -> Array:
        """The last entry serves every higher code."""
        bins = np.full(max(int(codes.max(initial=0)) for codes in self.codes) + 2, self.bin_of_others)
        for number, codes in enumerate(self.codes):
            bins[codes] = number
        bins[MISSING] = self.count
        return bins

    def of(self, matrix: Array) -> Array:
        return np.asarray(self._bin_by_code.take(category_codes(matrix[self.feature]), mode="clip"))


Bins = NumberBins | LevelBins


@dataclass(frozen=True, eq=False)
class CardColumn:
    """The arrays have an entry for each bin, and a last one for gaps."""

    bins: Bins
    points: Array
    shares: Array  # Of the training weight.

    @property
    def mean_points(self) -> float:
        return float(self.points @ self.shares)

    @property
    def trend(self) -> int:
        """1 if a number's points only rise with it, -1 if they only fall, and otherwise 0."""
        steps = np.diff(self.points[:-1])
        return int((steps > 0).any()) - int((steps < 0).any()) if isinstance(self.bins, NumberBins) else 0

    def points_of(self, matrix: Array) -> Array:
        return np.asarray(self.points.take(self.bins.of(matrix)))


@dataclass(frozen=True, eq=False)
class Card:
    base_points: int
    columns: tuple[CardColumn, ...]  # Only those that earn a place.
    scale: PointScale

    def points(self, matrix: Array) -> Array:
        total = np.full(matrix.shape[1], self.base_points, np.int64)
        for column in self.columns:
            total += column.points_of(matrix)
        return total

    def score(self, matrix: Array) -> Array:
        return self.scale.at_zero + self.scale.per_point * self.points(matrix)

    def contributions(self, matrix: Array) -> Contributions:
        by_feature = np.zeros(matrix.shape)
        for column in self.columns:
            by_feature[column.bins.feature] = self.scale.per_point * (column.points_of(matrix) - column.mean_points)
        mean_points = self.base_points + math.fsum(column.mean_points for column in self.columns)
        return Contributions(self.scale.at_zero + self.scale.per_point * mean_points, by_feature)
