"""`Model.decide` and `Model.predict`."""

from __future__ import annotations

import os
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, TypeVar, Unpack

import polars as pl

from edcli import options
from edcli.api import keywords
from edcli.api.frames import columns_of, is_frame, like_the_callers, numbered_categories
from edcli.api.keywords import (
    CallLog,
    DecideOptions,
    EvaluateOptions,
    FilePath,
    FitOptions,
    Frame,
    Keywords,
    LogOptions,
    Rows,
    each_of,
    errors_in_keywords,
    path_text,
    type_words,
)
from edcli.api.result import Result
from edcli.commands import fit as workflow
from edcli.commands.evaluate import check_gates, evaluate
from edcli.commands.fit import FitRequest
from edcli.commands.predict import DECISION_COLUMNS, PredictRequest, predict
from edcli.commands.predict_output import FrameDestination
from edcli.costs.expression import number_or_share
from edcli.costs.overrides import read_variations
from edcli.errors import Log, UsageError
from edcli.evaluation.assessment import Gates
from edcli.evaluation.read import EvaluateRequest
from edcli.io.atomic import check_outputs, open_output
from edcli.io.files import Data, FrameData
from edcli.models.base import Settings
from edcli.models.file import ModelFile, model_file, parse_model_file, read_model_file
from edcli.models.model import FittedModel
from edcli.report.evaluate import evaluation_json, evaluation_sections
from edcli.report.fit import fit_json, fit_sections
from edcli.theory import Assumptions


def decide(model: FittedModel, frame: Any, given: Keywords) -> Any:
    _require_frame(frame, "decide")
    max_drift, log = given.text("max_drift", "a number"), keywords.log_of(given)
    request = PredictRequest(
        model=model,
        data=keywords.main_data(frame, given),
        deciding=keywords.decision_flags(given),
        prefix=given.text("prefix") or "",
        selected=given.switch("selected"),
        sort=given.switch("sort"),
        reasons=given.whole_number("reasons") or 0,
        supporting=given.switch("supporting"),
        max_drift=None if max_drift is None else number_or_share(max_drift, "--max-drift"),
        threads=keywords.threads_of(given),
    )
    check_outputs({"--rejects": request.data.rejects}, [])
    destination = FrameDestination(given.columns("keep"))
    log.note(predict(request, destination, log).totals.in_words())
    positions, added = destination.decided()
    return like_the_callers(frame, positions, destination.kept_places, added)


def plain_decisions(model: FittedModel, frame: Any) -> Any:
    _require_frame(frame, "predict")
    positions, added = row_by_row(model, FrameData(columns_of(frame)), CallLog())
    return like_the_callers(frame, positions, [], added.select(DECISION_COLUMNS))


def row_by_row(model: FittedModel, data: Data, log: Log, threads: int | None = None) -> tuple[pl.Series, pl.DataFrame]:
    """The positions and the new columns, with nothing that looks at the rows as a batch: no limit, and no drift."""
    destination = FrameDestination()
    predict(PredictRequest(model=model, data=data, watches_drift=False, threads=threads), destination, log)
    return destination.decided()


def _require_frame(frame: object, method: str) -> None:
    if not is_frame(frame):
        raise UsageError(f"{method} takes a Polars or pandas DataFrame, not {type_words(frame)}.")


# `Model.evaluate`.


def evaluate_model(
    file: ModelFile, rivals: list[ModelFile], model_paths: list[str], rows: object, given: Keywords
) -> Result:
    """`model_paths` are the files of the models that have one."""
    data, report, log = keywords.main_data(rows, given), given.path("report"), keywords.log_of(given)
    request = EvaluateRequest(
        model=file.model,
        data=data,
        outcomes=keywords.late_outcomes(data, given),
        missing_outcome=given.choice("missing_outcome", options.MissingOutcome),
        propensity=given.expression("propensity"),
        deciding=keywords.decision_flags(given),
        against=tuple(rivals),
        baselines=given.named_expressions("baseline"),
        variations=tuple(read_variations(given.named_lists("vary"))),
        like=keywords.companion(data, given, "like", has_same_columns=True),
        by=given.text("by", "a column's name or an expression"),
        truth=given.switch("truth"),
        assumptions=_assumptions(given),
        gates=Gates.as_typed(given.text("min_savings", "a share"), given.text("min_lead", "a sum")),
        records_files=bool(report),
        threads=keywords.threads_of(given),
        cluster=given.text("cluster", "a scheduler's address"),
    )
    inputs = keywords.paths_read([data, request.outcomes.data if request.outcomes else None, request.like])
    check_outputs({"--report": report, "--rejects": data.rejects}, [*model_paths, *inputs])
    evaluation = evaluate(request, log)
    if report:
        from edcli.report.html import evaluation_page

        with open_output(report) as output:
            output.write(evaluation_page(evaluation, log.warnings, "Model.evaluate, in Python", file))
    check_gates(evaluation)
    log.gate()
    return Result(evaluation_json(evaluation), evaluation_sections(evaluation), log.warnings)


