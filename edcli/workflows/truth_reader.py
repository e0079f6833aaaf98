"""Reading a simulation's true gains and stakes."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from edcli.dataset.outcomes import Outcomes
from edcli.ingest.columns import TRUTH_COLUMNS
from edcli.log import Log
from edcli.numerics.arrays import Array
from edcli.tables.blocks import ColumnNeeds
from edcli.tables.cells import Cells
from edcli.tables.table import Table

# The gains may miss their conditional means by so many standard errors in all.
_MOST_STANDARD_ERRORS = 5


@dataclass(frozen=True, eq=False)
class TrueValues:
    gain: Array
    stake: Array

    def take(self, mask: Array) -> TrueValues:
        return TrueValues(self.gain[mask], self.stake[mask])


class TruthReader:
    def __init__(self, table: Table) -> None:
        self._gain_column, self._stake_column = (table.find(name, "--truth") for name in TRUTH_COLUMNS)
        self.needs = ColumnNeeds.of(numbers=[self._gain_column, self._stake_column])
        self._total_miss = self._total_squared_miss = 0.0

    def read(self, cells: Cells) -> TrueValues:
        gain, stake = cells.numbers(self._gain_column), cells.numbers(self._stake_column)
        is_possible = np.abs(gain) <= stake * (1 + 1e-6) + 1e-6
        cells.fault(~is_possible, lambda _: "true_stake must be at least the size of true_gain")
        return TrueValues(gain, stake)

    def compare(self, truth: TrueValues, outcomes: Outcomes) -> None:
        """Note how far the realised gains lie from the true ones, for `report`."""
        miss = outcomes.weight * (outcomes.gain - truth.gain)
        self._total_miss += miss.sum()
        self._total_squared_miss += miss @ miss

    def report(self, log: Log) -> None:
        if self._total_miss**2 > _MOST_STANDARD_ERRORS**2 * self._total_squared_miss:
            log.warn(
                "true_gain does not match the gains under the model's costs. "
                "Simulate with the gamma that the model has."
            )
