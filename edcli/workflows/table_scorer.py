"""From a table's cells to a model's scores, for every command that decides."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from edcli.costs.flags import TypedCosts
from edcli.dataset.batch import Batch
from edcli.findings import findings_of
from edcli.ingest.feature_reader import FeatureReader
from edcli.ingest.named_costs import NamedCosts, check_names, texts_for
from edcli.ingest.unnamed_columns import check_places
from edcli.log import Log
from edcli.model.model import FittedModel
from edcli.numerics.arrays import Array
from edcli.scoring.decide import Choice
from edcli.scoring.limits import Limits
from edcli.spelling import LEVEL_RULES
from edcli.tables.cells import Cells
from edcli.tables.table import Table
from edcli.workflows.action_scorer import ActionPrices, ActionScorer
from edcli.workflows.valuer import ValuedRows


@dataclass(frozen=True)
class DecisionFlags:
    """How to decide otherwise than the model was fitted to."""

    limits: Limits = field(default_factory=Limits)
    new_costs: TypedCosts = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class ScoringInputs:
    matrix: Array
    prices: list[ActionPrices]

    def take(self, mask: Array) -> ScoringInputs:
        return ScoringInputs(self.matrix.compress(mask, axis=1), [prices.take(mask) for prices in self.prices])

    def batches(self) -> list[Batch]:
        """For each action."""
        known_scores: dict[object, Array] = {}
        return [Batch(self.matrix, prices.fitted, known_scores) for prices in self.prices]


@dataclass(frozen=True, eq=False)
class ScoredRows:
    matrix: Array
    fitted_score: Array  # The best action's, at the costs that the model was fitted at. Drift is measured on it.
    valued: ValuedRows  # At the costs in force.
    scenarios: list[ValuedRows]


class TableScorer:
    """`read` has to see the blocks in order. `score` may run on any thread."""

    def __init__(
        self,
        model: FittedModel,
        table: Table,
        new_costs: NamedCosts | None = None,
        has_budget: bool = False,
        scenarios: Sequence[NamedCosts] = (),
    ) -> None:
        """`scenarios` are more costs at which to value the same scores."""
        all_costs = [new_costs or {}, *scenarios]
        for named in all_costs:
            check_names(model.menu.names, named)
        check_places(table, model.habits, model.menu.first.outcome_words)
        self._features = FeatureReader(model.features, table, LEVEL_RULES[model.level_rule])
        self.categories = self._features.categories
        self._actions = [
            ActionScorer(model, each, table, [texts_for(each.costs.action, named) for named in all_costs], has_budget)
            for each in model.actions
        ]
        self.menu = model.menu.with_costs(action.valuers[0].costs for action in self._actions)  # With those in force.
        self.is_restated = self.menu != model.menu
        self.needs = self._features.needs.union(*(action.needs for action in self._actions))
        self.findings = findings_of([self._features, *self._actions])

    def read(self, cells: Cells) -> ScoringInputs:
        return ScoringInputs(self._features.read(cells), [action.read(cells) for action in self._actions])

    def score(self, inputs: ScoringInputs) -> ScoredRows:
        scored = map(ActionScorer.score, self._actions, inputs.batches(), inputs.prices)
        as_fitted, by_action = zip(*scored, strict=True)
        valued, *scenarios = (ValuedRows(list(actions)) for actions in zip(*by_action, strict=True))
        return ScoredRows(inputs.matrix, Choice.among(as_fitted).of_best.score, valued, scenarios)

    def report(self, log: Log) -> None:
        self._features.report(log)
        for action in self._actions:
            action.report(log)
