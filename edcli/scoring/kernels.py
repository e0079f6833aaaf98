"""Kernels, and a fitted sum of them."""

from dataclasses import dataclass

import numpy as np

from edcli.choices import KernelName
from edcli.dataset.encoding import Encoder
from edcli.numerics.arrays import Array
from edcli.scoring.contributions import Contributions

# BLAS rounds by the shape of its input, so it always gets this many rows.
_BLOCK_ROWS = 128


@dataclass(frozen=True)
class Kernel:
    """exp(−d²/2σ²) or (1 + x·z/σ²)^degree, where σ is the width."""

    name: KernelName
    width: float
    degree: int | None = None  # Of the polynomial.

    def between(self, points: Array, landmarks: Array) -> Array:
        """From shapes (rows, encoded columns) and (landmarks, encoded columns) to (rows, landmarks)."""
        points, landmarks = points / self.width, landmarks / self.width
        products: Array = np.dot(points, landmarks.T)
        if self.degree is not None:
            return np.asarray((products.clip(-1e10, 1e10) + 1) ** self.degree)
        products -= np.square(points).sum(axis=1)[:, None] / 2
        products -= np.square(landmarks).sum(axis=1) / 2
        return np.asarray(np.exp(products.clip(-700, 0)))


@dataclass(frozen=True, eq=False)
class KernelExpansion:
    encoder: Encoder
    kernel: Kernel
    landmarks: Array  # (landmarks, encoded columns)
    coefficients: Array  # (landmarks,)
    intercept: float

    def score(self, matrix: Array) -> Array:
        return self._score_points(self.encoder.dense_points(matrix))

    def contributions(self, matrix: Array) -> Contributions:
        """Go from the typical row to each row one feature at a time, in both orders, and average the steps."""
        points, typical = self.encoder.dense_points(matrix), self.encoder.typical
        base = float(self._score_points(typical[None])[0])
        by_feature = np.zeros(matrix.shape)
        features = range(len(matrix))
        for order in (features, reversed(features)):
            on_the_way = np.tile(typical, (len(points), 1))
            last_score = np.full(len(points), base)
            for feature in order:
                columns = self.encoder.source_features == feature
                on_the_way[:, columns] = points[:, columns]
                score = self._score_points(on_the_way)
                by_feature[feature] += (score - last_score) / 2
                last_score = score
        return Contributions(base, by_feature)

    def _score_points(self, points: Array) -> Array:
        padded = np.pad(points, ((0, -len(points) % _BLOCK_ROWS), (0, 0)))
        scores = np.empty(len(padded))
        for start in range(0, len(padded), _BLOCK_ROWS):
            span = slice(start, start + _BLOCK_ROWS)
            similarities = self.kernel.between(padded[span], self.landmarks)
            scores[span] = (similarities * self.coefficients).sum(axis=1)
        return scores[: len(points)] + self.intercept
