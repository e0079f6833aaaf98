"""Newton's method for a linear function under any of the losses, stopped on a duality gap.

`solve` comes first, then the loop, the step for smooth losses, the step for the hinge, the line search and the duality
gap. docs/methods.md describes the method.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from edcli.arrays import Array, split_rows
from edcli.solver.design import Design, LocalPieces, Measurement, Piece, Pieces, Problem, Signs
from edcli.solver.hessian import FactoredHessian, Hessian, hessian_at
from edcli.solver.losses import LOSSES, Hinge, Loss, Target

TOLERANCE = 1e-6
MAX_STEPS = 500
# In the row space, a step is a difference divided by the penalty. If the rows' mean square is so many times the
# penalty, rounding may be all that is left of it.
_MOST_SQUARE_OVER_PENALTY = 1e10

# A problem with many rows starts from the solution on one row in so many. That copy is in memory, and so is capped.
_LEAST_STRIDE, _MOST_STRIDE = 12, 50
_SAMPLE_CELLS = 8_000_000
# With more rows than this, in all and for each column, the start is hardly better.
_AMPLE_ROWS, _AMPLE_ROWS_PER_COLUMN = 20_000, 400

# The width over which the hinge's corner is rounded is divided by _NARROWING at each stage.
_FIRST_WIDTH, _NARROWING, _LEAST_WIDTH = 2.0, 3.0, 1e-7
# In the row space, the first width is at least what a descent of 1 adds to a row's margin, divided by this.
_FIRST_STIFFNESS = 3.0
# There, a stage ends only once the Newton decrement is within these shares of the penalty and of the objective.
_SHARE_OF_PENALTY, _ROUNDING = 2e-6, 1e-15
# A working set pays only in a large problem, and its copy of the rows has to fit in memory.
_LEAST_CELLS_FOR_WORKING_SET, _MOST_WORKING_SET_CELLS = 500_000, 20_000_000

_MOST_TRIALS, _LEAST_STEP = 60, 1e-12
# The line search accepts a step once the slope has fallen to this share of what it was.
_FLAT_ENOUGH = 0.1


@dataclass(frozen=True, eq=False)
class Solution:
    """The coefficients at which the solver stopped, and how near the optimum they are."""

    coefficients: Array  # (width + 1,), with the intercept last.
    objective: float
    gap: float | None  # The duality gap, as a share of the objective. A loss that is not convex has none.
    converged: bool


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
    attempt = partial(solve_pieces, new_pieces, target.loss, penalty, intercept, signs, start, tolerance)
    if (row_products := design.row_products) is None:
        return attempt()
    in_row_space = attempt(row_products)
    if in_row_space.converged or row_products.diagonal().mean() < _MOST_SQUARE_OVER_PENALTY * penalty:
        return in_row_space
    return min(in_row_space, attempt(), key=lambda solution: (not solution.converged, solution.objective))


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
    """Do what `solve` does, on rows that may lie on a cluster. Each call of `new_pieces` gives them afresh."""
    if start is None and not loss.convex:
        logistic = solve_pieces(new_pieces, LOSSES["logistic"], penalty, intercept, signs, None, 1e-4, row_products)
        start = logistic.coefficients
    pieces = new_pieces()
    required_signs = np.zeros(pieces.width + 1)
    if signs is not None:
        required_signs[: len(signs)] = signs
    problem = Problem(pieces, Signs(required_signs), penalty, intercept, row_products)
    newton = HingeNewton(problem, Hinge(_FIRST_WIDTH)) if isinstance(loss, Hinge) else _SmoothNewton(problem, loss)
    newton.start(start)
    return newton.run(_StoppingRule(tolerance))


@dataclass(frozen=True)
class _StoppingRule:
    tolerance: float  # On the duality gap, as a share of the objective.
    is_certified: bool = True  # If not, an estimate of the gap will do.
    most_steps: int | None = None

    def allowed_gap(self, current: Measurement) -> float:
        return self.tolerance * abs(current.objective)


class _Newton(ABC):
    """The loop that all losses share. Call `start`, and then `run`."""

    def __init__(self, problem: Problem, loss: Loss) -> None:
        self.problem, self.loss = problem, loss

    def start(self, coefficients: Array | None = None) -> None:
        """Start at the given coefficients, or else at the solution on a sample of the rows, or else at 0."""
        if coefficients is None:
            sample = _sample_of(self.problem)
            coefficients = self._solve_sample(sample) if sample else np.zeros(self.problem.width + 1)
        self.problem.start_at(coefficients)

    def run(self, rule: _StoppingRule) -> Solution:
        current = self.problem.measure(self.loss)
        for _ in range(rule.most_steps or MAX_STEPS):
            if self._seems_solved(current, rule) and (solution := self._solution(current, rule)).converged:
                return solution
            if (after := self._step(current, rule)) is None:
                break
            current = after
        return self._solution(self.problem.measure(self.loss), rule)

    @abstractmethod
    def _solve_sample(self, sample: Problem) -> Array:
        """Find rough coefficients on a sample of the rows."""

    @abstractmethod
    def _step(self, current: Measurement, rule: _StoppingRule) -> Measurement | None:
        """Take one step, and measure the new iterate. Return None if no step lowers the objective."""

    def _descend(self, hessian: Hessian, current: Measurement) -> tuple[bool, float]:
        """Move along the Newton direction. Return whether the iterate moved, and the squared Newton decrement."""
        problem = self.problem
        direction = problem.signs.feasible_direction(problem.coefficients, current.gradient, hessian.direction)
        decrement = -float(current.gradient @ direction)
        return decrement > 0 and _line_search(problem, self.loss, direction, current), decrement

    def _seems_solved(self, current: Measurement, rule: _StoppingRule) -> bool:
        return _estimated_gap(self.problem, current) <= rule.allowed_gap(current)

    def _solution(self, current: Measurement, rule: _StoppingRule) -> Solution:
        coefficients, objective = self.problem.coefficients, float(current.objective)
        if not (rule.is_certified and self.loss.convex):
            return Solution(coefficients, objective, None, self._seems_solved(current, rule))
        gap = max(0.0, objective - _dual_objective(self.problem, self.loss)) / max(objective, 1e-12)
        return Solution(coefficients, objective, gap, gap <= rule.tolerance)


def _sample_of(problem: Problem) -> Problem | None:
    """Sample the rows for a warm start, unless the problem is small or the sample has too few rows of one sign."""
    if problem.rows <= max(60_000, 200 * _LEAST_STRIDE * problem.width):
        return None
    random = np.random.default_rng(0)
    ample_stride = problem.rows // max(_AMPLE_ROWS, _AMPLE_ROWS_PER_COLUMN * problem.width)
    stride = max(_LEAST_STRIDE, min(ample_stride, _MOST_STRIDE), problem.rows * problem.width // _SAMPLE_CELLS)
    rows = [np.flatnonzero(random.random(size) < 1 / stride) for size in problem.pieces.sizes]
    sample = problem.subset(rows, weight_scale=stride)
    signs = np.concatenate(sample.pieces.each(lambda piece: piece.target.sign[piece.target.weight > 0]))
    rarer_side = min((signs > 0).sum(), (signs < 0).sum())
    if any(sample.pieces.each(lambda piece: piece.target.is_classification)) and rarer_side < problem.width + 10:
        return None
    return sample


class _SmoothNewton(_Newton):
    """The step for smooth losses. An old Hessian is reused, with BFGS corrections, while each step gains a digit."""

    _hessian: Hessian | None = None
    _last_decrement = np.inf

    def _solve_sample(self, sample: Problem) -> Array:
        newton = _SmoothNewton(sample, self.loss)
        newton.start()
        solution = newton.run(_StoppingRule(1e-4, is_certified=False))
        if isinstance(newton._hessian, FactoredHessian):  # The sample's Hessian serves for all the rows too.
            self._hessian = FactoredHessian(sample, self.loss)
        return solution.coefficients

    def _step(self, current: Measurement, rule: _StoppingRule) -> Measurement | None:
        problem, before = self.problem, self.problem.coefficients
        self._hessian = self._hessian.reused() if self._hessian else hessian_at(problem, self.loss)
        has_moved, decrement = self._descend(self._hessian, current)
        if not has_moved:
            return None
        after = problem.measure(self.loss)
        gained_a_digit = decrement < 0.1 * self._last_decrement
        if isinstance(self._hessian, FactoredHessian) and self.loss.convex and gained_a_digit:
            self._hessian.correct(problem.coefficients - before, after.gradient - current.gradient)
        elif _estimated_gap(problem, after) > rule.allowed_gap(current):
            self._hessian = None
        self._last_decrement = decrement
        return after


class HingeNewton(_Newton):
    """The step for the hinge. Its corner is rounded, and narrowed whenever the rounded problem is nearly solved."""

    loss: Hinge
    _has_used_working_set = False

    def start(self, coefficients: Array | None = None) -> None:
        if coefficients is not None:
            self.loss = Hinge(_FIRST_WIDTH / _NARROWING)
        super().start(coefficients)
        problem = self.problem
        if problem.row_products is None:
            return
        # Tiny descents separate so few rows. The usual corner would be a wall, which each step meets at one more row.
        margin_per_descent = problem.row_products.diagonal().mean() / (problem.rows * problem.penalty)
        if (width := margin_per_descent / _FIRST_STIFFNESS) > self.loss.width:
            self.loss = Hinge(width)
            _set_corner_shifts(problem, np.full(problem.rows, -width / 2))  # As `_narrow` would for descents of 0.

    def _solve_sample(self, sample: Problem) -> Array:
        newton = HingeNewton(sample, Hinge(_FIRST_WIDTH))
        newton.start()
        self.loss = Hinge(_FIRST_WIDTH / _NARROWING**2)
        return newton.run(_StoppingRule(1e-2, is_certified=False)).coefficients

    def _step(self, current: Measurement, rule: _StoppingRule) -> Measurement | None:
        has_moved, decrement = self._descend(hessian_at(self.problem, self.loss), current)
        corner_matters = current.corner_gap > 0.3 * rule.allowed_gap(current)
        if corner_matters and (decrement < self._least_useful_decrement(current) or not has_moved):
            self._narrow()
            self._has_used_working_set = self._has_used_working_set or self._solve_working_set(rule)
        elif not has_moved:
            return None
        return self.problem.measure(self.loss)

    def _least_useful_decrement(self, current: Measurement) -> float:
        """Return the decrement below which the rounded problem counts as solved."""
        problem, usual = self.problem, 0.2 * current.corner_gap
        if problem.row_products is None:
            return usual
        # Where the rows can be separated, the optimum is all penalty, which may be tiny beside the corner's gap.
        penalty_term = problem.quadratic_value(problem.coefficients)
        return min(usual, _SHARE_OF_PENALTY * penalty_term + _ROUNDING * current.objective)

    def _narrow(self) -> None:
        """Narrow the corner, and centre it so that each row keeps its descent (the method of multipliers)."""
        loss, width = self.loss, max(self.loss.width / _NARROWING, _LEAST_WIDTH)
        self.problem.pieces.change(lambda piece: piece.shift_corner(width * (piece.derivatives(loss).descent - 0.5)))
        self.loss = Hinge(width)

    def _solve_working_set(self, rule: _StoppingRule) -> bool:
        """Finish on the rows near the corner, while the others' descents stay at 0 or 1. Return whether that helped.

        All rows are measured again afterwards, so one that crosses the corner costs steps, never the certificate.
        """
        if (working_set := self._rows_near_corner()) is None:
            return False
        problem, loss, before = self.problem, self.loss, self.problem.coefficients
        reduced = problem.subset(working_set)
        _set_corner_shifts(reduced, _corner_shifts(problem, working_set))
        reduced.start_at(before)
        whole, part = problem.measure(loss), reduced.measure(loss)
        reduced.affine_gradient = whole.gradient - part.gradient
        reduced.affine_constant = whole.objective - part.objective - float(reduced.affine_gradient @ before)

        newton = HingeNewton(reduced, loss)
        found = newton.run(_StoppingRule(rule.tolerance / 2, is_certified=False, most_steps=100)).coefficients
        problem.start_at(found)
        objective = problem.pieces.total(lambda piece: piece.total_loss(loss)) + problem.ridge @ found**2 / 2
        if objective > whole.objective:
            problem.start_at(before)
            return False
        self.loss = newton.loss
        _set_corner_shifts(problem, _corner_shifts(reduced), working_set)
        return True

    def _rows_near_corner(self) -> list[Array] | None:
        """Return their indices in each piece, unless they are too few to settle the fit, or too many to save time."""
        problem, reach = self.problem, 1.5 * self.loss.width + 0.02
        if problem.rows * problem.width < _LEAST_CELLS_FOR_WORKING_SET:
            return None
        count = problem.pieces.total(lambda piece: int(np.count_nonzero(np.abs(piece.margin - 1) < reach)))
        if not 4 * problem.width < count < min(problem.rows / 4, _MOST_WORKING_SET_CELLS / problem.width):
            return None
        return problem.pieces.each(lambda piece: np.flatnonzero(np.abs(piece.margin - 1) < reach))


def _corner_shifts(problem: Problem, rows: list[Array] | None = None) -> Array:
    """Gather into one array the corner shifts at some indices in each piece, or all those of a local problem."""
    rows = rows or [np.arange(size) for size in problem.pieces.sizes]
    shifts = problem.pieces.each_with(lambda piece, indices: np.asarray(piece.corner_shift)[indices], rows)
    return np.concatenate(shifts)


def _set_corner_shifts(problem: Problem, shifts: Array, rows: list[Array] | None = None) -> None:
    """Scatter an array as `_corner_shifts` gathers it. The other rows get a shift of 0."""

    def shift(piece: Piece, indices_and_shifts: tuple[Array, Array]) -> None:
        indices, piece_shifts = indices_and_shifts
        every_shift = np.zeros(piece.block.rows)
        every_shift[indices] = piece_shifts
        piece.shift_corner(every_shift)

    rows = rows or [np.arange(size) for size in problem.pieces.sizes]
    problem.pieces.each_with(shift, list(zip(rows, split_rows(shifts, list(map(len, rows))), strict=True)))


# The line search. The margins are cached, so a trial step reads no features.


def _line_search(problem: Problem, loss: Loss, direction: Array, start: Measurement) -> bool:
    """Move the problem to near its minimum along `direction`. Return False if that makes no progress."""

    def objective_after(step: float) -> float:
        rows_loss = float(problem.pieces.total(lambda piece: piece.total_loss(loss, step)))
        return rows_loss + problem.quadratic_value(problem.coefficients + step * direction)

    longest = problem.signs.longest_step(problem.coefficients, direction)
    step = _stationary_step(problem, loss, direction, start, longest)
    if not loss.convex:  # Its stationary point may lie higher than the start, so backtrack.
        while step > _LEAST_STEP and objective_after(step) > start.objective:
            step /= 2
    problem.move(direction, step)
    return step > _LEAST_STEP or step == longest


def _stationary_step(problem: Problem, loss: Loss, direction: Array, start: Measurement, longest: float) -> float:
    """Find a step at which the slope is nearly 0, by Newton's method within a bracket."""
    first_step = min(1.0, longest)

    def aim_and_try(piece: Piece) -> Array:
        piece.aim(direction)
        return _slope_and_curvature(piece, loss, first_step)

    decrement = -(start.gradient @ direction)
    quadratic_slope = problem.quadratic_gradient() @ direction
    quadratic_curvature = problem.ridge @ direction**2
    step, too_short, too_long = first_step, 0.0, np.inf
    rows_slope, rows_curvature = problem.pieces.total(aim_and_try)
    for _ in range(_MOST_TRIALS):
        slope = rows_slope + quadratic_slope + step * quadratic_curvature
        if abs(slope) < _FLAT_ENOUGH * decrement or (step == longest and slope < 0):
            return step
        if slope > 0:
            too_long = step
        else:
            too_short = step
        newton_step = step - slope / max(rows_curvature + quadratic_curvature, 1e-300)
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
    weighted_change = piece.target.weight * piece.margin_change
    return np.array([-(weighted_change @ descent), (weighted_change * piece.margin_change) @ curvature])


