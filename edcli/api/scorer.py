"""Savings, as scikit-learn's `scoring` takes them."""

from typing import Any, ClassVar

import numpy as np
import polars as pl
from sklearn.base import BaseEstimator
from sklearn.utils.metadata_routing import UNUSED
from sklearn.utils.multiclass import unique_labels
from sklearn.utils.validation import check_consistent_length, column_or_1d

from edcli.api.frames import is_frame
from edcli.api.keywords import Keywords
from edcli.api.labelled_rows import (
    as_table,
    check_stated_costs,
    checked_by_scikit_learn,
    costs_are_symmetric,
    labelled_rows,
    named_columns,
    positive_place,
    scikit_learn_call,
    unstated_positive,
)
from edcli.api.options import Expr, FitOptions
from edcli.api.requests import COST_KEYWORDS, cost_flags
from edcli.errors import DataError
from edcli.workflows.savings import savings_of

_ERROR_COUNTS = {"tp_cost": 0, "fp_cost": 1, "fn_cost": 1, "tn_cost": 0}
_NO_COSTS = (
    "savings_scorer was given no costs, so every error counts as 1. Arrays of costs reach it only after "
    "sklearn.set_config(enable_metadata_routing=True)."
)


def savings_scorer(
    *,
    tp_cost: Expr | None = None,
    fp_cost: Expr | None = None,
    fn_cost: Expr | None = None,
    tn_cost: Expr | None = None,
    positive: object = None,
) -> "SavingsScorer":
    """A scorer of any classifier for two labels, for `scoring=`.

    The savings are the share of the cost that its predictions save, against the cheaper of acting on all rows and on
    none. A cost is a number or an expression over X, and by default an error costs 1 and a right decision nothing.
    Arrays of these names come by metadata routing, and `sample_weight` after `.set_score_request(sample_weight=True)`.
    `positive` is the positive label, by default the one that reads as yes.
    """
    with scikit_learn_call():
        check_stated_costs(dict(zip(COST_KEYWORDS, (tp_cost, fp_cost, fn_cost, tn_cost), strict=True)))
    return SavingsScorer(tp_cost, fp_cost, fn_cost, tn_cost, positive)


class SavingsScorer(BaseEstimator):  # type: ignore[misc]
    """It is an estimator only to have `set_score_request`, and the routing behind it."""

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

    def _accept_sample_weight(self) -> bool:
        """scikit-learn asks this of a scorer while routing is off."""
        return True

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
        arrays = dict(zip(COST_KEYWORDS, (tp_cost, fp_cost, fn_cost, tn_cost), strict=True))
        stated = {keyword: cost for keyword in COST_KEYWORDS if (cost := getattr(self, keyword)) is not None}
        predictions = estimator.predict(X)
        with scikit_learn_call() as log:
            if not stated and all(values is None for values in arrays.values()):
                log.warn(_NO_COSTS)
            with checked_by_scikit_learn():
                labels, predicted = column_or_1d(y), column_or_1d(predictions)
                check_consistent_length(labels, predicted)
                classes = unique_labels(labels, predicted, getattr(estimator, "classes_", labels))
            if len(classes) != 2:
                raise DataError(f"Savings need two labels, and y and the classifier have {len(classes):,}.")
            place = positive_place(classes, self.positive)
            positive = classes[1 if place is None else place]
            reads_x = any(isinstance(cost, str) for cost in stated.values())  # If not, X may be of any kind.
            rows = labelled_rows(
                _columns(X) if reads_x else [],
                pl.Series("y", (labels == positive).astype(np.int8)),
                "1",
                _ERROR_COUNTS | stated,
                arrays | {"sample_weight": sample_weight},
            )
            if place is None and not costs_are_symmetric(rows.options):
                log.warn(unstated_positive(classes))
            costs = cost_flags(Keywords(rows.options, FitOptions.__annotations__, "savings_scorer"))
            return savings_of(predicted == positive, rows.data, costs, log)


def _columns(X: Any) -> list[pl.Series]:
    has_names = is_frame(X) and all(isinstance(name, str) for name in X.columns)
    return named_columns(as_table(X), list(X.columns) if has_names else None)
