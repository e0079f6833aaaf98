"""Making a fitted function score the levels that it knows too little about as the average level.

Those are a missing value where training had few, and the pool of the rare and the unseen levels. Left alone, a linear
model would score them like the mean of the levels, however small some are, and a tree like whichever level lies last.
"""

import numpy as np

from edcli.arrays import Array, frequency_weights, logistic, split_rows, weighted_mean
from edcli.features.kinds import MISSING, UNSEEN, category_codes
from edcli.features.store import FeatureStore
from edcli.models.base import Function, Level, Task

# Missing values keep what was learned of them if they have so many rows, or this share of a small table.
_LEAST_MISSING_ROWS, _LEAST_SHARE = 20, 0.1
# So does the pool, with that share or with so many rows. New levels are then usual, and the rare ones stand for them.
_LEAST_POOLED_ROWS = 1_000
_SAMPLE_ROWS = 1_000
_HALVINGS = 40


def with_average_levels(function: Function, task: Task, held_out: FeatureStore | None = None) -> Function:
    """Shift each unknown level, so that the task's rows would keep their mean prediction if they all had that level.

    A fold's function passes over the levels that neither its own rows nor the `held_out` ones have, which saves time.
    """
    if not (listed := function.listed_codes()):
        return function
    copies = frequency_weights(task.sampling_weight)
    rows_by_level, enough = _rows_by_level(task.store, copies, listed), _LEAST_SHARE * copies.sum()
    least_rows = {
        MISSING: min(_LEAST_MISSING_ROWS, enough),
        UNSEEN: min(_LEAST_POOLED_ROWS, max(_LEAST_MISSING_ROWS, enough)),
    }
    levels = [level for level, rows in rows_by_level.items() if rows < least_rows[level.code]]
    if held_out is not None:
        held_out_rows = _rows_by_level(held_out, np.ones(len(held_out)), listed)
        levels = [level for level in levels if rows_by_level[level] or held_out_rows[level]]
    if not levels:
        return function

    rows, weight = _sample_by_weight(task.target.weight)
    matrix, unshifted = task.store.take(rows).matrix(), function.shifted(dict.fromkeys(levels, 0.0))
    usual_scores, shifts = unshifted.score(matrix), {}
    for level in levels:
        as_unknown = matrix.copy()
        as_unknown[level.feature] = np.nan if level.code == MISSING else level.code
        shifts[level] = _shift_to_match(unshifted.score(as_unknown), usual_scores, weight, task.target.loss.name)
    return function.shifted(shifts)


def _rows_by_level(store: FeatureStore, copies: Array, listed: dict[int, Array]) -> dict[Level, float]:
    """Count the rows in each category's pool, and its missing values if they are not in that pool."""
    by_code = {index: np.zeros(store.features[index].code_count) for index in listed}
    for part, part_copies in zip(store.parts, split_rows(copies, store.sizes), strict=False):
        matrix = part()
        for index, rows in by_code.items():
            rows += np.bincount(category_codes(matrix[index]), part_copies, len(rows))
    found = {Level(index, UNSEEN): float(np.delete(rows, listed[index]).sum()) for index, rows in by_code.items()}
    return found | {Level(index, MISSING): rows[MISSING] for index, rows in by_code.items() if MISSING in listed[index]}


def _sample_by_weight(weight: Array) -> tuple[Array, Array]:
    """Pick a few rows that stand for all, by systematic sampling. Return their indices and their new weights."""
    if len(weight) <= _SAMPLE_ROWS:
        return np.arange(len(weight)), weight
    # Steps of the golden ratio spread evenly, and fall in with no period in the order of the rows.
    running, shares = weight.cumsum(), np.arange(1, _SAMPLE_ROWS + 1) * (5**0.5 - 1) / 2 % 1
    return np.unique(running.searchsorted(shares * running[-1]), return_counts=True)


def _shift_to_match(scores: Array, wanted: Array, weight: Array, loss: str) -> float:
    """Find what to add to the scores so that their mean is that of the `wanted` ones, as probabilities if they are."""
    if loss != "logistic":
        return weighted_mean(wanted - scores, weight)
    low, high, wanted_total = float((wanted - scores).min()), float((wanted - scores).max()), logistic(wanted) @ weight
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        low, high = (middle, high) if logistic(scores + middle) @ weight < wanted_total else (low, middle)
    return low
