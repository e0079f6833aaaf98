"""Samples of the training rows that favour large stakes and the rarer side, with weights that undo the tilt."""

from dataclasses import dataclass, replace

import numpy as np

from edcli.dataset.examples import Examples, take_for_each
from edcli.numerics.arrays import Array
from edcli.numerics.drawing import Drawable, chances, priorities
from edcli.training.registry import open_learners
from edcli.training.settings import Settings
from edcli.training.sides import ActionExamples, rows_on_rarer_side, sides_of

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


def telling_size(actions: ActionExamples) -> int:
    """Where one side is rare, more rows of the other add little. An effect is faint, and needs them all."""
    if actions[0].effects:
        return VALIDATION_ROWS
    return max(_ROWS_FOR_A_RARE_ONE * rows_on_rarer_side(actions), _LEAST_TELLING_ROWS)


def held_size(features: int) -> int:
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
    stands_for = drawable.take(rows).stands_for(chances(shares[rows], best_left_out), totals)
    scale = float(stands_for.min())
    drawn_weight = actions[0].weight[rows] * stands_for / scale
    return Sample(rows, [replace(each, weight=drawn_weight) for each in take_for_each(actions, rows)], scale)
