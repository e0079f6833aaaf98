"""Reading a column of text. Columns repeat themselves, so each different text is read once."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from edcli.numerics.arrays import Array
from edcli.tables.conventions import Conventions


class DistinctTexts(NamedTuple):
    texts: list[str]  # In order of appearance. A null is "".
    place_of_row: Array  # (rows,): each row's place in `texts`.

    @staticmethod
    def of(cells: pl.Series) -> "DistinctTexts":
        cells = cells.fill_null("")
        texts = cells.unique(maintain_order=True)
        return DistinctTexts(texts.to_list(), cells.cast(pl.Enum(texts)).to_physical().to_numpy())

    def by_row(self, by_text: Iterable[Any], dtype: type = float) -> Array:
        """From a value for each text to one for each row."""
        return np.asarray(np.array(list(by_text), dtype)[self.place_of_row])

    def first_row(self, place: int) -> int:
        return int(np.argmax(self.place_of_row == place))


class ColumnReading(NamedTuple):
    values: Array  # (rows,), with NaN for a missing or faulty cell.
    is_faulty: Array  # (rows,)
    complaint: Callable[[int], str]  # What is wrong with a faulty row's cell, as the end of a sentence.
    conventions: Conventions  # With what this column has shown.
    is_open_ended: Array | None = None  # (rows,): the mask of cells such as 3+, if there are any.
