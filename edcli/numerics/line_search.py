"""Moving to the least point along a direction. The margins are cached, so a trial reads no features."""

from functools import partial

import numpy as np

from edcli.numerics.arrays import Array
from edcli.numerics.losses import Loss
from edcli.numerics.piece import Piece
from edcli.numerics.problem import Measure, Problem

_MOST_TRIALS = 60
_LEAST_STEP = 1e-12
# A step will do once the slope along the line has fallen to this share of what it was.
_FLAT_ENOUGH = 0.1


def advance(problem: Problem, loss: Loss, direction: Array, start: Measure) -> bool:
    """Move the problem along `direction`. False if nothing can be gained."""
    longest = problem.signs.longest_step(problem.coefficients, direction)
    step = _flat_step(problem, loss, direction, start, longest)
    if not loss.convex:  # Its flat point may lie higher than the start.
        while step > _LEAST_STEP and _objective_after(problem, loss, direction, step) > start.objective:
            step /= 2
    problem.move(direction, step)
    return step > _LEAST_STEP or step == longest


def _flat_step(problem: Problem, loss: Loss, direction: Array, start: Measure, longest: float) -> float:
    """Newton's method on the step, kept within a bracket."""
    first_step = min(1.0, longest)

    def aim_and_try(piece: Piece) -> Array:
        piece.aim(direction)
        return _slope_and_curvature(piece, loss, first_step)

    decrement = -(start.gradient @ direction)
    outside_slope = problem.gradient_outside_rows() @ direction
    outside_curvature = problem.ridge @ direction**2
    step, too_short, too_long = first_step, 0.0, np.inf
    rows_slope, rows_curvature = problem.pieces.total(aim_and_try)
    for _ in range(_MOST_TRIALS):
        slope = rows_slope + outside_slope + step * outside_curvature
        if abs(slope) < _FLAT_ENOUGH * decrement or (step == longest and slope < 0):
            return step
        if slope > 0:
            too_long = step
        else:
            too_short = step
        newton_step = step - slope / max(rows_curvature + outside_curvature, 1e-300)
        step = min(_within_bracket(newton_step, too_short, too_long), longest)
        rows_slope, rows_curvature = problem.pieces.total(partial(_slope_and_curvature, loss=loss, step=step))
    return too_short


def _within_bracket(newton_step: float, too_short: float, too_long: float) -> float:
    if too_long == np.inf:
        return min(newton_step, 4 * too_short)
    if too_short < newton_step < too_short + 0.9 * (too_long - too_short):
        return newton_step
    return (too_short + too_long) / 2 if too_short else too_long / 4


def _slope_and_curvature(piece: Piece, loss: Loss, step: float) -> Array:
    descent, curvature = piece.derivatives(loss, step)
    weighted_change = piece.target.weight * piece.change
    return np.array([-(weighted_change @ descent), (weighted_change * piece.change) @ curvature])


def _objective_after(problem: Problem, loss: Loss, direction: Array, step: float) -> float:
    rows_loss = float(problem.pieces.total(lambda piece: piece.total_loss(loss, step)))
    return rows_loss + problem.value_outside_rows(problem.coefficients + step * direction)
