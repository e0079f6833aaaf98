"""A column of text as dates."""

from collections import Counter
from dataclasses import replace

import numpy as np
import polars as pl

from edcli.choices import DATE_ORDER_WORDS, DateOrder
from edcli.errors import DataError
from edcli.log import Log
from edcli.numerics.arrays import Array
from edcli.spelling import level_key
from edcli.tables.column_text import ColumnReading, DistinctTexts
from edcli.tables.conventions import Conventions
from edcli.tables.date_text import WrittenDate, is_endless, read_date
from edcli.tables.number_text import read_number
from edcli.tables.origin import Origin
from edcli.words import quoted

_THREE_PAIRS = r"^\s*(?P<first>[0-9]{2})[-/.](?P<middle>[0-9]{2})[-/.](?P<last>[0-9]{2})\b"
_LEAST_DIFFERENT_DAYS = 15


def read_date_column(
    cells: pl.Series, lines: Array, conventions: Conventions, origin: Origin, training_order: DateOrder | None
) -> ColumnReading:
    name, distinct = cells.name, DistinctTexts.of(cells)
    dates = [read_date(text) for text in distinct.texts]
    order = conventions.date_orders.get(name)
    if order is None and any(map(_depends_on_order, dates)):
        _warn_if_year_is_first(conventions.first_rows[name], origin)
        order = conventions.stated_date_order or _order_shown_by(conventions.first_rows[name], dates)
        if order is None:  # So each date that depends on the order allows both.
            place = next(place for place, date in enumerate(dates) if _depends_on_order(date))
            where = origin.at(lines[distinct.first_row(place)])
            log = Log() if name in conventions.doubted else origin.log  # Once is enough for a folder of files.
            order = _order_in_doubt(distinct.texts[place], name, where, training_order, log)
            conventions = replace(conventions, doubted=conventions.doubted | {name})
        conventions = replace(conventions, date_orders={**conventions.date_orders, name: order})
    settled_order = order or "dmy"  # With none, either gives the same.

    def complaint(row: int) -> str:
        place = int(distinct.place_of_row[row])
        if dates[place]:
            return f"but the column's dates have the {DATE_ORDER_WORDS[settled_order]} (see --date-order)"
        if read_number(distinct.texts[place]).by_mark:
            return "which is not a date. If it is a spreadsheet's serial number, format the column as dates"
        return "which is not a date"

    values = distinct.by_row(date.get(settled_order, np.nan) for date in dates)
    are_faulty = (
        settled_order not in date and bool(level_key(text)) and not is_endless(text)
        for text, date in zip(distinct.texts, dates, strict=True)
    )
    return ColumnReading(values, distinct.by_row(are_faulty, bool), complaint, conventions)


def _depends_on_order(date: WrittenDate) -> bool:
    return date.get("dmy") != date.get("mdy")


def _order_shown_by(first_cells: pl.Series, dates: list[WrittenDate]) -> DateOrder | None:
    """A date past the 12th allows only one order."""
    first_dates = [read_date(text) for text in DistinctTexts.of(first_cells).texts]
    votes = Counter(order for date in first_dates + dates if len(date) == 1 for order in date)
    return votes.most_common(1)[0][0] if votes else None


def _warn_if_year_is_first(first_cells: pl.Series, origin: Origin) -> None:
    """In 24-03-15, the last number is taken for the year. It is not, if it runs through the days of a month."""
    dates = first_cells.filter(first_cells.str.contains(_THREE_PAIRS))
    if dates.is_empty():
        return
    first, middle, last = (set(part) for part in dates.str.extract_groups(_THREE_PAIRS).struct.unnest().cast(pl.Int8))
    if max(middle) <= 12 and 28 <= max(last) <= 31 and len(last) >= max(_LEAST_DIFFERENT_DAYS, 2 * len(first)):
        origin.log.warn(
            f"{origin.name}: dates such as {quoted(dates[0])} in column {quoted(dates.name)} seem to have the year "
            "first, but are read with the year last. Save them with four digits for the year."
        )


def _order_in_doubt(text: str, name: str, where: str, training_order: DateOrder | None, log: Log) -> DateOrder:
    if text.count(".") >= 2:
        return "dmy"  # Where dates are written with dots, the day comes first.
    doubt = f"{where}: {quoted(text)} in column {quoted(name)} could have the day or the month first."
    if training_order is None:
        raise DataError(f"{doubt} Settle it with --date-order dmy or --date-order mdy.")
    log.warn(f"{doubt} It is read {DATE_ORDER_WORDS[training_order]}, as in training; --date-order settles it.")
    return training_order
