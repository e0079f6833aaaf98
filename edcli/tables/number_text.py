"""Numbers as people write them."""

import re
from typing import NamedTuple

_CURRENCY = (
    r"(?:[A-Z]{1,2}\$|[$€£¥₹₩₽₺₪₫₱₴฿]|USD|EUR|GBP|CHF|JPY|CNY|CAD|AUD|NZD|SEK|NOK|DKK|PLN|CZK|HUF|INR|BRL|MXN|ZAR"
    r"|[kK]r\.?|Fr\.|Rs\.?|zł|Kč|Ft)"
)
# A sign may stand on either side of a currency, before the digits or after them.
_NUMBER = re.compile(
    rf"(?P<outer_opening>[-+(]?) ?(?P<prefix>{_CURRENCY})? ?(?P<inner_opening>[-+(]?) ?"
    r"(?P<digits>[0-9.,](?:[0-9.,' ]*[0-9.,])?)(?P<exponent>[eE][-+]?[0-9]+)?"
    rf"(?P<inner_closing>\)?) ?(?:(?P<percent>%)|(?P<suffix>{_CURRENCY}))? ?(?P<outer_closing>[-)]?)"
)
_TYPOGRAPHIC_TO_PLAIN = str.maketrans("−–\u00a0\u202f\u2009’", "--   '")
# By what opens and what closes the number.
_SIGNS = {("", ""): 1, ("+", ""): 1, ("-", ""): -1, ("", "-"): -1, ("(", ")"): -1}
_OPEN_ENDED = re.compile(r"(?P<before>[<>]=?|[≤≥]|) ?(?P<limit>[^<>=]+?) ?(?P<after>\+|or more|or less|or fewer|)")
CURRENCIES_WITH_A_POINT = ("$", "£")
_STEPS_PAST_LIMIT = {">": 1, "<": -1}


def _digits_pattern(decimal_mark: str, group_mark: str) -> re.Pattern[str]:
    in_thousands = rf"[1-9][0-9]{{0,2}}(?:[{group_mark} '][0-9]{{3}})+"
    in_lakhs = rf"[1-9][0-9]?(?:[{group_mark}][0-9]{{2}})+[{group_mark}][0-9]{{3}}"
    return re.compile(rf"(?:[0-9]*|{in_thousands}|{in_lakhs})(?:[{decimal_mark}][0-9]*)?")


_DIGITS_BY_MARK = {".": _digits_pattern(".", ","), ",": _digits_pattern(",", ".")}


class WrittenNumber(NamedTuple):
    by_mark: dict[str, float]  # Its value under each decimal mark that it allows. Empty if it is no number.
    currency: str = ""


def read_number(text: str) -> WrittenNumber:
    match = _NUMBER.fullmatch(text.translate(_TYPOGRAPHIC_TO_PLAIN).strip())
    if not match or not match["digits"].strip(".,"):
        return WrittenNumber({})
    opening, closing = match["outer_opening"] + match["inner_opening"], match["inner_closing"] + match["outer_closing"]
    if (sign := _SIGNS.get((opening, closing))) is None:
        return WrittenNumber({})
    by_mark = {}
    for mark, pattern in _DIGITS_BY_MARK.items():
        if pattern.fullmatch(match["digits"]):
            plain = re.sub(rf"[^0-9{mark}]", "", match["digits"]).replace(",", ".") + (match["exponent"] or "")
            by_mark[mark] = sign * float(plain) / (100 if match["percent"] else 1)
    return WrittenNumber(by_mark, match["prefix"] or match["suffix"] or "")


def read_open_ended(text: str) -> WrittenNumber | None:
    """A count such as `3+` or `>4`, as the nearest value that it allows. `>100%` or `<0.5` is read as its limit."""
    match = _OPEN_ENDED.fullmatch(text.strip())
    if not match or bool(match["before"]) == bool(match["after"]):
        return None
    limit, is_count = read_number(match["limit"]), match["limit"].isdigit()
    step = _STEPS_PAST_LIMIT.get(match["before"], 0) if is_count else 0
    by_mark = {mark: value + step for mark, value in limit.by_mark.items()}
    return limit._replace(by_mark=by_mark) if by_mark else None
