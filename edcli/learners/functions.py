"""Fitted functions of the features: a constant, a linear one and a kernel expansion. Scoring needs NumPy alone.

`parts` splits each score into a base and a contribution for each feature. Sums run in a fixed order, so a row
scores the same alone as in a batch.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from edcli.choices import KernelName
from edcli.data.encoding import Encoder
from edcli.learners.forest import Forest
from edcli.numerics.arrays import Array, Floats

DEGREE = 3
_KERNEL_ROWS = 128
Parts = tuple[float, Array]


@dataclass(frozen=True)
class Constant:
    value: float

    def score(self, matrix: Array) -> Array:
        return np.full(matrix.shape[1], self.value)

    def parts(self, matrix: Array) -> Parts:
        return self.value, np.zeros(matrix.shape)


@dataclass(frozen=True)
class Linear:
    encoder: Encoder
    coefficients: Floats
    intercept: float

    def __post_init__(self) -> None:
        if not self.coefficients.shape == self.encoder.owners.shape == self.encoder.typical.shape:
            raise ValueError("the coefficients do not match the encoding")

    def _terms(self, matrix: Array) -> Iterator[tuple[int, Array]]:
        numeric = self.encoder.numeric(matrix)
        for owner, coefficient, values in zip(self.encoder.owners, self.coefficients, numeric, strict=False):
            yield owner, coefficient * values
        start = len(numeric)
        for levels in self.encoder.categories:
            yield levels.feature, self.coefficients[start : start + levels.width].take(levels.slots(matrix))
            start += levels.width

    def score(self, matrix: Array) -> Array:
        total = np.full(matrix.shape[1], self.intercept)
        for _, term in self._terms(matrix):
            total += term
        return total

    def parts(self, matrix: Array) -> Parts:
        usual = np.bincount(self.encoder.owners, self.coefficients * self.encoder.typical, len(matrix))
        parts = np.zeros(matrix.shape) - usual[:, None]
        for owner, term in self._terms(matrix):
            parts[owner] += term
        return self.intercept + usual.sum(), parts


def kernel_matrix(kernel: KernelName, width: float, points: Array, landmarks: Array) -> Array:
    points, landmarks = points / width, landmarks / width
    products: Array = np.dot(points, landmarks.T)
    if kernel == "polynomial":
        products = products.clip(-1e10, 1e10) + 1
        return np.asarray(products**DEGREE)
    products -= np.square(points).sum(axis=1)[:, None] / 2
    products -= np.square(landmarks).sum(axis=1) / 2
    return np.asarray(np.exp(products.clip(-700, 0)))


def dense_points(encoder: Encoder, matrix: Array) -> Array:
    return encoder.design(matrix, len(encoder.owners))[0].astype(np.float64)


@dataclass(frozen=True)
class Kernel:
    encoder: Encoder
    kernel: KernelName
    width: float
    landmarks: Floats
    coefficients: Floats
    intercept: float

    def _at(self, points: Array) -> Array:
        # BLAS rounds by the shape of its input, so it always gets the same one.
        padded = np.pad(points, ((0, -len(points) % _KERNEL_ROWS), (0, 0)))
        scores = np.empty(len(padded))
        for start in range(0, len(padded), _KERNEL_ROWS):
            near = kernel_matrix(self.kernel, self.width, padded[start : start + _KERNEL_ROWS], self.landmarks)
            scores[start : start + _KERNEL_ROWS] = (near * self.coefficients).sum(axis=1)
        return scores[: len(points)] + self.intercept

    def score(self, matrix: Array) -> Array:
        return self._at(dense_points(self.encoder, matrix))

    def parts(self, matrix: Array) -> Parts:
        """Go from the typical row to each row one feature at a time, in both orders, and average the steps."""
        points, typical = dense_points(self.encoder, matrix), self.encoder.typical
        base, parts = float(self._at(typical[None])[0]), np.zeros(matrix.shape)
        for order in (range(len(matrix)), reversed(range(len(matrix)))):
            moving, last = np.tile(typical, (len(points), 1)), np.full(len(points), base)
            for feature in order:
                own = self.encoder.owners == feature
                moving[:, own] = points[:, own]
                score = self._at(moving)
                parts[feature] += (score - last) / 2
                last = score
        return base, parts


Function = Constant | Linear | Kernel | Forest


def through(link: Callable[[Array], Array], split: Parts) -> Parts:
    """The parts of link(score): each row's contributions are scaled alike, so that they still add up."""
    base, parts = split
    moved, linked = parts.sum(axis=0), float(link(np.array([base]))[0])
    moved = np.where(np.abs(moved) < 1e-9, 1e-9, moved)
    return linked, parts * ((link(base + moved) - linked) / moved)
