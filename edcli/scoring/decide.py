"""The one rule by which scores become decisions. Every command, and every choice in training, goes through it."""

from dataclasses import dataclass

import numpy as np

from edcli.numerics.arrays import Array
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
    """Best rows first. Ties go to the higher score, then to the earlier row."""
    limits = rationing.limits
    merit = rationing.expected_gain[wanted]
    if limits.budget is not None:
        spend = rationing.spend[wanted]
        with np.errstate(over="ignore"):
            merit = np.where(spend > 0, merit / np.maximum(spend, 1e-300), np.inf)
    best_first = wanted[np.lexsort((-score[wanted], -merit))]
    if limits.budget is not None:
        best_first = best_first[_affordable(np.maximum(rationing.spend[best_first], 0), limits.budget)]
    return np.asarray(best_first[: limits.most_rows(len(score))])


def _affordable(spend: Array, budget: float) -> Array:
    """Take rows in order, passing over those that no longer fit. The result is a mask."""
    taken = np.zeros(len(spend), bool)
    # Ten mailings at 0.32 must fit in 3.20, though their binary sum is a hair more.
    left = np.longdouble(budget) * (1 + 1e-13)
    waiting = np.arange(len(spend))
    while len(waiting := waiting[spend[waiting] <= left]):
        spent = np.cumsum(spend[waiting], dtype=np.longdouble)
        fitting = int(spent.searchsorted(left, "right"))
        taken[waiting[:fitting]] = True
        left -= spent[fitting - 1]
        waiting = waiting[fitting:]
    return taken
