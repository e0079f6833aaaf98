"""A fitted model, as a caller has it."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypeVar, Unpack

from edcli.api import deciding, requests
from edcli.api.calls import errors_in_keywords
from edcli.api.keywords import Keywords, each_of, path_text
from edcli.api.options import DecideOptions, EvaluateOptions, FilePath, Frame, LogOptions, Rows
from edcli.api.result import Result
from edcli.model.file import ModelFile, parse_model_file, read_model_file
from edcli.tables.output import open_output
from edcli.tables.output_checks import check_outputs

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
            decided: FrameT = deciding.plain_decisions(self._file.model, frame)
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
            decided: FrameT = deciding.decide(self._file.model, frame, given)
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
        from edcli.api.evaluating import evaluate_model

        with errors_in_keywords():
            given = Keywords(options, EvaluateOptions.__annotations__, "model.evaluate")
            rivals = _rivals(given.raw("against"))
            paths = [model._path for model in (self, *rivals) if model._path]
            return evaluate_model(self._file, [rival._file for rival in rivals], paths, data, given)

    def explain(self, **options: Unpack[LogOptions]) -> Result:
        """The model's costs, its method, and what each column does. It takes `strict` and `quiet`."""
        from edcli.report.explain import explanation_json, explanation_sections
        from edcli.workflows.explain import ExplainRequest, explain

        with errors_in_keywords():
            log = requests.log_of(Keywords(options, LogOptions.__annotations__, "model.explain"))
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
