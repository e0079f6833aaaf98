"""What all learners share: a task goes in, and a path of ever less regularised functions comes out."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from edcli.dataset.store import FeatureStore
from edcli.numerics.arrays import Array
from edcli.numerics.newton import Solution
from edcli.numerics.target import Target
from edcli.scoring.functions import Constant, Function
from edcli.training.learners.far_task import FarTask
from edcli.training.settings import Monotone

# The score of a task with one side only. It is well past every loss's margin.
_SURE_SCORE = 3.0


@dataclass(frozen=True, eq=False)
class Task:
    store: FeatureStore
    target: Target
    sampling_weight: Array  # (rows,). Without the stakes, since the encoding is learned from it.
    is_faint: bool = False  # As an effect is, beside its noise.
    is_amount: bool = False  # Of the two-stage method, which leaves its amounts free of any monotone column.

    def directions(self, monotone: Monotone) -> Array:
        """For each feature: 1 if the function may not fall with it, -1 if it may not rise, and else 0."""
        return np.array([0 if self.is_amount else monotone.direction_of(each.name) for each in self.store.features])

    def trivial_answer(self) -> Constant | None:
        """The answer where there is nothing to learn, as in a fold with one side only."""
        signs = self.target.sign[self.target.weight > 0]
        if not self.target.has_sides:
            return None if len(signs) > 1 else Constant(0.0)
        if not len(signs):
            return Constant(0.0)
        return None if signs.min() < signs.max() else Constant(_SURE_SCORE * float(signs[0]))


class PathStep(NamedTuple):
    held_out_scores: Array
    make_function: Callable[[], Function]  # Few steps are ever chosen, and making a function can be dear.


@dataclass(frozen=True)
class Tuning:
    """The point on a path that validation chose."""

    learner: Learner
    step: int
    training_rows: int  # How many each fold trained on.


@dataclass(frozen=True, eq=False)
class FittedFunction:
    function: Function
    penalty: float | None = None
    solution: Solution | None = None  # Where the solver found the function.


class Learner(ABC):
    patience = 2  # A path ends after so many steps without a lower held-out loss.

    @abstractmethod
    def path(self, task: Task, held_out: Array) -> Iterator[PathStep]:
        """From the simplest function on. `held_out` is a matrix of shape (features, rows)."""

    @abstractmethod
    def fit(self, task: Task, tuning: Tuning | None) -> FittedFunction:
        """With no tuning, nothing was validated."""

    def fit_far(self, task: Task, far: FarTask, tuning: Tuning | None) -> FittedFunction:
        """`task` is on a sample of the rows of `far`. For most learners that has to do."""
        return self.fit(task, tuning)

    def penalty_at(self, tuning: Tuning | None) -> float | None:
        return None

    @property
    def is_fixed(self) -> bool:
        """Whether the user has said how simple the function is to be."""
        return False

    def variants(self) -> list[Learner]:
        """The learners whose paths validation should compare."""
        return [self]


@dataclass(frozen=True)
class MeanLearner(Learner):
    """For a standardised amount that may be the same on every row, as many effects are."""

    def path(self, task: Task, held_out: Array) -> Iterator[PathStep]:
        yield PathStep(np.zeros(held_out.shape[1]), lambda: Constant(0.0))

    def fit(self, task: Task, tuning: Tuning | None) -> FittedFunction:
        return FittedFunction(Constant(0.0))
