"""Finding the known costs that never vary in training."""

import itertools
from collections import defaultdict
from collections.abc import Iterable
from typing import Self

import numpy as np

from edcli.costs.fixed import CellValue, FixedPrices
from edcli.costs.forms import Costs
from edcli.costs.matrix import Prices
from edcli.numerics.arrays import Array
from edcli.spelling import literal_key
from edcli.tables.blocks import ColumnNeeds
from edcli.tables.cells import Cells
from edcli.tables.table import Table


class PriceColumnReader:
    """Some of the columns behind the costs, as far as the table has them."""

    def __init__(self, names: Iterable[str], text_columns: set[str], table: Table) -> None:
        self._columns = {name: column for name in names if (column := table.get(name))}
        self._as_text = text_columns
        texts = {column for name, column in self._columns.items() if name in self._as_text}
        self.needs = ColumnNeeds.of(numbers=set(self._columns.values()) - texts, texts=texts)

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
        self._seen: defaultdict[str, set[CellValue]] = defaultdict(set)

    def add(self, columns: dict[str, Array]) -> None:
        for name, values in columns.items():
            if len(self._seen[name]) < 2:
                different = set((values if values.dtype == object else values[~np.isnan(values)]).tolist())
                self._seen[name].update(itertools.islice(different, 2))

    def merge(self, later: Self) -> None:
        for name, seen in later._seen.items():
            if len(self._seen[name]) < 2:
                self._seen[name] |= seen

    def result(self, costs: Costs, prices: Prices) -> FixedPrices:
        """For one action."""
        priced = costs.columns_known_in_any_cell()
        columns = {name: next(iter(seen)) for name, seen in self._seen.items() if len(seen) == 1 and name in priced}
        return FixedPrices(prices.map(lambda price: not np.ptp(price)), columns)
