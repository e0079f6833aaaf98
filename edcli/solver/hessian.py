"""Newton directions: by a Cholesky factor where the columns are dense or the rows few, else by conjugate gradients.

`is_active` is the mask of the coefficients that a sign constraint holds at 0. There, the vector that is solved for has
to be 0, and so is the result.
"""

from __future__ import annotations

import numpy as np

from edcli.arrays import Array, split_rows
from edcli.solver.design import Piece, Pieces, Problem
from edcli.solver.losses import Loss

_MOST_CG_STEPS = 200
_CG_TOLERANCE = 1e-2
# A preconditioner may be rough, so about this many of the rows with curvature will do for it.
_PRECONDITIONER_ROWS = 2_500


def hessian_at(problem: Problem, loss: Loss) -> Hessian:
    """Return the Hessian at the problem's current iterate, in the form that suits the problem."""
    can_be_factored = not problem.pieces.is_sparse or problem.row_products is not None
    return FactoredHessian(problem, loss) if can_be_factored else ImplicitHessian(problem, loss)


class FactoredHessian:
    """The Hessian at one iterate, which later steps may reuse with BFGS corrections."""

    def __init__(self, problem: Problem, loss: Loss) -> None:
        self._system: _ColumnSystem | _RowSystem
        if problem.row_products is None:
            gram = problem.pieces.total(lambda piece: piece.block.gram(_weighted_curvatures(piece, loss)))
            self._system = _ColumnSystem(problem, gram)
        else:
            curvatures = np.concatenate(problem.pieces.each(lambda piece: _weighted_curvatures(piece, loss)))
            self._system = _RowSystem(problem, problem.row_products, curvatures)
        self._is_active = np.zeros(problem.width + 1, bool)
        self._corrections: list[tuple[Array, Array]] = []

    def reused(self) -> FactoredHessian:
        return self

    def correct(self, step: Array, gradient_change: Array) -> None:
        """Add the BFGS correction for a step that was taken."""
        if step @ gradient_change > 0:
            self._corrections.append((step, np.where(self._is_active, 0.0, gradient_change)))

    def direction(self, gradient: Array, is_active: Array) -> Array:
        """Find the direction by the two-loop recursion of limited-memory BFGS, around the Cholesky factor."""
        if not np.array_equal(is_active, self._is_active):
            self._is_active, self._corrections = is_active, []
        direction, alphas = -gradient, []
        for step, change in reversed(self._corrections):
            alphas.append(step @ direction / (step @ change))
            direction = direction - alphas[-1] * change
        direction = self._system.solve(direction, is_active)
        for (step, change), alpha in zip(self._corrections, reversed(alphas), strict=True):
            direction = direction + (alpha - change @ direction / (step @ change)) * step
        return np.asarray(direction)


