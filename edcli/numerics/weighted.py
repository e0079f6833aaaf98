"""Weighted statistics, in which a weight of k gives what k copies give. Values and weights have shape (rows,)."""

import numpy as np

from edcli.numerics.arrays import Array

# Where a share falls exactly on a step, `np.quantile(weights=...)` lets rounding pick the side, so that weights and
# copies disagree. Times this, a share always picks the lower one.
JUST_UNDER = 1 - 1e-10


def weighted_mean(values: Array, weight: Array) -> float:
    return float(values @ weight / weight.sum())


def weighted_deviation(values: Array, weight: Array) -> float:
    squares = np.square(values - weighted_mean(values, weight))
    return float(np.sqrt(weighted_mean(squares, weight)))


def is_mixed(mask: Array, weight: Array) -> bool:
    """Whether it holds on some of the rows that count, but not on all."""
    counted = mask[weight > 0]
    return bool(counted.any() and not counted.all())


def tally(values: Array, weight: Array) -> tuple[Array, Array]:
    """The distinct values in order, and the weight on each."""
    if len(weight) and weight.min() == weight.max():
        distinct, counts = np.unique(values, return_counts=True)
        return distinct, counts * weight[0]
    distinct, position = np.unique(values, return_inverse=True)
    return distinct, np.bincount(position, weight, len(distinct))


def quantile_positions(mass: Array, shares: Array) -> Array:
    """Where a tally first reaches each share of its weight."""
    running = np.cumsum(mass)
    wanted = shares * running[-1] * JUST_UNDER
    return np.asarray(running.searchsorted(wanted).clip(max=len(mass) - 1))


def weighted_quantiles(values: Array, weight: Array, shares: Array) -> Array:
    distinct, mass = tally(values, weight)
    return np.asarray(distinct[quantile_positions(mass, shares)])


def weighted_median(values: Array, weight: Array) -> float:
    """Of the values that are not NaN, and 0 if there are none."""
    present = ~np.isnan(values)
    if not present.any():
        return 0.0
    return float(weighted_quantiles(values[present], weight[present], np.array(0.5)))


def as_copies(weight: Array) -> Array:
    """The weights, scaled so that the median row counts as at least one copy. A few light rows have no say in that."""
    positive = weight[weight > 0]
    if not len(positive) or positive.min() >= 1:
        return weight
    return np.asarray(weight / min(np.median(positive), 1.0))
