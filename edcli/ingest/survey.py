"""What each column of a training table holds. The facts come out the same in any order of the rows."""

import threading
from collections.abc import Iterable
from typing import Any, Self

import numpy as np
import polars as pl

from edcli.ingest.value_sample import ValueSample
from edcli.numerics.arrays import Array
from edcli.spelling import MISSING_WORDS
from edcli.tables.blocks import Block, ColumnNeeds
from edcli.tables.date_text import ENDLESS_DATES
from edcli.tables.typed_cells import as_numbers, is_quantity

# Past this many different values, a column is no short list of choices.
MANY_VALUES = 20
_CODE_DIGITS = 4
_MOST_WAITING_TEXTS = 20_000
_WORDS_FOR_A_GAP = [*MISSING_WORDS, *ENDLESS_DATES, "none"]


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
        self._waiting: list[pl.DataFrame] = []  # Texts with their counts. Many blocks are taken in at once.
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
        if cells.dtype != pl.String:
            with self._lock:
                self._add_numbers(cells)
                self._has_short_number |= self.low < 10 ** (_CODE_DIGITS - 1)
            return
        # Both ways give the same facts. Counting first is the faster one, unless the cells may be numbers.
        if self.plain_cells or not self._waiting:
            numbers = cells.cast(pl.Float64, strict=False)
            with self._lock:
                self._add_written_numbers(cells, numbers)
            if numbers.null_count() == cells.null_count():
                return
            cells = cells.filter(numbers.is_null())
        counted = cells.drop_nulls().alias("value").value_counts()
        with self._lock:
            self._waiting.append(counted)
            if len(self._waiting) == 1 or sum(map(len, self._waiting)) > _MOST_WAITING_TEXTS:
                self.catch_up()

    def merge(self, other: Self) -> None:
        other.catch_up()
        self.plain_cells += other.plain_cells
        self.low, self.high = min(self.low, other.low), max(self.high, other.high)
        self.are_whole &= other.are_whole
        self._has_short_number |= other._has_short_number
        self._has_leading_zero |= other._has_leading_zero
        self.with_digits.merge(other.with_digits)
        self.words.merge(other.words)
        self.has_many_fractions |= other.has_many_fractions
        if not self.has_many_fractions:
            self.numbers.merge(other.numbers)
            self.has_many_fractions = not self.are_whole and self.numbers.different > MANY_VALUES

    def __getstate__(self) -> dict[str, Any]:
        self.catch_up()
        return {name: value for name, value in vars(self).items() if name != "_lock"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.Lock())

    def catch_up(self) -> None:
        """Take in the texts that wait. Until then, the facts are not whole."""
        if not any(map(len, self._waiting)):
            return
        counted = pl.concat(self._waiting, rechunk=True).with_columns(pl.col("value").str.strip_chars())
        self._waiting = [counted.clear()]
        texts, counts = counted
        numbers = texts.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
        if numbers.null_count() < len(numbers):
            self._add_written_numbers(texts, numbers, counts.to_numpy())
            counted = counted.filter(numbers.is_null())
        has_digit = counted["value"].str.contains("[0-9]")
        self.with_digits.add_counted(counted.filter(has_digit))
        words = counted.filter(~has_digit)
        self.words.add_counted(words.filter(~words["value"].str.to_lowercase().is_in(_WORDS_FOR_A_GAP)))

    def _add_written_numbers(self, texts: pl.Series, numbers: pl.Series, counts: Array | None = None) -> None:
        """`numbers` is null where the text is none."""
        self._add_numbers(numbers, counts)
        if self.may_be_zero_padded:
            texts = texts.filter(numbers.is_finite())
            self._has_short_number = (texts.str.len_bytes() < _CODE_DIGITS).any()
            self._has_leading_zero |= (texts.filter(texts.str.starts_with("0")).str.contains(r"^0[0-9]{3}")).any()

    def _add_numbers(self, numbers: pl.Series, counts: Array | None = None) -> None:
        values = numbers.to_numpy()
        if not len(values):
            return
        low, high = values.min(), values.max()
        if not (np.isfinite(low) and np.isfinite(high)):
            is_finite = np.isfinite(values)
            self._add_numbers(pl.Series(values[is_finite]), None if counts is None else counts[is_finite])
            return
        self.plain_cells += len(values) if counts is None else int(counts.sum())
        self.low, self.high = min(self.low, float(low)), max(self.high, float(high))
        self.are_whole = self.are_whole and bool((values == np.floor(values)).all())
        if self.has_many_fractions or (not self.are_whole and len(set(values[:100].tolist())) > MANY_VALUES):
            self.has_many_fractions = True
            return
        if counts is None:
            self.numbers.add(numbers)
        else:
            self.numbers.add_counted(pl.DataFrame({"value": numbers, "count": counts}))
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

    def merge(self, other: Self) -> None:
        for name, facts in self.columns.items():
            facts.merge(other.columns[name])

    def needs_of_later_rows(self) -> ColumnNeeds:
        """Reading a column as numbers is faster, and tells as much unless it may be one of codes."""
        numbers = {
            name
            for name, facts in self.columns.items()
            if 0 < facts.plain_cells == facts.filled and not facts.may_be_zero_padded
        }
        return ColumnNeeds.of(numbers=numbers, texts=self.columns.keys() - numbers)
