"""Summaries along a model's ranking of the rows: profit by score, profit by gamma, and the probability's quality.

Each meter takes the rows batch by batch, in bounded memory.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from edcli.arrays import Array, quantile_indices, weighted_mean, weighted_quantiles
from edcli.batches import Batch
from edcli.data.outcomes import Outcomes
from edcli.evaluation.intervals import BUCKETS, Evidence
from edcli.models.scores import Scores

_SCORE_BINS = 100
# The first rows, this many, set the bins' edges.
_EDGE_ROWS = 200_000
_GAMMA_POINTS = 25
# Past this many different probabilities, those whose log-odds round to the same step count as tied.
_MOST_DISTINCT = 500_000
_STEPS_PER_LOG_ODDS = 2**13


# Profit by score.


@dataclass(frozen=True)
class Decile:
    """A tenth of the rows by score, with its mean gains. The fields are keys of the JSON."""

    share: float
    rows: int
    expected_gain: float
    realised_gain: float
    profit: float  # Of acting on this decile and those above it.


@dataclass(frozen=True, eq=False)
class ProfitCurve:
    """The profit of acting on the rows from the highest score down. The arrays have an entry for each point."""

    shares: Array  # Of the weight, acted on.
    profits: Array
    half_intervals: Array  # Half the width of a pointwise 95% interval.
    chosen_share: float  # Where the score passes 0, or a limit stops the model.
    chosen_profit: float
    deciles: list[Decile]
    weight: float  # Of the rows that it covers.


class _BinSums(NamedTuple):
    """The sums in each bin of scores, from the highest down. All but `rows` are weighted."""

    rows: Array
    weight: Array
    expected_gain: Array
    gain: Array


class CurveMeter:
    """Adds up the gains in bins of the score, for the `ProfitCurve`."""

    def __init__(self) -> None:
        self._pending: list[Array] = []
        self._edges = np.empty(0)
        self._sums = np.zeros((len(_BinSums._fields), 0))
        self._gain_by_bucket = np.zeros((0, BUCKETS))  # (bins, BUCKETS)
        self._rows_by_bucket = np.zeros(BUCKETS)

    def add(self, scores: Scores, gain: Array, weight: Array, bucket: Array) -> None:
        """Add some rows, with the scores and the gain of each row's best action."""
        self._rows_by_bucket += np.bincount(bucket, None, BUCKETS)
        self._pending.append(np.array([scores.score, scores.expected_gain, gain, weight, bucket]))
        if len(self._edges) or sum(block.shape[1] for block in self._pending) >= _EDGE_ROWS:
            self._add_pending()

    def _add_pending(self) -> None:
        if not self._pending:
            return
        score, expected_gain, gain, weight, bucket = np.concatenate(self._pending, axis=1)
        self._pending = []
        if not len(self._edges):
            quantiles = weighted_quantiles(score, weight, np.arange(1, _SCORE_BINS) / _SCORE_BINS)
            self._edges = np.unique(np.append(quantiles, 0.0))
            self._sums = np.zeros((len(_BinSums._fields), len(self._edges) + 1))
            self._gain_by_bucket = np.zeros((len(self._edges) + 1, BUCKETS))
        bins = len(self._edges) - self._edges.searchsorted(score)
        terms = _BinSums(np.ones(len(score)), weight, weight * expected_gain, weight * gain)
        self._sums += [np.bincount(bins, values, len(self._edges) + 1) for values in terms]
        np.add.at(self._gain_by_bucket.reshape(-1), bins * BUCKETS + bucket.astype(np.intp), terms.gain)

    def result(self, evidence: Evidence) -> ProfitCurve:
        self._add_pending()
        # Entry n holds the sums over the n highest bins.
        so_far = _BinSums(*np.pad(self._sums.cumsum(axis=1), ((0, 0), (1, 0))))
        shares = so_far.weight / so_far.weight[-1]
        half_intervals = np.pad(self._half_intervals(evidence), (1, 0))
        bins_above_zero = np.count_nonzero(self._edges >= 0)
        chosen = float(shares[bins_above_zero]), float(so_far.gain[bins_above_zero])
        return ProfitCurve(
            shares, so_far.gain, half_intervals, *chosen, list(_deciles(so_far, shares)), float(so_far.weight[-1])
        )

    def _half_intervals(self, evidence: Evidence) -> Array:
        """Work out the normal intervals from the spread among the buckets, allowing for one unseen row."""
        so_far = self._gain_by_bucket.cumsum(axis=0)
        deviations = so_far - np.outer(so_far.sum(axis=1), self._rows_by_bucket / self._rows_by_bucket.sum())
        unseen = max(evidence.gaining.size_biased_stake, evidence.losing.size_biased_stake)
        return np.asarray(1.96 * np.sqrt(np.square(deviations).sum(axis=1) + unseen**2))


