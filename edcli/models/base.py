"""What the user asked of training, and the recipes among which it chooses."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from edcli.arrays import Array
from edcli.errors import UsageError
from edcli.features.kinds import Feature
from edcli.features.store import FeatureStore
from edcli.models.scores import Contributions
from edcli.options import KernelName, LearnerName, LossName, MethodName, Transform
from edcli.solver.design import DesignBlock, Pieces
from edcli.solver.losses import Target
from edcli.solver.newton import Solution
from edcli.text import quoted


class Function(Protocol):
    """Both methods take a matrix of shape (features, rows)."""

    def score(self, matrix: Array) -> Array:
        """Shape (rows,)."""

    def contributions(self, matrix: Array) -> Contributions: ...


@dataclass(frozen=True)
class Constant:
    value: float

    def score(self, matrix: Array) -> Array:
        return np.full(matrix.shape[1], self.value)

    def contributions(self, matrix: Array) -> Contributions:
        return Contributions(self.value, np.zeros(matrix.shape))


@dataclass(frozen=True)
class Recipe:
    method: str
    learner: str
    loss: LossName | None = None  # Only a surrogate has one.

    @property
    def name(self) -> str:
        return f"{self.learner} {self.loss or self.method}"

    @property
    def flags(self) -> str:
        return f"--learner {self.learner} " + (f"--loss {self.loss}" if self.loss else f"--method {self.method}")


@dataclass(frozen=True)
class Monotone:
    """The columns with which the probability, or else the score, never falls, and those with which it never rises."""

    increasing: tuple[str, ...] = ()
    decreasing: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if both := [name for name in self.increasing if name in self.decreasing]:
            raise UsageError(
                f"{quoted(both[0])} is in both --increasing and --decreasing. Keep one, or leave it out with --ignore."
            )

    def __bool__(self) -> bool:
        return bool(self.increasing or self.decreasing)

    @property
    def flags(self) -> dict[str, str]:
        """The flag that names each column."""
        return dict.fromkeys(self.increasing, "--increasing") | dict.fromkeys(self.decreasing, "--decreasing")

    def direction_of(self, name: str) -> int:
        return (name in self.increasing) - (name in self.decreasing)


@dataclass(frozen=True, kw_only=True)
class Settings:
    """None leaves the choice open."""

    method: MethodName | None = None
    learner: LearnerName | None = None
    loss: LossName | None = None
    penalty: float | None = None  # λ.
    intercept: bool = True
    transform: Transform = "rank"
    kernel: KernelName | None = None
    kernel_width: float | None = None
    cv: int = 5
    seed: int = 0
    group: str | None = None
    time: str | None = None
    monotone: Monotone = Monotone()

    def __post_init__(self) -> None:
        for flag, number in (("--lambda", self.penalty), ("--kernel-width", self.kernel_width)):
            if number is not None and not 1e-12 <= number <= 1e12:
                raise UsageError(f"{flag} must be a number above 0, from 1e-12 to 1e12.")
        if self.cv != 0 and not 2 <= self.cv <= 100:
            raise UsageError("--cv must be from 2 to 100, or 0 for no validation.")
        if not 0 <= self.seed < 2**31:
            raise UsageError("--seed must be a whole number from 0 to 2147483647.")
        if self.loss and self.method in ("regression", "two-stage"):
            raise UsageError(f"--loss belongs to --method surrogate; --method {self.method} has its own.")
        if self.learner == "scorecard" and (self.loss or self.method in ("surrogate", "regression")):
            flag = "--loss" if self.loss else f"--method {self.method}"
            raise UsageError(f"{flag}: a scorecard's points stand for odds, so it takes only --method two-stage.")

    @property
    def open_methods(self) -> list[MethodName]:
        """The methods that these settings allow, the usual favourite first."""
        if self.method is not None and self.method != "auto":
            return [self.method]
        if self.learner == "scorecard":
            return ["two-stage"]
        return ["surrogate"] if self.loss else ["two-stage", "surrogate", "regression"]


# A task on all the rows of a table, where these lie on a cluster and only a sample is at hand.


class FarTask(Protocol):
    def sample(self, size: int, features: tuple[Feature, ...]) -> tuple[FeatureStore, Array]:
        """The `fixed_sample` of its rows that have a sampling weight, and those weights."""

    def expanded(self, expand: Callable[[Array], DesignBlock]) -> AbstractContextManager[Callable[[], Pieces]]:
        """Within this block the design is there, and each call gives its pieces afresh."""


# What all learners share: a task goes in, and a path of ever less regularised functions comes out.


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
