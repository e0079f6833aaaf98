"""Newton directions: a Cholesky factor for the dense columns, conjugate gradients when there are sparse ones."""

import numpy as np
from scipy.linalg import LinAlgError, cho_factor, cho_solve

from edcli.numerics.arrays import Array
from edcli.numerics.losses import Loss
from edcli.numerics.problem import Piece, Problem

_CG_STEPS, _ROUGH_ROWS = 200, 2_500


class Curvature:
    """The Hessian at one point, which later steps may reuse and correct (BFGS)."""

    def __init__(self, problem: Problem, loss: Loss) -> None:
        self._problem, self._loss = problem, loss
        self._pairs: list[tuple[Array, Array]] = []
        self.exact = problem.pieces[0].block.sparse is None
        # A preconditioner may be rough, so some of the curved rows will do for it.
        curved = 0 if self.exact else sum(np.count_nonzero(self._weights(piece)) for piece in problem.pieces)
        every = max(1, int(curved) // _ROUGH_ROWS)
        gram = problem.total(lambda piece: piece.block.gram(self._weights(piece), every))
        self._dense = np.append(np.arange(len(gram) - 1), problem.width)
        # With no row on a curved part of the loss, the intercept has no curvature of its own.
        gram[-1, -1] = gram[-1, -1] or problem.penalty
        gram[np.diag_indices_from(gram)] += problem.ridge[self._dense]
        if not problem.intercept:
            gram[-1, :-1] = gram[:-1, -1] = 0
        self._factor = _factored(gram)

    def _weights(self, piece: Piece) -> Array:
        return np.asarray(piece.target.weight * piece.derivatives(self._loss)[1])

    def learn(self, step: Array, change: Array) -> None:
        """Take in how the gradient changed over a step."""
        if step @ change > 0:
            self._pairs.append((step, change))

    def direction(self, gradient: Array) -> Array:
        if not self.exact:
            return self._conjugate_gradients(-gradient)
        direction, shares = -gradient, []
        for step, change in reversed(self._pairs):
            shares.append(step @ direction / (step @ change))
            direction = direction - shares[-1] * change
        direction = cho_solve(self._factor, direction, check_finite=False)
        for (step, change), share in zip(self._pairs, reversed(shares), strict=True):
            direction = direction + (share - change @ direction / (step @ change)) * step
        return np.asarray(direction)

    def _conjugate_gradients(self, residual: Array) -> Array:
        problem = self._problem
        curved = [np.flatnonzero(self._weights(piece)) for piece in problem.pieces]
        weights = [self._weights(piece) for piece in problem.pieces]
        if 2 * sum(map(len, curved)) < problem.rows:
            kept = np.concatenate([weight[rows] for weight, rows in zip(weights, curved, strict=True)])
            problem = problem.subset(curved)
            weights = np.split(kept, np.cumsum([piece.block.rows for piece in problem.pieces])[:-1])
        weight_of = dict(zip(map(id, problem.pieces), weights, strict=True))
        # Sparse cells are 0 or 1, so their column sums are the Hessian's diagonal.
        diagonal = problem.total(lambda piece: piece.block.summed(weight_of[id(piece)])) + problem.ridge

        def precondition(vector: Array) -> Array:
            result = np.empty_like(vector)
            sparse = slice(len(self._dense) - 1, -1)
            result[sparse] = vector[sparse] / diagonal[sparse]
            result[self._dense] = cho_solve(self._factor, vector[self._dense], check_finite=False)
            return result

        def times(vector: Array) -> Array:
            product = problem.total(lambda piece: piece.block.summed(weight_of[id(piece)] * piece.block.times(vector)))
            product += problem.ridge * vector
            product[-1] = (product[-1] if diagonal[-1] else problem.penalty * vector[-1]) * problem.intercept
            return product

        solution, search = np.zeros_like(residual), precondition(residual)
        size = first = residual @ search
        for _ in range(_CG_STEPS):
            if size <= 1e-2 * first:
                break
            product = times(search)
            step = size / (search @ product)
            solution += step * search
            residual = residual - step * product
            smoothed = precondition(residual)
            size, previous = residual @ smoothed, size
            search = smoothed + size / previous * search
        return solution


def _factored(hessian: Array) -> tuple[Array, bool]:
    """Rounding can make collinear columns look indefinite; a heavier diagonal mends that."""
    jitter = 1e-13
    while True:
        try:
            factor: tuple[Array, bool] = cho_factor(hessian, check_finite=False)
        except LinAlgError:
            hessian[np.diag_indices_from(hessian)] *= 1 + jitter
            jitter *= 100
            if jitter > 1e6:
                raise
        else:
            return factor
