"""Solving with a Hessian, by a Cholesky factor: of the columns' products, or of the rows' where those are fewer."""

import numpy as np
from scipy.linalg import cho_solve

from edcli.numerics.arrays import Array, split_rows
from edcli.numerics.problem import Problem

_Factor = tuple[Array, bool]


class ColumnHessian:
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


class RowHessian:
    """That of all the coefficients, by Woodbury's identity. Its time and memory are linear in the columns.

    With A the curved rows times the roots r of their curvatures, it is [[λI + AᵀA, Aᵀr], [rᵀA, rᵀr]].
    """

    def __init__(self, problem: Problem, row_products: Array, curvatures: Array) -> None:
        self._problem, self._curved = problem, np.flatnonzero(curvatures)
        self._roots = np.sqrt(curvatures[self._curved])
        self._products = row_products[np.ix_(self._curved, self._curved)]
        self._is_held = np.empty(0, bool)
        self._factor: _Factor | None = None

    def solve(self, vector: Array, is_held: Array) -> Array:
        """`vector` is 0 where a coefficient is held. So is the result."""
        problem, roots, penalty = self._problem, self._roots, self._problem.penalty
        if not len(roots):  # As in `ColumnHessian`.
            return np.asarray(vector / penalty)
        if self._factor is None or not np.array_equal(is_held, self._is_held):
            self._factor, self._is_held = self._factored(is_held), is_held
        of_columns = np.append(vector[:-1], 0)
        scores = np.concatenate(problem.pieces.each(lambda piece: piece.block.scores(of_columns)))[self._curved]
        of_scores, of_roots = cho_solve(self._factor, np.column_stack([roots * scores, roots]), check_finite=False).T
        intercept = (vector[-1] - roots @ of_scores) / (penalty * roots @ of_roots) if problem.has_intercept else 0.0
        by_row = np.zeros(problem.rows)
        by_row[self._curved] = roots * (of_scores + penalty * intercept * of_roots)
        by_piece = split_rows(by_row, problem.pieces.sizes)
        sums = problem.pieces.each_with(lambda piece, weights: piece.block.weighted_sum(weights), by_piece)
        solution = (vector - sum(sums)) / penalty
        solution[is_held], solution[-1] = 0, intercept
        return np.asarray(solution)

    def _factored(self, is_held: Array) -> _Factor:
        """λI + AAᵀ, without the held columns."""
        products = self._products
        if is_held.any():
            places = np.flatnonzero(is_held)
            held = np.concatenate(self._problem.pieces.each(lambda piece: piece.block.dense()[:, places]))[self._curved]
            products = products - np.dot(held, held.T)
        matrix = products * np.outer(self._roots, self._roots)
        matrix[np.diag_indices_from(matrix)] += self._problem.penalty
        return _cholesky(matrix)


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
            lower = np.linalg.cholesky(matrix)  # SciPy's would hold the GIL, and so hold up a signal.
        except np.linalg.LinAlgError:
            # Rounding can make collinear columns look indefinite; a heavier diagonal mends that.
            matrix[np.diag_indices_from(matrix)] *= 1 + jitter
            jitter *= 100
            if jitter > 1e6:
                raise
        else:
            return lower.T, False
