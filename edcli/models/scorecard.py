"""A scorecard: whole points for each bin of each column. Its score follows from their sum alone."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, NamedTuple

import numpy as np
from msgspec import Meta

from edcli import sql
from edcli.arrays import Array, as_copies, join_rows, split_rows
from edcli.errors import UsageError
from edcli.features.kinds import Feature
from edcli.features.store import StoredPart
from edcli.models.base import FittedFunction, Function, Learner, Monotone, PathStep, Settings, Task, Tuning
from edcli.models.binning import Backfitting, Bins, FineBins, LevelBins, NumberBins
from edcli.models.scores import Contributions
from edcli.solver.design import Design, DesignBlock
from edcli.solver.newton import Solution, solve
from edcli.sql import Query, Sql
from edcli.stored import Counts, Floats, Stored, are_indices, require
from edcli.text import mention, quoted

# So many points stand for these odds against the event, and so many more double them.
ANCHOR_POINTS, ANCHOR_ODDS, POINTS_TO_DOUBLE = 600, 50, 20


_MOST_POINTS = 10**9


class PointScale(NamedTuple):
    at_zero: float
    per_point: float

    def points_for(self, score: float) -> float:
        return (score - self.at_zero) / self.per_point


# To the log-odds of the event. The digits are written out, since a logarithm's last one can vary with the machine.
# Saved models are checked against it, so it must not change.
ODDS_SCALE = PointScale(at_zero=16.882392411370212, per_point=-0.03465735902799726)


class CardColumn(Stored, frozen=True, eq=False):
    """The arrays have an entry for each bin, and a last one for gaps."""

    bins: Bins
    points: Counts
    shares: Floats  # Of the training weight.

    @property
    def mean_points(self) -> float:
        return float(self.points @ self.shares)

    @property
    def trend(self) -> int:
        """1 if a number's points only rise with it, -1 if they only fall, and otherwise 0."""
        steps = np.diff(self.points[:-1])
        return int((steps > 0).any()) - int((steps < 0).any()) if isinstance(self.bins, NumberBins) else 0

    def points_of(self, matrix: Array) -> Array:
        return np.asarray(self.points.take(self.bins.of(matrix)))

    def sql(self, query: Query) -> Sql:
        *points, if_missing = map(sql.whole, self.points)
        return self.bins.sql(query, points, if_missing)

    def check(self, feature: Feature) -> None:
        has_each_bin = len(self.points) == len(self.shares) == self.bins.count + 1
        is_in_range = (self.points <= _MOST_POINTS).all() and ((self.shares >= 0) & (self.shares <= 1.001)).all()
        require(self.bins.fits(feature) and has_each_bin, f"the bins of {quoted(feature.name)} do not match it")
        require(is_in_range, "a card's points or shares are out of range")


class Card(Function, frozen=True, tag="card"):
    base_points: Annotated[int, Meta(ge=-_MOST_POINTS, le=_MOST_POINTS)]
    columns: tuple[CardColumn, ...]  # Only those that earn a place.
    at_zero: float
    per_point: float

    def points(self, matrix: Array) -> Array:
        total = np.full(matrix.shape[1], self.base_points, np.int64)
        for column in self.columns:
            total += column.points_of(matrix)
        return total

    def score(self, matrix: Array) -> Array:
        return self.at_zero + self.per_point * self.points(matrix)

    def contributions(self, matrix: Array) -> Contributions:
        by_feature = np.zeros(matrix.shape)
        for column in self.columns:
            by_feature[column.bins.feature] = self.per_point * (column.points_of(matrix) - column.mean_points)
        mean_points = self.base_points + math.fsum(column.mean_points for column in self.columns)
        return Contributions(self.at_zero + self.per_point * mean_points, by_feature)

    def sql(self, query: Query) -> Sql:
        return query.named(self.at_zero + self.per_point * self._points_sql(query).cast("DOUBLE"))

    def _points_sql(self, query: Query) -> Sql:
        def write() -> Sql:
            return query.total([sql.whole(self.base_points), *(column.sql(query) for column in self.columns)])

        return query.once((self, "points"), write)

    def extra_columns(self, matrix: Array) -> dict[str, Array]:
        return {"points": self.points(matrix)}

    def extra_columns_sql(self, query: Query) -> dict[str, Sql]:
        return {"points": self._points_sql(query)}

    def trend(self, feature: int) -> int:
        trend_of_points = next((column.trend for column in self.columns if column.bins.feature == feature), 0)
        return trend_of_points if self.per_point > 0 else -trend_of_points

    def check(self, features: Sequence[Feature]) -> None:
        indices = np.array([column.bins.feature for column in self.columns])
        require(are_indices(indices, len(features)) and (np.diff(indices) > 0).all(), "a card's column is unknown")
        for column in self.columns:
            column.check(features[column.bins.feature])


# The scorecard. Its path lowers the fee that each cut has to earn, and so goes from few bins to many.


_FEES = (200.0, 60.0, 30.0, 18.0, 12.0, 8.0, 5.5, 4.0)
_UNVALIDATED_STEP = _FEES.index(8.0)
# An amount is standardised, and gets 50 points for a standard deviation.
_AMOUNT_SCALE = PointScale(at_zero=0.0, per_point=0.02)


