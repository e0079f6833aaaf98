"""The one solver, for every loss. docs/algorithms.md describes it."""

from collections.abc import Callable
from functools import partial

import numpy as np

from edcli.numerics.arrays import Array
from edcli.numerics.design import Design
from edcli.numerics.hinge import HingeNewton
from edcli.numerics.losses import LOSSES, Hinge, Loss
from edcli.numerics.newton import Goal, SmoothNewton, Solution
from edcli.numerics.piece_sets import LocalPieces, Pieces
from edcli.numerics.problem import Problem
from edcli.numerics.signs import Signs
from edcli.numerics.target import Target

TOLERANCE = 1e-6
# In the rows' space, a step is a difference over the penalty. Past this, rounding may be all that is left of it.
_MOST_SQUARE_FOR_PENALTY = 1e10


def solve(
    design: Design,
    target: Target,
    penalty: float,
    *,
    intercept: bool = True,
    signs: Array | None = None,
    start: Array | None = None,
    tolerance: float = TOLERANCE,
) -> Solution:
    """Minimise penalty/2·‖w‖² plus the target's weighted mean loss, to a relative duality gap of `tolerance`.

    `signs` holds the first coefficients, which must be dense, to a sign: 1, -1, or 0 for either.
    """
    new_pieces = partial(LocalPieces.of, design, target, float(target.weight.sum()))
    solve_in = partial(solve_pieces, new_pieces, target.loss, penalty, intercept, signs, start, tolerance)
    if (row_products := design.row_products) is None:
        return solve_in()
    by_rows = solve_in(row_products)
    if by_rows.converged or row_products.diagonal().mean() < _MOST_SQUARE_FOR_PENALTY * penalty:
        return by_rows
    solutions = by_rows, solve_in()
    return min(solutions, key=lambda solution: (not solution.converged, solution.objective))


def solve_pieces(
    new_pieces: Callable[[], Pieces],
    loss: Loss,
    penalty: float,
    intercept: bool,
    signs: Array | None,
    start: Array | None = None,
    tolerance: float = TOLERANCE,
    row_products: Array | None = None,
) -> Solution:
    """The same, wherever the rows lie."""
    if start is None and not loss.convex:
        start = solve_pieces(
            new_pieces, LOSSES["logistic"], penalty, intercept, signs, None, 1e-4, row_products
        ).coefficients
    pieces = new_pieces()
    required = Signs.of_first(np.empty(0) if signs is None else signs, pieces.width)
    problem = Problem(pieces, required, penalty, intercept, row_products)
    newton = HingeNewton(problem) if isinstance(loss, Hinge) else SmoothNewton(problem, loss)
    if start is None:
        newton.start_cold()
    else:
        newton.start_warm(start)
    return newton.run(Goal(tolerance))
