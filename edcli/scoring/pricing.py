"""What the known prices imply: the chance behind a gain, the spend on acting, and the gain at new prices."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from edcli.costs.forms import Costs
from edcli.costs.matrix import Prices, gain_if_negative, gain_if_positive, take_prices
from edcli.numerics.arrays import Array
from edcli.scoring.decide import decide
from edcli.scoring.scores import Scores


@dataclass(frozen=True, eq=False)
class Repricing:
    """Other prices than a model was fitted at, with the event's chances, which they leave as they are."""

    prices: Prices
    chance: Array
    idle_chance: Array  # Without the action. It is the same, but in an experiment.

    def take(self, mask: Array) -> Repricing:
        return Repricing(take_prices(self.prices, mask), self.chance[mask], self.idle_chance[mask])


def change_in_gain(old: Prices, new: Prices, chance: Array, idle_chance: Array) -> Array:
    """With the events for the chances, it is the change in the realised gain."""
    return priced_gain(new.map_with(old, np.subtract), chance, idle_chance)


def priced_gain(prices: Prices, chance: Array, idle_chance: Array) -> Array:
    """What the known prices add to the gain, given the event's chance with the action and without it."""
    if_negative = gain_if_negative(prices)
    at_one_chance = if_negative + chance * (gain_if_positive(prices) - if_negative)
    return np.asarray(at_one_chance + np.subtract(idle_chance, chance, dtype=float) * (prices.fn - prices.tn))


def change_depends_on_event(old: Costs, new: Costs) -> bool:
    """Not so for gamma, which is paid whatever happens."""
    before, after = old.as_matrix(), new.as_matrix()

    def moves_as_one(first: str, second: str, new_first: str, new_second: str) -> bool:
        return (first, second) == (new_first, new_second) or (first == second and new_first == new_second)

    acting = moves_as_one(before.tp, before.fp, after.tp, after.fp)
    return not (acting and moves_as_one(before.fn, before.tn, after.fn, after.tn))


def between_outcomes(scores: Scores, prices: Prices) -> Scores:
    """For a label whose costs are all known: the expected gain and the probability are then one fact."""
    if_positive, if_negative = gain_if_positive(prices), gain_if_negative(prices)
    possible = scores.expected_gain.clip(np.minimum(if_positive, if_negative), np.maximum(if_positive, if_negative))
    # Only a model of format 1 goes past the limits, and it keeps its decisions.
    expected_gain = np.where(decide(possible) == decide(scores.score), possible, scores.expected_gain)
    chance = scores.probability
    if chance is not None:
        chance = np.where(if_positive == if_negative, chance, _implied_chance(expected_gain, prices))
    return Scores(scores.score, expected_gain, chance)


def chance_behind(scores: Scores, prices: Prices) -> Array:
    """Without a probability, it only means something where the label fixes the gain."""
    return _implied_chance(scores.expected_gain, prices) if scores.probability is None else scores.probability


def expected_spend(prices: Prices, chance: Array) -> Array:
    return np.asarray(prices.fp + chance * (prices.tp - prices.fp))


def _implied_chance(expected_gain: Array, prices: Prices) -> Array:
    """The chance at which the known costs would give this expected gain."""
    if_negative = gain_if_negative(prices)
    difference = gain_if_positive(prices) - if_negative
    return np.asarray(((expected_gain - if_negative) / np.where(difference == 0, np.inf, difference)).clip(0, 1))
