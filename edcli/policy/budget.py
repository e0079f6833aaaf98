"""The best rows within a number of actions and a budget. A choice is the number of copies taken of each row."""

from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from edcli.arrays import Array

# Where copies may be split, a trade is found to one part in so many.
_TRADE_STEPS = 2**40


@dataclass(frozen=True, eq=False)
class Candidates:
    """The arrays have shape (rows,), in order of expected gain from the highest. Gain and spend are for one copy."""

    gain: Array
    spend: Array  # Never below 0.
    score: Array
    copies: Array  # Above 0.
    are_whole: bool


def as_far_as_fit(copies: Array, room: Array) -> Array:
    """So many of each row's copies as there is room for. What rounding leaves over is no room."""
    return np.where(room < 1e-9 * copies, 0.0, np.where(room > (1 - 1e-9) * copies, copies, room))


def first_copies(copies: Array, most: float) -> Array:
    return as_far_as_fit(copies, most - (np.cumsum(copies) - copies))


def with_slack(budget: float) -> np.longdouble:
    """Ten mailings at 0.32 must fit in 3.20, though their binary sum is a hair more."""
    return np.longdouble(budget) * (1 + 1e-13)


def within_budget(rows: Candidates, most_copies: float, budget: float) -> Array:
    """Each way of choosing earns more with more budget, and so does the better of them."""
    allowed = with_slack(budget)
    richest = first_copies(rows.copies, most_copies)
    if total_spend(richest, rows.spend) <= allowed:
        return richest
    thriftiest = by_gain_for_each_unit(rows, most_copies, allowed)
    if most_copies >= rows.copies.sum():
        return thriftiest
    return max(thriftiest, _by_price_on_spend(rows, most_copies, allowed), key=lambda choice: choice @ rows.gain)


def by_gain_for_each_unit(rows: Candidates, most_copies: float, allowed: np.longdouble) -> Array:
    """Take copies in that order, passing over those that no longer fit."""
    with np.errstate(over="ignore"):
        gain_per_unit = np.where(rows.spend > 0, rows.gain / np.maximum(rows.spend, 1e-300), np.inf)
    in_order = waiting = np.lexsort((-rows.score, -gain_per_unit))
    choice, left = np.zeros(len(in_order)), allowed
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
    choice[in_order] = first_copies(choice[in_order], most_copies)
    return choice


def _by_price_on_spend(rows: Candidates, most_copies: float, allowed: np.longdouble) -> Array:
    """Where both limits bind. Charge for each unit spent, just enough for the best rows at that price to fit."""

    def best_at(price: float) -> Array:
        return highest_above_zero(rows.gain - price * rows.spend, rows.copies, most_copies)

    fitting, overspending = choices_around_budget(best_at, rows.spend, allowed)
    return traded_up(fitting, overspending, rows.spend, allowed, rows.are_whole)


def total_spend(choice: Array, spend: Array) -> np.longdouble:
    return np.longdouble((choice * spend).sum(dtype=np.longdouble))


def choices_around_budget(
    best_at: Callable[[float], Array], spend: Array, allowed: np.longdouble
) -> tuple[Array, Array]:
    """The best choices at two neighbouring prices on spending: one that fits, and one that overspends."""

    def at_bits(price_bits: int) -> Array:
        with np.errstate(over="ignore"):
            return best_at(float(np.int64(price_bits).view(np.float64)))

    # Floats are in the order of their bits, so halving those ends at two neighbouring prices, on any scale.
    too_low, enough = 0, int(np.finfo(np.float64).max.view(np.int64))
    while enough - too_low > 1:
        middle = (too_low + enough) // 2
        too_low, enough = (too_low, middle) if total_spend(at_bits(middle), spend) <= allowed else (middle, enough)
    return at_bits(enough), at_bits(too_low)


def traded_up(fitting: Array, overspending: Array, spend: Array, allowed: np.longdouble, are_whole: bool) -> Array:
    """The copies in which the two choices differ tie at one price. Trade cheap ones for dear while the money lasts."""
    differing = np.flatnonzero(overspending != fitting)
    change, differing_spend = (overspending - fitting)[differing], spend[differing]
    dear, cheap = np.maximum(change, 0), np.maximum(-change, 0)
    steps = int(dear.sum()) if are_whole else _TRADE_STEPS

    def change_after(step: int) -> Array:
        traded = step if are_whole else dear.sum() * step / steps
        return np.asarray(first_copies(dear, traded) - first_copies(cheap[::-1], traded)[::-1])

    left = float(allowed - total_spend(fitting, spend))
    affordable = bisect_right(range(1, steps + 1), left, key=lambda step: float(change_after(step) @ differing_spend))
    fitting[differing] += change_after(affordable)
    return fitting


