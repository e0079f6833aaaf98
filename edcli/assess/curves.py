"""Profit along the ranking by score, and as the cost of acting varies."""

from dataclasses import dataclass

import numpy as np

from edcli.numerics.arrays import Array, quantiles

_BINS = 100
# The bins' edges come from this many first rows. Later rows only add to them.
_EDGE_ROWS = 200_000


@dataclass(frozen=True)
class Point:
    share: float  # Of the weight, acted on from the highest score down.
    profit: float
    margin: float  # Half the width of a pointwise 95% interval.


@dataclass(frozen=True)
class Decile:
    share: float
    rows: int
    expected_gain: float
    realised_gain: float
    profit: float  # Of acting on this decile and those above it.


@dataclass(frozen=True)
class GammaPoint:
    gamma: float
    model: float
    all: float


@dataclass(frozen=True)
class Curves:
    points: list[Point]
    chosen: Point
    deciles: list[Decile]
    gammas: list[GammaPoint]


class CurveMeter:
    def __init__(self, gamma: float | None, is_share: bool) -> None:
        """`gamma` is the constant cost of acting, if there is one. As a share it lies between 0 and 1."""
        self._gamma = gamma or 0.0
        self._gammas = (
            (np.linspace(0.02, 0.98, 25) if is_share else self._gamma * np.linspace(0, 3, 25)) if gamma else np.empty(0)
        )
        self._gammas.sort()
        self._by_gamma = np.zeros((2, len(self._gammas) + 1))
        self._waiting: list[Array] = []
        self._edges = np.empty(0)
        self._sums = np.zeros((5, 0))

    def add(self, score: Array, expected: Array, gain: Array, weight: Array) -> None:
        still_acts = self._gammas.searchsorted(expected + self._gamma)
        self._by_gamma += [np.bincount(still_acts, values, len(self._gammas) + 1) for values in (weight, weight * gain)]
        self._waiting.append(np.array([score, expected, gain, weight]))
        if len(self._edges) or sum(block.shape[1] for block in self._waiting) >= _EDGE_ROWS:
            self._flush()

    def _flush(self) -> None:
        score, expected, gain, weight = np.concatenate([np.empty((4, 0)), *self._waiting], axis=1)
        self._waiting = []
        if not len(self._edges):
            self._edges = np.unique(np.append(quantiles(score, weight, np.arange(1, _BINS) / _BINS), 0.0))
            self._sums = np.zeros((5, len(self._edges) + 1))
        bins = len(self._edges) - self._edges.searchsorted(score)
        columns = (None, weight, weight * expected, weight * gain, np.square(weight * gain))
        self._sums += [np.bincount(bins, values, len(self._edges) + 1) for values in columns]

    def result(self) -> Curves:
        self._flush()
        totals = np.pad(self._sums.cumsum(axis=1), ((0, 0), (1, 0)))
        rows, weight, _, profit, squares = totals
        margin = 1.96 * np.sqrt(np.maximum(squares - profit**2 / rows[-1], 0))
        points = [Point(*values) for values in np.array([weight / weight[-1], profit, margin]).T.tolist()]
        ends = np.unique(
            [0, *(np.abs(weight / weight[-1] - tenth / 10).argmin() for tenth in range(1, 10)), len(rows) - 1]
        )
        deciles = [
            Decile(points[end].share, int(count), expected / mass, earned / mass, points[end].profit)
            for end, (count, mass, expected, earned, _) in zip(
                ends[1:], np.diff(totals[:, ends]).T.tolist(), strict=True
            )
            if mass > 0
        ]
        mass, earned = self._by_gamma[:, ::-1].cumsum(axis=1)[:, ::-1]
        gammas = [
            GammaPoint(gamma, *(earned[[place, 0]] + (self._gamma - gamma) * mass[[place, 0]]).tolist())
            for place, gamma in enumerate(self._gammas.tolist(), 1)
        ]
        return Curves(points, points[np.count_nonzero(self._edges >= 0)], deciles, gammas)
