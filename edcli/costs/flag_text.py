"""Flags whose text has a form of its own: `NAME:TEXT`, and a number that may be a share."""

import math
import re

from edcli.costs.parser import parse
from edcli.errors import UsageError
from edcli.words import quoted

# A quote right after a letter is an apostrophe, as in "today's rule".
_QUOTED_OR_COLON = re.compile(r"""`[^`]*`|(?<!\w)'[^']*'|(?<!\w)"[^"]*"|:""")


def split_name(text: str, flag: str) -> tuple[str | None, str]:
    """The name before the first colon that is in no quotes or backticks, if there is one, and the rest."""
    colon = next((match for match in _QUOTED_OR_COLON.finditer(text) if match[0] == ":"), None)
    if colon is None:
        return None, text
    name, rest = text[: colon.start()].strip(), text[colon.end() :].strip()
    if not (name and rest):
        raise UsageError(f"{flag} {quoted(text)}: there is nothing {'after' if name else 'before'} the colon.")
    return name[1:-1] if name[0] == name[-1] == "`" else name, rest


def number_or_share(text: str, flag: str) -> float:
    """Such as `0.05` or `5%`."""
    number = parse(text, flag).constant
    if number is None or not math.isfinite(number):
        raise UsageError(f"{flag}: {quoted(text.strip())} is not a finite number, such as 0.05 or 5%.")
    return number
