"""Cutting numbers and dates into bands that people can read. A band starts at its cut, and ends below the next."""

import math
from collections.abc import Iterator
from decimal import Decimal
from itertools import pairwise

import numpy as np

from edcli.numerics.arrays import Array
from edcli.numerics.weighted import quantile_positions

_SECONDS_IN_A_DAY = 86_400
_YEAR, _QUARTER, _MONTH = 12, 3, 1
_MOST_PERIODS = 24
_DAYS_IN_A_WEEK, _FIRST_MONDAY = 7, 4


def spans_to_cut(distinct: Array, mass: Array, shares: Array) -> Iterator[tuple[int, int]]:
    """Pairs of places in a tally, with a cut wanted above the first and up to the second. `shares` part the pairs."""
    is_short = len(distinct) <= len(shares)
    places = np.arange(len(distinct)) if is_short else np.unique(quantile_positions(mass, shares))
    return pairwise(places.tolist())


def roundest_number(low: float, high: float) -> float:
    """Above `low`, and up to `high`."""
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


def roundest_day(low: float, high: float) -> float:
    """The start of a year, a quarter or a month, if one lies after `low` and up to `high`. Otherwise that of a day."""
    for months in (_YEAR, _QUARTER, _MONTH):
        if len(starts := _month_starts(low, high, months)[1:]):
            return float(starts[len(starts) // 2])
    return float(math.floor((low + high) / 2 + 1) if high - low > 1 else math.floor(high))


def _month_starts(low: float, high: float, months: int) -> Array:
    """The first day of each period of so many months, from that of `low` to that of `high`."""
    first, last = np.floor([low, high]).astype("datetime64[D]").astype("datetime64[M]").astype(np.int64)
    return (
        np.arange(first - first % months, last + 1, months)
        .astype("datetime64[M]")
        .astype("datetime64[D]")
        .astype(float)
    )


def calendar_periods(low: float, high: float) -> tuple[Array, list[str]]:
    """The cuts and the names of the shortest periods of which few span two dates."""
    first_day = math.floor(low)
    if high - first_day < _MOST_PERIODS:
        days = np.arange(first_day, math.floor(high) + 1.0)
        return days[1:], list(map(date_text, days))
    if high - low < _DAYS_IN_A_WEEK * _MOST_PERIODS / 2:
        mondays = np.arange(first_day - (first_day - _FIRST_MONDAY) % _DAYS_IN_A_WEEK, high + 1e-9, _DAYS_IN_A_WEEK)
        return mondays[1:], [f"week of {date_text(monday)}" for monday in mondays]
    for months in (_MONTH, _QUARTER, _YEAR, 10 * _YEAR):
        if len(starts := _month_starts(low, high, months)) <= _MOST_PERIODS:
            break
    return starts[1:], [_period_name(date_text(start), months) for start in starts]


def _period_name(first_day: str, months: int) -> str:
    year, month, _ = first_day.split("-")
    if months == _QUARTER:
        return f"{year} Q{int(month) // _QUARTER + 1}"
    return {_MONTH: f"{year}-{month}", _YEAR: year}.get(months, f"{year}s")


def date_text(days: float) -> str:
    """With its time, unless that is midnight."""
    moment = np.datetime64(round(days * _SECONDS_IN_A_DAY), "s")
    return str(moment).removesuffix("T00:00:00").replace("T", " ")


def number_text(number: float) -> str:
    return f"{number + 0.0:.15g}"


def as_written(value: float) -> float:
    """The shortest number that gives this one in float32."""
    return float(str(np.float32(value)))


def band_labels(cuts: list[str]) -> list[str]:
    if not cuts:
        return ["any value"]
    return [f"< {cuts[0]}", *(f"{low} to < {high}" for low, high in pairwise(cuts)), f">= {cuts[-1]}"]
