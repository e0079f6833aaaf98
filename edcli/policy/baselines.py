"""The other policies of `evaluate`, in terms of the judged model's actions: other models, and rules."""

from dataclasses import dataclass

import numpy as np

from edcli.arrays import Array
from edcli.costs.bind import NamedCosts, only_for
from edcli.costs.expression import split_name
from edcli.costs.prices import Formula, spelled_out
from edcli.costs.spec import ActionNames, ActionSet
from edcli.errors import EdcliError, Log, UsageError
from edcli.io.table import Table
from edcli.models.model import FittedModel
from edcli.models.scores import decide
from edcli.policy.limits import CandidateRows
from edcli.policy.scoring import TableScorer
from edcli.text import level_key, mention, nearest_spelling, quoted


class BaselineModel:
    """It decides as `predict` would under the same flags. One action that is none of the first model's is left open."""

    def __init__(
        self, name: str, model: FittedModel, judged: ActionSet, new_costs: NamedCosts, has_budget: bool, table: Table
    ) -> None:
        own_names, actions = model.action_set.names, range(len(judged))
        try:
            self.scorer = TableScorer(model, table, only_for(own_names, new_costs), has_budget)
        except EdcliError as error:
            raise type(error)(f"{mention('--against', name)}: {error}") from None
        indices = [judged.names.index_of(action) for action in own_names.actions]
        self.is_open = indices == [None]
        if None in indices and not self.is_open:
            raise UsageError(
                f"{mention('--against', name)}: it has the action {quoted(own_names.actions[indices.index(None)])}, "
                "which the first model has not, so that cannot be judged. Put the model with more actions first."
            )
        # For each of the judged actions that it can take, its own action that stands for it.
        self._own_action = {
            action: 0 if self.is_open else indices.index(action)
            for action in actions
            if self.is_open or action in indices
        }
        costs = [(judged.costs[action], self.scorer.action_set.costs[own]) for action, own in self._own_action.items()]
        self._spends_alike = all(theirs.spends_as(ours) for theirs, ours in costs)
        if not all(theirs.same_as(ours) for theirs, ours in costs):
            table.log.note(f"{name} was fitted under other costs. Its decisions are judged under the first model's.")

    def candidates(self, own: CandidateRows, judged: CandidateRows) -> CandidateRows:
        """One budget buys the same for all, so at other prices it is charged what the first model expects to spend."""

        def rearranged(values: Array) -> Array:
            whole = np.zeros(judged.score.shape)
            whole[list(self._own_action)] = values[list(self._own_action.values())]
            return whole

        spend = rearranged(own.spend) if self._spends_alike and own.spend is not None else judged.spend
        return CandidateRows(rearranged(own.score), rearranged(own.ranking_gain), spend)

    def decisions(self, candidates: CandidateRows) -> Array:
        return decide(candidates.score) if self.is_open else candidates.choice.decisions


@dataclass(frozen=True)
class Rule:
    """One with an action's name takes that action. Any other is left open."""

    name: str
    text: str
    formula: Formula
    takes: Array  # (actions,): the mask of those that it may take.
    is_open: bool

    @staticmethod
    def as_typed(typed: str, action_set: ActionSet, table: Table) -> "Rule":
        """A rule with no name goes by its text."""
        name, rule = (None, typed) if table.get(typed) else split_name(typed, "--baseline")
        if name and action_set.names.are_given:
            _check_rule_name(name, action_set.names, table.log)
        text, action = spelled_out(rule, "--baseline", table), action_set.names.index_of(name or "")
        takes = np.ones(len(action_set), bool) if action is None else np.arange(len(action_set)) == action
        return Rule(name or typed, text, Formula(text, "--baseline", table), takes, is_open=action is None)

    def decisions(self, values: Array) -> Array:
        """Its value serves as its score, so one that meets a gap does not act."""
        return np.asarray(decide(values) & self.takes[:, None])


def _check_rule_name(name: str, names: ActionNames, log: Log) -> None:
    if level_key(name) == level_key(names.otherwise):
        raise UsageError(
            f"{mention('--baseline', quoted(name))}: a rule says where to act, and that is the name of not acting. "
            f"Turn it round, as in {quoted(names.actions[0] + ':not (...)')}."
        )
    if len(names.actions) > 1 and names.index_of(name) is None and (near := nearest_spelling(name, names.actions)):
        log.warn(
            f"{mention('--baseline', quoted(name))} names no action, so it gets the best one. Did you mean "
            f"{quoted(near)}?"
        )
