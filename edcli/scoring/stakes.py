"""A row's expected stake. A surrogate's score tells the gain for each unit of it."""

from dataclasses import dataclass

import numpy as np

from edcli.costs.matrix import Prices, gain_if_negative, gain_if_positive
from edcli.numerics.arrays import Array
from edcli.scoring.decide import decide
from edcli.scoring.possible import GainLimits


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
