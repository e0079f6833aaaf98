"""`edcli.fit`."""

from contextlib import ExitStack
from dataclasses import replace
from typing import Unpack

from edcli import choices
from edcli.api import requests
from edcli.api.calls import errors_in_keywords
from edcli.api.frames import numbered_categories
from edcli.api.keywords import Keywords
from edcli.api.model import UNSAVED, Model
from edcli.api.options import FitOptions, Rows
from edcli.api.result import Result
from edcli.log import Log
from edcli.model.file import model_file
from edcli.report.fit import fit_json, fit_sections
from edcli.tables.data_files import Data, FrameData
from edcli.tables.output import open_output
from edcli.tables.output_checks import check_outputs
from edcli.training.settings import Monotone, Settings
from edcli.workflows import fit as workflow
from edcli.workflows.fit_request import FitRequest


def fit(data: Rows, **options: Unpack[FitOptions]) -> Model:
    """Train a model on a Polars or pandas frame, a path, or a list of paths.

        edcli.fit(donors, value="amount", gamma=0.32)
        edcli.fit(donors, value="amount", gamma={"letter": 0.68, "email": 0.02})
        edcli.fit("loans.csv", label="default", fp_cost="margin", fn_cost="0.75 * line")

    Each keyword is the flag of that name, and `edcli fit --help` says more. A cost is a number, a column's name or an
    expression; a dict gives it by action, with the key None for all the others.

    value, gamma
        What acting on a row brings in (by default the last column), and what it costs.
    label, positive, cost, tp_cost, fp_cost, fn_cost, tn_cost
        The column of labels and the positive one; what an error costs, or the four cells of the cost matrix.
    treatment, control, propensity, otherwise
        In an experiment, what was done to each row, the level of doing nothing, and the chance of what a row got.
        Elsewhere, `otherwise` names not acting.
    weight, missing_outcome, outcomes, on
        Sampling weights; "error", "zero" or "drop"; another frame or file with the outcomes, and the key of both.
    loss, learner, method, lambda_, no_intercept, transform, kernel, kernel_width
        What to fit. With none of the first three, it chooses for itself.
    features, ignore, categorical, increasing, decreasing
        A column's name, or a list of them.
    cv, group, time, seed
        The number of folds; a column whose values stay in one fold; one in which to validate forward; the seed.
    output, report
        Paths at which to save the model and an HTML report. Without them, no file is written.
    separator, encoding, skip_rows, no_header, sheet
        How a file is laid out, where that cannot be seen.
    decimal, date_order, rejects
        The decimal mark of text; "dmy" or "mdy"; a file for the rows that cannot be read.
    cluster
        The address of a Dask scheduler, whose workers read the files and keep the rows.
    threads, strict, quiet
        `strict=True` raises an error after a warning, and `quiet=False` prints notes to standard error.
    """
    with errors_in_keywords():
        given = Keywords(options, FitOptions.__annotations__, "edcli.fit")
        request = fit_request(requests.main_data(data, given), data, given)
        return fitted_model(request, requests.log_of(given), given.path("output"), given.path("report"))


def fit_request(data: Data, rows: object, given: Keywords) -> FitRequest:
    """`rows` is the data as the caller has it."""
    request = FitRequest(
        data=data,
        costs=requests.cost_flags(given),
        outcomes=requests.late_outcomes(data, given),
        settings=_settings(given),
        features=given.some_columns("features"),
        ignore=given.columns("ignore"),
        categorical=given.columns("categorical"),
        validates_chances=given.raw("report") is not None,
        threads=requests.threads_of(given),
        cluster=given.text("cluster", "a scheduler's address"),
    )
    declared = numbered_categories(rows, data.columns) if isinstance(data, FrameData) else ()
    return replace(request, categorical=tuple(dict.fromkeys([*request.categorical, *declared])))


def fitted_model(request: FitRequest, log: Log, output: str | None = None, report: str | None = None) -> Model:
    inputs = requests.paths_read([request.data, request.outcomes.data if request.outcomes else None])
    check_outputs({"--output": output, "--report": report, "--rejects": request.data.rejects}, inputs)
    result = workflow.fit(request, log)
    log.gate()
    file = model_file(result.model, output or UNSAVED)
    with ExitStack() as unfinished:  # Both files appear, or neither.
        if output:
            unfinished.enter_context(open_output(output)).write(file.content)
        if report:
            from edcli.report.page import fit_page

            page = fit_page(result, log.warnings, "edcli.fit, in Python", file)
            unfinished.enter_context(open_output(report)).write(page)
    return Model(file, Result(fit_json(result, output), fit_sections(result, output), log.warnings), output)


def _settings(given: Keywords) -> Settings:
    cv = given.whole_number("cv")
    return Settings(
        method=given.choice("method", choices.MethodName),
        learner=given.choice("learner", choices.LearnerName),
        loss=given.choice("loss", choices.LossName),
        penalty=given.number("lambda_"),
        intercept=not given.switch("no_intercept"),
        transform=given.choice("transform", choices.Transform) or Settings.transform,
        kernel=given.choice("kernel", choices.KernelName),
        kernel_width=given.number("kernel_width"),
        cv=Settings.cv if cv is None else cv,
        seed=given.whole_number("seed") or Settings.seed,
        group=given.column("group"),
        time=given.column("time"),
        monotone=Monotone(given.columns("increasing"), given.columns("decreasing")),
    )
