"""A rule that says where to act, as --baseline gives it."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np

from edcli.arrays import Array
from edcli.batches import Accumulator, Total
from edcli.costs.expression import split_name
from edcli.costs.prices import Formula, bind_expression
from edcli.costs.spec import ActionNames, ActionSet
from edcli.errors import UsageError
from edcli.features.kinds import Feature
from edcli.io.cells import Cells
from edcli.io.table import Table
from edcli.spelling import level_key, nearest_spelling
from edcli.text import mention, quoted


@dataclass(frozen=True)
class Rule:
    """An expression that says where to act. It takes the action whose name it has, or else it only selects."""

    name: str
    text: str
    formula: Formula
    is_named: bool
    takes: tuple[bool, ...] = ()  # Whether it may take each action.
    only_selects: bool = True
    # The rows on which its value is below 0, and those on which it is above 0 but not 1.
    _odd_rows: Total[Array] = field(default_factory=lambda: Total(np.zeros(2, int)))

    @staticmethod
    def as_typed(typed: str, action_set: ActionSet, table: Table, features: Iterable[Feature]) -> "Rule":
        """Parse a value of --baseline, which reads `features` as a model does. With no name, it goes by its text."""
        name, rule = (None, typed) if table.get(typed) else split_name(typed, "--baseline")
        text = bind_expression(rule, "--baseline", table)
        return Rule(
            name or typed, text, Formula(text, "--baseline", table, features=features), is_named=bool(name)
        ).for_actions(action_set.names)

    def for_actions(self, names: ActionNames) -> "Rule":
        """Find the action that its name stands for, if any."""
        action = None
        if self.is_named and names.are_given:
            _check_rule_name(self.name, names)
            action = names.index_of(self.name)
        takes = tuple(action in (None, index) for index in range(len(names.actions)))
        return replace(self, takes=takes, only_selects=action is None)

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
        return np.asarray((values > 0) & np.array(self.takes)[:, None])


def _check_rule_name(name: str, names: ActionNames) -> None:
    """Refuse the name of not acting, and a name that looks like a misspelled action."""
    if level_key(name) == level_key(names.otherwise):
        raise UsageError(
            f"{mention('--baseline', quoted(name))}: a rule says where to act, and that is the name of not acting. "
            f"Turn it round, as in {quoted(names.actions[0] + ':not (...)')}."
        )
    if len(names.actions) > 1 and names.index_of(name) is None and (near := nearest_spelling(name, names.actions)):
        raise UsageError(f"{mention('--baseline', quoted(name))} names no action. Did you mean {quoted(near)}?")
