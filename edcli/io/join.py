"""Joining outcomes that came later, in a file of their own, to the data.

The needed columns of that file are held in memory, and each block of the data looks its rows up by a key that matches
as text.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from edcli.arrays import Array
from edcli.batches import Accumulator, Batch, First, Total
from edcli.errors import DataError, UsageError
from edcli.io.blocks import ColumnNeeds
from edcli.io.cells import Cells, DistinctTexts, JoinedColumn
from edcli.io.files import Data
from edcli.io.scan import EVIDENCE_ROWS, Scan
from edcli.io.sources import Origin
from edcli.io.table import ColumnNames, Table
from edcli.log import Log
from edcli.spelling import YES_NO, level_key, suggest_column
from edcli.text import counted, joined, mention, quoted

# A file may rightly hold the outcomes of other campaigns too, but hardly more than this.
_MOST_UNUSED_SHARE = 0.9
_YES_NO_CODES = {word: code for pair in YES_NO for word, code in zip(pair, (1, 0), strict=True)}


@dataclass(frozen=True)
class OutcomesSource:
    """The file of --outcomes, and the key of --on."""

    data: Data
    key: str


def outcomes_source(data: Data | None, key: str | None) -> OutcomesSource | None:
    """Pair --outcomes with --on, or return None if neither is given."""
    if data is None and key is None:
        return None
    if data is None or key is None:
        raise UsageError(
            f"{mention('--outcomes')} and {mention('--on')} go together: the file of outcomes, and the key that both "
            "files have."
        )
    return OutcomesSource(data, key)


@contextmanager
def open_outcomes(source: OutcomesSource | None, names: Iterable[str], log: Log) -> Iterator[LateOutcomes | None]:
    """Open the file of outcomes, if there is one. Of a workbook, the sheet with the key and these names is read."""
    if source is None:
        yield None
        return
    with source.data.needing([source.key, *names]).open_table(log) as table:
        yield LateOutcomes(table, source.key)


class LateOutcomes:
    """An open file of outcomes. It is read once, when it is known which of its columns are needed."""

    def __init__(self, table: Table, key: str) -> None:
        self.table, self.key = table, table.find(key, "--on")
        self._columns: _KeyedColumns | None = None

    @property
    def last_column(self) -> str:
        """The last column other than the key, which is the default outcome."""
        others = [name for name in self.table.names if name != self.key]
        if not others:
            raise DataError(f"{self.table.name}: it has only the key column {quoted(self.key)}, and no outcome.")
        return others[-1] if self.table.last_column == self.key else self.table.last_column

    def columns(self, needs: ColumnNeeds) -> _KeyedColumns:
        """Read the needed columns. Every pass over the data has the same needs, so later calls reuse the first's."""
        self._columns = self._columns or _KeyedColumns(self.table, self.key, needs)
        return self._columns


def names_with_outcomes(table: Table, late: LateOutcomes | None) -> ColumnNames:
    """Return the column names that flags and expressions may use."""
    return _NamesOfBoth(table, late.table) if late else table


@dataclass(frozen=True)
class _NamesOfBoth:
    """The column names of the data and its outcomes. A column that both have goes by the data's spelling."""

    data: Table
    late: Table

    def get(self, name: str, loosely: bool = True) -> str | None:
        return self.data.get(name, loosely) or self.late.get(name, loosely)

    def find(self, name: str, wanted_by: str, in_every_file: bool = True) -> str:
        if self.late.get(name) is None:
            is_meant_for_late = self.data.get(name) is None and wanted_by in ("--value", "--label")
            return (self.late if is_meant_for_late else self.data).find(name, wanted_by, in_every_file)
        return self.data.get(name) or self.late.find(name, wanted_by, in_every_file)


