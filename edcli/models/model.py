"""A fitted model: its features and, for each action, the costs, the scorer and a record of the training."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Literal

import numpy as np
from msgspec import Meta, field

from edcli import sql
from edcli.arrays import Array
from edcli.costs.expression import parse
from edcli.costs.prices import StakeRanges
from edcli.costs.spec import (
    LARGEST_COST,
    ActionSet,
    CostMatrix,
    Costs,
    FixedPrices,
    Treatment,
    gain_if_negative,
    gain_if_positive,
    no_prices,
)
from edcli.data.duplicates import SeenRows
from edcli.data.examples import ModelInput
from edcli.errors import DataError
from edcli.features.drift import DriftMeter, TrainingHistograms
from edcli.features.kinds import Feature, IgnoredColumn, check_features, new_feature, whole_columns
from edcli.history.plan import History
from edcli.io.dialect import SavedDialect, can_separate
from edcli.io.sources import FileRecord
from edcli.models.base import Configuration, Constant, Function, Settings
from edcli.models.format1 import Format1Scorer
from edcli.models.outcome_bands import OutcomeBands
from edcli.models.reasons import Influence
from edcli.models.registry import LEARNERS
from edcli.models.rules import Tree
from edcli.models.scorecard import ODDS_SCALE, Card
from edcli.models.scorers import Average, IncrementalGain, Member, Rule, Scorer, TwoStage
from edcli.models.scores import Scores, SqlPrices, SqlScores, between_outcomes, between_outcomes_sql
from edcli.models.spend import ProbabilityBounds
from edcli.options import DateOrder, LossName
from edcli.solver.losses import LOSSES, Loss
from edcli.spelling import LEVEL_RULES
from edcli.sql import Query, Sql
from edcli.stored import Count, Name, NotNegative, Positive, Share, Stored, require

# msgspec reads a field by its type, which therefore has to list every kind of scorer.
if TYPE_CHECKING:
    AnyScorer = Scorer
else:
    AnyScorer = Member | Average | Format1Scorer


class FittedModel(Stored, frozen=True, eq=False, kw_only=True):
    """The whole model file, but for the keys that `file.py` puts first."""

    otherwise: Name | None  # The name of not acting, as in `ActionSet`.
    treatment: Treatment | None
    settings: Settings
    history: History | None  # How its table is made from a log or from related tables.
    repeated_id: Name | None  # The column that took the place of --group.
    level_rule: Count  # A key of LEVEL_RULES.
    features: tuple[Feature, ...]
    ignored: tuple[IgnoredColumn, ...]
    durations: tuple[Name, ...]  # The columns that it reads, and that had the type of a duration in training.
    saved_dialect: SavedDialect = field(name="habits")
    provenance: Provenance | None
    seen_rows: SeenRows | None
    histograms: TrainingHistograms
    actions: Annotated[tuple[FittedAction, ...], Meta(min_length=1)]

    @cached_property
    def action_set(self) -> ActionSet:
        return ActionSet(tuple(action.costs for action in self.actions), self.otherwise, self.treatment)

    @cached_property
    def columns(self) -> tuple[Feature, ...]:
        """The features without the parts of dates."""
        return whole_columns(self.features)

    @property
    def typical_action(self) -> FittedAction:
        """The action that stands for the model. All have its configuration, but for any left with a constant."""
        return next((action for action in self.actions if action.loss), self.actions[0])

    @property
    def loss(self) -> Loss | None:
        return self.typical_action.loss

    @property
    def is_linear_hinge(self) -> bool:
        return self.typical_action.configuration == Configuration("surrogate", "linear", "hinge")

    @property
    def has_one_probability(self) -> bool:
        """Whether a row's probability is the same for every action."""
        return self.shows_probability and len({action.training.event for action in self.actions}) == 1

    @property
    def main_function(self) -> Function:
        """The function that ranks the rows by their probability. Without one, a constant stands in."""
        return self.actions[0].scorer.main_function or Constant(0.0)

    @property
    def card(self) -> Card | None:
        """A scorecard's card for the probability, which all its actions share."""
        return self.main_function if isinstance(self.main_function, Card) else None

    @property
    def trees(self) -> list[Tree]:
        """A rule's tree for each action. Any other model has none."""
        return [tree for action in self.actions if isinstance(tree := action.scorer.main_function, Tree)]

    @property
    def horizon(self) -> str | None:
        return self.history.horizon if self.history else None

    def drift_meter(self) -> DriftMeter:
        return DriftMeter(self.features, self.histograms, self.history.ageing_columns if self.history else ())

    @property
    def levels_by_column(self) -> dict[str, tuple[str, ...]]:
        return {column.name: column.levels for column in self.columns}

    @property
    def shows_probability(self) -> bool:
        """Whether outputs give the event's probability. In an experiment it has none, since each action changes it."""
        return not self.treatment and all(action.has_probability for action in self.actions)

    def check(self) -> None:
        """Refuse a loaded model whose parts disagree, by raising `ValueError` with the cause."""
        require(self.level_rule in LEVEL_RULES, "its rule for matching levels is unknown")
        self.action_set.check()
        if self.history:
            self.history.check()
        check_features(self.features)
        ordered = {feature.name for feature in self.columns if feature.is_ordered}
        require(ordered.issuperset(self.settings.monotone.flags), "a monotone column is no number or date")
        require(can_separate(self.saved_dialect.separator or ","), "its separator is no mark")
        self.histograms.check(self.columns)
        shapes = {tuple(branch.questions for branch in tree.branches) for tree in self.trees}
        is_rule = [action.is_rule for action in self.actions]
        require(len(self.trees) == sum(is_rule) == len(shapes) * len(is_rule), "the actions' rules differ")
        for action in self.actions:
            action.check(self.features)
            self._check_card(action)
            wrong_kind, components = TwoStage if self.treatment else IncrementalGain, action.scorer.components
            require(not any(isinstance(scorer, wrong_kind) for scorer in components), "a scorer is out of place")
        # Numbers that are each finite can still overflow together, so a row of missing values and one of 1s are tried.
        batch = ModelInput(np.tile(np.array([np.nan, 1], np.float32), (len(self.features), 1)), no_prices(2))
        scores = [action.scorer.scores(batch).score for action in self.actions]
        require(np.isfinite(scores).all(), "its scores are not finite")

    def _check_card(self, action: FittedAction) -> None:
        card, is_scorecard = self.card, action.configuration.learner == "scorecard"
        require((card is not None) == is_scorecard, "a card does not match its learner")
        if card:
            require(action.scorer.main_function is card, "the actions' cards differ")
            require((card.at_zero, card.per_point) == ODDS_SCALE, "the card's points are on another scale")


