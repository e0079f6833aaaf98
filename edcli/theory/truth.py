"""The true regrets of a scorer, where each row's conditional gain and stake are known."""

from dataclasses import dataclass

import numpy as np

from edcli.numerics.arrays import Array
from edcli.numerics.losses import Loss
from edcli.theory.assumptions import Assumptions
from edcli.theory.bounds import bounds, spread_bound
from edcli.theory.profile import lower_hull, profile_of


@dataclass(frozen=True)
class Truth:
    regret: float
    surrogate_regret: float | None
    bounds: dict[str, float]  # `exact` first. Empty without a loss.
    gain_error_l1: float
    gain_error_l2: float


class TruthMeter:
    def __init__(self, loss: Loss | None) -> None:
        self._loss = loss
        self._sums = np.zeros(6)
        self._hull = np.zeros(1), np.zeros(1)
        self._spread = 0.0

    def add(self, gain: Array, stake: Array, weight: Array, score: Array, expected_gain: Array) -> None:
        size, error = np.abs(gain), expected_gain - gain
        stake = np.maximum(stake, size)
        excess = np.zeros(len(gain))
        if loss := self._loss:
            theta = size / np.maximum(stake, 1e-300)
            risk = (stake + gain) / 2 * loss.value(score) + (stake - gain) / 2 * loss.value(-score)
            excess = np.maximum(risk - stake * loss.best_risk(theta), 0)  # Lemma 3.
            # The hull of all rows is the hull of the hull so far and these.
            self._hull = lower_hull(np.append(self._hull[0], size), np.append(self._hull[1], stake * loss.psi(theta)))
            self._spread = max(self._spread, float((stake - size).max(initial=0)))
        wrong = size * ((score > 0) != (gain > 0))  # Lemma 1.
        self._sums += [weight.sum(), *(weight @ each for each in (wrong, excess, stake, np.abs(error), error**2))]

    def result(self) -> Truth:
        regret, rho, stake, l1, l2 = (self._sums[1:] / self._sums[0]).tolist()
        if self._loss is None:
            return Truth(regret, None, {}, l1, l2**0.5)
        general = bounds(profile_of(self._loss), Assumptions(mean_stake=stake or None))
        if self._loss.s == 2:
            general.append(spread_bound(self._loss.c, self._spread, ""))
        exact = float(np.interp(rho, self._hull[1], self._hull[0]))
        return Truth(regret, rho, {"exact": exact} | {bound.name: bound.at(rho) for bound in general}, l1, l2**0.5)
