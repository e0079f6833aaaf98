"""What the bounds need to know of a loss."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from edcli.numerics.arrays import Array
from edcli.numerics.losses import Loss


@dataclass(frozen=True)
class Profile:
    """Condition (A) is |η − ½|^s ≤ c^s·H(η). A loss that is not calibrated has no s and no c."""

    loss: str
    formula: str
    s: float | None
    c: float | None
    convex: bool
    strictly_convex: bool
    lipschitz: float | None
    nemitski_order: float | None
    psi_inverse: Callable[[float], float]
    flaw: str | None = None

    @property
    def calibrated(self) -> bool:
        return self.s is not None


def profile_of(loss: Loss) -> Profile:
    def psi_inverse(level: float) -> float:
        return largest(lambda theta: float(loss.psi(np.array(theta))), level, 1.0)

    constants = (loss.s, loss.c, loss.convex, loss.strictly_convex, loss.lipschitz, loss.nemitski_order)
    return Profile(loss.name, loss.formula, *constants, psi_inverse)


def largest(increasing: Callable[[float], float], level: float, most: float = np.inf) -> float:
    """The largest x from 0 to `most` with increasing(x) ≤ level. Bisecting the exponent suits any scale."""
    low, high = 1e-150, min(most, 1e150)
    with np.errstate(over="ignore"):
        if increasing(high) <= level:
            return most
        if level <= 0 or increasing(low) > level:
            return 0.0
        for _ in range(70):
            middle = float(np.sqrt(low) * np.sqrt(high))
            low, high = (middle, high) if increasing(middle) <= level else (low, middle)
    return high


def lower_hull(x: Array, y: Array) -> tuple[Array, Array]:
    """The corners of the largest convex, increasing function from the origin that lies below some points."""
    order = np.lexsort((-y, x))
    x, y = x[order], y[order]
    useful = (x > 0) & (y < np.append(np.minimum.accumulate(y[::-1])[::-1][1:], np.inf))
    hull = [(0.0, 0.0)]
    for right, top in zip(x[useful].tolist(), y[useful].tolist(), strict=True):
        while len(hull) > 1:
            (x0, y0), (x1, y1) = hull[-2:]
            if (y1 - y0) * (right - x0) < (top - y0) * (x1 - x0):
                break
            hull.pop()
        hull.append((right, top))
    corners = np.array(hull)
    return corners[:, 0], corners[:, 1]
