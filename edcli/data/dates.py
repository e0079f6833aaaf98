"""Dates in their usual spellings, as days since 1970."""

import re
from datetime import UTC, datetime

_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_TIME = re.compile(
    r"(?:[t:]|,? )(?P<hour>\d{1,2}):(?P<minute>\d\d)(?::(?P<second>\d\d(?:\.\d+)?))? ?(?P<half>[ap]m)?"
    r" ?(?:z|utc|gmt|(?P<side>[-+])(?P<hours>\d\d):?(?P<minutes>\d\d)?)?$"
)
_DAY, _NAME, _YEAR = r"(?P<d>\d{1,2})(?:st|nd|rd|th)?", r"(?P<m>[a-z]{3,9})\.?", r"(?P<y>\d{4}|\d\d)"
_CLEAR = [
    re.compile(pattern, re.ASCII)
    for pattern in (
        r"(?P<y>\d{4})([-/.])(?P<m>\d{1,2})\2(?P<d>\d{1,2})",
        r"(?P<y>(?:19|20)\d\d)(?P<m>\d\d)(?P<d>\d\d)",
        r"(?P<y>(?:19|20)\d\d)[-/](?P<m>\d\d)",
        r"(?P<m>\d\d?)/(?P<y>(?:19|20)\d\d)",
        rf"{_DAY}\.?[-/ ]?{_NAME},?[-/ ]?{_YEAR}",
        rf"{_NAME}[-/ ]{_DAY},?[-/ ]{_YEAR}",
        rf"{_NAME}[-/ ](?P<y>\d{{4}})",
        rf"(?P<y>\d{{4}})[-/ ]{_NAME}[-/ ]{_DAY}",
    )
]
_EITHER = re.compile(rf"(\d{{1,2}})([-/.]) ?(\d{{1,2}})\2 ?{_YEAR}", re.ASCII)
_WEEKDAY = re.compile(r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? ")


def read_date(text: str) -> dict[str, float]:
    """A cell's value under each order of day and month that it allows."""
    text, days = _WEEKDAY.sub("", text.strip().lower()), 0.0
    if time := _TIME.search(text):
        text, hour = text[: time.start()], int(time["hour"])
        if time["half"]:
            hour = hour % 12 + 12 * (time["half"] == "pm")
        ahead = (60 * int(time["hours"] or 0) + int(time["minutes"] or 0)) * (-1 if time["side"] == "-" else 1)
        days = (60 * hour + int(time["minute"]) - ahead + float(time["second"] or 0) / 60) / 1440
    if match := _EITHER.fullmatch(text):
        orders = {"dmy": _days(match["y"], match[3], match[1]), "mdy": _days(match["y"], match[1], match[3])}
    elif match := next(filter(None, (pattern.fullmatch(text) for pattern in _CLEAR)), None):
        orders = dict.fromkeys(("dmy", "mdy"), _days(match["y"], match["m"], match.groupdict().get("d", "1")))
    else:
        return {}
    return {order: day + days for order, day in orders.items() if day is not None}


def _days(year: str, month: str, day: str) -> float | None:
    century = 0 if len(year) == 4 else 2000 if int(year) < 50 else 1900
    named = [number for number, name in enumerate(_MONTHS, 1) if name.startswith(month)]
    try:
        date = datetime(century + int(year), named[0] if named else int(month), int(day), tzinfo=UTC)
    except ValueError:
        return None
    return date.timestamp() / 86400
