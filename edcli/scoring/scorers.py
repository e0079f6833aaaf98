"""The fitted methods: from a batch to scores and expected gains.

Each also splits its scores into contributions. A price's contribution is measured from its usual value.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from edcli.costs.matrix import CostMatrix, gain_if_negative, gain_if_positive, no_prices
from edcli.dataset.batch import Batch
from edcli.numerics.arrays import Array, logistic
from edcli.scoring.contributions import Contributions
from edcli.scoring.functions import Function
from edcli.scoring.gain_map import GainMap
from edcli.scoring.scores import Scores


@dataclass(frozen=True, eq=False)
class Surrogate:
    function: Function
    gain_map: GainMap

    def scores(self, batch: Batch) -> Scores:
        score = self.function.score(batch.matrix)
        return Scores(score, self.gain_map(score))

    def contributions(self, batch: Batch, usual_prices: CostMatrix[float]) -> Contributions:
        return self.function.contributions(batch.matrix)


@dataclass(frozen=True, eq=False)
class Amount:
    """A function in money: centre + scale × function, kept from `low` to `high`."""

    function: Function
    centre: float
    scale: float
    low: float
    high: float

    def score(self, matrix: Array) -> Array:
        return self._in_money(self.function.score(matrix))

    def contributions(self, matrix: Array) -> Contributions:
        return self.function.contributions(matrix).through(self._in_money)

    def _in_money(self, standardised: Array) -> Array:
        return np.asarray((self.centre + self.scale * standardised).clip(self.low, self.high))


@dataclass(frozen=True, eq=False)
class Regression:
    gain: Amount

    def scores(self, batch: Batch) -> Scores:
        return Scores.in_money(self.gain.score(batch.matrix))

    def contributions(self, batch: Batch, usual_prices: CostMatrix[float]) -> Contributions:
        return self.gain.contributions(batch.matrix)


@dataclass(frozen=True, eq=False)
class TwoStage:
    """The chance of the event, and the gain with and without it. Each amount is what the known prices leave out."""

    log_odds: Function
    if_positive: Amount
    if_negative: Amount

    def scores(self, batch: Batch) -> Scores:
        chance = logistic(self.log_odds.score(batch.matrix))
        if_positive = self.if_positive.score(batch.matrix) + gain_if_positive(batch.prices)
        if_negative = self.if_negative.score(batch.matrix) + gain_if_negative(batch.prices)
        return Scores.in_money(chance * if_positive + (1 - chance) * if_negative, chance)

    def contributions(self, batch: Batch, usual_prices: CostMatrix[float]) -> Contributions:
        chance = self.log_odds.contributions(batch.matrix).through(logistic)
        other_chance = chance.scaled(-1.0, base=1 - chance.base)
        rise, unmoved = batch.prices.map_with(usual_prices, np.subtract), no_prices(len(batch))
        if_positive = _with_prices(
            self.if_positive.contributions(batch.matrix),
            gain_if_positive(usual_prices),
            replace(unmoved, tp=-rise.tp, fn=rise.fn),
        )
        if_negative = _with_prices(
            self.if_negative.contributions(batch.matrix),
            gain_if_negative(usual_prices),
            replace(unmoved, fp=-rise.fp, tn=rise.tn),
        )
        return chance.times(if_positive) + other_chance.times(if_negative)


def _with_prices(amount: Contributions, usual_gain: float, by_price: CostMatrix[Array]) -> Contributions:
    return Contributions(amount.base + usual_gain, amount.by_feature, by_price)


@dataclass(frozen=True, eq=False)
class Average:
    """A weighted mean of expected gains. Its probability is that of the members that have one."""

    members: tuple[Regression | TwoStage, ...]
    shares: tuple[float, ...]

    def scores(self, batch: Batch) -> Scores:
        expected_gain, chance, share_with_chance = np.zeros(len(batch)), np.zeros(len(batch)), 0.0
        for member, share in zip(self.members, self.shares, strict=True):
            scores = member.scores(batch)
            expected_gain += share * scores.expected_gain
            if scores.probability is not None:
                chance += share * scores.probability
                share_with_chance += share
        return Scores.in_money(expected_gain, chance / share_with_chance if share_with_chance else None)

    def contributions(self, batch: Batch, usual_prices: CostMatrix[float]) -> Contributions:
        total = Contributions(0.0, np.zeros(batch.matrix.shape))
        for member, share in zip(self.members, self.shares, strict=True):
            contributions = member.contributions(batch, usual_prices)
            total += contributions.scaled(share, share * contributions.base)
        return total


Member = Surrogate | Regression | TwoStage
Scorer = Member | Average


def members_of(scorer: Scorer) -> tuple[Member, ...]:
    return scorer.members if isinstance(scorer, Average) else (scorer,)


def has_two_stages(scorer: Scorer) -> bool:
    """Such a scorer has a probability, and uses the known prices."""
    return any(isinstance(member, TwoStage) for member in members_of(scorer))
