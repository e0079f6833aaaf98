"""Newton directions: by a Cholesky factor where the columns are dense or the rows few, else by conjugate gradients."""

from typing import Self

import numpy as np

from edcli.numerics.arrays import Array, split_rows
from edcli.numerics.hessians import ColumnHessian, RowHessian
from edcli.numerics.losses import Loss
from edcli.numerics.piece import Piece
from edcli.numerics.problem import Problem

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
        result, dense = np.empty_like(vector), self._dense_hessian.places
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
