"""From a table's cells to a model's scores, for every command that decides.

The costs in force may differ from those that the model was fitted at. So each action is scored once, as fitted, and
those scores are then repriced: at the costs in force, and at those of each scenario. `TableScorer` reads the features,
and has an `_ActionScorer` for each action, which has a `_Repricer` for each set of costs.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

from edcli.arrays import Array, by_action, splitmix64
from edcli.batches import Accumulator, Batch, accumulators_of
from edcli.costs.bind import NamedCosts, check_names, texts_for
from edcli.costs.overrides import overridden
from edcli.costs.prices import FixedPriceWatch, LenientPriceReader, LevelWatch, PriceReader, StakeWatch
from edcli.costs.spec import Prices, no_prices
from edcli.data.duplicates import fingerprints
from edcli.data.examples import ModelInput
from edcli.errors import UsageError
from edcli.features.read import FeatureReader
from edcli.io.blocks import ColumnNeeds
from edcli.io.cells import Cells
from edcli.io.table import Table, check_column_count
from edcli.log import Log
from edcli.models.model import FittedAction, FittedModel
from edcli.models.scores import (
    Choice,
    Repricing,
    Scores,
    change_depends_on_event,
    change_in_gain,
    of_action,
    probability_behind,
)
from edcli.models.spend import ProbabilityBounds, expected_outlay
from edcli.policy.limits import CandidateRows
from edcli.spelling import LEVEL_RULES, LevelRule
from edcli.text import mention

# Which changes of a cost stop the run, if the model cannot follow them: also those that only many rows together show.
CostChecks = Literal["none", "each row", "all"]


@dataclass(frozen=True, eq=False)
class ActionPrices(Batch):
    """One action's prices on some rows."""

    fitted: Prices  # At the costs that the model was fitted at.
    overridden: list[Prices | None]  # At each set of costs, or None where those are the fitted ones.
    positions: Array  # In the file. Unlike lines, they are the same however it was saved.


@dataclass(frozen=True, eq=False)
class ScoringInputs(Batch):
    """All that the model reads of some rows."""

    matrix: Array
    prices: list[ActionPrices]  # For each action.
    texts: dict[str, Array]  # The cells of each column of free text.

    def batches(self) -> list[ModelInput]:
        """Return each action's input. They share a cache, so that a function that they share is run once."""
        known_scores: dict[object, Array] = {}
        return [ModelInput(self.matrix, prices.fitted, known_scores) for prices in self.prices]


@dataclass(frozen=True, eq=False)
class RepricedAction:
    """One action's scores at one set of costs. The arrays have shape (rows,)."""

    scores: Scores
    ranking_gain: Array  # This and the spend are as in `CandidateRows`.
    spend: Array | None
    prices: Prices
    repricing: Repricing | None  # Only if the costs are overridden.


@dataclass(frozen=True, eq=False)
class RepricedRows:
    """Every action's scores at one set of costs."""

    actions: list[RepricedAction]

    @cached_property
    def choice(self) -> Choice:
        return Choice.among([action.scores for action in self.actions])

    @cached_property
    def candidates(self) -> CandidateRows:
        spends = [action.spend for action in self.actions if action.spend is not None]
        ranking_gain = by_action([action.ranking_gain for action in self.actions])
        return CandidateRows(
            self.choice.score, ranking_gain, by_action(spends) if len(spends) == len(self.actions) else None
        )

    def probability_of(self, action: Array) -> Array:
        """Return the probability for each row's given action. The model has to show one."""
        probabilities = [each.scores.probability for each in self.actions if each.scores.probability is not None]
        return of_action(by_action(probabilities), action)

    @property
    def prices(self) -> tuple[Prices, ...]:
        return tuple(action.prices for action in self.actions)


@dataclass(frozen=True, eq=False)
class ScoredRows:
    """Some rows' scores at every set of costs."""

    matrix: Array
    fitted_score: Array  # The best action's, at the costs that the model was fitted at. Drift is measured on it.
    in_force: RepricedRows  # At the costs in force.
    scenarios: list[RepricedRows]


