"""Array types, and the few weighted statistics that every layer needs."""

from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
# The annotation tells the model file which type to read back.
Floats = Annotated[Array, np.float64]
Ints = Annotated[Array, np.int64]


def logistic(x: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(np.minimum(-x, 700))))


def mean(values: Array, weight: Array) -> float:
    return float(values @ weight / weight.sum())


def spread(values: Array, weight: Array) -> float:
    """The weighted standard deviation."""
    return float(np.sqrt(mean(np.square(values - mean(values, weight)), weight)))


def tally(values: Array, weight: Array) -> tuple[Array, Array]:
    """The distinct values in order, and the weight on each."""
    if len(weight) and weight.min() == weight.max():
        distinct, counts = np.unique(values, return_counts=True)
        return distinct, counts * weight[0]
    distinct, position = np.unique(values, return_inverse=True)
    return distinct, np.bincount(position, weight, len(distinct))


def quantile_positions(mass: Array, shares: Array) -> Array:
    """Where a tally first reaches each share of its weight."""
    total = np.cumsum(mass)
    # The slack makes weight k and k copies agree when a share falls exactly on a step.
    return np.asarray(total.searchsorted(shares * total[-1] * (1 - 1e-10)).clip(max=len(mass) - 1))


def quantiles(values: Array, weight: Array, shares: Array) -> Array:
    distinct, mass = tally(values, weight)
    return np.asarray(distinct[quantile_positions(mass, shares)])
