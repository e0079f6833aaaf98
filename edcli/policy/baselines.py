"""The baselines of `evaluate`: other models (--against) and rules (--baseline), in terms of the judged model's actions.

A baseline only selects if it says where to act, but names none of those actions. It is then credited with whichever
single action earns it the most.
"""

from dataclasses import dataclass, field

import numpy as np

from edcli.arrays import Array
from edcli.batches import Accumulator, Total
from edcli.costs.bind import NamedCosts, keep_actions
from edcli.costs.expression import split_name
from edcli.costs.prices import Formula, bind_expression
from edcli.costs.spec import ActionNames, ActionSet
from edcli.errors import EdcliError, UsageError
from edcli.io.cells import Cells
from edcli.io.table import Table
from edcli.models.model import FittedModel
from edcli.models.scores import decide
from edcli.policy.limits import CandidateRows
from edcli.policy.scoring import TableScorer
from edcli.spelling import level_key, nearest_spelling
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


@dataclass(frozen=True)
class Rule:
    """An expression that says where to act. It takes the action whose name it has, or else it only selects."""

    name: str
    text: str
    formula: Formula
    takes: Array  # (actions,): the mask of the actions that it may take.
    only_selects: bool
    # The rows on which its value is below 0, and those on which it is above 0 but not 1.
    _odd_rows: Total[Array] = field(default_factory=lambda: Total(np.zeros(2, int)))

    @staticmethod
    def as_typed(typed: str, action_set: ActionSet, table: Table) -> "Rule":
        """Parse a value of --baseline. A rule with no name goes by its text."""
        name, rule = (None, typed) if table.get(typed) else split_name(typed, "--baseline")
        if name and action_set.names.are_given:
            _check_rule_name(name, action_set.names)
        text, action = bind_expression(rule, "--baseline", table), action_set.names.index_of(name or "")
        takes = np.ones(len(action_set), bool) if action is None else np.arange(len(action_set)) == action
        return Rule(name or typed, text, Formula(text, "--baseline", table), takes, only_selects=action is None)

    @property
    def accumulators(self) -> list[Accumulator]:
        return [self._odd_rows]

    def read(self, cells: Cells) -> Array:
        values = self.formula.values(cells)
        self._odd_rows.value += np.count_nonzero([values < 0, (values > 0) & (values != 1)], axis=1)
        return values

    def check_is_no_score(self) -> None:
        """Refuse an amount or a score that is never below 0, which would pass for acting on all."""
        below_zero, graded = self._odd_rows.value
        if graded and not below_zero:
            raise UsageError(
                f"{mention('--baseline', quoted(self.name))} is a number, and not a rule. Say from where on to act, as "
                f"in {quoted(f'{self.text} > 10')}."
            )

    def decisions(self, values: Array) -> Array:
        """Return the mask of the actions taken. The rule's value is its score, so it does not act on a missing one."""
        return np.asarray(decide(values) & self.takes[:, None])


def _check_rule_name(name: str, names: ActionNames) -> None:
    """Refuse the name of not acting, and a name that looks like a misspelled action."""
    if level_key(name) == level_key(names.otherwise):
        raise UsageError(
            f"{mention('--baseline', quoted(name))}: a rule says where to act, and that is the name of not acting. "
            f"Turn it round, as in {quoted(names.actions[0] + ':not (...)')}."
        )
    if len(names.actions) > 1 and names.index_of(name) is None and (near := nearest_spelling(name, names.actions)):
        raise UsageError(f"{mention('--baseline', quoted(name))} names no action. Did you mean {quoted(near)}?")
