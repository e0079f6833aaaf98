"""The kernel machine: the linear learner on Nyström features. With every row a landmark, it is exact."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import lapack, solve_triangular

from edcli.numerics.arrays import Array, at_most
from edcli.numerics.design import DesignBlock
from edcli.scoring.kernels import Kernel, KernelExpansion
from edcli.training.encoders import learn_encoder
from edcli.training.learners.learner import Learner, Task
from edcli.training.learners.linear import PENALTIES, Basis, LinearLearner

_POLYNOMIAL_DEGREE = 3
_MOST_LEVELS = 30
_LOOKED_AT_ROWS = 5_000
# Up to this many distinct rows are all landmarks. From more, only some are chosen.
_EXACT_ROWS = 1_000
_LANDMARKS = 400
_LARGEST_PENALTY = 0.3
# Widths as multiples of the root of the features' total variance. The usual one is scikit-learn's "scale".
_USUAL_REACH = 0.5**0.5
_REACHES = (1.4, _USUAL_REACH, 0.35)


@dataclass(frozen=True)
class KernelLearner(LinearLearner):
    tries_widths: bool
    reach: float = _USUAL_REACH

    def variants(self) -> list[Learner]:
        if self.settings.kernel_width or self.settings.kernel == "polynomial" or not self.tries_widths:
            return [self]
        return [replace(self, reach=reach) for reach in _REACHES]

    def penalties_to_try(self) -> tuple[float, ...]:
        return tuple(penalty for penalty in PENALTIES if penalty <= _LARGEST_PENALTY)

    def basis(self, task: Task) -> Basis:
        encoder = learn_encoder(task.store, task.sampling_weight, self.settings.transform, _MOST_LEVELS)
        rows = np.flatnonzero(task.sampling_weight)
        rows = at_most(_LOOKED_AT_ROWS, rows)
        points = encoder.dense_points(task.store.take(rows).matrix())
        variances = np.average(np.square(points - encoder.typical), axis=0, weights=task.sampling_weight[rows])
        kernel = self._kernel(variances.sum())
        landmarks, whitening = _whitened(kernel, self._landmarks(points, task.target.weight[rows]))

        def expand(matrix: Array) -> DesignBlock:
            similarities = kernel.between(encoder.dense_points(matrix), landmarks)
            return DesignBlock.of(np.dot(similarities, whitening).astype(np.float32))

        def function_of(coefficients: Array) -> KernelExpansion:
            return KernelExpansion(encoder, kernel, landmarks, whitening @ coefficients[:-1], float(coefficients[-1]))

        return Basis(expand, function_of)

    def _kernel(self, total_variance: float) -> Kernel:
        given_width, spread = self.settings.kernel_width, float(np.sqrt(total_variance or 1.0))
        if self.settings.kernel == "polynomial":
            return Kernel("polynomial", given_width or spread, _POLYNOMIAL_DEGREE)
        return Kernel("rbf", given_width or spread * self.reach)

    def _landmarks(self, points: Array, stake: Array) -> Array:
        """Spread out over the rows, and more of them where more is at stake."""
        distinct = np.unique(points, axis=0)
        if len(distinct) <= _EXACT_ROWS:
            return distinct
        from sklearn.cluster import kmeans_plusplus

        # Rounded, the weights are the same in any currency.
        weight = (1 + stake / (stake.mean() or 1)).astype(np.float32).astype(np.float64)
        seed = self.settings.seed
        _, chosen = kmeans_plusplus(points, _LANDMARKS, sample_weight=weight, random_state=seed, n_local_trials=1)
        return np.asarray(points[chosen])


def _whitened(kernel: Kernel, landmarks: Array) -> tuple[Array, Array]:
    """The landmarks that the others do not already span, and the matrix that makes their features orthonormal."""
    similarities = kernel.between(landmarks, landmarks)
    factor, pivots, rank, _ = lapack.dpstrf(similarities, tol=1e-9 * similarities.diagonal().min())
    kept = pivots[:rank] - 1  # LAPACK counts from 1.
    return landmarks[kept], solve_triangular(factor[:rank, :rank], np.eye(rank))