class TableScorer:
    """Scores the blocks of one table. `read` has to see them in order, and `score` may run on any thread."""

    def __init__(
        self,
        model: FittedModel,
        table: Table,
        new_costs: NamedCosts | None = None,
        has_budget: bool = False,
        scenarios: Sequence[NamedCosts] = (),
        checks: CostChecks = "all",
        needs_prices: bool = False,
    ) -> None:
        """`new_costs` replace the fitted ones. `scenarios` are further costs at which to reprice the same scores.

        With `needs_prices`, each row's prices are read exactly, even if the model has no use for them.
        """
        all_costs = [new_costs or {}, *scenarios]
        for named in all_costs:
            check_names(model.action_set.names, named)
        check_column_count(table, model.saved_dialect, model.action_set.first.outcome_words)
        self._features = FeatureReader(model.features, table, LEVEL_RULES[model.level_rule], model.main_function.cuts())
        self.categories = self._features.categories
        self._actions = [
            _ActionScorer(
                model,
                each,
                table,
                [texts_for(each.costs.action, named) for named in all_costs],
                has_budget,
                checks,
                needs_prices,
            )
            for each in model.actions
        ]
        # The actions, with the costs in force.
        self.action_set = model.action_set.with_costs(action.repricers[0].costs for action in self._actions)
        self.is_overridden = self.action_set != model.action_set
        self.needs = self._features.needs.union(*(action.needs for action in self._actions))
        self.accumulators = accumulators_of([self._features, *self._actions])

    def read(self, cells: Cells) -> ScoringInputs:
        return ScoringInputs(
            self._features.read(cells), [action.read(cells) for action in self._actions], self._features.texts(cells)
        )

    def score(self, inputs: ScoringInputs) -> ScoredRows:
        scored = map(_ActionScorer.score, self._actions, inputs.batches(), inputs.prices)
        as_fitted, repriced = zip(*scored, strict=True)  # `repriced` is by action, and then by set of costs.
        in_force, *scenarios = (RepricedRows(list(actions)) for actions in zip(*repriced, strict=True))
        return ScoredRows(inputs.matrix, Choice.among(as_fitted).of_best.score, in_force, scenarios)

    def report(self, log: Log) -> None:
        """Give the notes and warnings about all the rows that were read."""
        self._features.report(log)
        for action in self._actions:
            action.report(log)


class _ActionScorer:
    """Reads one action's prices, and scores it at each set of costs."""

    def __init__(
        self,
        model: FittedModel,
        action: FittedAction,
        table: Table,
        new_costs: Sequence[Mapping[str, str]],
        has_budget: bool,
        checks: CostChecks,
        needs_prices: bool,
    ) -> None:
        """The first of `new_costs` are those in force, and the others are scenarios."""
        self._action, training = action, action.training
        self.repricers = [_Repricer(model, action, texts, table, has_budget) for texts in new_costs]
        self._is_overridden = any(repricer.is_overridden for repricer in self.repricers)
        must_be_exact = needs_prices or has_budget or self._is_overridden
        self._prices = _price_reader(action, table, LEVEL_RULES[model.level_rule], must_be_exact)
        self._fixed_prices = FixedPriceWatch(
            action.costs,
            table,
            training.fixed_prices,
            training.usual_prices,
            action.follows_prices,
            stops=checks != "none",
        )
        self._stakes = None
        if self._prices and training.stake_ranges and not action.follows_prices and checks != "none":
            self._stakes = StakeWatch(action.costs, training.stake_ranges, action.is_rule, stops=checks == "all")
        readers = self._prices, *self.repricers, self._fixed_prices
        self.needs = ColumnNeeds().union(*(reader.needs for reader in readers if reader))
        self.accumulators = accumulators_of([*readers, self._stakes])

    def read(self, cells: Cells) -> ActionPrices:
        prices = self._prices.read(cells) if self._prices else no_prices(cells.rows)
        self._fixed_prices.look(cells, prices)
        if self._stakes:
            self._stakes.look(prices)
        positions = cells.block.start + np.arange(cells.rows)
        return ActionPrices(prices, [repricer.read(cells) for repricer in self.repricers], positions)

    def score(self, batch: ModelInput, prices: ActionPrices) -> tuple[Scores, list[RepricedAction]]:
        """Return the scores as fitted, and at each set of costs."""
        as_fitted = self._action.scores(batch)
        pairs = zip(self.repricers, prices.overridden, strict=True)
        repriced = [repricer.reprice(as_fitted, prices.fitted, new_prices) for repricer, new_prices in pairs]
        if self._action.is_rule:
            nudge = _tie_breaks(batch.matrix, prices.positions)
            repriced = [replace(each, ranking_gain=each.ranking_gain * nudge) for each in repriced]
        return as_fitted, repriced

    def report(self, log: Log) -> None:
        for reporter in (self._prices, self._fixed_prices, self._stakes, *self.repricers):
            if reporter:
                reporter.report(log)
        if warning := self._action.price_warning(has_new_costs=self._is_overridden):
            log.warn(warning)


def _tie_breaks(matrix: Array, positions: Array) -> Array:
    """Give each row a factor just above 1, by a hash of its features and then of its position.

    All the rows of a rule's branch tie, and the order of a file may give their outcomes away.
    """
    of_features = fingerprints(matrix, np.zeros(len(positions))) >> 29  # Its first 24 bits.
    of_position = (splitmix64(positions.astype(np.uint64)) >> np.uint64(52)).astype(np.int64)
    return np.asarray(1 + 2.0**-52 * (of_features << 12 | of_position))


def _price_reader(action: FittedAction, table: Table, level_rule: LevelRule, must_be_exact: bool) -> PriceReader | None:
    """Return a reader of the fitted prices that is as strict as the run needs, or None if it has no use for them."""
    if must_be_exact or action.needs_prices:
        return PriceReader(action.costs, table, level_rule)
    if not action.reads_prices:
        return None
    training = action.training
    return LenientPriceReader(action.costs, table, level_rule, training.fixed_prices.columns, training.usual_prices)


