"""From the cost flags as typed to an `ActionSet`.

The options are checked, each cost is assigned to its action, and its words are bound to a table's columns.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

from edcli.costs.expression import column_text, parse, split_name
from edcli.costs.prices import bind_expression, column_or_expression
from edcli.costs.spec import (
    DEFAULT_ACTION,
    DEFAULT_OTHERWISE,
    MATRIX_FLAGS,
    MOST_ACTIONS,
    PROPENSITY_MEANING,
    ActionNames,
    ActionSet,
    CostForm,
    CostMatrix,
    Costs,
    Treatment,
)
from edcli.errors import UsageError
from edcli.io.join import LateOutcomes, names_with_outcomes
from edcli.io.table import ColumnNames, Table
from edcli.log import Log
from edcli.options import CostOptions, FitOptions, PolicyOptions
from edcli.spelling import level_key, loose_name, nearest_spelling, suggest_column
from edcli.text import mention, quoted

_ACTING_FLAGS = ("--gamma", "--tp-cost", "--fp-cost")
# These price not acting, so they are the same for every action.
_IDLE_FLAGS = (MATRIX_FLAGS.fn, MATRIX_FLAGS.tn)
_DEFAULT_GAMMAS = {"value": "0", "label": "0.5"}
# In an experiment, the action that stands for every level that no flag names.
_ANY_OTHER_LEVEL = ""


class CostKey(NamedTuple):
    """The flag that a cost was typed under, and the action that it is for."""

    flag: str
    action: str | None  # None for every action that has no cost of its own under this flag.


# From flags such as --gamma to their texts, each of which is EXPR or NAME:EXPR.
TypedCosts = Mapping[str, Sequence[str]]
# The expression that was typed for each flag and action.
NamedCosts = Mapping[CostKey, str]


def check_cost_options(options: FitOptions) -> None:
    """Refuse options that belong to different ways of stating costs, or that lack another which they need."""
    matrix_flags = _given(dict(zip(MATRIX_FLAGS, _matrix_texts(options), strict=True)))
    # Each of these sets a form, so at most one may be there.
    conflicting = _given({"--gamma": options.gamma, "--cost": options.cost}) + matrix_flags[:1]
    need_label = _given({"--cost": options.cost}) + matrix_flags + _given({"--positive": options.positive})
    against_value = _given({"--label": options.label}) + need_label
    if options.value and against_value:
        conflicting = ["--value", against_value[0]]
    if len(conflicting) > 1:
        raise UsageError(
            f"{mention(conflicting[0])} and {mention(conflicting[1])} belong to two different ways of stating "
            "costs. Use one."
        )
    if need_label and options.label is None:
        raise UsageError(
            f"{mention(need_label[0])} needs {mention('--label')}, the column that says which rows are positive."
        )
    if options.treatment is None and options.otherwise is not None and not options.otherwise.strip():
        raise UsageError(f"{mention('--otherwise')} needs a name, such as approve.")
    is_experiment = options.treatment is not None and options.observed not in ("acted", "skipped")
    if is_experiment and _cost_form(options) in ("cost", "label"):
        what = mention("--cost") if _cost_form(options) == "cost" else f"{mention('--label')} without a cost matrix"
        raise UsageError(
            f"{what} prices errors, which have no meaning with {mention('--treatment')}, since acting changes the "
            f"outcome. Say what the outcome is worth, as in {mention('--value', quoted('10 * bought'))} "
            f"{mention('--gamma', '0.15')}, or use the cost matrix."
        )


def _cost_form(options: CostOptions) -> CostForm:
    if options.label is None:
        return "value"
    if options.cost is not None:
        return "cost"
    return "matrix" if any(_matrix_texts(options)) else "label"


def typed_costs(options: CostOptions) -> TypedCosts:
    """List a fit's costs by flag. Actions are listed in this order, since the order among the flags is not known."""
    of_acting = {"--gamma": options.gamma, "--fp-cost": options.fp_cost, "--tp-cost": options.tp_cost}
    return of_acting | {"--value": options.value, "--fn-cost": options.fn_cost, "--tn-cost": options.tn_cost}


