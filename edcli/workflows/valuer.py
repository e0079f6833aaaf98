"""A model's scores at the costs in force, which may be other than it was fitted at."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from edcli.costs.matrix import Prices
from edcli.errors import UsageError
from edcli.findings import Finding, First
from edcli.ingest.absent_levels import LevelWatch
from edcli.ingest.price_reader import PriceReader
from edcli.ingest.restated_costs import restated
from edcli.log import Log
from edcli.model.model import FittedAction, FittedModel
from edcli.numerics.arrays import Array, by_action
from edcli.scoring.decide import Choice, of_action
from edcli.scoring.pricing import Repricing, chance_behind, change_depends_on_event, change_in_gain, expected_spend
from edcli.scoring.rationing import Claims
from edcli.scoring.scorers import Regression, members_of
from edcli.scoring.scores import Scores
from edcli.spelling import LEVEL_RULES
from edcli.tables.blocks import ColumnNeeds
from edcli.tables.cells import Cells
from edcli.tables.table import Table


@dataclass(frozen=True, eq=False)
class ValuedAction:
    """The arrays have shape (rows,)."""

    scores: Scores
    ranking_gain: Array  # As in `Claims`, as is the spend.
    spend: Array | None
    prices: Prices
    repricing: Repricing | None  # Where the costs are restated.


@dataclass(frozen=True, eq=False)
class ValuedRows:
    actions: list[ValuedAction]

    @cached_property
    def choice(self) -> Choice:
        return Choice.among([action.scores for action in self.actions])

    @cached_property
    def claims(self) -> Claims:
        spends = [action.spend for action in self.actions if action.spend is not None]
        ranking_gain = by_action([action.ranking_gain for action in self.actions])
        return Claims(self.choice.score, ranking_gain, by_action(spends) if len(spends) == len(self.actions) else None)

    def probability_of(self, action: Array) -> Array:
        """For each row's given action, where the model shows one."""
        chances = [each.scores.probability for each in self.actions if each.scores.probability is not None]
        return of_action(by_action(chances), action)

    @property
    def prices(self) -> tuple[Prices, ...]:
        return tuple(action.prices for action in self.actions)


class Valuer:
    """For one action."""

    def __init__(
        self, model: FittedModel, action: FittedAction, new_costs: Mapping[str, str], table: Table, has_budget: bool
    ) -> None:
        self._action, self.costs = action, restated(action.costs, new_costs, table)
        self.is_restated = self.costs != action.costs
        self._has_prices_of_acting = self.costs.prices_acting or model.menu.prices_acting
        self._knows_chance = action.has_probability or action.costs.label_fixes_gain
        self._needs_chance = change_depends_on_event(action.costs, self.costs)
        if self.is_restated:
            self._check_can_follow(next(iter(new_costs)), table.log)
        if has_budget:
            self._check_can_budget(table.log)
        has_prices = self.is_restated or action.uses_prices or not action.costs.known_columns()
        is_spend_sound = has_prices and not self._why_no_spend() and not self._has_rough_spend
        self._watches_spend, self._has_income = has_budget and self.costs.is_caused, First[bool]()
        self._tells_spend = has_budget or is_spend_sound
        self._prices = PriceReader(self.costs, table, LEVEL_RULES[model.level_rule]) if self.is_restated else None
        self._levels = LevelWatch(((flag, self.costs.restatable()[flag]) for flag in new_costs), table, model.columns)
        self.needs = self._prices.needs if self._prices else ColumnNeeds()
        self.findings: list[Finding] = [self._has_income, self._levels]

    @property
    def _only_regresses(self) -> bool:
        return all(isinstance(member, Regression) for member in members_of(self._action.scorer))

    @property
    def _has_rough_spend(self) -> bool:
        """Least squares overshoots on the surest rows, which a budget then takes to be free."""
        return self.costs.spend_depends_on_event and self._only_regresses

    def _check_can_follow(self, flag: str, log: Log) -> None:
        if self._needs_chance and not self._knows_chance:
            raise UsageError(
                f"{flag}: this model cannot tell how often that cost is paid. "
                "Fit it again with the new costs, or with --method two-stage."
            )
        if self._action.loss:
            what = "gamma" if self.costs.gamma else "costs"
            log.note(
                f"This model was trained for its own {what}, so the new decisions are approximate. A refit is better. "
                "Scores and reasons are now in money."
            )
        elif self._only_regresses and self._needs_chance:
            log.note(
                "A regression knows the event's chance only roughly, so the new decisions are approximate. "
                "A refit is better."
            )

    def _why_no_spend(self) -> str | None:
        if not self._has_prices_of_acting:
            return "this model's costs put no price on acting, so there is no spend. Use --top"
        if not self.costs.knows_spend:
            return "this model's cost of acting is only known afterwards, so there is no spend. Use --top"
        if self.costs.spend_depends_on_event and not self._knows_chance:
            return "this model cannot tell what acting will cost. Fit with --method two-stage, or use --top"
        return None

    def _check_can_budget(self, log: Log) -> None:
        if why_not := self._why_no_spend():
            raise UsageError(f"--budget: {why_not}.")
        if self._has_rough_spend:
            log.warn(
                "--budget: a regression's gain is a poor guide to the chance that sets the spend, so the true spend "
                "can be several times the budget. Fit with --method two-stage, or use --top."
            )

    def read(self, cells: Cells, fitted_prices: Prices) -> Prices | None:
        """The new prices, if there are any."""
        new_prices = None
        if self._prices:
            self._levels.look(cells)
            new_prices = self._prices.read(cells)
        if self._watches_spend:
            prices = new_prices or fitted_prices
            self._has_income.offer(bool((np.minimum(prices.tp, prices.fp) < 0).any()))
        return new_prices

    def value(self, as_fitted: Scores, fitted_prices: Prices, new_prices: Prices | None) -> ValuedAction:
        scores, prices, repricing = as_fitted, new_prices or fitted_prices, None
        if new_prices:
            chance, idle_chance = chance_behind(as_fitted, fitted_prices), as_fitted.idle_probability
            repricing = Repricing(new_prices, chance, chance if idle_chance is None else idle_chance)
            change = change_in_gain(fitted_prices, new_prices, chance, repricing.idle_chance)
            expected_gain = as_fitted.expected_gain + change
            # A regression of format 1 has scores beyond its corrected gains, and keeps its decisions at a new gamma.
            score_can_shift = not (self._needs_chance or self._action.loss)
            score = as_fitted.score + change if score_can_shift else expected_gain
            scores = Scores(score, expected_gain, as_fitted.probability)
        spend = prices.tp if self._tells_spend else None
        if self._tells_spend and self.costs.spend_depends_on_event:
            chance = repricing.chance if repricing else chance_behind(as_fitted, fitted_prices)
            spend = expected_spend(prices, chance.clip(0, 1))
        ranking_gain = scores.expected_gain if self._action.loss else scores.score
        return ValuedAction(scores, ranking_gain, spend, prices, repricing)

    def report(self, log: Log) -> None:
        self._levels.report(log)
        if self._has_income.value:
            log.warn(
                "--budget: a cost of acting is below 0, so income is set against the spend, and more may be paid out "
                "than the budget. Fit with the income in --value and the price in --gamma."
            )
