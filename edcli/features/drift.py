"""Drift: histograms of the training rows, how far new rows have moved from them, and the warning that says so."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from edcli.arrays import Array, effective_sample_size
from edcli.features.kinds import (
    SHOWN_SHARES,
    UNSEEN,
    Feature,
    Histogram,
    NumberFeature,
    whole_columns,
)
from edcli.stored import Floats, Stored, require
from edcli.text import quoted

ALARMING_INDEX = 0.2  # Of population stability.
_FALSE_ALARM_RATE = 0.002
# Values far outside the training range are alarming even if they are only this share of all.
_FAR_SHARE = 0.01
# A column is broken if, of at least so many rows, this share are missing or of an unseen level, where few were.
_LEAST_ROWS_TO_BREAK, _NEARLY_ALL, _FEW = 10, 0.9, 0.2
# A change of units leaves zeros and small numbers in range, so these shares outside and far outside it are enough.
_OUTSIDE_SHARE, _FAR_OUTSIDE_SHARE = 0.75, 0.4
# Past this many rows, a sample is enough.
_ROWS_IN_FULL = 50_000
_SAMPLE_STRIDE = 23
_DROPPED_SCORE_BITS = 12  # Of a float32.
_LISTED_COLUMNS = 3
_SCORE = NumberFeature("decision_score")


class TrainingHistograms(Stored, frozen=True, eq=False):
    """What a model remembers of its training rows: a histogram for each whole column, and one for the scores."""

    features: tuple[Histogram, ...]
    score: Histogram
    dates: dict[str, Floats]  # The days at SHOWN_SHARES, since a date's histogram has no edges.

    def check(self, columns: Sequence[Feature]) -> None:
        """Refuse loaded histograms that do not match the model's whole `columns`."""
        require(len(self.features) == len(columns), "the histograms do not match the features")
        for feature, histogram in zip((*columns, _SCORE), (*self.features, self.score), strict=True):
            feature.check_histogram(histogram)
        require(all(((days >= -1e6) & (days <= 3e6)).all() for days in self.dates.values()), "a date is out of range")


def summarise_training(
    features: tuple[Feature, ...], matrix: Array, weight: Array, score: Array, out_of_fold_score: Array | None
) -> TrainingHistograms:
    """Make the histograms of the training rows.

    The out-of-fold scores, which are NaN where absent, are a second view of the scores. A model that fits closely
    scores fresh rows more like those.
    """
    columns = list(zip(whole_columns(features), matrix, strict=False))  # A date's month moves on by nature.
    by_feature = tuple(_histogram(feature, [(values, weight)]) for feature, values in columns)
    score_views = [(_coarse_scores(score), weight)]
    if out_of_fold_score is not None:
        is_present = ~np.isnan(out_of_fold_score)
        score_views.append((_coarse_scores(out_of_fold_score[is_present]), weight[is_present]))
    dates = {
        feature.name: np.floor(np.nanquantile(values, SHOWN_SHARES, method="lower")).astype(np.float64)
        for feature, values in columns
        if feature.moves_with_time and not np.isnan(values).all()
    }
    return TrainingHistograms(by_feature, _histogram(_SCORE, score_views), dates)


def _histogram(feature: Feature, views: list[tuple[Array, Array]]) -> Histogram:
    """Count each view, which is some values and their weights, with and without weighting. The first sets the bins."""
    first, _ = views[0]
    present = first[~np.isnan(first)].astype(np.float64)
    edges = feature.histogram_edges(present) if len(present) else np.empty(0)
    counts: list[Array] = []
    for values, weight in views:
        bin_of_row = feature.bins_of(edges, values)
        counts.append(np.bincount(bin_of_row, None, len(edges) + 2))
        if weight.any() and weight.min() < weight.max():  # Scaled to Kish's effective sample size.
            counts.append(
                np.bincount(bin_of_row, weight / weight.sum(), len(edges) + 2) * effective_sample_size(weight)
            )
    return Histogram(edges, np.array([row for row in counts if row.any()], np.float64).round(3))


def _coarse_scores(score: Array) -> Array:
    """Round off the solver's last digits, which are all that varies in the scores of a constant model."""
    step = np.uint32(1 << _DROPPED_SCORE_BITS)
    bits = score.clip(-1e30, 1e30).astype(np.float32).view(np.uint32) + step // 2
    return np.asarray(bits & ~(step - 1)).view(np.float32)


