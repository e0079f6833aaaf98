"""The key of a category's cell, as `edcli.spelling.level_key` gives it. It need only be right for the known levels."""

import re
import unicodedata
from collections.abc import Collection
from functools import cache
from typing import NamedTuple

from sqlglot import exp

from edcli.sql.builder import Query, Sql, call, case, node, text, where, whole
from edcli.text import MISSING_WORDS, folded, level_key

_SPACES = "\t\n\r\xa0"
_MARKER = "\x01"
_REPLACEMENTS_IN_A_STEP = 8
_LAST_CASED_LETTER = 0x1F000
_WHOLE_NUMBER = re.compile(r"-?[0-9]+")
_FRACTION = re.compile(r"-?[0-9]+\.[0-9]+")


class LevelKeys(NamedTuple):
    folded: Sql
    key: Sql  # Empty for a gap.


def level_keys(query: Query, cell: Sql, levels: Collection[str]) -> LevelKeys:
    plain = _folded(query, call("COALESCE", cell.cast("TEXT"), text("")), levels)
    trimmed = query.named(_trimmed(plain, ".", "TRAILING"))
    key = query.named(where(trimmed.equals(text("")), plain, trimmed))
    keys = set(map(level_key, levels))
    if any(map(_WHOLE_NUMBER.fullmatch, keys)):
        key = _as_whole_number(query, key)
    if fractions := sorted(filter(_FRACTION.fullmatch, keys)):
        has_comma = key.is_in(text(each.replace(".", ",")) for each in fractions)
        key = where(has_comma, _replaced(key, ",", "."), key)
    is_missing = plain.is_in(map(text, sorted(MISSING_WORDS)))
    return LevelKeys(plain, query.named(where(is_missing, text(""), key)))


def _folded(query: Query, cell: Sql, levels: Collection[str]) -> Sql:
    # Where letters compose or change places, replacing them one by one would not do.
    intricate = sorted(
        level for level in levels if not (unicodedata.is_normalized("NFKC", level) and level.isprintable())
    )
    if intricate:
        trimmed = query.named(call("TRIM", cell))
        cell = query.named(case(((text(level), text(folded(level))) for level in intricate), trimmed, of=trimmed))
    for count, (old, new) in enumerate(_respellings(levels), 1):
        cell = _replaced(cell, old, new)
        if count % _REPLACEMENTS_IN_A_STEP == 0:
            cell = query.named(cell)
    # Each space gets a marker, and then goes if a marker comes before it.
    marked = _replaced(query.named(call("LOWER", call("TRIM", cell))), " ", " " + _MARKER)
    return query.named(_replaced(_replaced(marked, _MARKER + " ", ""), _MARKER, ""))


def _respellings(levels: Collection[str]) -> list[tuple[str, str]]:
    """LOWER can be trusted only with ASCII, so the other letters of these levels are each replaced."""
    keys = "\n".join(map(level_key, levels))
    letters = {letter for letter in set(keys) | set("".join(levels)) if not letter.isascii()}
    forms = letters | set(_SPACES) | ({"ß"} if "ss" in keys else set())
    if letters:
        forms |= {form for letter in letters for form in _other_cases().get(letter, ())}
    forms |= {unicodedata.normalize("NFD", form) for form in forms if _fold(form) in letters}
    changes = {form: " " if form.isspace() else _fold(form) for form in forms}
    return sorted(((old, new) for old, new in changes.items() if old != new), key=lambda pair: (-len(pair[0]), pair))


def _fold(letters: str) -> str:
    return unicodedata.normalize("NFKC", letters).casefold()


@cache
def _other_cases() -> dict[str, list[str]]:
    others: dict[str, list[str]] = {}
    for letter in map(chr, range(_LAST_CASED_LETTER)):
        if letter.casefold() != letter:
            others.setdefault(letter.casefold(), []).append(letter)
    return others


def _as_whole_number(query: Query, key: Sql) -> Sql:
    """Where it is one, without a plus, leading zeros or a last `.0`."""
    first = call("SUBSTR", key, whole(1), whole(1))
    unsigned = query.named(where(first.is_in(map(text, "+-")), call("SUBSTR", key, whole(2)), key))
    rest = query.named(_trimmed(unsigned, "0123456789", "LEADING"))
    digits = query.named(call("SUBSTR", unsigned, whole(1), call("LENGTH", unsigned) - call("LENGTH", rest)))
    is_whole = digits.differs_from(text("")) & rest.is_in(map(text, ("", ".0", ",0")))
    shortest = call("COALESCE", call("NULLIF", _trimmed(digits, "0", "LEADING"), text("")), text("0"))
    return query.named(where(is_whole, where(first.equals(text("-")), text("-"), text("")).followed_by(shortest), key))


def _replaced(value: Sql, old: str, new: str) -> Sql:
    return call("REPLACE", value, text(old), text(new))


def _trimmed(value: Sql, characters: str, side: str) -> Sql:
    return Sql(exp.Trim(this=node(value), expression=text(characters).tree, position=side))
