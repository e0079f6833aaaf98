"""What acting costs, as --budget counts it.

A budget takes the rows that seem cheapest, and so those on which the model is too sure. Where the cost of acting
depends on the outcome, it is therefore counted at a cautious probability, near the costly end of what was validated.
"""

from __future__ import annotations

import numpy as np

from edcli.arrays import Array, frequency_weights, pool_adjacent_violators
from edcli.costs.spec import Prices, outlays
from edcli.stored import Floats, Stored, is_sorted, require

_STANDARD_ERRORS = 1.3
# The bins start at so many rows at either end, where a small budget is spent, and grow by this factor up to this share.
_FIRST_BIN_ROWS, _BIN_GROWTH, _LARGEST_BIN_SHARE = 40, 2, 0.15
# A model that was not validated is trusted as far as this share of its training rows could bear out each probability.
_UNVALIDATED_SHARE = 0.08


class ProbabilityBounds(Stored, frozen=True, eq=False):
    """How rare and how common the event may truly be, at some of the probabilities that a model gives."""

    predicted: Floats
    low: Floats
    high: Floats

    @staticmethod
    def learned(probability: Array, event: Array, weight: Array) -> ProbabilityBounds:
        """Bin out-of-fold probabilities, and bound the event's share in each bin after isotonic regression."""
        size, ends = float(_FIRST_BIN_ROWS), [0.0]
        while ends[-1] + 1.5 * size < len(probability) / 2:
            ends.append(ends[-1] + size)
            size = max(min(size * _BIN_GROWTH, _LARGEST_BIN_SHARE * len(probability)), size)
        ranks = np.array([*ends[1:], len(probability) / 2, *(len(probability) - end for end in ends[1:])], int)
        bins = np.unique(
            np.unique(np.sort(probability)[ranks]).searchsorted(probability, "right"), return_inverse=True
        )[1]
        copies = frequency_weights(weight)
        mass = np.bincount(bins, copies)
        starts, observed = pool_adjacent_violators(np.bincount(bins, copies * event) / mass, mass)
        # Heavy rows stand for many, but each has shown only one outcome.
        rows = np.add.reduceat(mass, starts) ** 2 / np.add.reduceat(np.bincount(bins, copies**2), starts)
        pool_of_bin = np.repeat(np.arange(len(starts)), np.diff(starts, append=len(mass)))
        predicted = np.maximum.accumulate(np.bincount(bins, copies * probability) / mass)
        return _within_wilson_interval(predicted, observed[pool_of_bin], rows[pool_of_bin])

    @staticmethod
    def assumed(training_rows: int) -> ProbabilityBounds:
        """Bound the probabilities of a model that has no record of its validation."""
        predicted = (1 - np.cos(np.linspace(0, np.pi, 201))) / 2
        return _within_wilson_interval(predicted, predicted, np.array(max(_UNVALIDATED_SHARE * training_rows, 1)))

    def cautious_spend(self, prices: Prices, probability: Array) -> Array:
        """Work out each row's outlay at whichever bound makes it the larger."""
        low, high = (np.interp(probability, self.predicted, bound) for bound in (self.low, self.high))
        return np.maximum(expected_outlay(prices, low), expected_outlay(prices, high))

    def check(self) -> None:
        has_one_length = len(self.predicted) == len(self.low) == len(self.high) > 0
        require(has_one_length and is_sorted(self.predicted), "the bounds of the probability do not match")
        require(((self.low >= 0) & (self.low <= self.high) & (self.high <= 1)).all(), "a bound is out of range")


def _within_wilson_interval(predicted: Array, observed: Array, rows: Array) -> ProbabilityBounds:
    prior = _STANDARD_ERRORS**2 / rows
    centre = (observed + prior / 2) / (1 + prior)
    margin = np.sqrt(prior * observed * (1 - observed) + prior**2 / 4) / (1 + prior)
    return ProbabilityBounds(predicted, (centre - margin).clip(0, 1), (centre + margin).clip(0, 1))


def expected_outlay(prices: Prices, probability: Array) -> Array:
    """Work out what acting on each row is expected to pay out."""
    if_positive, if_negative = outlays(prices.tp, prices.fp)
    return np.asarray(if_negative + probability * (if_positive - if_negative))
