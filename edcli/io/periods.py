"""The periods of pandas, which Parquet stores as their count since 1970."""

import re

import polars as pl

_FREQUENCY = re.compile(r"\d*(?P<unit>[A-Za-z]+)(?:-(?P<end>[A-Z]{3}))?")
_MONTHS = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")
_WEEKDAYS = ("SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT")
# The second name of a unit is from before pandas 2.2.
_MONTHS_IN = {"Y": 12, "A": 12, "Q": 3, "M": 1}
_MICROSECONDS_IN = {
    name: count
    for names, count in (("h H", 3_600 * 10**6), ("min T", 60 * 10**6), ("s S", 10**6), ("ms L", 1_000), ("us U", 1))
    for name in names.split()
}
_NOT_A_TIME = -(2**63)


def period_starts(column: pl.Expr, frequency: str) -> pl.Expr | None:
    """Return the date or time at which each period starts, or None for an unknown frequency."""
    if not (match := _FREQUENCY.fullmatch(frequency)):
        return None
    unit, end = match["unit"], match["end"]
    count = column.to_physical().cast(pl.Int64).replace(_NOT_A_TIME, None)
    if unit in _MONTHS_IN and end in (None, *_MONTHS):  # A fiscal year is named after the year in which it ends.
        months = count * _MONTHS_IN[unit] + _MONTHS.index(end or "DEC") - 11
        return pl.date(1970 + months // 12, months % 12 + 1, 1)
    if unit == "W" and end in (None, *_WEEKDAYS):  # Week 0 of those that end on Sunday starts on 22 December 1969.
        return (7 * count + _WEEKDAYS.index(end or "SUN") - 10).cast(pl.Date)
    if unit == "B":  # Business days. 1970 starts three days after a Monday.
        return ((count + 3) // 5 * 7 + (count + 3) % 5 - 3).cast(pl.Date)
    if unit == "D":
        return count.cast(pl.Date)
    if unit in _MICROSECONDS_IN:
        return (count * _MICROSECONDS_IN[unit]).cast(pl.Datetime("us"))
    return count.cast(pl.Datetime("ns")) if unit in ("ns", "N") else None
