"""Reading dates in their usual spellings, as days since 1970.

Polars cannot read them for us. It refuses `31st Jan`, `Sept` and `Okt`, and takes every year `55` for 2055.
"""

import re
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from functools import lru_cache
from itertools import pairwise

from edcli.io.languages import month_named
from edcli.options import DateOrder

# A cell's value under each order of day and month that it allows. Empty if it is no date.
WrittenDate = Mapping[DateOrder, float]

# A year of two digits lies in the century that starts here, unless a column says otherwise.
USUAL_FIRST_YEAR = 1950
# A spreadsheet counts days from the end of 1899. These serial numbers are the years 1927 to 2119.
SERIAL_RANGE, _SERIAL_OF_1970 = (10_000, 80_000), 25_569

_SERIAL = re.compile(r"[1-7]?[0-9]{4}([.,][0-9]+)?")
_DAYS_IN_A_YEAR = 365.2425
_LONGEST_SPAN = 95  # In years.
_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_WEEKDAY = re.compile(r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? ")
_TIME = re.compile(
    r"(?:[t:]|,? )(?P<hour>\d{1,2}):(?P<minute>\d\d)(?::(?P<second>\d\d(?:\.\d+)?))? ?(?P<half>[ap]m)?"
    r" ?(?:z|utc|gmt|(?P<zone_sign>[-+])(?P<zone_hours>\d\d):?(?P<zone_minutes>\d\d)?)?$"
)
_DAY = r"(?P<day>\d{1,2})(?:st|nd|rd|th)?"
_MONTH_NAME = r"(?P<month>[^\W\d_]{3,12})\.?"
_YEAR = r"(?P<year>\d{4}|\d\d)"
_LIKELY_YEAR = r"(?P<year>(?:19|20)\d\d)"
_IN_CLEAR_ORDER = [
    re.compile(pattern)
    for pattern in (
        r"(?P<year>\d{4})(?P<mark>[-/.])(?P<month>\d{1,2})(?P=mark)(?P<day>\d{1,2})",
        rf"{_LIKELY_YEAR}(?P<month>\d\d)(?P<day>\d\d)",
        rf"{_LIKELY_YEAR}[-/](?P<month>\d\d)",
        rf"(?P<month>\d\d?)/{_LIKELY_YEAR}",
        rf"{_DAY}\.?(?: de)?[-/ ]?{_MONTH_NAME}(?: de)?,?[-/ ]?{_YEAR}(?: ?[^\W\d]\.)?",
        r"(?P<year>\d{4}) ?[年년] ?(?P<month>\d{1,2}) ?[月월] ?(?P<day>\d{1,2}) ?[日일]",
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
def read_date(text: str, first_year: int = USUAL_FIRST_YEAR) -> WrittenDate:
    """Read a date, with any time of day, under each order of day and month that it allows."""
    text, time_in_days = _WEEKDAY.sub("", " ".join(text.casefold().split())), 0.0
    if time := _TIME.search(text):
        text, time_in_days = text[: time.start()], _in_days(time)
    by_order: dict[DateOrder, float | None]
    if date := _IN_EITHER_ORDER.fullmatch(text):
        by_order = {
            "dmy": _days_since_1970(_full_year(date["year"], first_year), month=date["second"], day=date["first"]),
            "mdy": _days_since_1970(_full_year(date["year"], first_year), month=date["first"], day=date["second"]),
        }
    elif date := next(filter(None, (pattern.fullmatch(text) for pattern in _IN_CLEAR_ORDER)), None):
        days = _days_since_1970(_full_year(date["year"], first_year), date["month"], date.groupdict().get("day", "1"))
        by_order = {"dmy": days, "mdy": days}
    else:
        return {}
    return {order: days + time_in_days for order, days in by_order.items() if days is not None}


def read_serial_date(text: str) -> WrittenDate:
    """Read the number that a spreadsheet shows for a date whose format was lost."""
    if not _SERIAL.fullmatch(text.strip()) or re.fullmatch(_LIKELY_YEAR, text.strip()):
        return {}
    days = float(text.replace(",", ".")) - _SERIAL_OF_1970
    return {"dmy": days, "mdy": days}


def is_english_month(word: str) -> bool:
    return any(name.startswith(word.casefold()) for name in _MONTHS)


def first_year_around(first_day: float, last_day: float) -> int | None:
    """Start the century for years of two digits so that the dates between two days lie in its middle."""
    first, last = (1970 + day / _DAYS_IN_A_YEAR for day in (first_day, last_day))
    return round((first + last) / 2) - 50 if last - first < _LONGEST_SPAN and 1900 < first < 2100 else None


def first_year_of(texts: Iterable[str]) -> int:
    """Start the century for years of two digits so that some dates make one run. Births in 39 and 61 are in 1939."""
    short = (text for text in texts if read_date(text) != read_date(text, USUAL_FIRST_YEAR + 100))
    days = [min(read_date(text).values()) for text in short if read_date(text)]
    years = sorted({int(1970 + (day + 1) / _DAYS_IN_A_YEAR) for day in days})
    if not years:
        return USUAL_FIRST_YEAR
    steps = [(later - earlier, later) for earlier, later in pairwise(years)]
    longest_step, first = max(steps, default=(0, 0))
    if longest_step < 2 * (years[0] + 100 - years[-1]):  # The usual century cuts no run.
        return USUAL_FIRST_YEAR
    return first - 100 - (longest_step - 1) // 2


def _full_year(year: str, first_year: int) -> int:
    return first_year + (int(year) - first_year) % 100 if len(year) == 2 else int(year)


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


def _days_since_1970(year: int, month: str, day: str) -> float | None:
    """Count the days since 1970, or return None if there is no such day."""
    in_english = (number for number, name in enumerate(_MONTHS, 1) if name.startswith(month))
    number = int(month) if month.isdecimal() else next(in_english, None) or month_named(month)
    try:
        date = datetime(year, number or 0, int(day), tzinfo=UTC)
    except ValueError:
        return None
    return date.timestamp() / 86_400
