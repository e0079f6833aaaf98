"""The best rows within a number of actions and a budget.

The arrays have shape (rows,), in order of expected gain from the highest. A choice is an array of places in them.
"""

import numpy as np

from edcli.numerics.arrays import Array


def within_budget(gain: Array, spend: Array, score: Array, most_rows: int, budget: float) -> Array:
    """No spend is below 0. Each way of choosing earns more with more budget, and so does the better of them."""
    # Ten mailings at 0.32 must fit in 3.20, though their binary sum is a hair more.
    allowed = np.longdouble(budget) * (1 + 1e-13)
    richest = np.arange(min(most_rows, len(gain)))
    if _total(spend[richest]) <= allowed:
        return richest
    thriftiest = _by_gain_for_each_unit(gain, spend, score, allowed)[:most_rows]
    if most_rows >= len(gain):
        return thriftiest
    return max(thriftiest, _by_price_on_spend(gain, spend, most_rows, allowed), key=lambda rows: gain[rows].sum())


def _total(spend: Array) -> np.longdouble:
    return np.longdouble(spend.sum(dtype=np.longdouble))


def _by_gain_for_each_unit(gain: Array, spend: Array, score: Array, allowed: np.longdouble) -> Array:
    """Take rows in that order, passing over those that no longer fit."""
    with np.errstate(over="ignore"):
        gain_per_unit = np.where(spend > 0, gain / np.maximum(spend, 1e-300), np.inf)
    waiting, left, taken = np.lexsort((-score, -gain_per_unit)), allowed, [np.empty(0, np.intp)]
    while len(waiting := waiting[spend[waiting] <= left]):
        spent = np.cumsum(spend[waiting], dtype=np.longdouble)
        fitting = int(spent.searchsorted(left, "right"))
        taken.append(waiting[:fitting])
        left -= spent[fitting - 1]
        waiting = waiting[fitting:]
    return np.concatenate(taken)


def _by_price_on_spend(gain: Array, spend: Array, most_rows: int, allowed: np.longdouble) -> Array:
    """Where both limits bind. Charge for each unit spent, just enough for the best rows at that price to fit."""

    def best_at(price_bits: int) -> Array:
        with np.errstate(over="ignore"):
            return _highest_above_zero(gain - np.int64(price_bits).view(np.float64) * spend, most_rows)

    # Floats are in the order of their bits, so halving those ends at two neighbouring prices, on any scale.
    too_low, enough = 0, int(np.finfo(np.float64).max.view(np.int64))
    while enough - too_low > 1:
        middle = (too_low + enough) // 2
        too_low, enough = (too_low, middle) if _total(spend[best_at(middle)]) <= allowed else (middle, enough)
    fitting, overspending = best_at(enough), best_at(too_low)

    # The rows in which the two differ tie at that price. Trade cheap ones for dear ones while the money lasts.
    dear, cheap = np.flatnonzero(overspending & ~fitting), np.flatnonzero(fitting & ~overspending)[::-1]
    refunds = np.concatenate([spend[cheap], np.zeros(len(dear))])[: len(dear)]
    is_affordable = _total(spend[fitting]) + np.cumsum(spend[dear] - refunds, dtype=np.longdouble) <= allowed
    trades = int(np.logical_and.accumulate(is_affordable).sum())
    fitting[dear[:trades]], fitting[cheap[:trades]] = True, False
    return np.flatnonzero(fitting)


def _highest_above_zero(values: Array, count: int) -> Array:
    """The mask of at most so many. Ties go to the earlier."""
    cut = max(np.partition(values, -count)[-count], 0)
    chosen = values > cut
    if cut > 0:
        chosen[np.flatnonzero(values == cut)[: count - int(chosen.sum())]] = True
    return np.asarray(chosen)
