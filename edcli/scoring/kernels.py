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
        return self.of_sums(self.sums(points, landmarks))

    def sums(self, points: Array, landmarks: Array) -> Array:
        """The part of `between` that is a sum over the columns: x·z/σ², or −d²/2σ²."""
        points, landmarks = points / self.width, landmarks / self.width
        sums: Array = np.dot(points, landmarks.T)
        if self.degree is None:
            sums -= np.square(points).sum(axis=1)[:, None] / 2
            sums -= np.square(landmarks).sum(axis=1) / 2
        return sums

    def of_sums(self, sums: Array) -> Array:
        if self.degree is None:
            return np.asarray(np.exp(sums.clip(-700, 0)))
        return np.asarray((sums.clip(-1e10, 1e10) + 1) ** self.degree)


@dataclass(frozen=True, eq=False)
class KernelExpansion:
    encoder: Encoder
    kernel: Kernel
    landmarks: Array  # (landmarks, encoded columns)
    coefficients: Array  # (landmarks,)
    intercept: float

    def score(self, matrix: Array) -> Array:
        points = self.encoder.dense_points(matrix)
        scores = [self._score_of_sums(self.kernel.sums(block, self.landmarks)) for block in _padded_blocks(points)]
        return np.concatenate([[], *scores])[: len(points)]

    def contributions(self, matrix: Array) -> Contributions:
        """Go from the typical row to each row one feature at a time, in both orders, and average the steps."""
        points, typical = self.encoder.dense_points(matrix), self.encoder.typical[None]
        typical_sums = self.kernel.sums(typical, self.landmarks)
        base = float(self._score_of_sums(typical_sums)[0])
        features = range(len(matrix))
        columns_of = [np.flatnonzero(self.encoder.source_features == feature) for feature in features]

        def steps_of(block: Array) -> Array:
            steps = np.zeros((len(matrix), len(block)))
            for order in (features, reversed(features)):
                sums, last_score = typical_sums, np.full(len(block), base)
                for feature in order:
                    columns = columns_of[feature]
                    landmarks = self.landmarks[:, columns]
                    sums = sums - self.kernel.sums(typical[:, columns], landmarks)
                    sums = sums + self.kernel.sums(block[:, columns], landmarks)
                    score = self._score_of_sums(sums)
                    steps[feature] += (score - last_score) / 2
                    last_score = score
            return steps

        by_feature = np.hstack([np.empty((len(matrix), 0)), *map(steps_of, _padded_blocks(points))])
        return Contributions(base, by_feature[:, : len(points)])

    def _score_of_sums(self, sums: Array) -> Array:
        return np.asarray((self.kernel.of_sums(sums) * self.coefficients).sum(axis=1) + self.intercept)


def _padded_blocks(points: Array) -> Array:
    padded = np.pad(points, ((0, -len(points) % _BLOCK_ROWS), (0, 0)))
    return padded.reshape(-1, _BLOCK_ROWS, points.shape[1])
