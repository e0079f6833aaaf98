"""Bounds on the regret r from the surrogate regret ρ. docs/theory.md has the formulas and their sources."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from edcli.theory.assumptions import Assumptions, Noise, Tail
from edcli.theory.profile import Profile, largest


@dataclass(frozen=True)
class Bound:
    name: str
    source: str
    assumption: str
    constants: dict[str, float]
    at: Callable[[float], float]

    def allows(self, regret: float) -> float:
        """The largest ρ at which the bound is at most `regret`."""
        return largest(self.at, regret)


def bounds(profile: Profile, assumptions: Assumptions) -> list[Bound]:
    """Every bound that applies. A name comes twice if two flags state the same condition."""
    s, c = profile.s, profile.c
    if s is None or c is None:
        return []
    found = []
    if s == 1:
        found.append(Bound("linear", "Theorem 2", "none", {"exponent": 1, "K1": 2 * c}, lambda rho: 2 * c * rho))
    else:
        tails = assumptions.tails()
        found += [_theorem_3(s, c, tail) for tail in tails]
        found += [_theorem_4(s, c, tail, noise) for tail in tails for noise in assumptions.noises()]
        if tails and s == 2:
            tail = min(tails, key=lambda tail: tail.spread)
            found.append(spread_bound(c, tail.spread, tail.words))
    if stake := assumptions.mean_stake:
        words = f"the mean stake is {stake:g}"
        constants = {"exponent": s, "W": stake}
        found.append(
            Bound(
                "mean-stake", "not in the paper", words, constants, lambda rho: stake * profile.psi_inverse(rho / stake)
            )
        )
    return found


def spread_bound(c: float, spread: float, words: str) -> Bound:
    def at(rho: float) -> float:
        u = 4 * c * c * rho
        return (u + math.sqrt(u) * math.sqrt(u + 4 * spread)) / 2

    return Bound("spread", "not in the paper", words, {"exponent": 2, "M": spread}, at)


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
        return float(self.c1 * regret**self.p if regret <= self.breakpoint else self.c2 * (regret - self.shift))


def _theorem_3(s: float, c: float, tail: Tail) -> Bound:
    floor = _Floor(s, c, tail)
    k1 = floor.c1 ** (-1 / floor.p)
    constants = {"exponent": floor.p, "delta0": tail.delta0, "c1": floor.c1, "c2": floor.c2}
    constants |= {"breakpoint": floor.breakpoint, "shift": floor.shift, "K1": k1, "K2": floor.height}

    def at(rho: float) -> float:
        return float(k1 * rho ** (1 / floor.p) if rho <= floor.height else floor.shift + rho / floor.c2)

    return Bound(tail.name, "Theorem 3", tail.words, constants, at)


def _theorem_4(s: float, c: float, tail: Tail, noise: Noise) -> Bound:
    floor, alpha, scale = _Floor(s, c, tail), noise.alpha, noise.constant
    exponent = floor.p - alpha * (floor.p - 1)
    if alpha == 1:
        k1, k2 = 1 / (scale * floor(1 / scale)), math.inf
    else:
        k1 = (scale ** (floor.p - 1) / floor.c1) ** (1 / exponent)
        with np.errstate(over="ignore"):
            k2 = float(floor.height * scale * np.float64(scale * floor.breakpoint) ** (alpha / (1 - alpha)))

    def at(rho: float) -> float:
        if rho <= k2:
            return float(k1 * rho ** (1 / exponent))
        return largest(lambda r: scale * r**alpha * floor(r ** (1 - alpha) / scale), rho)

    constants = {"exponent": exponent, "alpha": alpha, "c_D": scale, "K1": k1, "K2": k2}
    return Bound(f"low-noise-{tail.name}", "Theorem 4", f"{tail.words}, and {noise.words}", constants, at)
