"""Scott's bounds on the regret r from the surrogate regret ρ, and what they need to know of a loss and of the data.

One-letter names are the symbols of docs/theory.md, which has the formulas and their sources.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from edcli.arrays import Array
from edcli.costs.expression import parse
from edcli.errors import UsageError
from edcli.options import AssumptionOptions
from edcli.solver.losses import Loss
from edcli.text import mention, quoted

# The loss for one sign of the gain, as a function of the score, element by element.
_PartialLoss = Callable[[Array], Array]

# A custom loss is studied numerically, on these grids.
_FARTHEST_SCORE = 500.0
_COARSE_GRID = np.linspace(-30, 30, 6_001)
_FINE_GRID_POINTS = 120_001
_BOTH_ENDS = np.array([-1, 1]) * _FARTHEST_SCORE
# A score of 0 means "don't act", so the scores that act start just above it.
_ACTING_SCORES = np.unique(
    np.concatenate([[1e-300], np.geomspace(1e-7, _FARTHEST_SCORE, 500), np.linspace(0.01, 10, 1_000)])
)
_IDLE_SCORES = np.append(-_ACTING_SCORES[:0:-1], 0.0)
_THETAS = np.unique(np.concatenate([np.geomspace(1e-3, 1, 300), np.linspace(0.002, 1, 500)]).round(12))
_REFINEMENTS = 16
_ROUNDING = 1e-13
_OVERFLOW = 1e300  # What a partial loss gives where its value is too large to hold.


@dataclass(frozen=True)
class Bound:
    """One bound on the regret, with what a report says of it."""

    name: str
    source: str
    assumption: str
    constants: dict[str, float]
    at: Callable[[float], float]  # The bound on r at some ρ.

    def allows(self, regret: float) -> float:
        """Return the largest ρ at which the bound is at most `regret`."""
        return _generalised_inverse(self.at, regret)


def bounds_for(profile: Profile, assumptions: Assumptions) -> list[Bound]:
    """List every bound that applies. A name comes twice if two flags state the same condition."""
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


@contextmanager
def refusing_extreme_constants() -> Iterator[None]:
    """Turn an arithmetic error into a `UsageError`, around work on bounds whose assumptions come from a user."""
    try:
        with np.errstate(all="ignore"):
            yield
    except ArithmeticError:
        raise UsageError(
            "These assumptions give constants too large or too small to work with. Use milder numbers."
        ) from None


def spread_bound(c: float, spread: float, assumption: str) -> Bound:
    """Make the bound for a loss with s = 2, where the value's mean absolute deviation is at most `spread`."""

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


class _ConvexMinorant:
    """Theorem 3's convex lower bound on ψ: a power up to the breakpoint, then its tangent."""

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
    minorant = _ConvexMinorant(s, c, tail)
    k1 = minorant.c1 ** (-1 / minorant.p)

    def at(rho: float) -> float:
        if rho <= minorant.height:
            return float(k1 * rho ** (1 / minorant.p))
        return float(minorant.shift + rho / minorant.c2)

    constants = {
        "exponent": minorant.p,
        "delta0": tail.delta0,
        "c1": minorant.c1,
        "c2": minorant.c2,
        "breakpoint": minorant.breakpoint,
        "shift": minorant.shift,
        "K1": k1,
        "K2": minorant.height,
    }
    return Bound(tail.name, "Theorem 3", tail.words, constants, at)


