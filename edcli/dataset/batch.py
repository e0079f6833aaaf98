"""All that a scorer may see of some rows."""

from __future__ import annotations

from dataclasses import dataclass

from edcli.costs.matrix import Prices, take_prices
from edcli.numerics.arrays import Array


@dataclass(frozen=True, eq=False)
class Batch:
    matrix: Array  # (features, rows)
    prices: Prices

    def __len__(self) -> int:
        return int(self.matrix.shape[1])

    def take(self, mask: Array) -> Batch:
        return Batch(self.matrix.compress(mask, axis=1), take_prices(self.prices, mask))
