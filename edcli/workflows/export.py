"""Writing a model as SQL."""

import re
from dataclasses import dataclass

from edcli.choices import SqlDialect
from edcli.errors import UsageError
from edcli.export.select import DecidingQuery
from edcli.log import Log
from edcli.model.caveats import outdated_money
from edcli.model.file import ModelSource, open_model
from edcli.model.model import FittedModel
from edcli.words import quoted

_NAME_PART = r"`(?:[^`]|``)+`(?=\.|$)|[^.]+"


@dataclass(frozen=True, kw_only=True)
class ExportRequest:
    model: ModelSource
    dialect: SqlDialect
    table: str = "data"
    prefix: str = ""

    def __post_init__(self) -> None:
        if ".".join(re.findall(_NAME_PART, self.table)) != self.table or not self.table.strip():
            raise UsageError(f"--table {quoted(self.table)}: give a name, such as loans or risk.loans.")

    @property
    def table_parts(self) -> list[str]:
        """A dot ends a schema's name, unless it is in backticks."""
        parts = re.findall(_NAME_PART, self.table)
        return [part[1:-1].replace("``", "`") if re.fullmatch("`.+`", part) else part for part in parts]


def export_sql(request: ExportRequest, log: Log) -> str:
    model = open_model(request.model)
    query = DecidingQuery(model, request.dialect)
    _check_no_clash(model, [request.prefix + name for name in query.columns], log)
    for warning in filter(None, (outdated_money(action, restates_gamma=False) for action in model.actions)):
        log.warn(warning)
    learners = {ingredient.recipe.learner for action in model.actions for ingredient in action.training.ingredients}
    if request.dialect == "postgres" and "boost" in learners:
        log.note("Run `SET jit = off` before this query, or PostgreSQL may spend minutes on compiling its trees.")
    return query.sql(request.table_parts, request.prefix)


def _check_no_clash(model: FittedModel, added: list[str], log: Log) -> None:
    taken = {name.casefold() for name in added}
    advice = "Rename the new columns with --prefix."
    for name in (*(feature.name for feature in model.columns), *model.menu.known_columns()):
        if name.casefold() in taken:
            raise UsageError(f"The model reads a column {quoted(name)}, and the query would add another. {advice}")
    for column in model.ignored:
        if column.name.casefold() in taken:
            log.note(f"If the table has a column {quoted(column.name)}, as in training, it will come twice. {advice}")
