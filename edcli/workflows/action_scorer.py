"""One action's prices in a table, and its scores at each set of costs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from edcli.costs.matrix import Prices, no_prices, take_prices
from edcli.dataset.batch import Batch
from edcli.findings import findings_of
from edcli.ingest.changed_prices import FixedPriceWatch, PriceBalanceWatch
from edcli.ingest.price_reader import LenientPriceReader, PriceReader
from edcli.log import Log
from edcli.model.caveats import outdated_money
from edcli.model.model import FittedAction, FittedModel
from edcli.numerics.arrays import Array
from edcli.scoring.scorers import members_blind_to_prices
from edcli.scoring.scores import Scores
from edcli.spelling import LEVEL_RULES, LevelRule
from edcli.tables.blocks import ColumnNeeds
from edcli.tables.cells import Cells
from edcli.tables.table import Table
from edcli.workflows.valuer import ValuedAction, Valuer


@dataclass(frozen=True, eq=False)
class ActionPrices:
    fitted: Prices  # Under the costs that the model was fitted at.
    restated: list[Prices | None]  # For each valuer that has others.

    def take(self, mask: Array) -> ActionPrices:
        return ActionPrices(
            take_prices(self.fitted, mask), [each and take_prices(each, mask) for each in self.restated]
        )


class ActionScorer:
    def __init__(
        self,
        model: FittedModel,
        action: FittedAction,
        table: Table,
        new_costs: Sequence[Mapping[str, str]],
        has_budget: bool,
    ) -> None:
        """The first of `new_costs` are those in force, and the others are scenarios."""
        self._action, facts = action, action.training
        self.valuers = [Valuer(model, action, texts, table, has_budget) for texts in new_costs]
        self._restates = any(valuer.is_restated for valuer in self.valuers)
        must_be_exact = has_budget or self._restates
        self._prices = _price_reader(action, table, LEVEL_RULES[model.level_rule], must_be_exact)
        self._fixed_prices = FixedPriceWatch(
            action.costs, table, facts.fixed_prices, facts.usual_prices, action.follows_prices
        )
        self._balance = None
        if self._prices and not (action.follows_prices or members_blind_to_prices(action.scorer)):
            self._balance = PriceBalanceWatch(action.costs, facts.fixed_prices, facts.usual_prices, facts.rows)
        readers = self._prices, *self.valuers, self._fixed_prices
        self.needs = ColumnNeeds().union(*(reader.needs for reader in readers if reader))
        self.findings = findings_of([*readers, self._balance])

    def read(self, cells: Cells) -> ActionPrices:
        prices = self._prices.read(cells) if self._prices else no_prices(cells.rows)
        self._fixed_prices.look(cells, prices)
        if self._balance:
            self._balance.look(prices)
        return ActionPrices(prices, [valuer.read(cells, prices) for valuer in self.valuers])

    def score(self, batch: Batch, prices: ActionPrices) -> tuple[Scores, list[ValuedAction]]:
        """As fitted, and for each valuer."""
        as_fitted = self._action.scores(batch)
        pairs = zip(self.valuers, prices.restated, strict=True)
        return as_fitted, [valuer.value(as_fitted, prices.fitted, new_prices) for valuer, new_prices in pairs]

    def report(self, log: Log) -> None:
        for reporter in (self._prices, self._fixed_prices, self._balance, *self.valuers):
            if reporter:
                reporter.report(log)
        if warning := outdated_money(self._action, restates_gamma=self._restates):
            log.warn(warning)


def _price_reader(action: FittedAction, table: Table, level_rule: LevelRule, must_be_exact: bool) -> PriceReader | None:
    if must_be_exact or action.needs_prices:
        return PriceReader(action.costs, table, level_rule)
    if not action.reads_prices:
        return None
    facts = action.training
    return LenientPriceReader(action.costs, table, level_rule, facts.fixed_prices.columns, facts.usual_prices)
