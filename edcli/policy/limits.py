"""The limits on how many actions are taken and how much is spent: --top, --budget and --per.

`Limits` holds the options, and `LimitReader` reads their columns. Once every row is known, it gives an `Allocation`,
which holds a model's decisions to the limits.

A part is the rows with one value of --per, or else the whole table. A row of weight w counts as w copies of itself.
"""

from __future__ import annotations

import math
import re
from dataclasses import dataclass, replace

import numpy as np

from edcli.arrays import Array, constant_rows, drain_rows, take_rows
from edcli.batches import Accumulator, Batch
from edcli.data.columns import GroupReader
from edcli.errors import DataError, UsageError
from edcli.io.blocks import ColumnNeeds
from edcli.io.cells import Cells
from edcli.io.sources import Origin
from edcli.io.table import Table
from edcli.log import Log
from edcli.models.scores import Choice, decide, of_action
from edcli.policy.budget import Items, as_far_as_fit, best_mix, within_budget
from edcli.spelling import literal_key
from edcli.text import counted, mention, quoted

_ROWS_OR_SHARE = re.compile(r"[0-9]{1,18}|(?P<percent>[0-9]{0,3}\.?[0-9]{1,18})%")
_MEANT_AS_NUMBER = re.compile(r"[-+$€£\s\d.,_%]*(\d[eE][-+]?\d+)?")
# In a table of at least so many rows, --per gets a warning if it has more parts than this share of the rows.
_LEAST_ROWS, _MOST_PARTS_PER_ROW = 20, 0.9


@dataclass(frozen=True)
class Limits:
    """The options as they were typed. With `per`, each limit may be the name of a column."""

    top: str | None = None  # Such as `500` or `10%`.
    budget: str | None = None
    per: str | None = None

    def __post_init__(self) -> None:
        if self.top is not None and not self.top_column:
            match = _ROWS_OR_SHARE.fullmatch(self.top)
            if not match or float(match["percent"] or 0) > 100:
                raise UsageError(
                    f"{mention('--top', self.top)}: give a number of rows, such as 500, or a share up to 100%, such "
                    f"as 10%. With {mention('--per')}, it may be a column."
                )
        if self.budget is not None and not self.budget_column and not 0 <= self.budget_amount < math.inf:
            raise UsageError(
                f"{mention('--budget')} must be a finite number, 0 or more, such as 2500.50. With {mention('--per')}, "
                "it may be a column."
            )

    def __bool__(self) -> bool:
        return self.top is not None or self.budget is not None

    @property
    def top_column(self) -> str | None:
        return self._as_column(self.top)

    @property
    def budget_column(self) -> str | None:
        return self._as_column(self.budget)

    def _as_column(self, text: str | None) -> str | None:
        return text if self.per is not None and text and not _MEANT_AS_NUMBER.fullmatch(text) else None

    @property
    def budget_amount(self) -> float:
        """The budget as a number, or NaN if it is not one."""
        try:
            return float(self.budget or "")
        except ValueError:
            return math.nan

    def most_copies(self, copies: Array, are_whole: bool) -> Array:
        """Return how many copies --top allows in each part, given how many each has. It must not be a column."""
        if self.top is None or not self.top.endswith("%"):
            return np.full(len(copies), float(self.top or math.inf))
        share = float(self.top.removesuffix("%")) / 100
        # Without the slack, 29% of 100 rows would round down to 28.
        return np.asarray(np.floor(share * copies * (1 + 1e-14)) if are_whole else share * copies)

    def in_words(self) -> str:
        given = {"--top": self.top, "--budget": self.budget, "--per": self.per}
        return " ".join(f"{mention(flag, text)}" for flag, text in given.items() if text is not None)


@dataclass(frozen=True, eq=False)
class LimitCells(Batch):
    """What the limits read of some rows. The arrays have shape (rows,)."""

    part: Array
    limits: dict[str, Array]  # By flag, for those that are columns.
    origin: Origin
    lines: Array


