"""Newton's method for every loss, stopped on a certified duality gap. docs/methods.md describes it."""

from dataclasses import dataclass, replace

import numpy as np

from edcli.numerics.arrays import Array
from edcli.numerics.curvature import Curvature
from edcli.numerics.design import Design
from edcli.numerics.losses import LOSSES, Hinge, Loss
from edcli.numerics.problem import Measure, Piece, Problem, Target

TOLERANCE = 1e-6
MAX_STEPS = 500
_FIRST_WIDTH, _NARROWING = 2.0, 3.0
_SAMPLE_EVERY = 12
# Copies of some rows are held in memory, so their size is capped.
_SAMPLE_CELLS, _FOCUS_CELLS = 8_000_000, 20_000_000


@dataclass(frozen=True)
class Solution:
    coefficients: Array  # The intercept comes last.
    objective: float
    gap: float | None  # Relative. A loss that is not convex has none.
    converged: bool


def solve(
    design: Design,
    target: Target,
    penalty: float,
    *,
    intercept: bool = True,
    start: Array | None = None,
    tolerance: float = TOLERANCE,
) -> Solution:
    """Minimise penalty/2·‖w‖² plus the target's weighted mean loss."""
    if start is None and not target.loss.convex:
        convex = replace(target, loss=LOSSES["logistic"])
        start = solve(design, convex, penalty, intercept=intercept, tolerance=1e-4).coefficients
    newton = _Newton(Problem.of(design, target, penalty, intercept), target.loss)
    newton.begin(start)
    return newton.run(tolerance)


