"""Samples of the training rows that favour large stakes and small strata, with weights that undo the bias.

The method is priority sampling (Duffield, Lund and Thorup): the rows with the highest priorities are drawn. A row's
priority depends only on itself and on some totals, so the parts of a table can be sampled apart.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from edcli.arrays import Array, own_generator
from edcli.batches import Batch
from edcli.data.examples import ActionExamples, Examples, rows_on_rarer_side, sides_of, take_for_actions
from edcli.models.base import Settings
from edcli.models.registry import allowed_learners

# A sample has at most so many rows and cells, but the limit on cells never takes it below LEAST_ROWS.
VALIDATION_ROWS, _VALIDATION_CELLS = 120_000, 4_000_000
IN_MEMORY_ROWS, IN_MEMORY_CELLS = 1_000_000, 50_000_000
LEAST_ROWS = 20_000
_ROWS_PER_RARE_ROW, _LEAST_INFORMATIVE_ROWS = 5, 40_000
# This share of a sample goes to rows in proportion to their stakes. The rest is split evenly among the strata.
_SHARE_BY_STAKE = 0.5
_SEED = 0


@dataclass(frozen=True, eq=False)
class Sample:
    """The rows that were drawn, and each action's examples on them, reweighted."""

    rows: Array
    actions: ActionExamples
    weight_scale: float  # Times this, its weights stand for all rows.


def draw_sample(actions: ActionExamples, size: int, sides: Array | None = None) -> Sample:
    """Draw at most `size` rows, the same on every run. The two `sides` are the strata, and keep their whole weight."""
    if len(actions[0]) <= size:
        return Sample(np.arange(len(actions[0])), actions, 1.0)
    stake = np.abs(actions[0].gain)
    for examples in actions[1:]:
        np.maximum(stake, np.abs(examples.gain), out=stake)
    drawable = SamplingFrame(actions[0].weight, stake, (sides_of(actions) if sides is None else sides).view(np.int8))
    totals = drawable.totals(strata=2)
    shares = drawable.wanted_shares(totals)
    priority = priorities(shares, _SEED)
    threshold = float(np.partition(priority, -size - 1)[-size - 1])
    rows = np.flatnonzero(priority > threshold)
    stands_for = drawable.take(rows).stands_for(probabilities(shares[rows], threshold), totals)
    scale = float(stands_for.min())
    drawn_weight = actions[0].weight[rows] * stands_for / scale
    return Sample(rows, [replace(examples, weight=drawn_weight) for examples in take_for_actions(actions, rows)], scale)


def validation_size(examples: Examples, settings: Settings) -> int:
    """Return the most rows that there is time to cross-validate on."""
    if all(kind.is_slow for kind in allowed_learners(settings)):
        return LEAST_ROWS
    return max(min(VALIDATION_ROWS, _VALIDATION_CELLS // len(examples.features)), LEAST_ROWS)


def informative_size(actions: ActionExamples) -> int:
    """Return how many rows are worth validating on. Where one side is rare, more rows of the other add little."""
    if actions[0].effects:  # An uplift is weak, and needs them all.
        return VALIDATION_ROWS
    return max(_ROWS_PER_RARE_ROW * rows_on_rarer_side(actions), _LEAST_INFORMATIVE_ROWS)


def in_memory_size(features: int) -> int:
    """Return the most rows that a learner may hold in memory."""
    return max(min(IN_MEMORY_ROWS, IN_MEMORY_CELLS // features), LEAST_ROWS)


# The steps of priority sampling, which a cluster takes on each of its shards.


class SamplingTotals(NamedTuple):
    """The totals over all the rows, on which each row's priority depends."""

    stake: float  # Weighted.
    weight: Array  # (strata,)


@dataclass(frozen=True, eq=False)
class SamplingFrame(Batch):
    """What sampling needs to know of some rows. The arrays have shape (rows,)."""

    weight: Array
    stake: Array
    stratum: Array

    def totals(self, strata: int) -> SamplingTotals:
        return SamplingTotals(float((self.weight * self.stake).sum()), np.bincount(self.stratum, self.weight, strata))

    def wanted_shares(self, totals: SamplingTotals) -> Array:
        """Return each row's expected share of the sample, if it were drawn with replacement."""
        of_stratum = (1 - _SHARE_BY_STAKE) / np.count_nonzero(totals.weight) / np.where(totals.weight, totals.weight, 1)
        shares = of_stratum[self.stratum]
        shares += self.stake * (_SHARE_BY_STAKE / (totals.stake or 1))
        shares *= self.weight
        return np.asarray(shares)

    def stands_for(self, probability: Array, totals: SamplingTotals) -> Array:
        """Return how many rows each drawn row stands for, given its inclusion probability.

        These inverse probabilities are calibrated so that each stratum has its whole weight again.
        """
        strata, others = len(totals.weight), 1 / probability - 1
        undrawn_weight = np.maximum(totals.weight - np.bincount(self.stratum, self.weight, strata), 0)
        estimate = np.bincount(self.stratum, self.weight * others, strata)
        return np.asarray(1 + others * (undrawn_weight / np.where(estimate, estimate, 1))[self.stratum])


def priorities(shares: Array, seed: int | Sequence[int]) -> Array:
    """Draw each row's priority, which is its wanted share over a uniform number."""
    return np.asarray(shares / (1 - own_generator(seed).random(len(shares))))


def probabilities(shares: Array, threshold: float) -> Array:
    """Return the probability that each row's priority lies above the threshold. The shares must be above 0."""
    return np.asarray(1 / np.maximum(threshold / shares, 1))
