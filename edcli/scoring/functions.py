"""Fitted functions of the features. Scoring needs NumPy alone.

Sums run in a fixed order, so a row scores the same alone as in a batch.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from edcli.dataset.encoding import Encoder
from edcli.numerics.arrays import Array
from edcli.scoring.contributions import Contributions


class Function(Protocol):
    """Both methods take a matrix of shape (features, rows)."""

    def score(self, matrix: Array) -> Array:
        """Shape (rows,)."""

    def contributions(self, matrix: Array) -> Contributions: ...


@dataclass(frozen=True)
class Constant:
    value: float

    def score(self, matrix: Array) -> Array:
        return np.full(matrix.shape[1], self.value)

    def contributions(self, matrix: Array) -> Contributions:
        return Contributions(self.value, np.zeros(matrix.shape))


@dataclass(frozen=True, eq=False)
class Linear:
    encoder: Encoder
    coefficients: Array  # (encoded columns,)
    intercept: float

    def score(self, matrix: Array) -> Array:
        total = np.full(matrix.shape[1], self.intercept)
        for _, term in self._terms(matrix):
            total += term
        return total

    def contributions(self, matrix: Array) -> Contributions:
        encoder = self.encoder
        typical_terms = np.bincount(encoder.source_features, self.coefficients * encoder.typical, len(matrix))
        by_feature = np.zeros(matrix.shape) - typical_terms[:, None]
        for feature, term in self._terms(matrix):
            by_feature[feature] += term
        return Contributions(self.intercept + typical_terms.sum(), by_feature)

    def _terms(self, matrix: Array) -> Iterator[tuple[int, Array]]:
        """A feature's place and a term of each row's score, for each encoded number and each category."""
        numbers = self.encoder.encode_numbers(matrix)
        for feature, coefficient, values in zip(self.encoder.source_features, self.coefficients, numbers, strict=False):
            yield feature, coefficient * values
        start = len(numbers)
        for category in self.encoder.categories:
            yield category.feature, self.coefficients[start : start + category.width].take(category.slots(matrix))
            start += category.width
