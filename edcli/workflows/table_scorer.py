"""From a table's cells to a model's scores, for every command that decides."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from edcli.costs.matrix import Prices, no_prices, take_prices
from edcli.dataset.batch import Batch
from edcli.ingest.binding import with_new_gamma
from edcli.ingest.changed_prices import FixedPriceWatch, PriceBalanceWatch
from edcli.ingest.feature_reader import FeatureReader
from edcli.ingest.price_reader import LenientPriceReader, PriceReader
from edcli.ingest.unnamed_columns import check_places
from edcli.log import Log
from edcli.model.caveats import outdated_money
from edcli.model.model import FittedModel
from edcli.numerics.arrays import Array
from edcli.scoring.limits import Limits
from edcli.scoring.pricing import at_new_gamma, check_has_spend, expected_spend, has_rough_spend
from edcli.scoring.scorers import members_blind_to_prices
from edcli.scoring.scores import Scores
from edcli.spelling import LEVEL_RULES
from edcli.tables.cells import Cells
from edcli.tables.table import Table


@dataclass(frozen=True)
class DecisionFlags:
    """How to decide otherwise than the model was fitted to."""

    limits: Limits = field(default_factory=Limits)
    gamma: str | None = None


@dataclass(frozen=True, eq=False)
class ScoringInputs:
    batch: Batch
    new_prices: Prices | None  # Where the costs are restated.

    def take(self, mask: Array) -> ScoringInputs:
        return ScoringInputs(self.batch.take(mask), self.new_prices and take_prices(self.new_prices, mask))


@dataclass(frozen=True, eq=False)
class ScoredRows:
    matrix: Array
    fitted_score: Array  # At the costs that the model was fitted at. Drift is measured on it.
    scores: Scores
    ranked_gain: Array  # What a limit goes by. A model of format 1 keeps its order, even where its gains are corrected.
    spend: Array  # The expected cost of acting on each row. Empty unless there is a budget.


class TableScorer:
    """`read` has to see the blocks in order. `score` may run on any thread."""

    def __init__(self, model: FittedModel, table: Table, flags: DecisionFlags | None = None) -> None:
        flags = flags or DecisionFlags()
        level_rule = LEVEL_RULES[model.level_rule]
        self._model, self._has_budget = model, flags.limits.budget is not None
        self._costs = model.costs if flags.gamma is None else with_new_gamma(model.costs, flags.gamma, table)
        if self._has_budget:
            check_has_spend(model.costs)
        self._new_prices = PriceReader(self._costs, table, level_rule) if self._costs != model.costs else None
        if self._new_prices and model.loss:
            table.log.note(
                "This model was trained for its own gamma, so the new decisions are approximate. A refit is better. "
                "Scores and reasons are now in money."
            )
        check_places(table, model.habits, model.costs.outcome)
        self._features = FeatureReader(model.features, table, level_rule)
        self.categories = self._features.categories
        self._prices = _price_reader(model, table, must_be_exact=self._has_budget or self._new_prices is not None)
        facts = model.training
        self._fixed_prices = FixedPriceWatch(
            model.costs, table, facts.fixed_prices, facts.usual_prices, model.follows_prices
        )
        self._balance = None
        if self._prices and not (model.follows_prices or members_blind_to_prices(model.scorer)):
            self._balance = PriceBalanceWatch(model.costs, facts.fixed_prices, facts.usual_prices, facts.rows)
        self.needs = self._features.needs.union(
            *(reader.needs for reader in (self._prices, self._new_prices, self._fixed_prices) if reader)
        )
        if self._has_budget and has_rough_spend(model.scorer, model.costs):
            table.log.warn(
                "--budget: a regression's gain is a poor guide to the chance that sets the spend, so the true spend "
                "can be several times the budget. Fit with --method two-stage, or use --top."
            )

    @property
    def new_gamma(self) -> str | None:
        return self._costs.gamma if self._new_prices else None

    def read(self, cells: Cells) -> ScoringInputs:
        matrix = self._features.read(cells)
        prices = self._prices.read(cells) if self._prices else no_prices(cells.rows)
        self._fixed_prices.look(cells, prices)
        if self._balance:
            self._balance.look(prices)
        return ScoringInputs(Batch(matrix, prices), self._new_prices.read(cells) if self._new_prices else None)

    def score(self, inputs: ScoringInputs) -> ScoredRows:
        batch = inputs.batch
        scores = as_fitted = self._model.scores(batch)
        if inputs.new_prices:
            scores = at_new_gamma(as_fitted, batch.prices, inputs.new_prices, is_in_money=not self._model.loss)
        spend = np.empty(0)
        if self._has_budget:
            spend = expected_spend(scores, inputs.new_prices or batch.prices, self._costs)
        ranked_gain = scores.expected_gain if self._model.loss else scores.score
        return ScoredRows(batch.matrix, as_fitted.score, scores, ranked_gain, spend)

    def report(self, log: Log) -> None:
        for reporter in (self._features, self._prices, self._fixed_prices, self._balance):
            if reporter:
                reporter.report(log)
        if warning := outdated_money(self._model, restates_gamma=self._new_prices is not None):
            log.warn(warning)


def _price_reader(model: FittedModel, table: Table, must_be_exact: bool) -> PriceReader | None:
    level_rule, facts = LEVEL_RULES[model.level_rule], model.training
    if must_be_exact or model.has_probability:
        return PriceReader(model.costs, table, level_rule)
    if not model.uses_prices:
        return None
    return LenientPriceReader(model.costs, table, level_rule, facts.fixed_prices.columns, facts.usual_prices)
