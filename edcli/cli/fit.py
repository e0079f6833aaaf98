"""edcli fit"""

import os
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from edcli.choices import KernelName, LearnerName, LossName, MethodName, MissingOutcome, Transform
from edcli.cli.console import running, say
from edcli.cli.host import host_of
from edcli.cli.options import (
    NAMED_EXPR,
    ClusterOption,
    DataArgument,
    JsonOption,
    LogOptions,
    OutcomesOptions,
    ReaderOptions,
    ReportOption,
    choice,
    option,
    switch,
)
from edcli.cli.results import show, write_report
from edcli.errors import Stopped
from edcli.tables.output import is_stdout, open_output
from edcli.tables.output_checks import check_outputs
from edcli.tables.source import can_reopen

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
        from edcli.costs.flags import CostFlags
        from edcli.costs.matrix import CostMatrix
        from edcli.model.file import model_file
        from edcli.report.fit import fit_json, fit_sections
        from edcli.training.registry import open_learners
        from edcli.training.settings import Monotone, Settings
        from edcli.workflows.fit import fit
        from edcli.workflows.fit_request import FitRequest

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
                monotone=Monotone(tuple(increasing or ()), tuple(decreasing or ())),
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
                from edcli.report.page import fit_page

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
