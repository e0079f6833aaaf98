"""Learning what a surrogate's scores are worth in money."""

from typing import NamedTuple

import numpy as np

from edcli.numerics.arrays import Array
from edcli.numerics.weighted import weighted_mean, weighted_quantiles
from edcli.scoring.gain_map import UNCALIBRATED, GainMap

_BINS = 40


def learn_gain_map(score: Array, gain: Array, weight: Array) -> GainMap:
    """Isotonic regression on bins of equal weight, on each side of 0. The arrays have shape (rows,).

    Binning keeps one large gift from setting the top of the map.
    """
    counts = weight > 0
    score, gain, weight = score[counts], gain[counts], weight[counts]
    if not gain.any():
        return UNCALIBRATED
    # Differences this small are the solver's, as when the hinge gives every row 1.
    rounded = score.round(5)
    inner_shares = np.linspace(0, 1, _BINS + 1)[1:-1]
    edges = np.unique(np.append(weighted_quantiles(rounded, weight, inner_shares), 0.0))
    bins = edges.searchsorted(rounded)
    totals = _BinTotals(np.bincount(bins, weight), np.bincount(bins, weight * score), np.bincount(bins, weight * gain))
    least_step = 1e-6 * weighted_mean(np.abs(gain), weight)
    below, above = _side(-1, totals, least_step), _side(1, totals, least_step)
    return GainMap(
        np.concatenate([below.scores[::-1], [0.0], above.scores]),
        np.concatenate([below.gains[::-1], [0.0], above.gains]),
    )


class _BinTotals(NamedTuple):
    weight: Array
    score: Array
    gain: Array


class _Corners(NamedTuple):
    scores: Array
    gains: Array


def _side(sign: int, totals: _BinTotals, least_step: float) -> _Corners:
    """The map's corners on one side, going away from 0. Each gain passes the last by at least `least_step`."""
    from scipy.optimize import isotonic_regression

    bins = np.flatnonzero(sign * totals.score > 0)[::sign]
    if not len(bins):
        return _Corners(np.array([float(sign)]), np.array([sign * least_step]))
    weight = totals.weight[bins]
    # A slight downward slope makes equal bins pool, where rounding would otherwise decide.
    sizes = sign * totals.gain[bins] / weight - least_step * 1e-3 * np.arange(len(bins))
    pooled = isotonic_regression(sizes, weights=weight)
    starts = pooled.blocks[:-1]
    mean_scores = np.add.reduceat(totals.score[bins], starts) / np.add.reduceat(weight, starts)
    steps = least_step * np.arange(1, len(starts) + 1)
    return _Corners(mean_scores, sign * (np.maximum(pooled.x[starts], 0) + steps))