def typed_new_costs(options: PolicyOptions) -> TypedCosts:
    """List by flag the costs that are to override a fitted model's."""
    return dict(zip(("--gamma", *MATRIX_FLAGS), (options.gamma, *_matrix_texts(options)), strict=True))


def _matrix_texts(options: CostOptions | PolicyOptions) -> CostMatrix[tuple[str, ...]]:
    return CostMatrix(options.tp_cost, options.fp_cost, options.fn_cost, options.tn_cost)


def _given(texts: Mapping[str, str | tuple[str, ...] | None]) -> list[str]:
    return [flag for flag, text in texts.items() if text not in (None, ())]


# Which action each typed cost is for.


def read_named_costs(typed: TypedCosts, columns: ColumnNames) -> NamedCosts:
    """Split each `NAME:EXPR` into its action and its expression.

    An action goes by its first spelling.
    """
    named, spellings = {}, dict[str, str]()
    for flag, text in ((flag, text) for flag, texts in typed.items() for text in texts):
        name, expression = (None, text) if columns.get(text) else split_name(text, flag)
        if name is None:
            if CostKey(flag, None) in named:
                raise UsageError(f"{mention(flag)} is given twice with no action's name. Give it once.")
            named[CostKey(flag, None)] = expression
            continue
        if not columns.get(expression) and split_name(expression, flag)[0] is not None:
            raise UsageError(
                f"{mention(flag, quoted(text))}: it has two colons. Put a name that has one in `backticks`."
            )
        if flag in _IDLE_FLAGS:
            raise UsageError(f"{mention(flag, quoted(text))}: it prices not acting, so it takes no action's name.")
        if not level_key(name):
            raise UsageError(
                f"{mention(flag, quoted(text))}: {quoted(name)} reads as a missing value, so it can be no action."
            )
        key = CostKey(flag, spellings.setdefault(level_key(name), name))
        if key in named:
            raise UsageError(f"{mention(flag)} is given twice for {quoted(name)}. Give each action's cost once.")
        named[key] = expression
    return named


def texts_for(action: str, named: NamedCosts) -> dict[str, str]:
    """Pick one action's costs, by flag. A cost with its name overrides one with no name."""
    general = {key.flag: text for key, text in named.items() if key.action is None}
    specific = {
        key.flag: text for key, text in named.items() if key.action and level_key(key.action) == level_key(action)
    }
    return general | specific


def keep_actions(names: ActionNames, named: NamedCosts) -> NamedCosts:
    """Drop the costs that name an action which is not among `names`."""
    return {key: text for key, text in named.items() if key.action is None or names.index_of(key.action) is not None}


def check_names(names: ActionNames, named: NamedCosts) -> None:
    """Refuse a cost that names an action which a fitted model does not have."""
    for flag, action in named:
        if action is None or names.index_of(action) is not None:
            continue
        hint = suggest_column(action, names.actions, "actions") if names.are_given else "Leave the name out."
        raise UsageError(f"{mention(flag)}: this model has no action {quoted(action)}. {hint}")


# Binding the costs to a training table's columns.


