"""Newton directions: by a Cholesky factor where all columns are dense, and by conjugate gradients where not."""

from typing import Self

import numpy as np
from scipy.linalg import LinAlgError, cho_factor, cho_solve

from edcli.numerics.arrays import Array, split_rows
from edcli.numerics.losses import Loss
from edcli.numerics.piece import Piece
from edcli.numerics.problem import Problem

_MOST_CG_STEPS = 200
_CG_TOLERANCE = 1e-2
# A preconditioner may be rough, so about this many of the curved rows will do for it.
_PRECONDITIONER_ROWS = 2_500

_Factor = tuple[Array, bool]


class _DenseHessian:
    """That of the dense columns and the intercept. It is factored again whenever other coefficients are held."""

    def __init__(self, problem: Problem, gram: Array) -> None:
        """`gram` is used up."""
        self.places = np.append(np.arange(len(gram) - 1), problem.width)  # Among all the coefficients.
        # With no row on a curved part of the loss, the intercept would have no curvature.
        gram[-1, -1] = gram[-1, -1] or problem.penalty
        gram[np.diag_indices_from(gram)] += problem.ridge[self.places]
        if not problem.has_intercept:
            gram[-1, :-1] = gram[:-1, -1] = 0
        self._matrix = gram
        self._is_held = np.empty(0, bool)
        self._factor: _Factor | None = None

    def solve(self, vector: Array, is_held: Array) -> Array:
        """`vector` is at `places`, and 0 where a coefficient is held. So is the result."""
        if self._factor is None or not np.array_equal(is_held, self._is_held):
            self._factor, self._is_held = _cholesky(_uncoupled(self._matrix, is_held[self.places])), is_held
        return np.asarray(cho_solve(self._factor, vector, check_finite=False))


class DenseCurvature:
    """The Hessian at one point, which later steps may reuse and correct (BFGS)."""

    def __init__(self, problem: Problem, loss: Loss) -> None:
        gram = problem.total(lambda piece: piece.block.gram(_row_curvatures(piece, loss)))
        self._hessian, self._is_held = _DenseHessian(problem, gram), np.zeros(len(gram), bool)
        self._corrections: list[tuple[Array, Array]] = []

    def for_new_point(self) -> Self:
        return self

    def correct(self, step: Array, gradient_change: Array) -> None:
        if step @ gradient_change > 0:
            self._corrections.append((step, np.where(self._is_held, 0.0, gradient_change)))

    def direction(self, gradient: Array, is_held: Array) -> Array:
        """The two-loop recursion of limited-memory BFGS, around the factor."""
        if not np.array_equal(is_held, self._is_held):
            self._is_held, self._corrections = is_held, []
        direction, shares = -gradient, []
        for step, change in reversed(self._corrections):
            shares.append(step @ direction / (step @ change))
            direction = direction - shares[-1] * change
        direction = self._hessian.solve(direction, is_held)
        for (step, change), share in zip(self._corrections, reversed(shares), strict=True):
            direction = direction + (share - change @ direction / (step @ change)) * step
        return np.asarray(direction)


class SparseCurvature:
    """The Hessian at one point, as products with it. Sparse columns make it too large to form."""

    def __init__(self, problem: Problem, loss: Loss, dense_hessian: _DenseHessian | None = None) -> None:
        self._whole_problem, self._loss = problem, loss
        curvatures = [_row_curvatures(piece, loss) for piece in problem.pieces]
        curved = [np.flatnonzero(values) for values in curvatures]
        curved_rows = sum(map(len, curved))
        self._curvatures = dict(zip(problem.pieces, curvatures, strict=True))

        if dense_hessian is None:
            stride = max(1, curved_rows // _PRECONDITIONER_ROWS)
            gram = problem.total(lambda piece: piece.block.gram(self._curvatures[piece], stride))
            dense_hessian = _DenseHessian(problem, gram)
        self._dense_hessian = dense_hessian

        if 2 * curved_rows < problem.rows:  # The others add nothing to a product, so they need not be read.
            kept = np.concatenate([values[rows] for values, rows in zip(curvatures, curved, strict=True)])
            problem = problem.subset(curved)
            self._curvatures = dict(zip(problem.pieces, split_rows(kept, problem.piece_sizes), strict=True))
        self._problem = problem
        # Sparse cells are 0 or 1, so their column sums are the Hessian's diagonal.
        self._diagonal = problem.total(lambda piece: piece.block.weighted_sum(self._curvatures[piece])) + problem.ridge

    def for_new_point(self) -> "SparseCurvature":
        """The products must be those at the problem's present point, but the old preconditioner will do."""
        return SparseCurvature(self._whole_problem, self._loss, self._dense_hessian)

    def direction(self, gradient: Array, is_held: Array) -> Array:
        """Preconditioned conjugate gradients.

        SciPy's `cg` stops on the plain residual, which the largest columns rule. It would take other steps than
        these, and so end at other coefficients within the tolerance.
        """
        residual = -gradient
        solution, search = np.zeros_like(residual), self._precondition(residual, is_held)
        size = first_size = residual @ search
        for _ in range(_MOST_CG_STEPS):
            if size <= _CG_TOLERANCE * first_size:
                break
            product = np.where(is_held, 0.0, self._times(search))
            step = size / (search @ product)
            solution += step * search
            residual = residual - step * product
            preconditioned = self._precondition(residual, is_held)
            last_size, size = size, residual @ preconditioned
            search = preconditioned + size / last_size * search
        return solution

    def _precondition(self, vector: Array, is_held: Array) -> Array:
        result, dense = np.empty_like(vector), self._dense_hessian.places
        sparse = slice(len(dense) - 1, -1)
        result[sparse] = vector[sparse] / self._diagonal[sparse]
        result[dense] = self._dense_hessian.solve(vector[dense], is_held)
        return result

    def _times(self, vector: Array) -> Array:
        def piece_product(piece: Piece) -> Array:
            return piece.block.weighted_sum(self._curvatures[piece] * piece.block.scores(vector))

        problem = self._problem
        product = problem.total(piece_product)
        product += problem.ridge * vector
        if not self._diagonal[-1]:  # As in `_DenseHessian`.
            product[-1] = problem.penalty * vector[-1]
        product[-1] *= problem.has_intercept
        return product


Curvature = DenseCurvature | SparseCurvature


def curvature_at(problem: Problem, loss: Loss) -> Curvature:
    is_dense = problem.pieces[0].block.sparse is None
    return DenseCurvature(problem, loss) if is_dense else SparseCurvature(problem, loss)


def _row_curvatures(piece: Piece, loss: Loss) -> Array:
    return np.asarray(piece.target.weight * piece.derivatives(loss).curvature)


def _uncoupled(matrix: Array, is_held: Array) -> Array:
    """With only the diagonal left in the held rows and columns."""
    if not is_held.any():
        return matrix
    is_kept = np.outer(~is_held, ~is_held) | np.eye(len(matrix), dtype=bool)
    return np.where(is_kept, matrix, 0.0)


def _cholesky(matrix: Array) -> _Factor:
    jitter = 1e-13
    while True:
        try:
            factor: _Factor = cho_factor(matrix, check_finite=False)
        except LinAlgError:
            # Rounding can make collinear columns look indefinite; a heavier diagonal mends that.
            matrix[np.diag_indices_from(matrix)] *= 1 + jitter
            jitter *= 100
            if jitter > 1e6:
                raise
        else:
            return factor
