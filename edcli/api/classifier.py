"""The scikit-learn estimator."""

from typing import Any, ClassVar, Self

import numpy as np
import polars as pl
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import assert_all_finite
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import type_of_target
from sklearn.utils.validation import check_consistent_length, check_is_fitted, validate_data

from edcli.api.deciding import row_by_row
from edcli.api.fitting import fit_request, fitted_model
from edcli.api.keywords import Keywords, each_of
from edcli.api.model import Model
from edcli.api.options import Columns, Expr, FitOptions
from edcli.api.requests import COST_KEYWORDS
from edcli.api.row_costs import RowCosts
from edcli.api.scikit_inputs import as_labels, as_table, checked_by_scikit_learn, named_columns, scikit_learn_call
from edcli.choices import LearnerName, LossName, MethodName
from edcli.costs.matrix import CostMatrix
from edcli.errors import DataError
from edcli.numerics.arrays import Array
from edcli.spelling import level_key, loose_name
from edcli.tables.data_files import FrameData


class CostSensitiveClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A classifier for two labels that minimises the cost of its decisions. To predict the positive label is to act.

    X is a frame or an array, and may hold text, dates and gaps. An array's columns are called x0, x1 and so on.

    Parameters
    ----------
    tp_cost, fp_cost, fn_cost, tn_cost : number or str
        What each kind of decision costs: a number, or an expression over X such as "0.75 * credit_line".
        An array that is given to `fit` takes its place.
    positive : one of the labels, optional
        By default the one that reads as yes, such as 1 or True.
    loss, learner, method, lambda_ : optional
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
        self.loss, self.learner, self.method, self.lambda_ = loss, learner, method, lambda_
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
        """The weights and the costs have a number for each row. Costs given so are not needed to predict."""
        if self.__sklearn_is_fitted__():  # A fit that fails must not leave the old model under the new names.
            del self.model_
        with scikit_learn_call() as log:
            stated = CostMatrix(self.tp_cost, self.fp_cost, self.fn_cost, self.tn_cost)
            costs = RowCosts(stated, CostMatrix(tp_cost, fp_cost, fn_cost, tn_cost), sample_weight)
            table = as_table(X)
            columns = self._columns(table, is_training=True)
            costs.warn_of_scaled_columns(columns, log)
            self.classes_, label_places = _two_classes(table, y)
            self._positive_place = costs.positive_place(self.classes_, self.positive, log)
            levels = _levels_for(self.classes_)
            labels = pl.Series(_label_name(y), levels).gather(label_places)
            rows = costs.priced_rows(columns, labels, levels[self._positive_place])
            _check_both_classes_count(label_places, sample_weight)
            of_columns = {"ignore": [*each_of(self.ignore), *rows.late_columns], "features": self._features(columns)}
            options = self.get_params(deep=False) | rows.options | of_columns
            given = Keywords(options, FitOptions.__annotations__, type(self).__name__)
            self.model_ = fitted_model(fit_request(rows.data, table, given), log)
        return self

    def _features(self, columns: list[pl.Series]) -> Columns | None:
        """Whoever built an array has chosen its columns, so none is left out as an ID."""
        if hasattr(self, "feature_names_in_") or self.features is not None:
            return self.features
        spoken_for = {loose_name(str(name)) for name in (*each_of(self.ignore), self.group, self.time)}
        return [column.name for column in columns if column.name not in spoken_for] or None

    def predict(self, X: Any) -> Array:
        """The positive label for the rows that are worth acting on, and the other for the rest."""
        is_acted = self._decided(X)["decision"].to_numpy() == 1
        return np.asarray(self.classes_[np.where(is_acted, self._positive_place, 1 - self._positive_place)])

    def decision_function(self, X: Any) -> Array:
        """The model's `decision_score`, with the sign that is above 0 for `classes_[1]`."""
        score = self._decided(X)["decision_score"].to_numpy(writable=True)
        return score if self._positive_place else -score

    def _has_probability(self) -> bool:
        """Before a fit, whether it may have."""
        may_have = self.loss is None and self.method not in ("surrogate", "regression")
        if self.model_._file.model.shows_probability if self.__sklearn_is_fitted__() else may_have:
            return True
        raise AttributeError("This model has no probability. `method='two-stage'` makes sure of one.")

    @available_if(_has_probability)  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Array:
        """Each label's chance, in the order of `classes_`. The costs may favour the less likely label."""
        chance = self._decided(X)["probability"].to_numpy()
        return np.column_stack([1 - chance, chance] if self._positive_place else [chance, 1 - chance])

    def _decided(self, X: Any) -> pl.DataFrame:
        check_is_fitted(self)
        with scikit_learn_call() as log:
            data = FrameData(self._columns(as_table(X), is_training=False), "X")
            return row_by_row(self.model_._file.model, data, log, self.threads)[1]

    def _columns(self, table: Any, is_training: bool) -> list[pl.Series]:
        with checked_by_scikit_learn():
            validate_data(self, table, reset=is_training, skip_check_array=True)
        return named_columns(table, list(getattr(self, "feature_names_in_", ())))

    def __sklearn_is_fitted__(self) -> bool:
        """scikit-learn would take `lambda_` for a sign of it."""
        return hasattr(self, "model_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.sparse = True
        return tags


def _two_classes(table: Any, y: Any) -> tuple[Array, Array]:
    """The labels in order, and each row's place among them."""
    if y is None:
        raise DataError("CostSensitiveClassifier requires y to be passed, but the target y is None.")
    labels = as_labels(y)
    with checked_by_scikit_learn():
        check_consistent_length(table, labels)
        assert_all_finite(labels, input_name="y")
        kind = type_of_target(labels, input_name="y", raise_unknown=True)
        classes, places = np.unique(labels, return_inverse=True)
    if kind != "binary":
        raise DataError(f"Only binary classification is supported. The type of the target is {kind}.")
    if len(classes) < 2:
        raise DataError(f"y has {'only one class' if len(classes) else 'no rows'}, so there is nothing to decide.")
    return classes, places


def _check_both_classes_count(label_places: Array, sample_weight: Any) -> None:
    if sample_weight is None:
        return
    counted = np.unique(label_places[np.broadcast_to(np.asarray(sample_weight, float) != 0, label_places.shape)])
    if len(counted) < 2:
        whose = "one class" if len(counted) else "both classes"
        raise DataError(f"`sample_weight` is zero on every row of {whose}, so there is nothing to decide.")


def _levels_for(classes: Array) -> list[str]:
    """The model keeps the caller's labels, unless a file could not tell them apart, or from a gap."""
    texts = list(map(str, classes.tolist()))
    return texts if len(set(map(level_key, texts)) - {""}) == len(texts) else ["0", "1"]


def _label_name(y: Any) -> str:
    name = getattr(y, "name", None)
    return name.strip() if isinstance(name, str) and name.strip() else "y"
