"""The terms on which `evaluate` counts the gains: the model's, as changed by the options and by what the table is."""

from dataclasses import replace

from edcli.costs.bind import bind_propensity, check_names, check_propensity_comes_first, read_named_costs, texts_for
from edcli.costs.prices import bind_expression, column_or_expression
from edcli.costs.spec import ActionSet, Treatment
from edcli.data.censoring import CensoringFlags, as_experiment, find_censoring, log_columns
from edcli.data.delay import span_in_days
from edcli.data.read import Censoring
from edcli.errors import DataError, UsageError
from edcli.io.files import Data
from edcli.io.join import LateOutcomes, names_with_outcomes
from edcli.io.table import ColumnNames, Table
from edcli.models.model import FittedModel
from edcli.options import EvaluateOptions
from edcli.text import mention, quoted


def with_evaluation_options(action_set: ActionSet, options: EvaluateOptions, names: ColumnNames) -> ActionSet:
    """Apply --value, --weight and --missing-outcome."""
    values = read_named_costs({"--value": options.value}, names)
    check_names(action_set.names, values)
    if values and action_set.first.form != "value":
        raise UsageError(f"{mention('--value')}: this model was fitted on a label, and has no value to replace.")

    def value_of(action: str, fitted: str) -> str:
        text = texts_for(action, values).get("--value")
        return fitted if text is None else column_or_expression(text, "--value", names)

    weight = action_set.first.weight if options.weight is None else bind_expression(options.weight, "--weight", names)
    stated = action_set.with_costs(
        each.replace(outcome=value_of(each.action, each.outcome), weight=weight) for each in action_set.costs
    )
    stated.first.check_constants()
    if treatment := stated.treatment:
        stated = replace(stated, treatment=treatment.replace(control_value=value_of("", treatment.control_value)))
    return _known_afterwards_too(stated, stated.outcome_columns).with_missing_outcome(options.missing_outcome)


def _known_afterwards_too(action_set: ActionSet, columns: list[str]) -> ActionSet:
    names = tuple(dict.fromkeys([*action_set.first.known_afterwards, *columns]))
    return action_set.with_costs(costs.replace(known_afterwards=names) for costs in action_set.costs)


def censoring_flags(options: EvaluateOptions, model: FittedModel, table: Table) -> CensoringFlags:
    """Join the options with what the model remembers of its treatment and its delay."""
    time, delay = options.time or model.settings.time, options.delay or model.settings.delay
    as_of = None if model.horizon or (model.history and not (time and table.get(time))) else options.as_of
    if time and not (options.time or span_in_days(options.delay, "--delay") or as_of or table.get(time)):
        if span_in_days(delay, "--delay"):
            raise DataError(
                f"Outcomes take {delay} to be known, but {table.name} lacks {quoted(time)}. Name its dates in "
                f"{mention('--time')} or, if every outcome is final, give {mention('--delay', '0d')}."
            )
        delay = None
    period = model.provenance and model.provenance.period
    flags = CensoringFlags(
        observed=options.observed,
        treatment=options.treatment,
        control=options.control,
        propensity=options.propensity,
        time=time,
        delay=delay,
        as_of=as_of,
        date_order=period.date_order if period else None,
        vouched_for=(
            *(column.name for column in model.columns),
            *model.action_set.known_columns(),
            *([model.treatment.column] if model.treatment else []),
        ),
    )
    if model.treatment and options.treatment is None:
        columns = log_columns(table, flags)
        if columns is None or (table.get(model.treatment.column) and not columns.propensity):
            return replace(flags, treatment=model.treatment.column)
    if options.control is not None and flags.treatment is None:
        raise UsageError(f"{mention('--control')} needs {mention('--treatment')}, the column that holds that level.")
    return flags


def as_the_table_shows(
    data: Data, table: Table, late: LateOutcomes | None, action_set: ActionSet, flags: CensoringFlags
) -> tuple[Censoring, ActionSet]:
    """Let the table decide how outcomes become gains: as they are, as a log's, or as an experiment's."""
    censoring, action_set = find_censoring(data, table, late, action_set, flags)
    if (log := censoring.log) and log.columns and log.columns.propensity:
        return censoring, _known_afterwards_too(action_set, log.columns.drawn)
    if log or flags.treatment is None or log_columns(table, flags):
        return censoring, action_set
    names, fitted = names_with_outcomes(table, late), action_set.treatment
    column = names.find(flags.treatment, "--treatment")
    if not (fitted and names.get(fitted.column) == column and flags.control is None):
        action_set = _known_afterwards_too(as_experiment(action_set, column, flags.control), [column])
    if flags.propensity is not None and action_set.treatment:
        propensity = bind_propensity(flags.propensity, names)
        action_set = replace(action_set, treatment=action_set.treatment.replace(propensity=propensity))
        check_propensity_comes_first(action_set)
    return censoring, action_set


def is_other_treatment(judged: Treatment | None, fitted: Treatment | None) -> bool:
    return judged is not None and (fitted is None or (judged.column, judged.control) != (fitted.column, fitted.control))
