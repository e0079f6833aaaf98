"""A pass over a whole table for its decimal marks and date orders, where its first rows did not tell."""

from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Self

import polars as pl

from edcli.choices import DATE_ORDER_WORDS, DateOrder
from edcli.log import Log
from edcli.tables.blocks import ColumnNeeds
from edcli.tables.conventions import Settled
from edcli.tables.decimal_marks import DecimalMarks
from edcli.tables.scan import Onlooker
from edcli.tables.table_file import FileRows
from edcli.words import quoted

_DAY_AND_MONTH = r"^\D*(?P<first>[0-9]{1,2})[-/.] ?(?P<second>[0-9]{1,2})[-/.] ?[0-9]{2}"


@dataclass
class Evidence:
    """Of one file, or of some of its rows."""

    file_name: str
    marks: DecimalMarks
    votes: dict[str, Counter[DateOrder]]  # For each column with dates that have a day and a month.

    def merge(self, later: Self) -> None:
        by_column = {**later.marks.by_column, **self.marks.by_column}
        self.marks = replace(self.marks, by_column=by_column, seen=self.marks.seen.union(later.marks.seen))
        for name, votes in later.votes.items():
            self.votes[name] = self.votes.get(name, Counter()) + votes

    @property
    def date_orders(self) -> dict[str, DateOrder]:
        return {name: counts.most_common(1)[0][0] for name, counts in self.votes.items() if counts}

    @property
    def in_doubt(self) -> set[str]:
        """The columns whose dates all allow both orders."""
        return self.votes.keys() - self.date_orders.keys()


def settle(by_file: list[Evidence], log: Log) -> list[Settled]:
    """For each file. One whose dates allow both orders takes that of the others, if they agree."""
    shown: defaultdict[str, set[DateOrder]] = defaultdict(set)
    for evidence in by_file:
        for name, order in evidence.date_orders.items():
            shown[name].add(order)
    agreed = {name: orders.pop() for name, orders in shown.items() if len(orders) == 1}
    for name, order in agreed.items():
        if borrower := next((evidence.file_name for evidence in by_file if name in evidence.in_doubt), None):
            log.note(
                f"{borrower}: the dates in column {quoted(name)} could have the day or the month first. "
                f"They are read {DATE_ORDER_WORDS[order]}, as in the other files."
            )
    return [Settled(evidence.marks, {**agreed, **evidence.date_orders}) for evidence in by_file]


def gather_evidence(file: FileRows, names: Collection[str], onlooker: Onlooker) -> Evidence:
    needs = ColumnNeeds.of(texts=[*names, *(file.written_columns if file.origin.is_text else ())])
    marks, rows = file.known_marks, 0
    votes: defaultdict[str, Counter[DateOrder]] = defaultdict(Counter)
    for block in file.blocks():
        frame = file.frame(block, needs)
        onlooker(block, frame)
        marks = marks.after_seeing(file.written_part(frame))
        for name in () if file.dialect.date_order else names:
            if len(dates := frame[name].filter(frame[name].str.contains(_DAY_AND_MONTH))):
                votes[name] += _order_votes(dates)
        rows += len(block.lines)
        file.origin.log.progress(f"Looking through {file.origin.name}: {rows:,} rows")
    return Evidence(file.origin.name, marks, dict(votes))


def _order_votes(dates: pl.Series) -> Counter[DateOrder]:
    """A number past 12 can only be the day."""
    first, second = dates.str.extract_groups(_DAY_AND_MONTH).struct.unnest().cast(pl.Int32)
    return Counter(
        {"dmy": int(((first > 12) & (second <= 12)).sum()), "mdy": int(((second > 12) & (first <= 12)).sum())}
    )
