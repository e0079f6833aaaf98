"""Summaries of the training data, against which drift is measured."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from edcli.assess.bootstrap import effective_count
from edcli.dataset.features import MISSING, Feature, FeatureKind, category_codes, whole_columns
from edcli.numerics.arrays import Array

_EDGE_SHARES = np.array([0.01, *np.arange(1, 10) / 10, 0.99])
# The quantiles at which a column's effect is shown.
SHOWN_SHARES = np.array([0.01, 0.1, 0.3, 0.5, 0.7, 0.9, 0.99])
_MOST_LEVELS = 12


@dataclass(frozen=True, eq=False)
class Histogram:
    """A number has a bin that ends at each edge, and a category a bin for each code in `edges`.

    Then come a bin for all other values, and one for missing values.
    """

    is_category: bool
    edges: Array
    # (views, bins): a row for each way in which the training data may fairly be seen, such as with and without its
    # sampling weights. A batch need only match one.
    counts: Array

    @property
    def bin_count(self) -> int:
        return len(self.edges) + 2

    def bins_of(self, values: Array) -> Array:
        if not self.is_category:
            return self._bin_ends.searchsorted(values)  # NaN sorts after infinity.
        other, missing = len(self.edges), len(self.edges) + 1
        bin_by_code = np.full(int(self.edges.max(initial=0)) + 2, other)
        bin_by_code[self.edges.astype(int)] = np.arange(len(self.edges))
        bin_by_code[MISSING] = missing
        return bin_by_code.take(category_codes(values), mode="clip")

    def count_sorted(self, values: Array) -> Array:
        """How many values lie in each bin. Sorting them is several times faster than finding each one's bin."""
        if self.is_category:
            return np.bincount(self.bins_of(values), None, self.bin_count)
        up_to_each_end = values.searchsorted(self._bin_ends, "right")
        counts = np.append(up_to_each_end, len(values))
        counts[1:] -= up_to_each_end
        return counts

    @cached_property
    def _bin_ends(self) -> Array:
        return np.append(self.edges, np.inf)


@dataclass(frozen=True, eq=False)
class TrainingHistograms:
    features: tuple[Histogram, ...]
    score: Histogram
    dates: dict[str, Array]  # The days at SHOWN_SHARES, since a date's histogram has no edges. Format 1 has none.


def summarise_training(
    features: tuple[Feature, ...], matrix: Array, weight: Array, score: Array, out_of_fold_score: Array | None
) -> TrainingHistograms:
    """A model that fits closely scores fresh rows more like its out-of-fold scores, which are NaN where absent."""
    columns = list(zip(whole_columns(features), matrix, strict=False))  # A date's month moves on by nature.
    by_feature = tuple(_histogram(feature.kind, [_View(values, weight)]) for feature, values in columns)
    score_views = [_View(coarse_scores(score), weight)]
    if out_of_fold_score is not None:
        is_present = ~np.isnan(out_of_fold_score)
        score_views.append(_View(coarse_scores(out_of_fold_score[is_present]), weight[is_present]))
    dates = {
        feature.name: np.floor(np.nanquantile(values, SHOWN_SHARES, method="lower")).astype(np.float64)
        for feature, values in columns
        if feature.kind == "date" and not np.isnan(values).all()
    }
    return TrainingHistograms(by_feature, _histogram("number", score_views), dates)


def coarse_scores(score: Array) -> Array:
    """Scores without the solver's last digits, which are all that varies in a constant model."""
    return _round_mantissa(score.clip(-1e30, 1e30).astype(np.float32), dropped_bits=12)


def _round_mantissa(values: Array, dropped_bits: int) -> Array:
    step = np.uint32(1 << dropped_bits)
    bits = values.view(np.uint32) + step // 2
    return np.asarray(bits & ~(step - 1)).view(np.float32)


class _View(NamedTuple):
    values: Array
    weight: Array


def _histogram(kind: FeatureKind, views: list[_View]) -> Histogram:
    """The first view sets the bins."""
    bins = Histogram(kind == "category", _edges(kind, views[0].values), counts=np.empty(0))
    counts: list[Array] = []
    for values, weight in views:
        bin_of_row = bins.bins_of(values)
        counts.append(np.bincount(bin_of_row, None, bins.bin_count))
        if weight.any() and weight.min() < weight.max():  # Scaled to Kish's effective number of rows.
            counts.append(np.bincount(bin_of_row, weight / weight.sum(), bins.bin_count) * effective_count(weight))
    return replace(bins, counts=np.array([row for row in counts if row.any()], np.float64).round(3))


def _edges(kind: FeatureKind, values: Array) -> Array:
    present = values[~np.isnan(values)].astype(np.float64)
    if kind == "date" or not len(present):  # Dates move on by nature, so only their gaps are watched.
        return np.empty(0)
    if kind == "category":
        counts = np.bincount(category_codes(present))
        commonest = np.argsort(-counts, kind="stable")[: min(_MOST_LEVELS, np.count_nonzero(counts))]
        return np.sort(commonest).astype(np.float64)
    just_below_all = np.nextafter(present.min(), -np.inf) if present.min() else -1e-300
    return np.unique(np.append(np.quantile(present, _EDGE_SHARES, method="lower"), [just_below_all, present.max()]))