# The duality gap, which certifies a convex fit. The rows' descents serve as the dual point.


def _estimated_gap(problem: Problem, current: Measurement) -> float:
    """Estimate the absolute gap as if the two signs balanced. That is free, and tells when to work out the real one."""
    # Where the rows favour a sign that a coefficient may not have, only its distance from 0 adds to the gap.
    descent_sum = problem.ridge * problem.coefficients - current.gradient
    infeasible_part = (descent_sum - problem.signs.projected(descent_sum))[:-1]
    slopes = current.gradient[:-1] + infeasible_part
    sign_gap = -infeasible_part @ problem.coefficients[:-1]
    imbalance = abs(current.gradient[-1]) * (1 + abs(problem.coefficients[-1]))
    return float(current.corner_gap + sign_gap + slopes @ slopes / (2 * problem.penalty) + imbalance * 0.01)


def _dual_objective(problem: Problem, loss: Loss) -> float:
    """Return the dual objective, which is a lower bound on the optimum."""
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
    """Return a scale for each sign's descents. With a free intercept, a dual point is feasible only if they balance."""
    if not problem.has_intercept:
        return 1.0, 1.0

    def sides(piece: Piece) -> Array:
        signed = piece.derivatives(loss).descent * piece.target.weight * piece.target.sign
        return np.array([np.maximum(signed, 0).sum(), -np.minimum(signed, 0).sum()])

    positive, negative = problem.pieces.total(sides)
    lighter = min(positive, negative)
    return lighter / max(positive, 1e-300), lighter / max(negative, 1e-300)