def _theorem_4(s: float, c: float, tail: Tail, noise: Noise) -> Bound:
    minorant, alpha, c_d = _ConvexMinorant(s, c, tail), noise.alpha, noise.constant
    exponent = minorant.p - alpha * (minorant.p - 1)
    if alpha == 1:
        k1, k2 = 1 / (c_d * minorant(1 / c_d)), math.inf
    else:
        k1 = (c_d ** (minorant.p - 1) / minorant.c1) ** (1 / exponent)
        with np.errstate(over="ignore"):
            k2 = float(minorant.height * c_d * np.float64(c_d * minorant.breakpoint) ** (alpha / (1 - alpha)))

    def least_rho(regret: float) -> float:
        return float(c_d * regret**alpha * minorant(regret ** (1 - alpha) / c_d))

    def at(rho: float) -> float:
        return float(k1 * rho ** (1 / exponent)) if rho <= k2 else _generalised_inverse(least_rho, rho)

    constants = {"exponent": exponent, "alpha": alpha, "c_D": c_d, "K1": k1, "K2": k2}
    return Bound(f"low-noise-{tail.name}", "Theorem 4", f"{tail.words}, and {noise.words}", constants, at)


# What may be assumed of the data.


@dataclass(frozen=True)
class Tail:
    """Condition (B) or (C), reduced to what Theorem 3 and the spread bound use."""

    name: str
    words: str
    delta0: float
    beta: float  # 1 under (C), where the exponent is s itself.
    spread: float  # The most that the value strays from its mean on average, for any x.


@dataclass(frozen=True)
class Noise:
    """Condition (D), the low-noise condition."""

    words: str
    alpha: float
    constant: float


class Assumptions(AssumptionOptions):
    """The assumptions that the user made, checked and put in the forms that the theorems take."""

    def __init__(self, **values: Any) -> None:
        super().__init__(**values)
        for flag, numbers in self.by_flag().items():
            if not all(map(math.isfinite, numbers)):
                raise UsageError(f"{mention(flag)} needs finite numbers.")
            if flag != "--range" and min(numbers) <= 0:
                raise UsageError(f"{mention(flag)} needs numbers above 0.")
        if self.tail and self.tail[0] <= 1:
            raise UsageError(f"{mention('--tail')}: BETA must be above 1, or the stakes need not have a mean.")
        if self.range and self.range[0] >= self.range[1]:
            raise UsageError(f"{mention('--range')}: LO must be below HI.")
        if self.noise and self.noise[0] > 1:
            raise UsageError(f"{mention('--noise')}: ALPHA must be above 0 and at most 1.")
        if self.noise_mass and self.noise_mass[0] >= 1:
            raise UsageError(
                f"{mention('--noise-mass')}: ALPHA must be above 0 and below 1. "
                f"For ALPHA = 1, use {mention('--margin')}."
            )

    def by_flag(self) -> dict[str, tuple[float, ...]]:
        """Return the numbers of each assumption that is made, under its flag."""
        return {
            flag_of(name): value if isinstance(value, tuple) else (value,)
            for name, value in vars(self).items()
            if value is not None
        }

    def tails(self) -> list[Tail]:
        """List the assumptions that state condition (B) or (C)."""
        tails = []
        if self.variance:
            words = f"for every x, the value's variance is at most {self.variance:g}"
            tails.append(_polynomial_tail(words, beta=2, scale=self.variance, spread=math.sqrt(self.variance)))
        if self.tail:
            beta, scale = self.tail
            words = f"for every x, the value strays t from its mean with chance at most {scale:g} / t^{beta:g}"
            tails.append(_polynomial_tail(words, beta, scale, spread=beta / (beta - 1) * scale ** (1 / beta)))
        if self.sigma:
            words = f"for every x, the noise is Gaussian with a standard deviation of at most {self.sigma:g}"
            tails.append(_gaussian_tail(words, scale=1, rate=1 / (2 * self.sigma**2), spread=self.sigma))
        if self.range:
            low, high = self.range
            words = f"every value lies from {low:g} to {high:g}"
            tails.append(_gaussian_tail(words, scale=2, rate=2 / (high - low) ** 2, spread=(high - low) / 2))
        if self.subgaussian:
            scale, rate = self.subgaussian
            words = f"for every x, the value strays t from its mean with chance at most {scale:g} exp(-{rate:g} t^2)"
            tails.append(_gaussian_tail(words, scale, rate, spread=scale / 2 * math.sqrt(math.pi / rate)))
        return tails

    def noises(self) -> list[Noise]:
        """List the assumptions that state condition (D)."""
        noises = []
        if self.noise:
            alpha, constant = self.noise
            words = f"any rule errs on a share of rows of at most {constant:g} r^{alpha:g}"
            noises.append(Noise(words, alpha, constant))
        if self.noise_mass:
            alpha, mass = self.noise_mass
            words = f"the share of rows with a true gain within t of 0 is at most {mass:g} t^{alpha / (1 - alpha):g}"
            noises.append(Noise(words, alpha, constant=mass ** (1 - alpha) / alpha**alpha))
        if self.margin:
            words = f"no row's true gain lies within {self.margin:g} of 0"
            noises.append(Noise(words, alpha=1.0, constant=1 / self.margin))
        return noises


