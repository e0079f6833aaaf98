"""The fitted methods: from a batch to scores and expected gains.

`parts` has a row for each feature, then one for each of the four prices, measured from `usual` prices.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from edcli.data.examples import Batch
from edcli.learners.functions import Function, Parts, through
from edcli.learners.gain_map import GainMap
from edcli.numerics.arrays import Array, Floats, logistic


@dataclass(frozen=True)
class Scores:
    score: Array
    gain: Array
    probability: Array | None = None


def _with_prices(split: Parts) -> Parts:
    return split[0], np.pad(split[1], ((0, 4), (0, 0)))


@dataclass(frozen=True)
class Surrogate:
    function: Function
    gain_map: GainMap

    def scores(self, batch: Batch) -> Scores:
        score = self.function.score(batch.matrix)
        return Scores(score, self.gain_map(score))

    def parts(self, batch: Batch, usual: Array) -> Parts:
        return _with_prices(self.function.parts(batch.matrix))


@dataclass(frozen=True)
class Amount:
    """A function in money. It stays within the range seen in training."""

    function: Function
    centre: float
    scale: float
    low: float
    high: float

    def _link(self, score: Array) -> Array:
        return np.asarray((self.centre + self.scale * score).clip(self.low, self.high))

    def score(self, matrix: Array) -> Array:
        return self._link(self.function.score(matrix))

    def parts(self, matrix: Array) -> Parts:
        return _with_prices(through(self._link, self.function.parts(matrix)))


@dataclass(frozen=True)
class Regression:
    gain: Amount

    def scores(self, batch: Batch) -> Scores:
        gain = self.gain.score(batch.matrix)
        return Scores(gain, gain)

    def parts(self, batch: Batch, usual: Array) -> Parts:
        return self.gain.parts(batch.matrix)


@dataclass(frozen=True)
class TwoStage:
    """The gain is chance × (fn − tp + one amount) + (1 − chance) × (tn − fp + another)."""

    log_odds: Function
    if_positive: Amount
    if_negative: Amount

    def scores(self, batch: Batch) -> Scores:
        tp, fp, fn, tn = batch.prices
        chance = logistic(self.log_odds.score(batch.matrix))
        positive, negative = (
            self.if_positive.score(batch.matrix) + (fn - tp),
            self.if_negative.score(batch.matrix) + (tn - fp),
        )
        gain = chance * positive + (1 - chance) * negative
        return Scores(gain, gain, chance)

    def parts(self, batch: Batch, usual: Array) -> Parts:
        """A product's change is each factor's change times the other's midpoint, which is exact."""
        chance, moves = _with_prices(through(logistic, self.log_odds.parts(batch.matrix)))
        total, parts = 0.0, np.zeros_like(moves)
        sides = ((self.if_positive, 0, 2, chance, moves), (self.if_negative, 1, 3, 1 - chance, -moves))
        for amount, paid, spared, share, share_moves in sides:
            base, own = amount.parts(batch.matrix)
            base += usual[spared] - usual[paid]
            own[spared - 4], own[paid - 4] = batch.prices[spared] - usual[spared], usual[paid] - batch.prices[paid]
            parts += share_moves * (base + own.sum(axis=0) / 2) + own * (share + share_moves.sum(axis=0) / 2)
            total += share * base
        return total, parts


Member = Surrogate | Regression | TwoStage


@dataclass(frozen=True)
class Average:
    """A weighted mean of expected gains."""

    members: tuple[Regression | TwoStage, ...]
    shares: Floats

    def scores(self, batch: Batch) -> Scores:
        each = [member.scores(batch) for member in self.members]
        gain = np.asarray(sum(share * own.gain for share, own in zip(self.shares, each, strict=True)))
        chances = [
            (share, own.probability)
            for share, own in zip(self.shares, each, strict=True)
            if own.probability is not None
        ]
        if not chances:
            return Scores(gain, gain)
        return Scores(
            gain, gain, np.asarray(sum(share * own for share, own in chances) / sum(share for share, _ in chances))
        )

    def parts(self, batch: Batch, usual: Array) -> Parts:
        total, parts = 0.0, np.zeros((len(batch.matrix) + 4, batch.matrix.shape[1]))
        for share, member in zip(self.shares, self.members, strict=True):
            base, own = member.parts(batch, usual)
            total, parts = total + share * base, parts + share * own
        return total, parts


Scorer = Member | Average


def has_two_stages(scorer: Scorer) -> bool:
    """Such a scorer has a probability, and uses the known costs."""
    return any(isinstance(own, TwoStage) for own in (scorer.members if isinstance(scorer, Average) else (scorer,)))
