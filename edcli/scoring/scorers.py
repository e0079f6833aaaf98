"""The fitted methods: from a batch to scores and expected gains.

Each also splits its scores into contributions. A price's contribution is measured from its usual value.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from edcli.costs.matrix import CostMatrix, Prices, constant_prices, gain_if_negative, gain_if_positive, no_prices
from edcli.dataset.batch import Batch
from edcli.numerics.arrays import Array, logistic
from edcli.scoring.amounts import Amount, score_of
from edcli.scoring.caused import CausedGain
from edcli.scoring.contributions import Contributions
from edcli.scoring.decide import decide
from edcli.scoring.functions import Function
from edcli.scoring.gain_map import GainMap, with_sign_of
from edcli.scoring.possible import PossibleGains
from edcli.scoring.scores import Scores
from edcli.scoring.stakes import Stakes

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
