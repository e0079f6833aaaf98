"""What really happened on some rows."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from edcli.numerics.arrays import Array


@dataclass(frozen=True, eq=False)
class Outcomes:
    """The arrays have shape (rows,). A `gain` is always the realised one; a model's estimate is `expected_gain`."""

    gain: Array
    weight: Array
    idle_cost: Array  # What the row costs if it is not acted on.
    event: Array  # What a two-stage model learns the chance of.

    def __len__(self) -> int:
        return len(self.gain)

    @property
    def is_gaining(self) -> Array:
        return np.asarray(self.gain > 0)

    def take(self, rows: Array) -> Outcomes:
        """`rows` is a mask, or positions."""
        return Outcomes(self.gain[rows], self.weight[rows], self.idle_cost[rows], self.event[rows])
