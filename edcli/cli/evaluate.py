"""edcli evaluate"""

import math
from typing import Annotated

from typer import Option

from edcli.cli import options as shared
from edcli.cli.console import running
from edcli.data.output import check_outputs
from edcli.errors import UsageError


def evaluate(
    model: shared.ModelPath,
    data: shared.DataPath = "-",
    against: Annotated[
        list[str] | None, Option(metavar="MODEL", help="Add another model to the table. Repeatable.")
    ] = None,
    baseline: Annotated[
        list[str] | None, Option(metavar="EXPR", help="Add a rule, such as 'last_gift > 10'. Repeatable.")
    ] = None,
    truth: Annotated[
        bool, Option("--truth", help="Read true_gain and true_stake; add the true regret and its bounds.")
    ] = False,
    by: Annotated[str | None, Option(metavar="COL", help="Add the table for each value of this column.")] = None,
    min_savings: Annotated[
        float | None, Option(metavar="X", help="Fail with exit code 4 if the savings are below this. 0.05 is 5%.")
    ] = None,
    missing_outcome: shared.Missing = None,
    report: shared.Report = None,
    as_json: shared.Json = False,
    separator: shared.Separator = None,
    encoding: shared.Encoding = None,
    decimal: shared.Decimal = None,
    skip_rows: shared.SkipRows = None,
    date_order: shared.Dates = None,
    rejects: shared.RejectsPath = None,
    threads: shared.Threads = None,
    quiet: shared.Quiet = False,
    strict: shared.Strict = False,
) -> None:
    """Show what a model earns on rows whose outcomes are known.

    \b
      edcli evaluate donors.model.json held_out.csv --baseline 'last_gift > 10'
    """
    with running(quiet, strict, threads) as log:
        from edcli.model.file import read_model
        from edcli.report import evaluate as shown
        from edcli.workflows import evaluate as workflow

        if min_savings is not None and not math.isfinite(min_savings):
            raise UsageError("--min-savings must be a finite number.")
        source = shared.data_input(data, separator, encoding, decimal, skip_rows, date_order, rejects)
        check_outputs({"the table": "-", "--report": report, "--rejects": rejects}, [model, data, *(against or ())])
        first, rivals = read_model(model), tuple((path, read_model(path)) for path in against or ())
        request = workflow.Request(rivals, tuple(baseline or ()), truth, by, missing_outcome)
        result = workflow.evaluate(first, source, request, log)
        if report:
            shared.write_report(report, first, result.assessment, shown.title(result), shown.details(result), log)
        log.show(as_json, lambda: shown.evaluation_json(result), lambda: shown.evaluation_sections(result))
        workflow.check_savings(result, min_savings)
        log.gate()
