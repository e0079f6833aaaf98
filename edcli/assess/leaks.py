"""Features that give the outcome away."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from edcli.dataset.examples import Examples
from edcli.dataset.features import category_codes
from edcli.numerics.arrays import Array, at_most

_SAMPLE_ROWS = 20_000
_LEAST_ROWS_ON_A_SIDE = 5
_LEAKING_ACCURACY = 0.98
# A mark is a leak if nearly all of at least so many rare rows have it, and few of the others.
_LEAST_RARE_ROWS = 15
_NEARLY_ALL, _FEW = 0.99, 0.25


class Leak(NamedTuple):
    feature: str
    sign: str  # What shows it, as the rest of a sentence.


def find_leaks(examples: Examples) -> list[Leak]:
    outright = dict.fromkeys(_sorting_features(examples), "gives the outcome away by itself")
    signs = dict(_marking_features(examples)) | outright
    return [Leak(feature.name, signs[feature.name]) for feature in examples.features if feature.name in signs]


def _sorting_features(examples: Examples) -> Iterator[str]:
    """Those that alone sort nearly every row, on both sides, by its event or by its best decision."""
    sample = examples.sample(_SAMPLE_ROWS)
    hindsight = sample.is_gaining
    outcomes = [sample.event] if np.array_equal(sample.event, hindsight) else [sample.event, hindsight]
    outcomes = [outcome for outcome in outcomes if min(outcome.sum(), (~outcome).sum()) >= _LEAST_ROWS_ON_A_SIDE]
    for feature, values in zip(sample.features, sample.store.matrix(), strict=True):
        accuracy = _accuracy_by_level if feature.kind == "category" else _accuracy_by_threshold
        if any(accuracy(values, outcome) >= _LEAKING_ACCURACY for outcome in outcomes):
            yield feature.name


def _marking_features(examples: Examples) -> Iterator[Leak]:
    """Those that mark every row with the rarer outcome, as a visit marks every buyer, and few rows besides."""
    sides = sorted((np.flatnonzero(examples.event), np.flatnonzero(~examples.event)), key=len)
    if len(sides[0]) < _LEAST_RARE_ROWS:
        return
    which = "positive" if examples.event[sides[0][0]] else "negative"
    rare_rows, other_rows = (examples.store.take(at_most(_SAMPLE_ROWS // 4, rows)) for rows in sides)
    for feature, *values in zip(examples.features, rare_rows.matrix(), other_rows.matrix(), strict=True):
        rare, others = (np.nan_to_num(each, nan=np.inf) for each in values)  # A gap is a value like any other.
        shared, usual = _commonest(rare), _commonest(others)
        for what, on_rare, on_others in (
            ("has one value on", rare == shared, others == shared),
            ("differs from its usual value on", rare != usual, others != usual),
        ):
            if on_rare.mean() >= _NEARLY_ALL and on_others.mean() <= _FEW:
                how_many = "every" if on_rare.all() else "nearly every"
                yield Leak(feature.name, f"{what} {how_many} {which} row, but on {on_others.mean():.0%} of the others")
                break


def _commonest(values: Array) -> float:
    distinct, counts = np.unique(values, return_counts=True)
    return float(distinct[counts.argmax()])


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