class OutcomeJoin:
    """One pass over the data, in which each block gets its rows' late columns.

    The outcome comes from the late file. Any other column does so only if the data lacks it. Where only some of the
    data's files have outcomes filled in, those files keep them. Either way, no outcome is lost in silence.
    """

    def __init__(self, late: LateOutcomes, table: Table, needs: ColumnNeeds, outcome_columns: list[str]) -> None:
        self._late_name, self._data_name, self._key = late.table.name, table.name, table.find(late.key, "--on")
        if all(late.table.get(name) in (None, late.key) for name in outcome_columns):
            raise DataError(
                f"{late.table.name}: there is no column {quoted(outcome_columns[0])} beside the key, which "
                f"{mention('--outcomes')} needs. {suggest_column(outcome_columns[0], late.table.names)}"
            )
        self._late_names = {
            name: late.table.find(name, "--outcomes")
            for name in needs.numbers | needs.texts
            if late.table.get(name) not in (None, late.key) and (name in outcome_columns or table.get(name) is None)
        }
        late_numbers, late_texts = (
            [late_name for name, late_name in self._late_names.items() if name in names]
            for names in (needs.numbers, needs.texts)
        )
        self._columns = late.columns(ColumnNeeds.of(numbers=late_numbers, texts=late_texts))
        self._outcomes = [name for name in outcome_columns if name in self._late_names]
        self._label_codes = {
            name: self._columns.label_codes(self._late_names[name]) for name in set(self._outcomes) - needs.numbers
        }
        self._settled_files = _files_that_keep_outcomes(table, self._outcomes)
        only_late = self._late_names.keys() - table.names
        self.needs = ColumnNeeds.of(
            numbers=needs.numbers.difference(only_late), texts=needs.texts.difference(only_late) | {self._key}
        )
        self._rows = Total(0)
        # For each late row: the rows that match it, those that nearly do, and those that keep another outcome.
        self._matches, self._near_misses, self._disputes = (
            Total(np.zeros(len(self._columns.keys), np.int64)) for _ in range(3)
        )
        self._first_key, self._first_near_miss, self._first_lost = First[str](), First[str](), First[str]()
        self.accumulators: list[Accumulator] = [
            self._rows,
            self._near_misses,
            self._matches,
            self._first_key,
            self._first_near_miss,
            self._disputes,
            self._first_lost,
        ]

    def add_columns(self, cells: Cells) -> Array:
        """Add the late columns to a block. Return the mask of the rows with no match, whose late cells are blank."""
        keys = keys_of(cells.columns[self._key])
        indices = self._columns.index.indices_of(keys)
        if cells.origin.index in self._settled_files:
            for name in self._outcomes:
                own, late = map(np.nan_to_num, self._own_and_late(cells, name, indices))
                np.add.at(self._disputes.value, indices.filter(own != late).drop_nulls().to_numpy(), 1)
            no_rows = pl.repeat(None, cells.rows, dtype=pl.UInt32, eager=True)
            for name in self._late_names.keys() - cells.columns.keys():
                cells.add_column(name, self._columns.column(self._late_names[name], no_rows), self._late_name)
            return np.zeros(cells.rows, bool)
        for name in filter(cells.columns.__contains__, self._outcomes):
            own, late = self._own_and_late(cells, name, indices)
            for row in np.flatnonzero((np.abs(own) > 0) & np.isnan(late) & ~cells.block.is_no_data)[:1]:
                where = cells.origin.at(int(cells.lines[row]))
                self._first_lost.offer(f"{where}: column {quoted(name)} holds {cells.quoted_cell(name, row)}")
        for name, late_name in self._late_names.items():
            cells.add_column(name, self._columns.column(late_name, indices), self._late_name)
        is_unmatched = indices.is_null().to_numpy()
        np.add.at(self._matches.value, indices.drop_nulls().to_numpy(), 1)
        self._rows.value += cells.rows
        self._first_key.offer(next(iter(keys), ""))
        self._note_near_misses(keys.filter(is_unmatched))
        return is_unmatched

    def _own_and_late(self, cells: Cells, name: str, indices: pl.Series) -> tuple[Array, Array]:
        """Read a block's own and late outcomes as numbers that compare. A blank or a word such as `pending` is NaN."""
        late, blanks = self._columns.column(self._late_names[name], indices), np.full(cells.rows, np.nan)
        if late.numbers is not None:
            return cells.trial_copy().numbers(name) if name in cells.columns else blanks, late.numbers.to_numpy()

        def coded(texts: pl.Series | None) -> Array:
            if texts is None:
                return blanks
            distinct = DistinctTexts.of(texts)
            return distinct.by_row(self._label_codes[name].get(level_key(text), np.nan) for text in distinct.texts)

        return coded(cells.columns.get(name)), coded(late.texts)

    def _note_near_misses(self, unmatched: pl.Series) -> None:
        if not len(unmatched):
            return
        near = self._columns.respelled(unmatched)
        np.add.at(self._near_misses.value, self._columns.index.indices_of(near.drop_nulls()).to_numpy(), 1)
        if near.count() and not self._first_near_miss.value:
            first = int(near.is_not_null().arg_true()[0])
            self._first_near_miss.offer(f"{quoted(unmatched[first])} and {quoted(near[first])}")

    def why_unmatched(self, cells: Cells, row: int) -> str:
        """Say why a row has no match, for its fault."""
        key = keys_of(cells.columns[self._key].slice(int(row), 1))
        if not key[0]:
            return f"the key column {quoted(self._key)} has no value"
        near = self._columns.respelled(key)[0] if self._first_near_miss.value else None
        hint = f", which has {quoted(near)}, but keys must match as text" if near else ""
        return f"the key {quoted(key[0])} is not in {self._late_name}{hint}"

    def report(self, log: Log, unmatched_are_zero: bool) -> None:
        """Note how many rows matched, and refuse a join that would lose outcomes, or count them twice."""
        rows, matches, near_miss = self._rows.value, self._matches.value, self._first_near_miss.value
        late_name, matched, first_key = self._late_name, int(matches.sum()), self._first_key.value or ""
        if rows and not matched:
            examples = near_miss or f"{quoted(first_key)} and {quoted(self._columns.keys[0])}"
            raise DataError(
                f"{mention('--on', quoted(self._key))}: no key of {self._data_name} is in {late_name}. They match as "
                f"text, and the two files have keys such as {examples}."
            )
        # Where the other spelling has a row of its own in the data, the two are different keys.
        if lost := int(self._near_misses.value[matches == 0].sum()):
            raise DataError(
                f"{mention('--on', quoted(self._key))}: {counted(lost, 'row')} would match but for letter case or "
                f"zeros, such as {near_miss}. Keys match as text, so save both files with the same."
            )
        if len(shared := np.flatnonzero(matches > 1)):
            raise DataError(
                f"{mention('--on', quoted(self._key))}: several rows of {self._data_name} have one key, such as "
                f"{quoted(self._columns.keys[int(shared[0])])} ({counted(len(shared), 'key')} in all), so its outcome "
                "would count more than once. Give each row a key of its own, or keep one row for each."
            )
        if own := self._first_lost.value:
            raise DataError(
                f"{own}, but {late_name} has no outcome for that row, so {mention('--outcomes')} would wipe it. If the "
                "column is out of date, empty it or rename it. If not, give the rows that wait for an outcome as a "
                f"file of their own with that column empty, or add the others to {late_name}."
            )
        # Where another row takes the late outcome, the same person has come twice.
        if len(disputed := np.flatnonzero((self._disputes.value > 0) & (matches == 0))):
            raise DataError(
                f"{mention('--outcomes')}: {late_name} differs from a file that has outcomes of its own on "
                f"{counted(len(disputed), 'key')}, such as {quoted(self._columns.keys[int(disputed[0])])}. To use "
                f"the late outcomes, empty that file's column. To keep its own, take those keys out of {late_name}."
            )
        unused = int(np.count_nonzero(matches == 0))
        log.note(
            f"Matched {matched:,} of {counted(rows, 'row')} with {late_name}, on {quoted(self._key)}."
            + (f" Its rows that match none: {unused:,}." if unused else "")
        )
        if settled := list(self._settled_files.values()):
            log.note(f"Files that keep their own outcomes: {joined(settled)}.")
        if unmatched_are_zero and unused > _MOST_UNUSED_SHARE * len(matches):
            log.warn(
                f"{mention('--outcomes')}: {unused:,} of the {len(matches):,} rows of {late_name} match no row of "
                f"{self._data_name}, whose other rows count as 0. Check that the two files belong together."
            )


