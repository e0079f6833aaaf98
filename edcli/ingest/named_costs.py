"""Which action each typed cost is for."""

from collections.abc import Mapping
from typing import NamedTuple

from edcli.costs.flag_text import split_name
from edcli.costs.flags import IDLE_FLAGS, TypedCosts
from edcli.costs.names import ActionNames
from edcli.errors import UsageError
from edcli.spelling import level_key, suggest_column
from edcli.tables.table import ColumnNames
from edcli.words import quoted


class CostKey(NamedTuple):
    flag: str
    action: str | None  # None for every action that has no cost of its own under this flag.


NamedCosts = Mapping[CostKey, str]


def read_named_costs(typed: TypedCosts, columns: ColumnNames) -> NamedCosts:
    """An action goes by its first spelling. Of several texts with no name, the last counts."""
    named, spellings = {}, dict[str, str]()
    for flag, text in ((flag, text) for flag, texts in typed.items() for text in texts):
        name, expression = (None, text) if columns.get(text) else split_name(text, flag)
        if name is None:
            named[CostKey(flag, None)] = expression
            continue
        if not columns.get(expression) and split_name(expression, flag)[0] is not None:
            raise UsageError(f"{flag} {quoted(text)}: it has two colons. Put a name that has one in `backticks`.")
        if flag in IDLE_FLAGS:
            raise UsageError(f"{flag} {quoted(text)}: it prices not acting, so it takes no action's name.")
        if not level_key(name):
            raise UsageError(f"{flag} {quoted(text)}: {quoted(name)} reads as a missing value, so it can be no action.")
        key = CostKey(flag, spellings.setdefault(level_key(name), name))
        if key in named:
            raise UsageError(f"{flag} is given twice for {quoted(name)}. Give each action's cost once.")
        named[key] = expression
    return named


def texts_for(action: str, named: NamedCosts) -> dict[str, str]:
    """By flag."""
    general = {key.flag: text for key, text in named.items() if key.action is None}
    own = {key.flag: text for key, text in named.items() if key.action and level_key(key.action) == level_key(action)}
    return general | own


def only_for(names: ActionNames, named: NamedCosts) -> NamedCosts:
    """Without the costs of other actions."""
    return {key: text for key, text in named.items() if key.action is None or names.place_of(key.action) is not None}


def check_names(names: ActionNames, named: NamedCosts) -> None:
    for flag, action in named:
        if action is None or names.place_of(action) is not None:
            continue
        hint = suggest_column(action, names.actions, "actions") if names.are_given else "Leave the name out."
        raise UsageError(f"{flag}: this model has no action {quoted(action)}. {hint}")