class _Newton:
    def __init__(self, problem: Problem, loss: Loss) -> None:
        self.problem = problem
        self.loss = Hinge(_FIRST_WIDTH) if isinstance(loss, Hinge) else loss
        self.curvature: Curvature | None = None

    def begin(self, start: Array | None) -> None:
        problem = self.problem
        if start is not None:
            if isinstance(self.loss, Hinge):
                self.loss = Hinge(_FIRST_WIDTH / _NARROWING)
        elif problem.rows > max(60_000, 200 * _SAMPLE_EVERY * problem.width):
            start = self._from_sample()
        problem.start(np.zeros(problem.width + 1) if start is None else start)

    def _from_sample(self) -> Array | None:
        """A sample's answer and its Hessian leave only a few steps to take on all the rows."""
        problem, random = self.problem, np.random.default_rng(0)
        every = max(_SAMPLE_EVERY, problem.rows * problem.width // _SAMPLE_CELLS)
        rows = [np.flatnonzero(random.random(piece.block.rows) < 1 / every) for piece in problem.pieces]
        sample = _Newton(problem.subset(rows, every), self.loss)
        signs = np.concatenate([piece.target.sign[piece.target.weight > 0] for piece in sample.problem.pieces])
        if problem.pieces[0].target.offset is None and min((signs > 0).sum(), (signs < 0).sum()) < problem.width + 10:
            return None
        sample.begin(None)
        start = sample.run(1e-2 if isinstance(self.loss, Hinge) else 1e-4, certify=False).coefficients
        if isinstance(self.loss, Hinge):
            self.loss = Hinge(_FIRST_WIDTH / _NARROWING**2)
        elif sample.curvature and sample.curvature.exact:
            self.curvature = Curvature(sample.problem, self.loss)
        return start

    def run(self, tolerance: float, certify: bool = True, steps: int | None = None) -> Solution:
        problem = self.problem
        at = problem.measure(self.loss)
        last = np.inf
        may_focus = True
        for _ in range(steps or MAX_STEPS):
            allowed = tolerance * abs(at.objective)
            if self._estimated_gap(at) <= allowed:
                solution = self._solution(at, tolerance, certify)
                if solution.converged:
                    return solution
            if self.curvature is None:
                self.curvature = Curvature(problem, self.loss)
            direction = self.curvature.direction(at.gradient)
            decrement = -float(at.gradient @ direction)
            before, previous = problem.coefficients.copy(), at
            moved = decrement > 0 and problem.advance(self.loss, direction, at)
            if isinstance(self.loss, Hinge):
                self.curvature = None
                if at.slack > 0.3 * allowed and (decrement < 0.2 * at.slack or not moved):
                    self._narrow(self.loss)
                    moved = True
                    if may_focus and self._focus(self.loss, tolerance):
                        may_focus = False
            if not moved:
                break
            at = problem.measure(self.loss)
            # An old Hessian serves for as long as each step gains a digit.
            if self.curvature and self.curvature.exact and self.loss.convex and decrement < 0.1 * last:
                self.curvature.learn(problem.coefficients - before, at.gradient - previous.gradient)
            elif self._estimated_gap(at) > allowed:
                self.curvature = None
            last = decrement
        return self._solution(problem.measure(self.loss), tolerance, certify)

    def _estimated_gap(self, at: Measure) -> float:
        """The duality gap if the two signs balanced. It is free, so it tells when to work out the real one."""
        slopes, imbalance = at.gradient[:-1], abs(at.gradient[-1]) * (1 + abs(self.problem.coefficients[-1]))
        return float(at.slack + slopes @ slopes / (2 * self.problem.penalty) + imbalance * 0.01)

    def _solution(self, at: Measure, tolerance: float, certify: bool) -> Solution:
        coefficients, objective = self.problem.coefficients, float(at.objective)
        if not (certify and self.loss.convex):
            return Solution(coefficients, objective, None, self._estimated_gap(at) <= tolerance * abs(objective))
        gap = max(0.0, objective - self.problem.dual(self.loss)) / max(objective, 1e-12)
        return Solution(coefficients, objective, gap, gap <= tolerance)

    def _narrow(self, hinge: Hinge) -> None:
        """Narrow the corner, and centre it so that each row keeps its pull (the method of multipliers)."""
        width = max(hinge.width / _NARROWING, 1e-7)

        def work(piece: Piece) -> None:
            piece.shift = width * (piece.derivatives(hinge)[0] - 0.5)

        self.problem.each(work)
        self.loss = Hinge(width)

    def _focus(self, hinge: Hinge, tolerance: float) -> bool:
        """Finish on the rows near the corner alone, while the others' pulls stay at 0 or 1.

        The caller measures all rows again, so a row that crosses the corner costs steps, never the certificate.
        """
        problem = self.problem
        if problem.rows * problem.width < 500_000:
            return False
        near = problem.each(lambda piece: np.abs(piece.margin - 1) < 1.5 * hinge.width + 0.02)
        count = sum(map(np.count_nonzero, near))
        if not 4 * problem.width < count < min(problem.rows / 4, _FOCUS_CELLS / problem.width):
            return False
        rows = [np.flatnonzero(mask) for mask in near]
        inner = _Newton(problem.subset(rows), hinge)
        inner.loss = hinge
        shifts = np.concatenate([np.asarray(p.shift)[picked] for p, picked in zip(problem.pieces, rows, strict=True)])
        for piece, shift in zip(
            inner.problem.pieces, _like(shifts, [p.block.rows for p in inner.problem.pieces]), strict=True
        ):
            piece.shift = shift
        inner.problem.start(problem.coefficients)
        whole, part = problem.measure(hinge), inner.problem.measure(hinge)
        inner.problem.tilt = whole.gradient - part.gradient
        inner.problem.constant = whole.objective - part.objective - float(inner.problem.tilt @ problem.coefficients)
        found = inner.run(tolerance / 2, certify=False, steps=100)
        before = problem.coefficients
        problem.start(found.coefficients)
        value = problem.total(lambda piece: piece.target.weight @ hinge.value(piece.margin))
        if value + problem.ridge @ found.coefficients**2 / 2 > whole.objective:
            problem.start(before)
            return False
        self.loss = inner.loss
        shifts = np.concatenate([np.broadcast_to(p.shift, p.block.rows) for p in inner.problem.pieces])
        for piece, picked, shift in zip(problem.pieces, rows, _like(shifts, list(map(len, rows))), strict=True):
            piece.shift = np.zeros(piece.block.rows)
            piece.shift[picked] = shift
        return True


def _like(values: Array, sizes: list[int]) -> list[Array]:
    return np.split(values, np.cumsum(sizes)[:-1])
