"""Dates, which are days since 1970, in the calendar's own units."""

import math

import numpy as np

from edcli.numerics.arrays import Array

SECONDS_IN_A_DAY = 86_400
WEEKDAY_OF_1970 = 3  # A Thursday, counting from Monday.
MOST_PERIODS = 24
_MOST_WEEKS = 13
_MONTH, _QUARTER, _YEAR, _DECADE = 1, 3, 12, 120  # In months.


def date_text(days: float) -> str:
    """With its time, unless that is midnight."""
    moment = np.datetime64(round(days * SECONDS_IN_A_DAY), "s")
    return str(moment).removesuffix("T00:00:00").replace("T", " ")


def _period_starts(days: Array, months: int) -> Array:
    """The first day of the period of so many months that each date is in."""
    month = np.floor(days).astype("datetime64[D]").astype("datetime64[M]").astype(np.int64)
    return np.asarray((month - month % months).astype("datetime64[M]").astype("datetime64[D]").astype(float))


def roundest_day(low: float, high: float) -> float:
    """The start of a year, a quarter or a month, if one lies after `low` and up to `high`. Otherwise that of a day."""
    middle_and_end = np.array([(low + high) / 2, high])
    starts = [
        *(_period_starts(middle_and_end, months) for months in (_YEAR, _QUARTER, _MONTH)),
        np.floor(middle_and_end),
    ]
    return next((float(start) for start in np.concatenate(starts) if start > low), float(math.floor(high)))


def calendar_periods(dates: Array) -> tuple[Array, list[str]]:
    """The first days and the names of the shortest periods of which few have any of these dates."""
    days = np.unique(np.floor(dates))
    if len(days) <= MOST_PERIODS:
        return days, list(map(date_text, days))
    if len(mondays := np.unique(days - (days + WEEKDAY_OF_1970) % 7)) <= _MOST_WEEKS:
        return mondays, [f"week of {date_text(monday)}" for monday in mondays]
    for months in (_MONTH, _QUARTER, _YEAR, _DECADE):
        if len(starts := np.unique(_period_starts(days, months))) <= MOST_PERIODS:
            break
    return starts, [_period_name(date_text(start), months) for start in starts]


def _period_name(first_day: str, months: int) -> str:
    year, month, _ = first_day.split("-")
    if months == _QUARTER:
        return f"{year} Q{int(month) // _QUARTER + 1}"
    return {_MONTH: f"{year}-{month}", _YEAR: year}.get(months, f"{year}s")


def days_of_digits(numbers: Array) -> Array | None:
    """For numbers such as 20260131, or 202601. None unless all are such."""
    digits = numbers * 100 + 1 if numbers.max() < 1e6 else numbers
    if (digits != np.floor(digits)).any() or digits.min() < 1900_00_00 or digits.max() > 2100_00_00:
        return None
    texts = [f"{each[:4]}-{each[4:6]}-{each[6:]}" for each in map(str, digits.astype(int).tolist())]
    try:
        return np.array(texts, "datetime64[D]").astype(float)
    except ValueError:
        return None
