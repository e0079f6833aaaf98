"""Features that give the outcome away."""

import numpy as np

from edcli.data.examples import Examples
from edcli.data.features import codes
from edcli.numerics.arrays import Array

_GIVES_AWAY = 0.98


def leaking(examples: Examples) -> list[str]:
    """The features that alone sort nearly every row, on both sides, by its outcome."""
    sample = examples.sample(20_000)
    outcomes = [sample.event] + ([] if np.array_equal(sample.event, sample.gain > 0) else [sample.gain > 0])
    outcomes = [outcome for outcome in outcomes if min(outcome.sum(), (~outcome).sum()) >= 5]
    names = []
    for feature, values in zip(sample.rows.features, sample.rows.matrix(), strict=True):
        accuracy = _by_level if feature.kind == "category" else _by_threshold
        if any(accuracy(values, outcome) >= _GIVES_AWAY for outcome in outcomes):
            names.append(feature.name)
    return names


def _by_level(values: Array, outcome: Array) -> float:
    """Balanced accuracy. A row has no say on its own level, or many small levels would look like a leak."""
    level = codes(values)
    vote = np.where(outcome, 1 / outcome.sum(), -1 / (~outcome).sum())
    others = np.bincount(level, vote)[level] - vote
    return float(np.abs(vote)[others * np.sign(vote) > 1e-12].sum() / 2)


def _by_threshold(values: Array, outcome: Array) -> float:
    """Balanced accuracy at the best threshold. Missing values go to the side that suits them."""
    missing = np.isnan(values)
    yes, no = (np.sort(values[side & ~missing]) for side in (outcome, ~outcome))
    cuts = min(yes, no, key=len)
    cuts = cuts[:: max(1, len(cuts) // 500)]
    total_yes, total_no = outcome.sum(), (~outcome).sum()
    below = [
        yes.searchsorted(cuts, side) / total_yes - no.searchsorted(cuts, side) / total_no for side in ("left", "right")
    ]
    lower = np.concatenate([*below, [0.0]])
    present = len(yes) / total_yes - len(no) / total_no
    return float(0.5 + (np.abs(lower) + np.abs(present - lower) + abs(present)).max() / 4)
