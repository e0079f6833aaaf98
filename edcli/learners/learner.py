"""What all learners share: a path of ever less regularised functions, and choosing a point on it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from edcli import threads
from edcli.data.examples import picked
from edcli.data.rows import Rows
from edcli.learners.folds import Folds
from edcli.learners.functions import Constant, Function
from edcli.numerics.arrays import Array
from edcli.numerics.problem import Target
from edcli.numerics.solver import Solution


@dataclass(frozen=True)
class Task:
    rows: Rows
    target: Target
    copies: Array  # The sampling weights alone, from which the encoding is learned.

    def take(self, rows: Array) -> Task:
        return Task(self.rows.take(rows), self.target.take(rows), picked(self.copies, rows))

    def settled(self) -> Constant | None:
        """The answer where there is nothing to learn, as in a fold with one side only."""
        signs = self.target.sign[self.target.weight > 0]
        if len(signs) > 1 and (self.target.offset is not None or signs.min() < signs.max()):
            return None
        return Constant(3.0 * float(signs[0]) if len(signs) and self.target.offset is None else 0.0)


@dataclass(frozen=True)
class Fitted:
    function: Function
    penalty: float | None = None
    solution: Solution | None = None


# A step on a path: the held-out rows' scores, and how to get the function that gave them.
Step = tuple[Array, Callable[[], Function]]


class Learner(ABC):
    patience = 2

    @abstractmethod
    def path(self, task: Task, held_out: Array) -> Iterator[Step]: ...

    @abstractmethod
    def fit(self, task: Task, choice: Choice | None) -> Fitted:
        """With no choice, nothing was validated."""

    def penalty_at(self, choice: Choice | None) -> float | None:
        return None

    def variants(self) -> list[Learner]:
        return [self]


@dataclass(frozen=True)
class Choice:
    learner: Learner
    step: int
    rows: int  # How many each fold trained on.


def validate(learner: Learner, task: Task, folds: Folds, busy: Callable[[], None]) -> tuple[Choice, list[Function]]:
    """The step with the least held-out loss, and each fold's function.

    A fold's function is the one that the other folds' losses choose, so its held-out scores stay honest.
    """
    steps: list[tuple[Learner, int]] = []
    losses: list[list[float]] = []
    makers: list[list[Callable[[], Function]]] = []
    for variant in learner.variants():
        paths = [_losses(variant, task, folds, fold) for fold in range(folds.count)]
        curve: list[float] = []
        while not _is_over(curve, variant.patience):
            busy()
            reached = [step for step in threads.each(lambda path: next(path, None), paths) if step]
            if len(reached) < len(paths) or len(curve) > 1_000:
                break
            steps.append((variant, len(curve)))
            losses.append([loss for loss, _ in reached])
            makers.append([maker for _, maker in reached])
            curve.append(sum(losses[-1]))
    table = np.array(losses)
    others = table.sum(axis=1, keepdims=True) - table
    functions = [makers[_first_best(others[:, fold])][fold]() for fold in range(folds.count)]
    rows = int(np.mean([len(folds.training(fold)) for fold in range(folds.count)]))
    return Choice(*steps[_first_best(table.sum(axis=1))], rows), functions


def _losses(learner: Learner, task: Task, folds: Folds, fold: int) -> Iterator[tuple[float, Callable[[], Function]]]:
    training, held_out = task.take(folds.training(fold)), task.take(folds.held_out(fold))
    matrix = held_out.rows.matrix()
    if constant := training.settled():
        while True:
            yield 0.0, lambda: constant
    for scores, maker in learner.path(training, matrix):
        yield held_out.target.total(scores), maker


def _first_best(losses: Array) -> int:
    """Between losses that rounding could reorder, the simpler model wins."""
    return int(np.argmax(losses <= losses.min() * (1 + 2e-5)))


def _is_over(curve: list[float], patience: int) -> bool:
    if len(curve) <= patience:
        return False
    before, lately = min(curve[:-patience]), min(curve[-patience:])
    # The hinge stays constant over many steps before it starts to learn, so a flat start is no reason to stop.
    has_moved = max(curve) > min(curve) * (1 + 1e-3) or not max(curve)
    return has_moved and lately >= before * (1 - 1e-4)