def _assumptions(given: Keywords) -> Assumptions:
    return Assumptions(
        mean_stake=given.number("mean_stake"),
        variance=given.number("variance"),
        tail=given.pair("tail"),
        sigma=given.number("sigma"),
        range=given.pair("range"),
        subgaussian=given.pair("subgaussian"),
        noise=given.pair("noise"),
        noise_mass=given.pair("noise_mass"),
        margin=given.number("margin"),
    )


# A fitted model, as a caller has it.


FrameT = TypeVar("FrameT", bound=Frame)
UNSAVED = "model"


class Model:
    """A fitted model, from `edcli.fit` or `edcli.load`.

    `fit_result` has what the fit showed, such as the profit out of fold. It is None for a model that was loaded.
    """

    def __init__(self, file: ModelFile, fit_result: Result | None = None, path: str | None = None) -> None:
        self._file = file
        self._path = path and os.path.abspath(path)  # No report may overwrite it.
        self.fit_result = fit_result

    def predict(self, frame: FrameT) -> FrameT:
        """`decision`, `decision_score` and `expected_gain` for each row. Columns are matched by name."""
        with errors_in_keywords():
            decided: FrameT = plain_decisions(self._file.model, frame)
            return decided

    def decide(self, frame: FrameT, **options: Unpack[DecideOptions]) -> FrameT:
        """Every column that `edcli predict` adds, in a frame of the same kind, and for pandas with its index.

        top, budget, per
            Act on at most so many rows, or a share such as "10%", or spend at most so much; for each value of a column.
        gamma, tp_cost, fp_cost, fn_cost, tn_cost
            New costs, without refitting. A dict gives them by action.
        selected, sort
            Only the rows acted on; the best rows first, with their rank.
        reasons, supporting
            Add so many reasons for each score; only those that push toward the decision.
        keep, prefix
            Columns of the frame to put first; a text to put before the new columns' names.
        max_drift
            Raise an error if a feature's population stability index is above this.
        decimal, date_order, rejects, threads, strict, quiet
            As for `edcli.fit`. A rejected row is left out of the result.
        """
        with errors_in_keywords():
            given = Keywords(options, DecideOptions.__annotations__, "model.decide")
            decided: FrameT = decide(self._file.model, frame, given)
            return decided

    def evaluate(self, data: Rows, **options: Unpack[EvaluateOptions]) -> Result:
        """What the model earns on rows whose outcomes are known: a frame, a path, or a list of paths.

        against
            Other models for the table: a Model or a path, a list of those, or a dict of them by name.
        baseline
            Rules for the table, such as {"today": "last_gift > 10"}.
        top, budget, per, gamma, tp_cost, fp_cost, fn_cost, tn_cost
            As for `decide`.
        vary
            The profit at other costs, such as {"gamma": [0.3, 0.4]}.
        by, like
            Compare the segments of a column or an expression; weight the rows to resemble another frame or file.
        min_lead, min_savings
            Raise an error unless the model does so well.
        truth, mean_stake, variance, tail, sigma, range, subgaussian, noise, noise_mass, margin
            On simulated rows, add the true regret, and its bounds under these assumptions.
        outcomes, on, missing_outcome, propensity, report
        separator, encoding, skip_rows, no_header, sheet, decimal, date_order, rejects, threads, cluster, strict, quiet
            As for `edcli.fit`.
        """

        with errors_in_keywords():
            given = Keywords(options, EvaluateOptions.__annotations__, "model.evaluate")
            rivals = _rivals(given.raw("against"))
            paths = [model._path for model in (self, *rivals) if model._path]
            return evaluate_model(self._file, [rival._file for rival in rivals], paths, data, given)

    def explain(self, **options: Unpack[LogOptions]) -> Result:
        """The model's costs, its method, and what each column does. It takes `strict` and `quiet`."""
        from edcli.evaluation.explanation import ExplainRequest, explain
        from edcli.report.explain import explanation_json, explanation_sections

        with errors_in_keywords():
            log = keywords.log_of(Keywords(options, LogOptions.__annotations__, "model.explain"))
            explanation = explain(ExplainRequest(self._file.model), log)
            return Result(explanation_json(explanation), explanation_sections(explanation), log.warnings)

    def save(self, path: FilePath) -> None:
        """Write the file that the commands and `edcli.load` read. It appears whole or not at all."""
        target = path_text(path, "path")
        check_outputs({"`path`": target}, [])
        with open_output(target) as output:
            output.write(self._file.content)
        self._path = os.path.abspath(target)

    def __repr__(self) -> str:
        model = self._file.model
        action = model.typical_action
        recipe = action.recipe.name if len(action.training.ingredients) == 1 else "an average"
        return f"<edcli.Model: {recipe}, on {action.training.rows:,} rows and {len(model.columns):,} of their columns>"

    def _repr_html_(self) -> str:
        return (self.fit_result or self.explain())._repr_html_()

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds the model's file, which every later release opens."""
        file = self._file
        return {"content": file.content, "name": file.name, "fit_result": self.fit_result, "path": self._path}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._file = parse_model_file(state["content"], state["name"])
        self._path, self.fit_result = state["path"], state["fit_result"]


