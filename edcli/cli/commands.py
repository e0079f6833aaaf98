"""edcli fit"""

import os
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, get_args

import typer
from typer import Argument

from edcli.cli.console import host_of, running, say, show, write_report
from edcli.cli.options import (
    NAMED_EXPR,
    AssumptionOptions,
    ClusterOption,
    DataArgument,
    JsonOption,
    LogOptions,
    MissingOutcomeOption,
    ModelArgument,
    OptionalDataArgument,
    OutcomesOptions,
    PolicyOptions,
    PrefixOption,
    ReaderOptions,
    ReportOption,
    choice,
    option,
    switch,
)
from edcli.errors import Stopped
from edcli.io.atomic import check_output_folder, check_outputs, is_stdout, names_a_folder, open_output
from edcli.io.sources import can_reopen
from edcli.options import (
    KernelName,
    LearnerName,
    LossName,
    MethodName,
    MissingOutcome,
    ScenarioName,
    SqlDialect,
    Transform,
)
from edcli.text import counted

_Text = str | None
_Names = list[str] | None
_GAMMA_HELP = "What acting costs (default 0). With --label, a false positive's share of the costs (default 0.5)."
_OTHERWISE_HELP = "The name of not acting. With --treatment, the level of the control rows.  [default: none]"
_TREATMENT_HELP = "What was done to each row. Each level but the control is an action, and earns only what it causes."
_PROPENSITY_HELP = "The chance that the row was given the action that it got.  [default: learned out of fold]"
_METHOD_HELP = "A stake-weighted loss, least squares on the gain, or chance times amount."
_FEATURES_HELP = "Use only these columns. If all would be left out, they join the usual ones instead. Repeatable."
_MONOTONE_HELP = "With all else fixed, the probability (or else the score) never {} as this column grows. Repeatable."
_OUTPUT_HELP = "Where to save the model.  [default: <stem of DATA>.model.json; model.json for a pipe or several files]"


