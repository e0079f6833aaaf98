"""The knapsack problem of --budget: the most gain within a budget and a number of actions.

A choice is the number of copies taken of each row, or with several actions, the number that get each action.

One action under a budget alone is chosen greedily, by gain for each unit spent. Otherwise the budget is relaxed with a
Lagrange multiplier, which is a price on spending: the price is found at which the best choice just fits. That solves
the linear programme, apart from one row that it would split.
"""

from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from edcli.arrays import Array, is_constant

# Where copies may be split, a trade is found to one part in so many.
_TRADE_STEPS = 2**40
_FEW_ROWS = 500
_HIGHEST_PRICE = float(np.finfo(np.float64).max)


@dataclass(frozen=True, eq=False)
class Items:
    """The rows to choose among, in order of their best gain from the highest.

    The gain and the spend are for one copy. Their shape is (rows,) for one action, and (actions, rows) for `best_mix`.
    """

    gain: Array  # It is 0 where an action is not worth taking.
    spend: Array  # Never below 0.
    copies: Array  # (rows,), above 0.
    are_whole: bool  # Then no copy is split.


# One action


def within_budget(rows: Items, score: Array, most_copies: float, budget: float) -> Array:
    """Choose the copies that get one action. The greedy method breaks ties by the higher `score`.

    Each of the two methods earns more with more budget, and so does the better of them.
    """
    allowed = _with_slack(budget)
    by_gain = _first_copies(rows.copies, most_copies)
    if _total_spend(by_gain, rows.spend) <= allowed:
        return by_gain
    greedy = _greedy_choice(rows, score, most_copies, allowed)
    if most_copies >= rows.copies.sum():
        return greedy
    return max(greedy, _lagrangian_choice(rows, most_copies, allowed), key=lambda choice: choice @ rows.gain)


def _greedy_choice(rows: Items, score: Array, most_copies: float, allowed: np.longdouble) -> Array:
    """Take copies in order of gain for each unit spent, and then of `score`, passing over those that no longer fit."""
    with np.errstate(over="ignore"):
        gain_per_unit = np.where(rows.spend > 0, rows.gain / np.maximum(rows.spend, 1e-300), np.inf)
    order = waiting = np.lexsort((-score, -gain_per_unit))
    choice, left = np.zeros(len(order)), allowed
    while len(waiting):
        spent = np.cumsum(rows.spend[waiting] * rows.copies[waiting], dtype=np.longdouble)
        fitting = int(spent.searchsorted(left, "right"))
        choice[waiting[:fitting]] = rows.copies[waiting[:fitting]]
        if fitting == len(waiting):
            break
        last, waiting = waiting[fitting], waiting[fitting + 1 :]
        left -= spent[fitting - 1] if fitting else 0
        if not rows.are_whole:
            choice[last] = as_far_as_fit(rows.copies[last], np.asarray(left / rows.spend[last], np.float64))
            break
        choice[last] = left // rows.spend[last]
        left -= choice[last] * rows.spend[last]
        waiting = waiting[rows.spend[waiting] <= left]
    if choice.sum() > most_copies:
        choice[order] = _first_copies(choice[order], most_copies)
    return choice


def _lagrangian_choice(rows: Items, most_copies: float, allowed: np.longdouble) -> Array:
    """Choose where both limits bind, by charging just enough for each unit spent that the best rows fit."""

    def best_at(price: float) -> Array:
        return _highest_above_zero(rows.gain - price * rows.spend, rows.copies, most_copies)

    fitting, overspending = _choices_around_budget(best_at, rows, allowed)
    return _traded_up(fitting, overspending, rows.spend, allowed, rows.are_whole)


# Several actions


def best_mix(rows: Items, most_copies: float, budget: float) -> Array:
    """Choose among several actions, cheap and costly. The choice has shape (actions, rows)."""
    allowed, actions = _with_slack(budget), np.arange(len(rows.gain))[:, None]
    has_room_for_all = most_copies >= rows.copies.sum()

    def best_at(price: float) -> Array:
        net_gain = rows.gain - price * rows.spend
        best = net_gain.max(axis=0)
        copies = rows.copies * (best > 0) if has_room_for_all else _highest_above_zero(best, rows.copies, most_copies)
        return np.asarray(copies * (actions == net_gain.argmax(axis=0)))

    fitting, overspending = _choices_around_budget(best_at, rows, allowed)
    upgraded = _with_upgrades(fitting, overspending)
    if _total_spend(upgraded, rows.spend) > allowed:
        choice = _upgraded_in_part(rows, fitting, upgraded, allowed)
    else:
        flat = _traded_up(upgraded.ravel(), overspending.ravel(), rows.spend.ravel(), allowed, rows.are_whole)
        choice = flat.reshape(fitting.shape)
    return _with_leftovers_spent(rows, choice, most_copies, allowed)


def _with_upgrades(fitting: Array, overspending: Array) -> Array:
    """Return the fitting choice, with the other's action on the copies that both act on."""
    in_both = np.minimum(fitting.sum(axis=0), overspending.sum(axis=0))
    return np.asarray(fitting + in_both * ((overspending > 0).astype(int) - (fitting > 0)))


