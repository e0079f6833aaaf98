"""The actions that a model chooses among, each with its costs."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

from edcli.choices import MissingOutcome
from edcli.costs.forms import Costs
from edcli.costs.names import DEFAULT_OTHERWISE, ActionNames
from edcli.costs.parser import parse

MOST_ACTIONS = 20
PROPENSITY_MEANING = "It is the chance that the row was given the action that it got, or was a control if it was one"


@dataclass(frozen=True)
class Treatment:
    """The column that says what was done to each row. Its other levels are the actions' names."""

    column: str
    control: str | None  # The level of not acting; "" for a blank. None until a training file has shown it.
    control_value: str  # The outcome's expression on the control rows.
    propensity: str | None
    time_is_a_number: bool = False  # How to read the --time column, which the forecasts allow for.
    caveats: tuple[str, ...] = ()  # What the training file could not show.


@dataclass(frozen=True)
class Menu:
    costs: tuple[Costs, ...]  # For each action.
    otherwise: str | None = None  # The name of not acting. None where nothing has a name.
    treatment: Treatment | None = None

    def __len__(self) -> int:
        return len(self.costs)

    @property
    def first(self) -> Costs:
        """For what all actions share: the form, the labels, the weight and the costs of not acting."""
        return self.costs[0]

    @cached_property
    def names(self) -> ActionNames:
        actions = tuple(costs.action for costs in self.costs)
        return ActionNames(actions, self.otherwise or DEFAULT_OTHERWISE, are_given=self.otherwise is not None)

    @property
    def outcomes(self) -> list[str]:
        """The different expressions: the label, or each value."""
        of_control = [self.treatment.control_value] if self.treatment else []
        return _distinct([*of_control, *(costs.outcome for costs in self.costs)])

    @property
    def outcome_columns(self) -> list[str]:
        return _distinct(name for text in self.outcomes for name in parse(text).columns)

    @property
    def event_words(self) -> str:
        return self.first.event_words if len(self.outcomes) == 1 else "the action's value is above 0"

    def known_columns(self) -> list[str]:
        return _distinct(name for costs in self.costs for name in costs.known_columns())

    def expressions(self) -> list[tuple[str, str]]:
        """Each with its flag."""
        pairs = [pair for costs in self.costs for pair in costs.expressions()]
        if self.treatment:
            pairs += [("--value", self.treatment.control_value), ("--propensity", self.treatment.propensity or "1")]
        return list(dict.fromkeys(pairs))

    @property
    def prices_acting(self) -> bool:
        """Whether there is such a thing as a spend. An action with no price then spends 0."""
        return any(costs.prices_acting for costs in self.costs)

    @property
    def spend_depends_on_event(self) -> bool:
        return any(costs.spend_depends_on_event for costs in self.costs)

    def with_costs(self, costs: Iterable[Costs]) -> Menu:
        return replace(self, costs=tuple(costs))

    def with_caveats(self, caveats: Iterable[str]) -> Menu:
        return replace(self, treatment=self.treatment and replace(self.treatment, caveats=tuple(caveats)))

    def with_missing_outcome(self, missing_outcome: MissingOutcome | None) -> Menu:
        policy = missing_outcome or self.first.missing_outcome
        return self.with_costs(replace(costs, missing_outcome=policy) for costs in self.costs)

    def with_labels(self, positive: str | None, negative: str | None) -> Menu:
        return self.with_costs(replace(costs, positive=positive, negative=negative) for costs in self.costs)


def _distinct(texts: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(texts))
