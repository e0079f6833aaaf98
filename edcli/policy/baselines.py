"""The other models of `evaluate` (--against), in terms of the judged model's actions.

A baseline only selects if it says where to act, but names none of those actions. It is then credited with whichever
single action earns it the most.
"""

import numpy as np

from edcli.arrays import Array
from edcli.costs.bind import NamedCosts, keep_actions
from edcli.costs.spec import ActionSet
from edcli.errors import EdcliError, UsageError
from edcli.io.table import Table
from edcli.models.model import FittedModel
from edcli.models.scores import decide
from edcli.policy.limits import CandidateRows
from edcli.policy.scoring import TableScorer
from edcli.text import mention, quoted


class BaselineModel:
    """Another model, which decides as `predict` would with the same flags.

    If its only action is none of those that are judged, it `only_selects` rows.
    """

    def __init__(
        self, name: str, model: FittedModel, judged: ActionSet, new_costs: NamedCosts, has_budget: bool, table: Table
    ) -> None:
        names, actions = model.action_set.names, range(len(judged))
        try:
            self.scorer = TableScorer(model, table, keep_actions(names, new_costs), has_budget, checks="none")
        except EdcliError as error:
            raise type(error)(f"{mention('--against', name)}: {error.message}") from None
        indices = [judged.names.index_of(action) for action in names.actions]
        self.only_selects = indices == [None]
        if None in indices and not self.only_selects:
            raise UsageError(
                f"{mention('--against', name)}: it has the action {quoted(names.actions[indices.index(None)])}, "
                "which the first model has not, so that cannot be judged. Put the model with more actions first."
            )
        # For each judged action that the baseline can take, the baseline's index for that action.
        self._index_of = {
            action: 0 if self.only_selects else indices.index(action)
            for action in actions
            if self.only_selects or action in indices
        }
        baseline_costs = self.scorer.action_set.costs
        costs = [(judged.costs[action], baseline_costs[index]) for action, index in self._index_of.items()]
        self._spends_alike = all(first.spends_as(other) for first, other in costs)
        if not all(first.same_as(other) for first, other in costs):
            table.log.note(f"{name} was fitted under other costs. Its decisions are judged under the first model's.")

    def candidates(self, baseline: CandidateRows, judged: CandidateRows) -> CandidateRows:
        """Rearrange the baseline's candidates by the judged model's actions.

        One budget has to buy the same for both. So a baseline with other prices is charged the judged model's spend.
        """

        def rearranged(values: Array) -> Array:
            whole = np.zeros(judged.score.shape)
            whole[list(self._index_of)] = values[list(self._index_of.values())]
            return whole

        spend = rearranged(baseline.spend) if self._spends_alike and baseline.spend is not None else judged.spend
        return CandidateRows(rearranged(baseline.score), rearranged(baseline.ranking_gain), spend)

    def decisions(self, candidates: CandidateRows) -> Array:
        """Return the mask of the actions taken, with shape (actions, rows). One that only selects marks them all."""
        return decide(candidates.score) if self.only_selects else candidates.choice.decisions
