"""Cutting numbers and dates into bands that people can read.

A band starts at its cut, and ends below the next. Dates are days since 1970, and are cut by the calendar.
"""

import math
from collections.abc import Iterator
from decimal import Decimal
from functools import cache
from itertools import pairwise

import numpy as np

from edcli.arrays import SECONDS_IN_A_DAY, Array, quantile_indices

WEEKDAY_OF_1970 = 3  # A Thursday, counting from Monday.
MOST_PERIODS = 24
_MOST_WEEKS = 13
_MONTH, _QUARTER, _YEAR, _DECADE = 1, 3, 12, 120  # In months.


def spans_to_cut(distinct: Array, mass: Array, shares: Array) -> Iterator[tuple[int, int]]:
    """Split a tally at some `shares` of its weight, into pairs of indices.

    Each pair wants one cut, above the value at its first index and up to the value at its second.
    """
    if len(distinct) <= len(shares):
        return pairwise(range(len(distinct)))
    indices, quantiles_there = np.unique(quantile_indices(mass, shares), return_counts=True)
    # A very common value, such as arrears of 0, is often a special case, so it can be cut off on both sides.
    common = indices[quantiles_there > 1]
    return pairwise(np.unique(np.concatenate([indices, common - 1, common + 1]).clip(0, len(distinct) - 1)).tolist())


def band_labels(cuts: list[str]) -> list[str]:
    """Name the bands that some cuts make. There is one more band than there are cuts."""
    if not cuts:
        return ["any value"]
    return [f"< {cuts[0]}", *(f"{low} to < {high}" for low, high in pairwise(cuts)), f">= {cuts[-1]}"]


def roundest_number(low: float, high: float) -> float:
    """Pick the roundest number that is above `low` and up to `high`."""
    above, up_to = Decimal(repr(low)), Decimal(repr(high))
    if above < 0 <= up_to:
        return 0.0
    power = Decimal(10) ** (max(abs(above), abs(up_to)).adjusted() + 1)
    while above < up_to:
        for step in (power, power / 2):
            first, last = math.floor(above / step) + 1, math.floor(up_to / step)
            if first <= last:
                return float((first + last) // 2 * step)
        power /= 10
    return high


@cache
def boundary_above(threshold: float) -> float:
    """Pick a short number between the float32s up to a threshold and those above it.

    It keeps clear of both, so it does not matter how a database rounds its last digits.
    """
    below = np.float32(threshold)
    if float(below) > threshold:
        below = np.nextafter(below, np.float32(-np.inf))
    spacing = float(np.nextafter(below, np.float32(np.inf))) - float(below)
    return roundest_number(float(below) + spacing / 4, float(below) + 3 * spacing / 4)


def number_text(number: float) -> str:
    return f"{number + 0.0:.15g}"


def as_written(value: float) -> float:
    """Find the number with the fewest digits that is the same as this one in float32."""
    return float(str(np.float32(value)))


def date_text(days: float) -> str:
    """Spell a date, with its time unless that is midnight."""
    moment = np.datetime64(round(days * SECONDS_IN_A_DAY), "s")
    return str(moment).removesuffix("T00:00:00").replace("T", " ")


def roundest_day(low: float, high: float) -> float:
    """Pick the start of a year, or else of a quarter, a month or a day, that is after `low` and up to `high`."""
    middle_and_end = np.array([(low + high) / 2, high])
    starts = [
        *(_period_starts(middle_and_end, months) for months in (_YEAR, _QUARTER, _MONTH)),
        np.floor(middle_and_end),
    ]
    return next((float(start) for start in np.concatenate(starts) if start > low), float(math.floor(high)))


def calendar_periods(dates: Array) -> tuple[Array, list[str]]:
    """Group dates into the shortest periods of which they fill only a few, and return their first days and names."""
    days = np.unique(np.floor(dates))
    if len(days) <= MOST_PERIODS:
        return days, list(map(date_text, days))
    if len(mondays := np.unique(days - (days + WEEKDAY_OF_1970) % 7)) <= _MOST_WEEKS:
        return mondays, [f"week of {date_text(monday)}" for monday in mondays]
    for months in (_MONTH, _QUARTER, _YEAR, _DECADE):
        if len(starts := np.unique(_period_starts(days, months))) <= MOST_PERIODS:
            break
    return starts, [_period_name(date_text(start), months) for start in starts]


def _period_starts(days: Array, months: int) -> Array:
    """Find the first day of each date's period, where a period lasts this many months."""
    month = np.floor(days).astype("datetime64[D]").astype("datetime64[M]").astype(np.int64)
    return np.asarray((month - month % months).astype("datetime64[M]").astype("datetime64[D]").astype(float))


def _period_name(first_day: str, months: int) -> str:
    year, month, _ = first_day.split("-")
    if months == _QUARTER:
        return f"{year} Q{int(month) // _QUARTER + 1}"
    return {_MONTH: f"{year}-{month}", _YEAR: year}.get(months, f"{year}s")


def days_of_digits(numbers: Array) -> Array | None:
    """Read numbers such as 20260131 or 202601 as dates. Return None unless all of them are such."""
    digits = numbers * 100 + 1 if numbers.max() < 1e6 else numbers
    if (digits != np.floor(digits)).any() or digits.min() < 1900_00_00 or digits.max() > 2100_00_00:
        return None
    texts = [f"{text[:4]}-{text[4:6]}-{text[6:]}" for text in map(str, digits.astype(int).tolist())]
    try:
        return np.array(texts, "datetime64[D]").astype(float)
    except ValueError:
        return None