class LimitReader:
    """Reads which part each row is in, and what each part is allowed."""

    def __init__(self, limits: Limits, table: Table) -> None:
        self.limits = limits
        self._per = None if limits.per is None else table.find(limits.per, "--per")
        self._part_reader = GroupReader(self._per, literal_key) if self._per else None
        named = {"--top": limits.top_column, "--budget": limits.budget_column}
        self._columns = {flag: table.find(name, flag) for flag, name in named.items() if name}
        self.needs = ColumnNeeds.of(numbers=self._columns.values(), texts=filter(None, [self._per]))
        self.accumulators: list[Accumulator] = [self._part_reader.numbering] if self._part_reader else []
        self._parts: list[Array] = []
        self._limit_of_part = {flag: np.empty(0) for flag in self._columns}  # NaN until a row of the part is added.

    def read(self, cells: Cells) -> LimitCells:
        part = self._part_reader.read(cells) if self._part_reader else constant_rows(0, cells.rows)
        limits = {flag: _read_limit(cells, flag, column) for flag, column in self._columns.items()}
        return LimitCells(part, limits, cells.origin, cells.lines)

    def renumbered(self, rows: LimitCells) -> LimitCells:
        """Turn the numbers of parts from those of the last merged copy of this reader into this one's."""
        if not self._part_reader:
            return rows
        return replace(rows, part=np.array(self._part_reader.numbering.merged_numbers, int)[rows.part])

    def add(self, rows: LimitCells) -> None:
        """Take in rows that have passed every check. A limit's column has to be constant within each part."""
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
                    f"{rows.origin.at(rows.lines[row])}: {mention(flag)} column {quoted(self._columns[flag])} is "
                    f"{values[row]:.15g}, but was {known[rows.part[row]]:.15g} on an earlier row with the same "
                    f"{quoted(self._per or '')}. It must be constant within each."
                )

    def allocation(self, log: Log, weight: Array | None = None) -> Allocation:
        """Return the limits on all the rows that were added. It can be called only once."""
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
            budget = np.full(len(copies_by_part), self.limits.budget_amount)
        return Allocation(part=part, copies=copies, are_whole=are_whole, most_copies=most_copies, budget=budget)

    def _warn_of_odd_parts(self, part: Array, log: Log) -> None:
        if not (self._per and self._part_reader):
            return
        if blank_rows := int(np.count_nonzero(part == self._part_reader.number_of_blank)):
            log.note(
                f"{mention('--per', quoted(self._per))}: it is blank on {counted(blank_rows, 'row')}. They count as "
                "one more value."
            )
        parts = int(np.count_nonzero(np.bincount(part)))
        if len(part) >= _LEAST_ROWS and parts > _MOST_PARTS_PER_ROW * len(part):
            log.warn(
                f"{mention('--per', quoted(self._per))}: it has {parts:,} values in {len(part):,} rows, so nearly "
                "every row is on its own. Use a coarser column, such as a date without its time."
            )


def _read_limit(cells: Cells, flag: str, column: str) -> Array:
    """Read the column of --top or --budget, and fault the rows where it is not a valid limit."""
    values = cells.numbers(column)
    is_allowed = (values >= 0) & ((values == np.floor(values)) | (flag == "--budget"))
    wanted = "a sum" if flag == "--budget" else "a whole number"
    cells.fault(
        ~is_allowed,
        lambda row: (
            f"{mention(flag)} column {quoted(column)} holds {cells.quoted_cell(column, row)}, not {wanted} of 0 or more"
        ),
        spares_left_out=True,
    )
    return values


@dataclass(frozen=True, eq=False)
class CandidateRows(Batch):
    """What a limit needs to know of a model's scores. The arrays have shape (actions, rows)."""

    score: Array
    ranking_gain: Array  # The score if that is in money, and else the expected gain.
    spend: Array | None  # The expected cost of acting, if the model can work it out.

    def of_one(self, action: int) -> CandidateRows:
        """Return the same rows with only this action."""
        only = slice(action, action + 1)
        return CandidateRows(
            self.score[only], self.ranking_gain[only], None if self.spend is None else self.spend[only]
        )

    @property
    def choice(self) -> Choice:
        return Choice(self.score, self.ranking_gain)


