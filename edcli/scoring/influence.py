"""How much each feature moves the scores over many rows, and which way."""

from dataclasses import dataclass

import numpy as np

from edcli.dataset.features import MISSING, UNSEEN, Feature, category_codes, date_parts_of, whole_columns
from edcli.numerics.arrays import Array
from edcli.numerics.weighted import weighted_mean
from edcli.words import quoted

MIXED = "mixed"
# It keeps a level with a row or two from speaking for the column.
_DAMPING_ROWS = 5
# A number has a direction if, from band to band, no move against it is more than this share of the move along it.
_MOST_REVERSAL = 0.15
_BAND_EDGES = np.array([0.03, *np.arange(1, 10) / 10, 0.97])


@dataclass(frozen=True)
class Influence:
    name: str
    importance: float  # The mean size of its contribution, about its own mean.
    direction: str


def influences(features: tuple[Feature, ...], matrix: Array, by_column: Array, weight: Array) -> tuple[Influence, ...]:
    """The most important first. `by_column` has the features' contributions first, as `Explainer` gives them."""
    negligible = 1e-6 * np.abs(by_column).max()
    date_parts = tuple(feature for feature in features if feature.date_part)
    found = []
    for feature, values, contribution in zip(whole_columns(features), matrix, by_column, strict=False):
        centred = contribution - weighted_mean(contribution, weight)
        importance = weighted_mean(np.abs(centred), weight)
        if importance < negligible or not importance:
            direction = "none"
        elif parts := date_parts_of(feature.name, date_parts):
            direction = f"varies by {' and '.join(parts)}"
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
    present, effects = values[is_present], contribution[is_present]
    only_gaps_matter = not len(present) or not np.ptp(present) or not np.ptp(effects)
    if only_gaps_matter:
        return "a gap favours acting" if contribution[~is_present].sum() > 0 else "a gap favours not acting"
    by_band = _mean_by_band(present, effects)
    largest_rise = (by_band - np.minimum.accumulate(by_band)).max()
    largest_fall = (np.maximum.accumulate(by_band) - by_band).max()
    if min(largest_rise, largest_fall) >= _MOST_REVERSAL * max(largest_rise, largest_fall):
        return MIXED
    more, less = ("later", "earlier") if feature.kind == "date" else ("higher", "lower")
    return f"{more if largest_rise > largest_fall else less} favours acting"


def _mean_by_band(values: Array, effects: Array) -> Array:
    """From the lowest values to the highest. A value that fills a band's edge gets a band of its own."""
    edges = np.unique(np.quantile(values, _BAND_EDGES, method="lower"))
    is_common = (values == edges[:, None]).mean(axis=1) >= _BAND_EDGES[0]
    band = edges.searchsorted(values) + edges[is_common].searchsorted(values, "right")
    rows = np.bincount(band)
    return np.asarray(np.bincount(band, effects)[rows > 0] / rows[rows > 0])
