"""The kernel machine: a weighted sum of a row's similarities to some landmarks, which are encoded training rows.

Its learner is the linear one on Nyström features. With every row a landmark, that is exact.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, NamedTuple

import numpy as np
from msgspec import Meta, field

from edcli.arrays import Array, subsample
from edcli.errors import UsageError
from edcli.features.encoder import Encoder, learn_encoder
from edcli.features.kinds import Feature
from edcli.models.base import Function, Learner, Level, Settings, Task, check_coefficients
from edcli.models.linear import PENALTIES, Basis, LinearLearner
from edcli.models.scores import Contributions
from edcli.options import KernelName
from edcli.solver.design import DesignBlock
from edcli.sql import Query, Sql
from edcli.stored import Floats, FloatTable, Positive, require
from edcli.text import mention

# BLAS rounds by the shape of its input, so it always gets this many rows.
_BLOCK_ROWS = 128

_POLYNOMIAL_DEGREE = 3
_MOST_LEVELS = 30
_LARGEST_PENALTY = 0.3
# The width and the landmarks come from a sample of so many rows.
_SAMPLE_ROWS = 5_000
# Up to this many distinct rows are all landmarks. From more, only some are chosen.
_EXACT_ROWS = 1_000
_LANDMARKS = 400
# Widths as multiples of the root of the features' total variance. The usual one is scikit-learn's "scale".
_USUAL_RELATIVE_WIDTH = 0.5**0.5
_RELATIVE_WIDTHS = (1.4, _USUAL_RELATIVE_WIDTH, 0.35)


class _Kernel(NamedTuple):
    """The kernel exp(−d²/2σ²) or (1 + x·z/σ²)^degree, where σ is the width."""

    name: KernelName
    width: float
    degree: int | None = None  # Only the polynomial kernel has one.

    def similarities(self, points: Array, landmarks: Array) -> Array:
        """Go from shapes (rows, encoded columns) and (landmarks, encoded columns) to (rows, landmarks)."""
        return self.from_sums(self.sums(points, landmarks))

    def sums(self, points: Array, landmarks: Array, rows: int | None = None) -> Array:
        """Work out, for the first `rows`, the part of `similarities` that is a sum: x·z/σ², or −d²/2σ²."""
        points, landmarks = points / self.width, landmarks / self.width
        sums: Array = np.dot(points, landmarks.T)[:rows]
        if self.degree is None:
            sums -= np.square(points[:rows]).sum(axis=1)[:, None] / 2
            sums -= np.square(landmarks).sum(axis=1) / 2
        return sums

    def from_sums(self, sums: Array) -> Array:
        if self.degree is None:
            return np.asarray(np.exp(sums.clip(-700, 0)))
        return np.asarray((sums.clip(-1e10, 1e10) + 1) ** self.degree)


class KernelExpansion(Function, frozen=True, tag="kernel"):
    """An intercept plus a coefficient times the kernel at each landmark."""

    encoder: Encoder
    kernel_name: KernelName = field(name="kernel")
    width: Positive
    degree: Annotated[int, Meta(ge=1, le=10)] | None
    landmarks: FloatTable  # (landmarks, encoded columns)
    coefficients: Floats  # (landmarks,)
    intercept: float
    level_shifts: Floats  # (encoded columns,): what a category's slot adds besides. It is 0 but for unknown levels.

    @cached_property
    def kernel(self) -> _Kernel:
        return _Kernel(self.kernel_name, self.width, self.degree)

    def score(self, matrix: Array) -> Array:
        points = self.encoder.dense_points(matrix)
        blocks = zip(_padded_blocks(points), range(len(points), 0, -_BLOCK_ROWS), strict=True)
        scores = [self._score_from_sums(self.kernel.sums(block, self.landmarks, rows)) for block, rows in blocks]
        shifts = (shift for _, shift in self.encoder.category_terms(self.level_shifts, matrix))
        return np.asarray(sum(shifts, np.concatenate([[], *scores])))

    def contributions(self, matrix: Array) -> Contributions:
        """Go from the typical row to each row one feature at a time, in both orders, and average the steps."""
        points, typical = self.encoder.dense_points(matrix), self.encoder.typical[None]
        typical_sums = self.kernel.sums(typical, self.landmarks)
        base = float(self._score_from_sums(typical_sums)[0])
        features = range(len(matrix))
        columns_by_feature = [np.flatnonzero(self.encoder.source_features == feature) for feature in features]

        def mean_steps(block: Array) -> Array:
            steps = np.zeros((len(matrix), len(block)))
            for order in (features, reversed(features)):
                sums, last_score = typical_sums, np.full(len(block), base)
                for feature in order:
                    columns = columns_by_feature[feature]
                    landmarks = self.landmarks[:, columns]
                    sums = sums - self.kernel.sums(typical[:, columns], landmarks)
                    sums = sums + self.kernel.sums(block[:, columns], landmarks)
                    score = self._score_from_sums(sums)
                    steps[feature] += (score - last_score) / 2
                    last_score = score
            return steps

        by_feature = np.hstack([np.empty((len(matrix), 0)), *map(mean_steps, _padded_blocks(points))])[:, : len(points)]
        for feature, shift in self.encoder.category_terms(self.level_shifts, matrix):
            by_feature[feature] += shift
        return Contributions(base, by_feature)

    def listed_codes(self) -> dict[int, Array]:
        return self.encoder.listed_codes()

    def shifted(self, shifts: Mapping[Level, float]) -> KernelExpansion:
        return self.replace(level_shifts=self.encoder.shifted(self.level_shifts, shifts.items()))

    def _score_from_sums(self, sums: Array) -> Array:
        return np.asarray((self.kernel.from_sums(sums) * self.coefficients).sum(axis=1) + self.intercept)

    def sql(self, query: Query) -> Sql:
        raise UsageError(
            "--sql: this model has a kernel machine, which holds training rows and has no form in SQL. Fit it again "
            f"with {mention('--learner', 'linear')}, boost or scorecard."
        )

    def check(self, features: Sequence[Feature]) -> None:
        self.encoder.check(features)
        check_coefficients(self.coefficients, self.landmarks, self.level_shifts)
        require((self.degree is not None) == (self.kernel_name == "polynomial"), "a kernel has the wrong degree")
        shape = len(self.coefficients), len(self.encoder.typical)
        require(
            self.landmarks.shape == shape and len(self.level_shifts) == shape[1],
            "the landmarks do not match the encoding",
        )


def _padded_blocks(points: Array) -> Array:
    """Cut the rows into blocks of equal size, and fill up the last with zeros."""
    padded = np.pad(points, ((0, -len(points) % _BLOCK_ROWS), (0, 0)))
    return padded.reshape(-1, _BLOCK_ROWS, points.shape[1])


@dataclass(frozen=True)
class KernelLearner(LinearLearner):
    """The linear learner on a basis of whitened similarities to the landmarks."""

    tries_widths: bool
    relative_width: float = _USUAL_RELATIVE_WIDTH

    name = "kernel"
    words = "a kernel machine"
    function_type = KernelExpansion
    takes_kernel = True
    can_be_monotone = False
    needs_validation = True
    can_be_distributed = False
    is_slow = True
    longest_side_to_compete = 1_000

    @classmethod
    def create(cls, settings: Settings, is_alone: bool) -> Learner:
        return cls(settings, tries_widths=is_alone)

    @classmethod
    def is_worth_trying(cls, method: str, rows: int, likely_method: str) -> bool:
        return method == likely_method

    def variants(self) -> list[Learner]:
        if self.settings.kernel_width or self.settings.kernel == "polynomial" or not self.tries_widths:
            return [self]
        return [replace(self, relative_width=width) for width in _RELATIVE_WIDTHS]

    def penalties_to_try(self) -> tuple[float, ...]:
        return tuple(penalty for penalty in PENALTIES if penalty <= _LARGEST_PENALTY)

    def basis(self, task: Task) -> Basis:
        encoder = learn_encoder(task.store, task.sampling_weight, self.settings.transform, _MOST_LEVELS)
        rows = subsample(_SAMPLE_ROWS, np.flatnonzero(task.sampling_weight))
        points = encoder.dense_points(task.store.take(rows).matrix())
        variances = np.average(np.square(points - encoder.typical), axis=0, weights=task.sampling_weight[rows])
        kernel = self._kernel(variances.sum())
        landmarks, whitening = _whitened(kernel, self._landmarks(points, task.target.weight[rows]))

        def expand(matrix: Array) -> DesignBlock:
            similarities = kernel.similarities(encoder.dense_points(matrix), landmarks)
            return DesignBlock.of(np.dot(similarities, whitening).astype(np.float32))

        def make_function(coefficients: Array) -> KernelExpansion:
            intercept, no_shifts = float(coefficients[-1]), np.zeros(len(encoder.typical))
            return KernelExpansion(encoder, *kernel, landmarks, whitening @ coefficients[:-1], intercept, no_shifts)

        return Basis(expand, make_function)

    def _kernel(self, total_variance: float) -> _Kernel:
        given_width, spread = self.settings.kernel_width, float(np.sqrt(total_variance or 1.0))
        if self.settings.kernel == "polynomial":
            return _Kernel("polynomial", given_width or spread, _POLYNOMIAL_DEGREE)
        return _Kernel("rbf", given_width or spread * self.relative_width)

    def _landmarks(self, points: Array, stake: Array) -> Array:
        """Choose landmarks that are spread out over the rows, with more of them where more is at stake."""
        distinct = np.unique(points, axis=0)
        if len(distinct) <= _EXACT_ROWS:
            return distinct
        from sklearn.cluster import kmeans_plusplus

        # Rounded, the weights are the same in any currency.
        weight = (1 + stake / (stake.mean() or 1)).astype(np.float32).astype(np.float64)
        seed = self.settings.seed
        _, chosen = kmeans_plusplus(points, _LANDMARKS, sample_weight=weight, random_state=seed, n_local_trials=1)
        return np.asarray(points[chosen])


def _whitened(kernel: _Kernel, landmarks: Array) -> tuple[Array, Array]:
    """Return the landmarks that the others do not span, and the matrix that makes their features orthonormal."""
    from scipy.linalg import lapack, solve_triangular

    similarities = kernel.similarities(landmarks, landmarks)
    factor, pivots, rank, _ = lapack.dpstrf(similarities, tol=1e-9 * similarities.diagonal().min())
    kept = pivots[:rank] - 1  # LAPACK counts from 1.
    return landmarks[kept], solve_triangular(factor[:rank, :rank], np.eye(rank))
