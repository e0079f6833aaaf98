"""Functions in money, and scoring a function once for all the actions that share it."""

from dataclasses import dataclass

import numpy as np

from edcli.dataset.batch import Batch
from edcli.numerics.arrays import Array
from edcli.scoring.contributions import Contributions
from edcli.scoring.functions import Function


def score_of(function: Function, batch: Batch) -> Array:
    if function not in batch.known_scores:
        batch.known_scores[function] = function.score(batch.matrix)
    return batch.known_scores[function]


@dataclass(frozen=True, eq=False)
class Amount:
    """A function in its own units, such as money: centre + scale × function, kept from `low` to `high`."""

    function: Function
    centre: float
    scale: float
    low: float
    high: float

    def score(self, batch: Batch) -> Array:
        return self._in_units(score_of(self.function, batch))

    def contributions(self, batch: Batch) -> Contributions:
        return self.function.contributions(batch.matrix).through(self._in_units)

    def _in_units(self, standardised: Array) -> Array:
        return np.asarray((self.centre + self.scale * standardised).clip(self.low, self.high))