def fit_command(
    context: typer.Context,
    data: DataArgument,
    *,
    value: Annotated[_Names, option(NAMED_EXPR, "What acting on a row brings in.  [default: the last column]")] = None,
    gamma: Annotated[_Names, option(NAMED_EXPR, _GAMMA_HELP)] = None,
    label: Annotated[_Text, option("COL", "The column that says which rows are positive.")] = None,
    positive: Annotated[_Text, option("TEXT", "The positive label, unless it is 1, yes, y or true.")] = None,
    cost: Annotated[_Text, option("EXPR", "With --label: what an error on the row costs.")] = None,
    tp_cost: Annotated[_Names, option(NAMED_EXPR, "The cost of acting on a positive row.")] = None,
    fp_cost: Annotated[_Names, option(NAMED_EXPR, "The cost of acting on a negative row.")] = None,
    fn_cost: Annotated[_Names, option("EXPR", "The cost of not acting on a positive row.")] = None,
    tn_cost: Annotated[_Names, option("EXPR", "The cost of not acting on a negative row.")] = None,
    otherwise: Annotated[_Text, option("NAME", _OTHERWISE_HELP, "--otherwise", "--control")] = None,
    treatment: Annotated[_Text, option("COL", _TREATMENT_HELP)] = None,
    propensity: Annotated[_Text, option("EXPR", _PROPENSITY_HELP)] = None,
    weight: Annotated[_Text, option("EXPR", "Sampling weights: k counts as k copies of the row.")] = None,
    missing_outcome: Annotated[
        MissingOutcome, choice(MissingOutcome, "What to do with rows that have no value or label.")
    ] = "error",
    late: OutcomesOptions,
    loss: Annotated[LossName | None, choice(LossName, "The surrogate loss. Alone, it means a linear model.")] = None,
    learner: Annotated[LearnerName | None, choice(LearnerName, "The kind of function to fit.")] = None,
    method: Annotated[MethodName | None, choice(MethodName, _METHOD_HELP)] = None,
    penalty: Annotated[
        float | None, option("X", "The L2 penalty.  [default: chosen by validation]", "--lambda")
    ] = None,
    no_intercept: Annotated[bool, switch("--no-intercept", "Fit f(x) = w'x, as in the paper.")] = False,
    transform: Annotated[Transform, choice(Transform, "How numbers reach a linear or kernel model.")] = "rank",
    kernel: Annotated[KernelName | None, choice(KernelName, "The kernel of --learner kernel.  [default: rbf]")] = None,
    kernel_width: Annotated[float | None, option("X", "The kernel's width.  [default: chosen from the data]")] = None,
    features: Annotated[_Names, option("COL", _FEATURES_HELP)] = None,
    ignore: Annotated[_Names, option("COL", "Never use this column as a feature. Repeatable.")] = None,
    categorical: Annotated[_Names, option("COL", "Read this column as categories. Repeatable.")] = None,
    increasing: Annotated[_Names, option("COL", _MONOTONE_HELP.format("falls"))] = None,
    decreasing: Annotated[_Names, option("COL", _MONOTONE_HELP.format("rises"))] = None,
    cv: Annotated[int, option("K", "The number of folds; 0 for no validation.")] = 5,
    group: Annotated[_Text, option("COL", "Keep rows with the same value in one fold.")] = None,
    time: Annotated[_Text, option("COL", "Validate forward in this date or number.")] = None,
    seed: Annotated[int, option("N", "The same input, flags and seed give the same model file.")] = 0,
    output: Annotated[_Text, option("MODEL", _OUTPUT_HELP, "--output", "-o")] = None,
    report: ReportOption = None,
    as_json: JsonOption = False,
    reader: ReaderOptions,
    cluster: ClusterOption = None,
    log_options: LogOptions,
) -> None:
    """Train a model, save it, and show what it earns out of fold.

    \b
    State the costs in one of four ways:
      edcli fit donors.csv --value amount --gamma 0.32
      edcli fit claims.csv --label fraud --cost amount
      edcli fit churn.csv --label left --gamma 0.2
      edcli fit loans.csv --label default --fp-cost margin --fn-cost '0.75 * line'

    \b
    Name several actions, or learn what they cause from an experiment:
      edcli fit donors.csv --value amount --gamma letter:0.68 \\
        --value 'email:0.2 * amount' --gamma email:0.02
      edcli fit test.csv --value spend --treatment segment \\
        --control 'No E-Mail' --gamma 0.10

    An EXPR is a number, a column, or arithmetic over columns. With none of --loss, --learner and --method, fit
    chooses for itself.
    """
    with running(context, log_options, reader.threads) as log:
        from edcli.commands.fit import FitRequest, fit
        from edcli.costs.bind import CostFlags
        from edcli.costs.spec import CostMatrix
        from edcli.models.base import Settings
        from edcli.models.file import model_file
        from edcli.models.registry import open_learners
        from edcli.report.fit import fit_json, fit_sections

        data_files = reader.data_files(data)
        request = FitRequest(
            costs=CostFlags(
                value=tuple(value or ()),
                label=label,
                gamma=tuple(gamma or ()),
                cost=cost,
                matrix=CostMatrix(tp_cost, fp_cost, fn_cost, tn_cost).map(lambda texts: tuple(texts or ())),
                positive=positive,
                weight=weight,
                missing_outcome=missing_outcome,
                otherwise=otherwise,
                treatment=treatment,
                propensity=propensity,
            ),
            settings=Settings(
                method=method,
                learner=learner,
                loss=loss,
                penalty=penalty,
                intercept=not no_intercept,
                transform=transform,
                kernel=kernel,
                kernel_width=kernel_width,
                cv=cv,
                seed=seed,
                group=group,
                time=time,
                increasing=tuple(increasing or ()),
                decreasing=tuple(decreasing or ()),
            ),
            data=data_files,
            outcomes=late.source(data_files),
            features=tuple(features or ()),
            ignore=tuple(ignore or ()),
            categorical=tuple(categorical or ()),
            validates_chances=bool(report),
            threads=reader.threads,
            cluster=cluster,
        )
        saved_as = _default_model_path(data) if output is None else output
        files = {"-o": saved_as, "--report": report, "--rejects": reader.rejects}
        check_outputs({"--json": "-" if as_json else None} | files, [*data, *late.paths])
        if treatment or any(kind.uses_lightgbm for kind in open_learners(request.settings)):
            host_of(context).prepare_lightgbm()
        if cluster is not None:
            host_of(context).prepare_dask()

        result = fit(request, log)
        log.gate()
        view = partial(fit_json if as_json else fit_sections, saved_as=saved_as)
        with ExitStack() as unfinished:  # No file is put in place until the result has been printed.
            file = model_file(result.model, saved_as)
            unfinished.enter_context(open_output(saved_as)).write(file.content)
            if report:
                from edcli.report.html import fit_page

                host_of(context).prepare_matplotlib()
                page_of = partial(fit_page, file=file)
                write_report(unfinished.enter_context(open_output(report)), page_of, result, log)
            if not any(map(is_stdout, files.values())):
                try:
                    show(result, view, log)
                except Stopped:  # That is silent as a rule, but here a long fit is lost.
                    say(f"The tables could not be printed, so {saved_as} is not saved.", "Error")
                    raise
            elif not log_options.quiet:  # The tables make way for the file.
                show(result, view, log, descriptor=2)


