"""Samples of the training rows that favour large stakes and the rarer side, with weights that undo the tilt."""

from dataclasses import dataclass, replace

import numpy as np

from edcli.dataset.examples import Examples, take_for_each
from edcli.numerics.arrays import Array
from edcli.training.registry import open_learners
from edcli.training.settings import Settings
from edcli.training.sides import ActionExamples, rows_on_rarer_side, sides_of

# A sample has at most so many rows and cells, but never fewer rows than the least.
VALIDATION_ROWS, VALIDATION_CELLS = 120_000, 4_000_000
HELD_ROWS, HELD_CELLS = 1_000_000, 50_000_000
LEAST_ROWS = 20_000
_ROWS_FOR_A_RARE_ONE, _LEAST_TELLING_ROWS = 5, 40_000
# The rest of a sample is split evenly between the two sides.
_SHARE_BY_STAKE = 0.5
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


def telling_size(actions: ActionExamples) -> int:
    """Where one side is rare, more rows of the other add little. An effect is faint, and needs them all."""
    if actions[0].effects:
        return VALIDATION_ROWS
    return max(_ROWS_FOR_A_RARE_ONE * rows_on_rarer_side(actions), _LEAST_TELLING_ROWS)


def held_size(examples: Examples) -> int:
    """For a learner that holds its rows in memory."""
    return max(min(HELD_ROWS, HELD_CELLS // len(examples.features)), LEAST_ROWS)


def draw_sample(actions: ActionExamples, size: int, sides: Array | None = None) -> Sample:
    """It is the same on every run, and each side keeps its whole weight."""
    if len(actions[0]) <= size:
        return Sample(np.arange(len(actions[0])), actions, 1.0)
    sides, weight = sides_of(actions) if sides is None else sides, actions[0].weight
    rows, chance = _by_priority(_wanted_shares(actions, sides), size)
    others = 1 / chance - 1  # How many rows that were not drawn each stands for.
    for is_on_side in (sides, ~sides):
        is_drawn = is_on_side[rows]
        own_weight = weight[rows[is_drawn]]
        if weight_stood_for := (own_weight * others[is_drawn]).sum():
            others[is_drawn] *= max(weight.sum(where=is_on_side) - own_weight.sum(), 0) / weight_stood_for
    stands_for = 1 + others
    scale = float(stands_for.min())
    drawn_weight = weight[rows] * stands_for / scale
    return Sample(rows, [replace(each, weight=drawn_weight) for each in take_for_each(actions, rows)], scale)


def _wanted_shares(actions: ActionExamples, sides: Array) -> Array:
    """Of the sample, for each row, if a row could be drawn more than once."""
    weight, stake = actions[0].weight, np.abs(actions[0].gain)
    for examples in actions[1:]:
        np.maximum(stake, np.abs(examples.gain), out=stake)
    shares = stake * (_SHARE_BY_STAKE / (float((weight * stake).sum()) or 1))
    for is_on_side in (sides, ~sides):
        shares[is_on_side] += (1 - _SHARE_BY_STAKE) / 2 / (weight.sum(where=is_on_side) or 1)
    shares *= weight
    return np.asarray(shares)


def _by_priority(shares: Array, size: int) -> tuple[Array, Array]:
    """The rows' positions, and the chance that each had. This is priority sampling (Duffield, Lund and Thorup)."""
    priority = shares / (1 - np.random.default_rng(_SEED).random(len(shares)))
    best_left_out = np.partition(priority, -size - 1)[-size - 1]
    rows = np.flatnonzero(priority > best_left_out)
    return rows, shares[rows] / np.maximum(shares[rows], best_left_out)
