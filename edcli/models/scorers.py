"""Functions in money, and scoring a function once for all the actions that share it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeVar

import numpy as np

from edcli.arrays import Array, logistic
from edcli.costs.spec import (
    CELL_NAMES,
    Arithmetic,
    CostMatrix,
    Money,
    Prices,
    constant_prices,
    gain_if_negative,
    gain_if_positive,
    no_prices,
)
from edcli.data.examples import Batch
from edcli.models.base import Function
from edcli.models.scores import Contributions, Scores, decide


def score_of(function: Function, batch: Batch) -> Array:
    if function not in batch.known_scores:
        batch.known_scores[function] = function.score(batch.matrix)
    return batch.known_scores[function]


@dataclass(frozen=True, eq=False)
class Amount:
    """A function in its own units, such as money: centre + scale × function, kept from `low` to `high`."""

    function: Function
    centre: float
    scale: float
    low: float
    high: float

    def score(self, batch: Batch) -> Array:
        return self._in_units(score_of(self.function, batch))

    def contributions(self, batch: Batch) -> Contributions:
        return self.function.contributions(batch.matrix).through(self._in_units)

    def _in_units(self, standardised: Array) -> Array:
        return np.asarray((self.centre + self.scale * standardised).clip(self.low, self.high))


# From a surrogate's score to money.


# That of a row which is acted on.
LEAST_GAIN = 1e-300


@dataclass(frozen=True, eq=False)
class GainMap:
    """An increasing broken line through the origin. The arrays are its corners."""

    scores: Array
    gains: Array

    def __call__(self, score: Array) -> Array:
        return with_sign_of(score, np.interp(score, self.scores, self.gains))


def with_sign_of(score: Array, gain: Array) -> Array:
    """Rounding must not let a gain's sign contradict the decision."""
    return np.where(decide(score), np.maximum(gain, LEAST_GAIN), np.minimum(gain, 0))


UNCALIBRATED = GainMap(np.array([-1.0, 1.0]), np.array([-1.0, 1.0]))


# What a row's gain can be, given its known prices.


class AmountRange(NamedTuple):
    """The part of the gain that the known prices leave out, as training saw it."""

    low: float
    mean: float
    high: float


class GainLimits(NamedTuple):
    """The arrays have shape (rows,)."""

    low: Array
    high: Array

    @property
    def are_one_sided(self) -> Array:
        """The mask of the rows whose prices settle the decision, whatever happens."""
        return np.asarray((self.low >= 0) | (self.high <= 0))


@dataclass(frozen=True)
class PossibleGains:
    if_positive: AmountRange
    if_negative: AmountRange
    one_sided_chance: float  # The share of events among the rows whose prices settle the decision.

    @property
    def has_two_outcomes(self) -> bool:
        """Whether the event alone fixes the gain."""
        return all(amount.low == amount.high for amount in (self.if_positive, self.if_negative))

    def limits(self, prices: Prices) -> GainLimits:
        priced_positive, priced_negative = gain_if_positive(prices), gain_if_negative(prices)
        return GainLimits(
            np.minimum(priced_positive + self.if_positive.low, priced_negative + self.if_negative.low),
            np.maximum(priced_positive + self.if_positive.high, priced_negative + self.if_negative.high),
        )

    def one_sided_gain(self, prices: CostMatrix[Money]) -> Money:
        """What to expect of a row whose prices settle the decision. A surrogate's score says nothing of such a row."""
        if_positive = gain_if_positive(prices) + self.if_positive.mean
        if_negative = gain_if_negative(prices) + self.if_negative.mean
        gain: Money = self.one_sided_chance * if_positive + (1 - self.one_sided_chance) * if_negative
        return gain


# A row's expected stake. A surrogate's score tells the gain for each unit of it.


@dataclass(frozen=True)
class KnownStakes:
    """The row has two outcomes, and the prices give the stake of each."""

    def expected(self, gain_per_stake: Array, prices: Prices, limits: GainLimits) -> Array:
        gaining_share = (1 + gain_per_stake) / 2  # Of the expected stake.
        is_open = ~limits.are_one_sided
        won, lost = np.where(is_open, limits.high, 1.0), np.where(is_open, -limits.low, 1.0)
        # Each term is an outcome's chance over the expected stake, and the two chances add up to 1.
        return np.asarray(1 / (gaining_share / won + (1 - gaining_share) / lost))


@dataclass(frozen=True, eq=False)
class EstimatedStakes:
    """Part of the stake is only known afterwards, and is taken to grow with the known part."""

    if_acting: Array  # A coefficient for each of `stake_terms`, where the score is above 0.
    if_not_acting: Array

    def expected(self, gain_per_stake: Array, prices: Prices, limits: GainLimits) -> Array:
        terms = stake_terms(prices)
        acting, not_acting = (
            sum(coefficient * term for coefficient, term in zip(coefficients, terms, strict=True))
            for coefficients in (self.if_acting, self.if_not_acting)
        )
        return np.where(decide(gain_per_stake), acting, not_acting)


