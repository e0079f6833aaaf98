"""The best mix of cheap and dear actions within a budget. A choice is the copies of each row that get each action.

As in `allotment`, spending gets a price. At that price each row has one best action, and the price rises until those
fit. That solves the linear programme, apart from one row that it would split.
"""

from dataclasses import dataclass

import numpy as np

from edcli.numerics.arrays import Array
from edcli.scoring.allotment import (
    Candidates,
    by_gain_for_each_unit,
    choices_around_budget,
    first_copies,
    highest_above_zero,
    total_spend,
    traded_up,
    with_slack,
)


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
    places = np.flatnonzero((copies > 0) & (extra_spend > 0))
    bought = first_copies(extra_spend[places], float(allowed - total_spend(fitting, rows.spend)))
    moved = copies[places] * (bought / extra_spend[places])
    fitting[:, places] += np.sign(change[:, places]) * (np.floor(moved * (1 + 1e-12)) if rows.are_whole else moved)
    return fitting


def _with_leftovers_spent(rows: Offers, choice: Array, most_copies: float, allowed: np.longdouble) -> Array:
    """What is too little for the next dear action may still buy cheap ones, on rows that have none."""
    left, room = allowed - total_spend(choice, rows.spend), most_copies - choice.sum()
    idle_copies = rows.copies - choice.sum(axis=0)
    is_affordable = (rows.gain > 0) & (rows.spend <= left) & (idle_copies > 1e-9 * rows.copies)
    places = np.flatnonzero(is_affordable.any(axis=0))
    if not len(places) or room <= 0:
        return choice
    with np.errstate(over="ignore"):
        gain_per_unit = np.where(is_affordable, rows.gain / np.maximum(rows.spend, 1e-300), 0)
    action = gain_per_unit[:, places].argmax(axis=0)
    gain, spend = rows.gain[action, places], rows.spend[action, places]
    candidates = Candidates(gain, spend, gain, idle_copies[places], rows.are_whole)
    choice[action, places] += by_gain_for_each_unit(candidates, room, left)
    return choice
