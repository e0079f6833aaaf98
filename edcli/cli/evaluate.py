"""edcli evaluate"""

from contextlib import ExitStack
from typing import Annotated

import typer

from edcli.cli.console import running
from edcli.cli.host import host_of
from edcli.cli.options import (
    JsonOption,
    LogOptions,
    MissingOutcomeOption,
    ModelArgument,
    OptionalDataArgument,
    ReaderOptions,
    ReportOption,
    option,
    switch,
)
from edcli.cli.results import show, write_report
from edcli.tables.output import open_output
from edcli.tables.output_checks import check_outputs


def evaluate_command(
    context: typer.Context,
    model: ModelArgument,
    data: OptionalDataArgument = None,
    *,
    against: Annotated[list[str] | None, option("MODEL", "Add another model to the table. Repeatable.")] = None,
    baseline: Annotated[list[str] | None, option("EXPR", "Add a rule, such as 'last_gift > 10'. Repeatable.")] = None,
    truth: Annotated[
        bool, switch("--truth", "Read true_gain and true_stake; add the true regret and its bounds.")
    ] = False,
    by: Annotated[str | None, option("COL", "Add the table for each value of this column.")] = None,
    min_savings: Annotated[
        float | None, option("X", "Fail with exit code 4 if the savings are below this. 0.05 is 5%.")
    ] = None,
    missing_outcome: MissingOutcomeOption = None,
    report: ReportOption = None,
    as_json: JsonOption = False,
    reader: ReaderOptions,
    log_options: LogOptions,
) -> None:
    """Show what a model earns on rows whose outcomes are known.

    \b
      edcli evaluate donors.model.json held_out.csv --baseline 'last_gift > 10'
    """
    with running(context, log_options, reader.threads) as log:
        from edcli.report.evaluate import evaluation_json, evaluation_sections
        from edcli.workflows.evaluate import EvaluateRequest, check_gates, evaluate

        request = EvaluateRequest(
            model=model,
            data=reader.data_files(data),
            against=tuple(against or ()),
            baselines=tuple(baseline or ()),
            truth=truth,
            by=by,
            min_savings=min_savings,
            missing_outcome=missing_outcome,
            threads=reader.threads,
        )
        outputs = {"the table": "-", "--report": report, "--rejects": reader.rejects}
        check_outputs(outputs, [model, *request.data.paths, *request.against])
        evaluation = evaluate(request, log)
        with ExitStack() as unfinished:
            if report:
                from edcli.report.page import evaluation_page

                host_of(context).prepare_matplotlib()
                write_report(unfinished.enter_context(open_output(report)), evaluation_page, evaluation, log)
            show(evaluation, evaluation_json if as_json else evaluation_sections, log)
        check_gates(request, evaluation)
        log.gate()
