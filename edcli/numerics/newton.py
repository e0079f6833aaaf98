"""Newton's method, stopped on a duality gap: what all losses share, and the loop for the smooth ones."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from edcli.numerics.arrays import Array
from edcli.numerics.curvature import Curvature, DenseCurvature, curvature_at
from edcli.numerics.duality import duality_gap, estimated_gap
from edcli.numerics.line_search import advance
from edcli.numerics.losses import Loss
from edcli.numerics.problem import Measure, Problem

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
