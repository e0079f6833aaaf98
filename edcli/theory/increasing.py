"""Increasing functions: inverting one, and the convex one below some points."""

from collections.abc import Callable

import numpy as np

from edcli.numerics.arrays import Array


def largest_within(increasing: Callable[[float], float], level: float, most: float = np.inf) -> float:
    """The largest x from 0 to `most` with increasing(x) ≤ level. Bisecting the exponent suits any scale."""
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
    """The corners of the largest convex, increasing function from the origin that lies below the points (x, y)."""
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
