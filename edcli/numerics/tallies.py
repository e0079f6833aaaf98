"""The weighted statistics of `weighted`, for many short columns at once."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from edcli.numerics.arrays import Array
from edcli.numerics.weighted import JUST_UNDER


@dataclass(frozen=True, eq=False)
class Tallies:
    """Each column's distinct values in order, and the weight on each, with one column after the other."""

    distinct: Array
    mass: Array
    sizes: Array  # (columns,): how many values each has.
    total: float  # The weight of any one column.

    @classmethod
    def of(cls, matrix: Array, weight: Array) -> Tallies:
        """`matrix` has shape (columns, rows), and no NaN."""
        order = None if weight.min() == weight.max() else matrix.argsort(axis=1)
        ordered = np.sort(matrix, axis=1) if order is None else np.take_along_axis(matrix, order, axis=1)
        is_new = np.ones(matrix.shape, bool)
        np.not_equal(ordered[:, 1:], ordered[:, :-1], out=is_new[:, 1:])
        firsts = np.flatnonzero(is_new)
        if order is None:
            mass = np.diff(firsts, append=matrix.size) * weight[0]
        else:
            mass = np.add.reduceat(weight[order].ravel(), firsts)
        distinct = ordered.ravel()[firsts].astype(np.float64)
        return cls(distinct, mass, np.count_nonzero(is_new, axis=1), float(weight.sum()))

    @cached_property
    def starts(self) -> Array:
        return np.asarray(self.sizes.cumsum() - self.sizes)

    @cached_property
    def _running(self) -> Array:
        return self.mass.cumsum()

    @cached_property
    def _before(self) -> Array:
        """For each column, the weight of those before it."""
        return np.append(0.0, self._running[self.starts[1:] - 1])

    def mean(self, values: Array) -> Array:
        """For each column, of a number that goes with each distinct value."""
        return np.asarray(np.add.reduceat(values * self.mass, self.starts) / self.total)

    def deviation(self, values: Array) -> Array:
        return np.sqrt(self.mean(np.square(values - self.mean(values).repeat(self.sizes))))

    def mid_ranks(self) -> Array:
        """For each distinct value, the share of its column's weight below it, and half of its own."""
        return np.asarray((self._running - self._before.repeat(self.sizes) - self.mass / 2) / self.total)

    def positions(self, shares: Array) -> Array:
        """Where each column first reaches some shares of its weight, as places in `distinct`: (columns, shares)."""
        found = self._running.searchsorted(self._before[:, None] + shares * self.total * JUST_UNDER)
        return np.asarray(found.clip(self.starts[:, None], (self.starts + self.sizes - 1)[:, None]))