def _files_that_keep_outcomes(table: Table, outcomes: list[str]) -> dict[int, str]:
    """Name the files that have some outcome filled in, by their indices, unless that would leave none to join."""
    if table.has_one_file:
        return {}
    outlines = table.outlines
    filled = {index: each.origin.name for index, each in enumerate(outlines) if table.has_values(index, outcomes)}
    return filled if len(filled) < len(outlines) else {}


# Looking rows up by their keys.


class _KeyedColumns:
    """Some columns of a table, read into memory, whose rows all have different keys."""

    def __init__(self, table: Table, key: str, needs: ColumnNeeds) -> None:
        def read(cells: Cells) -> _Rows:
            keys = keys_of(cells.columns[key])
            cells.fault((keys == "").to_numpy(), lambda _: f"the key column {quoted(key)} has no value")
            numbers = {name: pl.Series(cells.numbers(name)) for name in sorted(needs.numbers)}
            texts = {name: cells.columns[name] for name in sorted(needs.texts)}
            return _Rows(keys, numbers, texts, cells.origin, cells.lines)

        blocks = list(Scan(table, needs.union(ColumnNeeds.of(texts=[key])), offers_rejects=False).blocks(read))
        if not any(len(block.keys) for block in blocks):
            raise DataError(f"{table.name}: it has no rows.")
        self.keys = pl.concat([block.keys for block in blocks], rechunk=True)
        _check_all_differ(self.keys, blocks)
        self._numbers = pl.concat([pl.DataFrame(block.numbers) for block in blocks], rechunk=True)
        self._texts = pl.concat([pl.DataFrame(block.texts) for block in blocks], rechunk=True)
        blocks.clear()  # Their memory is freed before the keys are sorted.
        self.index = _Index(self.keys)

    def column(self, name: str, indices: pl.Series) -> JoinedColumn:
        """Gather a column's cells at these indices. A null index gives a null."""
        numbers, texts = (frame.get_column(name, default=None) for frame in (self._numbers, self._texts))
        return JoinedColumn(
            numbers=None if numbers is None else numbers.gather(indices),
            texts=None if texts is None else texts.gather(indices),
            first_texts=None if texts is None else texts.head(EVIDENCE_ROWS),
        )

    def label_codes(self, name: str) -> dict[str, int]:
        """Give each label of a column a number by its key, with 1 for any yes and 0 for any no."""
        labels = filter(None, map(level_key, self._texts[name].drop_nulls().unique(maintain_order=True)))
        return {label: code for code, label in enumerate(labels, 2)} | _YES_NO_CODES

    def respelled(self, keys: pl.Series) -> pl.Series:
        """Return, for each key, one of ours that differs only as a spreadsheet would change it, or null."""
        return self.keys.gather(self._loose_index.indices_of(loose_keys(keys)))

    @cached_property
    def _loose_index(self) -> _Index:
        return _Index(loose_keys(self.keys))


@dataclass(frozen=True, eq=False)
class _Rows(Batch):
    keys: pl.Series
    numbers: dict[str, pl.Series]
    texts: dict[str, pl.Series]
    origin: Origin
    lines: Array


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


class _Index:
    """Sorted keys, for binary search. A Polars join would hash every key again for each block."""

    def __init__(self, keys: pl.Series) -> None:
        self._order = keys.arg_sort()
        self._sorted = keys.gather(self._order).rechunk()

    def indices_of(self, keys: pl.Series) -> pl.Series:
        """Return the index of each key, or null where there is none."""
        nearest = self._sorted.search_sorted(keys, "left").clip(upper_bound=len(self._sorted) - 1)
        return self._order.gather(nearest).set(self._sorted.gather(nearest) != keys, None)


def keys_of(texts: pl.Series) -> pl.Series:
    return texts.fill_null("").str.strip_chars().alias("key")


def loose_keys(keys: pl.Series) -> pl.Series:
    """Drop the differences that a spreadsheet makes: letter case, leading zeros and decimal zeros."""
    return keys.str.to_lowercase().str.replace(r"[.,]0+$", "").str.replace(r"^0+(.)", "${1}")
