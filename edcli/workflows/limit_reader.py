"""Reading which part of a table each row is in, and what each part is allowed."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from edcli.errors import DataError
from edcli.findings import Finding
from edcli.ingest.fold_columns import GroupReader
from edcli.log import Log
from edcli.numerics.arrays import Array, constant_rows, drain_rows, take_rows
from edcli.scoring.limits import Limits
from edcli.scoring.rationing import Rationing
from edcli.spelling import literal_key
from edcli.tables.blocks import ColumnNeeds
from edcli.tables.cells import Cells
from edcli.tables.origin import Origin
from edcli.tables.table import Table
from edcli.words import counted, quoted

# With more parts than this share of the rows, --per was hardly meant so.
_MOST_PARTS_PER_ROW, _LEAST_ROWS = 0.9, 20


@dataclass(frozen=True, eq=False)
class LimitCells:
    """The arrays have shape (rows,)."""

    part: Array
    limits: dict[str, Array]  # By flag, for those that are columns.
    origin: Origin
    lines: Array

    def take(self, mask: Array) -> LimitCells:
        limits = {flag: values[mask] for flag, values in self.limits.items()}
        return LimitCells(take_rows(self.part, mask), limits, self.origin, self.lines[mask])


class LimitReader:
    def __init__(self, limits: Limits, table: Table) -> None:
        self.limits = limits
        self._per = None if limits.per is None else table.find(limits.per, "--per")
        self._part_reader = GroupReader(self._per, literal_key) if self._per else None
        named = {"--top": limits.top_column, "--budget": limits.budget_column}
        self._columns = {flag: table.find(name, flag) for flag, name in named.items() if name}
        self.needs = ColumnNeeds.of(numbers=self._columns.values(), texts=filter(None, [self._per]))
        self.findings: list[Finding] = [self._part_reader.numbering] if self._part_reader else []
        self._parts: list[Array] = []
        self._limit_of_part = {flag: np.empty(0) for flag in self._columns}  # NaN until a row of the part is added.

    def read(self, cells: Cells) -> LimitCells:
        part = self._part_reader.read(cells) if self._part_reader else constant_rows(0, cells.rows)
        limits = {flag: _read_limit(cells, flag, column) for flag, column in self._columns.items()}
        return LimitCells(part, limits, cells.origin, cells.lines)

    def renumbered(self, rows: LimitCells) -> LimitCells:
        """Of the copy whose findings were last merged."""
        if not self._part_reader:
            return rows
        return replace(rows, part=np.array(self._part_reader.numbering.of_merged, int)[rows.part])

    def add(self, rows: LimitCells) -> None:
        """Take in rows that have passed every check."""
        self._parts.append(rows.part)
        for flag, values in rows.limits.items():
            parts, first_rows = np.unique(rows.part, return_index=True)
            known = self._limit_of_part[flag]
            if (lacking := int(rows.part.max(initial=-1)) + 1 - len(known)) > 0:
                known = self._limit_of_part[flag] = np.pad(known, (0, lacking), constant_values=np.nan)
            known[parts] = np.where(np.isnan(known[parts]), values[first_rows], known[parts])
            if len(differing := np.flatnonzero(values != known[rows.part])):
                row = differing[0]
                raise DataError(
                    f"{rows.origin.at(rows.lines[row])}: {flag} column {quoted(self._columns[flag])} is "
                    f"{values[row]:.15g}, but was {known[rows.part[row]]:.15g} on an earlier row with the same "
                    f"{quoted(self._per or '')}. It must be constant within each."
                )

    def rationing(self, log: Log, weight: Array | None = None) -> Rationing:
        """For all the rows that were added. It can be asked for once."""
        part = drain_rows(self._parts).astype(np.intp, copy=False)
        copies = constant_rows(1.0, len(part)) if weight is None else weight
        are_whole = weight is None or bool((weight == np.floor(weight)).all())
        copies_by_part = np.bincount(part, copies)
        self._warn_of_odd_parts(part, log)
        from_columns = {flag: np.nan_to_num(values) for flag, values in self._limit_of_part.items()}
        most_copies, budget = from_columns.get("--top"), from_columns.get("--budget")
        if most_copies is None:
            most_copies = self.limits.most_copies(copies_by_part, are_whole)
        if budget is None and self.limits.budget is not None:
            budget = np.full(len(copies_by_part), self.limits.sum_of_money)
        return Rationing(part=part, copies=copies, are_whole=are_whole, most_copies=most_copies, budget=budget)

    def _warn_of_odd_parts(self, part: Array, log: Log) -> None:
        if not (self._per and self._part_reader):
            return
        if blank_rows := int(np.count_nonzero(part == self._part_reader.number_of_blank)):
            log.warn(
                f"--per {quoted(self._per)}: it is blank on {counted(blank_rows, 'row')}. They count as one more value."
            )
        parts = int(np.count_nonzero(np.bincount(part)))
        if len(part) >= _LEAST_ROWS and parts > _MOST_PARTS_PER_ROW * len(part):
            log.warn(
                f"--per {quoted(self._per)}: it has {parts:,} values in {len(part):,} rows, so nearly every row is on "
                "its own. Use a coarser column, such as a date without its time."
            )


def _read_limit(cells: Cells, flag: str, column: str) -> Array:
    values = cells.numbers(column)
    is_allowed = (values >= 0) & ((values == np.floor(values)) | (flag == "--budget"))
    wanted = "a sum" if flag == "--budget" else "a whole number"
    cells.fault(
        ~is_allowed,
        lambda row: f"{flag} column {quoted(column)} holds {cells.quoted_cell(column, row)}, not {wanted} of 0 or more",
        spares_left_out=True,
    )
    return values
