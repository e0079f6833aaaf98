"""`edcli.fit`, `edcli.load` and `edcli.Model`. Each runs the same function as the command of its name."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar, cast

import polars as pl

from edcli.api.frames import (
    columns_of,
    columns_of_row,
    is_frame,
    like_the_callers,
    numbered_categories,
    of_the_callers_kind,
)
from edcli.api.keywords import Call, PythonCaller, each_of, errors_in_keywords, path_text, table_of, type_words
from edcli.api.result import Result
from edcli.api.row import RowScorer
from edcli.commands import predict as predict_command
from edcli.commands.overwrite import check_replaceable
from edcli.commands.predict import DECISION_COLUMNS
from edcli.commands.predict_output import FrameDestination
from edcli.errors import UsageError
from edcli.io.atomic import open_output
from edcli.io.files import Data, FrameData
from edcli.io.paths import check_outputs
from edcli.models.file import ModelFile, open_model, parse_model_file
from edcli.options import EvaluateOptions, ExplainOptions, FitOptions, LogOptions, PredictOptions, ReaderOptions

if TYPE_CHECKING:
    import pandas as pd

FilePath: TypeAlias = str | os.PathLike[str]
Rows: TypeAlias = "FilePath | Sequence[FilePath] | pl.DataFrame | pd.DataFrame"
FrameT = TypeVar("FrameT", bound="pl.DataFrame | pd.DataFrame")
RowsT = TypeVar("RowsT", bound="pl.DataFrame | pd.DataFrame | Mapping[str, Any]")

_OF_MANY_ROWS = ("top", "budget", "per", "sort", "selected", "holdout", "explore", "max_drift", "rejects")
# These say how a file is laid out. An encoding is not among them, as it may be meant for another file of the call.
_LAYOUT = ("separator", "skip_rows", "no_header", "sheet")
FIT = Call("edcli.fit", FitOptions)
DECIDE = Call("model.decide", PredictOptions, left_out=(*_LAYOUT, "encoding", "output", "spreadsheet", "cluster"))
EVALUATE = Call("model.evaluate", EvaluateOptions)
EXPLAIN = Call("model.explain", ExplainOptions)


@FIT.documented
def fit(data: Rows, **options: Any) -> Model:
    """Train a model on a Polars or pandas frame, a path, or a list of paths.

        edcli.fit(donors, value="amount", gamma=0.32)
        edcli.fit(donors, value="amount", gamma={"letter": 0.68, "email": 0.02})
        edcli.fit("loans.csv", label="default", fp_cost="margin", fn_cost="0.75 * line")

    Each keyword is the flag of that name. A cost is a number, a column's name or an expression; a dict gives it by
    action, with the key None for all the others. `outcomes` may be a frame. No file is written without `output` or
    `report`, and notes are printed only with `quiet=False`.
    """
    with errors_in_keywords():
        stated = FIT.options(options)
        return fit_model(
            stated.replace(data=_main_table(data, stated)), data, PythonCaller(stated, "edcli.fit, in Python")
        )


def fit_model(options: FitOptions, rows: object, caller: PythonCaller) -> Model:
    """Run `fit`. `rows` is the data as the caller has it, whose types may say that numbers are categories."""
    from edcli.commands.fit import fit

    if isinstance(options.data, FrameData):
        categorical = dict.fromkeys([*options.categorical, *numbered_categories(rows, options.data.columns)])
        options = options.replace(categorical=tuple(categorical))
    return Model(fit(options, caller), Result(caller))


def load(path: FilePath) -> Model:
    """Open a model file, whether a command or `Model.save` wrote it."""
    with errors_in_keywords():
        return Model(open_model(path_text(path, "path")))


class Model:
    """A fitted model, from `edcli.fit` or `edcli.load`.

    `fit_result` has what the fit showed, such as the profit out of fold. It is None for a model that was loaded.
    """

    def __init__(self, file: ModelFile, fit_result: Result | None = None) -> None:
        self._file = replace(file, path=file.path and os.path.abspath(file.path))  # The current folder may change.
        self.fit_result = fit_result

    def predict(self, frame: FrameT) -> FrameT:
        """Give `decision`, `decision_score` and `expected_gain` for each row. Columns are matched by name."""
        with errors_in_keywords():
            if self._file.model.history:
                raise UsageError("This model makes its columns from a log or from related tables. Use `model.decide`.")
            positions, added = self._row_by_row(_frame_table(frame, "predict"), PythonCaller(LogOptions(quiet=True)))
            decided: FrameT = like_the_callers(frame, positions, [], added.select(DECISION_COLUMNS))
            return decided

    def _row_by_row(
        self, data: Data, caller: PythonCaller, threads: int | None = None
    ) -> tuple[pl.Series, pl.DataFrame]:
        """Give the positions and the new columns, with nothing that looks at the rows together: no limit or drift."""
        destination, options = FrameDestination(), PredictOptions(model=self._file, data=data, threads=threads)
        predict_command.predict(options, caller, destination, watches_drift=False)
        return destination.decided()

    @DECIDE.documented
    def decide(self, frame: RowsT, **options: Any) -> RowsT:
        """Give every column that `edcli predict` adds, in a frame of the same kind, and for pandas with its index.

        One row may be given as a dict, and then gives a dict. That is fast, and several threads may call it at once.

        Each keyword is the flag of that name. A dict gives new costs by action, `keep` puts some of the frame's own
        columns first, and a rejected row is left out of the result. A failed gate raises an error. A model of a
        log takes the log, and gives a row for each key, with the made columns. `related` takes frames or paths, or a
        dict of frames by name.
        """
        if isinstance(frame, Mapping):
            return cast(RowsT, (not options and self._row_scorer.decided(frame)) or self._decide_row(frame, options))
        with errors_in_keywords():
            stated = DECIDE.options(options, model=self._file, data=_frame_table(frame, "decide"))
            destination = FrameDestination(stated.keep)
            data = predict_command.predict(stated, PythonCaller(stated), destination).data
            positions, added = destination.decided()
            decided: RowsT = _with_leading_columns(frame, stated.data, data, positions, destination.kept_indices, added)
            return decided

    @cached_property
    def _row_scorer(self) -> RowScorer:
        return RowScorer(self._file.model)

    def _decide_row(self, row: Mapping[str, Any], options: dict[str, Any]) -> dict[str, Any]:
        """Decide on a dict as on a table of one row. One row can show no drift."""
        with errors_in_keywords():
            for keyword in filter(options.get, _OF_MANY_ROWS):
                raise UsageError(f"`{keyword}` needs many rows, and a dict is one. Give a frame.")
            if self._file.model.horizon and not all(each.name in row for each in self._file.model.columns):
                raise UsageError("This model decides on a log. Give that as a frame, or a dict of the made columns.")
            data = FrameData(columns_of_row(row, [each.name for each in self._file.model.columns]), "the row")
            stated = DECIDE.options(options, model=self._file, data=data)
            destination = FrameDestination(stated.keep)
            read = predict_command.predict(stated, PythonCaller(stated), destination, watches_drift=False).data
            positions, added = destination.decided()
            decided = _with_leading_columns(
                pl.DataFrame(data.columns), data, read, positions, destination.kept_indices, added
            )
            return dict(decided.row(0, named=True))

    @EVALUATE.documented
    def evaluate(self, data: Rows, **options: Any) -> Result:
        """Show what the model earns on rows whose outcomes are known: a frame, a path, or a list of paths.

        Each keyword is the flag of that name. `against` takes a Model or a path, a list of those, or a dict of them by
        name. `baseline` and `vary` take dicts, such as {"today": "last_gift > 10"} and {"gamma": [0.3, 0.4]}.
        `outcomes` and `like` may be frames. A failed gate raises an error.
        """
        from edcli.commands.evaluate import evaluate

        with errors_in_keywords():
            stated = EVALUATE.options(options, model=self._file, against=_model_files(options.get("against")))
            caller = PythonCaller(stated, "Model.evaluate, in Python")
            evaluate(stated.replace(data=_main_table(data, stated)), caller)
            return Result(caller)

    @EXPLAIN.documented
    def explain(self, **options: Any) -> Result:
        """Show the model's costs, its method, and what each column does."""
        from edcli.commands.explain import explain

        with errors_in_keywords():
            stated = EXPLAIN.options(options, model=self._file)
            explain(stated, caller := PythonCaller(stated))
            return Result(caller)

    def save(self, path: FilePath) -> None:
        """Write the file that the commands and `edcli.load` read. It appears whole or not at all."""
        with errors_in_keywords():
            target = path_text(path, "path")
            check_outputs({"`path`": target}, [])
            check_replaceable({"`path`": (target, "a model")})
            with open_output(target) as output:
                output.write(self._file.content)
        self._file = replace(self._file, path=os.path.abspath(target))

    def __repr__(self) -> str:
        model = self._file.model
        action = model.typical_action
        configuration = action.configuration.name if len(action.training.members) == 1 else "an average"
        size = f"{action.training.rows:,} rows and {len(model.columns):,} of their columns"
        return f"<edcli.Model: {configuration}, on {size}>"

    def _repr_html_(self) -> str:
        return (self.fit_result or self.explain())._repr_html_()

    def __getstate__(self) -> dict[str, Any]:
        """Pickle as the model's file, which every later release opens."""
        file = self._file
        return {"content": file.content, "name": file.name, "fit_result": self.fit_result, "path": file.path}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._file = replace(parse_model_file(state["content"], state["name"]), path=state["path"])
        self.fit_result = state["fit_result"]