@dataclass(frozen=True, eq=False)
class Drift:
    """How far one feature, or the score, has moved since training."""

    feature: Feature
    histogram: Histogram
    old_counts: Array  # (bins,): in the view of the training rows that the new ones match best.
    new_counts: Array  # (bins,)
    index: float  # The population stability index.
    is_real: bool  # The move is larger than a batch of this size would make by chance.
    is_far: bool  # Some values lie far outside the training range.
    how_broken: str | None  # If nearly all of it is unlike anything in training, this says how.
    is_ageing: bool = False  # It moves as a log grows, and so raises no alarm.

    @property
    def is_of_scores(self) -> bool:
        return self.feature is _SCORE

    @property
    def is_alarming(self) -> bool:
        return self.is_far or (self.is_real and self.index >= ALARMING_INDEX)


class DriftMeter:
    """An accumulator that counts new rows in the bins of the training histograms."""

    def __init__(
        self, features: tuple[Feature, ...], histograms: TrainingHistograms, ageing: Collection[str] = ()
    ) -> None:
        """The `ageing` columns raise no alarm, and with any of them neither does the score."""
        features, self._ageing = whole_columns(features), ageing
        self._features = (*features, _SCORE)
        self._histograms = (*histograms.features, histograms.score)
        self._counts = [np.zeros(histogram.bin_count) for histogram in self._histograms]
        columns = zip(features, histograms.features, strict=True)
        near_ranges = np.array([feature.near_range(histogram.edges) for feature, histogram in columns])
        self._lowest_near, self._highest_near = near_ranges[:, :1], near_ranges[:, 1:]
        ranges = [
            feature.trained_ranges(histogram) for feature, histogram in zip(features, histograms.features, strict=True)
        ]
        self._ranges = [np.array(ends)[:, None] for ends in zip(*ranges, strict=True)]
        self._far_rows = np.zeros(len(features))
        # For each column, the values outside the first of its `TrainedRanges`, and those outside the second.
        self._outside_rows = np.zeros((2, len(features)))
        self._rows = self._sampled_rows = 0

    def add(self, matrix: Array, score: Array) -> None:
        """Count the next rows. Which are sampled goes by their index in the table, and not by where its blocks end."""
        in_full = max(_ROWS_IN_FULL - self._rows, 0)
        first_sampled = in_full + -(self._rows + in_full) % _SAMPLE_STRIDE
        for rows, stands_for in ((slice(in_full), 1), (slice(first_sampled, None, _SAMPLE_STRIDE), _SAMPLE_STRIDE)):
            if len(score[rows]):
                self._count(matrix[: len(self._far_rows), rows], score[rows], stands_for)
        self._rows += len(score)

    def _count(self, matrix: Array, score: Array, stands_for: int) -> None:
        sample, sample_score = np.sort(matrix), np.sort(_coarse_scores(score))
        is_far = (sample < self._lowest_near) | (sample > self._highest_near)
        self._far_rows += stands_for * is_far.sum(axis=1)
        low, high, far_low, far_high = self._ranges
        outside = (sample < low) | (sample > high), (sample < far_low) | (sample > far_high)
        self._outside_rows += stands_for * np.count_nonzero(outside, axis=2)
        columns = zip(self._counts, self._features, self._histograms, (*sample, sample_score), strict=True)
        for counts, feature, histogram, values in columns:
            counts += stands_for * feature.count_sorted(histogram.edges, values)
        self._sampled_rows += len(score)

    def merge(self, later: Self) -> None:
        """Add a copy's counts. It counted its first rows in full too, so the sample is larger than one meter's."""
        for counts, more in zip(self._counts, later._counts, strict=True):
            counts += more
        self._far_rows += later._far_rows
        self._outside_rows += later._outside_rows
        self._rows += later._rows
        self._sampled_rows += later._sampled_rows

    def result(self) -> list[Drift]:
        """Measure the drift of each column and of the score, and list the largest first."""
        if not self._rows:
            return []
        # What a log-likelihood ratio must pass, allowing for a two-sided test of every bin.
        least_evidence = math.log(2 * sum(map(len, self._counts)) / _FALSE_ALARM_RATE)
        far = [*(self._far_rows >= _FAR_SHARE * self._rows).tolist(), False]  # Scores have no units.
        drifts = []
        broken = [*map(self._how_broken, range(len(self._far_rows))), None]
        for feature, histogram, counts, is_far, how_broken in zip(
            self._features, self._histograms, self._counts, far, broken, strict=True
        ):
            new = counts * self._sampled_rows / counts.sum()
            indices = [_stability_index(view, new) for view in histogram.counts]
            old = histogram.counts[np.argmin(indices)]
            is_real = is_far or _differ_significantly(old, new, least_evidence)
            drift = Drift(feature, histogram, old, new, min(indices), is_real, is_far, how_broken)
            if feature.name in self._ageing or (self._ageing and drift.is_of_scores):
                drift = replace(drift, is_real=False, is_far=False, how_broken=None, is_ageing=True)
            drifts.append(drift)
        return sorted(drifts, key=lambda drift: -drift.index)

    def _how_broken(self, column: int) -> str | None:
        """Say how a column is broken, or return None. What was common in training breaks nothing."""
        feature, histogram, counts = self._features[column], self._histograms[column], self._counts[column]
        if self._rows < _LEAST_ROWS_TO_BREAK:
            return None
        trained = histogram.counts[0] / histogram.counts[0].sum()
        missing = counts[-1] / counts.sum() if trained[-1] < _FEW else 0
        outside, far_outside = self._outside_rows[:, column] / counts.sum()
        if missing >= _NEARLY_ALL:
            return f"blank on {missing:.0%} of the rows, against {trained[-1]:.0%} in training"
        if feature.is_ordered:
            is_broken = missing + outside >= _OUTSIDE_SHARE and far_outside >= _FAR_OUTSIDE_SHARE * (1 - missing)
            return f"far outside its range in training on {outside:.0%} of the rows" if is_broken else None
        is_broken = missing + outside >= _NEARLY_ALL and trained[:-2][histogram.edges == UNSEEN].sum() < _FEW
        return f"a level that was rare or unseen in training on {outside:.0%} of the rows" if is_broken else None