def _deciles(so_far: _BinSums, shares: Array) -> Iterator[Decile]:
    """Cut the curve into tenths. Tied scores stay together, so there may be fewer than ten."""
    nearest_to_tenths = [int(np.abs(shares - tenth / 10).argmin()) for tenth in range(1, 10)]
    for start, end in pairwise(sorted({0, *nearest_to_tenths, len(shares) - 1})):
        within = _BinSums(*(sums[end] - sums[start] for sums in so_far))
        if within.weight > 0:
            yield Decile(
                share=float(shares[end]),
                rows=int(within.rows),
                expected_gain=float(within.expected_gain / within.weight),
                realised_gain=float(within.gain / within.weight),
                profit=float(so_far.gain[end]),
            )


# Profit by gamma.


@dataclass(frozen=True, eq=False)
class GammaCurve:
    """The profit at other values of a constant gamma. The arrays have an entry for each value."""

    gamma_in_force: float
    gammas: Array
    model_profits: Array  # Deciding again at each gamma.
    all_profits: Array  # Acting on all.


class GammaMeter:
    """Adds up the `GammaCurve`. A gamma that is a share runs from 0 to 1, and one in money to three times its size."""

    def __init__(self, gamma_in_force: float, is_share: bool) -> None:
        self._gamma_in_force = gamma_in_force
        gammas = (
            np.linspace(0.02, 0.98, _GAMMA_POINTS) if is_share else gamma_in_force * np.linspace(0, 3, _GAMMA_POINTS)
        )
        self._gammas = np.sort(gammas)
        # Entry n is for the rows that are worth acting on at just the n lowest gammas.
        self._weight, self._gain = np.zeros((2, _GAMMA_POINTS + 1))

    def add(self, scores: Scores, gain: Array, weight: Array) -> None:
        break_even_gamma = scores.expected_gain + self._gamma_in_force
        worthwhile_gammas = self._gammas.searchsorted(break_even_gamma)
        self._weight += np.bincount(worthwhile_gammas, weight, _GAMMA_POINTS + 1)
        self._gain += np.bincount(worthwhile_gammas, weight * gain, _GAMMA_POINTS + 1)

    def result(self) -> GammaCurve:
        weight_from, gain_from = (sums[::-1].cumsum()[::-1] for sums in (self._weight, self._gain))
        saved_per_action = self._gamma_in_force - self._gammas
        model_profits = gain_from[1:] + saved_per_action * weight_from[1:]
        all_profits = gain_from[0] + saved_per_action * weight_from[0]
        return GammaCurve(self._gamma_in_force, self._gammas, model_profits, all_profits)


# Ranking and calibration of the probability.


@dataclass(frozen=True, eq=False)
class Forecasts(Batch):
    """Each row's predicted probability, and whether the event followed. The arrays have shape (rows,)."""

    probability: Array  # NaN on a row that has none.
    event: Array
    stands_for: Array | float = 1.0  # This multiplies each row's weight.

    def as_seen(self, outcomes: Outcomes) -> Forecasts:
        """Let the rows of a log that showed an outcome stand for the others."""
        return replace(self, stands_for=outcomes.logged.stands_for) if outcomes.logged else self


