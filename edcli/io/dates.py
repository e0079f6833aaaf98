"""Reading dates in their usual spellings, as days since 1970.

Polars cannot read them for us. It refuses `31st Jan` and `Sept`, and takes the year `55` for 2055 where saved models
take it for 1955.
"""

import re
from collections.abc import Mapping
from datetime import UTC, datetime
from functools import lru_cache

from edcli.options import DateOrder

# A cell's value under each order of day and month that it allows. Empty if it is no date.
WrittenDate = Mapping[DateOrder, float]

ENDLESS_DATES = ("infinity", "-infinity")

_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_WEEKDAY = re.compile(r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? ")
_TIME = re.compile(
    r"(?:[t:]|,? )(?P<hour>\d{1,2}):(?P<minute>\d\d)(?::(?P<second>\d\d(?:\.\d+)?))? ?(?P<half>[ap]m)?"
    r" ?(?:z|utc|gmt|(?P<zone_sign>[-+])(?P<zone_hours>\d\d):?(?P<zone_minutes>\d\d)?)?$"
)
_DAY = r"(?P<day>\d{1,2})(?:st|nd|rd|th)?"
_MONTH_NAME = r"(?P<month>[a-z]{3,9})\.?"
_YEAR = r"(?P<year>\d{4}|\d\d)"
_LIKELY_YEAR = r"(?P<year>(?:19|20)\d\d)"
_IN_CLEAR_ORDER = [
    re.compile(pattern, re.ASCII)
    for pattern in (
        r"(?P<year>\d{4})(?P<mark>[-/.])(?P<month>\d{1,2})(?P=mark)(?P<day>\d{1,2})",
        rf"{_LIKELY_YEAR}(?P<month>\d\d)(?P<day>\d\d)",
        rf"{_LIKELY_YEAR}[-/](?P<month>\d\d)",
        rf"(?P<month>\d\d?)/{_LIKELY_YEAR}",
        rf"{_DAY}\.?[-/ ]?{_MONTH_NAME},?[-/ ]?{_YEAR}",
        rf"{_MONTH_NAME}[-/ ]{_DAY},?[-/ ]{_YEAR}",
        rf"{_MONTH_NAME}[-/ ](?P<year>\d{{4}})",
        rf"{_MONTH_NAME}(?:-| ?')(?P<year>\d\d)",
        rf"(?P<year>\d{{4}})[-/ ]{_MONTH_NAME}[-/ ]{_DAY}",
    )
]
_IN_EITHER_ORDER = re.compile(
    rf"(?P<first>\d{{1,2}})(?P<mark>[-/.]) ?(?P<second>\d{{1,2}})(?P=mark) ?{_YEAR}", re.ASCII
)


@lru_cache(maxsize=1 << 15)  # The same days come in every block.
def read_date(text: str) -> WrittenDate:
    """Read a date, with any time of day, under each order of day and month that it allows."""
    text, time_in_days = _WEEKDAY.sub("", text.strip().lower()), 0.0
    if time := _TIME.search(text):
        text, time_in_days = text[: time.start()], _in_days(time)
    by_order: dict[DateOrder, float | None]
    if date := _IN_EITHER_ORDER.fullmatch(text):
        by_order = {
            "dmy": _days_since_1970(date["year"], month=date["second"], day=date["first"]),
            "mdy": _days_since_1970(date["year"], month=date["first"], day=date["second"]),
        }
    elif date := next(filter(None, (pattern.fullmatch(text) for pattern in _IN_CLEAR_ORDER)), None):
        days = _days_since_1970(date["year"], date["month"], date.groupdict().get("day", "1"))
        by_order = {"dmy": days, "mdy": days}
    else:
        return {}
    return {order: days + time_in_days for order, days in by_order.items() if days is not None}


def is_endless(text: str) -> bool:
    """Return whether a cell is what databases write for a date that never comes. It counts as a missing value."""
    return text.strip().lower() in ENDLESS_DATES


def _in_days(time: re.Match[str]) -> float:
    """Convert a time of day to days since midnight in UTC."""
    hour = int(time["hour"])
    if time["half"]:
        hour = hour % 12 + (12 if time["half"] == "pm" else 0)
    zone_minutes = 60 * int(time["zone_hours"] or 0) + int(time["zone_minutes"] or 0)
    if time["zone_sign"] == "-":
        zone_minutes = -zone_minutes
    minutes = 60 * hour + int(time["minute"]) - zone_minutes + float(time["second"] or 0) / 60
    return minutes / (24 * 60)


def _days_since_1970(year: str, month: str, day: str) -> float | None:
    """Count the days since 1970, or return None if there is no such day. Two digits are a year from 1950 to 2049."""
    full_year = int(year)
    if len(year) == 2:
        full_year += 2000 if full_year < 50 else 1900
    named = [number for number, name in enumerate(_MONTHS, 1) if name.startswith(month)]
    try:
        date = datetime(full_year, named[0] if named else int(month), int(day), tzinfo=UTC)
    except ValueError:
        return None
    return date.timestamp() / 86_400