class FittedAction(Stored, frozen=True, eq=False):
    """The model of one action against not acting."""

    name: Name
    costs: Costs
    training: TrainingFacts
    scorer: AnyScorer

    def scores(self, batch: ModelInput) -> Scores:
        """Work out each row's score and expected gain, at the costs that it was fitted at."""
        scores = self.scorer.scores(batch)
        if self._regresses_on_known_outcomes:
            scores = between_outcomes(scores, batch.prices)
        if not (np.isfinite(scores.score).all() and np.isfinite(scores.expected_gain).all()):
            raise DataError("A score is not finite, so the model is damaged. Restore it from a copy, or fit it again.")
        return scores

    @property
    def configuration(self) -> Configuration:
        """What the members have in common, with "average" where they differ."""
        members = self.training.members
        if len(members) == 1:
            return members[0].configuration
        methods, learners = {member.method for member in members}, {member.learner for member in members}
        method, learner = (names.pop() if len(names) == 1 else "average" for names in (methods, learners))
        return Configuration(method, learner)

    @property
    def penalty(self) -> float | None:
        members = self.training.members
        return members[0].penalty if len(members) == 1 else None

    @property
    def loss(self) -> Loss | None:
        name = self.configuration.loss
        return LOSSES[name] if name else None

    @property
    def has_probability(self) -> bool:
        return "two-stage" in self.scorer.methods

    @property
    def is_rule(self) -> bool:
        return isinstance(self.scorer, Rule)

    @property
    def implies_probability(self) -> bool:
        """Whether its expected gain tells the event's probability. A rule's cannot if prices vary within a branch."""
        return self.costs.label_fixes_gain and not (self.is_rule and self.costs.known_columns())

    @property
    def uses_prices(self) -> bool:
        """Whether its scores depend on each row's known prices."""
        return self.scorer.uses_prices or self._regresses_on_known_outcomes

    @property
    def needs_prices(self) -> bool:
        """Whether a row without its prices is refused. If not, the usual ones stand in."""
        return self.has_probability or self.costs.is_incremental

    @property
    def reads_prices(self) -> bool:
        """Whether the prices are worked out for each row at all. A rule only watches them for a change."""
        return self.needs_prices or self.uses_prices or self.is_rule or not self.costs.known_columns()

    @property
    def follows_prices(self) -> bool:
        """Whether it responds exactly to a price that it never saw in training."""
        return self.scorer.methods <= ({"two-stage"} if self.costs.gamma is None else {"two-stage", "regression"})

    @property
    def _unlearned_columns(self) -> list[str]:
        """The columns in the known costs that are not features."""
        features = {influence.name for influence in self.training.influences}
        return [name for name in self.costs.known_columns() if name not in features]

    @cached_property
    def _regresses_on_known_outcomes(self) -> bool:
        """Whether a regression has a part in it, though the prices give the gain of both outcomes."""
        has_prices = self.scorer.uses_prices or not self._unlearned_columns
        return "regression" in self.scorer.methods and has_prices and self.costs.label_fixes_gain

    def price_warning(self, has_new_costs: bool) -> str | None:
        """Say how it may misjudge rows whose costs come from columns."""
        if not self.costs.known_columns():
            return None
        return self.scorer.price_warning(self.costs, self._unlearned_columns, has_new_costs)

    def sql(self, query: Query) -> SqlScores:
        """Write what `scores` does as SQL."""
        cells = self._prices_sql(query)
        prices = SqlPrices(cells, query.named(gain_if_positive(cells)), query.named(gain_if_negative(cells)))
        scores = self.scorer.sql(query, prices)
        return between_outcomes_sql(query, scores, prices) if self._regresses_on_known_outcomes else scores

    def _prices_sql(self, query: Query) -> CostMatrix[Sql]:
        """Write the known prices. One that cannot be worked out is a fault, or is replaced, just as in `predict`."""
        cells = self.costs.known_cells()
        if not self.reads_prices:
            return cells.map(lambda _: query.named(0.0))

        def price(cell: str, usual: float) -> Sql:
            value = query.named(parse(cell).sql(query))
            if not parse(cell).columns:
                return value
            usable = query.named(sql.where(sql.call("ABS", value) < LARGEST_COST, value))
            if self.needs_prices:
                query.faults.append(usable.is_null())
            return query.named(sql.call("COALESCE", usable, usual))

        prices = cells.map_with(self.training.usual_prices, price)
        if not self.follows_prices:
            query.faults += self._changed_costs_sql(query)
        if self.needs_prices and self.costs.form == "label":
            query.faults.append((prices.tp <= 0) | (prices.tp >= 1))
        return prices

    def _changed_costs_sql(self, query: Query) -> list[Sql]:
        """Write, for each cost's column that never varied in training, the condition that it has changed."""
        conditions = []
        for name, value in self.training.fixed_prices.columns.items():
            if name in self.costs.known_columns() and not isinstance(value, str):
                conditions.append(sql.call("ABS", query.number(name) - value) > 1e-6 * abs(value))
        return conditions

    def check(self, features: Sequence[Feature]) -> None:
        """Refuse a loaded action whose scorer, costs and record of training disagree."""
        self._check_members()
        ranked = sorted(influence.name for influence in self.training.influences)
        columns = sorted(feature.name for feature in whole_columns(features))
        require(ranked == columns, "the importances do not match the features")
        as_text, priced = self.costs.text_columns(), self.costs.columns_known_in_any_cell()
        for name, value in self.training.fixed_prices.columns.items():
            has_right_type = isinstance(value, str) == (name in as_text)
            require(name in priced and has_right_type, "a fixed cost does not match the costs")
        for record in (self.training.stake_ranges, self.training.probability_bounds, self.training.outcome_bands):
            if record:
                record.check()
        self.scorer.check(features)

    def _check_members(self) -> None:
        members, methods = self.training.members, [component.method for component in self.scorer.components]
        require([member.method for member in members] == methods, "the scorer does not match its configurations")
        for member in members:
            require(member.learner in LEARNERS, "a learner is unknown")
            require((member.loss is not None) == (member.method == "surrogate"), "a loss does not match its method")
        shares = self.scorer.shares if isinstance(self.scorer, Average) else (1.0,)
        are_as_recorded = shares == tuple(member.share for member in members)
        require(are_as_recorded and math.isclose(sum(shares), 1), "the members' shares do not add up")


