"""What all kinds of model share.

A `Learner` is set up from the user's `Settings`. Given a `Task`, it gives a path of ever less regularised `Function`s,
and cross-validation chooses the step of that path at which the final function is fitted.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Protocol

import numpy as np

from edcli.arrays import Array
from edcli.errors import UsageError
from edcli.features.kinds import Feature
from edcli.features.store import FeatureStore
from edcli.models.scores import Contributions
from edcli.options import FitOptions, KernelName, LearnerName, LossName, MethodName, Transform
from edcli.solver.design import DesignBlock, Pieces
from edcli.solver.losses import Target
from edcli.solver.newton import Solution
from edcli.sql import Query, Sql
from edcli.stored import Count, Stored, require
from edcli.text import mention, quoted

# Past this many rows, a boosted candidate has to be likely to win to be worth its time.
MANY_ROWS = 30_000
# The score of a task with one side only. It is well past every loss's margin.
_SURE_SCORE = 3.0


# Fitted functions.


class Level(NamedTuple):
    """A code of a category. UNSEEN stands for all the codes that a function does not list."""

    feature: int
    code: int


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

    def listed_codes(self) -> dict[int, Array]:
        """List, for each category that it uses, the codes that it tells apart. All the others score alike."""
        return {}

    def shifted(self, shifts: Mapping[Level, float]) -> Function:
        """Add an amount to the scores of the rows with each of some levels, of which training has shown little."""
        raise NotImplementedError

    def extra_columns(self, matrix: Array) -> dict[str, Array]:
        """Work out any columns that `predict` adds for this kind of model, such as a scorecard's points."""
        return {}

    def extra_columns_sql(self, query: Query) -> dict[str, Sql]:
        """Write what `extra_columns` does as SQL."""
        return {}

    def cuts(self) -> dict[int, list[float]]:
        """List, by feature, any cuts that people read as exact. Rounding must then carry no value across one."""
        return {}

    def trend(self, feature: int) -> int:
        """Return 1 if the score is sure never to fall as a feature grows, -1 if it never rises, and otherwise 0."""
        return 0


class Constant(Function, frozen=True, eq=True, tag="constant"):
    """A function that gives every row the same score."""

    value: float

    def score(self, matrix: Array) -> Array:
        return np.full(matrix.shape[1], self.value)

    def contributions(self, matrix: Array) -> Contributions:
        return Contributions(self.value, np.zeros(matrix.shape))

    def sql(self, query: Query) -> Sql:
        return query.named(self.value)


def check_coefficients(*arrays: Array) -> None:
    """Refuse coefficients far past any that training gives, so that no sum of products can overflow."""
    require(all((np.abs(array) <= 1e100).all() for array in arrays), "a coefficient is out of range")


# Learners.


class Learner:
    """A way to fit one kind of function to any task. The class attributes are all that training needs to know of it.

    A subclass is a frozen dataclass, since equal learners share their work. It needs `create`, `path` and `fit`.
    """

    name: ClassVar[str]  # As --learner takes it.
    words: ClassVar[str]  # As a sentence names it.
    function_type: ClassVar[type[Function]]
    # The usual favourite is first.
    methods: ClassVar[tuple[MethodName, ...]] = ("two-stage", "surrogate", "regression")
    patience = 2  # A path ends after so many steps without a lower held-out loss.

    is_linear_in_encoding = False  # If so, it takes --transform, --lambda and --no-intercept.
    takes_kernel = False
    takes_derived_features = True  # Those are the parts of dates, and the scores of free text.
    can_be_monotone = True  # If so, it honours `Task.directions`.
    is_only_on_request = False  # If so, the automatic choice never tries it.
    needs_validation = False  # If so, the automatic choice passes it over under --cv 0.
    stops_early = False  # If so, it has no default tuning, and rows are held out for it even under --cv 0.
    uses_lightgbm = False
    needs_rows_in_memory = False  # If so, it needs them all in memory, and learns from a sample of a large table.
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
        """Yield ever less regularised functions. `held_out` is a matrix of shape (features, rows)."""
        raise NotImplementedError

    def fit(self, task: Task, tuning: Tuning | None) -> FittedFunction:
        """Fit the final function at the chosen step or, with no tuning, at a default one."""
        raise NotImplementedError

    def fit_distributed(self, task: Task, distributed: DistributedTask, tuning: Tuning | None) -> FittedFunction:
        """Fit to the rows on a cluster. `task` holds a sample of them, which for most learners has to do."""
        return self.fit(task, tuning)

    def penalty_at(self, tuning: Tuning | None) -> float | None:
        """Return the penalty λ at the chosen step, if the learner has one."""
        return None

    @property
    def is_fixed(self) -> bool:
        """Whether the user has set the penalty, so that there is nothing to tune."""
        return False

    def variants(self) -> list[Learner]:
        """List the learners whose paths cross-validation should compare."""
        return [self]


