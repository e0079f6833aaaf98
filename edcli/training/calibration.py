"""Learning what a surrogate's scores are worth in money."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from edcli.costs.matrix import Prices, take_prices
from edcli.numerics.arrays import Array
from edcli.numerics.isotonic import rising_pools
from edcli.numerics.weighted import as_copies, weighted_quantiles
from edcli.scoring.decide import decide
from edcli.scoring.gain_map import UNCALIBRATED, GainMap
from edcli.scoring.scorers import Surrogate
from edcli.scoring.stakes import EstimatedStakes, KnownStakes, stake_terms

_BINS = 40


def calibrated(scorer: Surrogate, score: Array, gain: Array, weight: Array, prices: Prices) -> Surrogate:
    """The scorer, with its scores' worth learned from some rows. The arrays have shape (rows,).

    A score tells the gain for each unit of stake, so rows with one score and unlike prices are worth unlike sums.
    """
    assert scorer.possible
    rows = np.flatnonzero((weight > 0) & ~scorer.possible.limits(prices).are_one_sided)
    score, gain, weight, prices = score[rows], gain[rows], weight[rows], take_prices(prices, rows)
    if not gain.any():
        return scorer
    if scorer.possible.has_two_outcomes:
        gain_map = learn_gain_map(score, gain, weight, stake=np.abs(gain))
        return replace(scorer, gain_map=_short_of_sure(gain_map, as_copies(weight).sum()), stakes=KnownStakes())
    if not any(np.ptp(price) for price in prices):
        return replace(scorer, gain_map=learn_gain_map(score, gain, weight), stakes=None)
    terms, acted = stake_terms(prices), decide(score)
    stakes = EstimatedStakes(
        *(_stake_coefficients(terms[:, side], gain[side], weight[side]) for side in (acted, ~acted))
    )
    stake = stakes.expected(score, prices, scorer.possible.limits(prices))
    return replace(scorer, gain_map=learn_gain_map(score, gain, weight, stake), stakes=stakes)


def _short_of_sure(gain_map: GainMap, rows: float) -> GainMap:
    """A bin in which every row gained allows for one that would not, or a budget would take such rows to be free."""
    surest = 1 - 1 / (rows / _BINS + 2)
    return GainMap(gain_map.scores, gain_map.gains.clip(-surest, surest))


def _stake_coefficients(terms: Array, gain: Array, weight: Array) -> Array:
    """By least squares, with none below 0."""
    from scipy.optimize import nnls

    if not gain.any():
        return np.array([1.0, 0.0, 0.0])
    root_weight = np.sqrt(weight / weight.sum())
    sizes = np.maximum(terms.max(axis=1), 1e-300)
    coefficients, _ = nnls((terms * root_weight).T / sizes, np.abs(gain) * root_weight)
    return np.asarray(coefficients / sizes)


def learn_gain_map(score: Array, gain: Array, weight: Array, stake: Array | float = 1.0) -> GainMap:
    """To the gain for each unit of `stake`, by isotonic regression on bins of equal weight, on each side of 0.

    Binning keeps one large gift from setting the top of the map.
    """
    staked = weight * stake
    counts = staked > 0
    score, gain, weight, staked = score[counts], gain[counts], weight[counts], staked[counts]
    if not gain.any():
        return UNCALIBRATED
    # Differences this small are the solver's, as when the hinge gives every row 1.
    rounded = score.round(5)
    inner_shares = np.linspace(0, 1, _BINS + 1)[1:-1]
    edges = np.unique(np.append(weighted_quantiles(rounded, weight, inner_shares), 0.0))
    bins = edges.searchsorted(rounded)
    totals = _BinTotals(np.bincount(bins, staked), np.bincount(bins, staked * score), np.bincount(bins, weight * gain))
    least_step = 1e-6 * float(weight @ np.abs(gain) / staked.sum())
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
    bins = np.flatnonzero(sign * totals.score > 0)[::sign]
    if not len(bins):
        return _Corners(np.array([float(sign)]), np.array([sign * least_step]))
    weight = totals.weight[bins]
    # A slight downward slope makes equal bins pool, where rounding would otherwise decide.
    sizes = sign * totals.gain[bins] / weight - least_step * 1e-3 * np.arange(len(bins))
    starts, pooled_sizes = rising_pools(sizes, weight)
    mean_scores = np.add.reduceat(totals.score[bins], starts) / np.add.reduceat(weight, starts)
    steps = least_step * np.arange(1, len(starts) + 1)
    return _Corners(mean_scores, sign * (np.maximum(pooled_sizes, 0) + steps))
