"""What a scorer gives for some rows, and what follows from it.

That is the scores and the decisions that they lead to, the scores' split into contributions, and what the known prices
imply: the probability behind a gain, and the gain at other prices.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from edcli import sql
from edcli.arrays import Array, by_action, constant_rows
from edcli.batches import Batch
from edcli.costs.spec import NO_ACTION, CostMatrix, Costs, Prices, gain_if_negative, gain_if_positive, no_prices
from edcli.sql import Query, Sql


@dataclass(frozen=True, eq=False)
class Scores:
    """One action's scores. The arrays have shape (rows,)."""

    score: Array
    expected_gain: Array  # In money. Its sign never contradicts the score's.
    probability: Array | None = None
    idle_probability: Array | None = None  # The event's probability without the action, where that changes it.

    @staticmethod
    def in_money(
        expected_gain: Array, probability: Array | None = None, idle_probability: Array | None = None
    ) -> Scores:
        """Make the scores of a method whose score is the expected gain itself."""
        return Scores(expected_gain, expected_gain, probability, idle_probability)


class SqlScores(NamedTuple):
    """One action's scores in SQL."""

    score: Sql
    expected_gain: Sql
    probability: Sql | None = None

    @staticmethod
    def in_money(query: Query, expected_gain: Sql, probability: Sql | None = None) -> SqlScores:
        gain = query.named(expected_gain)
        return SqlScores(gain, gain, probability)


class SqlPrices(NamedTuple):
    """One action's known prices in SQL, and what they make acting gain with the event and without it."""

    cells: CostMatrix[Sql]
    if_positive: Sql
    if_negative: Sql


# From scores to decisions.


def decide(score: Array) -> Array:
    """Return the mask of the rows that are worth acting on, before any limits (`edcli.policy.limits`).

    This is the one rule by which scores become decisions. Every command, and every choice in training, goes through it.
    """
    return score > 0


@dataclass(frozen=True, eq=False)
class Choice(Batch):
    """The scores of each action against not acting. The arrays have shape (actions, rows)."""

    score: Array
    expected_gain: Array

    @staticmethod
    def among(scores: Sequence[Scores]) -> Choice:
        return Choice(by_action([each.score for each in scores]), by_action([each.expected_gain for each in scores]))

    @cached_property
    def best(self) -> Array:
        """Each row's action with the highest gain, and the first in a tie. It is worth taking if any action is."""
        actions, rows = self.score.shape
        return constant_rows(0, rows) if actions == 1 else np.asarray(self.expected_gain.argmax(axis=0))

    @property
    def of_best(self) -> Scores:
        """The scores of each row's best action."""
        return Scores(of_action(self.score, self.best), of_action(self.expected_gain, self.best))

    @property
    def decisions(self) -> Array:
        """The mask of the actions that are taken, at most one for each row."""
        if len(self.score) == 1:
            return decide(self.score)
        return np.asarray(decide(self.score) & (np.arange(len(self.score))[:, None] == self.best))


def of_action(values: Array, action: Array) -> Array:
    """Pick each row's value for the action that it is given, from shape (actions, rows) to (rows,)."""
    return np.asarray(values[0] if len(values) == 1 else np.take_along_axis(values, action[None], axis=0)[0])


def action_taken(shares: Array) -> Array:
    """Return the action that takes the largest share of each row, or NO_ACTION. `shares` has shape (actions, rows)."""
    if len(shares) == 1:
        return np.where(shares[0] > 0, 0, NO_ACTION)
    return np.where(shares.any(axis=0), shares.argmax(axis=0), NO_ACTION)


# The parts of a score.


@dataclass(frozen=True, eq=False)
class Contributions:
    """Scores as a base plus a contribution from each feature and each known price. Arithmetic keeps them adding up."""

    base: float  # The score of a typical row.
    by_feature: Array  # (features, rows)
    by_price: CostMatrix[Array] | None = None  # (rows,) for each cell. None where no price plays a part.

    def prices_or_zero(self) -> CostMatrix[Array]:
        return self.by_price or no_prices(self.by_feature.shape[1])

    def total(self) -> Array:
        """Add up each row's contributions, which gives its score less the base."""
        return np.asarray(sum(self.by_price or (), self.by_feature.sum(axis=0)))

    def scaled(self, factor: float | Array, base: float) -> Contributions:
        """Multiply every contribution by a factor, which may differ from row to row, and set a new base."""
        by_price = self.by_price and self.by_price.map(lambda values: values * factor)
        return Contributions(base, self.by_feature * factor, by_price)

    def __add__(self, other: Contributions) -> Contributions:
        by_price = None
        if self.by_price or other.by_price:
            by_price = self.prices_or_zero().map_with(other.prices_or_zero(), np.add)
        return Contributions(self.base + other.base, self.by_feature + other.by_feature, by_price)

    def __sub__(self, other: Contributions) -> Contributions:
        return self + other.scaled(-1.0, -other.base)

    def __rsub__(self, number: float) -> Contributions:
        return self.scaled(-1.0, number - self.base)

    def __mul__(self, other: Contributions) -> Contributions:
        """Split a product. Its change is each factor's change times the other's midpoint, which is exact."""
        midpoint, other_midpoint = self.base + self.total() / 2, other.base + other.total() / 2
        return self.scaled(other_midpoint, self.base * other.base) + other.scaled(midpoint, 0.0)

    def through(self, link: Callable[[Array], Array]) -> Contributions:
        """Return the contributions to link(score). A row's are all scaled alike, so that they still add up."""
        linked_base = float(link(np.array([self.base]))[0])
        move = self.total()
        move = np.where(np.abs(move) < 1e-9, 1e-9, move)
        return self.scaled((link(self.base + move) - linked_base) / move, linked_base)

    def shrunk_toward(self, score: Array, base: float) -> Contributions:
        """Set a new base, and come as near to adding up to `score` as can be without growing or changing sign."""
        total = self.total()
        factor = np.divide(score - base, total, out=np.ones(len(total)), where=total != 0)
        return self.scaled(factor.clip(0, 1), base)


