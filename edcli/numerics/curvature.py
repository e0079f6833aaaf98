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


class DenseCurvature:
    """The Hessian at one point, which later steps may reuse and correct (BFGS)."""

    def __init__(self, problem: Problem, loss: Loss) -> None:
        gram = problem.total(lambda piece: piece.block.gram(_row_curvatures(piece, loss)))
        self._factor = _factor_hessian(problem, gram)
        self._corrections: list[tuple[Array, Array]] = []

    def for_new_point(self) -> Self:
        return self

    def correct(self, step: Array, gradient_change: Array) -> None:
        if step @ gradient_change > 0:
            self._corrections.append((step, gradient_change))

    def direction(self, gradient: Array) -> Array:
        """The two-loop recursion of limited-memory BFGS, around the factor."""
        direction, shares = -gradient, []
        for step, change in reversed(self._corrections):
            shares.append(step @ direction / (step @ change))
            direction = direction - shares[-1] * change
        direction = cho_solve(self._factor, direction, check_finite=False)
        for (step, change), share in zip(self._corrections, reversed(shares), strict=True):
            direction = direction + (share - change @ direction / (step @ change)) * step
        return np.asarray(direction)


class SparseCurvature:
    """The Hessian at one point, as products with it. Sparse columns make it too large to form."""

    def __init__(self, problem: Problem, loss: Loss, dense_factor: _Factor | None = None) -> None:
        self._whole_problem, self._loss = problem, loss
        curvatures = [_row_curvatures(piece, loss) for piece in problem.pieces]
        curved = [np.flatnonzero(values) for values in curvatures]
        curved_rows = sum(map(len, curved))
        self._curvatures = dict(zip(problem.pieces, curvatures, strict=True))

        if dense_factor is None:
            stride = max(1, curved_rows // _PRECONDITIONER_ROWS)
            gram = problem.total(lambda piece: piece.block.gram(self._curvatures[piece], stride))
            dense_factor = _factor_hessian(problem, gram)
        self._dense_factor = dense_factor
        self._dense_width = len(dense_factor[0]) - 1
        self._dense_places = _dense_places(problem, self._dense_width)

        if 2 * curved_rows < problem.rows:  # The others add nothing to a product, so they need not be read.
            kept = np.concatenate([values[rows] for values, rows in zip(curvatures, curved, strict=True)])
            problem = problem.subset(curved)
            self._curvatures = dict(zip(problem.pieces, split_rows(kept, problem.piece_sizes), strict=True))
        self._problem = problem
        # Sparse cells are 0 or 1, so their column sums are the Hessian's diagonal.
        self._diagonal = problem.total(lambda piece: piece.block.weighted_sum(self._curvatures[piece])) + problem.ridge

    def for_new_point(self) -> "SparseCurvature":
        """The products must be those at the problem's present point, but the old preconditioner will do."""
        return SparseCurvature(self._whole_problem, self._loss, self._dense_factor)

    def direction(self, gradient: Array) -> Array:
        """Preconditioned conjugate gradients.

        SciPy's `cg` stops on the plain residual, which the largest columns rule. It would take other steps than
        these, and so end at other coefficients within the tolerance.
        """
        residual = -gradient
        solution, search = np.zeros_like(residual), self._precondition(residual)
        size = first_size = residual @ search
        for _ in range(_MOST_CG_STEPS):
            if size <= _CG_TOLERANCE * first_size:
                break
            product = self._times(search)
            step = size / (search @ product)
            solution += step * search
            residual = residual - step * product
            preconditioned = self._precondition(residual)
            last_size, size = size, residual @ preconditioned
            search = preconditioned + size / last_size * search
        return solution

    def _precondition(self, vector: Array) -> Array:
        result = np.empty_like(vector)
        sparse = slice(self._dense_width, -1)
        result[sparse] = vector[sparse] / self._diagonal[sparse]
        result[self._dense_places] = cho_solve(self._dense_factor, vector[self._dense_places], check_finite=False)
        return result

    def _times(self, vector: Array) -> Array:
        def piece_product(piece: Piece) -> Array:
            return piece.block.weighted_sum(self._curvatures[piece] * piece.block.scores(vector))

        problem = self._problem
        product = problem.total(piece_product)
        product += problem.ridge * vector
        if not self._diagonal[-1]:  # As in `_factor_hessian`.
            product[-1] = problem.penalty * vector[-1]
        product[-1] *= problem.has_intercept
        return product


Curvature = DenseCurvature | SparseCurvature


def curvature_at(problem: Problem, loss: Loss) -> Curvature:
    is_dense = problem.pieces[0].block.sparse is None
    return DenseCurvature(problem, loss) if is_dense else SparseCurvature(problem, loss)


def _row_curvatures(piece: Piece, loss: Loss) -> Array:
    return np.asarray(piece.target.weight * piece.derivatives(loss).curvature)


def _dense_places(problem: Problem, dense_width: int) -> Array:
    """Where the dense columns and the intercept lie among the coefficients."""
    return np.append(np.arange(dense_width), problem.width)


def _factor_hessian(problem: Problem, gram: Array) -> _Factor:
    """The Cholesky factor of a Gram matrix plus the penalty. `gram` is used up."""
    diagonal = np.diag_indices_from(gram)
    # With no row on a curved part of the loss, the intercept would have no curvature.
    gram[-1, -1] = gram[-1, -1] or problem.penalty
    gram[diagonal] += problem.ridge[_dense_places(problem, len(gram) - 1)]
    if not problem.has_intercept:
        gram[-1, :-1] = gram[:-1, -1] = 0
    jitter = 1e-13
    while True:
        try:
            factor: _Factor = cho_factor(gram, check_finite=False)
        except LinAlgError:
            # Rounding can make collinear columns look indefinite; a heavier diagonal mends that.
            gram[diagonal] *= 1 + jitter
            jitter *= 100
            if jitter > 1e6:
                raise
        else:
            return factor
