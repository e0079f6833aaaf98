"""What really happened on some rows."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from edcli.numerics.arrays import Array, take_rows


@dataclass(frozen=True, eq=False)
class Outcomes:
    """The arrays have shape (rows,). A `gain` is always the realised one; a model's estimate is `expected_gain`."""

    gain: Array
    weight: Array
    idle_cost: Array  # What the row costs if it is not acted on.
    event: Array  # The label is positive, or the value is above 0.
    spend: Array | None = None  # What acting on the row costs. None where acting has no price.

    def __len__(self) -> int:
        return len(self.gain)

    @property
    def is_gaining(self) -> Array:
        return np.asarray(self.gain > 0)

    def take(self, rows: Array) -> Outcomes:
        """`rows` is a mask, or positions."""
        spend = None if self.spend is None else take_rows(self.spend, rows)
        return Outcomes(self.gain[rows], self.weight[rows], self.idle_cost[rows], self.event[rows], spend)