def _default_model_path(data: list[str]) -> str:
    if len(data) > 1 or not (can_reopen(data[0]) or (data[0] != "-" and os.path.isdir(data[0]))):
        return "model.json"
    path = Path(os.path.abspath(data[0]))
    unpacked = path.with_suffix("") if path.suffix.lower() in (".gz", ".bz2", ".xz", ".zst", ".zip") else path
    return f"{path.name if path.is_dir() else unpacked.stem}.model.json"


# edcli predict


_PREDICT_HELP = (
    "Write here, whole or not at all. A name in .gz, .parquet or .xlsx sets the format. One that ends in / is a "
    "folder, with an output for each input file.  [default: standard output]"
)
_SUPPORTING_HELP = "With --reasons: only features that push toward the row's decision, and none that is only a price."
_MAX_DRIFT_HELP = "Fail with exit code 4 if a feature's population stability index is above this."


def predict_command(
    context: typer.Context,
    model: ModelArgument,
    data: OptionalDataArgument = None,
    *,
    output: Annotated[str, option("FILE|FOLDER/", _PREDICT_HELP, "--output", "-o", show_default=False)] = "-",
    keep: Annotated[list[str] | None, option("COL", "Pass on only these input columns. Repeatable.")] = None,
    prefix: PrefixOption = "",
    selected: Annotated[bool, switch("--selected", "Write only the rows acted on.")] = False,
    sort: Annotated[bool, switch("--sort", "Put the best rows first (within --per), and add their rank.")] = False,
    policy: PolicyOptions,
    reasons: Annotated[
        int, option("K", "Add the K columns that moved each score most.", min=0, show_default=False)
    ] = 0,
    supporting: Annotated[bool, switch("--supporting", _SUPPORTING_HELP)] = False,
    max_drift: Annotated[str | None, option("X", _MAX_DRIFT_HELP)] = None,
    spreadsheet: Annotated[bool, switch("--spreadsheet", "Write for Excel: a BOM, and formulas kept as text.")] = False,
    reader: ReaderOptions,
    cluster: ClusterOption = None,
    log_options: LogOptions,
) -> None:
    """Decide on each row of a file or a pipe.

    The output has the input's cells, then decision (1 to act), decision_score and expected_gain, and probability
    where the model has one. A scorecard adds points. Named actions add action, and two or more add gain_NAME for each.

    \b
      edcli predict donors.model.json new.csv --selected -o mail.csv
      edcli predict donors.model.json regions/ --top 5% -o scored/
    """
    with running(context, log_options, reader.threads, rows_output=output) as log:
        from edcli.commands.predict import PredictRequest, predict
        from edcli.commands.predict_output import Destination, FileDestination, FolderDestination
        from edcli.costs.expression import number_or_share

        data_files = reader.data_files(data)
        request = PredictRequest(
            model=model,
            deciding=policy.decision_flags(),
            data=data_files,
            prefix=prefix,
            selected=selected,
            sort=sort,
            reasons=reasons,
            supporting=supporting,
            max_drift=None if max_drift is None else number_or_share(max_drift, "--max-drift"),
            threads=reader.threads,
            cluster=cluster,
        )
        inputs, other_outputs = [model, *data_files.paths], {"--rejects": reader.rejects}
        destination: Destination
        if names_a_folder(output):
            check_output_folder(output, data_files.files, inputs, other_outputs)
            check_outputs(other_outputs, inputs)
            destination = FolderDestination(output, data_files.files, keep or (), spreadsheet)
        else:
            check_outputs({"-o": output} | other_outputs, inputs)
            destination = FileDestination(output, keep or (), spreadsheet)
        if cluster is None:
            host_of(context).prepare_numba(data_files.seconds_saved_by_compiling)
        else:
            host_of(context).prepare_dask()
        prediction = predict(request, destination, log)
        log.note(prediction.totals.in_words())


