"""The savings of any classifier's decisions, as `evaluate` counts them and as scikit-learn's `scoring` takes them."""

import sys
from typing import Any, ClassVar

import numpy as np
import polars as pl
from sklearn.base import BaseEstimator
from sklearn.utils.metadata_routing import UNUSED
from sklearn.utils.multiclass import unique_labels
from sklearn.utils.validation import check_consistent_length

from edcli.api.classifier import (
    COST_KEYWORDS,
    CostSensitiveClassifier,
    Expr,
    RowCosts,
    as_labels,
    as_table,
    check_stated_costs,
    checked_by_scikit_learn,
    named_columns,
    savings_of,
    scikit_learn_call,
)
from edcli.api.frames import is_frame
from edcli.costs.spec import CostMatrix
from edcli.errors import DataError, UsageError
from edcli.log import Log


def savings_scorer(
    *,
    tp_cost: Expr | None = None,
    fp_cost: Expr | None = None,
    fn_cost: Expr | None = None,
    tn_cost: Expr | None = None,
    positive: object = None,
) -> "SavingsScorer":
    """Make a scorer of any classifier for two labels, for `scoring=`.

    The savings are the share of the cost that its predictions save, against the cheaper of acting on all rows and on
    none. A cost is a number or an expression over X, and by default an error costs 1 and a right decision nothing.
    Arrays of these names come by metadata routing, and `sample_weight` after `.set_score_request(sample_weight=True)`.
    `positive` is the positive label, by default that of a CostSensitiveClassifier, or the one that reads as yes.
    """
    with scikit_learn_call():
        check_stated_costs(CostMatrix(tp_cost, fp_cost, fn_cost, tn_cost))
    return SavingsScorer(tp_cost, fp_cost, fn_cost, tn_cost, positive)


class SavingsScorer(BaseEstimator):  # type: ignore[misc]
    """The scorer. It is an estimator only to have `set_score_request`, and the routing behind it."""

    __metadata_request__score: ClassVar = dict.fromkeys(COST_KEYWORDS, True) | {"estimator": UNUSED}

    def __init__(
        self,
        tp_cost: Expr | None = None,
        fp_cost: Expr | None = None,
        fn_cost: Expr | None = None,
        tn_cost: Expr | None = None,
        positive: object = None,
    ) -> None:
        self.tp_cost, self.fp_cost, self.fn_cost, self.tn_cost = tp_cost, fp_cost, fn_cost, tn_cost
        self.positive = positive

    def __call__(self, estimator: Any, X: Any, y: Any, **by_row: Any) -> float:
        return self.score(X, y, estimator=estimator, **by_row)

    def score(
        self,
        X: Any,
        y: Any,
        *,
        estimator: Any,
        sample_weight: Any = None,
        tp_cost: Any = None,
        fp_cost: Any = None,
        fn_cost: Any = None,
        tn_cost: Any = None,
    ) -> float:
        arrays = CostMatrix(tp_cost, fp_cost, fn_cost, tn_cost)
        return self._savings(X, y, estimator.predict(X), arrays, sample_weight, estimator)

    def _savings(self, X: Any, y: Any, guesses: Any, arrays: CostMatrix[Any], weight: Any, estimator: Any) -> float:
        positive = _stated_positive(estimator) if self.positive is None else self.positive
        stated = CostMatrix(self.tp_cost, self.fp_cost, self.fn_cost, self.tn_cost)
        with scikit_learn_call() as log:
            costs = RowCosts(stated, arrays, weight)
            _warn_of_unpriced_errors(stated, arrays, log)
            if costs.expressions and X is None:
                raise UsageError("This tuner shows its scorer no X, so give the costs as numbers or as routed arrays.")
            if estimator is None and positive is None:
                raise UsageError("This tuner shows its scorer no estimator, so give `positive` to savings_scorer.")
            labels, predicted = as_labels(y), as_labels(guesses)
            with checked_by_scikit_learn():
                check_consistent_length(labels, predicted)
                classes = unique_labels(labels, predicted, as_labels(getattr(estimator, "classes_", y)))
            if len(classes) != 2:
                raise DataError(f"Savings need two labels, and y and the classifier have {len(classes):,}.")
            positive = classes[costs.positive_index(classes, positive)]
            columns = _columns(X) if costs.expressions else []  # Without any, X may be of any kind.
            rows = costs.priced_rows(columns, pl.Series("y", (labels == positive).astype(np.int8)), "1")
            return savings_of(predicted == positive, rows, log)

    # What scikit-learn asks of its own scorers: the first while routing is off, the rest in TunedThresholdClassifierCV.

    def _accept_sample_weight(self) -> bool:
        return True

    _sign = 1
    _kwargs: ClassVar[dict[str, Any]] = {}

    def _score_func(self, y: Any, guesses: Any, **by_row: Any) -> float:
        arrays = COST_KEYWORDS.map(by_row.get)
        # The tuner passes only labels, but which of them is positive is for its estimator to say.
        estimator = sys._getframe(1).f_locals.get("estimator")
        return self._savings(None, y, guesses, arrays, by_row.get("sample_weight"), estimator)


def _stated_positive(estimator: Any) -> object:
    """Find the positive label of our own classifier, also where that lies within a pipeline or a search."""
    if isinstance(estimator, CostSensitiveClassifier):
        return estimator.positive
    parts = estimator.get_params().values() if isinstance(estimator, BaseEstimator) else []
    return next((positive for positive in map(_stated_positive, parts) if positive is not None), None)


def _warn_of_unpriced_errors(stated: CostMatrix[Any], arrays: CostMatrix[Any], log: Log) -> None:
    for keyword, cost, values in ("fp_cost", stated.fp, arrays.fp), ("fn_cost", stated.fn, arrays.fn):
        if cost is None and values is None:
            log.warn(
                f"savings_scorer has no `{keyword}`, and takes it to be 1. State it if that is meant. An array reaches "
                "a scorer only after sklearn.set_config(enable_metadata_routing=True)."
            )


def _columns(X: Any) -> list[pl.Series]:
    has_names = is_frame(X) and all(isinstance(name, str) for name in X.columns)
    return named_columns(as_table(X), list(X.columns) if has_names else None)
