"""Finding the known costs that never vary in training, and noticing later that they have changed."""

from collections.abc import Iterator

import numpy as np

from edcli.costs.fixed import CellValue, FixedPrices
from edcli.costs.forms import Costs
from edcli.costs.matrix import CostMatrix, Prices
from edcli.log import Log
from edcli.numerics.arrays import Array
from edcli.spelling import literal_key
from edcli.tables.cells import Cells
from edcli.tables.table import Table
from edcli.words import quoted


class PriceColumnReader:
    """The columns behind the known costs, as far as the table has them. A `PriceReader` asks for them."""

    def __init__(self, costs: Costs, table: Table) -> None:
        self._columns = {name: column for name in costs.known_columns() if (column := table.get(name))}
        self._as_text = costs.text_columns()

    def read(self, cells: Cells) -> dict[str, Array]:
        return {
            name: self._texts(cells, column) if name in self._as_text else cells.numbers(column)
            for name, column in self._columns.items()
        }

    @staticmethod
    def _texts(cells: Cells, column: str) -> Array:
        distinct = cells.texts(column)
        return distinct.by_row(map(literal_key, distinct.texts), object)


class FixedPriceFinder:
    def __init__(self) -> None:
        self._columns: dict[str, CellValue] | None = None

    def add(self, columns: dict[str, Array]) -> None:
        """Of one or more rows."""
        if self._columns is None:
            self._columns = {name: values[:1].tolist()[0] for name, values in columns.items()}
        self._columns = {name: value for name, value in self._columns.items() if (columns[name] == value).all()}

    def result(self, prices: Prices) -> FixedPrices:
        return FixedPrices(prices.map(lambda price: not np.ptp(price)), self._columns or {})


class ChangedPriceWatch:
    def __init__(self, costs: Costs, table: Table, fixed: FixedPrices, usual_prices: CostMatrix[float]) -> None:
        self._reader, self._fixed = PriceColumnReader(costs, table), fixed
        self._cell_names = costs.cell_flags().map_with(costs.as_matrix(), lambda flag, text: f"{flag} {quoted(text)}")
        self._usual_prices = usual_prices
        self._first_change: str | None = None

    def look(self, cells: Cells, prices: Prices) -> None:
        self._first_change = self._first_change or next(self._changes(cells, prices), None)

    def _changes(self, cells: Cells, prices: Prices) -> Iterator[str]:
        columns = self._reader.read(cells) if self._fixed.columns else {}
        watched = [
            (f"column {quoted(name)}", value, columns[name])
            for name, value in self._fixed.columns.items()
            if name in columns
        ]
        cell_facts = zip(self._fixed.cells, self._cell_names, self._usual_prices, prices, strict=True)
        watched += [(name, usual, price) for is_fixed, name, usual, price in cell_facts if is_fixed]
        for name, before, values in watched:
            differs = values != before if isinstance(before, str) else np.abs(values - before) > 1e-6 * abs(before)
            if len(rows := np.flatnonzero(differs)):
                yield (
                    f"{cells.origin.at(cells.lines[rows[0]])}: {name} is {_shown(values[rows[0]])}, "
                    f"but it was {_shown(before)} on every training row."
                )

    def report(self, log: Log) -> None:
        if self._first_change:
            log.warn(
                f"{self._first_change} The model has not learned what that changes, so its decisions and gains may be "
                "wrong. Fit it again with today's costs, or with --method two-stage, which follows them."
            )


def _shown(value: CellValue) -> str:
    return quoted(value) if isinstance(value, str) else f"{value:.7g}"
