"""How a database spells a category's levels once it has given their column a type, as `09:00:00` for `9:00`."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from decimal import Decimal

import numpy as np

from edcli.arrays import SECONDS_IN_A_DAY
from edcli.io.dates import read_date
from edcli.options import DateOrder
from edcli.spelling import YES_NO, level_key

_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)(e[-+]?[0-9]{1,2})?")
_HEXADECIMAL = re.compile(r"0x[0-9a-f]{1,16}")


def typed_levels(levels: Collection[str], truth_texts: tuple[str, str]) -> dict[str, str | None]:
    """Map the text of each typed value to the key of its level, or to None if several levels have that value.

    `truth_texts` are the database's true and false. A number has no zeros at the end of its fraction.
    """
    keys, dates = set(map(level_key, levels)), list(filter(None, map(read_date, levels)))
    orders = {order for date in dates for order in date if all(order in other for other in dates)}
    found: defaultdict[str, set[str]] = defaultdict(set)
    for key in sorted(keys):
        for text in (*_as_number(key), *_as_moment(key, orders)):
            found[text].add(key)
        for pair in YES_NO:
            # Where true is 1, as in SQLite, a level 1 comes first. And no boolean is written as -1.
            if key in pair and key != "-1" and (text := truth_texts[pair.index(key)]) not in keys & {"1", "0"}:
                found[text].add(key)
    only = {text: alike.pop() if len(alike) == 1 else None for text, alike in found.items()}
    return {text: key for text, key in only.items() if key != text or not _NUMBER.fullmatch(text)}


def _as_number(key: str) -> Iterator[str]:
    if _HEXADECIMAL.fullmatch(key):
        yield str(int(key, 16))
    elif _NUMBER.fullmatch(key):
        digits = f"{Decimal(key):f}"
        yield digits.rstrip("0").rstrip(".") if "." in digits else digits


def _as_moment(key: str, orders: Collection[DateOrder]) -> Iterator[str]:
    """Spell a time of day, or a date on which the possible `orders` agree, in each type that could hold it."""
    time = read_date(f"1970-01-01 {key}") if ":" in key else {}
    days = set(time.values()) or {day for order, day in read_date(key).items() if order in orders}
    if len(days) != 1 or key.isdigit():
        return
    seconds = round(days.pop() * SECONDS_IN_A_DAY)
    if time:
        yield f"{seconds // 3_600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"
    else:
        moment = str(np.datetime64(seconds, "s")).replace("T", " ")
        yield from (moment, f"{moment}+00", moment.removesuffix(" 00:00:00"))
