"""The one solver, for every loss. docs/methods.md describes it."""

from dataclasses import replace
from functools import partial

import numpy as np

from edcli.numerics.arrays import Array
from edcli.numerics.design import Design
from edcli.numerics.hinge import HingeNewton
from edcli.numerics.losses import LOSSES, Hinge, Loss
from edcli.numerics.newton import Goal, SmoothNewton, Solution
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
    if start is None and not target.loss.convex:
        convex_target = replace(target, loss=LOSSES["logistic"])
        start = solve(design, convex_target, penalty, intercept=intercept, signs=signs, tolerance=1e-4).coefficients
    required = Signs.of_first(np.empty(0) if signs is None else signs, design.width)
    pose = partial(Problem.of, design, target, penalty, intercept, required)
    if (row_products := design.row_products) is None:
        return _solve_problem(pose(), target.loss, start, tolerance)
    by_rows = _solve_problem(pose(row_products), target.loss, start, tolerance)
    if by_rows.converged or row_products.diagonal().mean() < _MOST_SQUARE_FOR_PENALTY * penalty:
        return by_rows
    solutions = by_rows, _solve_problem(pose(), target.loss, start, tolerance)
    return min(solutions, key=lambda solution: (not solution.converged, solution.objective))


def _solve_problem(problem: Problem, loss: Loss, start: Array | None, tolerance: float) -> Solution:
    newton = HingeNewton(problem) if isinstance(loss, Hinge) else SmoothNewton(problem, loss)
    if start is None:
        newton.start_cold()
    else:
        newton.start_warm(start)
    return newton.run(Goal(tolerance))