def flag_of(assumption: str) -> str:
    """Return the flag that sets a field of `Assumptions`."""
    return "--" + assumption.replace("_", "-")


def _polynomial_tail(words: str, beta: float, scale: float, spread: float) -> Tail:
    delta0 = (2 * scale / (beta - 1)) ** (1 / beta)
    return Tail("tail", words, delta0, beta, spread)


def _gaussian_tail(words: str, scale: float, rate: float, spread: float) -> Tail:
    delta0 = 2 * scale * math.sqrt(math.pi / rate)
    return Tail("subgaussian", words, delta0, 1.0, spread)


# What the bounds need to know of a loss.


@dataclass(frozen=True)
class Shape:
    """The properties of a loss that the lecture notes define."""

    convex: bool
    strictly_convex: bool
    lipschitz: float | None
    nemitski_order: float | None


@dataclass(frozen=True)
class Profile:
    """A loss's constants in condition (A), |η − ½|^s ≤ c^s·H(η). One that is not calibrated has a flaw instead."""

    loss: str
    formula: str
    s: float | None
    c: float | None
    shape: Shape
    psi_inverse: Callable[[float], float]
    flaw: str | None = None

    @property
    def calibrated(self) -> bool:
        return self.s is not None


def profile_of(loss: Loss) -> Profile:
    """Return the profile of a built-in loss."""

    def psi_inverse(level: float) -> float:
        return _generalised_inverse(lambda theta: float(loss.psi(np.array(theta))), level, most=1.0)

    shape = Shape(loss.convex, loss.strictly_convex, loss.lipschitz, loss.nemitski_order)
    return Profile(loss.name, loss.formula, loss.s, loss.c, shape, psi_inverse)


def custom_profile(positive: str, negative: str) -> Profile:
    """Work out a custom loss's profile numerically, from the expressions for L₁(t) and L₋₁(t)."""
    losses = _partial_loss(positive, "--loss-pos"), _partial_loss(negative, "--loss-neg")
    formula = f"L1(t) = {positive}; L-1(t) = {negative}"
    signed_thetas = np.outer([1, -1], _THETAS)
    with np.errstate(all="ignore"):
        wrong_sign_costs = np.array([_wrong_sign_cost(losses, thetas) for thetas in signed_thetas])
        shape = _shape_of(losses)

    loss_at_zero = max(float(loss(np.zeros(1))[0]) for loss in losses)
    is_free = ~(wrong_sign_costs > _ROUNDING * loss_at_zero)
    if is_free.any():
        etas = (1 + signed_thetas[is_free]) / 2
        flaw = f"for eta from {etas.min():.3g} to {etas.max():.3g}, a score of the wrong sign costs nothing extra"
        return Profile("custom", formula, None, None, shape, lambda _: 1.0, flaw)

    h = wrong_sign_costs.min(axis=0)
    s = _exponent(h)
    c = float(f"{(_THETAS / 2 / h ** (1 / s)).max():.6g}")
    # H is only known on the grid, so each θ takes its left neighbour's value. That errs on the safe side.
    hull_thetas, hull_levels = lower_hull(_THETAS[1:], h[:-1])

    def psi_inverse(level: float) -> float:
        by_hull = max(float(np.interp(level, hull_levels, hull_thetas)), _THETAS[1])
        by_condition_a = 2 * c * level ** (1 / s)
        return float(min(by_hull, by_condition_a, 1.0))

    return Profile("custom", formula, s, c, shape, psi_inverse)


