"""Counts, figures and users' text, as messages and tables show them."""

import math
import re
from collections.abc import Callable

_LONGEST_QUOTE = 80

# These delimit a `mention`. Unicode sets them aside for a program's own use.
_START, _NEXT, _END = "\ufdd0", "\ufdd1", "\ufdd2"
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def joined(items: list[str]) -> str:
    """Join items as in `a, b and c`."""
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))


def quoted(text: str) -> str:
    """Quote a user's text, cut short enough for a message."""
    if len(text) > _LONGEST_QUOTE:
        text = text[: _LONGEST_QUOTE - 3] + "..."
    return f"'{text}'"


def figure(number: float, scale: float | None = None) -> str:
    """Spell money or a rate, with as many decimals as a number the size of `scale` needs. NaN is unknown."""
    if math.isnan(number):
        return "-"
    size = abs(scale or number)
    if 0 < size < 1e-7 or abs(number) >= 1e15:
        return f"{number:.3g}"
    if size >= 10_000 or size == 0:
        decimals = 0
    elif size >= 1:
        decimals = 2
    else:
        decimals = 2 - math.floor(math.log10(size))
    rounded = round(number, decimals) + 0.0  # Adding 0 turns -0.0 into 0.0.
    return f"{rounded:,.{decimals}f}"


def interval_text(interval: tuple[float, float], scale: float) -> str:
    low, high = interval
    return "-" if math.isnan(low) else f"{figure(low, scale)} to {figure(high, scale)}"


def printable(text: str) -> str:
    """Make text fit to show. Users' text must not move the cursor, change colours or break a line."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), spell_mentions(text))


def mention(flag: str, value: object = None, in_python: str = "") -> str:
    """Name an option in a message, which the command line then shows as a flag, and Python as a keyword.

    `value` is as a shell would take it. Where no keyword would do, `in_python` is the whole text for Python, and `flag`
    may be any phrase.
    """
    return f"{_START}{flag}{_NEXT}{'' if value is None else value}{_NEXT}{in_python}{_END}"


def spell_mentions(message: str, spell: Callable[[str, str, str], str] | None = None) -> str:
    """Write out each `mention`: as a flag, or by `spell`, which gets its three arguments."""
    plain, *marked = message.split(_START)
    for part in marked:
        inside, end, rest = part.partition(_END)
        if end and inside.count(_NEXT) == 2:
            flag, value, in_python = inside.split(_NEXT)
            plain += (spell(flag, value, in_python) if spell else f"{flag} {value}" if value else flag) + rest
        else:
            plain += _START + part
    return plain