class TrainingFacts(Stored, frozen=True, kw_only=True):
    """What is known of one action's training."""

    rows: Count
    mean_stake: Positive
    event: str  # What `probability` is the probability of, in words.
    members: tuple[MemberRecord, ...] = field(name="ingredients")
    objective: float | None
    duality_gap: NotNegative | None
    usual_prices: CostMatrix[float]
    base_score: float
    influences: tuple[Influence, ...]
    directions_hold: bool  # Whether they hold over each feature's whole range, or are only overall trends.
    sample_rows: Count | None  # It is set if some part learned from only so many of the rows.
    fixed_prices: FixedPrices
    stake_ranges: StakeRanges | None  # Only if a known cost comes from a column.
    probability_bounds: ProbabilityBounds | None  # Only for a cost matrix, and from validation.
    outcome_bands: OutcomeBands | None  # None in a model of an older format.


class MemberRecord(Stored, frozen=True):
    """How one member of the scorer was made."""

    method: str
    learner: str
    loss: LossName | None
    share: Share
    penalty: Positive | None

    @staticmethod
    def of(configuration: Configuration, share: float, penalty: float | None) -> MemberRecord:
        return MemberRecord(configuration.method, configuration.learner, configuration.loss, share, penalty)

    @property
    def configuration(self) -> Configuration:
        return Configuration(self.method, self.learner, self.loss)


class Provenance(Stored, frozen=True):
    """Where a model's rows came from, so that a fit can be checked and repeated."""

    files: tuple[FileRecord, ...]
    period: Period | None
    command: tuple[str, ...]  # Without the flags that change no model, such as -o.
    version: str


class Period(Stored, frozen=True):
    """The span of the --time column, and how that was read."""

    column: str
    kind: Literal["number", "date"]
    date_order: DateOrder | None
    first: str
    last: str

    @staticmethod
    def of(column: Feature, times: Array) -> Period:
        first, last = column.text_of(float(times.min())), column.text_of(float(times.max()))
        return Period(column.name, "date" if column.moves_with_time else "number", column.date_order, first, last)

    @property
    def feature(self) -> Feature:
        """The feature that reads the column as it was read in training."""
        return new_feature(self.column, self.kind, date_order=self.date_order)
