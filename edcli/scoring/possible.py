"""What a row's gain can be, given its known prices."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from edcli.costs.matrix import CostMatrix, Money, Prices, gain_if_negative, gain_if_positive
from edcli.numerics.arrays import Array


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
