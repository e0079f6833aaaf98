"""Bounds on the regret r from the surrogate regret ρ.

One-letter names are the symbols of docs/theory.md, which has the formulas and their sources.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from edcli.errors import UsageError
from edcli.theory.assumptions import Assumptions, Noise, Tail
from edcli.theory.increasing import largest_within
from edcli.theory.profile import Profile


@dataclass(frozen=True)
class Bound:
    name: str
    source: str
    assumption: str
    constants: dict[str, float]
    at: Callable[[float], float]  # The bound on r at some ρ.

    def allows(self, regret: float) -> float:
        """The largest ρ at which the bound is at most `regret`."""
        return largest_within(self.at, regret)


@contextmanager
def workable_constants() -> Iterator[None]:
    """Around work on bounds whose assumptions come from a user."""
    try:
        with np.errstate(all="ignore"):
            yield
    except ArithmeticError:
        raise UsageError(
            "These assumptions give constants too large or too small to work with. Use milder numbers."
        ) from None


def bounds_for(profile: Profile, assumptions: Assumptions) -> list[Bound]:
    """Every bound that applies. A name comes twice if two flags state the same condition."""
    s, c = profile.s, profile.c
    if s is None or c is None:
        return []
    bounds = []
    if s == 1:
        bounds.append(_theorem_2(c))
    else:
        tails = assumptions.tails()
        bounds += [_theorem_3(s, c, tail) for tail in tails]
        bounds += [_theorem_4(s, c, tail, noise) for tail in tails for noise in assumptions.noises()]
        if tails and s == 2:
            narrowest = min(tails, key=lambda tail: tail.spread)
            bounds.append(spread_bound(c, narrowest.spread, narrowest.words))
    if assumptions.mean_stake:
        bounds.append(_mean_stake_bound(s, profile.psi_inverse, assumptions.mean_stake))
    return bounds


def spread_bound(c: float, spread: float, assumption: str) -> Bound:
    def at(rho: float) -> float:
        u = 4 * c * c * rho
        return (u + math.sqrt(u) * math.sqrt(u + 4 * spread)) / 2

    return Bound("spread", "not in the paper", assumption, {"exponent": 2, "M": spread}, at)


def _mean_stake_bound(s: float, psi_inverse: Callable[[float], float], stake: float) -> Bound:
    def at(rho: float) -> float:
        return stake * psi_inverse(rho / stake)

    return Bound("mean-stake", "not in the paper", f"the mean stake is {stake:g}", {"exponent": s, "W": stake}, at)


def _theorem_2(c: float) -> Bound:
    return Bound("linear", "Theorem 2", "none", {"exponent": 1, "K1": 2 * c}, lambda rho: 2 * c * rho)


class _Floor:
    """Theorem 3's convex floor under ψ: a power up to the breakpoint, then its tangent."""

    def __init__(self, s: float, c: float, tail: Tail) -> None:
        self.p = p = 1 + tail.beta * (s - 1)
        self.c2 = (2 * c) ** -s * 2 ** (1 - s)
        self.c1 = self.c2 / tail.delta0 ** (p - 1)
        self.breakpoint = tail.delta0 * p ** (-1 / (p - 1))
        self.shift = self.breakpoint * (1 - 1 / p)
        self.height = self.c1 * self.breakpoint**p

    def __call__(self, regret: float) -> float:
        if regret <= self.breakpoint:
            return float(self.c1 * regret**self.p)
        return float(self.c2 * (regret - self.shift))


def _theorem_3(s: float, c: float, tail: Tail) -> Bound:
    floor = _Floor(s, c, tail)
    k1 = floor.c1 ** (-1 / floor.p)

    def at(rho: float) -> float:
        if rho <= floor.height:
            return float(k1 * rho ** (1 / floor.p))
        return float(floor.shift + rho / floor.c2)

    constants = {
        "exponent": floor.p,
        "delta0": tail.delta0,
        "c1": floor.c1,
        "c2": floor.c2,
        "breakpoint": floor.breakpoint,
        "shift": floor.shift,
        "K1": k1,
        "K2": floor.height,
    }
    return Bound(tail.name, "Theorem 3", tail.words, constants, at)


def _theorem_4(s: float, c: float, tail: Tail, noise: Noise) -> Bound:
    floor, alpha, c_d = _Floor(s, c, tail), noise.alpha, noise.constant
    exponent = floor.p - alpha * (floor.p - 1)
    if alpha == 1:
        k1, k2 = 1 / (c_d * floor(1 / c_d)), math.inf
    else:
        k1 = (c_d ** (floor.p - 1) / floor.c1) ** (1 / exponent)
        with np.errstate(over="ignore"):
            k2 = float(floor.height * c_d * np.float64(c_d * floor.breakpoint) ** (alpha / (1 - alpha)))

    def least_rho(regret: float) -> float:
        return float(c_d * regret**alpha * floor(regret ** (1 - alpha) / c_d))

    def at(rho: float) -> float:
        return float(k1 * rho ** (1 / exponent)) if rho <= k2 else largest_within(least_rho, rho)

    constants = {"exponent": exponent, "alpha": alpha, "c_D": c_d, "K1": k1, "K2": k2}
    return Bound(f"low-noise-{tail.name}", "Theorem 4", f"{tail.words}, and {noise.words}", constants, at)
