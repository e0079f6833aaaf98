"""Moving to the least point along a direction. The margins are cached, so a trial reads no features."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from edcli.arrays import Array, split_rows
from edcli.solver.design import Design, LocalPieces, Measure, Piece, Pieces, Problem, Signs
from edcli.solver.hessian import Curvature, DenseCurvature, curvature_at
from edcli.solver.losses import LOSSES, Hinge, Loss, Target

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


# The certificate of a convex fit: a lower bound on the optimum, from the rows' descents as a dual point.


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


# Newton's method, stopped on a duality gap: what all losses share, and the loop for the smooth ones.


MAX_STEPS = 500
# A problem with many rows starts from the answer on one row in so many. That copy is held in memory, and so capped.
_LEAST_STRIDE, _MOST_STRIDE = 12, 50
_SAMPLE_CELLS = 8_000_000
# With more rows than this, in all and for each column, the start is hardly better.
_AMPLE_ROWS, _AMPLE_ROWS_FOR_A_COLUMN = 20_000, 400


@dataclass(frozen=True, eq=False)
class Solution:
    coefficients: Array  # (width + 1,), with the intercept last.
    objective: float
    gap: float | None  # Relative. A loss that is not convex has none.
    converged: bool


@dataclass(frozen=True)
class Goal:
    tolerance: float  # On the gap, as a share of the objective.
    is_certified: bool = True  # If not, an estimate of the gap will do.
    most_steps: int | None = None

    def allowed_gap(self, at: Measure) -> float:
        return self.tolerance * abs(at.objective)


class Newton(ABC):
    def __init__(self, problem: Problem, loss: Loss) -> None:
        self.problem, self.loss = problem, loss

    @abstractmethod
    def _step(self, at: Measure, goal: Goal) -> Measure | None:
        """Take one step, and measure the new point. None if no step gains anything."""

    @abstractmethod
    def _solve_sample(self, sample: Problem) -> Array:
        """Rough coefficients from a sample of the rows."""

    def start_warm(self, coefficients: Array) -> None:
        self.problem.start_at(coefficients)

    def start_cold(self) -> None:
        sample = _sample_of(self.problem)
        self.problem.start_at(self._solve_sample(sample) if sample else np.zeros(self.problem.width + 1))

    def run(self, goal: Goal) -> Solution:
        at: Measure | None = self.problem.measure(self.loss)
        for _ in range(goal.most_steps or MAX_STEPS):
            if at is None:
                break
            if self._seems_solved(at, goal) and (solution := self._solution(at, goal)).converged:
                return solution
            at = self._step(at, goal)
        return self._solution(self.problem.measure(self.loss), goal)

    def _seems_solved(self, at: Measure, goal: Goal) -> bool:
        return estimated_gap(self.problem, at) <= goal.allowed_gap(at)

    def _solution(self, at: Measure, goal: Goal) -> Solution:
        coefficients, objective = self.problem.coefficients, float(at.objective)
        if not (goal.is_certified and self.loss.convex):
            return Solution(coefficients, objective, None, self._seems_solved(at, goal))
        gap = duality_gap(self.problem, self.loss, objective)
        return Solution(coefficients, objective, gap, gap <= goal.tolerance)


class SmoothNewton(Newton):
    """An old Hessian serves, with corrections, for as long as each step gains a digit."""

    def __init__(self, problem: Problem, loss: Loss) -> None:
        super().__init__(problem, loss)
        self._curvature: Curvature | None = None
        self._last_decrement = np.inf

    def _solve_sample(self, sample: Problem) -> Array:
        newton = SmoothNewton(sample, self.loss)
        newton.start_cold()
        solution = newton.run(Goal(1e-4, is_certified=False))
        if isinstance(newton._curvature, DenseCurvature):  # The sample's Hessian serves for all the rows too.
            self._curvature = DenseCurvature(sample, self.loss)
        return solution.coefficients

    def _step(self, at: Measure, goal: Goal) -> Measure | None:
        problem = self.problem
        self._curvature = self._curvature.for_new_point() if self._curvature else curvature_at(problem, self.loss)
        direction = problem.signs.direction(problem.coefficients, at.gradient, self._curvature.direction)
        decrement = -float(at.gradient @ direction)
        before = problem.coefficients.copy()
        if not (decrement > 0 and advance(problem, self.loss, direction, at)):
            return None
        after = problem.measure(self.loss)
        gained_a_digit = decrement < 0.1 * self._last_decrement
        if isinstance(self._curvature, DenseCurvature) and self.loss.convex and gained_a_digit:
            self._curvature.correct(problem.coefficients - before, after.gradient - at.gradient)
        elif estimated_gap(problem, after) > goal.allowed_gap(at):
            self._curvature = None
        self._last_decrement = decrement
        return after


def _sample_of(problem: Problem) -> Problem | None:
    """None if the problem is small, or if a sample would hold too few rows of one sign."""
    if problem.rows <= max(60_000, 200 * _LEAST_STRIDE * problem.width):
        return None
    random = np.random.default_rng(0)
    ample_stride = problem.rows // max(_AMPLE_ROWS, _AMPLE_ROWS_FOR_A_COLUMN * problem.width)
    stride = max(_LEAST_STRIDE, min(ample_stride, _MOST_STRIDE), problem.rows * problem.width // _SAMPLE_CELLS)
    rows = [np.flatnonzero(random.random(size) < 1 / stride) for size in problem.pieces.sizes]
    sample = problem.subset(rows, weight_scale=stride)
    signs = np.concatenate(sample.pieces.each(lambda piece: piece.target.sign[piece.target.weight > 0]))
    rarer_side = min((signs > 0).sum(), (signs < 0).sum())
    if any(sample.pieces.each(lambda piece: piece.target.has_sides)) and rarer_side < problem.width + 10:
        return None
    return sample


# Newton's method for the hinge. Its corner is rounded, and narrowed whenever the rounded problem is nearly solved.


_FIRST_WIDTH = 2.0
_NARROWING = 3.0
_LEAST_WIDTH = 1e-7
_FIRST_STIFFNESS = 3.0
_SHARE_OF_PENALTY, _ROUNDING = 2e-6, 1e-15
# Finishing on the rows near the corner pays only in a large problem, and their copy is held in memory.
_LEAST_CELLS_TO_FOCUS = 500_000
_MOST_FOCUSED_CELLS = 20_000_000


class HingeNewton(Newton):
    loss: Hinge

    def __init__(self, problem: Problem, loss: Hinge | None = None) -> None:
        super().__init__(problem, loss or Hinge(_FIRST_WIDTH))
        self._has_focused = False

    def start_warm(self, coefficients: Array) -> None:
        self.loss = Hinge(_FIRST_WIDTH / _NARROWING)
        super().start_warm(coefficients)
        self._widen_for_few_rows()

    def start_cold(self) -> None:
        super().start_cold()
        self._widen_for_few_rows()

    def _widen_for_few_rows(self) -> None:
        """Tiny descents separate them. The usual corner would be a wall, which each step meets at one more row."""
        problem = self.problem
        if problem.row_products is None:
            return
        move_by_own_descent = problem.row_products.diagonal().mean() / (problem.rows * problem.penalty)
        if (width := move_by_own_descent / _FIRST_STIFFNESS) > self.loss.width:
            self.loss = Hinge(width)
            _set_shifts(problem, np.full(problem.rows, -width / 2))  # As `_narrow` would for descents of 0.

    def _solve_sample(self, sample: Problem) -> Array:
        newton = HingeNewton(sample)
        newton.start_cold()
        self.loss = Hinge(_FIRST_WIDTH / _NARROWING**2)
        return newton.run(Goal(1e-2, is_certified=False)).coefficients

    def _step(self, at: Measure, goal: Goal) -> Measure | None:
        curvature = curvature_at(self.problem, self.loss)
        direction = self.problem.signs.direction(self.problem.coefficients, at.gradient, curvature.direction)
        decrement = -float(at.gradient @ direction)
        has_moved = decrement > 0 and advance(self.problem, self.loss, direction, at)
        corner_matters = at.corner_gap > 0.3 * goal.allowed_gap(at)
        if corner_matters and (decrement < self._least_useful_decrement(at) or not has_moved):
            self._narrow()
            self._has_focused = self._has_focused or self._focus(goal)
        elif not has_moved:
            return None
        return self.problem.measure(self.loss)

    def _least_useful_decrement(self, at: Measure) -> float:
        """Below it, the rounded problem counts as solved."""
        problem, usual = self.problem, 0.2 * at.corner_gap
        if problem.row_products is None:
            return usual
        # Where the rows can be separated, the optimum is all penalty, which may be tiny beside the corner's gap.
        penalty_term = problem.value_outside_rows(problem.coefficients)
        return min(usual, _SHARE_OF_PENALTY * penalty_term + _ROUNDING * at.objective)

    def _narrow(self) -> None:
        """Narrow the corner, and centre it so that each row keeps its descent (the method of multipliers)."""
        loss, width = self.loss, max(self.loss.width / _NARROWING, _LEAST_WIDTH)
        self.problem.pieces.change(lambda piece: piece.shift_corner(width * (piece.derivatives(loss).descent - 0.5)))
        self.loss = Hinge(width)

    def _focus(self, goal: Goal) -> bool:
        """Finish on the rows near the corner alone, while the others' descents stay at 0 or 1. True if that helped.

        All rows are measured again afterwards, so one that crosses the corner costs steps, never the certificate.
        """
        problem, near = self.problem, self._rows_near_corner()
        if near is None:
            return False
        focused = problem.subset(near)
        _set_shifts(focused, _shifts(problem, near))
        focused.start_at(problem.coefficients)
        whole, part = problem.measure(self.loss), focused.measure(self.loss)
        focused.aside_gradient = whole.gradient - part.gradient
        focused.aside_constant = whole.objective - part.objective - float(focused.aside_gradient @ problem.coefficients)

        newton = HingeNewton(focused, self.loss)
        found = newton.run(Goal(goal.tolerance / 2, is_certified=False, most_steps=100)).coefficients
        before, loss = problem.coefficients, self.loss
        problem.start_at(found)
        objective = problem.pieces.total(lambda piece: piece.total_loss(loss)) + problem.ridge @ found**2 / 2
        if objective > whole.objective:
            problem.start_at(before)
            return False
        self.loss = newton.loss
        _set_shifts(problem, _shifts(focused), near)
        return True

    def _rows_near_corner(self) -> list[Array] | None:
        """Their positions in each piece. None if they are too few to settle the fit, or too many to save time."""
        problem, reach = self.problem, 1.5 * self.loss.width + 0.02
        if problem.rows * problem.width < _LEAST_CELLS_TO_FOCUS:
            return None
        count = problem.pieces.total(lambda piece: int(np.count_nonzero(np.abs(piece.margin - 1) < reach)))
        if not 4 * problem.width < count < min(problem.rows / 4, _MOST_FOCUSED_CELLS / problem.width):
            return None
        return problem.pieces.each(lambda piece: np.flatnonzero(np.abs(piece.margin - 1) < reach))


def _shifts(problem: Problem, rows: list[Array] | None = None) -> Array:
    """The corner shifts at some positions in each piece, or at all of a problem that is held here, as one array."""
    chosen = rows or [np.arange(size) for size in problem.pieces.sizes]
    return np.concatenate(problem.pieces.each_with(lambda piece, own: np.asarray(piece.corner_shift)[own], chosen))


def _set_shifts(problem: Problem, shifts: Array, rows: list[Array] | None = None) -> None:
    """The inverse of `_shifts`. Other rows get 0."""

    def shift(piece: Piece, rows_and_shifts: tuple[Array, Array]) -> None:
        own_rows, own_shifts = rows_and_shifts
        every_shift = np.zeros(piece.block.rows)
        every_shift[own_rows] = own_shifts
        piece.shift_corner(every_shift)

    chosen = rows or [np.arange(size) for size in problem.pieces.sizes]
    problem.pieces.each_with(shift, list(zip(chosen, split_rows(shifts, list(map(len, chosen))), strict=True)))


# The one solver, for every loss. docs/algorithms.md describes it.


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
