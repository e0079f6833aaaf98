"""Profit along the ranking by score."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from edcli.assess.bootstrap import BUCKETS
from edcli.assess.evidence import Evidence
from edcli.numerics.arrays import Array
from edcli.numerics.weighted import weighted_quantiles
from edcli.scoring.scores import Scores

_BINS = 100
# The bins' edges come from this many first rows. Later rows only add to them.
_EDGE_ROWS = 200_000


@dataclass(frozen=True)
class CurvePoint:
    share: float  # Of the weight, acted on from the highest score down.
    profit: float
    half_interval: float  # Half the width of a pointwise 95% interval.


@dataclass(frozen=True)
class Decile:
    share: float
    rows: int
    expected_gain: float
    realised_gain: float
    profit: float  # Of acting on this decile and those above it.


@dataclass(frozen=True)
class ProfitCurve:
    points: list[CurvePoint]
    chosen: CurvePoint  # Where the score passes 0, or a limit stops the model.
    deciles: list[Decile]


class _Sums(NamedTuple):
    """For each bin of scores, from the highest down. All but `rows` are weighted."""

    rows: Array
    weight: Array
    expected_gain: Array
    gain: Array


class CurveMeter:
    def __init__(self) -> None:
        self._waiting: list[Array] = []
        self._edges = np.empty(0)
        self._sums = np.zeros((len(_Sums._fields), 0))
        self._gain_by_bucket = np.zeros((0, BUCKETS))  # (bins, BUCKETS)
        self._rows_by_bucket = np.zeros(BUCKETS)

    def add(self, scores: Scores, gain: Array, weight: Array, bucket: Array) -> None:
        """The scores and the gain are those of each row's best action."""
        self._rows_by_bucket += np.bincount(bucket, None, BUCKETS)
        self._waiting.append(np.array([scores.score, scores.expected_gain, gain, weight, bucket]))
        if len(self._edges) or sum(block.shape[1] for block in self._waiting) >= _EDGE_ROWS:
            self._add_waiting()

    def _add_waiting(self) -> None:
        if not self._waiting:
            return
        score, expected_gain, gain, weight, bucket = np.concatenate(self._waiting, axis=1)
        self._waiting = []
        if not len(self._edges):
            quantiles = weighted_quantiles(score, weight, np.arange(1, _BINS) / _BINS)
            self._edges = np.unique(np.append(quantiles, 0.0))
            self._sums = np.zeros((len(_Sums._fields), len(self._edges) + 1))
            self._gain_by_bucket = np.zeros((len(self._edges) + 1, BUCKETS))
        bins = len(self._edges) - self._edges.searchsorted(score)
        terms = _Sums(np.ones(len(score)), weight, weight * expected_gain, weight * gain)
        self._sums += [np.bincount(bins, values, len(self._edges) + 1) for values in terms]
        np.add.at(self._gain_by_bucket.reshape(-1), bins * BUCKETS + bucket.astype(np.intp), terms.gain)

    def result(self, evidence: Evidence) -> ProfitCurve:
        self._add_waiting()
        # Entry n holds the sums over the n highest bins.
        so_far = _Sums(*np.pad(self._sums.cumsum(axis=1), ((0, 0), (1, 0))))
        shares = so_far.weight / so_far.weight[-1]
        half_intervals = np.pad(self._half_intervals(evidence), (1, 0))
        points = list(map(CurvePoint, shares.tolist(), so_far.gain.tolist(), half_intervals.tolist()))
        bins_above_zero = np.count_nonzero(self._edges >= 0)
        return ProfitCurve(points, points[bins_above_zero], list(_deciles(so_far, shares)))

    def _half_intervals(self, evidence: Evidence) -> Array:
        """From the spread among the buckets, and that of one row which was not seen."""
        so_far = self._gain_by_bucket.cumsum(axis=0)
        deviations = so_far - np.outer(so_far.sum(axis=1), self._rows_by_bucket / self._rows_by_bucket.sum())
        unseen = max(evidence.gaining.telling_stake, evidence.losing.telling_stake)
        return np.asarray(1.96 * np.sqrt(np.square(deviations).sum(axis=1) + unseen**2))


def _deciles(so_far: _Sums, shares: Array) -> Iterator[Decile]:
    """Tied scores cannot be parted, so there may be fewer than ten."""
    nearest_to_tenths = [int(np.abs(shares - tenth / 10).argmin()) for tenth in range(1, 10)]
    for start, end in pairwise(sorted({0, *nearest_to_tenths, len(shares) - 1})):
        within = _Sums(*(sums[end] - sums[start] for sums in so_far))
        if within.weight > 0:
            yield Decile(
                share=float(shares[end]),
                rows=int(within.rows),
                expected_gain=float(within.expected_gain / within.weight),
                realised_gain=float(within.gain / within.weight),
                profit=float(so_far.gain[end]),
            )
