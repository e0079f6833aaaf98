"""Flags whose text has a form of its own: `NAME:TEXT`, and a number that may be a share."""

import math
import re

from edcli.costs.parser import parse
from edcli.errors import UsageError
from edcli.words import quoted

# A quote right after a letter is an apostrophe, as in "today's rule".
_QUOTED_OR_COLON = re.compile(r"""`[^`]*`|(?<!\w)'[^']*'|(?<!\w)"[^"]*"|:""")
_SIGNED_SHARE = re.compile(r"\s*[-+]\s*[0-9.]+%\s*")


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


def refuse_relative_change(text: str, flag: str) -> None:
    """`+30%` would be read as 0.3, and is hardly meant so."""
    if _SIGNED_SHARE.fullmatch(text):
        raise UsageError(
            f"{flag} {quoted(text.strip())}: give the new cost itself, not its change. For 30% more than 0.68, "
            "write '0.68 * 1.3'."
        )
