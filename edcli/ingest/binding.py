"""Tying the costs that a user states to a table's columns."""

from collections.abc import Callable, Collection
from dataclasses import replace

from edcli.costs.expression import column_text
from edcli.costs.flags import CostFlags
from edcli.costs.forms import Costs
from edcli.costs.matrix import MATRIX_FLAGS
from edcli.costs.menu import MOST_ACTIONS, PROPENSITY_MEANING, Menu, Treatment
from edcli.costs.names import DEFAULT_ACTION, DEFAULT_OTHERWISE
from edcli.costs.parser import parse
from edcli.errors import UsageError
from edcli.ingest.formula import column_or_expression, spelled_out
from edcli.ingest.late_outcomes import LateOutcomes, names_with_outcomes
from edcli.ingest.named_costs import NamedCosts, texts_for
from edcli.log import Log
from edcli.spelling import level_key, loose_name
from edcli.tables.table import ColumnNames, Table
from edcli.words import quoted

_DEFAULT_GAMMAS = {"value": "0", "label": "0.5"}


# In an experiment, the stand-in for each level that no flag names.
ANY_OTHER_LEVEL = ""


def bind_costs(
    flags: CostFlags, named: NamedCosts, table: Table, ignored: Collection[str], late: LateOutcomes | None, log: Log
) -> Menu:
    """For training. A priced column counts as known only afterwards if it is `ignored`, or only in the late file."""
    names = names_with_outcomes(table, late)
    actions = list(dict.fromkeys(key.action for key in named if key.action is not None))
    _check_actions(actions, flags)
    otherwise = flags.otherwise and flags.otherwise.strip()
    if not otherwise and (actions or flags.treatment is not None):
        otherwise = DEFAULT_OTHERWISE

    def outcome_of(action: str) -> str:
        value = texts_for(action, named).get("--value")
        if value is None and flags.value:
            whose = "the control rows" if action == ANY_OTHER_LEVEL else quoted(action)
            raise UsageError(f"--value names some actions, but gives no value for {whose}. Add a --value with no name.")
        return _outcome(flags.label, value, names, (late or table).last_column, log)

    def costs_of(action: str) -> Costs:
        return _costs(action, outcome_of(action), texts_for(action, named), flags, names)

    treatment = None
    if flags.treatment is not None:
        propensity = None if flags.propensity is None else bind_propensity(flags.propensity, names)
        control_value = outcome_of(ANY_OTHER_LEVEL)
        treatment = Treatment(names.find(flags.treatment, "--treatment"), flags.otherwise, control_value, propensity)
        actions.append(ANY_OTHER_LEVEL)
    menu = Menu(tuple(map(costs_of, actions or [DEFAULT_ACTION])), otherwise, treatment)
    if treatment and treatment.column in menu.outcome_columns:
        raise UsageError(
            f"--treatment {quoted(treatment.column)}: that column is the outcome. Name another with --value or --label."
        )
    check_propensity_comes_first(menu)
    afterwards = _known_afterwards(menu, lambda name: name in ignored or name not in table.names)
    if flags.form == "label":
        _check_share_is_known(menu.first.gamma, afterwards)
    return menu.with_costs(replace(costs, known_afterwards=afterwards) for costs in menu.costs)


def bind_propensity(text: str, names: ColumnNames) -> str:
    propensity = spelled_out(text, "--propensity", names)
    constant = parse(propensity).constant
    if constant is not None and not 0 < constant < 1:
        raise UsageError(f"--propensity {text}: it must lie between 0 and 1. {PROPENSITY_MEANING}.")
    return propensity


def check_propensity_comes_first(menu: Menu) -> None:
    outcomes = set(map(loose_name, menu.outcome_columns))
    for name in _columns_in(menu.treatment.propensity if menu.treatment else None):
        if loose_name(name) in outcomes:
            raise UsageError(f"--propensity: {quoted(name)} is the outcome, which came after the action was given.")


def _check_share_is_known(gamma: str | None, known_afterwards: Collection[str]) -> None:
    for name in _columns_in(gamma):
        if name in known_afterwards:
            raise UsageError(
                f"--gamma: with --label it must be known when deciding, and {quoted(name)} is only known afterwards. "
                "State such costs with --fp-cost and --fn-cost."
            )


def _check_actions(actions: list[str], flags: CostFlags) -> None:
    idle_name = flags.otherwise or (DEFAULT_OTHERWISE if flags.treatment is None else "")
    for action in actions:
        if level_key(action) == level_key(idle_name):
            raise UsageError(
                f"{quoted(action)} is the name of not acting, so no cost can have it. Leave that cost out, and give "
                "each action's as what it adds to not acting."
            )
    if not actions and flags.treatment is None and level_key(idle_name) == DEFAULT_ACTION:
        raise UsageError(f"--otherwise {idle_name}: that is the action's name. Give not acting another.")
    if len(actions) > MOST_ACTIONS:
        raise UsageError(f"The costs name {len(actions)} actions, and the limit is {MOST_ACTIONS}.")
    if len(actions) > 1 and flags.form == "label":
        raise UsageError(
            "With --label, --gamma is a share of the costs, so the action with the lowest would always win. "
            "For several actions, use the cost matrix: --tp-cost, --fp-cost and --fn-cost."
        )


def _costs(action: str, outcome: str, texts: dict[str, str], flags: CostFlags, names: ColumnNames) -> Costs:
    def spelled(text: str | None, flag: str) -> str | None:
        return None if text is None else spelled_out(text, flag, names)

    gamma = spelled(texts.get("--gamma"), "--gamma") or _DEFAULT_GAMMAS.get(flags.form)
    matrix = MATRIX_FLAGS.map(lambda flag: spelled(texts.get(flag), flag) or "0")
    costs = Costs(
        form=flags.form,
        outcome=outcome,
        gamma=gamma,
        error_cost=spelled(flags.cost, "--cost"),
        matrix=matrix if flags.form == "matrix" else None,
        positive=flags.positive,
        negative=None,
        weight=spelled(flags.weight, "--weight"),
        missing_outcome=flags.missing_outcome,
        known_afterwards=(),
        action=action,
        is_caused=flags.treatment is not None,
    )
    costs.check_constants()
    return costs


def _known_afterwards(menu: Menu, is_late: Callable[[str], bool]) -> tuple[str, ...]:
    priced = _columns_in(*(text for costs in menu.costs for text in (costs.gamma, *(costs.matrix or ()))))
    columns = [*menu.outcome_columns, *_columns_in(menu.first.error_cost, menu.first.weight), *filter(is_late, priced)]
    if treatment := menu.treatment:
        # The chance of the action that a row got gives that action away, unless the expression works it out.
        of_propensity = _columns_in(treatment.propensity)
        columns += [treatment.column, *([] if treatment.column in of_propensity else of_propensity)]
    return tuple(dict.fromkeys(columns))


def _outcome(label: str | None, value: str | None, names: ColumnNames, last_column: str, log: Log) -> str:
    if label is not None:
        return column_text(names.find(label, "--label"))
    if value is not None:
        return column_or_expression(value, "--value", names)
    last = names.find(last_column, "the value")
    log.note(f"The value is the last column, {quoted(last)}. To choose another, use --value or --label.")
    return column_text(last)


def _columns_in(*texts: str | None) -> list[str]:
    return [name for text in texts if text for name in parse(text).columns]
