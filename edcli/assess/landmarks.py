"""A few telling values of each column, and the typical one, from the histograms of the training rows."""

from dataclasses import dataclass

import numpy as np

from edcli.assess.histograms import SHOWN_SHARES, Histogram, TrainingHistograms
from edcli.dataset.features import FIRST_LEVEL, Feature
from edcli.numerics.arrays import Array
from edcli.numerics.weighted import quantile_positions

# A number may be rounded by this share of the way to its nearest neighbour.
_ROUNDING_SHARE = 0.05


@dataclass(frozen=True)
class Landmarks:
    """In the column's own units, or codes for a category. NaN is a gap."""

    values: list[float]
    typical: float  # The median, or the commonest level.


def landmarks_of(columns: tuple[Feature, ...], histograms: TrainingHistograms) -> list[Landmarks]:
    return [
        _landmarks(feature, histogram, histograms.dates.get(feature.name, np.empty(0)))
        for feature, histogram in zip(columns, histograms.features, strict=True)
    ]


def _landmarks(feature: Feature, histogram: Histogram, days: Array) -> Landmarks:
    counts = histogram.counts[0]
    gap = [np.nan] if counts[-1] else []
    if feature.kind == "category":
        commonest = histogram.edges[np.argsort(-counts[:-2], kind="stable")]
        levels = commonest[commonest >= FIRST_LEVEL].tolist()
        return Landmarks(levels + gap, levels[0] if levels else np.nan)
    quantiles = days.tolist() if feature.kind == "date" else _quantiles(feature, histogram)
    if not quantiles:
        return Landmarks([], np.nan)
    values, median = sorted(set(quantiles)), quantiles[len(quantiles) // 2]
    if feature.kind == "number":
        values = _filled_out(values, feature, histogram)
        median, values = _rounded(median, values), [_rounded(value, values) for value in values]
    return Landmarks(values + gap, median)


def _quantiles(feature: Feature, histogram: Histogram) -> list[float]:
    edges = histogram.edges
    if not len(edges):
        return []
    # An edge may fall a row short of its share.
    places = quantile_positions(histogram.counts[0, : len(edges)], SHOWN_SHARES - 0.002)
    return list(map(feature.own_units, edges[places]))


def _filled_out(values: list[float], feature: Feature, histogram: Histogram) -> list[float]:
    """A short run of whole numbers is shown in full, and a column that is nearly constant with its extremes."""
    if len(values) == 1:
        values = sorted({*values, *map(feature.own_units, histogram.edges[[0, -1]])})
    if all(value.is_integer() for value in values) and values[-1] - values[0] <= len(SHOWN_SHARES):
        return list(map(float, range(int(values[0]), int(values[-1]) + 1)))
    return values


def _rounded(value: float, values: list[float]) -> float:
    """To three digits, or to as many more as tell it from its neighbours. A whole number may be a code, and stays."""
    if value.is_integer():
        return value
    room = _ROUNDING_SHARE * min((abs(other - value) for other in values if other != value), default=0.0)
    shortened = (float(f"{value:.{digits}g}") for digits in range(3, 18))
    return next(short for short in shortened if abs(short - value) <= room)