def _with_leading_columns(
    frame: Any, given: Data, read: Data, positions: pl.Series, kept: list[int], added: pl.DataFrame
) -> Any:
    """Put the columns that are to be kept before the `added` ones. They may have been made, as may the rows."""
    assert isinstance(given, FrameData) and isinstance(read, FrameData)
    if read.columns is not given.columns:
        made = pl.DataFrame(read.columns)
        return of_the_callers_kind(frame, (made[:, kept] if kept else made)[positions].hstack(added))
    own = len(given.columns)
    if read.added:
        made, _ = read.added.rows_of(0, positions.to_numpy())
        added = pl.DataFrame([*(made.to_series(index - own) for index in kept if index >= own), *added])
    return like_the_callers(frame, positions, [index for index in kept if index < own], added)


def _main_table(rows: object, options: ReaderOptions) -> Data:
    for keyword in _LAYOUT if is_frame(rows) else ():
        if getattr(options, keyword):
            raise UsageError(f"`{keyword}` says how a file is laid out, and the data is a frame. Leave it out.")
    return table_of(rows, "data", "the frame")


def _frame_table(frame: object, method: str) -> Data:
    if not is_frame(frame):
        or_a_dict = ", or a dict" if method == "decide" else ""
        raise UsageError(f"{method} takes a Polars or pandas DataFrame{or_a_dict}, not {type_words(frame)}.")
    return FrameData(columns_of(frame))


def _model_files(against: object) -> tuple[ModelFile, ...]:
    """Open the models of `against`. Each has the name by which the table shows it."""

    def file_of(model: object) -> ModelFile:
        return (
            model._file
            if isinstance(model, Model)
            else open_model(path_text(model, "against", "models or their paths"))
        )

    if isinstance(against, Mapping):
        return tuple(replace(file_of(model), name=str(name)) for name, model in against.items())
    return tuple(map(file_of, each_of(against)))