def bind_costs(
    options: CostOptions, named: NamedCosts, table: Table, ignored: Collection[str], late: LateOutcomes | None, log: Log
) -> ActionSet:
    """Make the actions and their costs for training, in the table's own column names.

    A priced column counts as known only afterwards if it is `ignored`, or only in the late file.
    """
    names = names_with_outcomes(table, late)
    actions = list(dict.fromkeys(key.action for key in named if key.action is not None))
    _check_actions(actions, options)
    otherwise = options.otherwise and options.otherwise.strip()
    if not otherwise and (actions or options.treatment is not None):
        otherwise = DEFAULT_OTHERWISE

    def outcome_of(action: str) -> str:
        value = texts_for(action, named).get("--value")
        if value is None and options.value:
            whose = "the control rows" if action == _ANY_OTHER_LEVEL else quoted(action)
            raise UsageError(
                f"{mention('--value')} names some actions, but gives no value for {whose}. Add a {mention('--value')} "
                "with no name."
            )
        return _outcome(options.label, value, names, (late or table).last_column, log)

    def costs_of(action: str) -> Costs:
        return _action_costs(action, outcome_of(action), texts_for(action, named), options, names)

    treatment = None
    if options.treatment is not None:
        propensity = None if options.propensity is None else bind_propensity(options.propensity, names)
        control_value = outcome_of(_ANY_OTHER_LEVEL)
        column = names.find(options.treatment, "--treatment")
        treatment = Treatment(column, options.otherwise, control_value, propensity)
        actions.append(_ANY_OTHER_LEVEL)
    action_set = ActionSet(tuple(map(costs_of, actions or [DEFAULT_ACTION])), otherwise, treatment)
    if treatment and treatment.column in action_set.outcome_columns:
        raise UsageError(
            f"{mention('--treatment', quoted(treatment.column))}: that column is the outcome. Name another with "
            f"{mention('--value')} or {mention('--label')}."
        )
    check_propensity_comes_first(action_set)
    afterwards = _known_afterwards(action_set, lambda name: name in ignored or name not in table.names)
    if _cost_form(options) == "label":
        _check_gamma_is_known(action_set.first.gamma, afterwards)
    return action_set.with_costs(costs.replace(known_afterwards=afterwards) for costs in action_set.costs)


def _check_actions(actions: list[str], options: CostOptions) -> None:
    idle_name = options.otherwise or (DEFAULT_OTHERWISE if options.treatment is None else "")
    for action in actions:
        if level_key(action) == level_key(idle_name):
            raise UsageError(
                f"{quoted(action)} is the name of not acting, so no cost can have it. Leave that cost out, and give "
                "each action's as what it adds to not acting."
            )
    if not actions and options.treatment is None and level_key(idle_name) == DEFAULT_ACTION:
        raise UsageError(f"{mention('--otherwise', idle_name)}: that is the action's name. Give not acting another.")
    if len(actions) > MOST_ACTIONS:
        raise UsageError(f"The costs name {len(actions)} actions, and the limit is {MOST_ACTIONS}.")
    if len(actions) > 1 and _cost_form(options) == "label":
        raise UsageError(
            f"With {mention('--label')}, {mention('--gamma')} is a share of the costs, so the action with the lowest "
            f"would always win. For several actions, use the cost matrix: {mention('--tp-cost')}, "
            f"{mention('--fp-cost')} and {mention('--fn-cost')}."
        )


def _action_costs(action: str, outcome: str, texts: dict[str, str], options: CostOptions, names: ColumnNames) -> Costs:
    def spelled(text: str | None, flag: str) -> str | None:
        return None if text is None else bind_expression(text, flag, names)

    form = _cost_form(options)
    gamma = spelled(texts.get("--gamma"), "--gamma") or _DEFAULT_GAMMAS.get(form)
    matrix = MATRIX_FLAGS.map(lambda flag: spelled(texts.get(flag), flag) or "0")
    costs = Costs(
        form=form,
        outcome=outcome,
        gamma=gamma,
        error_cost=spelled(options.cost, "--cost"),
        matrix=matrix if form == "matrix" else None,
        positive=next(iter(options.positive), None),
        more_positive=options.positive[1:],
        negative=None,
        weight=spelled(options.weight, "--weight"),
        missing_outcome=options.missing_outcome,
        known_afterwards=(),
        action=action,
        is_incremental=options.treatment is not None,
    )
    costs.check_constants()
    return costs