@dataclass(frozen=True, eq=False)
class _Chosen:
    """A column's bins, as steps: one into each bin from the one before, and one for gaps."""

    fine: FineBins
    group: Array
    values_gaps: bool

    @cached_property
    def steps(self) -> Array:
        """Those that a row takes in each fine bin, and with a gap. Shape (fine bins + 1, steps)."""
        group = np.append(self.group, self.group[self.fine.usual_bin])
        into_bins = group[:, None] >= np.arange(1, group.max() + 1)
        is_gap = np.arange(len(group))[:, None] == len(self.group)
        return np.hstack([into_bins, is_gap] if self.values_gaps else [into_bins]).astype(np.float32)

    @property
    def signs(self) -> list[int]:
        return [self.fine.direction] * int(self.group.max()) + [0] * self.values_gaps


@dataclass(frozen=True)
class ScorecardLearner(Learner):
    monotone: Monotone

    name = "scorecard"
    words = "a scorecard"
    function_type = Card
    methods = ("two-stage",)
    patience = len(_FEES)  # A fee that admits nothing new says nothing of the next.
    takes_date_parts = False  # They would give a column more bins.
    is_only_on_request = True

    @classmethod
    def create(cls, settings: Settings, is_alone: bool) -> Learner:
        return cls(settings.monotone)

    @classmethod
    def check_settings(cls, settings: Settings) -> None:
        if settings.loss or settings.method in ("surrogate", "regression"):
            flag = "--loss" if settings.loss else mention("--method", settings.method)
            raise UsageError(
                f"{mention(flag)}: a scorecard's points stand for odds, so it takes only "
                f"{mention('--method', 'two-stage')}."
            )

    @classmethod
    def check_actions(cls, is_experiment: bool, have_one_event: bool = True) -> None:
        if is_experiment:
            raise UsageError(
                f"{mention('--learner', 'scorecard')}: its points stand for one chance, which under "
                f"{mention('--treatment')} each action changes. Use {mention('--learner', 'linear')}."
            )
        if not have_one_event:
            raise UsageError(
                f"{mention('--learner', 'scorecard')}: its points stand for one chance, but the actions' values are "
                "above 0 on different rows. Fit a scorecard for each action."
            )

    def path(self, task: Task, held_out: Array) -> Iterator[PathStep]:
        search = Backfitting(task, task.directions(self.monotone))
        for fee in _FEES:
            search.settle(fee)
            yield PathStep(search.scores(held_out), _Layout(task, search).card)

    def fit(self, task: Task, tuning: Tuning | None) -> FittedFunction:
        search = Backfitting(task, task.directions(self.monotone))
        for fee in _FEES[: 1 + (tuning.step if tuning else _UNVALIDATED_STEP)]:
            search.settle(fee)
        layout = _Layout(task, search)
        return FittedFunction(layout.card(), solution=layout.solution, is_rounded=True)


class _Layout:
    """The bins that a search has reached. Their points are fitted together, on all the rows, and then rounded."""

    def __init__(self, task: Task, search: Backfitting) -> None:
        self._task, self._damping, self._constant = task, search.damping, search.best_constant
        columns = (_Chosen(column.fine, column.group, column.values_gaps) for column in search.columns)
        self._columns = [column for column in columns if column.signs]

    @cached_property
    def solution(self) -> Solution | None:
        """None where no column has earned a place."""
        if not self._columns:
            return None
        task = self._task

        def expand(part: StoredPart) -> DesignBlock:
            matrix = part()
            return DesignBlock.of(np.hstack([each.steps[each.fine.bins.of(matrix)] for each in self._columns]))

        design = Design.build(task.store.parts, expand, len(task.store))
        signs = np.concatenate([column.signs for column in self._columns])
        return solve(design, task.target, self._damping / as_copies(task.sampling_weight).sum(), signs=signs)

    def card(self) -> Card:
        scale = ODDS_SCALE if self._task.target.has_sides else _AMOUNT_SCALE
        if self.solution is None:
            return Card(round(scale.points_for(self._constant)), (), *scale)
        *by_column, [intercept] = split_rows(
            self.solution.coefficients, [*(len(each.signs) for each in self._columns), 1]
        )
        base_points, columns = scale.points_for(intercept), []
        for chosen, coefficients in zip(self._columns, by_column, strict=True):
            exact_points = np.array([math.fsum(steps * coefficients) for steps in chosen.steps]) / scale.per_point
            points, shares = np.rint(exact_points - exact_points.min()).astype(np.int64), self._shares(chosen.fine)
            base_points += shares @ (exact_points - points)  # Rounding leaves the mean where it was.
            if points.any():
                columns.append(_card_column(chosen.fine, points, shares))
        return Card(round(base_points), tuple(columns), *scale)

    def _shares(self, fine: FineBins) -> Array:
        store, weight = self._task.store, self._task.sampling_weight
        return np.asarray(np.bincount(join_rows(store.map(fine.bins.of)), weight, fine.bins.count + 1) / weight.sum())


def _card_column(fine: FineBins, points: Array, shares: Array) -> CardColumn:
    """From those of the fine bins. Neighbours with the same points become one, as do any such levels."""
    if isinstance(fine.bins, LevelBins):
        group = np.unique(points[:-1], return_inverse=True)[1]
    else:
        group = np.append(0, np.cumsum(np.diff(points[:-1]) != 0))
    with_missing = np.append(group, group.max() + 1)
    first_of_each = np.unique(with_missing, return_index=True)[1]
    return CardColumn(
        fine.bins.joined(group), points[first_of_each], np.asarray(np.bincount(with_missing, shares), float)
    )
