"""The scorecard: whole points for each bin of each column, and a score that follows from their sum alone.

Its learner finds the bins by backfitting (`binning.py`), fits their points together, and then rounds them.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, NamedTuple

import numpy as np
from msgspec import Meta

from edcli import sql
from edcli.arrays import Array, frequency_weights, join_rows, split_rows
from edcli.errors import UsageError
from edcli.features.kinds import MISSING, Feature
from edcli.features.store import StoredPart
from edcli.models.base import FittedFunction, Function, Learner, Level, Monotone, PathStep, Settings, Task, Tuning
from edcli.models.binning import Backfitting, Bins, FineBins, LevelBins, NumberBins
from edcli.models.scores import Contributions
from edcli.solver.design import Design, DesignBlock
from edcli.solver.newton import Solution, solve
from edcli.sql import Query, Sql
from edcli.stored import Counts, Floats, Stored, are_indices, require
from edcli.text import mention, quoted


class _PointScale(NamedTuple):
    """A straight line from a sum of points to a score."""

    at_zero: float
    per_point: float

    def points_for(self, score: float) -> float:
        return (score - self.at_zero) / self.per_point


# So many points stand for these odds against the event, and so many more double them.
ANCHOR_POINTS, ANCHOR_ODDS, POINTS_TO_DOUBLE = 600, 50, 20
# This leads from points to the event's log-odds. Saved models are checked against it, so it must not change.
# The digits are written out, since a logarithm's last one can vary with the machine.
ODDS_SCALE = _PointScale(at_zero=16.882392411370212, per_point=-0.03465735902799726)
# An amount is standardised, and gets 50 points for a standard deviation.
_AMOUNT_SCALE = _PointScale(at_zero=0.0, per_point=0.02)
_MOST_POINTS = 10**9

# The path of the penalty for a split, in multiples of the noise level.
_SPLIT_PENALTIES = (200.0, 60.0, 30.0, 18.0, 12.0, 8.0, 5.5, 4.0)
_UNVALIDATED_STEP = _SPLIT_PENALTIES.index(8.0)


class Card(Function, frozen=True, tag="card"):
    """A function whose score is `at_zero` + `per_point` × a row's points."""

    base_points: Annotated[int, Meta(ge=-_MOST_POINTS, le=_MOST_POINTS)]
    columns: tuple[CardColumn, ...]  # Only the columns that give points are here.
    at_zero: float
    per_point: float

    def points(self, matrix: Array) -> Array:
        """Add up each row's points."""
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

    def listed_codes(self) -> dict[int, Array]:
        all_bins = (column.bins for column in self.columns)
        return {
            bins.feature: np.concatenate([[MISSING], *bins.codes]) for bins in all_bins if isinstance(bins, LevelBins)
        }

    def shifted(self, shifts: Mapping[Level, float]) -> Card:
        columns = {column.bins.feature: column for column in self.columns}
        for (feature, code), shift in shifts.items():
            columns[feature] = columns[feature].shifted(code, round(shift / self.per_point))
        return self.replace(columns=tuple(columns.values()))

    def sql(self, query: Query) -> Sql:
        return query.named(self.at_zero + self.per_point * self._points_sql(query).cast("DOUBLE"))

    def _points_sql(self, query: Query) -> Sql:
        def write() -> Sql:
            return query.total([sql.integer(self.base_points), *(column.sql(query) for column in self.columns)])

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


class CardColumn(Stored, frozen=True, eq=False):
    """One column of a card. The arrays have an entry for each bin, and a last one for missing values."""

    bins: Bins
    points: Counts
    shares: Floats  # Each bin's share of the training weight.

    @property
    def mean_points(self) -> float:
        return float(self.points @ self.shares)

    @property
    def trend(self) -> int:
        """The direction of a number's points: 1 if they only rise with it, -1 if they only fall, and otherwise 0."""
        steps = np.diff(self.points[:-1])
        return int((steps > 0).any()) - int((steps < 0).any()) if isinstance(self.bins, NumberBins) else 0

    def points_of(self, matrix: Array) -> Array:
        return np.asarray(self.points.take(self.bins.assign(matrix)))

    def shifted(self, code: int, change: int) -> CardColumn:
        """Change a category's points for missing values, or for the other levels, which then get a bin of their own."""
        bins, points, shares = self.bins, self.points.copy(), self.shares
        assert isinstance(bins, LevelBins)
        if change and code != MISSING and len(bins.codes[bins.bin_of_others]):
            points, shares = np.insert(points, -1, points[bins.bin_of_others]), np.insert(shares, -1, 0)
            bins = LevelBins(bins.feature, (*bins.codes, np.empty(0, np.int64)), bin_of_others=bins.count)
        changed = -1 if code == MISSING else bins.bin_of_others
        points[changed] = max(points[changed] + change, 0)
        return CardColumn(bins, points, shares)

    def sql(self, query: Query) -> Sql:
        *points, if_missing = map(sql.integer, self.points)
        return self.bins.sql(query, points, if_missing)

    def check(self, feature: Feature) -> None:
        has_every_bin = len(self.points) == len(self.shares) == self.bins.count + 1
        is_in_range = (self.points <= _MOST_POINTS).all() and ((self.shares >= 0) & (self.shares <= 1.001)).all()
        require(self.bins.matches(feature) and has_every_bin, f"the bins of {quoted(feature.name)} do not match it")
        require(is_in_range, "a card's points or shares are out of range")


