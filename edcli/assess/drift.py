"""Noticing that the input has moved away from the training data."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from edcli.assess.histograms import Histogram, TrainingHistograms, coarse_scores
from edcli.dataset.features import Feature, whole_columns
from edcli.numerics.arrays import Array

ALARMING_INDEX = 0.2
_FALSE_ALARMS = 0.002
# Past this many rows, a sample says as much.
_ROWS_IN_FULL = 50_000
_SAMPLE_STRIDE = 23
# Values so many training ranges outside the range are in other units, even if they are only this share of all.
_FAR_RANGES = 9
_FAR_SHARE = 0.01
_SCORE = Feature("decision_score", "number")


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
        near_ranges = np.array([_near_range(histogram) for histogram in histograms.features])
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
        for counts, histogram, values in zip(self._counts, self._histograms, (*sample, sample_score), strict=True):
            counts += stands_for * histogram.count_sorted(values)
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


def _near_range(histogram: Histogram) -> tuple[float, float]:
    if histogram.is_category or not len(histogram.edges):
        return -np.inf, np.inf
    low, high = histogram.edges[0], histogram.edges[-1]
    return low - _FAR_RANGES * (high - low), high + _FAR_RANGES * (high - low)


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
