"""Profit as a constant cost of acting varies."""

from dataclasses import dataclass

import numpy as np

from edcli.numerics.arrays import Array
from edcli.scoring.scores import Scores

_POINTS = 25


@dataclass(frozen=True)
class GammaPoint:
    gamma: float
    model_profit: float  # Deciding again at this gamma.
    all_profit: float


@dataclass(frozen=True)
class GammaCurve:
    gamma_in_force: float
    points: list[GammaPoint]


class GammaMeter:
    def __init__(self, gamma_in_force: float, is_share: bool) -> None:
        """As a share of the costs, gamma lies between 0 and 1. In money it is tried up to three times its size."""
        self._gamma_in_force = gamma_in_force
        gammas = np.linspace(0.02, 0.98, _POINTS) if is_share else gamma_in_force * np.linspace(0, 3, _POINTS)
        self._gammas = np.sort(gammas)
        # Entry n is for the rows that are worth acting on at just the n lowest gammas.
        self._weight, self._gain = np.zeros((2, _POINTS + 1))

    def add(self, scores: Scores, gain: Array, weight: Array) -> None:
        break_even_gamma = scores.expected_gain + self._gamma_in_force
        worthwhile_gammas = self._gammas.searchsorted(break_even_gamma)
        self._weight += np.bincount(worthwhile_gammas, weight, _POINTS + 1)
        self._gain += np.bincount(worthwhile_gammas, weight * gain, _POINTS + 1)

    def result(self) -> GammaCurve:
        weight_from, gain_from = (sums[::-1].cumsum()[::-1].tolist() for sums in (self._weight, self._gain))
        points = []
        for count, gamma in enumerate(self._gammas.tolist(), 1):
            saved_per_action = self._gamma_in_force - gamma
            model_profit = gain_from[count] + saved_per_action * weight_from[count]
            all_profit = gain_from[0] + saved_per_action * weight_from[0]
            points.append(GammaPoint(gamma, model_profit, all_profit))
        return GammaCurve(self._gamma_in_force, points)
