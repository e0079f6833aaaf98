"""The scikit-learn estimator, with what it shares with the scorer: inputs, errors and costs for each row."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np
import polars as pl
from scipy.sparse import issparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import assert_all_finite, check_array, column_or_1d
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import type_of_target, unique_labels
from sklearn.utils.validation import check_consistent_length, check_is_fitted, validate_data

from edcli.api.frames import columns_of, from_numpy, is_frame
from edcli.api.keywords import Call, PythonCaller, each_of, errors_in_keywords, wrong_value
from edcli.api.model import Model, fit_model
from edcli.arrays import Array
from edcli.costs.bind import bind_costs, read_named_costs, typed_costs
from edcli.costs.expression import parse
from edcli.costs.spec import CostMatrix
from edcli.data.outcomes import Outcomes
from edcli.data.read import OutcomeReader
from edcli.errors import DataError, EdcliError, UsageError
from edcli.evaluation.profit import savings
from edcli.io.files import FrameData
from edcli.io.scan import Scan
from edcli.io.table import check_width
from edcli.log import Log
from edcli.options import FitOptions, LearnerName, LogOptions, LossName, MethodName
from edcli.spelling import LEVEL_RULE, LEVEL_RULES, YES_NO, level_key, loose_name

Columns: TypeAlias = str | Sequence[str]
# A number, a column's name, or arithmetic over columns.
Expr: TypeAlias = str | float

COST_KEYWORDS = CostMatrix(tp="tp_cost", fp="fp_cost", fn="fn_cost", tn="tn_cost")
_RENAMED = {"weight": "sample_weight", "label": "y"}

# With no costs, errors are counted.
USUAL_COSTS = CostMatrix[Any](tp=0, fp=1, fn=1, tn=0)


class CostSensitiveClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A classifier for two labels that minimises the cost of its decisions. To predict the positive label is to act.

    X is a frame or an array, and may hold text, dates and missing values. An array's columns are x0, x1 and so on.

    Parameters
    ----------
    tp_cost, fp_cost, fn_cost, tn_cost : number or str
        What each kind of decision costs: a number, or an expression over X such as "0.75 * credit_line".
        An array that is given to `fit` takes its place.
    positive : one of the labels, optional
        By default the one that reads as yes, such as 1 or True.
    loss, learner, method, lambda_, depth : optional
        What to fit, as for `edcli.fit`. With none of the first three, it chooses for itself.
    features, ignore, categorical, increasing, decreasing : str or list of str, optional
        Columns of X, as for `edcli.fit`.
    cv, group, time, seed, threads
        Its own validation, and its threads, as for `edcli.fit`. `cv` is a number of folds.

    Attributes
    ----------
    model_ : edcli.Model
        It can be saved for the commands, explained and evaluated.
    classes_, n_features_in_, feature_names_in_
        As for any classifier.
    """

    model_: Model
    # These names mean nothing to other steps, so no one has to ask for them to be routed here.
    __metadata_request__fit: ClassVar = dict.fromkeys(COST_KEYWORDS, True)
    __metadata_request__score: ClassVar = dict.fromkeys(COST_KEYWORDS, True)

    def __init__(
        self,
        *,
        tp_cost: Expr = 0,
        fp_cost: Expr = 1,
        fn_cost: Expr = 1,
        tn_cost: Expr = 0,
        positive: object = None,
        loss: LossName | None = None,
        learner: LearnerName | None = None,
        method: MethodName | None = None,
        lambda_: float | None = None,
        depth: int | None = None,
        features: Columns | None = None,
        ignore: Columns | None = None,
        categorical: Columns | None = None,
        increasing: Columns | None = None,
        decreasing: Columns | None = None,
        cv: int = 5,
        group: str | None = None,
        time: str | None = None,
        seed: int = 0,
        threads: int | None = None,
    ) -> None:
        self.tp_cost, self.fp_cost, self.fn_cost, self.tn_cost = tp_cost, fp_cost, fn_cost, tn_cost
        self.positive = positive
        self.loss, self.learner, self.method, self.lambda_, self.depth = loss, learner, method, lambda_, depth
        self.features, self.ignore, self.categorical = features, ignore, categorical
        self.increasing, self.decreasing = increasing, decreasing
        self.cv, self.group, self.time, self.seed, self.threads = cv, group, time, seed, threads

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        tp_cost: Any = None,
        fp_cost: Any = None,
        fn_cost: Any = None,
        tn_cost: Any = None,
    ) -> Self:
        """Train on X and y. Weights and costs given here have a number for each row, and are not needed to predict."""
        if self.__sklearn_is_fitted__():  # A fit that fails must not leave the old model under the new names.
            del self.model_
        with scikit_learn_call() as log:
            costs = RowCosts(self._stated_costs, CostMatrix(tp_cost, fp_cost, fn_cost, tn_cost), sample_weight)
            table = as_table(X)
            columns = self._columns(table, is_training=True)
            costs.check_columns_kept_their_names(columns, has_names=hasattr(self, "feature_names_in_"))
            costs.check_columns_are_unscaled(columns, log)
            self.classes_, label_indices = _two_classes(table, y)
            positive_index = costs.positive_index(self.classes_, self.positive)
            levels = _levels_for(self.classes_)
            labels = pl.Series(_label_name(y), levels).gather(label_indices)
            rows = costs.priced_rows(columns, labels, levels[positive_index])
            _check_both_classes_count(label_indices, sample_weight)
            of_columns = {"ignore": [*each_of(self.ignore), *rows.late_columns], "features": self._features(columns)}
            unknown = {loose_name(str(name)) for name in each_of(self.ignore)}
            of_columns["known"] = [column.name for column in columns if loose_name(column.name) not in unknown]
            options = self.get_params(deep=False) | rows.options | of_columns
            self.model_ = fit_model(Call(type(self).__name__, FitOptions).options(options, data=rows.data), table, log)
        return self

    def score(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        tp_cost: Any = None,
        fp_cost: Any = None,
        fn_cost: Any = None,
        tn_cost: Any = None,
    ) -> float:
        """Give the savings: the share of the cost that `predict` saves, against the cheaper of acting on all and none.

        A cost that `fit` had as an array has to be given here too.
        """
        is_acted = self._decided(X)["decision"].to_numpy() == 1
        arrays = CostMatrix(tp_cost, fp_cost, fn_cost, tn_cost)
        fitted = self.model_._file.model.action_set.first.as_matrix()
        with scikit_learn_call() as log:
            columns = self._columns(as_table(X), is_training=False)
            for keyword, text, values in zip(COST_KEYWORDS, fitted, arrays, strict=True):
                # `fit` puts an array in a column that is named after its keyword, and that X lacks.
                was_array = re.fullmatch(rf"{keyword}(_\d+)?", text) and all(each.name != text for each in columns)
                if was_array and values is None:
                    raise UsageError(
                        f"`fit` had `{keyword}` as an array, so `score` needs it too. A search passes it on after "
                        "sklearn.set_config(enable_metadata_routing=True)."
                    )
            labels = as_labels(y)
            with checked_by_scikit_learn():
                check_consistent_length(labels, is_acted)
                if len(unique_labels(labels, self.classes_)) > 2:
                    raise DataError("y has a label that `fit` did not see.")
            events = pl.Series("y", (labels == self.classes_[self._positive_index]).astype(np.int8))
            rows = RowCosts(self._stated_costs, arrays, sample_weight).priced_rows(columns, events, "1")
            return savings_of(is_acted, rows, log)

    @property
    def _stated_costs(self) -> CostMatrix[Any]:
        return CostMatrix(self.tp_cost, self.fp_cost, self.fn_cost, self.tn_cost)

    def _features(self, columns: list[pl.Series]) -> Columns | None:
        """Choose the features. Whoever built an array has chosen its columns, so none is left out as an ID."""
        if hasattr(self, "feature_names_in_") or self.features is not None:
            return self.features
        spoken_for = {loose_name(str(name)) for name in (*each_of(self.ignore), self.group, self.time)}
        return [column.name for column in columns if column.name not in spoken_for] or None

    @property
    def _positive_index(self) -> int:
        """The positive label's index in `classes_`. It is not stored, so that a pickle holds only public names."""
        positive = self.model_._file.model.action_set.first.positive or ""
        return list(map(level_key, _levels_for(self.classes_))).index(level_key(positive))

    def predict(self, X: Any) -> Array:
        """Give the positive label for the rows that are worth acting on, and the other label for the rest."""
        is_acted = self._decided(X)["decision"].to_numpy() == 1
        return np.asarray(self.classes_[np.where(is_acted, self._positive_index, 1 - self._positive_index)])

    def decision_function(self, X: Any) -> Array:
        """Give the model's `decision_score`, with the sign that is above 0 for `classes_[1]`."""
        score = self._decided(X)["decision_score"].to_numpy(writable=True)
        if self._positive_index:
            return score
        return np.where(score == 0, np.finfo(float).tiny, -score)  # A tie is not acted on.

    def _has_probability(self) -> bool:
        """Tell whether the model has a probability or, before a fit, whether it may have one."""
        may_have = self.loss is None and self.method not in ("surrogate", "regression")
        if self.model_._file.model.shows_probability if self.__sklearn_is_fitted__() else may_have:
            return True
        raise AttributeError("This model has no probability. `method='two-stage'` makes sure of one.")

    @available_if(_has_probability)  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Array:
        """Give each label's probability, in the order of `classes_`. The costs may favour the less likely label."""
        probability = self._decided(X)["probability"].to_numpy()
        return np.column_stack(
            [1 - probability, probability] if self._positive_index else [probability, 1 - probability]
        )

    def _decided(self, X: Any) -> pl.DataFrame:
        check_is_fitted(self)
        with scikit_learn_call() as log:
            data = FrameData(self._columns(as_table(X, self.n_features_in_), is_training=False), "X")
            return self.model_._row_by_row(data, log, self.threads)[1]

    def _columns(self, table: Any, is_training: bool) -> list[pl.Series]:
        with checked_by_scikit_learn():
            validate_data(self, table, reset=is_training, skip_check_array=True)
        return named_columns(table, list(getattr(self, "feature_names_in_", ())))

    def __sklearn_is_fitted__(self) -> bool:
        """Tell whether it has been fitted. Left to itself, scikit-learn would take `lambda_` for a sign of that."""
        return hasattr(self, "model_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.sparse = True
        return tags


def _two_classes(table: Any, y: Any) -> tuple[Array, Array]:
    """Find the labels in order, and each row's index among them."""
    if y is None:
        raise DataError("CostSensitiveClassifier requires y to be passed, but the target y is None.")
    labels = as_labels(y)
    with checked_by_scikit_learn():
        check_consistent_length(table, labels)
        assert_all_finite(labels, input_name="y")
        kind = type_of_target(labels, input_name="y", raise_unknown=True)
        classes, indices = np.unique(labels, return_inverse=True)
    if kind != "binary":
        raise DataError(f"Only binary classification is supported. The type of the target is {kind}.")
    if len(classes) < 2:
        raise DataError(f"y has {'only one class' if len(classes) else 'no rows'}, so there is nothing to decide.")
    return classes, indices


def _check_both_classes_count(label_indices: Array, sample_weight: Any) -> None:
    if sample_weight is None:
        return
    counted = np.unique(label_indices[np.broadcast_to(np.asarray(sample_weight, float) != 0, label_indices.shape)])
    if len(counted) < 2:
        whose = "one class" if len(counted) else "both classes"
        raise DataError(f"`sample_weight` is zero on every row of {whose}, so there is nothing to decide.")


def _levels_for(classes: Array) -> list[str]:
    """Spell the labels as the caller has them, unless a file could not tell them apart, or from a missing value."""
    texts = list(map(str, classes.tolist()))
    return texts if len(set(map(level_key, texts)) - {""}) == len(texts) else ["0", "1"]


def _label_name(y: Any) -> str:
    name = getattr(y, "name", None)
    return name.strip() if isinstance(name, str) and name.strip() else "y"


class InvalidInput(EdcliError, ValueError):
    """An error of edcli, as the ValueError that scikit-learn expects."""


@contextmanager
def scikit_learn_call() -> Iterator[PythonCaller]:
    """Within this block, errors and warnings use scikit-learn's names, and errors are ValueErrors."""
    try:
        with errors_in_keywords(_RENAMED):
            yield PythonCaller(LogOptions(quiet=True), renamed=_RENAMED)
    except EdcliError as error:
        invalid = InvalidInput(*error.args)
        invalid.exit_code = error.exit_code
        raise invalid from None


@contextmanager
def checked_by_scikit_learn() -> Iterator[None]:
    """Turn the error of one of scikit-learn's checks into one of ours."""
    try:
        yield
    except (ValueError, TypeError) as error:
        raise DataError(" ".join(str(error).split())) from None


def as_table(rows: Any, width: int | None = None) -> Any:
    """Leave a frame as it is, and turn all else into a dense 2-D array, which may hold text and missing values.

    Sparse rows that are too wide, or not of the expected `width`, are refused before they take up memory.
    """
    if is_frame(rows):
        return rows
    with checked_by_scikit_learn():
        if issparse(rows):
            if width not in (None, rows.shape[-1]):
                raise DataError(
                    f"X has {rows.shape[-1]} features, but the model is expecting {width} features as input."
                )
            check_width("X", rows.shape[-1])
            rows = rows.toarray()
        elif isinstance(rows, list | tuple | np.ma.MaskedArray):
            # NumPy would turn the numbers among texts into texts, and scikit-learn would drop a mask.
            rows = np.array(rows.tolist() if isinstance(rows, np.ndarray) else rows, object)
        return check_array(rows, dtype=None, ensure_all_finite=False)


def named_columns(table: Any, names: list[str] | None) -> list[pl.Series]:
    """List a table's columns. Without names they are x0, x1 and so on, as scikit-learn calls them."""
    columns = columns_of(table) if is_frame(table) else [from_numpy("", values) for values in table.T]
    return list(map(pl.Series.alias, columns, names or [f"x{index}" for index in range(len(columns))]))


def as_labels(y: Any) -> Array:
    """Turn y into an array of shape (rows,). scikit-learn alone would make floats of pandas' nullable labels."""
    with checked_by_scikit_learn():
        return np.asarray(column_or_1d(y.infer_objects().to_numpy() if hasattr(y, "infer_objects") else y, warn=True))


@dataclass(frozen=True)
class PricedRows:
    """X, y and any arrays of costs as one table, with the keywords that describe it."""

    data: FrameData
    options: dict[str, object]  # As `edcli.fit` takes them.
    late_columns: list[str]  # Those of the costs that came as arrays, which no later X will have.


class RowCosts:
    """The costs of a call. An array takes the place of the cost that is stated under its keyword."""

    def __init__(self, stated: CostMatrix[Any], arrays: CostMatrix[Any], sample_weight: Any) -> None:
        check_stated_costs(stated)
        self._stated = stated.map_with(USUAL_COSTS, lambda cost, usual: usual if cost is None else cost)
        given = zip((*COST_KEYWORDS, "sample_weight"), (*arrays, sample_weight), strict=True)
        self._arrays = {keyword: values for keyword, values in given if values is not None}
        self.expressions = {
            keyword: cost
            for keyword, cost in zip(COST_KEYWORDS, self._stated, strict=True)
            if isinstance(cost, str) and keyword not in self._arrays
        }

    def positive_index(self, classes: Array, positive: object) -> int:
        """Find which of two labels is the positive one."""
        labels = classes.tolist()
        if positive is not None:
            if positive not in labels:
                raise wrong_value("positive", positive, f"one of the labels, {labels[0]!r} or {labels[1]!r}")
            return int(labels.index(positive))
        keys = [level_key(str(label)) for label in labels]
        for yes, no in YES_NO:
            if {yes, no} == set(keys):
                return keys.index(yes)
        if not self._are_symmetric:
            raise UsageError(
                f"The costs depend on which of {labels[0]!r} and {labels[1]!r} is positive. Name it with `positive`."
            )
        return 1

    @property
    def _are_symmetric(self) -> bool:
        """Whether it makes no difference which label is the positive one."""
        costs = self._stated
        return self._arrays.keys() <= {"sample_weight"} and costs.fp == costs.fn and costs.tp == costs.tn

    def priced_rows(self, columns: list[pl.Series], labels: pl.Series, positive: str) -> PricedRows:
        # An expression is over X alone, so the added columns take no name that it mentions.
        mentioned = re.findall(r"\w+", " ".join(self.expressions.values()))
        taken = set(map(loose_name, [*mentioned, *(column.name for column in columns)]))
        added = [labels.alias(_unused(labels.name, taken))]
        options = dict(zip(COST_KEYWORDS, self._stated, strict=True)) | {"label": added[0].name, "positive": positive}
        for keyword, values in self._arrays.items():
            added.append(_numbers_by_row(keyword, values, len(labels)).alias(_unused(keyword, taken)))
            options["weight" if keyword == "sample_weight" else keyword] = added[-1].name
        late_columns = [options[keyword] for keyword in COST_KEYWORDS if keyword in self._arrays]
        return PricedRows(FrameData([*columns, *added], "X"), options, late_columns)

    def check_columns_kept_their_names(self, columns: list[pl.Series], has_names: bool) -> None:
        """Refuse a cost whose column has lost its name in an earlier step, and say how to keep it."""
        names = {loose_name(column.name) for column in columns}
        unprefixed = {loose_name(column.name.partition("__")[2]) for column in columns}
        for keyword, text in self.expressions.items():
            for name in () if loose_name(text) in names else parse(text, f"--{keyword.replace('_', '-')}").columns:
                is_renamed = loose_name(name) in unprefixed if has_names else not re.fullmatch(r"x\d+", name)
                if is_renamed and loose_name(name) not in names:
                    found = "it under another name" if has_names else "only x0, x1 and so on"
                    raise UsageError(
                        f"`{keyword}` reads {name!r}, but X has {found}. To keep the names, give a frame, and write "
                        "ColumnTransformer(..., verbose_feature_names_out=False).set_output(transform='pandas')."
                    )

    def check_columns_are_unscaled(self, columns: list[pl.Series], log: Log) -> None:
        """Refuse a cost's column that has been standardised. One from 0 to 1 may be a share, and gets a warning."""
        for keyword, text in self.expressions.items():
            words = set(map(loose_name, [text, *re.findall(r"\w+", text)]))
            for column in columns:
                if loose_name(column.name) not in words or not column.dtype.is_float() or column.n_unique() <= 2:
                    continue
                message = (
                    f"`{keyword}` reads {column.name!r}, which looks scaled by an earlier step, and so is no longer "
                    "money. Pass that column through unscaled, or give the cost as an array."
                )
                values = column.drop_nulls().to_numpy()
                if np.allclose((values.mean(), values.std()), (0, 1), atol=1e-4):
                    raise DataError(message)
                if np.allclose((values.min(), values.max()), (0, 1), atol=1e-4):
                    log.warn(message)


def savings_of(is_acted: Array, rows: PricedRows, log: Log) -> float:
    """Count the savings of one action, given a decision for every row.

    Where benefits leave no cost to save, only wrong decisions count as costs. That ranks decisions in the same way.
    """
    profit = profit_of_all = idle_cost = missed_gain = 0.0
    costs = Call("savings_scorer", FitOptions).options(rows.options)
    with rows.data.open_table(log) as table:
        action_set = bind_costs(costs, read_named_costs(typed_costs(costs), table), table, (), None, log)
        reader, start = OutcomeReader(action_set, table, LEVEL_RULES[LEVEL_RULE]), 0
        for outcomes in Scan(table, reader.needs).blocks(reader.read):
            assert isinstance(outcomes, Outcomes)
            weighted_gain = outcomes.weight * outcomes.gain[0]
            profit += float(weighted_gain[is_acted[start : start + len(outcomes)]].sum())
            profit_of_all += float(weighted_gain.sum())
            missed_gain += float(weighted_gain.clip(min=0).sum())
            idle_cost += float((outcomes.weight * outcomes.idle_cost).sum())
            start += len(outcomes)
    for cost_of_none in (idle_cost, missed_gain):
        if (saved := savings(profit, max(profit_of_all, 0.0), cost_of_none)) is not None:
            return saved
    raise DataError("There are no savings to measure, as one decision is right for all of these rows.")


def check_stated_costs(stated: CostMatrix[Any]) -> None:
    for keyword, cost in zip(COST_KEYWORDS, stated, strict=True):
        if not (np.isscalar(cost) or cost is None):
            raise UsageError(
                f"`{keyword}` takes a number or an expression here. A cost for each row has to be split with the "
                f"rows, so give it beside X and y, as in fit(X, y, {keyword}=...)."
            )


def _unused(name: str, taken: set[str]) -> str:
    unused, number = name, 1
    while loose_name(unused) in taken:
        number += 1
        unused = f"{name}_{number}"
    taken.add(loose_name(unused))
    return unused


def _numbers_by_row(keyword: str, values: Any, rows: int) -> pl.Series:
    try:
        numbers = np.asarray(values, float)
    except (TypeError, ValueError):
        raise wrong_value(keyword, values, "a number for each row") from None
    if numbers.shape not in ((rows,), ()):
        raise UsageError(
            f"`{keyword}` takes a number for each of the {rows:,} rows, but has the shape {numbers.shape}."
        )
    numbers = np.full(rows, numbers)
    if len(lacking := np.flatnonzero(~np.isfinite(numbers))):
        raise DataError(f"`{keyword}` is {numbers[lacking[0]]} at position {lacking[0]}, and needs a finite number.")
    return from_numpy(keyword, numbers)
