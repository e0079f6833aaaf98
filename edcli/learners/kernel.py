"""The kernel machine: the linear learner on Nyström features. With every row a landmark, it is exact."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import lapack, solve_triangular

from edcli.choices import KernelName
from edcli.data.encoding import learn_encoder
from edcli.data.examples import spread_out
from edcli.learners.functions import Kernel, dense_points, kernel_matrix
from edcli.learners.learner import Learner, Task
from edcli.learners.linear import PENALTIES, Basis, LinearLearner
from edcli.numerics.arrays import Array

EXACT_ROWS = 1_000
LANDMARKS = 400
_LEVELS = 30
# Widths as multiples of the root of the features' total variance. The middle one is scikit-learn's "scale".
_REACHES = (0.35, 0.5**0.5, 1.4)


@dataclass(frozen=True)
class KernelLearner(LinearLearner):
    kernel: KernelName
    width: float | None
    seed: int
    thorough: bool = True
    reach: float = _REACHES[1]

    def variants(self) -> list[Learner]:
        if self.width or self.kernel == "polynomial" or not self.thorough:
            return [self]
        return [replace(self, reach=reach) for reach in reversed(_REACHES)]

    def penalties(self) -> tuple[float, ...]:
        return PENALTIES[3:] if self.penalty is None else (self.penalty,)

    def basis(self, task: Task) -> Basis:
        encoder = learn_encoder(task.rows, task.copies, self.transform, _LEVELS)
        places = np.flatnonzero(task.copies)
        places = places[spread_out(len(places), 5_000)]
        points = dense_points(encoder, task.rows.take(places).matrix())
        variance = np.average(np.square(points - encoder.typical), axis=0, weights=task.copies[places]).sum()
        width = self.width or float(np.sqrt(variance or 1.0) * (self.reach if self.kernel == "rbf" else 1))
        landmarks = np.unique(points, axis=0)
        if len(landmarks) > EXACT_ROWS:
            landmarks = self._landmarks(points, task.target.weight[places])
        # Pivoting drops the landmarks that the others already span.
        near = kernel_matrix(self.kernel, width, landmarks, landmarks)
        factor, order, rank, _ = lapack.dpstrf(near, tol=1e-9 * near.diagonal().min())
        landmarks = landmarks[order[:rank] - 1]
        whitening = solve_triangular(factor[:rank, :rank], np.eye(rank))

        def expand(matrix: Array) -> tuple[Array, None]:
            near = kernel_matrix(self.kernel, width, dense_points(encoder, matrix), landmarks)
            return np.dot(near, whitening).astype(np.float32), None

        return Basis(expand, lambda w: Kernel(encoder, self.kernel, width, landmarks, whitening @ w[:-1], float(w[-1])))

    def _landmarks(self, points: Array, stake: Array) -> Array:
        """Spread out over the rows, and more of them where more is at stake."""
        from sklearn.cluster import kmeans_plusplus

        weight = (1 + stake / (stake.mean() or 1)).astype(np.float32).astype(np.float64)
        chosen = kmeans_plusplus(points, LANDMARKS, sample_weight=weight, random_state=self.seed, n_local_trials=1)
        return np.asarray(points[chosen[1]])