def _upgraded_in_part(rows: Items, fitting: Array, upgraded: Array, allowed: np.longdouble) -> Array:
    """Buy upgrades while the money lasts. They tie at one price, so they are bought in order."""
    change = upgraded - fitting
    copies, extra_spend = change.max(axis=0), (change * rows.spend).sum(axis=0)
    indices = np.flatnonzero((copies > 0) & (extra_spend > 0))
    bought = _first_copies(extra_spend[indices], float(allowed - _total_spend(fitting, rows.spend)))
    moved = copies[indices] * (bought / extra_spend[indices])
    fitting[:, indices] += np.sign(change[:, indices]) * (np.floor(moved * (1 + 1e-12)) if rows.are_whole else moved)
    return fitting


def _with_leftovers_spent(rows: Items, choice: Array, most_copies: float, allowed: np.longdouble) -> Array:
    """Spend what is too little for the next costly action on cheap ones, for rows that have none."""
    left, room = allowed - _total_spend(choice, rows.spend), most_copies - choice.sum()
    idle_copies = rows.copies - choice.sum(axis=0)
    is_affordable = (rows.gain > 0) & (rows.spend <= left) & (idle_copies > 1e-9 * rows.copies)
    indices = np.flatnonzero(is_affordable.any(axis=0))
    if not len(indices) or room <= 0:
        return choice
    with np.errstate(over="ignore"):
        gain_per_unit = np.where(is_affordable, rows.gain / np.maximum(rows.spend, 1e-300), 0)
    action = gain_per_unit[:, indices].argmax(axis=0)
    gain, spend = rows.gain[action, indices], rows.spend[action, indices]
    idle_rows = Items(gain, spend, idle_copies[indices], rows.are_whole)
    choice[action, indices] += _greedy_choice(idle_rows, gain, room, left)
    return choice


# Steps that both share


def _choices_around_budget(
    best_at: Callable[[float], Array], rows: Items, allowed: np.longdouble
) -> tuple[Array, Array]:
    """Find two choices that are both best at one price on spending: one that fits, and one that overspends.

    Each step tries the price at which the two so far are worth the same. If no third does better there, that is it.
    """
    with np.errstate(over="ignore"):
        fitting, overspending = best_at(_HIGHEST_PRICE), best_at(0.0)
        low, high = _total_spend(fitting, rows.spend), _total_spend(overspending, rows.spend)
        while high > allowed:
            between = best_at(float(min(np.vdot(overspending - fitting, rows.gain) / (high - low), _HIGHEST_PRICE)))
            if not low < (spend := _total_spend(between, rows.spend)) < high:
                return fitting, overspending
            if spend <= allowed:
                fitting, low = between, spend
            else:
                overspending, high = between, spend
    return overspending, overspending.copy()


def _traded_up(fitting: Array, overspending: Array, spend: Array, allowed: np.longdouble, are_whole: bool) -> Array:
    """Trade cheap copies for costly ones while the money lasts. Those in which the choices differ tie at one price."""
    differing = np.flatnonzero(overspending != fitting)
    change, differing_spend = (overspending - fitting)[differing], spend[differing]
    costly, cheap = np.maximum(change, 0), np.maximum(-change, 0)
    left = float(allowed - _total_spend(fitting, spend))
    is_one_trade = are_whole and costly.sum() == 1 and cheap.sum() <= 1
    if is_one_trade and change @ differing_spend > left:  # The usual case, which needs no search.
        return fitting
    steps = int(costly.sum()) if are_whole else _TRADE_STEPS

    def change_after(step: int) -> Array:
        traded = step if are_whole else costly.sum() * step / steps
        return np.asarray(_first_copies(costly, traded) - _first_copies(cheap[::-1], traded)[::-1])

    affordable = bisect_right(range(1, steps + 1), left, key=lambda step: float(change_after(step) @ differing_spend))
    fitting[differing] += change_after(affordable)
    return fitting


def _highest_above_zero(values: Array, copies: Array, most_copies: float) -> Array:
    """Take up to `most_copies` of the rows with the highest values above 0. Ties go to the earlier row."""
    if len(values) <= _FEW_ROWS and is_constant(copies) and copies[0] == 1:  # As in each of many small parts.
        choice, best = np.zeros(len(values)), (-values).argsort(kind="stable")[: int(min(most_copies, len(values)))]
        choice[best] = values[best] > 0
        return choice
    # The chosen copies come from at most so many rows, and sorting all of them would be slow.
    count = int(min(len(values), most_copies / copies.min() + 1))
    cut = np.partition(values, -count)[-count]
    indices = np.flatnonzero(values >= cut if cut > 0 else values > 0)
    indices = indices[np.argsort(-values[indices], kind="stable")]
    choice = np.zeros(len(values))
    choice[indices] = _first_copies(copies[indices], most_copies)
    return choice


def _first_copies(copies: Array, most: float) -> Array:
    """Take copies in the order of the rows, up to `most` in all."""
    return as_far_as_fit(copies, most - (copies.cumsum() - copies))


def as_far_as_fit(copies: Array, room: Array) -> Array:
    """Return as many of each row's copies as there is room for. What rounding leaves over counts as no room."""
    return np.where(room < 1e-9 * copies, 0.0, np.where(room > (1 - 1e-9) * copies, copies, room))


def _total_spend(choice: Array, spend: Array) -> np.longdouble:
    return np.longdouble(np.add.reduce(choice * spend, None, np.longdouble))


def _with_slack(budget: float) -> np.longdouble:
    """Allow for rounding. Ten mailings at 0.32 must fit in 3.20, though their binary sum is slightly more."""
    return np.longdouble(budget) * (1 + 1e-13)
