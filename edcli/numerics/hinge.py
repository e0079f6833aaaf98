"""Newton's method for the hinge. Its corner is rounded, and narrowed whenever the rounded problem is nearly solved."""

import numpy as np

from edcli.numerics.arrays import Array, split_rows
from edcli.numerics.curvature import curvature_at
from edcli.numerics.line_search import advance
from edcli.numerics.losses import Hinge
from edcli.numerics.newton import Goal, Newton
from edcli.numerics.piece import Piece
from edcli.numerics.problem import Measure, Problem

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
