"""The --group and --time columns of a model's fit, as far as an evaluated table has them."""

from edcli.ingest.fold_columns import GroupHasher, TimeReader
from edcli.model.model import FittedModel
from edcli.tables.table import Table
from edcli.words import quoted
from edcli.workflows.segments import PeriodReader


def group_hasher(model: FittedModel, table: Table) -> GroupHasher | None:
    risk = "If its rows come in groups, the intervals are too narrow."
    column = _column_of("--group", model.settings.group, table, risk)
    return GroupHasher(column) if column else None


def time_reader(model: FittedModel, table: Table) -> TimeReader | None:
    """Only an experiment's forecasts need the time of every row."""
    if model.treatment is None:
        return None
    risk = "If an action's share changed over time, the effects may be wrong."
    column = _column_of("--time", model.settings.time, table, risk)
    return TimeReader(column, model.treatment.time_is_a_number) if column else None


def period_reader(model: FittedModel, table: Table) -> PeriodReader | None:
    column = _column_of("--time", model.settings.time, table, risk=None)
    return PeriodReader(column, model, table) if column else None


def _column_of(flag: str, name: str | None, table: Table, risk: str | None) -> str | None:
    """With a `risk`, a missing column is warned of."""
    if name is None:
        return None
    if (column := table.get(name)) is not None and column not in table.lacking:
        return column
    if risk:
        table.log.warn(f"The model was fitted with {flag} {quoted(name)}, but {table.name} has no such column. {risk}")
    return None