def load(path: FilePath) -> Model:
    """Open a model file, whether a command or `Model.save` wrote it."""
    source = path_text(path, "path")
    return Model(read_model_file(source), path=source)


def _rivals(against: object) -> list[Model]:
    """Each has the name by which the table shows it."""
    if not isinstance(against, Mapping):
        return list(map(_as_model, each_of(against)))
    by_name = {str(name): _as_model(rival) for name, rival in against.items()}
    return [Model(replace(rival._file, name=name), path=rival._path) for name, rival in by_name.items()]


def _as_model(rival: object) -> Model:
    return rival if isinstance(rival, Model) else load(path_text(rival, "against", "models or their paths"))


# `edcli.fit`.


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
        request = fit_request(keywords.main_data(data, given), data, given)
        return fitted_model(request, keywords.log_of(given), given.path("output"), given.path("report"))


def fit_request(data: Data, rows: object, given: Keywords) -> FitRequest:
    """`rows` is the data as the caller has it."""
    request = FitRequest(
        data=data,
        costs=keywords.cost_flags(given),
        outcomes=keywords.late_outcomes(data, given),
        settings=_settings(given),
        features=given.some_columns("features"),
        ignore=given.columns("ignore"),
        categorical=given.columns("categorical"),
        validates_chances=given.raw("report") is not None,
        threads=keywords.threads_of(given),
        cluster=given.text("cluster", "a scheduler's address"),
    )
    declared = numbered_categories(rows, data.columns) if isinstance(data, FrameData) else ()
    return replace(request, categorical=tuple(dict.fromkeys([*request.categorical, *declared])))


def fitted_model(request: FitRequest, log: Log, output: str | None = None, report: str | None = None) -> Model:
    inputs = keywords.paths_read([request.data, request.outcomes.data if request.outcomes else None])
    check_outputs({"--output": output, "--report": report, "--rejects": request.data.rejects}, inputs)
    result = workflow.fit(request, log)
    log.gate()
    file = model_file(result.model, output or UNSAVED)
    with ExitStack() as unfinished:  # Both files appear, or neither.
        if output:
            unfinished.enter_context(open_output(output)).write(file.content)
        if report:
            from edcli.report.html import fit_page

            page = fit_page(result, log.warnings, "edcli.fit, in Python", file)
            unfinished.enter_context(open_output(report)).write(page)
    return Model(file, Result(fit_json(result, output), fit_sections(result, output), log.warnings), output)


def _settings(given: Keywords) -> Settings:
    cv = given.whole_number("cv")
    return Settings(
        method=given.choice("method", options.MethodName),
        learner=given.choice("learner", options.LearnerName),
        loss=given.choice("loss", options.LossName),
        penalty=given.number("lambda_"),
        intercept=not given.switch("no_intercept"),
        transform=given.choice("transform", options.Transform) or Settings().transform,
        kernel=given.choice("kernel", options.KernelName),
        kernel_width=given.number("kernel_width"),
        cv=Settings().cv if cv is None else cv,
        seed=given.whole_number("seed") or Settings().seed,
        group=given.column("group"),
        time=given.column("time"),
        increasing=given.columns("increasing"),
        decreasing=given.columns("decreasing"),
    )
