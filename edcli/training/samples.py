"""Priority sampling (Duffield, Lund and Thorup), toward large stakes and small strata.

The rows with the highest priorities are drawn. A row's priority depends only on itself and on some totals, so the
parts of a table can be sampled apart.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from edcli.arrays import Array
from edcli.batches import Batch
from edcli.data.examples import ActionExamples, Examples, rows_on_rarer_side, sides_of, take_for_each
from edcli.models.base import Settings
from edcli.models.registry import open_learners

# The rest of a sample is split evenly among the strata.
_SHARE_BY_STAKE = 0.5


class DrawTotals(NamedTuple):
    stake: float  # Weighted.
    weight: Array  # (strata,)


@dataclass(frozen=True, eq=False)
class Drawable(Batch):
    """The arrays have shape (rows,)."""

    weight: Array
    stake: Array
    stratum: Array

    def totals(self, strata: int) -> DrawTotals:
        return DrawTotals(float((self.weight * self.stake).sum()), np.bincount(self.stratum, self.weight, strata))

    def wanted_shares(self, totals: DrawTotals) -> Array:
        """Of the sample, for each row, if a row could be drawn more than once."""
        of_stratum = (1 - _SHARE_BY_STAKE) / np.count_nonzero(totals.weight) / np.where(totals.weight, totals.weight, 1)
        shares = of_stratum[self.stratum]
        shares += self.stake * (_SHARE_BY_STAKE / (totals.stake or 1))
        shares *= self.weight
        return np.asarray(shares)

    def stands_for(self, probability: Array, totals: DrawTotals) -> Array:
        """For rows that were drawn with these chances. Times this, each stratum has its whole weight again."""
        strata, others = len(totals.weight), 1 / probability - 1
        undrawn_weight = np.maximum(totals.weight - np.bincount(self.stratum, self.weight, strata), 0)
        estimate = np.bincount(self.stratum, self.weight * others, strata)
        return np.asarray(1 + others * (undrawn_weight / np.where(estimate, estimate, 1))[self.stratum])


def priorities(shares: Array, seed: int | Sequence[int]) -> Array:
    return np.asarray(shares / (1 - np.random.default_rng(seed).random(len(shares))))


def probabilities(shares: Array, threshold: float) -> Array:
    """That a row's priority lies above the threshold. The shares are above 0."""
    return np.asarray(1 / np.maximum(threshold / shares, 1))


# Samples of the training rows that favour large stakes and the rarer side, with weights that undo the tilt.


# A sample has at most so many rows and cells, but never fewer rows than the least.
VALIDATION_ROWS, VALIDATION_CELLS = 120_000, 4_000_000
HELD_ROWS, HELD_CELLS = 1_000_000, 50_000_000
LEAST_ROWS = 20_000
_ROWS_FOR_A_RARE_ONE, _LEAST_TELLING_ROWS = 5, 40_000
_SEED = 0


@dataclass(frozen=True, eq=False)
class Sample:
    rows: Array
    actions: ActionExamples
    weight_scale: float  # Times this, its weights stand for all rows.


def validation_size(examples: Examples, settings: Settings) -> int:
    if all(kind.is_slow for kind in open_learners(settings)):
        return LEAST_ROWS
    return max(min(VALIDATION_ROWS, VALIDATION_CELLS // len(examples.features)), LEAST_ROWS)


def informative_size(actions: ActionExamples) -> int:
    """Where one side is rare, more rows of the other add little. An effect is faint, and needs them all."""
    if actions[0].effects:
        return VALIDATION_ROWS
    return max(_ROWS_FOR_A_RARE_ONE * rows_on_rarer_side(actions), _LEAST_TELLING_ROWS)


def in_memory_size(features: int) -> int:
    """For rows that have to be held in memory."""
    return max(min(HELD_ROWS, HELD_CELLS // features), LEAST_ROWS)


def draw_sample(actions: ActionExamples, size: int, sides: Array | None = None) -> Sample:
    """It is the same on every run, and each side keeps its whole weight."""
    if len(actions[0]) <= size:
        return Sample(np.arange(len(actions[0])), actions, 1.0)
    stake = np.abs(actions[0].gain)
    for examples in actions[1:]:
        np.maximum(stake, np.abs(examples.gain), out=stake)
    drawable = Drawable(actions[0].weight, stake, (sides_of(actions) if sides is None else sides).view(np.int8))
    totals = drawable.totals(strata=2)
    shares = drawable.wanted_shares(totals)
    priority = priorities(shares, _SEED)
    best_left_out = float(np.partition(priority, -size - 1)[-size - 1])
    rows = np.flatnonzero(priority > best_left_out)
    stands_for = drawable.take(rows).stands_for(probabilities(shares[rows], best_left_out), totals)
    scale = float(stands_for.min())
    drawn_weight = actions[0].weight[rows] * stands_for / scale
    return Sample(rows, [replace(each, weight=drawn_weight) for each in take_for_each(actions, rows)], scale)