def stake_terms(prices: Prices) -> Array:
    """Shape (3, rows): a constant, and the known stake with the event and without it."""
    return np.array([np.ones(len(prices.tp)), np.abs(gain_if_positive(prices)), np.abs(gain_if_negative(prices))])


Stakes = KnownStakes | EstimatedStakes


# The two-stage method for an experiment: what an action does to the event's chance, and to the amount.


Term = TypeVar("Term", bound=Arithmetic)


@dataclass(frozen=True, eq=False)
class CausedGain:
    """The first three describe a row whatever is done to it. The others are changes from there.

    A change in the chance p is in units of p(1 − p), and so is nearly one in the log-odds.
    """

    log_odds: Function
    if_positive: Amount
    if_negative: Amount
    idle_shift: Amount  # From p to the chance without an action.
    on_chance: Amount  # From that to the chance with this action.
    on_positive_amount: Amount
    on_negative_amount: Amount

    @property
    def amounts(self) -> tuple[Amount, ...]:
        shifts = self.idle_shift, self.on_chance, self.on_positive_amount, self.on_negative_amount
        return self.if_positive, self.if_negative, *shifts

    def scores(self, batch: Batch) -> Scores:
        chance = logistic(score_of(self.log_odds, batch))
        return Scores.in_money(*self.gain_and_chances(chance, lambda amount: amount.score(batch), batch.prices))

    def contributions(self, batch: Batch, usual_prices: CostMatrix[float]) -> Contributions:
        def of_price(cell: str) -> Contributions:
            usual = getattr(usual_prices, cell)
            by_price = replace(no_prices(len(batch)), **{cell: getattr(batch.prices, cell) - usual})
            return Contributions(usual, np.zeros(batch.matrix.shape), by_price)

        chance = self.log_odds.contributions(batch.matrix).through(logistic)
        gain, _, _ = self.gain_and_chances(chance, lambda each: each.contributions(batch), CELL_NAMES.map(of_price))
        return gain

    def gain_and_chances(
        self, chance: Term, term_of: Callable[[Amount], Term], prices: CostMatrix[Term]
    ) -> tuple[Term, Term, Term]:
        """The gain, and the event's chance with the action and without it."""
        unit = chance * (1 - chance)
        lift = unit * term_of(self.on_chance)
        idle_chance = chance + unit * term_of(self.idle_shift)
        acting_chance = idle_chance + lift
        from_more_events = lift * (term_of(self.if_positive) - term_of(self.if_negative))
        from_amounts = chance * term_of(self.on_positive_amount) + (1 - chance) * term_of(self.on_negative_amount)
        idle_cost = prices.tn + idle_chance * (prices.fn - prices.tn)
        acting_cost = prices.fp + acting_chance * (prices.tp - prices.fp)
        return from_more_events + from_amounts + idle_cost - acting_cost, acting_chance, idle_chance


# The fitted methods: from a batch to scores and expected gains.
#
# Each also splits its scores into contributions. A price's contribution is measured from its usual value.


# The least score of a row that is acted on. One that gains whatever happens gets it, where the function says otherwise.
LEAST_ACTING_SCORE = 1e-9


@dataclass(frozen=True, eq=False)
class Surrogate:
    function: Function
    gain_map: GainMap  # To the gain for each unit of stake or, with no `stakes`, to the gain itself.
    stakes: Stakes | None
    possible: PossibleGains | None  # None in a model of format 1, which looks at no price.

    def scores(self, batch: Batch) -> Scores:
        return self.valued(self.function.score(batch.matrix), batch.prices)

    def valued(self, score: Array, prices: Prices) -> Scores:
        """The function's scores with their worth in money. Prices that settle a row's decision overrule its score."""
        expected_gain = self.gain_map(score)
        if self.possible is None:
            return Scores(score, expected_gain)
        limits = self.possible.limits(prices)
        if self.stakes:
            expected_gain = with_sign_of(score, expected_gain * self.stakes.expected(expected_gain, prices, limits))
        if (is_settled := limits.are_one_sided).any():
            expected_gain = np.where(is_settled, self.possible.one_sided_gain(prices), expected_gain)
        score = np.where(decide(expected_gain), np.maximum(score, LEAST_ACTING_SCORE), np.minimum(score, 0))
        return Scores(score, expected_gain.clip(*limits))

    def contributions(self, batch: Batch, usual_prices: CostMatrix[float]) -> Contributions:
        return self.function.contributions(batch.matrix)

    def gain_contributions(self, batch: Batch, usual_prices: CostMatrix[float]) -> Contributions:
        """Those to the expected gain, at the usual prices."""

        def in_money(score: Array) -> Array:
            return self.valued(score, constant_prices(usual_prices, len(score))).expected_gain

        return self.function.contributions(batch.matrix).through(in_money)


