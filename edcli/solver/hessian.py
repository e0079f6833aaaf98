"""Solving with a Hessian, by a Cholesky factor: of the columns' products, or of the rows' where those are fewer."""

from typing import Self

import numpy as np

from edcli.arrays import Array, split_rows
from edcli.solver.design import Piece, Problem
from edcli.solver.losses import Loss

_Factor = tuple[Array, bool]


class ColumnHessian:
    """That of the dense columns and the intercept. It is factored again whenever other coefficients are held."""

    def __init__(self, problem: Problem, gram: Array) -> None:
        """`gram` is used up."""
        self.indices = np.append(np.arange(len(gram) - 1), problem.width)  # Among all the coefficients.
        # With no row on a curved part of the loss, the intercept would have no curvature.
        gram[-1, -1] = gram[-1, -1] or problem.penalty
        gram[np.diag_indices_from(gram)] += problem.ridge[self.indices]
        if not problem.has_intercept:
            gram[-1, :-1] = gram[:-1, -1] = 0
        self._matrix = gram
        self._is_held = np.empty(0, bool)
        self._factor: _Factor | None = None

    def solve(self, vector: Array, is_held: Array) -> Array:
        """`vector` is at `indices`, and 0 where a coefficient is held. So is the result."""
        if self._factor is None or not np.array_equal(is_held, self._is_held):
            self._factor, self._is_held = _cholesky(_uncoupled(self._matrix, is_held[self.indices])), is_held
        return _solve_factored(self._factor, vector)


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
        of_scores, of_roots = _solve_factored(self._factor, np.column_stack([roots * scores, roots])).T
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
            indices = np.flatnonzero(is_held)
            held = np.concatenate(self._problem.pieces.each(lambda piece: piece.block.dense()[:, indices]))[
                self._curved
            ]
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


def _solve_factored(factor: _Factor, right_side: Array) -> Array:
    from scipy.linalg import cho_solve  # Scoring loads this module with the models, and must not wait for SciPy.

    return np.asarray(cho_solve(factor, right_side, check_finite=False))


# Newton directions: by a Cholesky factor where the columns are dense or the rows few, else by conjugate gradients.


_MOST_CG_STEPS = 200
_CG_TOLERANCE = 1e-2
# A preconditioner may be rough, so about this many of the curved rows will do for it.
_PRECONDITIONER_ROWS = 2_500


class DenseCurvature:
    """The Hessian at one point, which later steps may reuse and correct (BFGS)."""

    def __init__(self, problem: Problem, loss: Loss) -> None:
        self._hessian: ColumnHessian | RowHessian
        if problem.row_products is None:
            gram = problem.pieces.total(lambda piece: piece.block.gram(_row_curvatures(piece, loss)))
            self._hessian = ColumnHessian(problem, gram)
        else:
            curvatures = np.concatenate(problem.pieces.each(lambda piece: _row_curvatures(piece, loss)))
            self._hessian = RowHessian(problem, problem.row_products, curvatures)
        self._is_held = np.zeros(problem.width + 1, bool)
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

    def __init__(self, problem: Problem, loss: Loss, dense_hessian: ColumnHessian | None = None) -> None:
        self._whole_problem, self._loss = problem, loss

        def note_curvatures(piece: Piece) -> float:
            piece.curvatures = _row_curvatures(piece, loss)
            return int(np.count_nonzero(piece.curvatures))

        curved_rows = int(problem.pieces.total(note_curvatures))
        if dense_hessian is None:
            stride = max(1, curved_rows // _PRECONDITIONER_ROWS)
            dense_hessian = ColumnHessian(
                problem, problem.pieces.total(lambda piece: piece.block.gram(piece.curvatures, stride))
            )
        self._dense_hessian = dense_hessian
        self._problem = (
            _on_curved_rows(problem) if problem.pieces.are_local and 2 * curved_rows < problem.rows else problem
        )
        # Sparse cells are 0 or 1, so their column sums are the Hessian's diagonal.
        self._diagonal = (
            self._problem.pieces.total(lambda piece: piece.block.weighted_sum(piece.curvatures)) + problem.ridge
        )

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
        result, dense = np.empty_like(vector), self._dense_hessian.indices
        sparse = slice(len(dense) - 1, -1)
        result[sparse] = vector[sparse] / self._diagonal[sparse]
        result[dense] = self._dense_hessian.solve(vector[dense], is_held)
        return result

    def _times(self, vector: Array) -> Array:
        def piece_product(piece: Piece) -> Array:
            return piece.block.weighted_sum(piece.curvatures * piece.block.scores(vector))

        problem = self._problem
        product = problem.pieces.total(piece_product)
        product += problem.ridge * vector
        if not self._diagonal[-1]:  # As in `ColumnHessian`.
            product[-1] = problem.penalty * vector[-1]
        product[-1] *= problem.has_intercept
        return product


Curvature = DenseCurvature | SparseCurvature


def curvature_at(problem: Problem, loss: Loss) -> Curvature:
    can_be_factored = not problem.pieces.is_sparse or problem.row_products is not None
    return DenseCurvature(problem, loss) if can_be_factored else SparseCurvature(problem, loss)


def _row_curvatures(piece: Piece, loss: Loss) -> Array:
    return np.asarray(piece.target.weight * piece.derivatives(loss).curvature)


def _on_curved_rows(problem: Problem) -> Problem:
    """The others add nothing to a product, so they need not be read."""

    def take_curvatures(piece: Piece, curvatures: Array) -> None:
        piece.curvatures = curvatures

    curved = problem.pieces.each(lambda piece: np.flatnonzero(piece.curvatures))
    curvatures = np.concatenate(problem.pieces.each_with(lambda piece, rows: piece.curvatures[rows], curved))
    subset = problem.subset(curved)
    subset.pieces.each_with(take_curvatures, split_rows(curvatures, subset.pieces.sizes))
    return subset
