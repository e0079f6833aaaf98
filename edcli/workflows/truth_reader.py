"""Reading a simulation's true gains and stakes."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from edcli.costs.menu import Menu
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
    gain: Array  # (actions, rows)
    stake: Array | None  # (rows,). It serves the bounds, which are for one action and its own gain.

    def take(self, mask: Array) -> TrueValues:
        return TrueValues(self.gain[:, mask], None if self.stake is None else self.stake[mask])


class TruthReader:
    """Each action has a column `true_gain_NAME`. For a single action, `true_gain` serves where there is none."""

    def __init__(self, menu: Menu, table: Table) -> None:
        gain, stake = TRUTH_COLUMNS
        own_columns = [f"{gain}_{action}" for action in menu.names.actions]
        is_plain = len(menu) == 1 and table.get(own_columns[0]) is None
        self._gain_columns = [table.find(name, "--truth") for name in ([gain] if is_plain else own_columns)]
        self.stake_column = table.find(stake, "--truth") if is_plain and not menu.treatment else None
        self.needs = ColumnNeeds.of(numbers=filter(None, [*self._gain_columns, self.stake_column]))
        self._total_miss, self._total_squared_miss = np.zeros((2, len(menu)))

    def read(self, cells: Cells) -> TrueValues:
        gain = np.array([cells.numbers(column) for column in self._gain_columns])
        if self.stake_column is None:
            cells.fault(np.isnan(gain).any(axis=0), lambda _: "a true gain has no value")
            return TrueValues(gain, None)
        stake = cells.numbers(self.stake_column)
        is_possible = np.abs(gain[0]) <= stake * (1 + 1e-6) + 1e-6
        cells.fault(~is_possible, lambda _: "true_stake must be at least the size of true_gain")
        return TrueValues(gain, stake)

    def compare(self, truth: TrueValues, outcomes: Outcomes) -> None:
        """Note how far the realised gains lie from the true ones, for `report`."""
        miss = outcomes.weight * (outcomes.gain - truth.gain)
        self._total_miss += miss.sum(axis=1)
        self._total_squared_miss += np.square(miss).sum(axis=1)

    def report(self, log: Log) -> None:
        if (self._total_miss**2 > _MOST_STANDARD_ERRORS**2 * self._total_squared_miss).any():
            log.warn(
                "true_gain does not match the gains under the model's costs. "
                "Simulate with the gamma that the model has."
            )
