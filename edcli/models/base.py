"""What the user asked of training, and the recipes among which it chooses."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Protocol

import numpy as np

from edcli.arrays import Array
from edcli.errors import UsageError
from edcli.features.kinds import Feature
from edcli.features.store import FeatureStore
from edcli.models.scores import Contributions
from edcli.options import KernelName, LearnerName, LossName, MethodName, TrainingOptions, Transform
from edcli.solver.design import DesignBlock, Pieces
from edcli.solver.losses import Target
from edcli.solver.newton import Solution
from edcli.sql import Query, Sql
from edcli.stored import Count, Stored, require
from edcli.text import mention, quoted


class Function(Stored, frozen=True, eq=False):
    """A fitted function of the features. Each kind of model is a subclass, with a `tag` that names it in the file.

    Its sums run in a fixed order, so that a row scores the same alone as in a batch.
    """

    def score(self, matrix: Array) -> Array:
        """Score a matrix of shape (features, rows)."""
        raise NotImplementedError

    def contributions(self, matrix: Array) -> Contributions:
        """Split each row's score into a base and a contribution from each feature."""
        raise NotImplementedError

    def sql(self, query: Query) -> Sql:
        """Write what `score` does as SQL."""
        raise NotImplementedError

    def check(self, features: Sequence[Feature]) -> None:
        """Refuse a loaded function that is not whole, or that disagrees with the model's features."""

    def extra_columns(self, matrix: Array) -> dict[str, Array]:
        """Work out any columns of its own that `predict` adds."""
        return {}

    def extra_columns_sql(self, query: Query) -> dict[str, Sql]:
        return {}

    def trend(self, feature: int) -> int:
        """Give 1 if the score is sure never to fall as a feature grows, -1 if it never rises, and otherwise 0."""
        return 0


def check_coefficients(*arrays: Array) -> None:
    # The limit is far past any that training gives, and small enough that no sum of products overflows.
    require(all((np.abs(array) <= 1e100).all() for array in arrays), "a coefficient is out of range")


class Constant(Function, frozen=True, eq=True, tag="constant"):
    value: float

    def score(self, matrix: Array) -> Array:
        return np.full(matrix.shape[1], self.value)

    def contributions(self, matrix: Array) -> Contributions:
        return Contributions(self.value, np.zeros(matrix.shape))

    def sql(self, query: Query) -> Sql:
        return query.named(self.value)


@dataclass(frozen=True)
class Configuration:
    method: str
    learner: str
    loss: LossName | None = None  # Only a surrogate has one.

    @property
    def name(self) -> str:
        return f"{self.learner} {self.loss or self.method}"

    @property
    def flags(self) -> str:
        return f"{mention('--learner', self.learner)} " + (
            mention("--loss", self.loss) if self.loss else mention("--method", self.method)
        )


@dataclass(frozen=True)
class Monotone:
    """The columns with which the probability, or else the score, never falls, and those with which it never rises."""

    increasing: tuple[str, ...] = ()
    decreasing: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.increasing or self.decreasing)

    @property
    def flags(self) -> dict[str, str]:
        """The flag that names each column."""
        return dict.fromkeys(self.increasing, "--increasing") | dict.fromkeys(self.decreasing, "--decreasing")

    def direction_of(self, name: str) -> int:
        return (name in self.increasing) - (name in self.decreasing)


class Settings(Stored, frozen=True, kw_only=True):
    """None leaves the choice open."""

    method: MethodName | None = None
    learner: LearnerName | None = None
    loss: LossName | None = None
    penalty: float | None = None  # λ.
    intercept: bool = True
    transform: Transform = "rank"
    kernel: KernelName | None = None
    kernel_width: float | None = None
    cv: Count = 5
    seed: Count = 0
    group: str | None = None
    time: str | None = None
    increasing: tuple[str, ...] = ()
    decreasing: tuple[str, ...] = ()

    @staticmethod
    def of(options: TrainingOptions) -> Settings:
        return Settings(**{name: getattr(options, name) for name in Settings.__struct_fields__})

    def __post_init__(self) -> None:
        for flag, number in (("--lambda", self.penalty), ("--kernel-width", self.kernel_width)):
            if number is not None and not 1e-12 <= number <= 1e12:
                raise UsageError(f"{mention(flag)} must be a number above 0, from 1e-12 to 1e12.")
        if self.cv != 0 and not 2 <= self.cv <= 100:
            raise UsageError(f"{mention('--cv')} must be from 2 to 100, or 0 for no validation.")
        if not 0 <= self.seed < 2**31:
            raise UsageError(f"{mention('--seed')} must be a whole number from 0 to 2147483647.")
        if self.loss and self.method in ("regression", "two-stage"):
            raise UsageError(
                f"{mention('--loss')} belongs to {mention('--method', 'surrogate')}; "
                f"{mention('--method', self.method)} has its own."
            )
        if both := [name for name in self.increasing if name in self.decreasing]:
            raise UsageError(
                f"{quoted(both[0])} is in both {mention('--increasing')} and {mention('--decreasing')}. Keep one, or "
                f"leave it out with {mention('--ignore')}."
            )

    @property
    def monotone(self) -> Monotone:
        return Monotone(self.increasing, self.decreasing)