def _partial_loss(text: str, flag: str) -> _PartialLoss:
    """Parse an expression in the score t, and check that it can be a loss."""
    expression = parse(text, flag)
    if others := [name for name in expression.columns if name != "t"] + expression.text_columns:
        raise UsageError(f"{flag} {quoted(text)}: write the loss in terms of the score t, not {quoted(others[0])}.")

    def loss(scores: Array) -> Array:
        return np.broadcast_to(expression.evaluate(lambda _: scores), scores.shape)

    scores = np.concatenate([_IDLE_SCORES, _ACTING_SCORES])
    values = loss(scores)
    # Overflow far from 0 is fine: no best score lies there.
    is_bad = (values < -1e-12) | (~np.isfinite(values) & (np.abs(scores) <= 5))
    if is_bad.any():
        nearest_to_one = np.argmin(np.abs(np.abs(scores[is_bad]) - 1))
        example = f"it is {values[is_bad][nearest_to_one]:g} at t = {scores[is_bad][nearest_to_one]:g}"
        raise UsageError(f"{flag} {quoted(text)}: a loss must be finite and at least 0, but {example}.")
    return lambda scores: np.nan_to_num(loss(scores), nan=_OVERFLOW, posinf=_OVERFLOW)


def _wrong_sign_cost(losses: Sequence[_PartialLoss], thetas: Array) -> Array:
    """Return H(η) at η = (1 + θ)/2, for each θ."""
    etas = (1 + thetas[:, None]) / 2
    acting, idle = _least_risk(losses, etas, _ACTING_SCORES), _least_risk(losses, etas, _IDLE_SCORES)
    wrong = np.where(thetas > 0, idle, acting)
    return np.asarray(wrong - np.minimum(acting, idle))


def _least_risk(losses: Sequence[_PartialLoss], etas: Array, grid: Array) -> Array:
    """Find the least conditional risk over a range of scores: on a grid, then on ever finer grids round the best.

    `etas` has shape (count, 1), and the result (count,).
    """
    if_positive, if_negative = losses
    rows = np.arange(len(etas))
    scores = np.broadcast_to(grid, (len(etas), len(grid)))
    least = np.full(len(etas), np.inf)
    for _ in range(_REFINEMENTS):
        risks = etas * if_positive(scores) + (1 - etas) * if_negative(scores)
        best = risks.argmin(axis=1)
        least = np.minimum(least, risks[rows, best])
        below = scores[rows, np.maximum(best - 1, 0)]
        above = scores[rows, np.minimum(best + 1, scores.shape[1] - 1)]
        scores = np.linspace(below, above, 17, axis=1)
    return least


def _exponent(h: Array) -> float:
    """Estimate s, the power by which H vanishes at η = ½. A larger s is always valid, so a fraction is rounded up."""
    doubled = int(_THETAS.searchsorted(2 * _THETAS[0]))
    power = float(np.log(h[doubled] / h[0]) / np.log(_THETAS[doubled] / _THETAS[0]))
    is_whole = abs(power - round(power)) < 0.02
    return max(1.0, float(round(power) if is_whole else np.ceil(power * 100 - 0.05) / 100))


# The shape of a custom loss, judged from its values on the grids.


def _shape_of(partial_losses: Sequence[_PartialLoss]) -> Shape:
    """Combine the partial losses' shapes. The whole loss has a property only as far as each of them does."""
    shapes = [_shape_of_part(loss) for loss in partial_losses]
    return Shape(
        convex=all(shape.convex for shape in shapes),
        strictly_convex=all(shape.strictly_convex for shape in shapes),
        lipschitz=_largest_if_all([shape.lipschitz for shape in shapes]),
        nemitski_order=_largest_if_all([shape.nemitski_order for shape in shapes]),
    )


