"""A pass over a whole table for its decimal marks and date orders, where its first rows did not tell."""

from collections import Counter, defaultdict
from collections.abc import Collection

import polars as pl

from edcli.choices import DateOrder
from edcli.tables.blocks import ColumnNeeds
from edcli.tables.conventions import Settled
from edcli.tables.decimal_marks import DecimalMarks
from edcli.tables.scan import Onlooker
from edcli.tables.table import Table
from edcli.tables.table_file import FileRows

_DAY_AND_MONTH = r"^\D*(?P<first>[0-9]{1,2})[-/.] ?(?P<second>[0-9]{1,2})[-/.] ?[0-9]{2}"


def settle(table: Table, names: Collection[str], onlooker: Onlooker) -> list[Settled]:
    """For each file. One whose dates allow both orders takes that of the others, if they agree."""
    by_file = [_settle_file(file, names, onlooker) for file in table.files()]
    shown: defaultdict[str, set[DateOrder]] = defaultdict(set)
    for _, date_orders in by_file:
        for name, order in date_orders.items():
            shown[name].add(order)
    agreed = {name: orders.pop() for name, orders in shown.items() if len(orders) == 1}
    return [Settled(marks, {**agreed, **date_orders}) for marks, date_orders in by_file]


def _settle_file(file: FileRows, names: Collection[str], onlooker: Onlooker) -> Settled:
    needs = ColumnNeeds.of(texts=[*names, *(file.written_columns if file.origin.is_text else ())])
    marks, rows = DecimalMarks(file.dialect.decimal, file.separator), 0
    votes: defaultdict[str, Counter[DateOrder]] = defaultdict(Counter)
    for block in file.blocks():
        frame = file.frame(block, needs)
        onlooker(block, frame)
        marks = marks.after_seeing(frame.select(pl.selectors.by_name(file.written_columns, require_all=False)))
        for name in () if file.dialect.date_order else names:
            votes[name] += _order_votes(frame[name])
        rows += len(block.lines)
        file.origin.log.progress(f"Looking through {file.origin.name}: {rows:,} rows")
    return Settled(marks, {name: counts.most_common(1)[0][0] for name, counts in votes.items() if counts})


def _order_votes(cells: pl.Series) -> Counter[DateOrder]:
    """A number past 12 can only be the day."""
    dates = cells.filter(cells.str.contains(_DAY_AND_MONTH))
    if dates.is_empty():
        return Counter()
    first, second = dates.str.extract_groups(_DAY_AND_MONTH).struct.unnest().cast(pl.Int32)
    return Counter(
        {"dmy": int(((first > 12) & (second <= 12)).sum()), "mdy": int(((second > 12) & (first <= 12)).sum())}
    )