@dataclass(frozen=True)
class ScorecardLearner(Learner):
    """A learner whose path lowers the penalty for a split, and so goes from few bins to many."""

    monotone: Monotone

    name = "scorecard"
    words = "a scorecard"
    function_type = Card
    methods = ("two-stage",)
    patience = len(_SPLIT_PENALTIES)  # A penalty that admits nothing new says nothing of the next.
    takes_derived_features = False  # A card lists only what a person can look up.
    is_only_on_request = True

    @classmethod
    def create(cls, settings: Settings, is_alone: bool) -> Learner:
        return cls(settings.monotone)

    @classmethod
    def check_settings(cls, settings: Settings) -> None:
        if settings.loss or settings.method in ("surrogate", "regression"):
            flag = mention("--loss") if settings.loss else mention("--method", settings.method)
            raise UsageError(
                f"{flag}: a scorecard's points stand for odds, so it takes only {mention('--method', 'two-stage')}."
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
        for penalty in _SPLIT_PENALTIES:
            search.run(penalty)
            yield PathStep(search.scores(held_out), _PointsFit(task, search).card)

    def fit(self, task: Task, tuning: Tuning | None) -> FittedFunction:
        search = Backfitting(task, task.directions(self.monotone))
        for penalty in _SPLIT_PENALTIES[: 1 + (tuning.step if tuning else _UNVALIDATED_STEP)]:
            search.run(penalty)
        points_fit = _PointsFit(task, search)
        return FittedFunction(points_fit.card(), solution=points_fit.solution, is_rounded=True)


@dataclass(frozen=True, eq=False)
class _MergedBins:
    """A column's merged bins as steps for the solver: one into each bin from the one before, and one for missing."""

    fine: FineBins
    group: Array
    has_missing_bin: bool

    @cached_property
    def steps(self) -> Array:
        """The steps that a row takes in each fine bin, and with a missing value. Shape (fine bins + 1, steps)."""
        group = np.append(self.group, self.group[self.fine.usual_bin])
        into_bins = group[:, None] >= np.arange(1, group.max() + 1)
        is_missing = np.arange(len(group))[:, None] == len(self.group)
        return np.hstack([into_bins, is_missing] if self.has_missing_bin else [into_bins]).astype(np.float32)

    @property
    def signs(self) -> list[int]:
        """The sign constraint on each step's coefficient."""
        return [self.fine.direction] * int(self.group.max()) + [0] * self.has_missing_bin


class _PointsFit:
    """The points for the bins that a search has reached. They are fitted on all the rows, when first asked for."""

    def __init__(self, task: Task, search: Backfitting) -> None:
        self._task, self._l2_penalty, self._constant = task, search.l2_penalty, search.best_constant
        columns = (_MergedBins(column.fine, column.group, column.has_missing_bin) for column in search.columns)
        self._columns = [column for column in columns if column.signs]

    @cached_property
    def solution(self) -> Solution | None:
        """The steps' coefficients, or None if no column has more than one bin."""
        task, columns = self._task, self._columns
        if not columns:
            return None

        def expand(part: StoredPart) -> DesignBlock:
            matrix = part()
            return DesignBlock.of(np.hstack([column.steps[column.fine.bins.assign(matrix)] for column in columns]))

        design = Design.build(task.store.parts, expand, len(task.store))
        signs = np.concatenate([column.signs for column in columns])
        return solve(design, task.target, self._l2_penalty / frequency_weights(task.sampling_weight).sum(), signs=signs)

    def card(self) -> Card:
        """Round the solution to whole points, with 0 for the lowest bin of each column."""
        scale = ODDS_SCALE if self._task.target.is_classification else _AMOUNT_SCALE
        if self.solution is None:
            return Card(round(scale.points_for(self._constant)), (), *scale)
        step_counts = [len(column.signs) for column in self._columns]
        *by_column, [intercept] = split_rows(self.solution.coefficients, [*step_counts, 1])
        base_points, columns = scale.points_for(intercept), []
        for column, coefficients in zip(self._columns, by_column, strict=True):
            exact_points = np.array([math.fsum(steps * coefficients) for steps in column.steps]) / scale.per_point
            points, shares = np.rint(exact_points - exact_points.min()).astype(np.int64), self._shares(column.fine)
            base_points += shares @ (exact_points - points)  # Rounding leaves the mean where it was.
            if points.any():
                columns.append(_card_column(column.fine, points, shares))
        return Card(round(base_points), tuple(columns), *scale)

    def _shares(self, fine: FineBins) -> Array:
        """Work out each fine bin's share of the training weight."""
        store, weight = self._task.store, self._task.sampling_weight
        return np.asarray(
            np.bincount(join_rows(store.map(fine.bins.assign)), weight, fine.bins.count + 1) / weight.sum()
        )


def _card_column(fine: FineBins, points: Array, shares: Array) -> CardColumn:
    """Make a card's column from the fine bins' points and shares. Neighbours, or levels, with equal points merge."""
    if isinstance(fine.bins, LevelBins):
        group = np.unique(points[:-1], return_inverse=True)[1]
    else:
        group = np.append(0, np.cumsum(np.diff(points[:-1]) != 0))
    with_missing = np.append(group, group.max() + 1)
    first_in_group = np.unique(with_missing, return_index=True)[1]
    group_shares = np.asarray(np.bincount(with_missing, shares), float)
    return CardColumn(fine.bins.merged(group), points[first_in_group], group_shares)