def _largest_if_all(values: list[float | None]) -> float | None:
    present = [value for value in values if value is not None]
    return max(present) if len(present) == len(values) else None


def _shape_of_part(loss: _PartialLoss) -> Shape:
    values = loss(_COARSE_GRID)
    second_difference = np.diff(values, 2)
    rounding = 1e-13 * (1 + values[1:-1])
    convex = bool((second_difference >= -rounding).all())
    # Far from 0, the curvature of a strictly convex loss may be lost in rounding.
    is_central = np.abs(_COARSE_GRID[1:-1]) < 8
    strictly_convex = convex and bool((second_difference > rounding)[is_central].all())
    order = _nemitski_order(loss)
    lipschitz = _lipschitz_constant(loss) if order is not None and order <= 1 else None
    return Shape(convex, strictly_convex, lipschitz, order)


def _nemitski_order(loss: _PartialLoss) -> float | None:
    """Return the power of the score by which the loss grows, or None if it outgrows every power."""
    near, middle, far = (float(loss(_BOTH_ENDS / part).max()) for part in (4, 2, 1))
    if far >= _OVERFLOW:
        return None
    if far <= 1.01 * middle:
        return 0.0
    power, nearer_power = np.log2(far / middle), np.log2(middle / max(near, 1e-300))
    return round(float(power), 1) if power < 1.2 * nearer_power + 0.05 else None


def _lipschitz_constant(loss: _PartialLoss) -> float | None:
    slope_at_ends = np.abs(loss(_BOTH_ENDS) - loss(0.99 * _BOTH_ENDS)).max() / (0.01 * _FARTHEST_SCORE)

    def steepest(grid: Array) -> float:
        return float(max(np.abs(np.diff(loss(grid))).max() / (grid[1] - grid[0]), slope_at_ends))

    coarse, fine = steepest(_COARSE_GRID), steepest(np.linspace(-30, 30, _FINE_GRID_POINTS))
    # A jump looks ever steeper on a finer grid.
    return float(f"{fine:.6g}") if fine < 1.5 * coarse + 1e-12 else None


# Increasing functions: inverting one, and the convex one below some points.


def _generalised_inverse(increasing: Callable[[float], float], level: float, most: float = np.inf) -> float:
    """Find the largest x from 0 to `most` with increasing(x) ≤ level. Bisecting the exponent suits any scale."""
    low, high = 1e-150, min(most, 1e150)
    with np.errstate(over="ignore"):
        if increasing(high) <= level:
            return most
        if level <= 0 or increasing(low) > level:
            return 0.0
        for _ in range(70):
            middle = float(np.sqrt(low) * np.sqrt(high))
            if increasing(middle) <= level:
                low = middle
            else:
                high = middle
    return high


def lower_hull(x: Array, y: Array) -> tuple[Array, Array]:
    """Return the corners of the largest convex, increasing function from the origin below the points (x, y)."""
    order = np.lexsort((-y, x))
    x, y = x[order], y[order]
    lowest_from_here = np.minimum.accumulate(y[::-1])[::-1]
    lowest_further_on = np.append(lowest_from_here[1:], np.inf)
    may_be_corner = (x > 0) & (y < lowest_further_on)
    corners = [(0.0, 0.0)]
    for x2, y2 in zip(x[may_be_corner].tolist(), y[may_be_corner].tolist(), strict=True):
        while len(corners) > 1:
            (x0, y0), (x1, y1) = corners[-2:]
            bends_upward = (y1 - y0) * (x2 - x0) < (y2 - y0) * (x1 - x0)
            if bends_upward:
                break
            corners.pop()
        corners.append((x2, y2))
    corner_x, corner_y = np.array(corners).T
    return corner_x, corner_y