class ImplicitHessian:
    """The Hessian at one iterate, known only by its products with vectors. Sparse columns make it too large to form."""

    def __init__(self, problem: Problem, loss: Loss, preconditioner: _ColumnSystem | None = None) -> None:
        def store_curvatures(piece: Piece) -> float:
            piece.curvatures = _weighted_curvatures(piece, loss)
            return int(np.count_nonzero(piece.curvatures))

        pieces = problem.pieces
        curved_rows = int(pieces.total(store_curvatures))
        if preconditioner is None:
            stride = max(1, curved_rows // _PRECONDITIONER_ROWS)
            gram = pieces.total(lambda piece: piece.block.gram(piece.curvatures, stride))
            preconditioner = _ColumnSystem(problem, gram)
        if pieces.are_local and 2 * curved_rows < problem.rows:
            pieces = _rows_with_curvature(pieces)
        self._problem, self._loss, self._pieces, self._preconditioner = problem, loss, pieces, preconditioner
        # Sparse cells are 0 or 1, so their column sums are the Hessian's diagonal.
        self._diagonal = pieces.total(lambda piece: piece.block.weighted_sum(piece.curvatures)) + problem.ridge

    def reused(self) -> ImplicitHessian:
        """Return the Hessian at the problem's new iterate, for which the old preconditioner will do."""
        return ImplicitHessian(self._problem, self._loss, self._preconditioner)

    def direction(self, gradient: Array, is_active: Array) -> Array:
        """Find the direction by preconditioned conjugate gradients.

        SciPy's `cg` stops on the plain residual, which the largest columns dominate. It would take other steps than
        these, and so end at other coefficients within the tolerance.
        """
        residual = -gradient
        solution, search = np.zeros_like(residual), self._precondition(residual, is_active)
        size = first_size = residual @ search
        for _ in range(_MOST_CG_STEPS):
            if size <= _CG_TOLERANCE * first_size:
                break
            product = np.where(is_active, 0.0, self._times(search))
            step = size / (search @ product)
            solution += step * search
            residual = residual - step * product
            preconditioned = self._precondition(residual, is_active)
            last_size, size = size, residual @ preconditioned
            search = preconditioned + size / last_size * search
        return solution

    def _precondition(self, vector: Array, is_active: Array) -> Array:
        """Solve with the dense columns' block of the Hessian, and with only the diagonal for the sparse columns."""
        result, dense = np.empty_like(vector), self._preconditioner.indices
        sparse = slice(len(dense) - 1, -1)
        result[sparse] = vector[sparse] / self._diagonal[sparse]
        result[dense] = self._preconditioner.solve(vector[dense], is_active)
        return result

    def _times(self, vector: Array) -> Array:
        problem, pieces = self._problem, self._pieces
        product = pieces.total(lambda piece: piece.block.weighted_sum(piece.curvatures * piece.block.scores(vector)))
        product += problem.ridge * vector
        if not self._diagonal[-1]:  # As in `_ColumnSystem`.
            product[-1] = problem.penalty * vector[-1]
        product[-1] *= problem.has_intercept
        return product


Hessian = FactoredHessian | ImplicitHessian


def _weighted_curvatures(piece: Piece, loss: Loss) -> Array:
    return np.asarray(piece.target.weight * piece.derivatives(loss).curvature)


def _rows_with_curvature(pieces: Pieces) -> Pieces:
    """Copy out the rows that have curvature. The others add nothing to a product, so they need not be read."""
    rows = pieces.each(lambda piece: np.flatnonzero(piece.curvatures))
    curvatures = np.concatenate(pieces.each_with(lambda piece, indices: piece.curvatures[indices], rows))
    subset = pieces.subset(rows, 1.0)
    for piece, piece_curvatures in zip(subset.pieces, split_rows(curvatures, subset.sizes), strict=True):
        piece.curvatures = piece_curvatures
    return subset


# Linear systems in the Hessian. Each is factored again whenever the active set changes.


class _ColumnSystem:
    """The Hessian of the dense columns and the intercept, made in place from their Gram matrix."""

    def __init__(self, problem: Problem, gram: Array) -> None:
        self.indices = np.append(np.arange(len(gram) - 1), problem.width)  # Among all the coefficients.
        # With no row on a curved part of the loss, the intercept would have no curvature.
        gram[-1, -1] = gram[-1, -1] or problem.penalty
        gram[np.diag_indices_from(gram)] += problem.ridge[self.indices]
        if not problem.has_intercept:
            gram[-1, :-1] = gram[:-1, -1] = 0
        self._matrix = gram
        self._factor = self._is_active = np.empty(0)

    def solve(self, vector: Array, is_active: Array) -> Array:
        """Solve for a vector that has only the entries at `indices`, as the result does."""
        if not np.array_equal(is_active, self._is_active):
            self._factor, self._is_active = self._factored(is_active[self.indices]), is_active
        return _solve_factored(self._factor, vector)

    def _factored(self, is_active: Array) -> Array:
        """Factor the matrix, with only the diagonal left in the active rows and columns."""
        if not is_active.any():
            return _cholesky(self._matrix)
        is_kept = np.outer(~is_active, ~is_active) | np.eye(len(is_active), dtype=bool)
        return _cholesky(np.where(is_kept, self._matrix, 0.0))


class _RowSystem:
    """The whole Hessian, solved by Woodbury's identity in time and memory that are linear in the columns.

    With A the rows that have curvature, times the roots r of their curvatures, it is [[λI + AᵀA, Aᵀr], [rᵀA, rᵀr]].
    """

    def __init__(self, problem: Problem, row_products: Array, curvatures: Array) -> None:
        self._problem, self._curved = problem, np.flatnonzero(curvatures)
        self._roots = np.sqrt(curvatures[self._curved])
        self._products = row_products[np.ix_(self._curved, self._curved)]
        self._factor = self._is_active = np.empty(0)

    def solve(self, vector: Array, is_active: Array) -> Array:
        problem, roots, penalty = self._problem, self._roots, self._problem.penalty
        if not len(roots):  # As in `_ColumnSystem`.
            return np.asarray(vector / penalty)
        if not np.array_equal(is_active, self._is_active):
            self._factor, self._is_active = self._factored(is_active), is_active
        without_intercept = np.append(vector[:-1], 0)
        scores = np.concatenate(problem.pieces.each(lambda piece: piece.block.scores(without_intercept)))[self._curved]
        of_scores, of_roots = _solve_factored(self._factor, np.column_stack([roots * scores, roots])).T
        intercept = (vector[-1] - roots @ of_scores) / (penalty * roots @ of_roots) if problem.has_intercept else 0.0
        by_row = np.zeros(problem.rows)
        by_row[self._curved] = roots * (of_scores + penalty * intercept * of_roots)
        by_piece = split_rows(by_row, problem.pieces.sizes)
        sums = problem.pieces.each_with(lambda piece, weights: piece.block.weighted_sum(weights), by_piece)
        solution = (vector - sum(sums)) / penalty
        solution[is_active], solution[-1] = 0, intercept
        return np.asarray(solution)

    def _factored(self, is_active: Array) -> Array:
        """Factor λI + AAᵀ, with the active columns left out of A."""
        products, pieces = self._products, self._problem.pieces
        if is_active.any():
            indices = np.flatnonzero(is_active)
            columns = np.concatenate(pieces.each(lambda piece: piece.block.dense()[:, indices]))[self._curved]
            products = products - np.dot(columns, columns.T)
        matrix = products * np.outer(self._roots, self._roots)
        matrix[np.diag_indices_from(matrix)] += self._problem.penalty
        return _cholesky(matrix)


def _cholesky(matrix: Array) -> Array:
    """Return the upper Cholesky factor. The matrix may be changed."""
    jitter = 1e-13
    while True:
        try:
            return np.linalg.cholesky(matrix).T  # SciPy's would hold the GIL, and so hold up a signal.
        except np.linalg.LinAlgError:
            # Rounding can make collinear columns look indefinite; a heavier diagonal mends that.
            matrix[np.diag_indices_from(matrix)] *= 1 + jitter
            jitter *= 100
            if jitter > 1e6:
                raise


def _solve_factored(upper: Array, right_side: Array) -> Array:
    from scipy.linalg import cho_solve  # Scoring loads this module with the models, and must not wait for SciPy.

    return np.asarray(cho_solve((upper, False), right_side, check_finite=False))
