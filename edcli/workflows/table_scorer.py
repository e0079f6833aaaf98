"""From a table's cells to a model's scores, for every command that decides."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from edcli.costs.flags import NewCosts
from edcli.costs.forms import Costs
from edcli.costs.matrix import Prices, no_prices, take_prices
from edcli.dataset.batch import Batch
from edcli.ingest.changed_prices import FixedPriceWatch, PriceBalanceWatch
from edcli.ingest.feature_reader import FeatureReader
from edcli.ingest.price_reader import LenientPriceReader, PriceReader
from edcli.ingest.unnamed_columns import check_places
from edcli.log import Log
from edcli.model.caveats import outdated_money
from edcli.model.model import FittedModel
from edcli.numerics.arrays import Array
from edcli.scoring.limits import Limits
from edcli.scoring.scorers import members_blind_to_prices
from edcli.spelling import LEVEL_RULES
from edcli.tables.cells import Cells
from edcli.tables.table import Table
from edcli.workflows.valuer import ValuedRows, Valuer


@dataclass(frozen=True)
class DecisionFlags:
    """How to decide otherwise than the model was fitted to."""

    limits: Limits = field(default_factory=Limits)
    new_costs: NewCosts = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class ScoringInputs:
    batch: Batch
    new_prices: list[Prices | None]  # For each valuer, where its costs are restated.

    def take(self, mask: Array) -> ScoringInputs:
        return ScoringInputs(
            self.batch.take(mask), [prices and take_prices(prices, mask) for prices in self.new_prices]
        )


@dataclass(frozen=True, eq=False)
class ScoredRows:
    matrix: Array
    fitted_score: Array  # At the costs that the model was fitted at. Drift is measured on it.
    valued: ValuedRows  # At the costs in force.
    scenarios: list[ValuedRows]


class TableScorer:
    """`read` has to see the blocks in order. `score` may run on any thread."""

    def __init__(
        self, model: FittedModel, table: Table, flags: DecisionFlags | None = None, scenarios: Sequence[NewCosts] = ()
    ) -> None:
        """`scenarios` are more costs at which to value the same scores."""
        flags, level_rule = flags or DecisionFlags(), LEVEL_RULES[model.level_rule]
        self._model, has_budget = model, flags.limits.budget is not None
        self._valuers = [Valuer(model, new_costs, table, has_budget) for new_costs in (flags.new_costs, *scenarios)]
        self._restates = any(valuer.is_restated for valuer in self._valuers)
        check_places(table, model.habits, model.costs.outcome_words)
        self._features = FeatureReader(model.features, table, level_rule)
        self.categories = self._features.categories
        self._prices = _price_reader(model, table, must_be_exact=has_budget or self._restates)
        facts = model.training
        self._fixed_prices = FixedPriceWatch(
            model.costs, table, facts.fixed_prices, facts.usual_prices, model.follows_prices
        )
        self._balance = None
        if self._prices and not (model.follows_prices or members_blind_to_prices(model.scorer)):
            self._balance = PriceBalanceWatch(model.costs, facts.fixed_prices, facts.usual_prices, facts.rows)
        self.needs = self._features.needs.union(
            *(reader.needs for reader in (self._prices, *self._valuers, self._fixed_prices) if reader)
        )

    @property
    def costs(self) -> Costs:
        """Those in force."""
        return self._valuers[0].costs

    @property
    def new_costs(self) -> Costs | None:
        """The same, if the model was fitted at others."""
        return self.costs if self._valuers[0].is_restated else None

    def read(self, cells: Cells) -> ScoringInputs:
        matrix = self._features.read(cells)
        prices = self._prices.read(cells) if self._prices else no_prices(cells.rows)
        self._fixed_prices.look(cells, prices)
        if self._balance:
            self._balance.look(prices)
        return ScoringInputs(Batch(matrix, prices), [valuer.read(cells) for valuer in self._valuers])

    def score(self, inputs: ScoringInputs) -> ScoredRows:
        batch, as_fitted = inputs.batch, self._model.scores(inputs.batch)
        valued, *scenarios = (
            valuer.value(as_fitted, batch.prices, new_prices)
            for valuer, new_prices in zip(self._valuers, inputs.new_prices, strict=True)
        )
        return ScoredRows(batch.matrix, as_fitted.score, valued, scenarios)

    def report(self, log: Log) -> None:
        for reporter in (self._features, self._prices, self._fixed_prices, self._balance, *self._valuers):
            if reporter:
                reporter.report(log)
        if warning := outdated_money(self._model, restates_gamma=self._restates):
            log.warn(warning)


def _price_reader(model: FittedModel, table: Table, must_be_exact: bool) -> PriceReader | None:
    level_rule, facts = LEVEL_RULES[model.level_rule], model.training
    if must_be_exact or model.has_probability:
        return PriceReader(model.costs, table, level_rule)
    if not model.uses_prices and model.costs.known_columns():
        return None
    return LenientPriceReader(model.costs, table, level_rule, facts.fixed_prices.columns, facts.usual_prices)
