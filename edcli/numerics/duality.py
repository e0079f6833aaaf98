"""The certificate of a convex fit: a lower bound on the optimum, from the rows' descents as a dual point."""

import numpy as np

from edcli.numerics.arrays import Array
from edcli.numerics.losses import Loss
from edcli.numerics.piece import Piece
from edcli.numerics.problem import Measure, Problem


def duality_gap(problem: Problem, loss: Loss, objective: float) -> float:
    """How far the objective can lie above the optimum, as a share of itself."""
    return max(0.0, objective - _dual_value(problem, loss)) / max(objective, 1e-12)


def estimated_gap(problem: Problem, at: Measure) -> float:
    """The absolute gap if the two signs balanced. It is free, so it tells when to work out the real one."""
    # Where the rows pull a coefficient toward a sign that it may not have, only its distance from 0 is a gap.
    pull = problem.ridge * problem.coefficients - at.gradient
    forbidden_pull = (pull - problem.signs.projected(pull))[:-1]
    slopes = at.gradient[:-1] + forbidden_pull
    sign_gap = -forbidden_pull @ problem.coefficients[:-1]
    imbalance = abs(at.gradient[-1]) * (1 + abs(problem.coefficients[-1]))
    return float(at.corner_gap + sign_gap + slopes @ slopes / (2 * problem.penalty) + imbalance * 0.01)


def _dual_value(problem: Problem, loss: Loss) -> float:
    positive_scale, negative_scale = _balancing_scales(problem, loss)

    def sums(piece: Piece) -> Array:
        target, descent = piece.target, piece.derivatives(loss).descent
        descent = descent * np.where(descent * target.sign > 0, positive_scale, negative_scale)
        values = loss.dual(descent)
        if target.offset is not None:
            values = values - descent * target.offset
        # Summed afresh: a certificate must not rest on running totals.
        return np.append(piece.descent_sum(descent), target.weight @ values)

    totals = problem.pieces.total(sums)
    descent_sum, rows_value = problem.signs.projected(totals[:-1])[:-1], totals[-1]
    return float(rows_value - descent_sum @ descent_sum / (2 * problem.penalty))


def _balancing_scales(problem: Problem, loss: Loss) -> tuple[float, float]:
    """A free intercept needs the two signs to balance, so the heavier side is scaled down."""
    if not problem.has_intercept:
        return 1.0, 1.0

    def sides(piece: Piece) -> Array:
        signed = piece.derivatives(loss).descent * piece.target.weight * piece.target.sign
        return np.array([np.maximum(signed, 0).sum(), -np.minimum(signed, 0).sum()])

    positive, negative = problem.pieces.total(sides)
    lighter = min(positive, negative)
    return lighter / max(positive, 1e-300), lighter / max(negative, 1e-300)
