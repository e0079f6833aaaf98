"""A score as a base plus a contribution from each feature and each known price."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from edcli.costs.matrix import CostMatrix, no_prices
from edcli.numerics.arrays import Array


@dataclass(frozen=True, eq=False)
class Contributions:
    base: float  # The score of a typical row.
    by_feature: Array  # (features, rows)
    by_price: CostMatrix[Array] | None = None  # (rows,) for each cell. None where no price plays a part.

    def prices_or_zero(self) -> CostMatrix[Array]:
        return self.by_price or no_prices(self.by_feature.shape[1])

    def total(self) -> Array:
        """Each row's score, less the base."""
        return np.asarray(sum(self.by_price or (), self.by_feature.sum(axis=0)))

    def scaled(self, factor: float | Array, base: float) -> Contributions:
        """Every contribution times a factor, which may differ from row to row, with a new base."""
        by_price = self.by_price and self.by_price.map(lambda values: values * factor)
        return Contributions(base, self.by_feature * factor, by_price)

    def __add__(self, other: Contributions) -> Contributions:
        by_price = None
        if self.by_price or other.by_price:
            by_price = self.prices_or_zero().map_with(other.prices_or_zero(), np.add)
        return Contributions(self.base + other.base, self.by_feature + other.by_feature, by_price)

    def __sub__(self, other: Contributions) -> Contributions:
        return self + other.scaled(-1.0, -other.base)

    def __rsub__(self, number: float) -> Contributions:
        return self.scaled(-1.0, number - self.base)

    def through(self, link: Callable[[Array], Array]) -> Contributions:
        """Those of link(score). Each row's contributions are scaled alike, so that they still add up."""
        linked_base = float(link(np.array([self.base]))[0])
        move = self.total()
        move = np.where(np.abs(move) < 1e-9, 1e-9, move)
        return self.scaled((link(self.base + move) - linked_base) / move, linked_base)

    def shrunk_toward(self, score: Array, base: float) -> Contributions:
        """With a new base, and as near to adding up to `score` as can be without growing or changing sign."""
        total = self.total()
        factor = np.divide(score - base, total, out=np.ones(len(total)), where=total != 0)
        return self.scaled(factor.clip(0, 1), base)

    def __mul__(self, other: Contributions) -> Contributions:
        """Those of a product. Its change is each factor's change times the other's midpoint, which is exact."""
        midpoint, other_midpoint = self.base + self.total() / 2, other.base + other.total() / 2
        return self.scaled(other_midpoint, self.base * other.base) + other.scaled(midpoint, 0.0)