class _Repricer:
    """Moves one action's scores from the fitted costs to one set of costs, and works out the spend at those."""

    def __init__(
        self, model: FittedModel, action: FittedAction, new_costs: Mapping[str, str], table: Table, has_budget: bool
    ) -> None:
        self._action, self.costs = action, overridden(action.costs, new_costs, table)
        self.is_overridden = self.costs != action.costs
        self._has_prices_of_acting = self.costs.has_acting_price or model.action_set.has_acting_price
        self._knows_probability = action.has_probability or action.implies_probability
        self._needs_probability = change_depends_on_event(action.costs, self.costs)
        if self.is_overridden:
            self._check_can_reprice(next(iter(new_costs)), table.log)
        if has_budget and (why_not := self._why_no_spend()):
            raise UsageError(f"{mention('--budget')}: {why_not}.")
        if has_budget and self.costs.spend_depends_on_event:
            table.log.note("What acting costs depends on the outcome, so the budget counts it with a margin for error.")
        has_prices = self.is_overridden or action.uses_prices or not action.costs.known_columns()
        self._has_budget, self._gives_spend = has_budget, has_budget or (has_prices and not self._why_no_spend())
        self._prices = PriceReader(self.costs, table, LEVEL_RULES[model.level_rule]) if self.is_overridden else None
        self._levels = LevelWatch(((flag, self.costs.overridable()[flag]) for flag in new_costs), table, model.columns)
        self.needs = self._prices.needs if self._prices else ColumnNeeds()
        self.accumulators: list[Accumulator] = [self._levels]

    @property
    def _is_regression(self) -> bool:
        return self._action.scorer.methods == {"regression"}

    def _check_can_reprice(self, flag: str, log: Log) -> None:
        """Refuse new costs that the model cannot follow, and say if it follows them only roughly."""
        if self._needs_probability and not self._knows_probability:
            raise UsageError(
                f"{mention(flag)}: this model cannot tell how often that cost is paid. Fit it again with the new "
                f"costs, or with {mention('--method', 'two-stage')}."
            )
        if self._action.loss:
            what = "gamma" if self.costs.gamma else "costs"
            log.note(
                f"This model was trained for its own {what}, so the new decisions are approximate. A refit is better. "
                "Scores and reasons are now in money."
            )
        elif self._is_regression and self._needs_probability:
            log.note(
                "A regression knows the event's chance only roughly, so the new decisions are approximate. "
                "A refit is better."
            )

    def _why_no_spend(self) -> str | None:
        """Return the reason why the spend cannot be worked out, or None if it can."""
        if not self._has_prices_of_acting:
            return f"this model's costs put no price on acting, so there is no spend. Use {mention('--top')}"
        if not self.costs.knows_spend:
            return f"this model's cost of acting is only known afterwards, so there is no spend. Use {mention('--top')}"
        # Least squares overshoots on the surest rows, which then seem to be free.
        if self.costs.spend_depends_on_event and (self._is_regression or not self._knows_probability):
            return (
                f"this model cannot tell what acting will cost. Fit with {mention('--method', 'two-stage')}, or use "
                f"{mention('--top')}"
            )
        return None

    def read(self, cells: Cells) -> Prices | None:
        """Read the new prices, or return None if the costs are those of the fit."""
        if not self._prices:
            return None
        self._levels.look(cells)
        return self._prices.read(cells)

    def reprice(self, as_fitted: Scores, fitted_prices: Prices, new_prices: Prices | None) -> RepricedAction:
        """Add the change in the expected gain to the fitted scores, and work out the expected spend."""
        scores, prices, repricing = as_fitted, new_prices or fitted_prices, None
        if new_prices:
            probability, idle_probability = probability_behind(as_fitted, fitted_prices), as_fitted.idle_probability
            repricing = Repricing(
                new_prices, probability, probability if idle_probability is None else idle_probability
            )
            change = change_in_gain(fitted_prices, new_prices, probability, repricing.idle_probability)
            expected_gain = as_fitted.expected_gain + change
            # A score in money moves with a new gamma, even where it lies beyond the gains that are possible.
            score_can_shift = not (self._needs_probability or self._action.loss)
            score = as_fitted.score + change if score_can_shift else expected_gain
            scores = Scores(score, expected_gain, as_fitted.probability)
        spend = self._spend(prices, as_fitted, fitted_prices) if self._gives_spend else None
        ranking_gain = scores.expected_gain if self._action.loss else scores.score
        return RepricedAction(scores, ranking_gain, spend, prices, repricing)

    def _spend(self, prices: Prices, as_fitted: Scores, fitted_prices: Prices) -> Array:
        """Work out each row's outlay: with caution under a budget, and otherwise as it is expected."""
        if not self.costs.spend_depends_on_event:
            return prices.tp if prices.tp.min(initial=0) >= 0 else np.maximum(prices.tp, 0)
        probability, training = probability_behind(as_fitted, fitted_prices).clip(0, 1), self._action.training
        if not self._has_budget:
            return expected_outlay(prices, probability)
        return (training.probability_bounds or ProbabilityBounds.assumed(training.rows)).cautious_spend(
            prices, probability
        )

    def report(self, log: Log) -> None:
        self._levels.report(log)