@dataclass(frozen=True)
class MeanLearner(Learner):
    """A learner that predicts the mean, which is 0 for a standardised amount. Many effects are the same on all rows."""

    def path(self, task: Task, held_out: Array) -> Iterator[PathStep]:
        yield PathStep(np.zeros(held_out.shape[1]), lambda: Constant(0.0))

    def fit(self, task: Task, tuning: Tuning | None) -> FittedFunction:
        return FittedFunction(Constant(0.0))


@dataclass(frozen=True, eq=False)
class Task:
    """Some rows' features, and the target that a function is to be fitted to."""

    store: FeatureStore
    target: Target
    sampling_weight: Array  # (rows,). It leaves out the stakes, since the encoding is learned from it.
    is_weak: bool = False  # The signal is weak beside the noise, as an uplift's is.
    is_amount: bool = False  # The target is an amount of the two-stage method.

    def directions(self, monotone: Monotone) -> Array:
        """Return, for each feature, 1 if the function may not fall with it, -1 if it may not rise, and else 0."""
        features = self.store.features
        is_free = self.is_amount and not monotone.binds_amounts
        return np.array([0 if is_free else monotone.direction_of(feature.name) for feature in features])

    def trivial_function(self) -> Constant | None:
        """Return a constant if there is nothing to learn, as in a fold with one side only."""
        signs = self.target.sign[self.target.weight > 0]
        if not self.target.is_classification:
            return None if len(signs) > 1 else Constant(0.0)
        if not len(signs):
            return Constant(0.0)
        return None if signs.min() < signs.max() else Constant(_SURE_SCORE * float(signs[0]))


class DistributedTask(Protocol):
    """A task on all the rows of a table, where these lie on a cluster and only a sample is in memory."""

    def sample(self, size: int, features: tuple[Feature, ...]) -> tuple[FeatureStore, Array]:
        """Fetch the `fixed_sample` of the rows that have a sampling weight, and those weights."""

    def expanded(self, expand: Callable[[Array], DesignBlock]) -> AbstractContextManager[Callable[[], Pieces]]:
        """Keep the rows' design on the workers within a `with` block, whose function gives the pieces afresh."""


class PathStep(NamedTuple):
    """One function on a learner's path, with its scores on the held-out rows."""

    held_out_scores: Array
    make_function: Callable[[], Function]  # Few steps are ever chosen, and making a function can be slow.


@dataclass(frozen=True)
class Tuning:
    """The point on a path that cross-validation chose."""

    learner: Learner
    step: int
    training_rows: int  # How many rows each fold trained on.


@dataclass(frozen=True, eq=False)
class FittedFunction:
    """A final function, with what is known of how it was fitted."""

    function: Function
    penalty: float | None = None
    solution: Solution | None = None  # It is set if the solver found the function.
    is_rounded: bool = False  # If so, the function lies a little off that solution.


# What the user asks of training.


class Settings(Stored, frozen=True, kw_only=True):
    """What the user asked of training. None leaves a choice open."""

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
    delay: str | None = None  # As it was typed.
    score: str | None = None
    depth: Count | None = None
    increasing: tuple[str, ...] = ()
    decreasing: tuple[str, ...] = ()

    @staticmethod
    def of(options: FitOptions) -> Settings:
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
        return Monotone(self.increasing, self.decreasing, binds_amounts=self.score is not None)


@dataclass(frozen=True)
class Monotone:
    """The columns with which the probability, or else the score, never falls, and those with which it never rises."""

    increasing: tuple[str, ...] = ()
    decreasing: tuple[str, ...] = ()
    binds_amounts: bool = False  # If so, the two-stage method's amounts follow them too, and so does the gain.

    def __bool__(self) -> bool:
        return bool(self.increasing or self.decreasing)

    @property
    def flags(self) -> dict[str, str]:
        """The flag that names each column."""
        return dict.fromkeys(self.increasing, "--increasing") | dict.fromkeys(self.decreasing, "--decreasing")

    def direction_of(self, name: str) -> int:
        """Return 1 for an increasing column, -1 for a decreasing one, and otherwise 0."""
        return (name in self.increasing) - (name in self.decreasing)


@dataclass(frozen=True)
class Configuration:
    """A method with its learner and loss. Training chooses among these."""

    method: str
    learner: str
    loss: LossName | None = None  # Only a surrogate has one.

    @property
    def name(self) -> str:
        return self.learner if self.learner == self.method else f"{self.learner} {self.loss or self.method}"

    @property
    def flags(self) -> str:
        """The flags that ask for it."""
        if self.learner == self.method:
            return mention("--learner", self.learner)
        loss_or_method = mention("--loss", self.loss) if self.loss else mention("--method", self.method)
        return f"{mention('--learner', self.learner)} {loss_or_method}"
