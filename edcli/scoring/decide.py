"""The one rule by which scores become decisions. Every command, and every choice in training, goes through it."""

from dataclasses import dataclass

import numpy as np

from edcli.numerics.arrays import Array
from edcli.scoring.allotment import within_budget
from edcli.scoring.limits import Limits


@dataclass(frozen=True, eq=False)
class Rationing:
    """Limits on acting, with what they need to know of every row. The arrays have shape (rows,)."""

    limits: Limits
    expected_gain: Array
    spend: Array  # The expected cost of acting. It may be empty if there is no budget.


def decide(score: Array, rationing: Rationing | None = None) -> Array:
    """Which rows are acted on, as a mask: those with a score above 0, as far as the limits allow."""
    is_worthwhile = score > 0
    if rationing is None:
        return is_worthwhile
    acted = np.zeros(len(score), bool)
    acted[_within_limits(np.flatnonzero(is_worthwhile), score, rationing)] = True
    return acted


def _within_limits(wanted: Array, score: Array, rationing: Rationing) -> Array:
    """Ties go to the higher score, then to the earlier row."""
    best_first = wanted[np.lexsort((-score[wanted], -rationing.expected_gain[wanted]))]
    most_rows, budget = rationing.limits.most_rows(len(score)), rationing.limits.budget
    if budget is None:
        return np.asarray(best_first[:most_rows])
    gain, spend = rationing.expected_gain[best_first], np.maximum(rationing.spend[best_first], 0)
    return np.asarray(best_first[within_budget(gain, spend, score[best_first], most_rows, budget)])
