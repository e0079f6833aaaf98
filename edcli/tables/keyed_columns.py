"""Some columns of a table, held in memory and looked up by a key that matches as text."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from edcli.errors import DataError
from edcli.numerics.arrays import Array
from edcli.tables.blocks import ColumnNeeds
from edcli.tables.cells import Cells, JoinedColumn
from edcli.tables.file_start import EVIDENCE_ROWS
from edcli.tables.origin import Origin
from edcli.tables.scan import Scan
from edcli.tables.table import Table
from edcli.words import quoted


def keys_of(texts: pl.Series) -> pl.Series:
    return texts.fill_null("").str.strip_chars().alias("key")


class KeyedColumns:
    def __init__(self, keys: pl.Series, numbers: pl.DataFrame, texts: pl.DataFrame) -> None:
        """The keys all differ."""
        self._keys, self._numbers, self._texts = keys, numbers, texts
        self._index = _Index(keys)

    def __len__(self) -> int:
        return len(self._keys)

    @property
    def first_key(self) -> str:
        return str(self._keys[0])

    def places_of(self, keys: pl.Series) -> pl.Series:
        """Each key's row, or null."""
        return self._index.places_of(keys)

    def column(self, name: str, places: pl.Series) -> JoinedColumn:
        numbers, texts = (frame.get_column(name, default=None) for frame in (self._numbers, self._texts))
        return JoinedColumn(
            numbers=None if numbers is None else numbers.gather(places),
            texts=None if texts is None else texts.gather(places),
            first_texts=None if texts is None else texts.head(EVIDENCE_ROWS),
        )

    def respelled(self, keys: pl.Series) -> pl.Series:
        """For each key, one of ours that differs only as a spreadsheet would make it, or null."""
        return self._keys.gather(self._loose_index.places_of(_loose(keys)))

    @cached_property
    def _loose_index(self) -> _Index:
        return _Index(_loose(self._keys))


class _Index:
    """A join would hash every key again for each block."""

    def __init__(self, keys: pl.Series) -> None:
        self._order = keys.arg_sort()
        self._sorted = keys.gather(self._order).rechunk()

    def places_of(self, keys: pl.Series) -> pl.Series:
        nearest = self._sorted.search_sorted(keys, "left").clip(upper_bound=len(self._sorted) - 1)
        return self._order.gather(nearest).set(self._sorted.gather(nearest) != keys, None)


def _loose(keys: pl.Series) -> pl.Series:
    return keys.str.to_lowercase().str.replace(r"[.,]0+$", "").str.replace(r"^0+(.)", "${1}")


@dataclass(frozen=True, eq=False)
class _Rows:
    keys: pl.Series
    numbers: pl.DataFrame
    texts: pl.DataFrame
    origin: Origin
    lines: Array

    def take(self, mask: Array) -> _Rows:
        numbers, texts = (frame.filter(mask) if frame.width else frame for frame in (self.numbers, self.texts))
        return _Rows(self.keys.filter(mask), numbers, texts, self.origin, self.lines[mask])


def read_keyed_columns(table: Table, key: str, needs: ColumnNeeds) -> KeyedColumns:
    def read(cells: Cells) -> _Rows:
        keys = keys_of(cells.columns[key])
        cells.fault((keys == "").to_numpy(), lambda _: f"the key column {quoted(key)} has no value")
        numbers = pl.DataFrame({name: cells.numbers(name) for name in sorted(needs.numbers)})
        texts = pl.DataFrame([cells.columns[name] for name in sorted(needs.texts)])
        return _Rows(keys, numbers, texts, cells.origin, cells.lines)

    blocks = list(Scan(table, needs.union(ColumnNeeds.of(texts=[key])), offers_rejects=False).blocks(read))
    if not any(len(block.keys) for block in blocks):
        raise DataError(f"{table.name}: it has no rows.")
    keys = pl.concat([block.keys for block in blocks], rechunk=True)
    _check_all_differ(keys, blocks)
    return KeyedColumns(
        keys,
        pl.concat([block.numbers for block in blocks], rechunk=True),
        pl.concat([block.texts for block in blocks], rechunk=True),
    )


def _check_all_differ(keys: pl.Series, blocks: list[_Rows]) -> None:
    repeats = keys.filter(~keys.is_first_distinct())
    if not len(repeats):
        return
    first, second, *_ = (
        block.origin.at(int(line)) for block in blocks for line in block.lines[np.asarray(block.keys == repeats[0])]
    )
    raise DataError(
        f"{second}: the key {quoted(repeats[0])} has come before ({first}). "
        "Give each key one row, such as the sum of its outcomes."
    )
