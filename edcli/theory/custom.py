"""The profile of a user's own loss, worked out numerically on a grid of scores up to ±500."""

from collections.abc import Callable

import numpy as np

from edcli.data.expression import parse
from edcli.errors import UsageError
from edcli.log import quoted
from edcli.numerics.arrays import Array
from edcli.theory.profile import Profile, lower_hull

Partial = Callable[[Array], Array]

_FAR = 500.0
# A score of 0 means "don't act", so the scores that act start just above it.
_ACTING = np.unique(np.concatenate([[1e-300], np.geomspace(1e-7, _FAR, 500), np.linspace(0.01, 10, 1_000)]))
_IDLE = np.append(-_ACTING[:0:-1], 0.0)
_THETAS = np.unique(np.concatenate([np.geomspace(1e-3, 1, 300), np.linspace(0.002, 1, 500)]).round(12))
_NOTHING = 1e-13


def custom_profile(positive: str, negative: str) -> Profile:
    sides = _partial(positive, "--loss-pos"), _partial(negative, "--loss-neg")
    with np.errstate(all="ignore"):
        gaps = np.array([_wrong_sign_cost(sides, side * _THETAS) for side in (1, -1)])
        shapes = [_shape(side) for side in sides]
    convex, strictly, slopes, orders = zip(*shapes, strict=True)
    slope, order = (None if None in each else max(each) for each in (slopes, orders))
    shape = (all(convex), all(strictly), slope, order)
    formula = f"L1(t) = {positive}; L-1(t) = {negative}"
    free = ~(gaps > _NOTHING * max(float(side(np.zeros(1))[0]) for side in sides))
    if free.any():
        etas = (1 + np.outer([1, -1], _THETAS)[free]) / 2
        flaw = f"for eta from {etas.min():.3g} to {etas.max():.3g}, a score of the wrong sign costs nothing extra"
        return Profile("custom", formula, None, None, *shape, lambda _: 1.0, flaw)
    gap = gaps.min(axis=0)
    s = _exponent(gap)
    c = float(f"{(_THETAS / 2 / gap ** (1 / s)).max():.6g}")
    # H is only known on the grid, so each θ takes its left neighbour's value. That errs on the safe side.
    thetas, levels = lower_hull(_THETAS[1:], gap[:-1])

    def psi_inverse(level: float) -> float:
        on_grid = max(float(np.interp(level, levels, thetas)), _THETAS[1])
        return float(min(on_grid, 2 * c * level ** (1 / s), 1.0))

    return Profile("custom", formula, s, c, *shape, psi_inverse)


def _partial(text: str, flag: str) -> Partial:
    expression = parse(text, flag)
    if others := [name for name in expression.columns if name != "t"] + expression.text_columns:
        raise UsageError(f"{flag} {quoted(text)}: write the loss in terms of the score t, not {quoted(others[0])}.")

    def loss(scores: Array) -> Array:
        return np.broadcast_to(expression.evaluate(lambda _: scores, np.asarray), scores.shape)

    scores = np.concatenate([_IDLE, _ACTING])
    values = loss(scores)
    # Overflow far from 0 is fine: no best score lies there.
    bad = (values < -1e-12) | (~np.isfinite(values) & (np.abs(scores) <= 5))
    if bad.any():
        place = np.flatnonzero(bad)[np.argmin(np.abs(np.abs(scores[bad]) - 1))]
        found = f"it is {values[place]:g} at t = {scores[place]:g}"
        raise UsageError(f"{flag} {quoted(text)}: a loss must be finite and at least 0, but {found}.")
    return lambda scores: np.nan_to_num(loss(scores), nan=1e300, posinf=1e300)


def _wrong_sign_cost(sides: tuple[Partial, Partial], thetas: Array) -> Array:
    """H(η) at η = (1 + θ)/2."""
    acting, idle = (_least_risk(sides, (1 + thetas[:, None]) / 2, scores) for scores in (_ACTING, _IDLE))
    return np.asarray(np.where(thetas > 0, idle, acting) - np.minimum(acting, idle))


def _least_risk(sides: tuple[Partial, Partial], eta: Array, grid: Array) -> Array:
    """The least conditional risk over a range: the best grid point, then ever finer grids around it."""
    scores, rows = np.broadcast_to(grid, (len(eta), len(grid))), np.arange(len(eta))
    least = np.full(len(eta), np.inf)
    for _ in range(16):
        risk = eta * sides[0](scores) + (1 - eta) * sides[1](scores)
        best = risk.argmin(axis=1)
        least = np.minimum(least, risk[rows, best])
        low, high = (scores[rows, (best + step).clip(0, scores.shape[1] - 1)] for step in (-1, 1))
        scores = np.linspace(low, high, 17, axis=1)
    return least


def _exponent(gap: Array) -> float:
    """How fast H vanishes at η = ½. A larger s is always valid, so anything but a whole number rounds up."""
    second = int(_THETAS.searchsorted(2 * _THETAS[0]))
    slope = float(np.log(gap[second] / gap[0]) / np.log(_THETAS[second] / _THETAS[0]))
    return max(
        1.0, float(round(slope)) if abs(slope - round(slope)) < 0.02 else float(np.ceil(slope * 100 - 0.05) / 100)
    )


def _shape(loss: Partial) -> tuple[bool, bool, float | None, float | None]:
    """Whether it is convex and strictly so, its Lipschitz constant, and its Nemitski order."""
    scores = np.linspace(-30, 30, 6_001)
    values = loss(scores)
    bend, noise = np.diff(values, 2), 1e-13 * (1 + values[1:-1])
    convex = bool((bend >= -noise).all())
    strictly = convex and bool((bend > noise)[np.abs(scores[1:-1]) < 8].all())
    far = np.array([-1, 1]) * _FAR
    size = [float(loss(far / part).max()) for part in (4, 2, 1)]
    order: float | None = 0.0
    if size[2] > 1.01 * size[1]:
        growth = np.log2(size[2] / size[1])
        order = round(float(growth), 1) if growth < 1.2 * np.log2(size[1] / max(size[0], 1e-300)) + 0.05 else None
    if size[2] >= 1e300:
        order = None
    ends = loss(far) - loss(0.99 * far)
    coarse, fine = (
        max(np.abs(np.diff(loss(grid))).max() / (grid[1] - grid[0]), np.abs(ends).max() / (0.01 * _FAR))
        for grid in (scores, np.linspace(-30, 30, 120_001))
    )
    # A jump looks ever steeper on a finer grid.
    is_lipschitz = order is not None and order <= 1 and fine < 1.5 * coarse + 1e-12
    return convex, strictly, float(f"{fine:.6g}") if is_lipschitz else None, order
