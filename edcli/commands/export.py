"""`edcli export`: a model as one SELECT that decides as `predict` does."""

import gzip
import re
from collections import defaultdict

from edcli import sql
from edcli.arrays import SECONDS_IN_A_DAY
from edcli.commands.inputs import paths_of
from edcli.commands.overwrite import check_replaceable
from edcli.costs.expression import parse
from edcli.errors import UsageError
from edcli.features.typed_levels import typed_levels
from edcli.io.atomic import open_output
from edcli.io.dates import read_date
from edcli.io.missing import number_codes
from edcli.io.paths import check_outputs
from edcli.io.write import output_format
from edcli.log import Caller, Log
from edcli.models.file import open_model
from edcli.models.model import FittedModel
from edcli.options import ExportOptions, SqlDialect
from edcli.spelling import yes_and_no_among
from edcli.sql import Query, Sql
from edcli.text import quoted

# One part of a table's name: in backticks, or up to the next dot.
_NAME_PART = r"`(?:[^`]|``)+`(?=\.|$)|[^.]+"


def export(options: ExportOptions, caller: Caller) -> None:
    """Write the query to -o."""
    check_outputs({"-o": options.output}, paths_of(options.model))
    check_replaceable({"-o": (options.output, "a query")})
    table = _name_parts(options.table)
    query = _model_query(open_model(options.model).model, options.sql, table, options.prefix, caller)
    caller.gate()
    content = query.encode("utf-8", "surrogateescape")
    with open_output(options.output) as file:
        file.write(gzip.compress(content, mtime=0) if output_format(options.output) == "gzip" else content)


def _name_parts(table: str) -> list[str]:
    """Split a table's name from its schema's. A dot in backticks is part of a name."""
    parts = re.findall(_NAME_PART, table)
    if ".".join(parts) != table or not table.strip():
        raise UsageError(f"--table {quoted(table)}: give a name, such as loans or risk.loans.")
    return [part[1:-1].replace("``", "`") if re.fullmatch("`.+`", part) else part for part in parts]


def _model_query(model: FittedModel, dialect: SqlDialect, table: list[str], prefix: str, log: Log) -> str:
    """Return the SELECT that adds the columns of `predict` to a table. `table` holds the parts of the table's name."""
    query = _new_query(model, dialect)
    columns = _added_columns(model, query)
    _check_no_clash(model, [prefix + name for name in columns], log)
    for warning in filter(None, (action.price_warning(has_new_costs=False) for action in model.actions)):
        log.warn(warning)
    learners = {member.configuration.learner for action in model.actions for member in action.training.members}
    if dialect == "postgres" and "boost" in learners:
        log.note("Run `SET jit = off` before this query, or PostgreSQL may spend minutes on compiling its trees.")
    if model.history:
        log.note("The table must have the model's made columns, which `edcli explain` defines and `predict` writes.")
    for name in model.durations:
        log.note(f"Column {quoted(name)} held durations in training, so the table must have it as an INTERVAL.")
    if query.faults:  # A row that `predict` would refuse gets NULL in every new column.
        is_faulty = query.named(sql.any_of(query.faults))
        columns = {name: sql.where(is_faulty, sql.null(), value) for name, value in columns.items()}
    return query.select(table, {prefix + name: value for name, value in columns.items()})


def _new_query(model: FittedModel, dialect: SqlDialect) -> Query:
    """Start a query that knows every level with which the features or the costs compare a column."""
    engine, features = sql.ENGINES[dialect], {feature.name: feature for feature in model.columns}
    in_costs = defaultdict[str, list[str]](list)
    for cell in (cell for action in model.actions for cell in action.costs.known_cells()):
        for name, level in parse(cell).compared_levels:
            in_costs[name].append(level)

    def levels_of(name: str) -> sql.Levels:
        known, texts = (features[name].levels, features[name].sql_levels()) if name in features else ((), [])
        typed = typed_levels([*known, *in_costs[name]], engine.truth_texts)
        return sql.Levels([*texts, *in_costs[name]], typed, yes_and_no_among(known))

    stated = model.saved_dialect.missing
    days = {day for text in stated for day in read_date(text).values()}
    missing = sql.StatedMissing(stated, number_codes(stated), [day * SECONDS_IN_A_DAY for day in sorted(days)])
    levels = {name: levels_of(name) for name in {*features, *in_costs}}
    return Query(engine, model.features, levels, model.durations, missing)


def _added_columns(model: FittedModel, query: Query) -> dict[str, Sql]:
    """Return the SQL of each column that `predict` adds."""
    scores = [action.sql(query) for action in model.actions]
    names, gains = model.action_set.names, [each.expected_gain for each in scores]
    highest_gain = query.named(sql.greatest(*gains))

    def of_best(values: list[Sql]) -> Sql:
        """Pick the value of each row's best action. Ties go to the first."""
        earlier = [(gain >= highest_gain, value) for gain, value in zip(gains[:-1], values, strict=False)]
        return query.named(sql.case(earlier, values[-1]))

    score = of_best([each.score for each in scores])
    columns = {
        "decision": sql.where(score > 0, sql.integer(1), sql.integer(0)),
        "decision_score": score,
        "expected_gain": highest_gain,
    }
    if model.shows_probability:
        columns["probability"] = of_best([each.probability for each in scores if each.probability])
    columns |= model.main_function.extra_columns_sql(query)
    if names.are_given:
        columns["action"] = sql.where(score > 0, of_best(list(map(sql.text, names.actions))), sql.text(names.otherwise))
    if len(scores) > 1:
        columns |= {f"gain_{name}": gain for name, gain in zip(names.actions, gains, strict=True)}
    return columns


def _check_no_clash(model: FittedModel, added: list[str], log: Log) -> None:
    """Refuse a new column with the name of one that the model reads, and note one that training ignored."""
    taken = {name.casefold() for name in added}
    advice = "Rename the new columns with --prefix."
    for name in (*(feature.name for feature in model.columns), *model.action_set.known_columns()):
        if name.casefold() in taken:
            raise UsageError(f"The model reads a column {quoted(name)}, and the query would add another. {advice}")
    for column in model.ignored:
        if column.name.casefold() in taken:
            log.note(f"If the table has a column {quoted(column.name)}, as in training, it will come twice. {advice}")
