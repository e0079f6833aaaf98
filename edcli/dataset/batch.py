"""All that a scorer may see of some rows."""

from __future__ import annotations

from dataclasses import dataclass, field

from edcli.costs.matrix import Prices, take_prices
from edcli.numerics.arrays import Array


@dataclass(frozen=True, eq=False)
class Batch:
    matrix: Array  # (features, rows)
    prices: Prices  # Those of one action.
    # What each function has said of the matrix. Actions share it, and so score a shared function once.
    known_scores: dict[object, Array] = field(default_factory=dict)

    def __len__(self) -> int:
        return int(self.matrix.shape[1])

    def take(self, mask: Array) -> Batch:
        if mask.all():
            return self
        return Batch(self.matrix.compress(mask, axis=1), take_prices(self.prices, mask))