# edcli evaluate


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
        from edcli.commands.evaluate import check_gates, evaluate
        from edcli.costs.overrides import read_variations
        from edcli.evaluation.assessment import Gates
        from edcli.evaluation.read import EvaluateRequest
        from edcli.io.files import DataFiles
        from edcli.models.file import read_model_file
        from edcli.report.evaluate import evaluation_json, evaluation_sections
        from edcli.theory import Assumptions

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
                from edcli.report.html import evaluation_page

                host_of(context).prepare_matplotlib()
                page_of = partial(evaluation_page, file=file)
                write_report(unfinished.enter_context(open_output(report)), page_of, evaluation, log)
            show(evaluation, evaluation_json if as_json else evaluation_sections, log)
        check_gates(evaluation)
        log.gate()


# edcli explain


def explain_command(
    context: typer.Context, model: ModelArgument, *, as_json: JsonOption = False, log_options: LogOptions
) -> None:
    """Show a model's costs, its method, and what each column does."""
    with running(context, log_options) as log:
        from edcli.evaluation.explanation import ExplainRequest, explain
        from edcli.report.explain import explanation_json, explanation_sections

        show(explain(ExplainRequest(model), log), explanation_json if as_json else explanation_sections, log)


# edcli export


_EXPORT_HELP = "Write here, whole or not at all.  [default: standard output]"


def export_command(
    context: typer.Context,
    model: ModelArgument,
    *,
    sql: Annotated[SqlDialect, option("|".join(get_args(SqlDialect)), "The engine that will run the query.")],
    table: Annotated[str, option("NAME", "The table or view to decide on, such as risk.loans.")] = "data",
    prefix: PrefixOption = "",
    output: Annotated[str, option("FILE", _EXPORT_HELP, "--output", "-o", show_default=False)] = "-",
    log_options: LogOptions,
) -> None:
    """Write a model as one SELECT that decides as predict does.

    It gives the table's columns, and then those that predict adds. The table needs typed columns, with the names that
    they had in training. A row that predict would refuse gets NULL.

    \b
      edcli export loans.model.json --sql postgres --table applications
    """
    with running(context, log_options) as log:
        from edcli.commands.export import ExportRequest, export_sql

        check_outputs({"-o": output}, [model])
        query = export_sql(ExportRequest(model=model, dialect=sql, table=table, prefix=prefix), log)
        log.gate()
        with open_output(output) as file:
            file.write(query.encode("utf-8", "surrogateescape"))


# edcli bound


