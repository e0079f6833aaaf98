"""edcli evaluate"""

from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Annotated

import typer

from edcli.cli.assumptions import AssumptionOptions
from edcli.cli.console import running
from edcli.cli.host import host_of
from edcli.cli.options import (
    ClusterOption,
    JsonOption,
    LogOptions,
    MissingOutcomeOption,
    ModelArgument,
    OptionalDataArgument,
    OutcomesOptions,
    PolicyOptions,
    ReaderOptions,
    ReportOption,
    option,
    switch,
)
from edcli.cli.results import show, write_report
from edcli.tables.output import open_output
from edcli.tables.output_checks import check_outputs

_VARY_HELP = (
    "Show the profit as NAME takes each value: gamma, an action for its gamma, a cost's column, or a new word in a "
    "new cost. Repeatable."
)
_BASELINE_HELP = "Add a rule, such as 'today:last_gift > 10'. With an action's name, it takes that action. Repeatable."
_BY_HELP = "Compare the segments of a column or an expression, such as 'age < 25'. Many numbers are cut into bands."
_TRUTH_HELP = "Read true_gain and true_stake, or true_gain_NAME for each action; add the true regret and its bounds."
_MIN_LEAD_HELP = "Fail with exit code 4 unless the lead over every rival is above this, at the low end of its interval."


def evaluate_command(
    context: typer.Context,
    model: ModelArgument,
    data: OptionalDataArgument = None,
    *,
    against: Annotated[list[str] | None, option("MODEL", "Add another model to the table. Repeatable.")] = None,
    baseline: Annotated[list[str] | None, option("[NAME:]EXPR", _BASELINE_HELP)] = None,
    policy: PolicyOptions,
    vary: Annotated[list[str] | None, option("NAME:A,B,C", _VARY_HELP)] = None,
    like: Annotated[
        str | None, option("FILE", "Weight the rows to resemble this file, which needs no outcomes.")
    ] = None,
    by: Annotated[str | None, option("EXPR", _BY_HELP)] = None,
    min_lead: Annotated[str | None, option("X", _MIN_LEAD_HELP)] = None,
    min_savings: Annotated[
        str | None, option("X", "Fail with exit code 4 if the savings are below this, such as 5%.")
    ] = None,
    late: OutcomesOptions,
    missing_outcome: MissingOutcomeOption = None,
    propensity: Annotated[
        str | None,
        option("EXPR", "In an experiment, the chance of the action that a row got.  [default: as in the model]"),
    ] = None,
    truth: Annotated[bool, switch("--truth", _TRUTH_HELP)] = False,
    assumed: AssumptionOptions,
    report: ReportOption = None,
    as_json: JsonOption = False,
    reader: ReaderOptions,
    cluster: ClusterOption = None,
    log_options: LogOptions,
) -> None:
    """Show what a model earns on rows whose outcomes are known.

    \b
      edcli evaluate donors.model.json held_out.csv --baseline 'today:gifts > 2'
      edcli evaluate model.json held_out.csv --budget 500 --vary gamma:0.3,0.4
      edcli evaluate new.json held_out.csv --against live.json --min-lead 0
    """
    with running(context, log_options, reader.threads) as log:
        from edcli.assess.gates import Gates
        from edcli.ingest.varied_costs import read_variations
        from edcli.model.file import read_model_file
        from edcli.report.evaluate import evaluation_json, evaluation_sections
        from edcli.tables.data_files import DataFiles
        from edcli.theory.assumptions import Assumptions
        from edcli.workflows.evaluate import check_gates, evaluate
        from edcli.workflows.evaluate_request import EvaluateRequest

        data_files = reader.data_files(data)
        request = EvaluateRequest(
            model=model,
            data=data_files,
            outcomes=late.source(data_files),
            missing_outcome=missing_outcome,
            propensity=propensity,
            deciding=policy.decision_flags(),
            baselines=tuple(baseline or ()),
            variations=tuple(read_variations(vary or ())),
            like=None
            if like is None
            else DataFiles((like,), dialect=data_files.dialect.of_companion(has_same_columns=True)),
            by=by,
            truth=truth,
            assumptions=Assumptions(**assumed._asdict()),
            gates=Gates.as_typed(min_savings, min_lead),
            records_files=bool(report),
            threads=reader.threads,
            cluster=cluster,
        )
        outputs = {"the table": "-", "--report": report, "--rejects": reader.rejects}
        check_outputs(outputs, [model, *data_files.paths, *(against or ()), *late.paths, *filter(None, [like])])
        file, *rivals = map(read_model_file, [model, *(against or ())])
        if request.like or file.model.treatment:
            host_of(context).prepare_lightgbm()
        if cluster is None:
            host_of(context).prepare_numba(data_files.seconds_saved_by_compiling)
        else:
            host_of(context).prepare_dask()
        evaluation = evaluate(replace(request, model=file.model, against=tuple(rivals)), log)
        with ExitStack() as unfinished:
            if report:
                from edcli.report.page import evaluation_page

                host_of(context).prepare_matplotlib()
                page_of = partial(evaluation_page, file=file)
                write_report(unfinished.enter_context(open_output(report)), page_of, evaluation, log)
            show(evaluation, evaluation_json if as_json else evaluation_sections, log)
        check_gates(evaluation)
        log.gate()
