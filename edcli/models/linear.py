"""The linear model: a weighted sum of the encoded features, and its learner, which follows a path of penalties."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np

from edcli import sql
from edcli.arrays import Array
from edcli.features.encoder import Encoder, encoding_size, learn_encoder
from edcli.features.kinds import Feature
from edcli.features.store import FeatureStore
from edcli.models.base import (
    DistributedTask,
    FittedFunction,
    Function,
    Learner,
    Level,
    PathStep,
    Settings,
    Task,
    Tuning,
    check_coefficients,
)
from edcli.models.scores import Contributions
from edcli.solver.design import Design, DesignBlock
from edcli.solver.newton import solve, solve_pieces
from edcli.sql import Query, Sql
from edcli.stored import Floats, require

# The path of λ.
PENALTIES = (10.0, 3.0, 1.0, 0.3, 0.1, 0.03, 0.01, 3e-3, 1e-3, 3e-4, 1e-4, 3e-5, 1e-5, 3e-6, 1e-6)
UNVALIDATED_PENALTY = 1e-3
# Folds only have to rank penalties, and where the design is wide each further digit is slow.
_FOLD_TOLERANCE = 1e-4
_WIDE_FOLD_TOLERANCE = 3e-3
_WIDE_COLUMNS = 1_000


class Linear(Function, frozen=True, tag="linear"):
    """An intercept plus a coefficient times each encoded column. Scoring it needs NumPy alone."""

    encoder: Encoder
    coefficients: Floats  # (encoded columns,)
    intercept: float

    def score(self, matrix: Array) -> Array:
        if matrix.shape[1] == 1:  # A running sum adds in the same order, in a few calls of NumPy.
            numbers = self.encoder.encode_numbers(matrix)[:, 0]
            of_numbers, of_levels = (
                self.coefficients[: len(numbers)] * numbers,
                self.coefficients.take(self.encoder.level_columns(matrix)),
            )
            return np.concatenate(([self.intercept], of_numbers, of_levels)).cumsum()[-1:]
        total = np.full(matrix.shape[1], self.intercept)
        for _, term in self._terms(matrix):
            total += term
        return total

    def contributions(self, matrix: Array) -> Contributions:
        encoder = self.encoder
        typical_terms = np.bincount(encoder.source_features, self.coefficients * encoder.typical, len(matrix))
        by_feature = np.zeros(matrix.shape) - typical_terms[:, None]
        for feature, term in self._terms(matrix):
            by_feature[feature] += term
        return Contributions(self.intercept + typical_terms.sum(), by_feature)

    def _terms(self, matrix: Array) -> Iterator[tuple[int, Array]]:
        """Yield a feature's index and a term of each row's score, for each encoded number and each category."""
        numbers = self.encoder.encode_numbers(matrix)
        for feature, coefficient, values in zip(self.encoder.source_features, self.coefficients, numbers, strict=False):
            yield feature, coefficient * values
        yield from self.encoder.category_terms(self.coefficients, matrix)

    def listed_codes(self) -> dict[int, Array]:
        return self.encoder.listed_codes()

    def shifted(self, shifts: Mapping[Level, float]) -> Linear:
        return self.replace(coefficients=self.encoder.shifted(self.coefficients, shifts.items()))

    def sql(self, query: Query) -> Sql:
        numbers = self.encoder.numbers_sql(query)
        terms = [value * weight for value, weight in zip(numbers, self.coefficients.tolist(), strict=False) if weight]
        start = len(numbers)
        for category in self.encoder.categories:
            other_weight, *common_weights = self.coefficients[start : start + category.width].tolist()
            branches = zip(map(sql.integer, category.common_codes), common_weights, strict=True)
            terms.append(
                sql.case(branches, sql.number(other_weight).cast("DOUBLE"), of=query.feature(category.feature))
            )
            start += category.width
        return query.total([sql.number(self.intercept), *terms])

    def check(self, features: Sequence[Feature]) -> None:
        self.encoder.check(features)
        require(len(self.coefficients) == len(self.encoder.typical), "the coefficients do not match the encoding")
        check_coefficients(self.coefficients)


@dataclass(frozen=True)
class Basis:
    """The columns that the solver fits coefficients to, and the way from those coefficients to a function."""

    expand: Callable[[Array], DesignBlock]  # From a matrix of features to its design columns, in float32.
    make_function: Callable[[Array], Function]  # From the solver's coefficients.
    signs: Array | None = None  # The coefficients' sign constraints, as the solver takes them.

    def design(self, store: FeatureStore) -> Design:
        return Design.build(store.parts, lambda part: self.expand(part()), len(store))


@dataclass(frozen=True)
class LinearLearner(Learner):
    """A learner that minimises a penalised loss over a basis. A subclass may bring another basis."""

    settings: Settings

    name = "linear"
    words = "a linear model"
    function_type: ClassVar[type[Function]] = Linear
    is_linear_in_encoding = True
    can_be_distributed = True

    @classmethod
    def create(cls, settings: Settings, is_alone: bool) -> Learner:
        return cls(settings)

    def basis(self, task: Task) -> Basis:
        """Learn the basis from a task's rows."""
        return self._basis_of(learn_encoder(task.store, task.sampling_weight, self.settings.transform), task)

    def _basis_of(self, encoder: Encoder, task: Task) -> Basis:
        def make_function(coefficients: Array) -> Linear:
            return Linear(encoder, coefficients[:-1], intercept=float(coefficients[-1]))

        return Basis(encoder.design_block, make_function, encoder.signs(task.directions(self.settings.monotone)))

    @property
    def is_fixed(self) -> bool:
        return self.settings.penalty is not None

    def penalties_to_try(self) -> tuple[float, ...]:
        return PENALTIES

    def penalty_at(self, tuning: Tuning | None) -> float:
        if self.settings.penalty:
            return self.settings.penalty
        return self.penalties_to_try()[tuning.step] if tuning else UNVALIDATED_PENALTY

    def path(self, task: Task, held_out: Array) -> Iterator[PathStep]:
        basis = self.basis(task)
        design, held_out_block = basis.design(task.store), basis.expand(held_out)
        tolerance = _WIDE_FOLD_TOLERANCE if design.width > _WIDE_COLUMNS else _FOLD_TOLERANCE
        solve_at = partial(solve, design, task.target, intercept=self.settings.intercept, signs=basis.signs)
        start = None
        for penalty in [self.settings.penalty] if self.settings.penalty else self.penalties_to_try():
            coefficients = solve_at(penalty, start=start, tolerance=tolerance).coefficients
            # A loss that is not convex starts afresh, as the final fit will.
            start = coefficients if task.target.loss.convex else None
            yield PathStep(held_out_block.scores(coefficients), partial(basis.make_function, coefficients))

    def fit(self, task: Task, tuning: Tuning | None) -> FittedFunction:
        penalty, basis = self.penalty_at(tuning), self.basis(task)
        design = basis.design(task.store)
        solution = solve(design, task.target, penalty, intercept=self.settings.intercept, signs=basis.signs)
        return FittedFunction(basis.make_function(solution.coefficients), penalty, solution)

    def fit_distributed(self, task: Task, distributed: DistributedTask, tuning: Tuning | None) -> FittedFunction:
        """Fit to all the rows. The encoder learns from the sample that one machine takes, for the same optimum."""
        sample, weight = distributed.sample(encoding_size(task.store), task.store.features)
        encoder = learn_encoder(sample, weight, self.settings.transform)
        penalty, basis = self.penalty_at(tuning), self._basis_of(encoder, task)
        with distributed.expanded(basis.expand) as new_pieces:
            solution = solve_pieces(new_pieces, task.target.loss, penalty, self.settings.intercept, basis.signs)
        return FittedFunction(basis.make_function(solution.coefficients), penalty, solution)