def bound_command(
    context: typer.Context,
    *,
    loss: Annotated[LossName | None, choice(LossName, "The surrogate loss.")] = None,
    loss_pos: Annotated[str | None, option("EXPR", "Your own loss at the score t, for a positive gain.")] = None,
    loss_neg: Annotated[str | None, option("EXPR", "Your own loss at the score t, for a negative gain.")] = None,
    surrogate_regret: Annotated[float | None, option("RHO", "Bound the regret at this surrogate regret.")] = None,
    target_regret: Annotated[
        float | None, option("R", "Find the surrogate regret that keeps the regret to this.")
    ] = None,
    assumed: AssumptionOptions,
    model: Annotated[
        str | None, option("MODEL", "Take the loss and the mean stake from this model.", "--model")
    ] = None,
    data: Annotated[
        list[str] | None,
        option("DATA", "With --model: estimate the other inputs from these rows. Repeatable.", "--data"),
    ] = None,
    missing_outcome: MissingOutcomeOption = None,
    as_json: JsonOption = False,
    reader: ReaderOptions,
    log_options: LogOptions,
) -> None:
    """Turn a surrogate regret into a bound on the money lost per row.

    With no options, list the losses and their constants.

    \b
      edcli bound --loss logistic --surrogate-regret 0.001 --mean-stake 1.4
    """
    with running(context, log_options, reader.threads) as log:
        from edcli.commands.bound import bound, list_losses
        from edcli.report.bound import BoundRequest, bound_json, bound_sections, losses_json, losses_sections
        from edcli.theory import Assumptions

        request = BoundRequest(
            loss=loss,
            loss_pos=loss_pos,
            loss_neg=loss_neg,
            surrogate_regret=surrogate_regret,
            target_regret=target_regret,
            assumptions=Assumptions(**assumed._asdict()),
            model=model or None,
            data=reader.data_files(data) if data else None,
            missing_outcome=missing_outcome,
            threads=reader.threads,
        )
        if request.is_empty:
            show(list_losses(), losses_json if as_json else losses_sections, log)
            return
        check_outputs(
            {"the table": "-", "--rejects": reader.rejects}, [path for path in (model, *(data or ())) if path]
        )
        show(bound(request, log), bound_json if as_json else bound_sections, log)
        log.gate()


# edcli simulate


_TRUE_HELP = "Add each row's exact true_gain and true_stake, and for campaign each action's true_gain_NAME."
_SIMULATE_HELP = (
    "Write here, whole or not at all. A name in .gz, .parquet or .xlsx sets the format.  [default: standard output]"
)


def simulate_command(
    context: typer.Context,
    scenario: Annotated[ScenarioName, Argument(metavar="SCENARIO", help="One of the scenarios above.")],
    *,
    rows: Annotated[int, option("N", "How many rows.", min=1)] = 10_000,
    seed: Annotated[int, option("S", "The same seed gives the same rows.", min=0)] = 0,
    gamma: Annotated[float | None, option("G", "The cost of acting.  [default: 0.32]")] = None,
    truth: Annotated[bool, switch("--truth", _TRUE_HELP)] = False,
    output: Annotated[str, option("FILE", _SIMULATE_HELP, "--output", "-o", show_default=False)] = "-",
    log_options: LogOptions,
) -> None:
    """Write simulated data, with the outcome in the last column.

    \b
      donors       rare, skewed gifts
      loans        defaults, under a cost matrix
      payments     card fraud, with a date to queue by
      campaign     a randomised test of an e-mail, and a letter at gamma
      ring         a curved boundary, with Gaussian noise of deviation 1
      gaussian     a straight boundary, with the same noise
      heavy-tails  a straight boundary, with Student's t noise of variance 3
      margin       no true gain within 0.5 of 0; values within 3 of gamma
    """
    with running(context, log_options, rows_output=output) as log:
        from edcli.commands.simulate import SimulateRequest, simulate

        check_outputs({"-o": output}, [])
        request = SimulateRequest(scenario=scenario, rows=rows, seed=seed, gamma=gamma, truth=truth, output=output)
        simulation = simulate(request, log)
        log.note(f"Simulated {counted(simulation.rows, 'row')}. Fit them with {simulation.cost_flags}")
