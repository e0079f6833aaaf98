"""When two spellings of a name or a category mean the same thing."""

import difflib
import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache

from edcli.log import quoted

_MISSING = {"", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "nat", "null", "\\n", "?", "."}
_CODE = re.compile(r"0*([0-9]+?)(?:[.,]0)?")
_FRACTION = re.compile(r"-?[0-9]+,[0-9]+")
YES_NO = (("1", "0"), ("1", "-1"), ("yes", "no"), ("y", "n"), ("true", "false"), ("t", "f"))


def folded(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text.replace("\0", "")).casefold().split())


def loose(name: str) -> str:
    """`Last Gift`, `last_gift` and R's `last.gift` are one name."""
    return re.sub(r"[ _.\-]", "", folded(name))


@lru_cache(maxsize=1 << 14)
def level(text: str) -> str:
    """The key of a category or a label, and "" for a missing one. Spreadsheets turn 007 into 7, and 7 into 7.0."""
    key = folded(text)
    if key in _MISSING:
        return ""
    key = key.rstrip(".") or key  # As typed at the end of a sentence.
    sign = "-" if key[0] == "-" else ""
    if code := _CODE.fullmatch(key[key[0] in "+-" :]):
        return sign + code[1]
    return key.replace(",", ".") if _FRACTION.fullmatch(key) else key


def suggestion(name: str, names: Iterable[str]) -> str:
    known = {folded(other): other for other in names}
    if close := difflib.get_close_matches(folded(name), known, n=1, cutoff=0.6):
        return f"Did you mean {quoted(known[close[0]])}?"
    listed = ", ".join(map(quoted, list(known.values())[:8]))
    return f"The columns are {listed}{' and more' if len(known) > 8 else ''}."
