"""edcli export"""

from typing import Annotated, get_args

import typer

from edcli.choices import SqlDialect
from edcli.cli.console import running
from edcli.cli.options import LogOptions, ModelArgument, PrefixOption, option
from edcli.tables.output import open_output
from edcli.tables.output_checks import check_outputs

_OUTPUT_HELP = "Write here, whole or not at all.  [default: standard output]"


def export_command(
    context: typer.Context,
    model: ModelArgument,
    *,
    sql: Annotated[SqlDialect, option("|".join(get_args(SqlDialect)), "The engine that will run the query.")],
    table: Annotated[str, option("NAME", "The table or view to decide on, such as risk.loans.")] = "data",
    prefix: PrefixOption = "",
    output: Annotated[str, option("FILE", _OUTPUT_HELP, "--output", "-o", show_default=False)] = "-",
    log_options: LogOptions,
) -> None:
    """Write a model as one SELECT that decides as predict does.

    It gives the table's columns, and then those that predict adds. The table needs typed columns, with the names that
    they had in training. A row that predict would refuse gets NULL.

    \b
      edcli export loans.model.json --sql postgres --table applications
    """
    with running(context, log_options) as log:
        from edcli.workflows.export import ExportRequest, export_sql

        check_outputs({"-o": output}, [model])
        query = export_sql(ExportRequest(model=model, dialect=sql, table=table, prefix=prefix), log)
        log.gate()
        with open_output(output) as file:
            file.write(query.encode("utf-8", "surrogateescape"))