def _stability_index(old: Array, new: Array) -> float:
    before, after = (np.maximum(counts / counts.sum(), 1e-4) for counts in (old, new))
    return float((after - before) @ np.log(after / before))


def _differ_significantly(old: Array, new: Array, least_evidence: float) -> bool:
    """Compare two sets of counts by a likelihood-ratio test on each bin, and one on all bins together."""
    old_rows, new_rows = old.sum(), new.sum()

    def log_likelihood_ratio(old_counts: Array, new_counts: Array) -> Array:
        pooled_share = np.maximum(old_counts + new_counts, 1e-300) / (old_rows + new_rows)
        terms = (
            counts * np.log(np.maximum(counts, 1e-300) / (pooled_share * rows))
            for counts, rows in ((old_counts, old_rows), (new_counts, new_rows))
        )
        return np.asarray(sum(terms))

    inside_bin, outside_bin = log_likelihood_ratio(old, new), log_likelihood_ratio(old_rows - old, new_rows - new)
    # Laurent and Massart's bound on the tail of chi-squared, halved.
    least_for_all_bins = len(old) / 2 + math.sqrt(len(old) * least_evidence) + least_evidence
    return bool((inside_bin + outside_bin).max() > least_evidence or inside_bin.sum() > least_for_all_bins)


def drift_warning(drifts: list[Drift]) -> str | None:
    """Describe the alarming drifts, if there are any. The scores are named only if no feature explains their move."""
    alarming = [drift for drift in drifts if drift.is_alarming]
    if not alarming:
        return None
    named = [drift for drift in alarming if not drift.is_of_scores] or alarming
    clauses = [
        f"{quoted(drift.feature.name)} is {_plainest_change(drift)} (PSI {drift.index:.2f})"
        for drift in named[:_LISTED_COLUMNS]
    ]
    if len(named) > _LISTED_COLUMNS:
        clauses.append(f"and {len(named) - _LISTED_COLUMNS} more columns")
    return f"The data has drifted: {'; '.join(clauses)}."


def _plainest_change(drift: Drift) -> str:
    """Describe the level, or for a number the side of an edge, whose share rose most."""
    old, new = drift.old_counts / drift.old_counts.sum(), drift.new_counts / drift.new_counts.sum()
    runs = [("missing", slice(-1, None)), *drift.feature.named_bins(drift.histogram.edges)]
    name, bins = max(runs, key=lambda run: round(new[run[1]].sum() - old[run[1]].sum(), 2))
    return f"{new[bins].sum():.0%} {name}, against {old[bins].sum():.0%} in training"