def highest_above_zero(values: Array, copies: Array, most_copies: float) -> Array:
    """Ties go to the earlier."""
    # However the copies lie, the chosen are among so many rows. Sorting all would be slow.
    count = int(min(len(values), most_copies / copies.min() + 1))
    cut = np.partition(values, -count)[-count]
    indices = np.flatnonzero(values >= cut if cut > 0 else values > 0)
    indices = indices[np.argsort(-values[indices], kind="stable")]
    choice = np.zeros(len(values))
    choice[indices] = first_copies(copies[indices], most_copies)
    return choice


# The best mix of cheap and dear actions within a budget. A choice is the copies of each row that get each action.
#
# As in `allotment`, spending gets a price. At that price each row has one best action, and the price rises until those
# fit. That solves the linear programme, apart from one row that it would split.


@dataclass(frozen=True, eq=False)
class Offers:
    """The rows are in order of their best gain, from the highest. Gain and spend are for one copy."""

    gain: Array  # (actions, rows). It is 0 where an action is not worth taking.
    spend: Array  # (actions, rows), never below 0.
    copies: Array  # (rows,), above 0.
    are_whole: bool


def best_mix(rows: Offers, most_copies: float, budget: float) -> Array:
    """Shape (actions, rows)."""
    allowed, actions = with_slack(budget), np.arange(len(rows.gain))[:, None]
    has_room_for_all = most_copies >= rows.copies.sum()

    def best_at(price: float) -> Array:
        net_gain = rows.gain - price * rows.spend
        best = net_gain.max(axis=0)
        copies = rows.copies * (best > 0) if has_room_for_all else highest_above_zero(best, rows.copies, most_copies)
        return np.asarray(copies * (actions == net_gain.argmax(axis=0)))

    fitting, overspending = choices_around_budget(best_at, rows.spend, allowed)
    upgraded = _with_upgrades(fitting, overspending)
    if total_spend(upgraded, rows.spend) > allowed:
        choice = _upgraded_in_part(rows, fitting, upgraded, allowed)
    else:
        flat = traded_up(upgraded.ravel(), overspending.ravel(), rows.spend.ravel(), allowed, rows.are_whole)
        choice = flat.reshape(fitting.shape)
    return _with_leftovers_spent(rows, choice, most_copies, allowed)


def _with_upgrades(fitting: Array, overspending: Array) -> Array:
    """The fitting choice, with the other's action on the copies that both act on."""
    in_both = np.minimum(fitting.sum(axis=0), overspending.sum(axis=0))
    return np.asarray(fitting + in_both * ((overspending > 0).astype(int) - (fitting > 0)))


def _upgraded_in_part(rows: Offers, fitting: Array, upgraded: Array, allowed: np.longdouble) -> Array:
    """The upgrades tie at one price, so they are bought in order."""
    change = upgraded - fitting
    copies, extra_spend = change.max(axis=0), (change * rows.spend).sum(axis=0)
    indices = np.flatnonzero((copies > 0) & (extra_spend > 0))
    bought = first_copies(extra_spend[indices], float(allowed - total_spend(fitting, rows.spend)))
    moved = copies[indices] * (bought / extra_spend[indices])
    fitting[:, indices] += np.sign(change[:, indices]) * (np.floor(moved * (1 + 1e-12)) if rows.are_whole else moved)
    return fitting


def _with_leftovers_spent(rows: Offers, choice: Array, most_copies: float, allowed: np.longdouble) -> Array:
    """What is too little for the next dear action may still buy cheap ones, on rows that have none."""
    left, room = allowed - total_spend(choice, rows.spend), most_copies - choice.sum()
    idle_copies = rows.copies - choice.sum(axis=0)
    is_affordable = (rows.gain > 0) & (rows.spend <= left) & (idle_copies > 1e-9 * rows.copies)
    indices = np.flatnonzero(is_affordable.any(axis=0))
    if not len(indices) or room <= 0:
        return choice
    with np.errstate(over="ignore"):
        gain_per_unit = np.where(is_affordable, rows.gain / np.maximum(rows.spend, 1e-300), 0)
    action = gain_per_unit[:, indices].argmax(axis=0)
    gain, spend = rows.gain[action, indices], rows.spend[action, indices]
    candidates = Candidates(gain, spend, gain, idle_copies[indices], rows.are_whole)
    choice[action, indices] += by_gain_for_each_unit(candidates, room, left)
    return choice
