"""The linear learner."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from edcli.choices import Transform
from edcli.data.encoding import learn_encoder
from edcli.data.rows import Rows
from edcli.learners.functions import Function, Linear
from edcli.learners.learner import Choice, Fitted, Learner, Step, Task
from edcli.numerics.arrays import Array
from edcli.numerics.design import Block, Design
from edcli.numerics.solver import solve

PENALTIES = (10.0, 3.0, 1.0, 0.3, 0.1, 0.03, 0.01, 3e-3, 1e-3, 3e-4, 1e-4, 3e-5, 1e-5, 3e-6, 1e-6)
UNVALIDATED_PENALTY = 1e-3
# Folds only have to rank penalties, and where the design is wide each further digit is dear.
_FOLD_TOLERANCE, _WIDE_TOLERANCE, _WIDE = 1e-4, 3e-3, 1_000


@dataclass(frozen=True)
class Basis:
    """How rows become design columns, and how coefficients become a function."""

    expand: Callable[[Array], tuple[Array, object]]
    function: Callable[[Array], Function]

    def design(self, rows: Rows) -> Design:
        return Design.build(rows.parts, lambda part: self.expand(part()), len(rows))


@dataclass(frozen=True)
class LinearLearner(Learner):
    transform: Transform
    intercept: bool
    penalty: float | None

    def basis(self, task: Task) -> Basis:
        encoder = learn_encoder(task.rows, task.copies, self.transform)
        return Basis(encoder.design, lambda solved: Linear(encoder, solved[:-1], float(solved[-1])))

    def penalties(self) -> tuple[float, ...]:
        return PENALTIES if self.penalty is None else (self.penalty,)

    def penalty_at(self, choice: Choice | None) -> float:
        return self.penalty or (self.penalties()[choice.step] if choice else UNVALIDATED_PENALTY)

    def path(self, task: Task, held_out: Array) -> Iterator[Step]:
        basis = self.basis(task)
        design = basis.design(task.rows)
        dense, sparse = basis.expand(held_out)
        block, start = Block(dense, len(dense), sparse), None
        tolerance = _WIDE_TOLERANCE if design.width > _WIDE else _FOLD_TOLERANCE
        for penalty in self.penalties():
            solution = solve(design, task.target, penalty, intercept=self.intercept, start=start, tolerance=tolerance)
            # A loss that is not convex starts afresh, as the final fit will.
            start = solution.coefficients if task.target.loss.convex else None
            yield block.times(solution.coefficients), partial(basis.function, solution.coefficients)

    def fit(self, task: Task, choice: Choice | None) -> Fitted:
        penalty, basis = self.penalty_at(choice), self.basis(task)
        design = basis.design(task.rows)
        solution = solve(design, task.target, penalty, intercept=self.intercept)
        return Fitted(basis.function(solution.coefficients), penalty, solution)
