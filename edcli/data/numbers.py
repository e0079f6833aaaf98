"""Numbers as people write them, and which decimal mark a column uses."""

import re
from collections import Counter
from typing import NamedTuple

import polars as pl

_CURRENCY = (
    r"(?:[A-Z]{1,2}\$|[$€£¥₹₩₽₺₪₫₱₴฿]|USD|EUR|GBP|CHF|JPY|CNY|CAD|AUD|NZD|SEK|NOK|DKK|PLN|CZK|HUF|INR|BRL|MXN|ZAR"
    r"|[kK]r\.?|Fr\.|Rs\.?|zł|Kč|Ft)"
)
_NUMBER = re.compile(
    rf"(?P<before>[-+(]?) ?(?P<prefix>{_CURRENCY})? ?(?P<within>[-+(]?) ?"
    r"(?P<digits>[0-9.,](?:[0-9.,' ]*[0-9.,])?)(?P<exponent>[eE][-+]?[0-9]+)?"
    rf"(?P<early>\)?) ?(?:(?P<percent>%)|(?P<suffix>{_CURRENCY}))? ?(?P<after>[-)]?)"
)
_PLAIN = str.maketrans("−–\u00a0\u202f\u2009’", "--   '")
_SIGNS = {("", ""): 1, ("+", ""): 1, ("-", ""): -1, ("", "-"): -1, ("(", ")"): -1}
_GROUPED = (
    r"(?:[0-9]*|[1-9][0-9]{{0,2}}(?:[{0} '][0-9]{{3}})+|[1-9][0-9]?(?:{0}[0-9]{{2}})+{0}[0-9]{{3}})(?:[{1}][0-9]*)?"
)
_DIGITS = {".": re.compile(_GROUPED.format(",", ".")), ",": re.compile(_GROUPED.format(r"\.", ","))}
_EITHER = r"^\D*[1-9]\d{0,2}[.,]\d{3}\D*$"


class Reading(NamedTuple):
    """A cell's value under each decimal mark that it allows."""

    values: dict[str, float]
    currency: str = ""


def read_number(text: str) -> Reading:
    match = _NUMBER.fullmatch(text.translate(_PLAIN).strip())
    sign = match and _SIGNS.get((match["before"] + match["within"], match["early"] + match["after"]))
    if not match or not sign or not match["digits"].strip(".,"):
        return Reading({})
    values = {}
    for mark, pattern in _DIGITS.items():
        if pattern.fullmatch(match["digits"]):
            plain = re.sub(rf"[^0-9{mark}]", "", match["digits"]).replace(",", ".") + (match["exponent"] or "")
            values[mark] = sign * float(plain) / (100 if match["percent"] else 1)
    return Reading(values, match["prefix"] or match["suffix"] or "")


def plain_numbers(cells: pl.Series, mark: str | None) -> pl.Series:
    """The cells that need no care, converted at Polars's speed. The others are null."""
    if mark != ".":
        cells = cells.set(cells.str.contains("[.,]" if mark is None else r"\.").fill_null(False), None)
    if mark == ",":
        cells = cells.str.replace(",", ".", literal=True)
    return cells.cast(pl.Float64, strict=False)


class DecimalMarks:
    """A column's own cells speak first, then the rest of the file. `1,234` alone says nothing."""

    def __init__(self, given: str | None, separator: str) -> None:
        self._given, self._separator = given, separator
        self._own: dict[str, str] = {}
        self.usual = given

    def of(self, name: str) -> str | None:
        return self._given or self._own.get(name) or self.usual

    def settle(self, frame: pl.DataFrame) -> None:
        if self._given:
            return
        texts = [cells for cells in frame if cells.dtype == pl.String]
        # Between commas a decimal comma needs quotes. With no such cell, any point settles the matter cheaply.
        is_plain = self._separator == "," and not self._own and not any(map(_has_comma_number, texts))
        if is_plain and any(cells.str.contains(r"^\W*\d*\.\d+\W*([eE].\d+)?$").any() for cells in texts):
            self.usual = "."
            return
        for cells in texts:
            if cells.name not in self._own and (mark := _evidence(cells)):
                self._own[cells.name] = mark
        if self.usual is None and len(marks := set(self._own.values())) == 1:
            self.usual = marks.pop()


def _has_comma_number(cells: pl.Series) -> bool:
    with_comma = cells.filter(cells.str.contains(",", literal=True))
    return any(read_number(text).values for text in with_comma.head(20))


def _evidence(cells: pl.Series) -> str | None:
    telling = cells.filter(cells.str.contains(r"[.,]\d") & ~cells.str.contains(_EITHER)).head(40)
    # Four groups may be an IP address.
    readings = [read_number(text).values for text in telling if text.count(".") < 3 or "," in text]
    votes = Counter(next(iter(values)) for values in readings if len(values) == 1)
    return votes.most_common(1)[0][0] if votes and 2 * votes.total() > len(readings) else None