@dataclass(frozen=True, eq=False)
class Regression:
    gain: Amount  # Over and above the known gain of a negative row.
    possible: PossibleGains | None  # None in a model of format 1, where `gain` is the whole gain.

    def scores(self, batch: Batch) -> Scores:
        learned = self.gain.score(batch)
        return Scores.in_money(self._whole_gain(learned, batch.prices) if self.possible else learned)

    def contributions(self, batch: Batch, usual_prices: CostMatrix[float]) -> Contributions:
        learned = self.gain.contributions(batch)
        if self.possible is None:
            return learned

        def within_limits(amount: Array, prices: Prices) -> Array:
            return np.asarray(self._whole_gain(amount, prices) - gain_if_negative(prices))

        base = float(within_limits(np.array([learned.base]), constant_prices(usual_prices, 1))[0])
        held = learned.shrunk_toward(within_limits(learned.base + learned.total(), batch.prices), base)
        return _with_negative_prices(held, batch.prices, usual_prices)

    def _whole_gain(self, learned: Array, prices: Prices) -> Array:
        assert self.possible
        return np.asarray((learned + gain_if_negative(prices)).clip(*self.possible.limits(prices)))


@dataclass(frozen=True, eq=False)
class TwoStage:
    """The chance of the event, and the gain with and without it. Each amount is what the known prices leave out."""

    log_odds: Function
    if_positive: Amount
    if_negative: Amount

    def scores(self, batch: Batch) -> Scores:
        chance = logistic(score_of(self.log_odds, batch))
        if_positive = self.if_positive.score(batch) + gain_if_positive(batch.prices)
        if_negative = self.if_negative.score(batch) + gain_if_negative(batch.prices)
        return Scores.in_money(chance * if_positive + (1 - chance) * if_negative, chance)

    def contributions(self, batch: Batch, usual_prices: CostMatrix[float]) -> Contributions:
        chance = self.log_odds.contributions(batch.matrix).through(logistic)
        if_positive = _with_positive_prices(self.if_positive.contributions(batch), batch.prices, usual_prices)
        if_negative = _with_negative_prices(self.if_negative.contributions(batch), batch.prices, usual_prices)
        return chance * if_positive + (1 - chance) * if_negative


def _with_positive_prices(amount: Contributions, prices: Prices, usual: CostMatrix[float]) -> Contributions:
    by_price = replace(no_prices(len(prices.tp)), tp=usual.tp - prices.tp, fn=prices.fn - usual.fn)
    return Contributions(amount.base + gain_if_positive(usual), amount.by_feature, by_price)


def _with_negative_prices(amount: Contributions, prices: Prices, usual: CostMatrix[float]) -> Contributions:
    by_price = replace(no_prices(len(prices.fp)), fp=usual.fp - prices.fp, tn=prices.tn - usual.tn)
    return Contributions(amount.base + gain_if_negative(usual), amount.by_feature, by_price)


@dataclass(frozen=True, eq=False)
class Average:
    """A weighted mean of expected gains. Its probabilities are those of the members that have them."""

    members: tuple[Regression | TwoStage | CausedGain, ...]
    shares: tuple[float, ...]

    def scores(self, batch: Batch) -> Scores:
        scores = [member.scores(batch) for member in self.members]
        expected_gain = sum(share * each.expected_gain for each, share in zip(scores, self.shares, strict=True))
        return Scores.in_money(
            np.asarray(expected_gain),
            self._mean_of_some([each.probability for each in scores]),
            self._mean_of_some([each.idle_probability for each in scores]),
        )

    def _mean_of_some(self, chances: list[Array | None]) -> Array | None:
        present = [(chance, share) for chance, share in zip(chances, self.shares, strict=True) if chance is not None]
        if not present:
            return None
        return np.asarray(sum(share * chance for chance, share in present) / sum(share for _, share in present))

    def contributions(self, batch: Batch, usual_prices: CostMatrix[float]) -> Contributions:
        total = Contributions(0.0, np.zeros(batch.matrix.shape))
        for member, share in zip(self.members, self.shares, strict=True):
            contributions = member.contributions(batch, usual_prices)
            total += contributions.scaled(share, share * contributions.base)
        return total


TwoStageMember = TwoStage | CausedGain
Member = Surrogate | Regression | TwoStageMember
Scorer = Member | Average


def members_of(scorer: Scorer) -> tuple[Member, ...]:
    return scorer.members if isinstance(scorer, Average) else (scorer,)


def has_two_stages(scorer: Scorer) -> bool:
    """Such a scorer has a probability."""
    return any(isinstance(member, TwoStageMember) for member in members_of(scorer))


def members_blind_to_prices(scorer: Scorer) -> list[Member]:
    """Those of format 1 that see a price only through the features."""
    return [each for each in members_of(scorer) if not isinstance(each, TwoStageMember) and each.possible is None]


def looks_at_prices(scorer: Scorer) -> bool:
    return len(members_blind_to_prices(scorer)) < len(members_of(scorer))
