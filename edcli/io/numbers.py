"""Reading numbers as people write them, and finding which decimal mark a column uses."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import NamedTuple

import polars as pl

from edcli.io.languages import is_currency

CURRENCIES_WITH_A_POINT = ("$", "£")
HAS_MARK = r"[.,]\d"
# In a number such as 1,234, the mark could as well group thousands.
ALLOWS_EITHER_MARK = r"^\D*[1-9]\d{0,2}[.,]\d{3}\D*$"
_HAS_ONE_POINT = r"^\W*\d*\.\d+\W*([eE].\d+)?$"

# A currency or another unit: a short word, or a sign such as $ or R$.
_UNIT = r"(?:[^\d\s.,()+\-%<>=≤≥'][^\d\s,()+\-%]{0,11})"
# An accounting format shows 0 as a dash beside the currency.
_DASH = re.compile(rf"(?P<prefix>{_UNIT})? *- *(?P<suffix>{_UNIT})?")
# A unit that is no currency counts only if this share of a column's numbers, other than 0, have it.
_UNIT_SHARE = 0.9
_UNIT_CELLS = 200
# A sign may stand on either side of a currency, before the digits or after them.
_NUMBER = re.compile(
    rf"(?P<outer_opening>[-+(]?) ?(?P<prefix>{_UNIT})? *(?P<inner_opening>[-+(]?) *"
    r"(?P<digits>[0-9.,](?:[0-9.,' ]*[0-9.,])?)(?P<exponent>[eE][-+]?[0-9]+)?"
    rf"(?P<inner_closing>\)?) ?(?:(?P<percent>%)|(?P<suffix>{_UNIT}))? ?(?P<outer_closing>[-)]?)"
)
# The whole part is plain, or grouped in thousands or in lakhs.
_DIGITS_BY_MARK = {
    decimal_mark: re.compile(
        r"(?:[0-9]*"
        rf"|[1-9][0-9]{{0,2}}(?:[{group_mark} '][0-9]{{3}})+"
        rf"|[1-9][0-9]?(?:[{group_mark}][0-9]{{2}})+[{group_mark}][0-9]{{3}}"
        rf")(?:[{decimal_mark}][0-9]*)?"
    )
    for decimal_mark, group_mark in ((".", ","), (",", "."))
}
_TYPOGRAPHIC_TO_PLAIN = str.maketrans("−–\u00a0\u202f\u2009’０１２３４５６７８９．，", "--   '0123456789.,")
# By what opens and what closes the number.
_SIGNS = {("", ""): 1, ("+", ""): 1, ("-", ""): -1, ("", "-"): -1, ("(", ")"): -1}
_OPEN_ENDED = re.compile(r"(?P<before>[<>]=?|[≤≥]|) ?(?P<limit>[^<>=]+?) ?(?P<after>\+|or more|or less|or fewer|)")
# With only two parts, it could be hours and minutes as well as minutes and seconds.
DURATION = r"^\s*(-?)([0-9]+):([0-5][0-9]):([0-5][0-9](?:[.,][0-9]+)?)\s*$"
_STEPS_PAST_LIMIT = {">": 1, "<": -1}


class WrittenNumber(NamedTuple):
    """The values that a cell could have as a number, and its currency or other unit."""

    by_mark: dict[str, float]  # Its value under each decimal mark that it allows. Empty if it is no number.
    unit: str = ""


class Spelling(NamedTuple):
    """How a column writes numbers that have a decimal comma, marks between thousands, or a currency."""

    decimal_mark: str
    currency: str


def read_number(text: str) -> WrittenNumber:
    """Read a text such as `1.234,5`, `($12)` or `7%` under each decimal mark that it allows."""
    number = read_with_unit(text)
    return number if not number.unit or is_currency(number.unit) else WrittenNumber({})


def read_with_unit(text: str) -> WrittenNumber:
    """Do as `read_number`, but allow any word beside the number, as in `12 kg`."""
    text = text.translate(_TYPOGRAPHIC_TO_PLAIN).strip()
    if (dash := _DASH.fullmatch(text)) and bool(dash["prefix"]) != bool(dash["suffix"]):
        return WrittenNumber(dict.fromkeys(_DIGITS_BY_MARK, 0.0), dash["prefix"] or dash["suffix"])
    match = _NUMBER.fullmatch(text)
    if not match or (match["prefix"] and match["suffix"]) or not match["digits"].strip(".,"):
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


def _read_amount(text: str) -> WrittenNumber:
    """Do as `read_with_unit`, but take a letter before the digits, as in v1.2, for part of a code."""
    number = read_with_unit(text)
    return WrittenNumber({}) if len(number.unit) == 1 and text.lstrip()[:1].isalpha() else number


def unit_key(unit: str) -> str:
    """Give the key under which `day`, `Days` and `days.` are one unit."""
    key = unit.casefold().rstrip(".")
    if re.fullmatch("M[A-Z]", unit):  # MW is not mW.
        return unit
    return key.removesuffix("s") if len(key) > 2 else key


def usual_unit(texts: Iterable[str]) -> str | None:
    """Return the word that stands beside nearly all the numbers among some texts, if there is one."""
    numbers = [number for number in map(read_with_unit, islice(texts, _UNIT_CELLS)) if any(number.by_mark.values())]
    for key, count in Counter(unit_key(number.unit) for number in numbers).most_common(1):
        if key and count >= _UNIT_SHARE * len(numbers):
            return next(number.unit for number in numbers if unit_key(number.unit) == key)
    return None


def read_duration(text: str) -> WrittenNumber | None:
    """Read a duration such as `42:32:00` as the number of days that a spreadsheet has for it."""
    if not (match := re.match(DURATION, text)):
        return None
    sign, hours, minutes, seconds = match.groups()
    days = (3_600 * float(hours) + 60 * int(minutes) + float(seconds.replace(",", "."))) / 86_400
    return WrittenNumber(dict.fromkeys(_DIGITS_BY_MARK, -days if sign else days))


def outlast_a_day(durations: Iterable[WrittenNumber]) -> bool:
    """Tell whether one of some durations cannot be a time of day."""
    return any(not 0 <= duration.by_mark["."] <= 1 for duration in durations)


def read_open_ended(text: str) -> WrittenNumber | None:
    """Read a count such as `3+` or `>4` as the nearest value that it allows, and `>100%` or `<0.5` as its limit."""
    match = _OPEN_ENDED.fullmatch(text.strip())
    if not match or bool(match["before"]) == bool(match["after"]):
        return None
    limit, is_count = read_number(match["limit"]), match["limit"].isdigit()
    step = _STEPS_PAST_LIMIT.get(match["before"], 0) if is_count else 0
    by_mark = {mark: value + step for mark, value in limit.by_mark.items()}
    return limit._replace(by_mark=by_mark) if by_mark else None


@dataclass(frozen=True)
class DecimalMarks:
    """The decimal marks of a file. The user's choice comes first, then a column's cells, then the other columns."""

    stated: str | None
    separator: str
    by_column: Mapping[str, str] = field(default_factory=dict)
    seen: frozenset[str] = frozenset()  # The marks that count for the file as a whole.
    deciding_columns: frozenset[str] | None = None  # The columns whose marks count for the others. None means all.

    @property
    def in_file(self) -> str | None:
        """The mark that the file's columns show, or None if they show none or disagree."""
        return next(iter(self.seen)) if len(self.seen) == 1 else None

    @property
    def usual(self) -> str | None:
        """The mark for a column that shows none itself."""
        return self.stated or self.in_file

    def of(self, name: str) -> str | None:
        """Return a column's mark, or None if it is not known yet."""
        return self.by_column.get(name) or self.usual

    def prevailing(self, numbers: Collection[str]) -> str | None:
        """Return one mark for the whole file.

        Where columns disagree, those that are read as `numbers` decide, since the others may hold versions or lists.
        """
        marks = [mark for name, mark in self.by_column.items() if name in numbers] or self.by_column.values()
        return self.usual or next((mark for mark, _ in Counter(marks).most_common()), None)

    def after_seeing(self, frame: pl.DataFrame) -> DecimalMarks:
        """Return these marks, together with those that some more rows show."""
        if self.stated:
            return self
        texts = [cells for cells in frame if cells.dtype == pl.String]
        # Between commas a decimal comma needs quotes. With no such cell, any point settles the matter cheaply.
        has_no_commas = self.separator == "," and not self.by_column and not _has_comma_number(texts)
        if has_no_commas and any(cells.str.contains(_HAS_ONE_POINT).any() for cells in texts):
            return replace(self, seen=self.seen | {"."})
        by_column = dict(self.by_column)
        for cells in texts:
            if cells.name not in by_column and (mark := mark_shown_by(cells)):
                by_column[cells.name] = mark
        spoken = (
            mark for name, mark in by_column.items() if self.deciding_columns is None or name in self.deciding_columns
        )
        return replace(self, by_column=by_column, seen=self.seen.union(spoken))


def mark_shown_by(cells: pl.Series) -> str | None:
    """Return a column's commonest decimal mark, if most of its informative cells allow only one."""
    informative = cells.filter(cells.str.contains(HAS_MARK) & ~cells.str.contains(ALLOWS_EITHER_MARK)).head(40)
    # Four groups may be an IP address.
    readings = [_read_amount(text).by_mark for text in informative if text.count(".") < 3 or "," in text]
    votes = Counter(mark for by_mark in readings if len(by_mark) == 1 for mark in by_mark)
    return votes.most_common(1)[0][0] if 2 * votes.total() > len(readings) else None


def _has_comma_number(texts: list[pl.Series]) -> bool:
    """Return whether there is a number among any column's first cells with a comma."""
    if not texts or not pl.concat(texts).str.contains(",", literal=True).any():  # One quick look at all columns.
        return False
    with_comma = (cells.filter(cells.str.contains(",", literal=True)).head(20) for cells in texts)
    return any(_read_amount(text).by_mark for cells in with_comma for text in cells)