@dataclass(frozen=True, eq=False, kw_only=True)
class Allocation:
    """The limits on each part of one table."""

    part: Array  # (rows,): each row's part, numbered from 0.
    copies: Array  # (rows,): how many rows each stands for.
    are_whole: bool  # Whether all the copies are whole numbers. Then none is split.
    most_copies: Array  # (parts,)
    budget: Array | None  # (parts,)

    def acted_shares(self, candidates: CandidateRows) -> Array:
        """Return the share of each row's copies that gets each action, with shape (actions, rows).

        The rows with the highest gains are taken, up to --top. A part whose choice then overspends is solved as a
        knapsack problem. Ties go to the higher score, and then to the earlier row.
        """
        choice = candidates.choice
        score, gain = choice.of_best.score, choice.of_best.expected_gain
        wanted = np.flatnonzero(decide(score) & (self.copies > 0))
        rows = wanted[np.lexsort((-score[wanted], -gain[wanted], self.part[wanted]))]
        part, copies, best = self.part[rows], take_rows(self.copies, rows), take_rows(choice.best, rows)
        starts = part.searchsorted(np.arange(len(self.most_copies) + 1))
        before = np.concatenate([[0], np.cumsum(copies, dtype=np.longdouble)])
        room = self.most_copies[part] - (before[:-1] - before[starts[part]]).astype(np.float64)
        taken = as_far_as_fit(copies, room) * (np.arange(len(candidates.score))[:, None] == best)
        if self.budget is not None:
            assert candidates.spend is not None
            spend = np.maximum(candidates.spend[:, rows], 0)
            spend_by_part = np.bincount(part, (taken * spend).sum(axis=0), len(self.budget))
            for overspent in np.flatnonzero(spend_by_part > self.budget).tolist():
                span = slice(starts[overspent], starts[overspent + 1])
                taken[:, span] = self._solve_knapsack(overspent, choice.take(rows[span]), spend[:, span], copies[span])
        shares = np.zeros(candidates.score.shape)
        shares[:, rows] = taken / copies
        return shares

    def _solve_knapsack(self, part: int, choice: Choice, spend: Array, copies: Array) -> Array:
        """Return the copies of one part's rows that get each action, within that part's budget."""
        assert self.budget is not None
        limits = self.most_copies[part], self.budget[part]
        if len(spend) == 1:
            items = Items(choice.expected_gain[0], spend[0], copies, self.are_whole)
            return within_budget(items, choice.score[0], *limits)
        gain = np.where(decide(choice.score), choice.expected_gain, 0)
        return best_mix(Items(gain, spend, copies, self.are_whole), *limits)

    def affordable_share(self, acted: Array, spend: Array) -> Array:
        """Return the share, up to 1, of one action on the `acted` rows that the limits allow in each part."""
        share, copies = np.ones(len(self.most_copies)), acted * self.copies
        for limit, amounts in ((self.most_copies, copies), (self.budget, copies * spend)):
            if limit is not None:
                used = np.bincount(self.part, amounts, len(share))
                is_over = used > limit * (1 + 1e-9)
                share[is_over] = np.minimum(share[is_over], limit[is_over] / used[is_over])
        return share


def queue_order(candidates: CandidateRows, action: Array, acted: Array, part: Array) -> tuple[Array, Array]:
    """Return each row's position in the order of --sort, from 0, and its rank within its part, from 1.

    The parts come in turn, each with its best rows first. `action` is the one that each row gets, or else its best.
    """
    score, gain = of_action(candidates.score, action), of_action(candidates.ranking_gain, action)
    order = np.lexsort((-score, -gain, ~acted, part))
    index = np.empty(len(order), np.int64)
    index[order] = np.arange(len(order))
    sizes = np.bincount(part)
    return index, index - (sizes.cumsum() - sizes)[part] + 1