# A task on all the rows of a table, where these lie on a cluster and only a sample is at hand.


class DistributedTask(Protocol):
    def sample(self, size: int, features: tuple[Feature, ...]) -> tuple[FeatureStore, Array]:
        """The `fixed_sample` of its rows that have a sampling weight, and those weights."""

    def expanded(self, expand: Callable[[Array], DesignBlock]) -> AbstractContextManager[Callable[[], Pieces]]:
        """Within this block the design is there, and each call gives its pieces afresh."""


# What all learners share: a task goes in, and a path of ever less regularised functions comes out.


# The score of a task with one side only. It is well past every loss's margin.
_SURE_SCORE = 3.0

# Past this many rows, a boosted candidate has to be likely to win to be worth its time.
MANY_ROWS = 30_000


@dataclass(frozen=True, eq=False)
class Task:
    store: FeatureStore
    target: Target
    sampling_weight: Array  # (rows,). Without the stakes, since the encoding is learned from it.
    is_weak: bool = False  # As an effect is, beside its noise.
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
    is_rounded: bool = False  # If so, the function lies a little off that solution.


class Learner:
    """Fits one kind of function to any task. The class attributes are all that training needs to know about it."""

    name: ClassVar[str]  # As --learner takes it.
    words: ClassVar[str]  # As a sentence names it.
    function_type: ClassVar[type[Function]]
    methods: ClassVar[tuple[MethodName, ...]] = (
        "two-stage",
        "surrogate",
        "regression",
    )  # The usual favourite is first.
    patience = 2  # A path ends after so many steps without a lower held-out loss.

    is_linear_in_encoding = False  # If so, it takes --transform, --lambda and --no-intercept.
    takes_kernel = False
    takes_date_parts = True
    can_be_monotone = True
    is_only_on_request = False
    needs_validation = False  # If so, the automatic choice passes it over under --cv 0.
    stops_early = False  # If so, it has no default tuning, and rows are held out for it even under --cv 0.
    uses_lightgbm = False
    holds_its_rows = False  # If it holds them in memory, it learns from a sample of a large table.
    can_be_distributed = False  # If so, on a cluster it learns from all the rows, and not from a sample.
    is_slow = False  # If so, it is validated on the smallest sample.
    longest_side_to_compete = math.inf  # With more rows or features, it is used only when asked for.

    @classmethod
    def create(cls, settings: Settings, is_alone: bool) -> Learner:
        """Set the learner up. It `is_alone` if no other competes. A library that cannot load raises `DataError`."""
        raise NotImplementedError

    @classmethod
    def check_settings(cls, settings: Settings) -> None:
        """Refuse settings that it cannot honour, where it is the learner that was asked for."""

    @classmethod
    def check_actions(cls, is_experiment: bool, have_one_event: bool = True) -> None:
        """Refuse actions that it cannot serve, where it is the learner that was asked for."""

    @classmethod
    def is_worth_trying(cls, method: str, rows: int, likely_method: str) -> bool:
        """Tell the automatic choice whether to try it with a method. `likely_method` suits a flexible learner."""
        return True

    def path(self, task: Task, held_out: Array) -> Iterator[PathStep]:
        """From the simplest function on. `held_out` is a matrix of shape (features, rows)."""
        raise NotImplementedError

    def fit(self, task: Task, tuning: Tuning | None) -> FittedFunction:
        """With no tuning, nothing was validated."""
        raise NotImplementedError

    def fit_distributed(self, task: Task, distributed: DistributedTask, tuning: Tuning | None) -> FittedFunction:
        """`task` is on a sample of the rows of `distributed`. For most learners that has to do."""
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
