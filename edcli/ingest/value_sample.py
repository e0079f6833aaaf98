"""A sample of a column's different values that is the same in any order of the rows."""

from typing import Self

import polars as pl

_MOST_VALUES = 5_000
_HASHES = 2**64


class ValueSample:
    """The values with the lowest hashes, so that each is there as often as it occurs, or not at all."""

    def __init__(self) -> None:
        self.cells = 0  # Of all values, sampled or not.
        self._scale = 1  # One value in so many is sampled.
        self._parts: list[pl.DataFrame] = []
        self._is_merged = False

    def add(self, values: pl.Series) -> None:
        self.cells += len(values)
        if self._scale > 1:
            values = values.filter(values.hash() < _HASHES // self._scale)
        self._keep(values.alias("value").value_counts())

    def add_counted(self, counted: pl.DataFrame) -> None:
        """It has the columns `value` and `count`."""
        self.cells += int(counted["count"].sum())
        self._keep(self._sampled(counted))

    def merge(self, other: Self) -> None:
        self.cells += other.cells
        if other._scale > self._scale:
            self._scale = other._scale
            self._parts = list(map(self._sampled, self._parts))
        for counted in other._parts:
            self._keep(self._sampled(counted))

    @property
    def is_whole(self) -> bool:
        self.counted()
        return self._scale == 1

    @property
    def different(self) -> int:
        """An estimate, unless the sample is whole."""
        return min(len(self.counted()) * self._scale, self.cells)

    def counted(self) -> pl.DataFrame:
        """Each sampled `value`, with its `count`."""
        if not self._parts:
            return pl.DataFrame(schema={"value": pl.String, "count": pl.UInt32})
        merged = self._parts[0] if self._is_merged else pl.concat(self._parts).group_by("value").sum()
        while len(merged) > _MOST_VALUES:
            self._scale *= 2
            merged = self._sampled(merged)
        self._parts, self._is_merged = [merged], True
        return merged

    def _keep(self, counted: pl.DataFrame) -> None:
        if len(counted):
            self._parts.append(counted)
            self._is_merged = False
        if sum(map(len, self._parts)) > 4 * _MOST_VALUES:
            self.counted()

    def _sampled(self, counted: pl.DataFrame) -> pl.DataFrame:
        return counted.filter(counted["value"].hash() < _HASHES // self._scale) if self._scale > 1 else counted
