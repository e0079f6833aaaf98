"""How well the probabilities rank the rows, and how near they come to the rates that followed."""

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from edcli.numerics.arrays import Array
from edcli.numerics.weighted import quantile_positions, weighted_mean

# Past so many different probabilities, those whose log-odds round to the same step count as tied.
_MOST_DISTINCT = 500_000
_STEPS_IN_A_LOG_ODDS = 2**13


@dataclass(frozen=True, eq=False)
class Forecasts:
    """The arrays have shape (rows,)."""

    chance: Array  # NaN on a row that has none.
    event: Array

    def take(self, rows: Array) -> "Forecasts":
        return Forecasts(self.chance[rows], self.event[rows])


@dataclass(frozen=True)
class RateDecile:
    share: float  # Of the weight, from the highest probability down to here.
    rows: int
    predicted: float
    actual: float


@dataclass(frozen=True, kw_only=True)
class Ranking:
    auc: float | None  # These two need rows with the event and rows without.
    ks: float | None
    brier: float
    predicted_rate: float
    deciles: list[RateDecile]

    @property
    def gini(self) -> float | None:
        return None if self.auc is None else 2 * self.auc - 1


class _Ties(NamedTuple):
    """For each set of rows with one probability."""

    chance: Array
    rows: Array
    weight: Array
    event_weight: Array


class RankingMeter:
    def __init__(self) -> None:
        self._parts: list[Array] = []
        self._unmerged, self._is_exact, self._squared_error = 0, True, 0.0

    def add(self, forecasts: Forecasts, weight: Array) -> None:
        counts = (weight > 0) & ~np.isnan(forecasts.chance)
        chance, event, weight = forecasts.chance[counts], forecasts.event[counts], weight[counts]
        self._squared_error += float(weight @ np.square(chance - event))
        self._parts.append(np.array(_Ties(chance, np.ones(len(chance)), weight, weight * event)))
        self._unmerged += len(chance)
        if self._unmerged > _MOST_DISTINCT // 2:
            self._merged()

    def _merged(self) -> _Ties:
        """From the highest probability down."""
        ties = _Ties(*np.concatenate(self._parts, axis=1))
        keys, place = np.unique(
            -ties.chance if self._is_exact else -_rounded_log_odds(ties.chance), return_inverse=True
        )
        if self._is_exact and len(keys) > _MOST_DISTINCT:
            self._is_exact = False
            return self._merged()
        rows, weight, event_weight = (np.bincount(place, each) for each in ties[1:])
        chance = -keys if self._is_exact else np.bincount(place, ties.chance * ties.weight) / weight
        merged = _Ties(chance, rows, weight, event_weight)
        self._parts, self._unmerged = [np.array(merged)], 0
        return merged

    def result(self) -> Ranking | None:
        """None if no row had a probability."""
        if not any(part.size for part in self._parts):
            return None
        ties, auc, ks = self._merged(), None, None
        other_weight = ties.weight - ties.event_weight
        if ties.event_weight.any() and other_weight.any():
            events, others = (each / each.sum() for each in (ties.event_weight, other_weight))
            auc = float(others @ (events.cumsum() - events / 2))
            ks = float(np.abs(events.cumsum() - others.cumsum()).max())
        brier, predicted_rate = self._squared_error / float(ties.weight.sum()), weighted_mean(ties.chance, ties.weight)
        return Ranking(auc=auc, ks=ks, brier=brier, predicted_rate=predicted_rate, deciles=_deciles(ties))


def _rounded_log_odds(chance: Array) -> Array:
    short_of_sure = chance.clip(1e-15, 1 - 1e-15)
    return np.asarray(np.rint(np.log(short_of_sure / (1 - short_of_sure)) * _STEPS_IN_A_LOG_ODDS))


def _deciles(ties: _Ties) -> list[RateDecile]:
    """Tied rows cannot be parted, so there may be fewer than ten."""
    ends = quantile_positions(ties.weight, np.arange(1, 10) / 10) + 1
    deciles = []
    for start, end in pairwise(sorted({0, *ends.tolist(), len(ties.weight)})):
        within = _Ties(*(each[start:end] for each in ties))
        weight = within.weight.sum()
        deciles.append(
            RateDecile(
                share=float(ties.weight[:end].sum() / ties.weight.sum()),
                rows=int(within.rows.sum()),
                predicted=float(within.chance @ within.weight / weight),
                actual=float(within.event_weight.sum() / weight),
            )
        )
    return deciles
