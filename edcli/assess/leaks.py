"""Features that give the outcome away."""

import numpy as np

from edcli.dataset.examples import Examples
from edcli.dataset.features import category_codes
from edcli.numerics.arrays import Array
from edcli.scoring.decide import decide

_SAMPLE_ROWS = 20_000
_LEAST_ROWS_ON_A_SIDE = 5
_LEAKING_ACCURACY = 0.98


def leaking_features(examples: Examples) -> list[str]:
    """The features that alone sort nearly every row, on both sides, by its event or by its best decision."""
    sample = examples.sample(_SAMPLE_ROWS)
    hindsight = decide(sample.gain)
    outcomes = [sample.event] if np.array_equal(sample.event, hindsight) else [sample.event, hindsight]
    outcomes = [outcome for outcome in outcomes if min(outcome.sum(), (~outcome).sum()) >= _LEAST_ROWS_ON_A_SIDE]
    names = []
    for feature, values in zip(sample.features, sample.store.matrix(), strict=True):
        accuracy = _accuracy_by_level if feature.kind == "category" else _accuracy_by_threshold
        if any(accuracy(values, outcome) >= _LEAKING_ACCURACY for outcome in outcomes):
            names.append(feature.name)
    return names


def _accuracy_by_level(values: Array, outcome: Array) -> float:
    """Balanced accuracy. A row has no say on its own level, or many small levels would look like a leak."""
    codes = category_codes(values)
    vote = np.where(outcome, 1 / outcome.sum(), -1 / (~outcome).sum())
    others_votes = np.bincount(codes, vote)[codes] - vote
    others_agree = others_votes * np.sign(vote) > 1e-12
    return float(np.abs(vote)[others_agree].sum() / 2)


def _accuracy_by_threshold(values: Array, outcome: Array) -> float:
    """Balanced accuracy at the best threshold. Missing values go to the side that suits them."""
    is_present = ~np.isnan(values)
    with_outcome, without_outcome = np.sort(values[outcome & is_present]), np.sort(values[~outcome & is_present])
    thresholds = min(with_outcome, without_outcome, key=len)
    thresholds = thresholds[:: max(1, len(thresholds) // 500)]

    def imbalance(rows_with: Array | int, rows_without: Array | int) -> Array:
        """Of a group of rows: its share of those with the outcome, less its share of those without."""
        return np.asarray(rows_with / outcome.sum() - rows_without / (~outcome).sum())

    below = [
        imbalance(with_outcome.searchsorted(thresholds, side), without_outcome.searchsorted(thresholds, side))
        for side in ("left", "right")
    ]
    low = np.concatenate([*below, [0.0]])
    present = imbalance(len(with_outcome), len(without_outcome))
    high, missing = present - low, -present
    # Each of the three groups is called for the side that it leans to.
    return float(0.5 + (np.abs(low) + np.abs(high) + abs(missing)).max() / 4)