# What the known prices imply.


@dataclass(frozen=True, eq=False)
class Repricing(Batch):
    """Prices other than those that a model was fitted at, with the event's probabilities, which they do not change."""

    prices: Prices
    probability: Array
    idle_probability: Array  # Without the action. It differs from `probability` only in an experiment.


def priced_gain(prices: Prices, probability: Array, idle_probability: Array) -> Array:
    """Work out what the known prices add to the gain, given the event's probability with the action and without it."""
    if_negative = gain_if_negative(prices)
    at_one_probability = if_negative + probability * (gain_if_positive(prices) - if_negative)
    events_prevented = np.subtract(idle_probability, probability, dtype=float)
    return np.asarray(at_one_probability + events_prevented * (prices.fn - prices.tn))


def change_in_gain(old: Prices, new: Prices, probability: Array, idle_probability: Array) -> Array:
    """Work out what new prices add to the expected gain or, with events for probabilities, to the realised gain."""
    return priced_gain(new.map_with(old, np.subtract), probability, idle_probability)


def change_depends_on_event(old: Costs, new: Costs) -> bool:
    """Tell whether new costs change a row's gain by an amount that depends on the event. A new gamma does not."""
    before, after = old.as_matrix(), new.as_matrix()

    def moves_as_one(first: str, second: str, new_first: str, new_second: str) -> bool:
        return (first, second) == (new_first, new_second) or (first == second and new_first == new_second)

    acting = moves_as_one(before.tp, before.fp, after.tp, after.fp)
    return not (acting and moves_as_one(before.fn, before.tn, after.fn, after.tn))


def between_outcomes(scores: Scores, prices: Prices) -> Scores:
    """Hold each expected gain between the gains of the row's two outcomes, and make the probability agree with it.

    This is for a label whose costs are all known, where the expected gain and the probability are one fact.
    """
    if_positive, if_negative = gain_if_positive(prices), gain_if_negative(prices)
    possible = scores.expected_gain.clip(np.minimum(if_positive, if_negative), np.maximum(if_positive, if_negative))
    # Holding a gain to what is possible never changes a decision.
    expected_gain = np.where(decide(possible) == decide(scores.score), possible, scores.expected_gain)
    probability = scores.probability
    if probability is not None:
        probability = np.where(if_positive == if_negative, probability, _implied_probability(expected_gain, prices))
    return Scores(scores.score, expected_gain, probability)


def between_outcomes_sql(query: Query, scores: SqlScores, prices: SqlPrices) -> SqlScores:
    """Write what `between_outcomes` does as SQL."""
    outcomes = prices.if_positive, prices.if_negative
    possible = query.named(sql.clipped(scores.expected_gain, sql.least(*outcomes), sql.greatest(*outcomes)))
    gain = query.named(sql.where((possible > 0).equals(scores.score > 0), possible, scores.expected_gain))
    if scores.probability is None:
        return SqlScores(scores.score, gain)
    difference = prices.if_positive - prices.if_negative
    implied = sql.clipped((gain - prices.if_negative) / sql.call("NULLIF", difference, 0), 0, 1)
    return SqlScores(scores.score, gain, query.named(sql.where(difference.equals(0), scores.probability, implied)))


def probability_behind(scores: Scores, prices: Prices) -> Array:
    """Return the scores' probability, or else the implied one, which has a meaning only if the label fixes the gain."""
    return _implied_probability(scores.expected_gain, prices) if scores.probability is None else scores.probability


def _implied_probability(expected_gain: Array, prices: Prices) -> Array:
    """Find the probability at which the known prices would give this expected gain."""
    if_negative = gain_if_negative(prices)
    difference = gain_if_positive(prices) - if_negative
    return np.asarray(((expected_gain - if_negative) / np.where(difference == 0, np.inf, difference)).clip(0, 1))
