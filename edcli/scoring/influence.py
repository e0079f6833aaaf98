"""How much each feature moves the scores over many rows, and which way."""

from dataclasses import dataclass

import numpy as np

from edcli.dataset.features import MISSING, UNSEEN, Feature, category_codes
from edcli.numerics.arrays import Array
from edcli.numerics.weighted import weighted_mean
from edcli.words import quoted

# It keeps a level with a row or two from speaking for the column.
_DAMPING_ROWS = 5
_LEAST_CORRELATION = 0.3


@dataclass(frozen=True)
class Influence:
    name: str
    importance: float  # The mean size of its contribution, about its own mean.
    direction: str


def influences(features: tuple[Feature, ...], matrix: Array, by_column: Array, weight: Array) -> tuple[Influence, ...]:
    """The most important first. `by_column` has the features' contributions first, as `Explainer` gives them."""
    negligible = 1e-6 * np.abs(by_column).max()
    found = []
    for feature, values, contribution in zip(features, matrix, by_column, strict=False):
        centred = contribution - weighted_mean(contribution, weight)
        importance = weighted_mean(np.abs(centred), weight)
        if importance < negligible or not importance:
            direction = "none"
        elif feature.kind == "category":
            direction = _direction_of_category(feature, values, centred)
        else:
            direction = _direction_of_number(feature, values, centred)
        found.append(Influence(feature.name, importance, direction))
    return tuple(sorted(found, key=lambda influence: -influence.importance))


def _direction_of_category(feature: Feature, values: Array, contribution: Array) -> str:
    def name(code: int) -> str:
        if code == MISSING:
            return "a gap"
        return "rare" if code == UNSEEN else quoted(feature.level_of(code))

    codes = category_codes(values)
    effects = np.bincount(codes, contribution) / (np.bincount(codes) + _DAMPING_ROWS)
    return f"{name(int(effects.argmax()))} most, {name(int(effects.argmin()))} least"


def _direction_of_number(feature: Feature, values: Array, contribution: Array) -> str:
    is_present = ~np.isnan(values)
    present, ordered = values[is_present], np.sort(values[is_present])
    doubled_ranks = ordered.searchsorted(present) + ordered.searchsorted(present, "right")
    only_gaps_matter = not len(present) or not np.ptp(doubled_ranks) or not np.ptp(contribution[is_present])
    if only_gaps_matter:
        return "a gap favours acting" if contribution[~is_present].sum() > 0 else "a gap favours not acting"
    correlation = np.corrcoef(doubled_ranks, contribution[is_present])[0, 1]
    if abs(correlation) < _LEAST_CORRELATION:
        return "mixed"
    more, less = ("later", "earlier") if feature.kind == "date" else ("higher", "lower")
    return f"{more if correlation > 0 else less} favours acting"
