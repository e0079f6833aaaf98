"""What each column of a training table holds. The facts come out the same in any order of the rows."""

import threading
from collections.abc import Iterable

import numpy as np
import polars as pl

from edcli.ingest.value_sample import ValueSample
from edcli.spelling import MISSING_WORDS
from edcli.tables.blocks import Block, ColumnNeeds
from edcli.tables.date_text import ENDLESS_DATES
from edcli.tables.typed_cells import as_numbers, is_quantity

# Past this many different values, a column is no short list of choices.
MANY_VALUES = 20
_CODE_DIGITS = 4
_SAY_NOTHING = [*MISSING_WORDS, *ENDLESS_DATES, "none"]


class ColumnFacts:
    def __init__(self, name: str) -> None:
        self.name = name
        # The cells that are plain numbers, with either decimal mark.
        self.plain_cells, self.low, self.high, self.are_whole = 0, np.inf, -np.inf, True
        self.numbers = ValueSample()  # It is given up once they have fractions and are many.
        self.has_many_fractions = False
        self._has_short_number = self._has_leading_zero = False
        # The other cells. Those with no digit can be neither numbers nor dates.
        self.with_digits, self.words = ValueSample(), ValueSample()
        self._lock = threading.Lock()

    @property
    def filled(self) -> int:
        return self.plain_cells + self.with_digits.cells + self.words.cells

    @property
    def may_be_zero_padded(self) -> bool:
        """Only the text can show that."""
        return self.are_whole and not self._has_short_number

    @property
    def is_zero_padded(self) -> bool:
        return self.may_be_zero_padded and self._has_leading_zero

    def add(self, cells: pl.Series) -> None:
        """Float64 or text. It may be called from any thread."""
        with self._lock:
            if cells.dtype == pl.String:
                self._add_texts(cells.drop_nulls())
            else:
                self._add_numbers(cells)
                self._has_short_number |= self.low < 10 ** (_CODE_DIGITS - 1)

    def _add_texts(self, cells: pl.Series) -> None:
        numbers = cells.cast(pl.Float64, strict=False)
        if not numbers.null_count():
            self._add_written_numbers(cells, numbers)
            return
        self._add_written_numbers(cells.filter(numbers.is_not_null()), numbers.drop_nulls())
        counted = cells.filter(numbers.is_null()).alias("value").value_counts()
        texts = counted["value"].str.strip_chars()
        numbers = texts.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
        if (is_number := numbers.is_not_null()).any():
            rows = pl.Series(np.repeat(is_number.arg_true().to_numpy(), counted["count"].filter(is_number).to_numpy()))
            self._add_written_numbers(texts.gather(rows), numbers.gather(rows))
        others = counted.with_columns(texts).filter(~is_number)
        has_digit = others["value"].str.contains("[0-9]")
        self.with_digits.add_counted(others.filter(has_digit))
        words = others.filter(~has_digit)
        self.words.add_counted(words.filter(~words["value"].str.to_lowercase().is_in(_SAY_NOTHING)))

    def _add_written_numbers(self, texts: pl.Series, numbers: pl.Series) -> None:
        self._add_numbers(numbers)
        if self.may_be_zero_padded and len(texts):
            texts = texts.filter(numbers.is_finite())
            self._has_short_number = (texts.str.len_bytes() < _CODE_DIGITS).any()
            self._has_leading_zero |= texts.str.contains(r"^0[0-9]{3}").any()

    def _add_numbers(self, numbers: pl.Series) -> None:
        values = numbers.to_numpy()
        if not (is_finite := np.isfinite(values)).all():
            values = values[is_finite]
        if not len(values):
            return
        self.plain_cells += len(values)
        self.low, self.high = min(self.low, float(values.min())), max(self.high, float(values.max()))
        self.are_whole = self.are_whole and bool((values == np.floor(values)).all())
        if not self.has_many_fractions:
            self.numbers.add(pl.Series(values))
            self.has_many_fractions = not self.are_whole and self.numbers.different > MANY_VALUES


class Survey:
    def __init__(self, names: Iterable[str]) -> None:
        self.columns = {name: ColumnFacts(name) for name in names}

    def add(self, block: Block, frame: pl.DataFrame) -> None:
        for cells in frame:
            if facts := self.columns.get(cells.name):
                typed = block.typed(cells.name)
                numbers = as_numbers(typed) if typed is not None and is_quantity(typed.dtype) else None
                facts.add(cells if numbers is None else numbers)

    def needs_of_later_rows(self) -> ColumnNeeds:
        """Reading a column as numbers is faster, and tells as much unless it may be one of codes."""
        numbers = {
            name
            for name, facts in self.columns.items()
            if 0 < facts.plain_cells == facts.filled and not facts.may_be_zero_padded
        }
        return ColumnNeeds.of(numbers=numbers, texts=self.columns.keys() - numbers)
