"""Noticing that costs have changed since training, where the model cannot follow them."""

import math
from collections.abc import Iterator

import numpy as np

from edcli.costs.fixed import CellValue, FixedPrices
from edcli.costs.forms import Costs
from edcli.costs.matrix import CostMatrix, Prices
from edcli.findings import Finding, First, Total
from edcli.ingest.fixed_prices import PriceColumnReader
from edcli.log import Log
from edcli.numerics.arrays import Array
from edcli.tables.cells import Cells
from edcli.tables.table import Table
from edcli.words import quoted

_LEAST_ROWS = 30
# One cost must have moved against another by this factor, and by so many standard errors more.
_LEAST_MOVE, _STANDARD_ERRORS = 1.1, 3
_ADVICE = "so its decisions and gains may be wrong. Fit it again with today's costs"
_TWO_STAGE_ADVICE = ", or with --method two-stage, which follows them"


class FixedPriceWatch:
    """For the costs that were the same on every training row."""

    def __init__(
        self, costs: Costs, table: Table, fixed: FixedPrices, usual_prices: CostMatrix[float], follows_prices: bool
    ) -> None:
        # No method follows a column that is only part of a cost that it had to learn.
        self._beside_unknown = costs.columns_beside_unknown()
        self._columns = {
            name: value for name, value in fixed.columns.items() if name in self._beside_unknown or not follows_prices
        }
        self._reader = PriceColumnReader(self._columns, costs.text_columns(), table)
        self.needs = self._reader.needs
        self._absent = [name for name in self._columns if table.get(name) is None]
        self._is_watched = fixed.cells.map(lambda is_fixed: is_fixed and not follows_prices)
        self._cell_names, self._usual_prices = _cell_names(costs), usual_prices
        self._first_change = First[str]()
        self.findings: list[Finding] = [self._first_change]

    def look(self, cells: Cells, prices: Prices) -> None:
        columns = self._reader.read(cells)
        if not self._first_change.value:
            self._first_change.offer(next(self._changes(cells, columns, prices), None))

    def _changes(self, cells: Cells, columns: dict[str, Array], prices: Prices) -> Iterator[str]:
        watched = [(f"column {quoted(name)}", self._columns[name], values) for name, values in columns.items()]
        cell_facts = zip(self._is_watched, self._cell_names, self._usual_prices, prices, strict=True)
        watched += [(name, usual, price) for is_watched, name, usual, price in cell_facts if is_watched]
        for name, before, values in watched:
            differs = values != before if isinstance(before, str) else np.abs(values - before) > 1e-6 * abs(before)
            if len(rows := np.flatnonzero(differs)):
                yield (
                    f"{cells.origin.at(cells.lines[rows[0]])}: {name} is {_shown(values[rows[0]])}, "
                    f"but it was {_shown(before)} on every training row."
                )

    def report(self, log: Log) -> None:
        for name in self._absent:
            log.note(
                f"There is no column {quoted(name)}. It is taken to be {_shown(self._columns[name])}, as in training."
            )
        if change := self._first_change.value:
            other_way = "" if self._beside_unknown else _TWO_STAGE_ADVICE
            log.warn(f"{change} The model has not learned what that changes, {_ADVICE}{other_way}.")


class PriceBalanceWatch:
    """For the costs that varied. Larger accounts raise them together, but a new price moves one against the others."""

    def __init__(self, costs: Costs, fixed: FixedPrices, usual_prices: CostMatrix[float], training_rows: int) -> None:
        self._names, self._usual, self._training_rows = list(_cell_names(costs)), list(usual_prices), training_rows
        is_fixed = list(fixed.cells)
        self._varying = [place for place, usual in enumerate(self._usual) if usual and not is_fixed[place]]
        # A constant cost, or an amount that is only known afterwards, is taken to stay where it was.
        self._has_anchor = not costs.label_fixes_gain or any(
            self._usual[place] for place in range(4) if is_fixed[place]
        )
        self._rows, self._sums, self._squares = Total(0), Total(np.zeros(4)), Total(np.zeros(4))
        self.findings: list[Finding] = [self._rows, self._sums, self._squares]

    def look(self, prices: Prices) -> None:
        cells = list(prices)
        self._rows.value += len(prices.tp)
        for place in self._varying:
            ratio = cells[place] / self._usual[place]
            self._sums.value[place] += ratio.sum()
            self._squares.value[place] += ratio @ ratio

    def report(self, log: Log) -> None:
        if (rows := self._rows.value) < _LEAST_ROWS or not self._varying:
            return
        ratios = self._sums.value[self._varying] / rows
        variances = np.maximum(self._squares.value[self._varying] / rows - ratios**2, 0)
        doubt = _STANDARD_ERRORS * np.sqrt(variances) * math.sqrt(1 / rows + 1 / self._training_rows)
        anchor = [1.0] * self._has_anchor
        if max([*(ratios - doubt), *anchor]) > _LEAST_MOVE * min([*(ratios + doubt), *anchor]):
            moved = int(np.abs(ratios - 1).argmax())
            log.warn(
                f"{self._names[self._varying[moved]]} averages {ratios[moved]:.3g} times what it did in training, "
                f"out of step with the other costs. If that is a new price, the model cannot follow it, "
                f"{_ADVICE}{_TWO_STAGE_ADVICE}."
            )


def _cell_names(costs: Costs) -> CostMatrix[str]:
    return costs.cell_flags().map_with(costs.as_matrix(), lambda flag, text: f"{flag} {quoted(text)}")


def _shown(value: CellValue) -> str:
    return quoted(value) if isinstance(value, str) else f"{value:.7g}"