def _outcome(label: str | None, value: str | None, names: ColumnNames, last_column: str, log: Log) -> str:
    """Spell the outcome's expression: the label, the value, or else the last column."""
    if label is not None:
        return column_text(names.find(label, "--label"))
    if value is not None:
        return column_or_expression(value, "--value", names)
    last = names.find(last_column, "the value")
    log.note(
        f"The value is the last column, {quoted(last)}. To choose another, use {mention('--value')} or "
        f"{mention('--label')}."
    )
    return column_text(last)


def _known_afterwards(action_set: ActionSet, is_late: Callable[[str], bool]) -> tuple[str, ...]:
    """List the columns that the costs use, but that are not known when deciding."""
    priced = _columns_in(*(text for costs in action_set.costs for text in (costs.gamma, *(costs.matrix or ()))))
    columns = [
        *action_set.outcome_columns,
        *_columns_in(action_set.first.error_cost, action_set.first.weight),
        *filter(is_late, priced),
    ]
    if treatment := action_set.treatment:
        # The probability of the action that a row got gives that action away, unless the expression works it out.
        of_propensity = _columns_in(treatment.propensity)
        columns += [treatment.column, *([] if treatment.column in of_propensity else of_propensity)]
    return tuple(dict.fromkeys(columns))


def _check_gamma_is_known(gamma: str | None, known_afterwards: Collection[str]) -> None:
    for name in _columns_in(gamma):
        if name in known_afterwards:
            raise UsageError(
                f"{mention('--gamma')}: with {mention('--label')} it must be known when deciding, and {quoted(name)} "
                f"is only known afterwards. State such costs with {mention('--fp-cost')} and {mention('--fn-cost')}."
            )


def bind_propensity(text: str, names: ColumnNames) -> str:
    """Spell --propensity in a table's own column names, and refuse a constant that is not between 0 and 1."""
    propensity = bind_expression(text, "--propensity", names)
    constant = parse(propensity).constant
    if constant is not None and not 0 < constant < 1:
        raise UsageError(f"{mention('--propensity', text)}: it must lie between 0 and 1. {PROPENSITY_MEANING}.")
    return propensity


def check_propensity_comes_first(action_set: ActionSet) -> None:
    """Refuse a propensity that uses the outcome."""
    outcomes = set(map(loose_name, action_set.outcome_columns))
    for name in _columns_in(action_set.treatment.propensity if action_set.treatment else None):
        if loose_name(name) in outcomes:
            raise UsageError(
                f"{mention('--propensity')}: {quoted(name)} is the outcome, which came after the action was given."
            )


def _columns_in(*texts: str | None) -> list[str]:
    return [name for text in texts if text for name in parse(text).columns]


def check_nothing_is_unpriced(action_set: ActionSet, named: NamedCosts) -> None:
    """Refuse costs that leave an action, or an experiment's control, free only because no flag prices it."""
    if len(action_set) > 1 and action_set.has_acting_price:
        _check_actions_are_priced(action_set, named)
    control_is_unpriced = not any(key.flag in _IDLE_FLAGS for key in named)
    if action_set.treatment and action_set.spend_depends_on_event and control_is_unpriced:
        raise UsageError(
            "The label changes what an action's rows cost, but not what the control's do, so an action would be "
            f"credited with outcomes that come anyway. Price the control's too, with {mention('--fn-cost')} and "
            f"{mention('--tn-cost')}, if only at 0."
        )


def _check_actions_are_priced(action_set: ActionSet, named: NamedCosts) -> None:
    """Refuse an action that no flag prices, as when a name is mistyped in one flag."""
    flags = mention("--gamma") if action_set.first.gamma else f"{mention('--fp-cost')} or {mention('--tp-cost')}"
    for action in action_set.names.actions:
        if texts_for(action, named).keys().isdisjoint(_ACTING_FLAGS):
            others = [] if action_set.treatment else [other for other in action_set.names.actions if other != action]
            near = nearest_spelling(action, others)
            advice = f"Did you mean {quoted(near)}?" if near else "If it is free, give it a cost of 0."
            raise UsageError(f"No {flags} prices {quoted(action)}. {advice}")
