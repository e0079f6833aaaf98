"""Summaries of the training data, against which drift is measured."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from edcli.arrays import Array, effective_count
from edcli.features.kinds import (
    SHOWN_SHARES,
    Feature,
    Histogram,
    NumberFeature,
    whole_columns,
)
from edcli.stored import Floats, Stored, require
from edcli.text import quoted


class TrainingHistograms(Stored, frozen=True, eq=False):
    features: tuple[Histogram, ...]
    score: Histogram
    dates: dict[str, Floats]  # The days at SHOWN_SHARES, since a date's histogram has no edges.

    def check(self, columns: Sequence[Feature]) -> None:
        require(len(self.features) == len(columns), "the histograms do not match the features")
        for feature, histogram in zip((*columns, _SCORE), (*self.features, self.score), strict=True):
            feature.check_histogram(histogram)
        require(all(((days >= -1e6) & (days <= 3e6)).all() for days in self.dates.values()), "a date is out of range")


def summarise_training(
    features: tuple[Feature, ...], matrix: Array, weight: Array, score: Array, out_of_fold_score: Array | None
) -> TrainingHistograms:
    """A model that fits closely scores fresh rows more like its out-of-fold scores, which are NaN where absent."""
    columns = list(zip(whole_columns(features), matrix, strict=False))  # A date's month moves on by nature.
    by_feature = tuple(_histogram(feature, [_View(values, weight)]) for feature, values in columns)
    score_views = [_View(coarse_scores(score), weight)]
    if out_of_fold_score is not None:
        is_present = ~np.isnan(out_of_fold_score)
        score_views.append(_View(coarse_scores(out_of_fold_score[is_present]), weight[is_present]))
    dates = {
        feature.name: np.floor(np.nanquantile(values, SHOWN_SHARES, method="lower")).astype(np.float64)
        for feature, values in columns
        if feature.moves_with_time and not np.isnan(values).all()
    }
    return TrainingHistograms(by_feature, _histogram(_SCORE, score_views), dates)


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


def _histogram(feature: Feature, views: list[_View]) -> Histogram:
    """The first view sets the bins."""
    present = views[0].values[~np.isnan(views[0].values)].astype(np.float64)
    edges = feature.histogram_edges(present) if len(present) else np.empty(0)
    counts: list[Array] = []
    for values, weight in views:
        bin_of_row = feature.bins_of(edges, values)
        counts.append(np.bincount(bin_of_row, None, len(edges) + 2))
        if weight.any() and weight.min() < weight.max():  # Scaled to Kish's effective number of rows.
            counts.append(np.bincount(bin_of_row, weight / weight.sum(), len(edges) + 2) * effective_count(weight))
    return Histogram(edges, np.array([row for row in counts if row.any()], np.float64).round(3))


# Noticing that the input has moved away from the training data.


ALARMING_INDEX = 0.2
_FALSE_ALARMS = 0.002
# Past this many rows, a sample says as much.
_ROWS_IN_FULL = 50_000
_SAMPLE_STRIDE = 23
# Values far outside the training range are alarming even if they are only this share of all.
_FAR_SHARE = 0.01
_SCORE = NumberFeature("decision_score")


@dataclass(frozen=True, eq=False, kw_only=True)
class Drift:
    feature: Feature
    histogram: Histogram
    then: Array  # (bins,): the training counts.
    now: Array  # (bins,)
    index: float  # The population stability index.
    is_real: bool  # Larger than chance would give in a batch of this size.
    is_far: bool  # Some values lie far outside the training range.

    @property
    def is_of_scores(self) -> bool:
        return self.feature is _SCORE

    @property
    def is_alarming(self) -> bool:
        return self.is_far or (self.is_real and self.index >= ALARMING_INDEX)


class DriftMeter:
    def __init__(self, features: tuple[Feature, ...], histograms: TrainingHistograms) -> None:
        features = whole_columns(features)
        self._features = (*features, _SCORE)
        self._histograms = (*histograms.features, histograms.score)
        self._counts = [np.zeros(histogram.bin_count) for histogram in self._histograms]
        near_ranges = np.array(
            [each.near_range(own.edges) for each, own in zip(features, histograms.features, strict=True)]
        )
        self._lowest_near, self._highest_near = near_ranges[:, :1], near_ranges[:, 1:]
        self._far_rows = np.zeros(len(features))
        self._rows = self._rows_looked_at = 0

    def add(self, matrix: Array, score: Array) -> None:
        """The rows that are looked at go by their place in the table, and not by where its blocks end."""
        in_full = max(_ROWS_IN_FULL - self._rows, 0)
        first_sampled = in_full + -(self._rows + in_full) % _SAMPLE_STRIDE
        for rows, stands_for in ((slice(in_full), 1), (slice(first_sampled, None, _SAMPLE_STRIDE), _SAMPLE_STRIDE)):
            if len(score[rows]):
                self._count(matrix[: len(self._far_rows), rows], score[rows], stands_for)
        self._rows += len(score)

    def _count(self, matrix: Array, score: Array, stands_for: int) -> None:
        sample, sample_score = np.sort(matrix), np.sort(coarse_scores(score))
        is_far = (sample < self._lowest_near) | (sample > self._highest_near)
        self._far_rows += stands_for * is_far.sum(axis=1)
        columns = zip(self._counts, self._features, self._histograms, (*sample, sample_score), strict=True)
        for counts, feature, histogram, values in columns:
            counts += stands_for * feature.count_sorted(histogram.edges, values)
        self._rows_looked_at += len(score)

    def merge(self, later: Self) -> None:
        """Each has looked at its own first rows in full, so more are looked at than one alone would."""
        for counts, more in zip(self._counts, later._counts, strict=True):
            counts += more
        self._far_rows += later._far_rows
        self._rows += later._rows
        self._rows_looked_at += later._rows_looked_at

    def result(self) -> list[Drift]:
        """The largest moves first."""
        if not self._rows:
            return []
        # What a log-likelihood ratio must pass, allowing for a two-sided test of every bin.
        least_evidence = math.log(2 * sum(map(len, self._counts)) / _FALSE_ALARMS)
        far = [*(self._far_rows >= _FAR_SHARE * self._rows).tolist(), False]  # Scores have no units.
        drifts = []
        for feature, histogram, counts, is_far in zip(self._features, self._histograms, self._counts, far, strict=True):
            now = counts * self._rows_looked_at / counts.sum()
            indices = [_stability_index(view, now) for view in histogram.counts]
            then = histogram.counts[np.argmin(indices)]
            is_real = is_far or _differ_beyond_chance(then, now, least_evidence)
            drifts.append(
                Drift(
                    feature=feature,
                    histogram=histogram,
                    then=then,
                    now=now,
                    index=min(indices),
                    is_real=is_real,
                    is_far=is_far,
                )
            )
        return sorted(drifts, key=lambda drift: -drift.index)


def _stability_index(then: Array, now: Array) -> float:
    before, after = (np.maximum(counts / counts.sum(), 1e-4) for counts in (then, now))
    return float((after - before) @ np.log(after / before))


def _differ_beyond_chance(then: Array, now: Array, least_evidence: float) -> bool:
    """A likelihood-ratio test on each bin, and one on all together."""
    rows_then, rows_now = then.sum(), now.sum()

    def log_likelihood_ratio(counts_then: Array, counts_now: Array) -> Array:
        pooled_share = np.maximum(counts_then + counts_now, 1e-300) / (rows_then + rows_now)
        terms = (
            counts * np.log(np.maximum(counts, 1e-300) / (pooled_share * rows))
            for counts, rows in ((counts_then, rows_then), (counts_now, rows_now))
        )
        return np.asarray(sum(terms))

    inside_bin, outside_bin = log_likelihood_ratio(then, now), log_likelihood_ratio(rows_then - then, rows_now - now)
    # Laurent and Massart's bound on the tail of chi-squared, halved.
    least_for_all_bins = len(then) / 2 + math.sqrt(len(then) * least_evidence) + least_evidence
    return bool((inside_bin + outside_bin).max() > least_evidence or inside_bin.sum() > least_for_all_bins)


# Drift, as a warning.


_LISTED_COLUMNS = 3


class _Change(NamedTuple):
    what: str
    share_then: float
    share_now: float


def drift_warning(drifts: list[Drift]) -> str | None:
    """The scores are named only if no feature explains their move."""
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
    """The level, or for a number the side of an edge, whose share rose most."""
    then, now = drift.then / drift.then.sum(), drift.now / drift.now.sum()
    runs = [("missing", slice(-1, None)), *drift.feature.named_bins(drift.histogram.edges)]
    changes = [_Change(what, then[bins].sum(), now[bins].sum()) for what, bins in runs]
    largest = max(changes, key=lambda change: round(change.share_now - change.share_then, 2))
    return f"{largest.share_now:.0%} {largest.what}, against {largest.share_then:.0%} in training"