@dataclass(frozen=True)
class RateDecile:
    """A tenth of the rows by probability, with its rates of the event. The fields are keys of the JSON."""

    share: float  # Of the weight, from the highest probability down to here.
    rows: int
    predicted: float
    actual: float


@dataclass(frozen=True, kw_only=True)
class Ranking:
    """How well the probabilities rank the rows, and how well they are calibrated."""

    auc: float | None  # These two need rows with the event and rows without.
    ks: float | None
    brier: float
    predicted_rate: float
    deciles: list[RateDecile]

    @property
    def gini(self) -> float | None:
        return None if self.auc is None else 2 * self.auc - 1


class _Ties(NamedTuple):
    """The sums over each set of rows that share a probability."""

    probability: Array
    rows: Array
    weight: Array
    event_weight: Array


class RankingMeter:
    """Adds up the rows by their probability, for the `Ranking`."""

    def __init__(self) -> None:
        self._parts: list[Array] = []
        self._unmerged, self._is_exact, self._squared_error = 0, True, 0.0

    def add(self, forecasts: Forecasts, weight: Array) -> None:
        weight = weight * forecasts.stands_for
        counts = (weight > 0) & ~np.isnan(forecasts.probability)
        probability, event, weight = forecasts.probability[counts], forecasts.event[counts], weight[counts]
        self._squared_error += float(weight @ np.square(probability - event))
        self._parts.append(np.array(_Ties(probability, np.ones(len(probability)), weight, weight * event)))
        self._unmerged += len(probability)
        if self._unmerged > _MOST_DISTINCT // 2:
            self._merge()

    def _merge(self) -> _Ties:
        """Merge the parts into one set of ties, from the highest probability down, and return it."""
        ties = _Ties(*np.concatenate(self._parts, axis=1))
        keys, index = np.unique(
            -ties.probability if self._is_exact else -_rounded_log_odds(ties.probability), return_inverse=True
        )
        if self._is_exact and len(keys) > _MOST_DISTINCT:
            self._is_exact = False
            return self._merge()
        rows, weight, event_weight = (np.bincount(index, each) for each in ties[1:])
        probability = -keys if self._is_exact else np.bincount(index, ties.probability * ties.weight) / weight
        merged = _Ties(probability, rows, weight, event_weight)
        self._parts, self._unmerged = [np.array(merged)], 0
        return merged

    def result(self) -> Ranking | None:
        """Return the ranking, or None if no row had a probability."""
        if not any(part.size for part in self._parts):
            return None
        ties, auc, ks = self._merge(), None, None
        other_weight = ties.weight - ties.event_weight
        if ties.event_weight.any() and other_weight.any():
            events, others = (each / each.sum() for each in (ties.event_weight, other_weight))
            auc = float(others @ (events.cumsum() - events / 2))
            ks = float(np.abs(events.cumsum() - others.cumsum()).max())
        brier = self._squared_error / float(ties.weight.sum())
        predicted_rate = weighted_mean(ties.probability, ties.weight)
        return Ranking(auc=auc, ks=ks, brier=brier, predicted_rate=predicted_rate, deciles=_rates_by_decile(ties))


def _rounded_log_odds(probability: Array) -> Array:
    clipped = probability.clip(1e-15, 1 - 1e-15)
    return np.asarray(np.rint(np.log(clipped / (1 - clipped)) * _STEPS_PER_LOG_ODDS))


def _rates_by_decile(ties: _Ties) -> list[RateDecile]:
    """Cut the rows into tenths. Tied rows stay together, so there may be fewer than ten."""
    ends = quantile_indices(ties.weight, np.arange(1, 10) / 10) + 1
    deciles = []
    for start, end in pairwise(sorted({0, *ends.tolist(), len(ties.weight)})):
        within = _Ties(*(each[start:end] for each in ties))
        weight = within.weight.sum()
        deciles.append(
            RateDecile(
                share=float(ties.weight[:end].sum() / ties.weight.sum()),
                rows=int(within.rows.sum()),
                predicted=float(within.probability @ within.weight / weight),
                actual=float(within.event_weight.sum() / weight),
            )
        )
    return deciles
